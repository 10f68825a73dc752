#include "src/tensor/ops/map.h"

#include <algorithm>

#include "src/tensor/layout.h"
#include "src/tensor/write.h"

namespace wick::detail {
namespace {

using kernels::map_op;

Scalar number_in(const Tensor& tensor) {
  return is_floating_point(tensor.dtype()) ? Scalar(tensor.item<double>()) : Scalar(tensor.item<int64_t>());
}

/// `operand` as a back end takes it. `cast` keeps alive the copy that a tensor of another dtype needs.
Input as_input(const Operand& operand, const View& out, DType dtype, Tensor& cast) {
  if (operand.tensor() == nullptr) return {.scalar = operand.scalar()};
  const Tensor& tensor = *operand.tensor();
  const TensorImpl& self = impl(tensor);
  if (stands_for_number(self) && (out.device().is_cuda() || (self.dtype != dtype && !out.shape.empty()))) {
    return {.scalar = number_in(tensor)};
  }
  if (self.dtype != dtype) cast = copied(tensor, dtype);
  return {.view = broadcast_to(reading(cast.defined() ? cast : tensor), out.shape)};
}

/// `value` as the nearest element of `dtype`, so that a float16 tensor filled with 0.1 equals 0.1.
Scalar rounded_to(Scalar value, DType dtype) {
  return kernels::with_element(dtype, [&]<class T>() { return Scalar(kernels::widen(kernels::scalar_as<T>(value))); });
}

/// On bytes that are 0 or 1, a maximum is an "or" and a minimum an "and".
MapOp on_booleans(MapOp op) {
  if (op == map_op<kernels::Add>) return map_op<kernels::Maximum>;
  return op == map_op<kernels::Mul> ? map_op<kernels::Minimum> : op;
}

bool is_boolean(const Operand& operand) {
  return (operand.tensor() != nullptr ? impl(*operand.tensor()).dtype : operand.scalar().dtype()) == boolean;
}

/// Whether `operand` is a number that would wrap around in the integer `dtype`.
bool wraps_in(const Operand& operand, DType dtype) {
  return operand.tensor() == nullptr && (dtype == uint8 || dtype == int32) &&
         rounded_to(operand.scalar(), dtype).as<int64_t>() != operand.scalar().as<int64_t>();
}

Tensor map_promoted(const Kernel& kernel, Operands operands) {
  const DType dtype = compute_dtype(kernel, operands);
  Tensor result = allocate_result(operands, kernel.traits.gives_boolean ? boolean : dtype);
  map_into(result, kernel, dtype, operands);
  return result;
}

/// Whether the tensor needs no promotion and is not empty, as is usual.
bool is_ready_for(const Kernel& kernel, const TensorImpl& tensor) {
  return category(tensor.dtype) >= (kernel.traits.dtypes == kernels::Domain::floats ? 2 : 1) && tensor.numel != 0;
}

Tensor launch_like(const TensorImpl& model, const Kernel& kernel, std::span<const Input> inputs) {
  Tensor result = allocate(model.shape, kernel.traits.gives_boolean ? boolean : model.dtype, model.device());
  backend(model.device()).map(kernel.op, view_of(result), inputs);
  return result;
}

}  // namespace

DType result_type(Operands operands) {
  enum Tier { with_dims, without_dims, numbers, tiers };
  DType widest[tiers] = {boolean, boolean, boolean};
  for (const Operand& operand : operands) {
    if (const Tensor* tensor = operand.tensor()) {
      const TensorImpl& self = impl(*tensor);
      DType& dtype = widest[self.shape.empty() ? without_dims : with_dims];
      dtype = promote_types(dtype, self.dtype);
    } else {
      const DType dtype = operand.scalar().dtype();
      widest[numbers] = promote_types(widest[numbers], dtype == float64 ? float32 : dtype);
    }
  }
  return *std::max_element(widest, widest + tiers, [](DType a, DType b) { return category(a) < category(b); });
}

DType compute_dtype(const Kernel& kernel, Operands operands) {
  const DType dtype = result_type(operands);
  if (kernel.op == map_op<kernels::Sub> || kernel.op == map_op<kernels::Neg> || kernel.op == map_op<kernels::Relu>) {
    WICK_CHECK(std::none_of(operands.begin(), operands.end(), is_boolean), dtype,
               "boolean operands are not supported; use logical_not or !=, or convert them with to(dtype)");
  }
  if (kernel.traits.dtypes == kernels::Domain::floats && !is_floating_point(dtype)) return float32;
  const auto wraps = [&](const Operand& operand) { return wraps_in(operand, dtype); };
  return kernel.traits.gives_boolean && std::any_of(operands.begin(), operands.end(), wraps) ? int64 : dtype;
}

Tensor allocate_result(Operands operands, DType dtype) {
  const TensorImpl* placed = nullptr;
  Shape shape;
  for (const Operand& operand : operands) {
    if (operand.tensor() == nullptr) continue;
    const TensorImpl& self = impl(*operand.tensor());
    if (placed == nullptr || stands_for_number(*placed)) {
      placed = &self;
      shape = self.shape;
    } else if (!stands_for_number(self)) {
      check_same_device(*placed, self);
      shape = broadcast_shapes(shape, self.shape);
    }
  }
  if (placed == nullptr) fail(ErrorKind::value, "every operand is a number; make one a tensor with tensor(value)");
  return allocate(shape, dtype, placed->device());
}

void map_into(const Tensor& out, const Kernel& kernel, DType dtype, Operands operands) {
  if (impl(out).numel == 0) return;
  View target = writing(out);
  Tensor casts[2];
  Input inputs[2];
  size_t count = 0;
  for (const Operand& operand : operands) {
    Input& input = inputs[count] = as_input(operand, target, dtype, casts[count]);
    if (!input.view && kernel.traits.gives_boolean) input.scalar = rounded_to(input.scalar, dtype);
    if (dtype == boolean) input.view.dtype = uint8;
    ++count;
  }
  if (dtype == boolean && !kernel.traits.gives_boolean) target.dtype = uint8;
  backend(target.device()).map(dtype == boolean ? on_booleans(kernel.op) : kernel.op, target, {inputs, count});
}

void where_into(const Tensor& out, const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  WICK_CHECK(condition.dtype() == boolean, dtype, "the mask is ", condition.dtype(), condition.shape(),
             ", but it must be boolean; make one with a comparison, such as mask != 0");
  if (impl(out).numel == 0) return;
  const View target = writing(out);
  const Tensor mask = condition.to(target.device());
  Tensor casts[2];
  const Input first = as_input(if_true, target, target.dtype, casts[0]);
  const Input second = as_input(if_false, target, target.dtype, casts[1]);
  backend(target.device()).where(target, broadcast_to(reading(mask), target.shape), first, second);
}

Tensor map(const Kernel& kernel, const Tensor& input) {
  if (!is_ready_for(kernel, impl(input))) return map_promoted(kernel, {input});
  const Input inputs[] = {{.view = reading(input)}};
  return launch_like(impl(input), kernel, inputs);
}

Tensor map(const Kernel& kernel, const Operand& a, const Operand& b) {
  if (a.tensor() != nullptr && b.tensor() != nullptr) {
    const TensorImpl &left = impl(*a.tensor()), &right = impl(*b.tensor());
    if (left.dtype == right.dtype && left.shape == right.shape && left.device() == right.device() &&
        is_ready_for(kernel, left)) {
      const Input inputs[] = {{.view = reading(*a.tensor())}, {.view = reading(*b.tensor())}};
      return launch_like(left, kernel, inputs);
    }
  }
  return map_promoted(kernel, {a, b});
}

}  // namespace wick::detail
