#pragma once

#include <utility>

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {

/// Transposes a square whose rows are each one register: zipping row i with row i + side / 2 rotates the bits of an
/// element's address by one, so log2(side) rounds swap row and column.
template <class T, int... Lane>
WICK_HD void transpose_square(T* out, int64_t out_stride, const T* in, int64_t in_stride,
                              std::integer_sequence<int, Lane...>) {
  constexpr int side = sizeof...(Lane);
  Raw<T, side> rows[side];
  (memcpy(&rows[Lane], in + Lane * in_stride, sizeof rows[0]), ...);
  const auto zip = [&]<int Row>(std::integral_constant<int, Row>) {
    return __builtin_shufflevector(rows[Row / 2], rows[(Row + side) / 2],
                                   (Row % 2 * side / 2 + Lane / 2 + Lane % 2 * side)...);
  };
#pragma GCC unroll 4
  for (int round = 1; round < side; round *= 2) {
    const Raw<T, side> zipped[] = {zip(std::integral_constant<int, Lane>{})...};
    ((rows[Lane] = zipped[Lane]), ...);
  }
  (memcpy(out + Lane * out_stride, &rows[Lane], sizeof rows[0]), ...);
}

}  // namespace wick::kernels::simd
