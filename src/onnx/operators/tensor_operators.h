#pragma once

// What the operators on elements, shapes, indices and sequences share. Each family of them has a file.

#include <optional>
#include <vector>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/onnx/operator.h"

namespace wick::onnx::tensor_operators {

using Table = std::vector<Operator>;

Table activation_rows();
Table arithmetic_rows();
Table arranging_rows();
Table conversion_rows();
Table factory_rows();
Table gather_rows();
Table product_rows();
Table reduction_rows();
Table scatter_rows();
Table search_rows();
Table sequence_rows();
Table shape_rows();

/// An axis counted from the front. It throws unless `axis` is in [-rank, rank).
int axis_in(int64_t axis, int rank);
/// The same for a list, in which no axis may come twice.
Dims axes_in(const std::vector<int64_t>& axes, int rank);
/// 0, 1 and so on, short of `rank`.
Dims all_axes(int rank);

/// The sizes of `shape` from `begin` up to `end`.
Shape part_of(const Shape& shape, int begin, int end);
Shape joined(Shape front, const Shape& back);
/// The product of the sizes. It throws if that overflows.
int64_t count_of(const Shape& shape);

/// A view of `list` with `rank` dimensions, all of size 1 but `axis`.
Tensor along_axis(const Tensor& list, int axis, int rank);

/// The only element of a tensor on the CPU.
Scalar number_in(const Tensor& one);
/// A finite `number` that a 16-bit `dtype` would make infinite becomes the largest one that it holds.
Scalar within_range_of(DType dtype, Scalar number);

/// Throws unless two tensors have one dtype. Floating-point ones may differ, as they do under autocast.
void require_same_type(const Tensor& a, const Tensor& b);
void require_floats(const Tensor& x);
void require_indices(const Tensor& indices);

/// A 16-bit tensor in float32, and any other as it is. A formula of several ops then rounds only once.
Tensor widened(const Tensor& x);
/// `result` in the dtype of `x`. Under autocast a floating-point one stays as wide as the op has made it.
Tensor narrowed_like(const Tensor& result, const Tensor& x);
/// `result`, converted back to the dtype of `x` if that is not floating-point. ONNX keeps the dtype where wick
/// promotes.
Tensor keeping_integers(const Tensor& result, const Tensor& x);

/// `log_softmax`, except that the logarithm of a probability near 1 keeps its digits rather than becoming 0.
Tensor precise_log_softmax(const Tensor& x, Integer dim);

/// A list of integers that is an attribute before some opset, and an input from then on.
class ListArgument {
 public:
  ListArgument(Setup& node, const char* attribute, int input, int first_opset_with_input);

  /// Unset if the node has none.
  std::optional<std::vector<int64_t>> read(const Run& run) const;
  std::vector<int64_t> required(const Run& run) const;

 private:
  const char* name_;
  int input_ = -1;
  std::optional<std::vector<int64_t>> attribute_;
};

/// A data input that is given to an op as a plain number if it is a constant of one element. A number travels in a
/// kernel's arguments, so it costs no load.
class NumberOrTensor {
 public:
  NumberOrTensor(const Setup& node, int input);

  bool is_number() const { return number_.has_value(); }
  /// The input, as an operand beside `partner`.
  Operand beside(const Tensor& partner, const Run& run) const;

 private:
  int input_;
  std::optional<Scalar> number_;
};

}  // namespace wick::onnx::tensor_operators
