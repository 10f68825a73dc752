// Losses.

#include "src/ops/loss.h"

#include <cmath>

#include <wick/create.h>
#include <wick/fusion.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// In the dtype that a loss of `dtype` is computed in: a 16-bit term can overflow where the mean does not.
Tensor widened(const Tensor& values, DType dtype) { return values.to(wide_dtype(dtype)); }

/// What the forward and backward kernels both read. All are contiguous.
struct SavedProblem {
  /// `values` are the elements of the logits.
  CrossEntropy with(const Tensor& values) const {
    return {.logits = reading(values),
            .labels = reading(*labels),
            .weight = read_if_defined(*weight),
            .saved = view_of(statistics),
            .ignore_index = ignore_index,
            .reduce = reduction != Reduction::none,
            .mean = reduction == Reduction::mean};
  }

  Saved logits, labels, weight;
  Tensor statistics;
  int64_t ignore_index;
  Reduction reduction;
};

/// Language models cast their 16-bit logits to float32 before the loss. The kernel can read the same numbers in half
/// the bytes. Empty for other logits.
std::optional<DType> dtype_before_widening(const Tensor& logits, const CrossEntropyOptions& options) {
  constexpr int64_t exact_in_float32 = 1 << 24;
  const bool pays = logits.device().is_cuda() && !options.weight.defined() && logits.size(1) <= exact_in_float32;
  return pays ? impl(logits).storage->widened_from() : std::nullopt;
}

/// The 16-bit logits themselves, if the cast is still pending and they lie as a new copy would. Otherwise undefined.
Tensor source_of_widening(const Tensor& logits) {
  const Tensor source = pending_copy_source(logits);
  return source.defined() && source.is_contiguous() && impl(source).offset == 0 ? source.view(logits.shape())
                                                                                : Tensor();
}

/// The gradient for such logits. It is a formula in float32, which fuses with the cast back to 16 bits.
Tensor widened_logits_gradient(const Tensor& gradient, const SavedProblem& problem) {
  const Tensor x = (*problem.logits).to(float32), labels = (*problem.labels).unsqueeze(1);
  const int64_t rows = x.size(0);
  const Tensor incoming = problem.reduction == Reduction::none ? gradient.unsqueeze(1) : gradient;
  const Tensor scale = where(labels != problem.ignore_index, incoming / problem.statistics[rows], 0);
  const Tensor places = labels.to(float32), classes = arange(x.size(1), {.dtype = float32, .device = x.device()});
  evaluate({scale, places});
  const Tensor statistics = problem.statistics.unsqueeze(1);
  const Tensor probabilities = exp(x - statistics.narrow(0, 0, rows) - statistics.narrow(0, rows + 1, rows));
  return where(scale != 0, scale * where(places == classes, probabilities - 1, probabilities), 0);
}

/// The gradient for `create_graph`. A row that is ignored may hold anything, and gets zeros.
Tensor recorded_logits_gradient(const Tensor& gradient, const Tensor& logits, const SavedProblem& problem) {
  const Tensor counts = (*problem.labels != problem.ignore_index).unsqueeze(1);
  const Tensor labels = where(counts, (*problem.labels).unsqueeze(1), 0);
  Tensor share = counts / problem.statistics[logits.size(0)];
  if ((*problem.weight).defined()) share = share * embedding(labels.squeeze(1), (*problem.weight).unsqueeze(1));
  const Tensor incoming = problem.reduction == Reduction::none ? gradient.unsqueeze(1) : gradient;
  const Tensor probabilities = softmax(where(counts, logits.to(share.dtype()), 0), 1);
  const Tensor is_label = labels == arange(logits.size(1), logits.device());
  return where(counts, incoming, 0) * where(counts, share, 0) * where(is_label, probabilities - 1, probabilities);
}

