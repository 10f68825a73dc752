#pragma once

// The loss of connectionist temporal classification, for models that transcribe speech or handwriting.

#include <wick/ops/loss.h>
#include <wick/tensor.h>

namespace WICK_API wick {

struct CtcLossOptions {
  Integer blank = 0;                      ///< The class that stands for no label.
  Reduction reduction = Reduction::mean;  ///< For the mean, each loss is first divided by its target's length.
  bool zero_infinity = false;  ///< Whether a target that its input is too short for has a loss of 0, and not infinity.
};

/// `log_probs` is [steps, batch, classes]. `targets` holds integer labels, as padded rows [batch, longest] or as one
/// list of all targets. The lengths hold an integer for each sequence. Those three may be on the CPU or beside
/// `log_probs`. What lies past a length has no effect. For a single sequence, `log_probs` may be [steps, classes].
///
/// A label or a length that is out of range on a GPU is reported as ops/index.h describes. The op returns a new tensor.
/// It waits for the GPU only if the targets are one list and their lengths are on the GPU.
[[nodiscard]] Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                              const Tensor& target_lengths, const CtcLossOptions& options = {});

}  // namespace wick
