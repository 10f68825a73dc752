#pragma once

// The sum over all alignments of a target with its input, for the CTC loss. Both back ends run this code.
//
// A target of n labels has 2n + 1 *states*: its labels, with a blank before, between and after them. An alignment is in
// one state at each step. It then stays, moves on by one, or skips a blank between two labels that differ. All
// probabilities here are logarithms.

#include "kernels/maths.h"

namespace wick::kernels {

/// All arrays are contiguous. Those of floats are all float32 or all float64.
struct AlignmentTask {
  void* losses;  ///< [batch]
  /// [2, steps, batch, states], or null. It receives the probability of reaching each state at each step, before its
  /// emission: first from the start of the sequence, and then from its end. What lies past a length is left alone.
  void* arrivals;
  const void* emissions;  ///< [steps, batch, states]: the probability of each state's class.
  const int64_t* labels;  ///< [batch, states]: each state's class.
  const int64_t* input_lengths;
  const int64_t* target_lengths;
  int64_t steps, batch, states;

  WICK_HD int directions() const { return arrivals != nullptr ? 2 : 1; }
};

template <class T>
WICK_HD T log_of_sum(T a, T b, T c) {
  const T larger = a > b ? a : b, largest = larger > c ? larger : c;
  const T shift = largest == -T(INFINITY) ? 0 : largest;
  return log(exp(a - shift) + exp(b - shift) + exp(c - shift)) + shift;
}

/// Walks one sequence from its start, or from its end if `is_reversed`. `rows` has room for twice `task.states`.
///
/// `threads` share the states, and `thread` is this one. All of them call `barrier` after each step.
template <class T, class Barrier>
WICK_HD void walk_alignments(const AlignmentTask& task, int64_t sequence, bool is_reversed, T* rows, int32_t thread,
                             int32_t threads, Barrier barrier) {
  const T never = -T(INFINITY);
  const int64_t steps = task.input_lengths[sequence], step_stride = task.batch * task.states;
  const auto states = static_cast<int32_t>(2 * task.target_lengths[sequence] + 1);
  // From the end, the walk is the same over arrays that are read backward.
  const int32_t direction = is_reversed ? -1 : 1;
  const int64_t first_state = sequence * task.states + (is_reversed ? states - 1 : 0);
  int64_t origin = first_state + (is_reversed ? (steps - 1) * step_stride : 0);
  const T* emissions = static_cast<const T*>(task.emissions);
  T* arrivals = static_cast<T*>(task.arrivals);
  if (is_reversed) arrivals += task.steps * step_stride;
  const auto may_skip_to = [&](int32_t state) {
    return state >= 2 &&
           task.labels[first_state + direction * state] != task.labels[first_state + direction * (state - 2)];
  };

  T *before = rows, *after = rows + task.states;
  for (int32_t state = thread; state < states; state += threads) before[state] = state == 0 ? 0 : never;
  // A thread usually has one state. It keeps what it knows of that one, and loads its emission a step early.
  const bool has_state = thread < states, skips_to_own = has_state && may_skip_to(thread);
  T coming = has_state && steps > 0 ? emissions[origin + direction * thread] : 0;
  barrier();
  for (int64_t step = 0; step < steps; ++step, origin += direction * step_stride) {
    const T own = coming;
    if (has_state && step + 1 < steps) coming = emissions[origin + direction * (step_stride + thread)];
    for (int32_t state = thread; state < states; state += threads) {
      const bool skips = state == thread ? skips_to_own : may_skip_to(state);
      const T arrival =
          log_of_sum(before[state], state > 0 ? before[state - 1] : never, skips ? before[state - 2] : never);
      const int64_t place = origin + direction * state;
      after[state] = arrival + (state == thread ? own : emissions[place]);
      if (arrivals != nullptr) arrivals[place] = arrival;
    }
    barrier();
    T* const spare = before;
    before = after;
    after = spare;
  }
  if (thread == 0 && !is_reversed)
    static_cast<T*>(task.losses)[sequence] =
        -log_of_sum(before[states - 1], states > 1 ? before[states - 2] : never, never);
}

}  // namespace wick::kernels
