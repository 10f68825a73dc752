#pragma once

// Joining, cutting and rearranging. Nothing here waits for the GPU.

#include <wick/tensor.h>

namespace WICK_API wick {

// Joining. The result is a new tensor, even from a list of one.

Tensor cat(const std::vector<Tensor>& tensors, int64_t dim = 0);
Tensor stack(const std::vector<Tensor>& tensors, int64_t dim = 0);

// Cutting. The parts are views of `input`.

/// Parts of `split_size`, the last of which may be shorter.
std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim = 0);
std::vector<Tensor> split_with_sizes(const Tensor& input, const std::vector<int64_t>& split_sizes, int64_t dim = 0);
/// At most `chunks` parts.
std::vector<Tensor> chunk(const Tensor& input, int64_t chunks, int64_t dim = 0);
/// Each position along `dim`, without that dimension.
std::vector<Tensor> unbind(const Tensor& input, int64_t dim = 0);

// Rearranging. The result is a new tensor, even where nothing moves.

Tensor flip(const Tensor& input, const Dims& dims);
/// With no `dims`, it rolls the flattened elements.
Tensor roll(const Tensor& input, const Shape& shifts, const Dims& dims = {});
Tensor repeat(const Tensor& input, const Shape& repeats);
/// The triangle of each matrix below a diagonal and including it; zeros elsewhere.
Tensor tril(const Tensor& input, int64_t diagonal = 0);
Tensor triu(const Tensor& input, int64_t diagonal = 0);  ///< The same above the diagonal.
/// `amounts` are pairs of before and after, for the last dimension first. A negative one crops.
Tensor pad(const Tensor& input, const std::vector<int64_t>& amounts, Scalar value = 0);

}  // namespace wick
