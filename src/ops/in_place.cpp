// In-place ops have no gradient formulas of their own. An untracked one writes straight into its target; a tracked one
// computes the value out of place, writes it, and records the write.

#include "src/ops/in_place.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include <wick/detail/assignment.h>
#include <wick/detail/loading.h>
#include <wick/ops/elementwise.h>

#include "src/autograd/node.h"
#include "src/core/function_ref.h"
#include "src/core/layout.h"
#include "src/ops/map.h"
#include "src/ops/random.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

void check_source(const Tensor& target, const Tensor& source) {
  const Shape &to = impl(target).shape, &from = impl(source).shape;
  WICK_CHECK(broadcasts_to(from, to), shape, "shape ", from, " does not broadcast to the target's shape ", to);
}

/// `source`, or a copy of it if writing `target` could change an element before it is read.
Tensor apart_from(const Tensor& target, const Tensor& source) {
  return overlap(impl(target), impl(source)) == Overlap::partial ? copied(source, source.dtype()) : source;
}

void overwrite(const Tensor& target, const Tensor& source) {
  if (ignores_writes(target)) return;
  if (overlap(impl(target), impl(source)) != Overlap::exact) write_elements(target, apart_from(target, source));
  note_written(target);
}

void overwrite_tracked(const Tensor& target, const Tensor& new_value) {
  overwrite(target, new_value);
  record_write(target, &new_value, /*source_covers_old_value=*/true);
}

void check_can_hold(const TensorImpl& target, DType result) {
  WICK_CHECK(category(result) <= category(target.dtype), dtype, "the result is ", result, ", which the target ",
             target.dtype, target.shape, " cannot hold; convert the target with to(dtype), or compute a new tensor");
}

/// Which of its operands an op's gradient reads.
enum class Reads { none, others, all };

/// `target = kernel(operands)`, of which the first is the target. `op` computes the same with a gradient.
void update(const ElementwiseOp& kernel, Operands given, Reads reads, FunctionRef<Tensor(Operands)> op) {
  const Tensor& target = *given[0].tensor();
  const TensorImpl& self = impl(target);
  check_writable(target);
  bool source_is_tracked = false;
  for (const Operand& operand : given.subspan(1)) {
    if (operand.tensor() == nullptr) continue;
    check_source(target, *operand.tensor());
    if (!stands_for_number(impl(*operand.tensor()))) check_same_device(self, impl(*operand.tensor()));
    source_is_tracked |= tracks(operand);
  }
  const DType dtype = compute_dtype(kernel, given);
  check_can_hold(self, dtype);
  const bool tracked = tracks_write(target, source_is_tracked);
  if (ignores_writes(target)) return;

  // What a gradient reads must keep its version, and what a kernel reads must not be written first.
  Tensor copies[kernels::max_arity];
  Operand operands[kernels::max_arity] = {0, 0, 0, 0};
  for (size_t i = 0; i < given.size(); ++i) {
    const Tensor* source = (operands[i] = given[i]).tensor();
    if (source == nullptr) continue;
    const bool is_saved = reads == Reads::all || (reads == Reads::others && (i > 0 || source_is_tracked));
    const bool needs_copy = tracked ? is_saved && impl(*source).storage.get() == self.storage.get()
                                    : i > 0 && overlap(self, impl(*source)) == Overlap::partial;
    if (needs_copy) operands[i] = copies[i] = source->clone();
  }
  if (tracked) return overwrite_tracked(target, op({operands, given.size()}));
  map_into(target, kernel, dtype, {operands, given.size()});
  note_written(target);
}

const Tensor& update(const char* name, const Tensor& target, const Operand& other, const ElementwiseOp& kernel,
                     BinaryFunction op, Reads reads) {
  const Call call(name);
  update(kernel, {target, other}, reads, [op](Operands x) { return op(x[0], x[1]); });
  return target;
}

const Tensor& update(const char* name, const Tensor& target, const ElementwiseOp& kernel, Tensor (*op)(const Tensor&)) {
  const Call call(name);
  const bool reads_input = kernel.traits.saves == kernels::Saves::input;
  update(kernel, {target}, reads_input ? Reads::all : Reads::none, [op](Operands x) { return op(*x[0].tensor()); });
  return target;
}

/// The largest element of a floating-point `dtype` that is less than `bound`.
double largest_below(double bound, DType dtype) {
  const int least_exponent = dtype == float16 ? -14 : dtype == float64 ? -1022 : -126;
  const double below = std::nextafter(bound, -INFINITY);
  const double spacing = std::ldexp(1.0, std::max(std::ilogb(below), least_exponent) - significant_bits(dtype) + 1);
  return std::floor(below / spacing) * spacing;
}

