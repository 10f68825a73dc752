#pragma once

// How a scatter combines two numbers that meet in one place. Both back ends use it.

#include "kernels/element.h"
#include "kernels/kinds.h"

namespace wick::kernels {

/// For `multiply`, `max` and `min`, on numbers of 32 and 64 bits. Integers wrap, NaN wins an extreme, and +0 is above
/// -0, so an extreme does not depend on the order in which its numbers arrive.
template <class T>
WICK_HD T scatter_merged(ScatterOp op, T a, T b) {
  using Word = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  using Factor = std::conditional_t<is_float<T>, T, Word>;
  if (op == ScatterOp::multiply) return static_cast<T>(static_cast<Factor>(a) * static_cast<Factor>(b));
  const Word a_bits = bits_as<Word>(a), b_bits = bits_as<Word>(b);
  if (a == b) return bits_as<T>(op == ScatterOp::max ? a_bits & b_bits : a_bits | b_bits);
  return (op == ScatterOp::max ? a < b : b < a) || b != b ? b : a;  // NOLINT(misc-redundant-expression)
}

}  // namespace wick::kernels
