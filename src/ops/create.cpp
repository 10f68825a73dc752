// Factories.

#include <cmath>

#include <wick/create.h>
#include <wick/detail/loading.h>
#include <wick/ops/arrange.h>

#include "src/core/layout.h"
#include "src/ops/random.h"
#include "src/tensor/deferred.h"
#include "src/tensor/transfer.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// Uninitialised, and as `options` say but for `requires_grad`.
Tensor blank(const Shape& shape, const Options& options, DType default_dtype) {
  const DType dtype = options.dtype.value_or(default_dtype);
  WICK_CHECK(!options.requires_grad || is_floating_point(dtype), dtype, "a tensor of ", dtype,
             " cannot require a gradient; ask for a floating-point dtype");
  if (!options.pinned) return allocate(shape, dtype, options.device);
  WICK_CHECK(options.device.is_cpu(), device, "a tensor on ", options.device,
             " cannot be pinned; pinning is for host memory");
  return allocate_pinned(shape, dtype);
}

Tensor finished(Tensor result, const Options& options) {
  if (options.requires_grad) result.requires_grad_();
  return result;
}

Options like(const Tensor& other, const LikeOptions& options) {
  return {.dtype = options.dtype.value_or(other.dtype()),
          .device = options.device.value_or(other.device()),
          .requires_grad = options.requires_grad};
}

Tensor constant(const Shape& shape, Scalar value, const Options& options, DType default_dtype) {
  check_fits(value, options.dtype.value_or(default_dtype));
  Tensor result = blank(shape, options, default_dtype);
  fill_elements(result, value);
  return finished(std::move(result), options);
}

int64_t count_steps(Scalar start, Scalar end, Scalar step, bool integers) {
  const auto first = start.as<double>(), stop = end.as<double>(), stride = step.as<double>();
  WICK_CHECK(std::isfinite(first) && std::isfinite(stop) && std::isfinite(stride), value, "start ", start, ", end ",
             end, " and step ", step, " must all be finite");
  const bool rises = integers ? end.as<int64_t>() > start.as<int64_t>() : stop > first;
  const bool falls = integers ? end.as<int64_t>() < start.as<int64_t>() : stop < first;
  WICK_CHECK(stride > 0 ? !falls : stride < 0 && !rises, value, "step ", step, " does not lead from ", start, " to ",
             end);
  if (!rises && !falls) return 0;
  const double count = std::ceil((stop - first) / stride);
  WICK_CHECK(count < 0x1p62, shape, "from ", start, " to ", end, " by ", step, " is too many elements");
  if (!integers) return static_cast<int64_t>(count);
  // Unsigned, because the distance between two int64 values need not be one.
  const uint64_t distance = end.as<uint64_t>() - start.as<uint64_t>();
  const auto pace = step.as<uint64_t>();
  return static_cast<int64_t>(rises ? (distance - 1) / pace + 1 : (-distance - 1) / -pace + 1);
}

/// To fusion, a draw is like a product with no operands: a kernel of its own, which runs if its result is needed.
class PendingDraw final : public fusion::Product {
 public:
  explicit PendingDraw(const Draw& draw) : draw_(draw) {}

  int channel_dim() const override { return 0; }
  bool takes(const fusion::EpilogueOutline& /*epilogue*/) const override { return false; }
  void run(const View& out, std::span<const View> /*operands*/, const fusion::Epilogue& /*epilogue*/) const override {
    backend(out.storage->device()).random(out, draw_);
  }

 private:
  Draw draw_;
};

Tensor random_floats(const Shape& shape, kernels::Distribution distribution, const Options& options) {
  constexpr size_t worth_deferring = size_t{256} << 10;
  const DType dtype = options.dtype.value_or(float32);
  if (defers_draws && is_floating_point(dtype) && !options.pinned && checked_bytes(shape, dtype) >= worth_deferring) {
    Tensor result = allocate_later(shape, dtype, options.device);
    compute_product(std::make_unique<PendingDraw>(next_draw(distribution)), result, {});
    return finished(std::move(result), options);
  }
  Tensor result = blank(shape, options, float32);
  WICK_CHECK(is_floating_point(result.dtype()), dtype, "cannot draw ", result.dtype(),
             " values; ask for a floating-point dtype, or use randint");
  draw_into(result, next_draw(distribution));
  return finished(std::move(result), options);
}

/// The integers that a dtype holds with no gaps.
std::pair<int64_t, int64_t> exact_integers(DType dtype) {
  if (dtype == boolean) return {0, 1};
  if (dtype == uint8) return {0, UINT8_MAX};
  if (dtype == int8) return {INT8_MIN, INT8_MAX};
  if (dtype == int16) return {INT16_MIN, INT16_MAX};
  if (dtype == int32) return {INT32_MIN, INT32_MAX};
  if (dtype == int64) return {INT64_MIN, INT64_MAX};
  const int64_t limit = int64_t{1} << significant_bits(dtype);
  return {-limit, limit};
}

Tensor random_integers(const Shape& shape, kernels::Distribution distribution, int64_t low, int64_t high,
                       const Options& options) {
  const DType dtype = options.dtype.value_or(int64);
  const auto [lowest, highest] = exact_integers(dtype);
  WICK_CHECK(low >= lowest && high - 1 <= highest, value, dtype, " cannot hold every integer in [", low, ", ", high,
             "); use a wider dtype");
  Tensor result = blank(shape, options, int64);
  const Tensor drawn = dtype == int64 ? result : allocate(shape, int64, options.device);
  Draw draw = next_draw(distribution);
  draw.low = low;
  draw.count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  draw_into(drawn, draw);
  if (dtype != int64) write_elements(result, drawn);
  return finished(std::move(result), options);
}

}  // namespace