/// Fills `target` with `min(shift + scale * draw, ceiling)`. Each step is a pass, which rounds alike on every device.
void fill_randomly(const Tensor& target, const Draw& draw, double scale = 1, double shift = 0,
                   double ceiling = INFINITY) {
  check_writable(target);
  const bool tracked = tracks_write(target, false), is_plain = scale == 1 && shift == 0;
  if (ignores_writes(target)) return;
  const DType own = target.dtype(), dtype = is_plain && is_floating_point(own) ? own : wide_dtype(own);
  const bool is_direct = dtype == own && target.is_contiguous();
  const Tensor values = is_direct ? target : allocate(target.shape(), dtype, target.device());
  draw_into(values, draw);
  if (scale != 1) map_into(values, kernel_of<kernels::Mul>, dtype, {values, scale});
  if (shift != 0) map_into(values, kernel_of<kernels::Add>, dtype, {values, shift});
  if (!is_plain && ceiling != INFINITY) map_into(values, kernel_of<kernels::Minimum>, dtype, {values, ceiling});
  overwrite(target, values);
  if (tracked) record_write(target, nullptr);
}

const Tensor& seen_from(const char* op, const Tensor& target) {
  const Call call(op);
  check_write_is_seen(target);
  return target;
}

struct AssigningOp {
  const char* name;
  ElementwiseOp kernel;
  BinaryFunction op;
};

const AssigningOp& assigning_op(Assignment which) {
  static constexpr AssigningOp all[] = {
      {"remainder_", kernel_of<kernels::Remainder>, remainder},
      {"bitwise_and_", kernel_of<kernels::BitAnd>, bitwise_and},
      {"bitwise_or_", kernel_of<kernels::BitOr>, bitwise_or},
      {"bitwise_xor_", kernel_of<kernels::BitXor>, bitwise_xor},
      {"bitwise_left_shift_", kernel_of<kernels::ShiftLeft>, bitwise_left_shift},
      {"bitwise_right_shift_", kernel_of<kernels::ShiftRight>, bitwise_right_shift},
  };
  return all[static_cast<int>(which)];
}

}  // namespace

const Tensor& detail::write_result(const char* name, const Tensor& target, FunctionRef<Tensor(const Tensor&)> op) {
  const Call call(name);
  check_writable(target);
  if (ignores_writes(target)) return target;
  // A gradient may read the old value, so an op that records one is given a copy.
  Tensor result = tracks(target) ? Tensor() : op(target);
  if (!result.defined() || tracks(result)) result = op(target.clone());
  check_same_device(impl(target), impl(result));
  check_can_hold(impl(target), result.dtype());
  return target.copy_(result);
}

Tensor& detail::assign(Tensor& target, Assignment op, const Operand& other) {
  const auto& [name, kernel, function] = assigning_op(op);
  update(name, target, other, kernel, function, Reads::others);
  return target;
}

void detail::assign(Tensor&& target, Assignment op, const Operand& other) {
  seen_from(assigning_op(op).name, target);
  assign(target, op, other);
}

void detail::assign(Selection&& target, Assignment op, const Operand& other) {
  const Call call(assigning_op(op).name);
  Tensor values = target.clone();
  std::move(target) = assign(values, op, other);
}

void Tensor::operator=(const Tensor& source) && {
  const Call call("operator=");
  check_write_is_seen(*this);
  copy_(without_leading_ones(source, dim()));
}

void Tensor::operator=(Scalar value) && {
  const Call call("operator=");
  check_write_is_seen(*this);
  fill_(value);
}

const Tensor& Tensor::copy_(const Tensor& source, Place place) const {
  const Call call("copy_", place);
  check_writable(*this);
  check_source(*this, source);
  const bool tracked = tracks_write(*this, tracks(source));
  overwrite(*this, source);
  if (tracked) record_write(*this, &source);
  return *this;
}

const Tensor& Tensor::fill_(Scalar value) const {
  const Call call("fill_");
  check_writable(*this);
  check_fits(value, dtype());
  const bool tracked = tracks_write(*this, false);
  if (ignores_writes(*this)) return *this;
  fill_elements(*this, value);
  note_written(*this);
  if (tracked) record_write(*this, nullptr);
  return *this;
}

const Tensor& Tensor::zero_() const {
  const Call call("zero_");
  return fill_(0);
}

