// Softmax, normalisation and dropout.

#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/random.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

Tensor softmax_along(const Tensor& input, int64_t dim, bool log) {
  const TensorImpl& self = impl(input);
  const Shape rows = around_dim(self.shape, wrap_dim(dim, self.shape));
  check_floating_point(self);
  Tensor result = allocate(self.shape, self.dtype, self.device());
  if (self.numel != 0) {
    backend(self.device()).softmax(reshaped(view_of(result), rows), reshaped(reading(packed(input)), rows), log);
  }
  if (!tracks(input)) return result;
  attach(result, {&input}, [y = Saved(result), rows, log](const Tensor& g, InputGradients in) {
    in[0].value = allocate(g.shape(), g.dtype(), g.device());
    if (g.numel() == 0) return;
    backend(g.device())
        .softmax_backward(reshaped(view_of(in[0].value), rows), reshaped(reading(packed(g)), rows),
                          reshaped(reading(*y), rows), log);
  });
  return result;
}

}  // namespace

Tensor softmax(const Tensor& input, int64_t dim) {
  const Call call("softmax");
  return softmax_along(input, dim, /*log=*/false);
}

Tensor log_softmax(const Tensor& input, int64_t dim) {
  const Call call("log_softmax");
  return softmax_along(input, dim, /*log=*/true);
}

Tensor layer_norm(const Tensor& input, const Shape& normalized_shape, const Tensor& weight, const Tensor& bias,
                  double eps) {
  const Call call("layer_norm");
  const TensorImpl& self = impl(input);
  const int rank = self.shape.size(), first = rank - normalized_shape.size();
  WICK_CHECK(first >= 0 && first < rank && sub_shape(self.shape, first, rank) == normalized_shape, shape,
             "normalized_shape ", normalized_shape, " must be one or more of the last sizes of shape ", self.shape);
  check_floating_point(self);
  const DType wide = promote_types(self.dtype, float32);
  for (const Tensor* parameter : {&weight, &bias}) {
    if (!parameter->defined()) continue;
    WICK_CHECK(parameter->shape() == normalized_shape, shape, parameter == &weight ? "weight " : "bias ",
               parameter->shape(), " differs from normalized_shape ", normalized_shape);
    check_same_device(self, impl(*parameter));
    if (parameter->dtype() != wide) check_same_dtype(self, impl(*parameter));
  }

  Dims dims;
  for (int dim = first; dim < rank; ++dim) dims.push_back(dim);
  const Tensor x = input.to(wide);
  const Tensor centred = x - mean(x, dims, true);
  Tensor result = centred * rsqrt(mean(square(centred), dims, true) + eps);
  if (weight.defined()) result = result * weight;
  if (bias.defined()) result = result + bias;
  return result.to(self.dtype);
}

Tensor dropout(const Tensor& input, double p, bool training) {
  const Call call("dropout");
  const TensorImpl& self = impl(input);
  WICK_CHECK(p >= 0 && p <= 1, value, "p is ", p, ", but a probability must be in [0, 1]");
  if (!training || p == 0) return input;
  check_floating_point(self);
  const Tensor scales = allocate(self.shape, self.dtype, self.device());
  Draw draw = next_draw(kernels::Distribution::bernoulli);
  draw.probability = 1 - p;
  draw.value = p == 1 ? 0 : 1 / (1 - p);
  draw_into(scales, draw);
  return input * scales;
}

}  // namespace wick
