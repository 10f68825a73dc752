#include "src/ops/map.h"

#include <algorithm>

#include <wick/ops/elementwise.h>

#include "src/backend/problems/sorting.h"
#include "src/core/layout.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick::detail {
namespace {

using kernels::map_op;

Scalar number_in(const Tensor& tensor) {
  return is_floating_point(tensor.dtype()) ? Scalar(tensor.item<double>()) : Scalar(tensor.item<int64_t>());
}

/// The operand's tensor, unless a back end is to get it as a number.
const Tensor* viewed(const Operand& operand, const TensorImpl& out, DType dtype) {
  if (operand.tensor() == nullptr) return nullptr;
  const TensorImpl& self = impl(*operand.tensor());
  const bool is_number =
      stands_for_number(self) && (out.device().is_cuda() || (self.dtype != dtype && !out.shape.empty()));
  return is_number ? nullptr : operand.tensor();
}

/// `operand` as a back end takes it. With a `cast`, which keeps the copy alive, a tensor is converted to `dtype`.
Operand prepared(const Operand& operand, const TensorImpl& out, DType dtype, Tensor* cast) {
  const Tensor* tensor = viewed(operand, out, dtype);
  if (tensor == nullptr) return operand.tensor() != nullptr ? number_in(*operand.tensor()) : operand.scalar();
  return cast != nullptr && impl(*tensor).dtype != dtype ? *cast = copied_in_order(*tensor, dtype) : *tensor;
}

Input as_input(const Operand& operand, const Shape& shape) {
  if (operand.tensor() == nullptr) return {.scalar = operand.scalar()};
  return {.view = broadcast_to(reading(*operand.tensor()), shape)};
}

/// Whether a back end can convert the operands to `dtype` as it reads them.
bool converts_on_the_way(Operands operands, const TensorImpl& out, DType dtype) {
  DType common = out.dtype;
  for (const Operand& operand : operands) {
    const Tensor* tensor = viewed(operand, out, dtype);
    if (tensor == nullptr) continue;
    const DType own = impl(*tensor).dtype;
    if (element_size(dtype) == 2 && element_size(own) > 2) return false;
    if (is_floating_point(dtype) && kernels::is_short_integer(own)) return false;
    if (own != common) common = promote_types(common, own);
  }
  return common == dtype;
}

/// Whether a tensor with no dimensions, such as a loss scale of 65536, would be cast to a 16-bit float. A number is
/// not.
bool would_narrow_a_number(Operands operands, const TensorImpl& out, DType dtype) {
  return (dtype == float16 || dtype == bfloat16) && std::ranges::any_of(operands, [&](const Operand& operand) {
           const Tensor* tensor = viewed(operand, out, dtype);
           return tensor != nullptr && impl(*tensor).shape.empty() && impl(*tensor).dtype != dtype;
         });
}

/// `value` as the nearest element of `dtype`, so that a float16 tensor filled with 0.1 equals 0.1.
Scalar rounded_to(Scalar value, DType dtype) {
  return kernels::with_element(dtype, [&]<class T>() { return Scalar(kernels::widen(kernels::scalar_as<T>(value))); });
}

/// On bytes that are 0 or 1, a maximum is an "or" and a minimum an "and". Unlike the ops on bits, those fuse.
MapOp on_booleans(MapOp op) {
  using namespace kernels;
  if (op == map_op<Add> || op == map_op<BitOr>) return map_op<Maximum>;
  if (op == map_op<Mul> || op == map_op<BitAnd>) return map_op<Minimum>;
  return op == map_op<BitXor> ? map_op<Ne> : op;
}

bool is_boolean(const Operand& operand) {
  return (operand.tensor() != nullptr ? impl(*operand.tensor()).dtype : operand.scalar().dtype()) == boolean;
}

/// Whether `operand` is a number that would wrap around in the integer `dtype`.
bool wraps_in(const Operand& operand, DType dtype) {
  return operand.tensor() == nullptr && category(dtype) == 1 && dtype != int64 &&
         rounded_to(operand.scalar(), dtype).as<int64_t>() != operand.scalar().as<int64_t>();
}

template <class... Ops>
bool is_one_of(const ElementwiseOp& kernel) {
  return ((kernel.op == map_op<Ops>) || ...);
}

bool divides(const ElementwiseOp& kernel) {
  return is_one_of<kernels::FloorDivide, kernels::Remainder, kernels::Fmod>(kernel);
}

void check_integer_divisor(const Operand& divisor, DType dtype, const Tensor& result) {
  const auto text = [&] {
    return message(
        "cannot divide ", dtype,
        " by zero; replace the zeros with masked_fill, or convert with to(float32) to get infinities and NaN");
  };
  if (const Tensor* tensor = divisor.tensor()) return refuse_where(tensor->to(dtype) == 0, result, text());
  WICK_CHECK(rounded_to(divisor.scalar(), dtype).as<int64_t>() != 0, value, text());
}

/// Whether the tensor has an element of its own for each of `count` positions.
bool spans(const TensorImpl& tensor, int64_t count) {
  return tensor.numel == count && !overlaps_itself(tensor.shape, tensor.strides);
}

/// Whether the tensor needs no promotion, is contiguous and is not empty, as is usual.
bool is_ready_for(const ElementwiseOp& kernel, const TensorImpl& tensor) {
  const auto other_kind = is_floating_point(tensor.dtype) ? kernels::Domain::integers : kernels::Domain::floats;
  return tensor.dtype != boolean && kernel.traits.dtypes != other_kind && tensor.numel != 0 &&
         is_contiguous(tensor.shape, tensor.strides);
}

/// The operands are tensors of the model's shape and dtype.
template <class... Tensors>
Tensor map_like(const TensorImpl& model, const ElementwiseOp& kernel, const Tensors&... tensors) {
  const DType dtype = kernel.traits.gives_boolean ? boolean : model.dtype;
  Tensor result = allocate_later(model.shape, dtype, model.device(), (is_pending(tensors) || ...));
  const Operand operands[] = {tensors...};
  if (is_blank(impl(result)) && defer(fusion::Kind::map, result, operands, kernel.op)) return result;
  const Input inputs[] = {{.view = reading(tensors)}...};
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

DType compute_dtype(const ElementwiseOp& kernel, Operands operands) {
  using namespace kernels;
  const DType dtype = result_type(operands);
  if (is_one_of<Sub, Neg, Relu, Floor, Ceil, Trunc, Round>(kernel)) {
    WICK_CHECK(std::none_of(operands.begin(), operands.end(), is_boolean), dtype,
               "boolean operands are not supported; use logical_not or !=, or convert them with to(dtype)");
  }
  WICK_CHECK((dtype != boolean || !divides(kernel)), dtype,
             "cannot divide boolean by boolean; convert one with to(dtype)");
  WICK_CHECK((dtype != boolean || !is_one_of<ShiftLeft, ShiftRight>(kernel)), dtype,
             "cannot shift boolean by boolean; convert one with to(dtype)");
  WICK_CHECK(kernel.traits.dtypes != Domain::integers || !is_floating_point(dtype), dtype, "the result would be ",
             dtype,
             ", but only integers and booleans have bits to work on; convert with to(int64), or compare to get a mask");
  if (is_one_of<Lerp>(kernel)) {
    const TensorImpl& start = impl(*operands[0].tensor());
    check_floating_point(start);
    check_same_dtype(start, impl(*operands[1].tensor()));
    const Tensor* weight = operands[2].tensor();
    if (weight != nullptr && weight->dim() > 0) check_same_dtype(start, impl(*weight));
  }
  if (kernel.traits.dtypes == Domain::floats && !is_floating_point(dtype)) return float32;
  const auto wraps = [&](const Operand& operand) { return wraps_in(operand, dtype); };
  return kernel.traits.gives_boolean && std::any_of(operands.begin(), operands.end(), wraps) ? int64 : dtype;
}

const ElementwiseOp* power_kernel(const Tensor& base, const Operand& exponent) {
  if (exponent.tensor() != nullptr) return nullptr;
  const auto number = exponent.scalar().as<double>();
  const DType dtype = result_type({base, exponent});
  WICK_CHECK(number >= 0 || is_floating_point(dtype), value, "cannot raise ", base.dtype(), " to the negative power ",
             exponent.scalar(), "; convert it with to(float32)");
  if (dtype != base.dtype()) return nullptr;
  if (number == 2) return &kernel_of<kernels::Square>;
  if (number == 3 && is_floating_point(dtype)) return &kernel_of<kernels::Cube>;
  if (number == 0.5) return &kernel_of<kernels::Sqrt>;
  if (number == -0.5) return &kernel_of<kernels::Rsqrt>;
  return number == -1 ? &kernel_of<kernels::Reciprocal> : nullptr;
}

void check_bounds(const Tensor& input, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  WICK_CHECK(min || max, value, "both bounds are missing; give min, max or both");
  // A missing bound is `false` for promotion, which it cannot affect.
  const Operand low = min.value_or(false), high = max.value_or(false);
  const DType dtype = result_type({input, low, high});
  check_fits(low.scalar(), dtype);
  check_fits(high.scalar(), dtype);
}

void refuse_where(const Tensor& is_bad, const Tensor& result, const std::string& text) {
  if (is_bad.numel() == 0) return;
  const Error error(ErrorKind::value, in_current_call(text));
  const Tensor flags = packed(is_bad);
  backend(flags.device()).sort(FlagCheck{reading(flags), writing(result), &error});
}

void take_order(const Tensor& fresh, const Tensor& model) {
  const TensorImpl& from = impl(model);
  if (is_contiguous(from.shape, from.strides) || overlaps_itself(from.shape, from.strides)) return;
  TensorImpl& self = impl(fresh);
  const int added = self.shape.size() - from.shape.size();
  for (int dim = 0; dim < from.shape.size(); ++dim) {
    int64_t& stride = self.strides[dim + added] = 1;
    for (int inner = 0; inner < from.shape.size(); ++inner) {
      const bool ties_inside = from.strides[inner] == from.strides[dim] && from.shape[dim] == 1 && inner > dim;
      if (from.strides[inner] < from.strides[dim] || ties_inside) stride *= from.shape[inner];
    }
  }
}

Tensor copied_in_order(const Tensor& source, DType dtype) {
  Tensor result = allocate_later(source.shape(), dtype, source.device(), is_pending(source));
  take_order(result, source);
  write_elements(result, source);
  return result;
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
  Tensor result = allocate_later(shape, dtype, placed->device(), std::ranges::any_of(operands, is_pending));
  for (const Operand& operand : operands) {
    if (operand.tensor() == nullptr || !spans(impl(*operand.tensor()), impl(result).numel)) continue;
    take_order(result, *operand.tensor());
    break;
  }
  return result;
}

void map_into(const Tensor& out, const ElementwiseOp& kernel, DType dtype, Operands operands) {
  const TensorImpl& self = impl(out);
  if (self.numel == 0) return;
  if (divides(kernel) && !is_floating_point(dtype)) check_integer_divisor(operands[1], dtype, out);
  const bool is_comparison = kernel.traits.gives_boolean && kernel.traits.arity == 2;
  const bool rounds_numbers =
      is_comparison || kernels::is_short_integer(dtype) || is_one_of<kernels::Remainder, kernels::Fmod>(kernel);
  if (!rounds_numbers && !kernel.traits.gives_boolean && would_narrow_a_number(operands, self, dtype)) {
    const Tensor wide = allocate_result(operands, float32);
    map_into(wide, kernel, float32, operands);
    return write_elements(out, wide);
  }
  const bool needs_casts = !converts_on_the_way(operands, self, dtype);
  const MapOp op = dtype == boolean ? on_booleans(kernel.op) : kernel.op;
  const size_t count = operands.size();
  Tensor casts[kernels::max_arity];
  Operand taken[kernels::max_arity] = {0, 0, 0, 0};
  for (size_t i = 0; i < count; ++i) {
    taken[i] = prepared(operands[i], self, dtype, needs_casts ? &casts[i] : nullptr);
    // A count that wrapped around could come back into range.
    if (i == 1 && is_one_of<kernels::ShiftLeft, kernels::ShiftRight>(kernel) && wraps_in(taken[i], dtype))
      taken[i] = 64;
    if (taken[i].tensor() == nullptr && rounds_numbers) taken[i] = rounded_to(taken[i].scalar(), dtype);
  }
  if (defer(fusion::Kind::map, out, {taken, count}, op)) return;

  Input inputs[kernels::max_arity];
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = as_input(taken[i], self.shape);
    if (dtype == boolean) inputs[i].view.dtype = uint8;
  }
  View target = writing(out);
  if (dtype == boolean && !kernel.traits.gives_boolean) target.dtype = uint8;
  backend(target.device()).map(op, target, {inputs, count});
}

void where_into(const Tensor& out, const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  WICK_CHECK(condition.dtype() == boolean, dtype, "the mask is ", condition.dtype(), condition.shape(),
             ", but it must be boolean; make one with a comparison, such as mask != 0");
  const TensorImpl& self = impl(out);
  if (self.numel == 0) return;
  const Tensor mask = condition.to(self.device());
  Tensor casts[2];
  const Operand taken[] = {mask, prepared(if_true, self, self.dtype, &casts[0]),
                           prepared(if_false, self, self.dtype, &casts[1])};
  if (defer(fusion::Kind::where, out, taken)) return;
  const auto input = [&](int i) { return as_input(taken[i], self.shape); };
  backend(self.device()).where(writing(out), input(0).view, input(1), input(2));
}

Tensor map_promoted(const ElementwiseOp& kernel, Operands operands) {
  const DType dtype = compute_dtype(kernel, operands);
  Tensor result = allocate_result(operands, kernel.traits.gives_boolean ? boolean : dtype);
  map_into(result, kernel, dtype, operands);
  return result;
}

Tensor map(const ElementwiseOp& kernel, const Tensor& input) {
  if (!is_ready_for(kernel, impl(input))) return map_promoted(kernel, {input});
  return map_like(impl(input), kernel, input);
}

Tensor map(const ElementwiseOp& kernel, const Operand& a, const Operand& b) {
  if (a.tensor() != nullptr && b.tensor() != nullptr) {
    const TensorImpl &left = impl(*a.tensor()), &right = impl(*b.tensor());
    if (left.dtype == right.dtype && left.shape == right.shape && left.device() == right.device() &&
        is_ready_for(kernel, left)) {
      return map_like(left, kernel, *a.tensor(), *b.tensor());
    }
  }
  return map_promoted(kernel, {a, b});
}

}  // namespace wick::detail
