// Losses.

#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::none ? losses : reduction == Reduction::mean ? mean(losses) : sum(losses);
}

/// What the forward and backward kernels both read. All are contiguous.
struct SavedProblem {
  CrossEntropy operator*() const {
    return {.logits = reading(*logits),
            .labels = reading(*labels),
            .weight = (*weight).defined() ? reading(*weight) : View{},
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

/// Of `logits` [rows, classes] and `labels` [rows], neither empty.
Tensor cross_entropy_of_rows(const Tensor& logits, const Tensor& labels, const CrossEntropyOptions& options) {
  const TensorImpl& self = impl(logits);
  const int64_t rows = self.shape[0];
  SavedProblem problem{.logits = Saved(packed(logits)),
                       .labels = Saved(packed_as(labels, int64)),
                       .weight = options.weight.defined() ? Saved(packed(options.weight)) : Saved(),
                       .statistics = allocate(rows + 1, promote_types(self.dtype, float32), self.device()),
                       .ignore_index = options.ignore_index,
                       .reduction = options.reduction};
  Tensor loss = allocate(options.reduction == Reduction::none ? Shape(rows) : Shape(), self.dtype, self.device());
  backend(self.device()).cross_entropy(view_of(loss), *problem);
  if (!tracks(logits, options.weight)) return loss;
  Backward backward = [problem = std::move(problem)](const Tensor& g, InputGradients in) {
    WICK_CHECK(!in[1].wanted, autograd, "there is no gradient for the class weights; detach() them");
    const CrossEntropy inputs = *problem;
    const Device device = inputs.logits.device();
    in[0].value = allocate(inputs.logits.shape, inputs.logits.dtype, device);
    backend(device).cross_entropy_backward(view_of(in[0].value), g.defined() ? reading(packed(g)) : View{}, inputs);
  };
  attach(loss, {&logits, &options.weight}, std::move(backward)).implies_one = options.reduction != Reduction::none;
  return loss;
}

}  // namespace

Tensor cross_entropy(const Tensor& input, const Tensor& target, const CrossEntropyOptions& options) {
  const Call call("cross_entropy");
  const TensorImpl &logits = impl(input), &labels = impl(target);
  WICK_CHECK(!logits.shape.empty(), shape, "the logits have shape [], but need a dimension of classes");
  const int class_dim = logits.shape.size() == 1 ? 0 : 1;
  const int64_t classes = logits.shape[class_dim];
  Shape expected = logits.shape;
  expected.erase(class_dim);
  check_floating_point(logits);
  WICK_CHECK(!is_floating_point(labels.dtype) && labels.dtype != boolean, dtype, "the labels are ", labels.dtype,
             labels.shape, ", but they must be integers; convert them with to(int64)");
  WICK_CHECK(labels.shape == expected || (expected.empty() && labels.shape == Shape(1)), shape, "logits of shape ",
             logits.shape, " need labels of shape ", expected, ", but got ", labels.shape);
  check_same_device(logits, labels);
  if (options.weight.defined()) {
    const TensorImpl& weight = impl(options.weight);
    WICK_CHECK(weight.shape == Shape(classes), shape, "the weight has shape ", weight.shape, ", but logits of shape ",
               logits.shape, " have ", classes, " classes");
    check_same_device(logits, weight);
    check_same_dtype(logits, weight);
  }
  if (labels.numel == 0) return reduced(sum(input, class_dim), options.reduction);
  WICK_CHECK(classes != 0, shape, "logits of shape ", logits.shape, " have no classes for the labels to name");
  if (logits.shape.size() == 2) return cross_entropy_of_rows(input, target, options);

  Dims classes_last;
  for (int dim = 0; dim < logits.shape.size(); ++dim) {
    if (dim != class_dim) classes_last.push_back(dim);
  }
  classes_last.push_back(class_dim);
  const Tensor loss =
      cross_entropy_of_rows(input.permute(classes_last).reshape({labels.numel, classes}), target.flatten(), options);
  return options.reduction == Reduction::none ? loss.view(expected) : loss;
}

Tensor mse_loss(const Tensor& input, const Tensor& target, Reduction reduction) {
  const Call call("mse_loss");
  const DType dtype = promote_types(input.dtype(), target.dtype());
  if (!is_floating_point(dtype)) check_floating_point(impl(input));
  // The square of a 16-bit difference can overflow where the mean does not.
  const DType wide = promote_types(dtype, float32);
  return reduced(square(input.to(wide) - target.to(wide)), reduction).to(dtype);
}

}  // namespace wick
