// The table of the operators on elements, shapes, indices and sequences, and the helpers that they share.

#include <algorithm>
#include <cmath>

#include <wick/autocast.h>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx {

void add_tensor_operators(std::vector<Operator>& table) {
  using namespace tensor_operators;
  for (const Table& family :
       {activation_rows(), arithmetic_rows(), arranging_rows(), conversion_rows(), factory_rows(), gather_rows(),
        product_rows(), reduction_rows(), scatter_rows(), search_rows(), sequence_rows(), shape_rows()}) {
    table.insert(table.end(), family.begin(), family.end());
  }
}

namespace tensor_operators {
namespace {

constexpr double smallest_float16 = 0x1p-24, largest_float16 = 65504, largest_bfloat16 = 0x1.fep127;

}  // namespace

int axis_in(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, ErrorKind::dim, "the axis ", axis, " is out of range for ", rank,
          " dimensions");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims axes_in(const std::vector<int64_t>& axes, int rank) {
  Dims found;
  for (const int64_t axis : axes) {
    const int dim = axis_in(axis, rank);
    require(std::ranges::count(found, dim) == 0, ErrorKind::dim, "the axis ", dim, " is named twice");
    found.push_back(dim);
  }
  return found;
}

Dims all_axes(int rank) {
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Shape part_of(const Shape& shape, int begin, int end) { return std::span(shape.begin() + begin, shape.begin() + end); }

Shape joined(Shape front, const Shape& back) {
  for (const int64_t size : back) front.push_back(size);
  return front;
}

int64_t count_of(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    require(!__builtin_mul_overflow(count, size, &count), ErrorKind::shape, "the shape ", shape, " is too large");
  }
  return count;
}

Tensor along_axis(const Tensor& list, int axis, int rank) {
  Shape shape;
  for (int dim = 0; dim < rank; ++dim) shape.push_back(dim == axis ? list.numel() : 1);
  return list.reshape(shape);
}

Scalar number_in(const Tensor& one) {
  return one.is_floating_point() ? Scalar(one.item<double>()) : Scalar(one.item<int64_t>());
}

Scalar within_range_of(DType dtype, Scalar number) {
  if ((dtype != float16 && dtype != bfloat16) || !std::isfinite(number.as<double>())) return number;
  const double largest = dtype == float16 ? largest_float16 : largest_bfloat16;
  return std::clamp(number.as<double>(), -largest, largest);
}

void require_same_type(const Tensor& a, const Tensor& b) {
  require(a.dtype() == b.dtype() || (a.is_floating_point() && b.is_floating_point()), ErrorKind::dtype,
          "the inputs are ", a.dtype(), " and ", b.dtype(), ", but they must have one dtype");
}

void require_floats(const Tensor& x) {
  require(x.is_floating_point(), ErrorKind::dtype, "the input is ", x.dtype(), ", but it must be floating-point");
}

void require_indices(const Tensor& indices) {
  require(indices.dtype() == int64 || indices.dtype() == int32, ErrorKind::dtype, "the indices are ", indices.dtype(),
          ", but they must be int64 or int32");
}

Tensor widened(const Tensor& x) { return x.dtype() == float16 || x.dtype() == bfloat16 ? x.to(float32) : x; }

Tensor narrowed_like(const Tensor& result, const Tensor& x) {
  return x.is_floating_point() && get_autocast_dtype() ? result : result.to(x.dtype());
}

Tensor keeping_integers(const Tensor& result, const Tensor& x) {
  return x.is_floating_point() ? result : result.to(x.dtype());
}

ListArgument::ListArgument(Setup& node, const char* attribute, int input, int first_opset_with_input)
    : name_(attribute) {
  if (node.opset() >= first_opset_with_input) {
    input_ = input;
    return;
  }
  require(!node.has_input(input), ErrorKind::value, "before opset ", first_opset_with_input, ", ", Quoted{attribute},
          " must be an attribute rather than an input");
  if (node.has(attribute)) attribute_ = node.integers(attribute);
}

std::optional<std::vector<int64_t>> ListArgument::read(const Run& run) const {
  if (input_ >= 0 && run.has_input(input_)) return run.integers(input_);
  return attribute_;
}

std::vector<int64_t> ListArgument::required(const Run& run) const {
  std::optional<std::vector<int64_t>> list = read(run);
  require(list.has_value(), ErrorKind::value, "it needs ", Quoted{name_});
  return std::move(*list);
}

NumberOrTensor::NumberOrTensor(const Setup& node, int input) : input_(input) {
  const Tensor constant = node.constant(input);
  if (!constant.defined() || constant.numel() != 1 || constant.dtype() == boolean) return;
  const Scalar number = number_in(constant);
  // A constant that float16 would make infinite or 0 stays a tensor, which the executor fits to the model's dtype.
  const double size = std::abs(number.as<double>());
  if (!constant.is_floating_point() || size == 0 || (size >= smallest_float16 && size <= largest_float16))
    number_ = number;
}

Operand NumberOrTensor::beside(const Tensor& partner, const Run& run) const {
  const Tensor& given = run.input(input_);
  require_same_type(partner, given);
  if (number_ && given.dim() <= partner.dim()) return *number_;
  return given;
}

}  // namespace tensor_operators
}  // namespace wick::onnx
