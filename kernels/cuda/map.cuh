#pragma once

// Kernels for a list of the ops in kernels/ops.h.

#include "kernels/cuda/elementwise.cuh"
#include "kernels/ops.h"

namespace wick::kernels::WICK_TARGET {

static_assert(MapOps::size ==
                  ArithmeticOps::size + OrderOps::size + FunctionOps::size + ActivationOps::size + GradientOps::size,
              "a new list of ops needs a map_*.cu file and a line in library.cu");

template <class Op>
struct OpFormula : Op {
  static constexpr const char* name = Op::traits.name;
};

template <class Op, class T>
const Kernel* op_kernel(Variant variant) {
  using Out = std::conditional_t<Op::traits.gives_boolean, bool, T>;
  if constexpr (!is_float<T> && Op::traits.dtypes == Domain::floats) {
    return nullptr;
  } else if constexpr (Op::traits.arity == 1) {
    return &elementwise_kernel<OpFormula<Op>, Out, T>(variant);
  } else {
    return &elementwise_kernel<OpFormula<Op>, Out, T, T>(variant);
  }
}

/// Null if `op` is not in the list.
template <class... Ops>
const Kernel* find_op(OpList<Ops...>, MapOp op, DType dtype, Variant variant) {
  return with_element(dtype, [op, variant]<class T>() {
    const Kernel* found = nullptr;
    (void)((op == map_op<Ops> && (found = op_kernel<Ops, NonBoolean<T>>(variant)) != nullptr) || ...);
    return found;
  });
}

}  // namespace wick::kernels::WICK_TARGET
