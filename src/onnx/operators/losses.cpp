// The losses of classifiers.

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {
namespace {

Compute prepare_loss(Setup& node) {
  constexpr Reduction reductions[] = {Reduction::mean, Reduction::sum, Reduction::none};
  // With no ignore_index, every label that is out of range is an error.
  const CrossEntropyOptions settings{.ignore_index = node.integer("ignore_index", INT64_MIN),
                                     .reduction = reductions[node.choice("reduction", {"mean", "sum", "none"})]};
  const bool takes_logits = node.op() == "SoftmaxCrossEntropyLoss";
  return [settings, takes_logits, wants_log_probabilities = node.has_output(1)](Run& run) {
    const Tensor &scores = run.input(0), labels = run.input(1).to(int64);
    const int classes = dim_for(1, scores);
    CrossEntropyOptions options = settings;
    if (run.has_input(2)) options.weight = run.input(2).to(scores.dtype());
    run.set(0, takes_logits ? cross_entropy(scores, labels, options) : nll_loss(scores, labels, options));
    if (wants_log_probabilities) run.set(1, log_softmax(scores, classes));
  };
}

}  // namespace

void add_losses(std::vector<Operator>& table) {
  table.insert(
      table.end(),
      {
          {.name = "NegativeLogLikelihoodLoss", .prepare = prepare_loss, .inputs = {2, 3}, .untrained_inputs = {2}},
          {.name = "SoftmaxCrossEntropyLoss",
           .prepare = prepare_loss,
           .inputs = {2, 3},
           .outputs = {1, 2},
           .untrained_inputs = {2}},
      });
}

}  // namespace wick::onnx::network
