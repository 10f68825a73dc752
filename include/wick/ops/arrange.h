#pragma once

// Ops that join tensors, cut them into parts or rearrange their elements. Nothing here waits for the GPU, unless it
// says otherwise.

#include <wick/tensor.h>

namespace WICK_API wick {

// Joining. The result is a new tensor, even from a list of one.

[[nodiscard]] Tensor cat(const std::vector<Tensor>& tensors, Integer dim = 0);
[[nodiscard]] Tensor stack(const std::vector<Tensor>& tensors, Integer dim = 0);

// Cutting. The parts are views of `input`.

/// Parts of `split_size`, the last of which may be shorter.
[[nodiscard]] std::vector<Tensor> split(const Tensor& input, Integer split_size, Integer dim = 0);
[[nodiscard]] std::vector<Tensor> split_with_sizes(const Tensor& input, const Integers& split_sizes, Integer dim = 0);
/// At most `chunks` parts.
[[nodiscard]] std::vector<Tensor> chunk(const Tensor& input, Integer chunks, Integer dim = 0);
/// Each position along `dim`, without that dimension.
[[nodiscard]] std::vector<Tensor> unbind(const Tensor& input, Integer dim = 0);

// Other views of `input`.

/// The diagonals of the matrices that `dim1` and `dim2` span, as a last dimension. A positive `offset` chooses one
/// above the main diagonal.
[[nodiscard]] Tensor diagonal(const Tensor& input, Integer offset = 0, Integer dim1 = 0, Integer dim2 = 1);
/// Moves each dimension in `source` to its place in `destination`. The others keep their order.
[[nodiscard]] Tensor movedim(const Tensor& input, const Dims& source, const Dims& destination);
/// Cuts `dim` into dimensions of these `sizes`, one of which may be -1.
[[nodiscard]] Tensor unflatten(const Tensor& input, Integer dim, const Shape& sizes);
/// Windows of `size` elements that start every `step` along `dimension`. That dimension then counts the windows, and a
/// new last one runs within each. Windows that overlap cannot be written in place.
[[nodiscard]] Tensor unfold(const Tensor& input, Integer dimension, Integer size, Integer step);

/// With `xy`, the first two lists of `meshgrid` run along the columns and the rows. With `ij`, it is the other way
/// round.
enum class Indexing { ij, xy };
/// For each list, a view that repeats it over the grid which all the lists span.
[[nodiscard]] std::vector<Tensor> meshgrid(const std::vector<Tensor>& tensors, Indexing indexing = Indexing::ij);

// Rearranging. The result is a new tensor, even where nothing moves.

[[nodiscard]] Tensor flip(const Tensor& input, const Dims& dims);
/// With no `dims`, it rolls the flattened elements.
[[nodiscard]] Tensor roll(const Tensor& input, const Shape& shifts, const Dims& dims = {});
[[nodiscard]] Tensor repeat(const Tensor& input, const Shape& repeats);
/// Repeats each position along `dim`, or each of the flattened elements, so [1, 2] twice is [1, 1, 2, 2]. `repeats` is
/// a number, or a tensor with a count for each position. A tensor waits, to learn the result's size along `dim`, unless
/// you give that as `output_size`.
[[nodiscard]] Tensor repeat_interleave(const Tensor& input, const Operand& repeats, std::optional<Integer> dim = {},
                                       std::optional<Integer> output_size = {}, Place place = Place::here());
/// The triangle of each matrix below a diagonal and including it; zeros elsewhere.
[[nodiscard]] Tensor tril(const Tensor& input, Integer diagonal = 0);
[[nodiscard]] Tensor triu(const Tensor& input, Integer diagonal = 0);  ///< The same above the diagonal.
/// The matrix that has a list on its diagonal, or the diagonal of a matrix.
[[nodiscard]] Tensor diag(const Tensor& input, Integer diagonal = 0);
/// Matrices of zeros, along `dim1` and `dim2`, that have the last dimension of `input` on a diagonal.
[[nodiscard]] Tensor diag_embed(const Tensor& input, Integer offset = 0, Integer dim1 = -2, Integer dim2 = -1);

/// `amounts` are pairs of before and after, for the last dimension first. A negative one crops.
[[nodiscard]] Tensor pad(const Tensor& input, const Integers& amounts, Scalar value = 0);
/// What `pad` puts around the elements. The examples pad [1, 2, 3] by two on the left.
enum class PadMode {
  constant,   ///< [0, 0, 1, 2, 3]
  reflect,    ///< [3, 2, 1, 2, 3]. Each amount must be less than the size.
  replicate,  ///< [1, 1, 1, 2, 3]
  circular,   ///< [2, 3, 1, 2, 3]. Each amount must be at most the size.
};
/// Only `PadMode::constant` takes a `value`.
[[nodiscard]] Tensor pad(const Tensor& input, const Integers& amounts, PadMode mode, Scalar value = 0);

}  // namespace wick