/// Of `logits` [rows, classes] and `labels` [rows], neither empty. The loss has `dtype`.
Tensor cross_entropy_of_rows(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options,
                             DType dtype) {
  const TensorImpl& self = impl(logits);
  const int64_t rows = self.shape[0];
  const std::optional<DType> narrow = dtype_before_widening(logits, options);
  const Tensor unwidened = narrow ? source_of_widening(logits) : Tensor();
  SavedProblem problem{.logits = Saved(narrow ? copied(logits, *narrow) : packed(logits)),
                       .labels = Saved(packed_as(labels, int64)),
                       .weight = options.weight.defined() ? Saved(packed_as(options.weight, dtype)) : Saved(),
                       .statistics = allocate(2 * rows + 1, wide_dtype(self.dtype), self.device()),
                       .ignore_index = options.ignore_index,
                       .reduction = options.reduction};
  Tensor loss = allocate(options.reduction == Reduction::none ? Shape(rows) : Shape(), dtype, self.device());
  backend(self.device()).cross_entropy(view_of(loss), problem.with(unwidened.defined() ? unwidened : *problem.logits));
  if (!tracks(logits, options.weight)) return loss;
  Backward backward = [problem = std::move(problem), is_widened = narrow.has_value()](const Tensor& g,
                                                                                      InputGradients in) {
    WICK_CHECK(!in[1].wanted, autograd, "there is no gradient for the class weights; detach() them");
    if (is_grad_enabled()) {
      in[0].value = recorded_logits_gradient(g, linked(in[0], *problem.logits), problem);
      return;
    }
    if (is_widened) {
      in[0].value = widened_logits_gradient(g, problem);
      return;
    }
    const CrossEntropy inputs = problem.with(*problem.logits);
    const Device device = inputs.logits.device();
    // A language model's logits are its largest tensor by far.
    const bool overwrites = in[0].is_last_use && is_sole_owner(*problem.logits);
    in[0].value = overwrites ? *problem.logits : allocate(inputs.logits.shape, inputs.logits.dtype, device);
    note_written(in[0].value);
    backend(device).cross_entropy_backward(writing(in[0].value), reading(packed(g)), inputs);
  };
  attach_differentiable(loss, {&logits, &options.weight}, std::move(backward));
  return loss;
}

int class_dim_of(const Shape& scores) { return scores.size() == 1 ? 0 : 1; }

/// `noun` is what the op calls its input. If the loss is `raised` to float32, the weights may have any float dtype.
void check_scores(const char* noun, const TensorImpl& scores, const TensorImpl& target,
                  const CrossEntropyOptions& options, bool raised = false) {
  WICK_CHECK(options.label_smoothing >= 0 && options.label_smoothing <= 1, value, "label_smoothing is ",
             options.label_smoothing, ", but it must be in [0, 1]");
  WICK_CHECK(!scores.shape.empty(), shape, "the ", noun, " have shape [], but need a dimension of classes");
  check_floating_point(scores);
  check_same_device(scores, target);
  if (!options.weight.defined()) return;
  const TensorImpl& weight = impl(options.weight);
  const int64_t classes = scores.shape[class_dim_of(scores.shape)];
  WICK_CHECK(weight.shape == Shape(classes), shape, "the weight has shape ", weight.shape, ", but ", noun, " of shape ",
             scores.shape, " have ", classes, " classes");
  check_same_device(scores, weight);
  raised ? check_floating_point(weight) : check_same_dtype(scores, weight);
}

/// Returns the shape of the losses.
Shape check_labels(const char* noun, const TensorImpl& scores, const TensorImpl& labels) {
  const int class_dim = class_dim_of(scores.shape);
  Shape expected = scores.shape;
  expected.erase(class_dim);
  WICK_CHECK(!is_floating_point(labels.dtype) && labels.dtype != boolean, dtype, "the labels are ", labels.dtype,
             labels.shape, ", but they must be integers; convert them with to(int64)");
  WICK_CHECK(labels.shape == expected || (expected.empty() && labels.shape == Shape(1)), shape, noun, " of shape ",
             scores.shape, " need labels of shape ", expected, ", but got ", labels.shape);
  WICK_CHECK(labels.numel == 0 || scores.shape[class_dim] != 0, shape, noun, " of shape ", scores.shape,
             " have no classes for the labels to name");
  return expected;
}

/// `terms * weights`, in which a weight of 0 cancels even the infinite logarithm of what is impossible.
Tensor weighted(const Tensor& terms, const Tensor& weights) {
  return where(logical_or(weights != 0, isfinite(terms)), terms, 0) * weights;
}

/// `positives * softplus(-logits) + negatives * softplus(logits)`, in which a weight of 0 cancels an infinite logit.
/// Both terms and their gradients come from the one exponential `exp(-|x|)`. No part is negative, so a tiny loss keeps
/// its digits.
Tensor logistic_losses(const Tensor& logits, const Tensor& positives, const Tensor& negatives) {
  const auto odds_of = [](const Tensor& x) { return exp(-abs(x)); };
  const Tensor x = logits.detach(), p = positives.detach(), n = negatives.detach();
  const Tensor slope = where(x < 0, p, n);
  Tensor losses = (p + n) * log1p(odds_of(x)) + slope * where(slope == 0, 0, abs(x));
  if (!tracks(logits, positives, negatives)) return losses;
  attach_differentiable(
      losses, {&logits, &positives, &negatives},
      [odds_of, x = Saved(logits), p = Saved(positives), n = Saved(negatives)](const Tensor& g, InputGradients in) {
        // `abs` and `relu` have kinks at 0, where the loss has none, so a graph must do without them.
        const Tensor odds = is_grad_enabled() ? exp(where(*x < 0, *x, -*x)) : odds_of(*x);
        const auto for_weights = [&](const Tensor& weights, const Tensor& y) {
          const Tensor terms = is_grad_enabled() ? softplus(y, 1, INFINITY) : relu(y) + log1p(odds);
          return g * where(logical_or(weights != 0, isfinite(y)), terms, 0);
        };
        if (in[0].wanted) in[0].value = g * (where(*x < 0, *n * odds - *p, *n - *p * odds) / (1 + odds));
        if (in[1].wanted) in[1].value = for_weights(*p, -*x);
        if (in[2].wanted) in[2].value = for_weights(*n, *x);
      });
  return losses;
}