const Tensor& Tensor::masked_fill_(const Tensor& mask, Scalar value) const {
  const Call call("masked_fill_");
  check_writable(*this);
  check_source(*this, mask);
  check_fits(value, dtype());
  if (!stands_for_number(impl(mask))) check_same_device(impl(*this), impl(mask));
  if (tracks_write(*this, false)) {
    overwrite_tracked(*this, wick::masked_fill(*this, mask, value));
  } else if (!ignores_writes(*this)) {
    const bool is_apart = overlap(impl(*this), impl(mask)) == Overlap::none;
    where_into(*this, is_apart ? mask : copied(mask, mask.dtype()), value, *this);
    note_written(*this);
  }
  return *this;
}

const Tensor& Tensor::add_(const Operand& other) const {
  return update("add_", *this, other, kernel_of<kernels::Add>, wick::add, Reads::none);
}

const Tensor& Tensor::sub_(const Operand& other) const {
  return update("sub_", *this, other, kernel_of<kernels::Sub>, wick::sub, Reads::none);
}

const Tensor& Tensor::mul_(const Operand& other) const {
  return update("mul_", *this, other, kernel_of<kernels::Mul>, wick::mul, Reads::others);
}

const Tensor& Tensor::div_(const Operand& other) const {
  return update("div_", *this, other, kernel_of<kernels::Div>, wick::div, Reads::others);
}

const Tensor& Tensor::floor_divide_(const Operand& other) const {
  return update("floor_divide_", *this, other, kernel_of<kernels::FloorDivide>, wick::floor_divide, Reads::none);
}

const Tensor& Tensor::remainder_(const Operand& other) const {
  return update("remainder_", *this, other, kernel_of<kernels::Remainder>, wick::remainder, Reads::others);
}

const Tensor& Tensor::pow_(const Operand& exponent) const {
  const Call call("pow_");
  const ElementwiseOp* special = power_kernel(*this, exponent);
  if (special == nullptr) return update("pow_", *this, exponent, kernel_of<kernels::Pow>, wick::pow, Reads::all);
  update(*special, {*this}, Reads::all, [&](Operands x) { return wick::pow(x[0], exponent); });
  return *this;
}

const Tensor& Tensor::square_() const {
  const Call call("square_");
  return pow_(2);
}

const Tensor& Tensor::reciprocal_() const {
  const Call call("reciprocal_");
  update(kernel_of<kernels::Reciprocal>, {*this}, Reads::all, [](Operands x) { return 1 / x[0]; });
  return *this;
}

const Tensor& Tensor::clamp_(const std::optional<Operand>& min, const std::optional<Operand>& max) const {
  const Call call("clamp_");
  check_bounds(*this, min, max);
  const auto op = [&](Operands x) { return wick::clamp(*x[0].tensor(), min ? x[1] : min, max ? x.back() : max); };
  if (min && max) {
    update(kernel_of<kernels::Clamp>, {*this, *min, *max}, Reads::all, op);
  } else {
    update(min ? kernel_of<kernels::Maximum> : kernel_of<kernels::Minimum>, {*this, min ? *min : *max}, Reads::all, op);
  }
  return *this;
}

const Tensor& Tensor::lerp_(const Tensor& end, const Operand& weight) const {
  const Call call("lerp_");
  update(kernel_of<kernels::Lerp>, {*this, end, weight}, Reads::others,
         [](Operands x) { return wick::lerp(*x[0].tensor(), *x[1].tensor(), x[2]); });
  return *this;
}

const Tensor& Tensor::addcmul_(const Tensor& a, const Tensor& b, Scalar value) const {
  const Call call("addcmul_");
  update(kernel_of<kernels::AddProduct>, {*this, a, b, value}, Reads::others,
         [](Operands x) { return x[0] + x[3] * x[1] * x[2]; });
  return *this;
}

const Tensor& Tensor::addcdiv_(const Tensor& a, const Tensor& b, Scalar value) const {
  const Call call("addcdiv_");
  update(kernel_of<kernels::AddQuotient>, {*this, a, b, value}, Reads::others,
         [](Operands x) { return x[0] + x[3] * x[1] / x[2]; });
  return *this;
}

