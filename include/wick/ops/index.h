#pragma once

// Choosing and placing elements by index. Indices are int64 or int32. On a GPU, one that is out of range throws from
// this thread's next host read or `gpu::synchronize()`, and the GPU keeps working.
//
// Each op returns a new tensor and does not wait for the GPU, unless it says otherwise.

#include <wick/tensor.h>

namespace WICK_API wick {

Tensor index_select(const Tensor& input, int64_t dim, const Tensor& index);
Tensor gather(const Tensor& input, int64_t dim, const Tensor& index);

Tensor scatter(const Tensor& input, int64_t dim, const Tensor& index, const Operand& src);
Tensor scatter_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& src);
Tensor index_add(const Tensor& input, int64_t dim, const Tensor& index, const Tensor& source);
/// The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.
Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<int64_t> padding_idx = {});
/// int64. With `num_classes` of -1 it waits, to learn the largest value.
Tensor one_hot(const Tensor& input, int64_t num_classes = -1, Place place = Place::here());
/// Draws int64 positions from each row of weights, which need not sum to 1.
Tensor multinomial(const Tensor& input, int64_t num_samples, bool replacement = false);

// Searching. These wait, to learn the result's size.

Tensor masked_select(const Tensor& input, const Tensor& mask, Place place = Place::here());
/// [count, dimensions]: the int64 positions of the elements that are not zero, in row-major order.
Tensor nonzero(const Tensor& input, Place place = Place::here());

// Sorting. It is stable, and NaN ranks highest.

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;  ///< int64
};

ValuesAndIndices sort(const Tensor& input, int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& input, int64_t dim = -1, bool descending = false);
/// The `k` largest or smallest, sorted.
ValuesAndIndices topk(const Tensor& input, int64_t k, int64_t dim = -1, bool largest = true);
/// `amax` with `argmax`.
ValuesAndIndices max(const Tensor& input, int64_t dim, bool keepdim = false);
/// `amin` with `argmin`.
ValuesAndIndices min(const Tensor& input, int64_t dim, bool keepdim = false);

}  // namespace wick
