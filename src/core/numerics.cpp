#include <atomic>

#include <wick/numerics.h>

#include "src/core/modes.h"

namespace wick {
namespace {

constinit std::atomic<bool> tf32_allowed{false};
constinit std::atomic<bool> reduced_precision_reduction_allowed{false};
constinit std::atomic<bool> deterministic_only{false};

}  // namespace

detail::Switches detail::current_switches() {
  if (thread_modes.switches) return *thread_modes.switches;
  return {tf32_allowed || thread_modes.allows_tf32, reduced_precision_reduction_allowed, deterministic_only};
}

void set_allow_tf32(bool allow) { tf32_allowed = allow; }
bool is_tf32_allowed() { return detail::current_switches().allows_tf32; }

void set_allow_reduced_precision_reduction(bool allow) { reduced_precision_reduction_allowed = allow; }
bool is_reduced_precision_reduction_allowed() { return detail::current_switches().allows_reduced_precision_reduction; }

void use_deterministic_algorithms(bool deterministic) { deterministic_only = deterministic; }
bool are_deterministic_algorithms_enabled() { return detail::current_switches().is_deterministic; }

}  // namespace wick
