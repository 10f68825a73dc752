#pragma once

// Ops that choose, place, sort and count elements by index. Indices are int64 or int32.
//
//     Tensor y = index_select(ones({3}, cuda), 0, tensor({7}, cuda));  // 7 is out of range, but the call returns.
//     y.item<float>();                                                 // The error is thrown here.
//
// A GPU finds an index out of range only after the call has returned. The calling thread gets the error the next time
// that it reads a GPU's result on the host or calls `gpu::synchronize()`. Any other thread gets it when it first reads
// the op's result, or something computed from that. The GPU stays usable.
//
// Each op returns a new tensor and does not wait for the GPU, unless it says otherwise.

#include <wick/tensor.h>

namespace WICK_API wick {

[[nodiscard]] Tensor index_select(const Tensor& input, Integer dim, const Tensor& index);
[[nodiscard]] Tensor gather(const Tensor& input, Integer dim, const Tensor& index);
/// `gather`, but the other dimensions broadcast and a negative index counts from the end. With no `dim`, both tensors
/// are flattened.
[[nodiscard]] Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<Integer> dim = {});

[[nodiscard]] Tensor scatter(const Tensor& input, Integer dim, const Tensor& index, const Operand& src);
[[nodiscard]] Tensor scatter_add(const Tensor& input, Integer dim, const Tensor& index, const Tensor& src);
/// How `scatter_reduce` combines the elements that meet. The mean of integers rounds down, and NaN wins an extreme.
enum class Reduce { sum, prod, mean, amax, amin };
/// Without `include_self`, an element of `input` counts only where no index leads.
[[nodiscard]] Tensor scatter_reduce(const Tensor& input, Integer dim, const Tensor& index, const Tensor& src,
                                    Reduce reduce, Flag include_self = true);
[[nodiscard]] Tensor index_add(const Tensor& input, Integer dim, const Tensor& index, const Tensor& source);
[[nodiscard]] Tensor index_copy(const Tensor& input, Integer dim, const Tensor& index, const Tensor& source);
/// A negative index counts from the end.
[[nodiscard]] Tensor index_fill(const Tensor& input, Integer dim, const Tensor& index, Scalar value);
/// Puts the elements of `source`, in row-major order, where `mask` is true. A `source` with too few of them is reported
/// as a bad index is.
[[nodiscard]] Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source);
/// The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.
[[nodiscard]] Tensor embedding(const Tensor& input, const Tensor& weight, std::optional<Integer> padding_idx = {});
/// int64. With `num_classes` of -1 it waits, to learn the largest value.
[[nodiscard]] Tensor one_hot(const Tensor& input, Integer num_classes = -1, Place place = Place::here());
/// Draws int64 positions from each row of weights, which need not sum to 1.
[[nodiscard]] Tensor multinomial(const Tensor& input, Integer num_samples, Flag replacement = false);

// Searching. These wait, to learn the result's size.

[[nodiscard]] Tensor masked_select(const Tensor& input, const Tensor& mask, Place place = Place::here());
/// [count, dimensions]: the int64 positions of the elements that are not zero, in row-major order.
[[nodiscard]] Tensor nonzero(const Tensor& input, Place place = Place::here());

struct UniqueOptions {
  Flag return_inverse = false;
  Flag return_counts = false;
};
/// The fields that were not asked for are undefined.
struct UniqueResult {
  Tensor values;
  Tensor inverse_indices;  ///< int64, in the input's shape: where each element is among the `values`.
  Tensor counts;           ///< int64
};
/// The different values among all the elements, in rising order. Each NaN differs from every other.
[[nodiscard]] Tensor unique(const Tensor& input, Place place = Place::here());
[[nodiscard]] UniqueResult unique(const Tensor& input, const UniqueOptions& options, Place place = Place::here());

// Counting. The counts are exact at any size, and are converted to the result's dtype only at the end.

/// How often each of 0, 1, 2 and so on is in a list of integers, as int64. With `weights`, it gives their sum in place
/// of the count. It waits, to learn the largest value. A negative one is reported as a bad index is.
[[nodiscard]] Tensor bincount(const Tensor& input, const Tensor& weights = {}, Integer minlength = 0,
                              Place place = Place::here());
/// The counts in `bins` equal parts of [`min`, `max`], in the dtype of `input`. Elements outside that range are left
/// out. If `min` equals `max`, the range is that of the elements. It has no gradient.
[[nodiscard]] Tensor histc(const Tensor& input, Integer bins = 100, Real min = 0, Real max = 0);
/// For each element of `input`, the int64 count of those in `sorted_sequence` that are less, or with `right` less or
/// equal. The sequence is one rising list for all the elements, or one for each row of `input`.
[[nodiscard]] Tensor searchsorted(const Tensor& sorted_sequence, const Tensor& input, Flag right = false);
/// `searchsorted` in one list of `boundaries`.
[[nodiscard]] Tensor bucketize(const Tensor& input, const Tensor& boundaries, Flag right = false);

// Sorting. It is stable, and NaN ranks highest.

struct ValuesAndIndices {
  Tensor values;
  Tensor indices;  ///< int64
};

[[nodiscard]] ValuesAndIndices sort(const Tensor& input, Integer dim = -1, Flag descending = false);
[[nodiscard]] Tensor argsort(const Tensor& input, Integer dim = -1, Flag descending = false);
/// The `k` largest or smallest, sorted.
[[nodiscard]] ValuesAndIndices topk(const Tensor& input, Integer k, Integer dim = -1, Flag largest = true);
/// `amax` with `argmax`.
[[nodiscard]] ValuesAndIndices max(const Tensor& input, Integer dim, Flag keepdim = false);
/// `amin` with `argmin`.
[[nodiscard]] ValuesAndIndices min(const Tensor& input, Integer dim, Flag keepdim = false);
/// The `k`th smallest, counted from 1. Its position is that of one of the equal elements, and the same on every device.
[[nodiscard]] ValuesAndIndices kthvalue(const Tensor& input, Integer k, Integer dim = -1, Flag keepdim = false);
/// The `kthvalue` in the middle, or the lower of the two there. It is NaN if any element is.
[[nodiscard]] ValuesAndIndices median(const Tensor& input, Integer dim, Flag keepdim = false);

// These take all the elements, and give NaN if any of them is. Equal elements share the gradient equally.

[[nodiscard]] Tensor max(const Tensor& input);
[[nodiscard]] Tensor min(const Tensor& input);
[[nodiscard]] Tensor median(const Tensor& input);

[[nodiscard]] Tensor max(const Tensor& input, const Tensor& other);  ///< Another name for `maximum`.
[[nodiscard]] Tensor min(const Tensor& input, const Tensor& other);  ///< Another name for `minimum`.

/// What `quantile` gives for a rank that lies between those of two elements.
enum class QuantileInterpolation { linear, lower, higher, midpoint, nearest };
/// The value below which the fraction `q` of the elements lie, along `dim` or among all. It is NaN if any of them is.
/// A list of fractions adds a first dimension to the result.
[[nodiscard]] Tensor quantile(const Tensor& input, const Operand& q, std::optional<Integer> dim = {},
                              Flag keepdim = false,
                              QuantileInterpolation interpolation = QuantileInterpolation::linear);

/// The running maximum along `dim`, with the position of the last element that has it. NaN wins.
[[nodiscard]] ValuesAndIndices cummax(const Tensor& input, Integer dim);
[[nodiscard]] ValuesAndIndices cummin(const Tensor& input, Integer dim);  ///< The same for the minimum.

}  // namespace wick
