// Running sums, products and extremes along one dimension.

#include <cmath>

#include <wick/create.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/index.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// `Backend::scan` of `input` as `dtype`, with no record.
Tensor scanned(ScanOp op, const Tensor& input, int dim, DType dtype, bool reversed = false) {
  const bool finds_positions = op == ScanOp::argmax || op == ScanOp::argmin;
  Tensor result = allocate(input.shape(), finds_positions ? int64 : dtype, input.device());
  if (result.numel() == 0) return result;
  const Tensor source = packed_as(input, dtype);
  const Shape rows = around_dim(input.shape(), dim);
  backend(input.device()).scan(reshaped(view_of(result), rows), reshaped(reading(source), rows), op, reversed);
  return result;
}

/// Floats stay as they are, and all else becomes int64.
DType running_dtype(const Tensor& input) { return is_floating_point(input.dtype()) ? input.dtype() : int64; }

/// The sums from the start, and the `reversed` ones from the end, are each other's gradients.
Tensor running_sums(const Tensor& input, int dim, bool reversed) {
  Tensor result = scanned(ScanOp::sum, input, dim, running_dtype(input), reversed);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [dim, reversed](const Tensor& g, InputGradients in) {
    in[0].value = running_sums(g, dim, !reversed);
  });
  return result;
}

/// An element's gradient is the sum of the products from it on, each without it. Before a line's first zero, that is a
/// quotient. For that zero, the products are taken with a 1 in its place. After it, the gradient is 0.
Tensor cumprod_gradient(const Tensor& g, const Tensor& input, int dim) {
  if (input.numel() <= 1) return g;
  const int64_t length = input.size(dim);
  const Tensor x = input.to(wide_dtype(input.dtype())), is_zero = x == 0, found = argmax(is_zero, dim, true);
  const Tensor first_zero = where(gathered_values(is_zero, dim, found), found, length);
  const Tensor position = spread_over(arange(length, x.device()), x.shape(), dim);
  const Tensor is_first_zero = position == first_zero, is_before = position < first_zero;
  const Tensor terms = g * scanned(ScanOp::product, where(is_first_zero, 1, x), dim, x.dtype());
  const Tensor at_zero = sum(where(is_before, 0, terms), dim, true);
  const Tensor later = running_sums(where(is_before, terms, 0), dim, /*reversed=*/true);
  return where(is_before, later / x, where(is_first_zero, at_zero, 0));
}

/// An element's gradient is the sum of `g * exp(x - y)` over the results `y` from it on. That sum is taken in
/// logarithms, once for each sign of `g`. A result of minus infinity passes on no gradient, as in `logsumexp`.
Tensor logcumsumexp_gradient(const Tensor& g, const Tensor& input, const Tensor& result, int dim) {
  const DType wide = wide_dtype(input.dtype());
  const Tensor y = wide == result.dtype() ? result : scanned(ScanOp::log_sum_exp, input, dim, wide);
  const Tensor logs = where(y == -HUGE_VAL, -HUGE_VAL, log(abs(g.to(wide))) - y);
  const Tensor of_positive = where(g < 0, -HUGE_VAL, logs), of_negative = where(g < 0, logs, -HUGE_VAL);
  const auto part = [&](const Tensor& terms) {
    return exp(input + scanned(ScanOp::log_sum_exp, terms, dim, wide, /*reversed=*/true));
  };
  return part(of_positive) - part(of_negative);
}

ValuesAndIndices running_extreme(ScanOp op, const Tensor& input, int64_t dim) {
  const int along = wrap_dim(dim, input.shape());
  if (input.dim() == 0) return {input.clone(), filled({}, 0, int64, input.device())};
  const bool needs_long_positions = input.device().is_cuda() && input.size(along) > UINT32_MAX;
  const DType dtype = !needs_long_positions ? input.dtype() : is_floating_point(input.dtype()) ? float64 : int64;
  const Tensor indices = scanned(op, input, along, dtype);
  return {gathered(input, along, indices), indices};
}

}  // namespace

Tensor cumsum(const Tensor& input, Integer dim) {
  const Call call("cumsum");
  if (autocasts(call)) return cumsum(to_float32(input), dim);
  return running_sums(input, wrap_dim(dim, input.shape()), /*reversed=*/false);
}

Tensor cumprod(const Tensor& input, Integer dim) {
  const Call call("cumprod");
  if (autocasts(call)) return cumprod(to_float32(input), dim);
  const int along = wrap_dim(dim, input.shape());
  Tensor result = scanned(ScanOp::product, input, along, running_dtype(input));
  if (!tracks(input)) return result;
  attach(result, {&input}, [x = Saved(input), along](const Tensor& g, InputGradients in) {
    in[0].value = cumprod_gradient(g, *x, along);
  });
  return result;
}

Tensor logcumsumexp(const Tensor& input, Integer dim) {
  const Call call("logcumsumexp");
  if (autocasts(call)) return logcumsumexp(to_float32(input), dim);
  check_floating_point(impl(input));
  const int along = wrap_dim(dim, input.shape());
  Tensor result = scanned(ScanOp::log_sum_exp, input, along, input.dtype());
  if (!tracks(input)) return result;
  attach(result, {&input}, [x = Saved(input), y = Saved(result), along](const Tensor& g, InputGradients in) {
    in[0].value = logcumsumexp_gradient(g, *x, *y, along);
  });
  return result;
}

ValuesAndIndices cummax(const Tensor& input, Integer dim) {
  const Call call("cummax");
  return running_extreme(ScanOp::argmax, input, dim);
}

ValuesAndIndices cummin(const Tensor& input, Integer dim) {
  const Call call("cummin");
  return running_extreme(ScanOp::argmin, input, dim);
}

}  // namespace wick
