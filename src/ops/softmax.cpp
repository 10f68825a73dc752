#include "src/ops/softmax.h"

#include <wick/ops/elementwise.h>
#include <wick/ops/norm.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/core/loop.h"
#include "src/ops/autocast.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// The kernels' `product_or_zero`, from other ops.
Tensor product_or_zero(const Tensor& a, const Tensor& b) { return where(logical_and(a, b), a * b, 0); }

/// `product_or_zero` would not do here, since it has the wrong derivative where the gradient happens to be 0.
Tensor recorded_softmax_gradient(const Tensor& gradient, const Tensor& result, int dim, bool log) {
  const Tensor wide = gradient.to(wide_dtype(gradient.dtype())), y = result.to(wide.dtype());
  if (log) return (wide - exp(y) * sum(wide, dim, true)).to(gradient.dtype());
  const Tensor g = where(y == 0, 0, wide);
  return (y * (g - sum(g * y, dim, true))).to(gradient.dtype());
}

/// A contiguous result with no history.
Tensor softmax_values(const Tensor& input, int dim, bool log) {
  const TensorImpl& self = impl(input);
  const Shape rows = around_dim(self.shape, dim);
  if (has_few_long_lines(input, rows)) {
    const Tensor x = input.detach().to(wide_dtype(self.dtype)), shifted = x - amax(x, dim, true);
    const Tensor terms = exp(shifted), total = sum(terms, dim, true);
    return packed_as(log ? shifted - wick::log(total) : terms / total, self.dtype);
  }
  Tensor result = allocate(self.shape, self.dtype, self.device());
  if (self.numel != 0) {
    backend(self.device()).softmax(reshaped(view_of(result), rows), reshaped(reading(packed(input)), rows), log);
  }
  return result;
}

Tensor softmax_along(const Tensor& input, int64_t dim, bool log) {
  const int along = wrap_dim(dim, impl(input).shape);
  check_floating_point(impl(input));
  Tensor result = softmax_values(input, along, log);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [y = Saved(result), along, log](const Tensor& g, InputGradients in) {
    in[0].value = softmax_gradient(g, *y, along, log);
  });
  return result;
}

}  // namespace

bool detail::has_few_long_lines(const Tensor& input, const Shape& lines) {
  constexpr int64_t lines_per_warp = 32, few = 16, long_task = 1 << 18;
  const int64_t blocks = lines[2] == 1 ? lines[0] : divide_up(lines[0] * lines[2], lines_per_warp);
  return input.device().is_cuda() && blocks < few && input.numel() > blocks * long_task;
}

Tensor detail::softmax_gradient(const Tensor& gradient, const Tensor& result, int dim, bool log) {
  if (is_grad_enabled()) return recorded_softmax_gradient(gradient, result, dim, log);
  const Shape rows = around_dim(gradient.shape(), dim);
  if (has_few_long_lines(gradient, rows)) {
    const Tensor g = gradient.to(wide_dtype(gradient.dtype())), y = result.to(g.dtype());
    const Tensor total = sum(log ? g : product_or_zero(g, y), dim, true);
    return (log ? g - product_or_zero(exp(y), total) : product_or_zero(y, g - total)).to(gradient.dtype());
  }
  Tensor out = allocate(gradient.shape(), gradient.dtype(), gradient.device());
  if (out.numel() == 0) return out;
  backend(out.device())
      .softmax_backward(reshaped(view_of(out), rows), reshaped(reading(packed(gradient)), rows),
                        reshaped(reading(result), rows), log);
  return out;
}

Tensor softmax(const Tensor& input, Integer dim) {
  const Call call("softmax");
  if (autocasts(call)) return softmax(to_float32(input), dim);
  return softmax_along(input, dim, /*log=*/false);
}

Tensor log_softmax(const Tensor& input, Integer dim) {
  const Call call("log_softmax");
  if (autocasts(call)) return log_softmax(to_float32(input), dim);
  return softmax_along(input, dim, /*log=*/true);
}

}  // namespace wick
