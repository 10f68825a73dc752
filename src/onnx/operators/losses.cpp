// The losses of classifiers.

#include "src/onnx/operators/network.h"
#include "src/onnx/operators/tensor_operators.h"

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
    const Tensor wide = tensor_operators::widened(scores);
    const Tensor log_probabilities = takes_logits ? tensor_operators::precise_log_softmax(wide, classes) : wide;
    CrossEntropyOptions options = settings;
    if (run.has_input(2)) options.weight = run.input(2).to(wide.dtype());
    run.set(0, tensor_operators::narrowed_like(nll_loss(log_probabilities, labels, options), scores));
    if (wants_log_probabilities) run.set(1, tensor_operators::narrowed_like(log_probabilities, scores));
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
