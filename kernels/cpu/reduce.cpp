// Sums, products and extremes of each row or each column of a plane.

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

template <class T>
void sum_each_row(const Partials& partials, const Plane& in, Extent extent, int64_t /*position*/) {
  auto* totals = static_cast<Wide<T>*>(partials.values);
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* elements = static_cast<const T*>(in.data) + row * in.row_stride;
    if constexpr (std::is_floating_point_v<T>) {
      totals[row] += sum_terms<T>(
          extent.columns, [&](int64_t first, int64_t count) { return Vector<T>::load(elements + first, count); });
    } else {
      int64_t total = 0;
      for (int64_t column = 0; column < extent.columns; ++column) total += elements[column];
      totals[row] += total;
    }
  }
}

/// Where `value`, which may be NaN, first occurs. It must occur.
template <class T>
int64_t find(const T* in, int64_t length, T value) {
  using V = Vector<T>;
  int64_t first = 0;
  for (; first + V::lanes < length; first += V::lanes) {
    const V next = V::load(in + first);
    if ((next == V(value) || next != next).any()) break;
  }
  while (in[first] != value && in[first] == in[first]) ++first;
  return first;
}

/// A position is looked for only in the one block that holds the extreme.
template <bool Largest, class T>
void extreme_of_each_row(const Partials& partials, const Plane& in, Extent extent, int64_t position) {
  constexpr int64_t block = 1024;
  auto* best = static_cast<Wide<T>*>(partials.values);
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* elements = static_cast<const T*>(in.data) + row * in.row_stride;
    int64_t winner = -1;
    for (int64_t first = 0; first < extent.columns; first += block) {
      const Wide<T> value = extreme<Largest>(elements + first, std::min(block, extent.columns - first));
      if (!beats<Largest>(value, best[row])) continue;
      best[row] = value;
      winner = first;
    }
    if (partials.positions == nullptr || winner < 0) continue;
    const int64_t offset = find(elements + winner, extent.columns - winner, static_cast<T>(best[row]));
    partials.positions[row] = position + winner + offset;
  }
}

/// Four rows at a time are combined as `Narrow`, which quarters the work on the wide results.
template <class T, class Narrow, class Combine>
WICK_HD void fold_columns(const Partials& partials, const Plane& in, Extent extent, Combine combine) {
  auto* __restrict results = static_cast<Wide<T>*>(partials.values);
  const T* __restrict next = static_cast<const T*>(in.data);
  const int64_t stride = in.row_stride;
  for (; extent.rows >= 4; extent.rows -= 4, next += 4 * stride) {
    for (int64_t i = 0; i < extent.columns; ++i) {
      const Narrow a = next[i], b = next[i + stride], c = next[i + 2 * stride], d = next[i + 3 * stride];
      results[i] = combine(results[i], Wide<T>{combine(combine(a, b), combine(c, d))});
    }
  }
  for (; extent.rows > 0; --extent.rows, next += stride) {
    for (int64_t i = 0; i < extent.columns; ++i) results[i] = combine(results[i], Wide<T>{next[i]});
  }
}

template <class T>
void sum_each_column(const Partials& partials, const Plane& in, Extent extent, int64_t /*position*/) {
  using Narrow = std::conditional_t<std::is_same_v<T, int32_t>, int64_t, decltype(T{} + T{})>;
  fold_columns<T, Narrow>(partials, in, extent, [](auto a, auto b) { return a + b; });
}

template <class T>
void multiply_each_row(const Partials& partials, const Plane& in, Extent extent, int64_t /*position*/) {
  using V = Vector<T>;
  constexpr int64_t block = 16 * V::lanes;
  auto* products = static_cast<Wide<T>*>(partials.values);
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* elements = static_cast<const T*>(in.data) + row * in.row_stride;
    int64_t first = 0;
    for (; first + block <= extent.columns; first += block) {
      V part(1);
      for (int64_t i = first; i < first + block; i += V::lanes) part = part * V::load(elements + i);
      products[row] *= fold_lanes<T, V::lanes>(part.raw, [](auto a, auto b) { return a * b; });
    }
    Wide<T> rest = 1;
    for (; first < extent.columns; ++first) rest *= elements[first];
    products[row] *= rest;
  }
}

template <class T>
void multiply_each_column(const Partials& partials, const Plane& in, Extent extent, int64_t /*position*/) {
  fold_columns<T, T>(partials, in, extent, [](auto a, auto b) { return a * b; });
}

/// Up to 16 rows at a time are combined in their own type before they meet the wide results.
template <bool Largest, class T>
void extreme_values_of_columns(Wide<T>* __restrict best, const Plane& in, Extent extent) {
  using V = Vector<T>;
  for (int64_t top = 0; top < extent.rows; top += 16) {
    const int64_t rows = std::min<int64_t>(16, extent.rows - top);
    for_each_vector<T>(extent.columns, [&](int64_t first, int64_t count) {
      const T* next = static_cast<const T*>(in.data) + top * in.row_stride + first;
      V chosen = V::load(next, count);
      for (int64_t row = 1; row < rows; ++row) {
        const V value = V::load(next += in.row_stride, count);
        chosen = where(value != value, value, Largest ? larger(value, chosen) : smaller(value, chosen));
      }
      T values[V::lanes];
      chosen.store(values);
      for (int64_t i = 0; i < count; ++i) {
        const Wide<T> value = values[i], old = best[first + i];
        best[first + i] = beats<Largest>(value, old) ? value : old;
      }
    });
  }
}

template <bool Largest, class T>
void extreme_of_each_column(const Partials& partials, const Plane& in, Extent extent, int64_t position) {
  if (partials.positions == nullptr) {
    return extreme_values_of_columns<Largest, T>(static_cast<Wide<T>*>(partials.values), in, extent);
  }
  auto* __restrict best = static_cast<Wide<T>*>(partials.values);
  int64_t* __restrict positions = partials.positions;
  for (int64_t row = 0; row < extent.rows; ++row) {
    const T* __restrict next = static_cast<const T*>(in.data) + row * in.row_stride;
    for (int64_t i = 0; i < extent.columns; ++i) {
      const Wide<T> value = next[i], old = best[i];
      const int64_t old_position = positions[i];
      const bool wins = beats<Largest>(value, old);
      best[i] = wins ? value : old;
      positions[i] = wins ? position + row : old_position;
    }
  }
}

constexpr auto sums = by_number_type([]<class T>() { return ReduceKernels{sum_each_row<T>, sum_each_column<T>}; });

constexpr auto products = by_type<int64_t, float, double>([]<class T>() {
  return ReduceKernels{multiply_each_row<T>, multiply_each_column<T>};
});

template <bool Largest>
constexpr auto extremes = by_number_type([]<class T>() {
  return ReduceKernels{extreme_of_each_row<Largest, T>, extreme_of_each_column<Largest, T>};
});

}  // namespace

constinit const ByDType<ReduceKernels> reduce_kernels[] = {
    sums, sums, extremes<true>, extremes<false>, extremes<true>, extremes<false>, products};

}  // namespace wick::kernels::simd
