// The CTC loss. Gathering gives each state the probability of its class, and kernels/alignment.h does the rest.

#include <cmath>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/backend/problems/sampling.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/checked_positions.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

void check_ctc_integers(const char* name, const Tensor& values, const Tensor& log_probs) {
  WICK_CHECK(values.dtype() == int64 || values.dtype() == int32, dtype, name, " are ", values.dtype(),
             ", but they must be int64 or int32; convert them with to(int64)");
  if (!values.device().is_cpu()) check_same_device(impl(log_probs), impl(values));
}

/// A length for each sequence.
struct CheckedLengths {
  CheckedLengths(const char* name, const Tensor& given, const Tensor& log_probs, int64_t most, const char* limit)
      : longest(most) {
    check_ctc_integers(name, given, log_probs);
    WICK_CHECK(given.dim() <= 1 && given.numel() == log_probs.size(1), shape, name, " ", given.shape(),
               " must have one length for each of the ", log_probs.size(1), " sequences");
    if (!given.device().is_cpu()) {
      values = checked_positions(given.flatten(), most + 1);
      return;
    }
    longest = 0;
    for (const int64_t length : given.to_vector<int64_t>()) {
      WICK_CHECK(length >= 0 && length <= most, shape, name, " holds ", length, ", but a length must be from 0 to ",
                 most, ", which is ", limit);
      longest = std::max(longest, length);
    }
    values = copied(given.flatten(), int64).to(log_probs.device());
  }

  Tensor values;    ///< Contiguous int64, beside the probabilities.
  int64_t longest;  ///< No length is above this.
};

/// [batch, states]: the class of each state. States past a target's end are blanks.
Tensor state_labels(const Tensor& targets, const CheckedLengths& lengths, int64_t blank) {
  const Device device = lengths.values.device();
  const Tensor positions = arange(lengths.longest, device), ends = lengths.values.unsqueeze(1);
  const Tensor is_label = positions < ends;
  const Tensor rows =
      targets.dim() == 2
          ? targets.slice(1, 0, lengths.longest).to(device, int64)
          : index_select(targets.to(device, int64), 0, where(is_label, cumsum(ends, 0) - ends + positions, 0).flatten())
                .view(is_label.shape());
  Tensor labels = filled({ends.size(0), 2 * lengths.longest + 1}, blank, int64, device);
  write_elements(labels.slice(1, 1, {}, 2), where(is_label, rows, blank));
  return labels;
}

/// The loss of each sequence, given the probability of each state at each step.
Tensor alignment_losses(const Tensor& emissions, const Tensor& labels, const Tensor& input_lengths,
                        const Tensor& target_lengths, bool zero_infinity) {
  const Shape shape = emissions.shape();
  const Tensor dense = packed(emissions);
  Tensor losses = allocate(shape[1], dense.dtype(), dense.device());
  const Tensor arrivals =
      tracks(emissions) ? filled(concatenated(2, shape), -INFINITY, dense.dtype(), dense.device()) : Tensor();
  if (losses.numel() != 0) {
    Alignment problem{.task = {},
                      .losses = writing(losses),
                      .arrivals = write_if_defined(arrivals),
                      .emissions = reading(dense),
                      .labels = reading(labels),
                      .input_lengths = reading(input_lengths),
                      .target_lengths = reading(target_lengths)};
    problem.task = {.losses = problem.losses.data,
                    .arrivals = shape[0] > 0 ? problem.arrivals.data : nullptr,
                    .emissions = problem.emissions.data,
                    .labels = static_cast<const int64_t*>(problem.labels.data),
                    .input_lengths = static_cast<const int64_t*>(problem.input_lengths.data),
                    .target_lengths = static_cast<const int64_t*>(problem.target_lengths.data),
                    .steps = shape[0],
                    .batch = shape[1],
                    .states = shape[2]};
    backend(dense.device()).align(problem);
  }
  if (!arrivals.defined()) return losses;
  attach(losses, {&emissions},
         [zero_infinity, paths = Saved(arrivals), x = Saved(dense), y = Saved(losses)](const Tensor& g,
                                                                                       InputGradients in) {
           // An emission's gradient is minus the share of the alignments that pass through its state at its step.
           const Tensor from_start = (*paths)[0], from_end = (*paths)[1], loss = (*y).unsqueeze(1);
           Tensor is_unused = from_start == -INFINITY;
           if (zero_infinity) is_unused = logical_or(is_unused, loss == INFINITY);
           in[0].value = where(is_unused, 0, exp(from_start + from_end + *x + loss) * -g.unsqueeze(1));
         });
  return losses;
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options) {
  const Call call("ctc_loss");
  if (autocasts(call)) return ctc_loss(to_float32(log_probs), targets, input_lengths, target_lengths, options);
  const auto [blank, reduction, zero_infinity] = options;
  check_floating_point(impl(log_probs));
  WICK_CHECK(log_probs.dim() == 2 || log_probs.dim() == 3, shape, "log_probs ", log_probs.shape(),
             " must be [steps, batch, classes], or lack the batch");
  const Tensor batch = log_probs.dim() == 3 ? log_probs : log_probs.unsqueeze(1);
  const int64_t steps = batch.size(0), sequences = batch.size(1), classes = batch.size(2);
  WICK_CHECK(blank >= 0 && blank < classes, value, "blank is ", blank, ", but it must be one of the ", classes,
             " classes of log_probs ", log_probs.shape());
  check_ctc_integers("the targets", targets, batch);
  WICK_CHECK(targets.dim() == 1 || (targets.dim() == 2 && targets.size(0) == sequences), shape, "targets ",
             targets.shape(), " do not fit log_probs ", log_probs.shape(), "; they must be [", sequences,
             ", longest], or one list of all labels");
  const Tensor rows = log_probs.dim() == 2 && targets.dim() == 1 ? targets.unsqueeze(0) : targets;
  const bool is_list = rows.dim() == 1;

  const CheckedLengths inputs("input_lengths", input_lengths, batch, steps, "the number of steps");
  const Tensor given_lengths = is_list ? target_lengths.to(cpu) : target_lengths;
  const CheckedLengths outputs("target_lengths", given_lengths, batch, rows.size(-1), "the last size of the targets");
  WICK_CHECK(!is_list || sum(given_lengths).item<int64_t>() == rows.numel(), shape, "target_lengths add up to ",
             sum(given_lengths).item<int64_t>(), ", but the list of targets has ", rows.numel(), " labels");
  WICK_CHECK(outputs.longest < 1 << 29 && sequences <= INT32_MAX, shape, "targets ", targets.shape(),
             " are too large; a target must have fewer than 2^29 labels, and a batch fewer than 2^31 targets");

  const Tensor labels = state_labels(rows, outputs, blank);
  const Tensor emissions = gather(batch, 2, labels.expand({steps, -1, -1})).to(wide_dtype(batch.dtype()));
  Tensor losses = alignment_losses(emissions, labels, inputs.values, outputs.values, zero_infinity);
  if (zero_infinity) losses = where(losses == INFINITY, 0, losses);
  if (reduction == Reduction::mean) losses = mean(losses / maximum(outputs.values, 1));
  if (reduction == Reduction::sum || (reduction == Reduction::none && log_probs.dim() == 2)) losses = sum(losses);
  return losses.to(log_probs.dtype());
}

}  // namespace wick
