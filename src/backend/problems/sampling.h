#pragma once

// The problems behind `Backend::sample`, `Backend::suppress` and `Backend::align`. Each is a task, which the kernels
// take as it is, and the views of the arrays that the task points to. Views that are not needed are left out.

#include "kernels/alignment.h"
#include "kernels/sampling.h"
#include "kernels/suppression.h"
#include "src/backend/backend.h"

namespace wick::detail {

/// A sampler that spreads adds to what `out` holds. On a GPU, the order of its terms is defined only if deterministic
/// algorithms are asked for.
struct Sampling {
  kernels::SamplingTask task;
  View out;
  View source = {}, gradient = {}, places = {}, owners = {};
};

struct Suppression {
  kernels::SuppressionTask task;
  View kept, boxes, classes;
};

/// The lengths are in range.
struct Alignment {
  kernels::AlignmentTask task;
  View losses, arrivals, emissions, labels, input_lengths, target_lengths;
};

}  // namespace wick::detail
