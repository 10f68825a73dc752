// An activation's gradient kernel computes `gradient * slope(saved)`. To differentiate that again, we need only the
// derivative of the slope, which is written here with ordinary ops.

#include "src/ops/activation_gradient.h"
#include "src/ops/composed.h"

#include <cmath>

#include <wick/ops/elementwise.h>

#include "src/autograd/node.h"

namespace wick::detail {
namespace {

template <class Op>
bool is_gradient_of(const ElementwiseOp& kernel) {
  return kernel.op == kernels::map_op<kernels::Grad<Op>>;
}

/// With respect to what the activation has saved: the output for tanh and sigmoid, and the input for the others.
Tensor derivative_of_slope(const ElementwiseOp& kernel, const Tensor& saved) {
  if (is_gradient_of<kernels::Tanh>(kernel)) return saved * -2;
  if (is_gradient_of<kernels::Sigmoid>(kernel)) return 1 - 2 * saved;
  const Tensor x = wide(saved);
  if (is_gradient_of<kernels::Silu>(kernel)) {
    const Tensor gate = sigmoid(x);
    return gate * (1 - gate) * (2 + x * (1 - 2 * gate));
  }
  constexpr double scale = kernels::GeluTanh::scale, cubic = kernels::GeluTanh::cubic;
  const Tensor squares = square(x);
  if (is_gradient_of<kernels::Gelu>(kernel)) return exp(-0.5 * squares) * (0.5 * scale) * (2 - squares);
  WICK_CHECK(is_gradient_of<kernels::GeluTanh>(kernel), autograd, "it has no second derivative");
  const Tensor gate = tanh(scale * x * (1 + cubic * squares)), rate = scale * (1 + 3 * cubic * squares);
  return (1 - square(gate)) * (rate + 3 * scale * cubic * squares - x * gate * square(rate));
}

}  // namespace

Tensor activation_gradient(const ElementwiseOp& kernel, const Tensor& gradient, const Tensor& saved) {
  Tensor result = map(kernel, gradient, saved);
  if (!tracks(gradient, saved)) return result;
  // ReLU's slope is constant, so what it has saved needs no gradient.
  const Tensor point = is_gradient_of<kernels::Relu>(kernel) ? saved.detach() : saved;
  if (!tracks(gradient, point)) return result;
  attach_differentiable(
      result, {&gradient, &point},
      [&kernel, first = saved_if(tracks(point), gradient), x = Saved(point)](const Tensor& g, InputGradients in) {
        if (in[0].wanted) in[0].value = activation_gradient(kernel, g, *x);
        if (in[1].wanted) in[1].value = g * *first * derivative_of_slope(kernel, *x);
      });
  return result;
}

}  // namespace wick::detail