/// The classes' weights as a view that broadcasts over `scores`.
Tensor along_classes(Tensor weight, const Tensor& scores) {
  while (weight.dim() < scores.dim() - class_dim_of(scores.shape())) weight = weight.unsqueeze(1);
  return weight;
}

Tensor cross_entropy_of_probabilities(const Tensor& logits, const Tensor& target, const CrossEntropyOptions& options) {
  WICK_CHECK(options.ignore_index < 0, value, "ignore_index is ", options.ignore_index,
             ", but a target of probabilities has no labels to ignore");
  const DType dtype = promote_types(logits.dtype(), target.dtype());
  const int class_dim = class_dim_of(logits.shape());
  Tensor shares = widened(target, dtype);
  if (const double spread = options.label_smoothing; spread != 0) {
    shares = shares * (1 - spread) + spread / static_cast<double>(logits.size(class_dim));
  }
  if (options.weight.defined()) shares = shares * along_classes(options.weight, logits);
  const Tensor terms = weighted(log_softmax(widened(logits, dtype), class_dim), shares);
  return reduced(-sum(terms, class_dim), options.reduction).to(dtype);
}

/// A loss that is a function of `input - target`.
template <class Function>
Tensor distance_loss(const Tensor& input, const Tensor& target, Reduction reduction, const Function& function) {
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating_point(dtype)) check_floating_point(impl(input));
  check_loss_shapes(input, target);
  return reduced(function(widened(input, dtype) - widened(target, dtype)), reduction).to(dtype);
}

}  // namespace

void detail::check_loss_shapes(const Tensor& input, const Tensor& target) {
  const Shape both = broadcast_shapes(input.shape(), target.shape());
  WICK_CHECK(product(both) == input.numel() || product(both) == target.numel(), shape, "the input has shape ",
             input.shape(), " and the target ", target.shape(), ", so each would be repeated to make ", both,
             "; give them one shape with squeeze() or view(), or expand() them if all pairs are meant");
}

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const Call call("cross_entropy");
  const TensorImpl &logits = impl(input), &labels = impl(target);
  const bool raises = autocasts(call) && logits.dtype != float64;
  const DType dtype = raises ? float32 : logits.dtype;
  check_scores("logits", logits, labels, options, raises);
  if (is_floating_point(labels.dtype) && labels.shape == logits.shape) {
    return cross_entropy_of_probabilities(input.to(dtype), target, options);
  }
  const Shape shape = check_labels("logits", logits, labels);
  const int class_dim = class_dim_of(logits.shape);
  if (labels.numel == 0) return reduced(sum(input.to(dtype), class_dim), options.reduction);
  if (options.label_smoothing != 0) {
    CrossEntropyOptions wide = options;
    if (wide.weight.defined()) wide.weight = widened(wide.weight, dtype);
    return nll_loss(log_softmax(widened(input, dtype), class_dim), target, wide).to(dtype);
  }
  if (logits.shape.size() == 2) return cross_entropy_of_rows(input, target, options, dtype);

  Dims classes_last;
  for (int dim = 0; dim < logits.shape.size(); ++dim) {
    if (dim != class_dim) classes_last.push_back(dim);
  }
  classes_last.push_back(class_dim);
  const Tensor rows = input.permute(classes_last).reshape({labels.numel, logits.shape[class_dim]});
  const Tensor loss = cross_entropy_of_rows(rows, target.flatten(), options, dtype);
  return options.reduction == Reduction::none ? loss.view(shape) : loss;
}