const Tensor& Tensor::neg_() const { return update("neg_", *this, kernel_of<kernels::Neg>, wick::neg); }
const Tensor& Tensor::abs_() const { return update("abs_", *this, kernel_of<kernels::Abs>, wick::abs); }
const Tensor& Tensor::sign_() const { return update("sign_", *this, kernel_of<kernels::Sign>, wick::sign); }
const Tensor& Tensor::floor_() const { return update("floor_", *this, kernel_of<kernels::Floor>, wick::floor); }
const Tensor& Tensor::ceil_() const { return update("ceil_", *this, kernel_of<kernels::Ceil>, wick::ceil); }
const Tensor& Tensor::round_() const { return update("round_", *this, kernel_of<kernels::Round>, wick::round); }
const Tensor& Tensor::trunc_() const { return update("trunc_", *this, kernel_of<kernels::Trunc>, wick::trunc); }
const Tensor& Tensor::exp_() const { return update("exp_", *this, kernel_of<kernels::Exp>, wick::exp); }
const Tensor& Tensor::expm1_() const { return update("expm1_", *this, kernel_of<kernels::Expm1>, wick::expm1); }
const Tensor& Tensor::log_() const { return update("log_", *this, kernel_of<kernels::Log>, wick::log); }
const Tensor& Tensor::log1p_() const { return update("log1p_", *this, kernel_of<kernels::Log1p>, wick::log1p); }
const Tensor& Tensor::log2_() const { return update("log2_", *this, kernel_of<kernels::Log2>, wick::log2); }
const Tensor& Tensor::sqrt_() const { return update("sqrt_", *this, kernel_of<kernels::Sqrt>, wick::sqrt); }
const Tensor& Tensor::rsqrt_() const { return update("rsqrt_", *this, kernel_of<kernels::Rsqrt>, wick::rsqrt); }
const Tensor& Tensor::sin_() const { return update("sin_", *this, kernel_of<kernels::Sin>, wick::sin); }
const Tensor& Tensor::cos_() const { return update("cos_", *this, kernel_of<kernels::Cos>, wick::cos); }
const Tensor& Tensor::erf_() const { return update("erf_", *this, kernel_of<kernels::Erf>, wick::erf); }
const Tensor& Tensor::tanh_() const { return update("tanh_", *this, kernel_of<kernels::Tanh>, wick::tanh); }
const Tensor& Tensor::sigmoid_() const { return update("sigmoid_", *this, kernel_of<kernels::Sigmoid>, wick::sigmoid); }
const Tensor& Tensor::relu_() const { return update("relu_", *this, kernel_of<kernels::Relu>, wick::relu); }

const Tensor& Tensor::uniform_(Real from, Real to) const {
  const Call call("uniform_");
  check_floating_point(impl(*this));
  const double width = to - from, widest = dtype() == float64 ? DBL_MAX : FLT_MAX;
  const double largest = dtype() == float16 ? 65504 : widest;
  WICK_CHECK(width >= 0 && width <= widest && from >= -largest && to <= largest, value, "cannot draw ", dtype(),
             " from [", from, ", ", to,
             "); from must be at most to, and the dtype must hold both and their difference");
  fill_randomly(*this, next_draw(kernels::Distribution::uniform), width, from,
                std::max<double>(from, largest_below(to, dtype())));
  return *this;
}

const Tensor& Tensor::normal_(Real mean, Real stddev) const {
  const Call call("normal_");
  check_floating_point(impl(*this));
  WICK_CHECK(stddev >= 0, value, "the standard deviation is ", stddev, ", but it must be 0 or more");
  fill_randomly(*this, next_draw(kernels::Distribution::normal), stddev, mean);
  return *this;
}

const Tensor& Tensor::bernoulli_(Real p) const {
  const Call call("bernoulli_");
  check_probability("p", p);
  Draw draw = next_draw(kernels::Distribution::bernoulli);
  draw.probability = p;
  draw.value = 1;
  fill_randomly(*this, draw);
  return *this;
}

Tensor& Tensor::operator+=(const Operand& other) & {
  add_(other);
  return *this;
}

Tensor& Tensor::operator-=(const Operand& other) & {
  sub_(other);
  return *this;
}

Tensor& Tensor::operator*=(const Operand& other) & {
  mul_(other);
  return *this;
}

Tensor& Tensor::operator/=(const Operand& other) & {
  div_(other);
  return *this;
}

void Tensor::operator+=(const Operand& other) && { seen_from("add_", *this).add_(other); }
void Tensor::operator-=(const Operand& other) && { seen_from("sub_", *this).sub_(other); }
void Tensor::operator*=(const Operand& other) && { seen_from("mul_", *this).mul_(other); }
void Tensor::operator/=(const Operand& other) && { seen_from("div_", *this).div_(other); }

}  // namespace wick