Tensor detail::copy_elements(const void* elements, const Shape& shape, DType dtype, const Options& options) {
  const Call call("tensor");
  const Tensor source = from_blob(const_cast<void*>(elements), shape, dtype);
  if (options.device.is_cuda() && !options.pinned) {
    return finished(transfer(source, options.device, options.dtype.value_or(dtype)), options);
  }
  Tensor result = blank(shape, options, dtype);
  write_elements(result, source);
  return finished(std::move(result), options);
}

Tensor detail::copy_rows(const std::vector<Tensor>& rows, const Options& options) {
  const Call call("tensor");
  const Tensor matrix = stack(rows);
  return copy_elements(matrix.data<const void>(), matrix.shape(), matrix.dtype(), options);
}

Tensor tensor(const std::vector<bool>& values, const Options& options) {
  const std::vector<uint8_t> bytes(values.begin(), values.end());
  return copy_elements(bytes.data(), bytes.size(), boolean, options);
}

Tensor empty(const Shape& shape, const Options& options) {
  const Call call("empty");
  return finished(blank(shape, options, float32), options);
}

Tensor zeros(const Shape& shape, const Options& options) {
  const Call call("zeros");
  return constant(shape, 0, options, float32);
}

Tensor ones(const Shape& shape, const Options& options) {
  const Call call("ones");
  return constant(shape, 1, options, float32);
}

Tensor full(const Shape& shape, Scalar value, const Options& options) {
  const Call call("full");
  return constant(shape, value, options, value.dtype() == float64 ? float32 : value.dtype());
}

Tensor empty_like(const Tensor& other, const LikeOptions& options) {
  const Call call("empty_like");
  return empty(other.shape(), like(other, options));
}

Tensor zeros_like(const Tensor& other, const LikeOptions& options) {
  const Call call("zeros_like");
  return full_like(other, 0, options);
}

Tensor ones_like(const Tensor& other, const LikeOptions& options) {
  const Call call("ones_like");
  return full_like(other, 1, options);
}

Tensor full_like(const Tensor& other, Scalar value, const LikeOptions& options) {
  const Call call("full_like");
  return full(other.shape(), value, like(other, options));
}

Tensor rand_like(const Tensor& other, const LikeOptions& options) {
  const Call call("rand_like");
  return rand(other.shape(), like(other, options));
}

Tensor randn_like(const Tensor& other, const LikeOptions& options) {
  const Call call("randn_like");
  return randn(other.shape(), like(other, options));
}

Tensor arange(Scalar end, const Options& options) { return arange(0, end, 1, options); }
Tensor arange(Scalar start, Scalar end, const Options& options) { return arange(start, end, 1, options); }

Tensor arange(Scalar start, Scalar end, Scalar step, const Options& options) {
  const Call call("arange");
  WICK_CHECK(options.dtype != boolean, dtype, "cannot count in boolean; ask for a numeric dtype");
  const bool integers = start.dtype() != float64 && end.dtype() != float64 && step.dtype() != float64;
  Tensor result = blank(count_steps(start, end, step, integers), options, integers ? int64 : float32);
  if (result.numel() != 0) backend(options.device).arange(writing(result), start, step);
  return finished(std::move(result), options);
}

Tensor linspace(Real start, Real end, Integer steps, const Options& options) {
  const Call call("linspace");
  WICK_CHECK(steps >= 0, value, "steps is ", steps, ", but it must be 0 or more");
  WICK_CHECK(options.dtype != boolean, dtype, "cannot count in boolean; ask for a numeric dtype");
  Tensor result = empty(steps, options);
  for (Real* bound : {&start, &end}) {
    check_fits(*bound, result.dtype());
    if (!is_floating_point(result.dtype())) *bound = std::trunc(*bound);
  }
  if (steps <= 1) {
    fill_elements(result, start);
    return result;
  }
  // Each half counts from its own end, so both ends are exact.
  const double step = (end - start) / static_cast<double>(steps - 1);
  const Tensor values = result.detach(), tail = allocate(steps - steps / 2, result.dtype(), options.device);
  backend(options.device).arange(writing(values.slice(0, 0, steps / 2)), start, step);
  backend(options.device).arange(writing(tail), end, -step);
  write_elements(values.slice(0, steps / 2), flip(tail, 0));
  return result;
}

Tensor eye(Integer n, const Options& options) { return eye(n, n, options); }

Tensor eye(Integer n, Integer m, const Options& options) {
  const Call call("eye");
  Tensor result = zeros({n, m}, options);
  if (result.numel() != 0) fill_elements(make_tensor(impl(result).storage, result.dtype(), std::min(n, m), m + 1), 1);
  return result;
}

Tensor rand(const Shape& shape, const Options& options) {
  const Call call("rand");
  return random_floats(shape, kernels::Distribution::uniform, options);
}

Tensor randn(const Shape& shape, const Options& options) {
  const Call call("randn");
  return random_floats(shape, kernels::Distribution::normal, options);
}

Tensor randint(Integer high, const Shape& shape, const Options& options) { return randint(0, high, shape, options); }

Tensor randint(Integer low, Integer high, const Shape& shape, const Options& options) {
  const Call call("randint");
  WICK_CHECK(low < high, value, "the range [", low, ", ", high, ") is empty; low must be less than high");
  return random_integers(shape, kernels::Distribution::integer, low, high, options);
}

Tensor randperm(Integer count, const Options& options) {
  const Call call("randperm");
  WICK_CHECK(count >= 0, shape, "the count is ", count, ", but it must be 0 or more");
  return random_integers(count, kernels::Distribution::permutation, 0, count, options);
}

}  // namespace wick
