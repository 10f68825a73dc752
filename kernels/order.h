#pragma once

// How elements are ordered for sorting, and how sorted lists and weights are searched. Both back ends use these.

#include "kernels/element.h"

namespace wick::kernels {

/// Maps the bits of an element to an unsigned key of the same width that rises in the wanted order, so that one sort
/// serves every dtype.
struct KeyRule {
  uint64_t sign;
  uint64_t infinity;  ///< 0 for integers.
  uint64_t inverted;

  static KeyRule of(DType dtype, bool descending) {
    const uint64_t sign = uint64_t{1} << (8 * element_size(dtype) - 1), all = sign | (sign - 1);
    const int fraction_bits = dtype == float16 ? 10 : dtype == bfloat16 ? 7 : dtype == float32 ? 23 : 52;
    return {sign, is_floating_point(dtype) ? sign - (uint64_t{1} << fraction_bits) : 0,
            (descending ? all : 0) ^ (is_short_integer(dtype) || dtype == int32 || dtype == int64 ? sign : 0)};
  }

  /// Every NaN has the key above infinity's, and both zeros have one key.
  template <class Key>
  WICK_HD Key key(Key bits) const {
    const auto zero = static_cast<Key>(sign), highest = static_cast<Key>(infinity);
    const Key magnitude = bits & (zero - 1);
    const Key number = magnitude > highest ? zero + highest + 1 : bits != magnitude ? zero - magnitude : zero + bits;
    return (highest != 0 ? number : bits) ^ static_cast<Key>(inverted);
  }

  template <class Key>
  WICK_HD bool is_nan(Key bits) const {
    return infinity != 0 && (bits & static_cast<Key>(sign - 1)) > static_cast<Key>(infinity);
  }

  /// As `key`, but NaN is highest even in a descending order.
  template <class Key>
  WICK_HD Key key_with_nan_highest(Key bits) const {
    return is_nan(bits) ? ~Key{0} : key(bits);
  }
};

/// Calls `body.template operator()<T>()` with the unsigned type that has that many bytes.
template <class Body>
inline void with_unsigned(size_t bytes, const Body& body) {
  if (bytes == 1) return body.template operator()<uint8_t>();
  if (bytes == 2) return body.template operator()<uint16_t>();
  if (bytes == 4) return body.template operator()<uint32_t>();
  body.template operator()<uint64_t>();
}

inline constexpr int digit_bits = 8;  ///< Of one pass of a radix sort.
inline constexpr int digit_values = 1 << digit_bits;

/// The searches that go on side by side, so that each one's loads hide the others' waits.
inline constexpr int search_batch = 4;

/// For each value, counts the elements of its rising list that are less, or with `right` less or equal. NaN comes after
/// them all. The lists have the same `length`, which is not 0, so every search takes the same steps and needs no
/// branch.
template <class T>
WICK_HD void find_places(int64_t (&places)[search_batch], const T* const (&lists)[search_batch], int64_t length,
                         const T (&values)[search_batch], bool right) {
  const auto precedes = [right](T element, T value) { return (element < value) | (right & (element == value)); };
  const T* at[search_batch];
  for (int i = 0; i < search_batch; ++i) at[i] = lists[i];
  for (int64_t left = length; left > 1; left -= left / 2) {
    for (int i = 0; i < search_batch; ++i) {
      const T* middle = at[i] + left / 2;
      at[i] = precedes(*middle, values[i]) ? middle : at[i];
    }
  }
  for (int i = 0; i < search_batch; ++i) {
    const bool is_nan = values[i] != values[i];  // NOLINT(misc-redundant-expression)
    places[i] = is_nan ? length : at[i] - lists[i] + precedes(*at[i], values[i]);
  }
}

/// Weights that cannot be drawn from are reported as a bad index with this size, and the bits of a double for the
/// index.
inline constexpr int64_t bad_weights = -1;

/// Whether positions can be drawn from weights with this least one and this total.
WICK_HD bool can_draw(double lightest, double total) { return lightest >= 0 && total > 0 && total - total == 0; }

/// The number to quote for weights that cannot be drawn from.
WICK_HD double offending_weight(double lightest, double total) { return lightest >= 0 ? total : lightest; }

/// The first position whose running sum is above `fraction` of the last, or else the first that reaches the last.
WICK_HD int64_t drawn_position(const double* sums, int64_t length, double fraction) {
  const double total = sums[length - 1], goal = fraction * total;
  int64_t low = 0, high = length - 1;
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (sums[middle] > goal || sums[middle] >= total) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace wick::kernels
