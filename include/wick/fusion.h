#pragma once

// Fusion runs several ops as one kernel. It needs no call, and it changes no result.
//
//     Tensor y = relu(x * 2 + 1);          // Checks the shapes, and launches nothing yet.
//     float total = sum(y).item<float>();  // One kernel computes the whole formula.
//
// An op's result is pending until something needs its elements. The functions here are for comparing and measuring.

#include <initializer_list>

#include <wick/tensor.h>

namespace WICK_API wick {

/// With `false`, each op runs when it is called, in a kernel of its own. It applies to all threads, starting with the
/// next op. On by default.
void set_fusion(Flag enabled);
[[nodiscard]] bool is_fusion_enabled();

/// Queues the work that these tensors still need, together, and does not wait for it. A result that nobody reads is
/// never computed, so a benchmark calls this on what it would otherwise drop. Undefined tensors are passed over.
void evaluate(std::initializer_list<Tensor> tensors, Place place = Place::here());

/// On a GPU, a fused formula runs at once on a kernel that interprets it. If it keeps coming back, another thread has
/// the driver compile a faster kernel with the same results. This call compiles every formula that has run so far, and
/// waits for that, so that a benchmark can time the steady state. Returns how many compiled kernels there are.
int wait_for_compiled_kernels(Place place = Place::here());

}  // namespace wick