Tensor nll_loss(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const Call call("nll_loss");
  if (autocasts(call)) {
    return nll_loss(to_float32(input), target,
                    {to_float32(options.weight), options.ignore_index, options.reduction, options.label_smoothing});
  }
  check_scores("log-probabilities", impl(input), impl(target), options);
  const Shape shape = check_labels("log-probabilities", impl(input), impl(target));
  const int class_dim = class_dim_of(input.shape());
  const DType dtype = input.dtype();
  if (target.numel() == 0) return reduced(sum(input, class_dim), options.reduction);

  const Tensor given = target.to(int64).reshape(shape);
  const Tensor counts = given != options.ignore_index;
  const Tensor labels = where(counts, given, 0);
  // Not a product with the mask: an ignored row may hold an infinity.
  const auto counted = [&](const Tensor& values) { return where(counts, widened(values.reshape(shape), dtype), 0); };
  Tensor losses = -counted(gather(input, class_dim, labels.unsqueeze(class_dim))), weights = counts;
  if (options.weight.defined()) {
    weights = counted(index_select(options.weight, 0, labels.flatten()));
    losses = weighted(losses, weights);
  }
  if (const double spread = options.label_smoothing; spread != 0) {
    Tensor terms = widened(input, dtype);
    if (options.weight.defined()) {
      terms = weighted(where(counts.unsqueeze(class_dim), terms, 0), along_classes(options.weight, input));
    }
    const Tensor evenly = -counted(mean(terms, class_dim));
    losses = spread == 1 ? evenly : losses * (1 - spread) + evenly * spread;
  }
  const Tensor result =
      options.reduction == Reduction::mean ? sum(losses) / sum(weights) : reduced(losses, options.reduction);
  return result.to(dtype);
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const Call call("mse_loss");
  if (autocasts(call)) return mse_loss(to_float32(input), to_float32(target), reduction);
  return distance_loss(input, target, reduction, square);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const Call call("l1_loss");
  if (autocasts(call)) return l1_loss(to_float32(input), to_float32(target), reduction);
  return distance_loss(input, target, reduction, [](const Tensor& difference) { return abs(difference); });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, Reduction reduction, Real delta) {
  const Call call("huber_loss");
  if (autocasts(call)) return huber_loss(to_float32(input), to_float32(target), reduction, delta);
  WICK_CHECK(delta > 0, value, "delta is ", delta, ", but it must be above 0");
  return distance_loss(input, target, reduction, [delta](const Tensor& difference) {
    const Tensor values = difference.detach(), slope = clamp(values, -delta, delta);
    Tensor losses = slope * (values - 0.5 * slope);
    if (!tracks(difference)) return losses;
    attach_differentiable(losses, {&difference}, [x = Saved(difference), delta](const Tensor& g, InputGradients in) {
      in[0].value = g * clamp(*x, -delta, delta);
    });
    return losses;
  });
}

Tensor smooth_l1_loss(const Tensor& input, const Tensor& target, Reduction reduction, Real beta) {
  const Call call("smooth_l1_loss");
  if (autocasts(call)) return smooth_l1_loss(to_float32(input), to_float32(target), reduction, beta);
  WICK_CHECK(beta >= 0, value, "beta is ", beta, ", but it must be 0 or more");
  if (beta == 0) return l1_loss(input, target, reduction);
  return distance_loss(input, target, reduction, [beta](const Tensor& difference) {
    const Tensor size = abs(difference), is_near = size < beta, near = where(is_near, difference, 0);
    return where(is_near, near * near * (0.5 / beta), size - 0.5 * beta);
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& input, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  const Call call("binary_cross_entropy_with_logits");
  if (autocasts(call)) return binary_cross_entropy_with_logits(to_float32(input), to_float32(target), options);
  check_floating_point(impl(input));
  check_floating_point(impl(target));
  check_same_device(impl(input), impl(target));
  WICK_CHECK(target.shape() == input.shape(), shape, "the target has shape ", target.shape(),
             ", but it must have the logits' shape ", input.shape());
  const DType dtype = promote_types(input.dtype(), target.dtype());
  const auto scaled = [&](const Tensor& values, const char* name, const Tensor& factors) {
    if (!factors.defined()) return values;
    WICK_CHECK(broadcasts_to(factors.shape(), input.shape()), shape, name, " has shape ", factors.shape(),
               ", which does not broadcast to the logits' shape ", input.shape());
    return values * factors.to(values.dtype());
  };

  const Tensor logits = widened(input, dtype), positive = widened(target, dtype);
  const Tensor of_positives = scaled(scaled(positive, "pos_weight", options.pos_weight), "weight", options.weight);
  const Tensor of_negatives = scaled(1 - positive, "weight", options.weight);
  // A sample with no weight at all may hold anything, even NaN.
  const bool is_weighted = options.weight.defined() || options.pos_weight.defined();
  const Tensor counted =
      is_weighted ? where(logical_and(isnan(logits), logical_and(of_positives == 0, of_negatives == 0)), 0, logits)
                  : logits;
  return reduced(logistic_losses(counted, of_positives, of_negatives), options.reduction).to(dtype);
}

}  // namespace wick
