// The losses that compare probabilities.

#include <cmath>

#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/composed.h"
#include "src/ops/loss.h"
#include "src/ops/map.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// The binary cross-entropy of each element. It is NaN exactly where either number is outside [0, 1].
Tensor binary_losses(const Tensor& probabilities, const Tensor& targets) {
  constexpr double lowest_log = -100, least_variance = 1e-12;
  const Tensor p = probabilities.detach(), t = targets.detach();
  const Tensor terms = (t - 1) * maximum(log1p(-p), lowest_log) - t * maximum(log(p), lowest_log);
  Tensor losses = where((t >= 0) & (t <= 1), terms, NAN);
  if (!tracks(probabilities, targets)) return losses;
  attach_differentiable(losses, {&probabilities, &targets},
                        [p = Saved(probabilities), t = Saved(targets)](const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = g * (*p - *t) / maximum((1 - *p) * *p, least_variance);
                          if (in[1].wanted)
                            in[1].value = g * (maximum(log1p(-*p), lowest_log) - maximum(log(*p), lowest_log));
                        });
  return losses;
}

}  // namespace

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target, const BinaryCrossEntropyOptions& options) {
  const Call call("binary_cross_entropy");
  if (autocasts(call)) return binary_cross_entropy(to_float32(input), to_float32(target), options);
  check_floating_point(impl(input));
  check_floating_point(impl(target));
  check_same_device(impl(input), impl(target));
  WICK_CHECK(target.shape() == input.shape(), shape, "the target has shape ", target.shape(),
             ", but it must have the input's shape ", input.shape());
  WICK_CHECK(!options.pos_weight.defined(), value,
             "pos_weight is only for logits; call binary_cross_entropy_with_logits, or put the factors in weight");
  const Tensor& weight = options.weight;
  WICK_CHECK(!weight.defined() || broadcasts_to(weight.shape(), input.shape()), shape, "weight has shape ",
             weight.shape(), ", which does not broadcast to the input's shape ", input.shape());

  const DType dtype = promote_types(input.dtype(), target.dtype()), computed = wide_dtype(dtype);
  const Tensor losses = binary_losses(input.to(computed), target.to(computed));
  Tensor result = reduced(weight.defined() ? losses * weight.to(computed) : losses, options.reduction).to(dtype);
  if (input.numel() == 0) return result;
  // With no weight, a NaN in the result can only come from a bad element. So a reduced loss needs no second pass.
  refuse_where(isnan(weight.defined() ? losses : result), result,
               message("the input and the target ", input.shape(),
                       " are not all in [0, 1]; for logits, call binary_cross_entropy_with_logits"));
  return result;
}

Tensor kl_div(const Tensor& input, const Tensor& target, const KLDivOptions& options) {
  const Call call("kl_div");
  if (autocasts(call)) return kl_div(to_float32(input), to_float32(target), options);
  check_floating_point(impl(input));
  check_floating_point(impl(target));
  check_loss_shapes(input, target);
  const DType dtype = promote_types(input.dtype(), target.dtype());
  const Tensor x = input.to(wide_dtype(dtype)), t = target.to(wide_dtype(dtype));
  const Tensor losses = options.log_target ? exp(t) * (t - x) : xlogy(t, t) - t * x;
  if (options.reduction == KLDivReduction::none) return losses.to(dtype);
  if (options.reduction == KLDivReduction::mean) return mean(losses).to(dtype);
  const bool divides = options.reduction == KLDivReduction::batchmean && input.dim() > 0;
  return (divides ? sum(losses) / input.size(0) : sum(losses)).to(dtype);
}

}  // namespace wick
