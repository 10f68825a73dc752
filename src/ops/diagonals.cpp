// Taking the diagonals of matrices, and making matrices from them. Each is the gradient of the other.

#include <algorithm>

#include <wick/ops/arrange.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// Which diagonal of which matrices. The dimensions count from the front.
struct DiagonalChoice {
  int64_t offset;
  int rows, columns;
};

DiagonalChoice choose_diagonal(int64_t offset, int64_t dim1, int64_t dim2, const Shape& shape, int rank) {
  const DiagonalChoice choice{offset, wrap_dim(dim1, shape, rank), wrap_dim(dim2, shape, rank)};
  WICK_CHECK(choice.rows != choice.columns, dim, "dim1 ", dim1, " and dim2 ", dim2,
             " name the same dimension for shape ", shape, "; a diagonal needs two different ones");
  return choice;
}

Tensor on_diagonal(const Tensor& values, const Shape& shape, DiagonalChoice choice);

Tensor diagonal_view(const Tensor& input, DiagonalChoice choice) {
  const TensorImpl& self = impl(input);
  const int64_t offset = std::clamp(choice.offset, -self.shape[choice.rows], self.shape[choice.columns]);
  const int64_t row = std::max<int64_t>(-offset, 0), column = std::max<int64_t>(offset, 0);
  Shape shape = self.shape, strides = self.strides;
  for (const int dim : {std::max(choice.rows, choice.columns), std::min(choice.rows, choice.columns)}) {
    shape.erase(dim);
    strides.erase(dim);
  }
  shape.push_back(std::min(self.shape[choice.rows] - row, self.shape[choice.columns] - column));
  strides.push_back(self.strides[choice.rows] + self.strides[choice.columns]);
  // An empty view stays where its source starts, so that no address lies outside the storage.
  const int64_t start =
      product(shape) == 0 ? 0 : row * self.strides[choice.rows] + column * self.strides[choice.columns];
  Tensor view = make_view(input, shape, strides, self.offset + start);
  if (!tracks(input)) return view;
  Backward backward = [choice, whole = self.shape](const Tensor& g, InputGradients in) {
    in[0].value = on_diagonal(g, whole, choice);
  };
  attach_view(view, input, std::move(backward)).is_differentiable = true;
  return view;
}

/// Zeros of that `shape`, with `values` on the diagonal.
Tensor on_diagonal(const Tensor& values, const Shape& shape, DiagonalChoice choice) {
  Tensor result = filled(shape, 0, values.dtype(), values.device());
  write_elements(diagonal_view(result, choice), values);
  if (!tracks(values)) return result;
  attach_differentiable(result, {&values},
                        [choice](const Tensor& g, InputGradients in) { in[0].value = diagonal_view(g, choice); });
  return result;
}

}  // namespace

Tensor diagonal(const Tensor& input, Integer offset, Integer dim1, Integer dim2) {
  const Call call("diagonal");
  return diagonal_view(input, choose_diagonal(offset, dim1, dim2, input.shape(), input.dim()));
}

Tensor diag_embed(const Tensor& input, Integer offset, Integer dim1, Integer dim2) {
  const Call call("diag_embed");
  Shape shape = input.shape();
  WICK_CHECK(!shape.empty(), shape, "the input has no dimensions, but a diagonal needs one; use unsqueeze(0)");
  const DiagonalChoice choice = choose_diagonal(offset, dim1, dim2, shape, shape.size() + 1);
  int64_t side = 0;
  WICK_CHECK(offset != INT64_MIN && !__builtin_add_overflow(shape.back(), std::abs(choice.offset), &side), shape,
             "the offset is ", offset, ", which makes a size that does not fit in 64 bits");
  shape.erase(shape.size() - 1);
  shape.insert(std::min(choice.rows, choice.columns), side);
  shape.insert(std::max(choice.rows, choice.columns), side);
  return on_diagonal(input, shape, choice);
}

Tensor diag(const Tensor& input, Integer diagonal) {
  const Call call("diag");
  WICK_CHECK(input.dim() == 1 || input.dim() == 2, shape, "shape ", input.shape(),
             " is neither a list nor a matrix; diagonal and diag_embed take batches");
  return input.dim() == 1 ? diag_embed(input, diagonal) : wick::diagonal(input, diagonal).clone();
}

}  // namespace wick
