#pragma once

// Running under mpirun. Started plainly, a program is the only rank of its group.

#include <cstdio>

#include <wick/distributed.h>

#include "examples/common_flags.h"

namespace example {

/// `choose_device` for a group. Only rank 0 keeps its standard output.
inline wick::distributed::ProcessGroup join_group(const Flags& flags) {
  const wick::distributed::ProcessGroup group({.device = requested_device(flags)});
  if (group.rank() != 0 && std::freopen("/dev/null", "w", stdout) == nullptr) std::perror("/dev/null");
  if (group.rank() == 0 || group.device().is_cuda()) start_device(flags, group.device());
  return group;
}

/// A signal reaches the ranks at different steps, so they have to agree on where to stop.
inline bool holds_on_any_rank(const wick::distributed::ProcessGroup& group, bool holds) {
  const wick::Tensor answer = wick::tensor(holds);
  group.all_reduce(answer, wick::distributed::ReduceOp::max);
  return answer.item<bool>();
}

}  // namespace example
