#pragma once

// What code that holds a `MapOp` at run time can ask about its formula.

#include "kernels/ops.h"

namespace wick::kernels {

template <class... Ops>
const Traits& traits_in(OpList<Ops...>, MapOp op) {
  static constexpr Traits all[] = {Ops::traits...};
  return all[static_cast<int>(op)];
}
inline const Traits& traits_of(MapOp op) { return traits_in(MapOps{}, op); }

/// The formulas that take a few instructions.
using CheapOps = decltype(ArithmeticOps{} + SimpleOps{} + BitwiseOps{} +
                          OpList<Grad<Relu>, Clamp, Lerp, AddProduct, ScaleAbout>{});

template <class... Ops>
constexpr bool is_in(OpList<Ops...>, MapOp op) {
  return ((op == map_op<Ops>) || ...);
}
constexpr bool is_costly(MapOp op) { return !is_in(CheapOps{}, op); }

}  // namespace wick::kernels
