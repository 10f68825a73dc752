// Gather and scatter. An index that is the same along a row of adjacent elements moves the row whole.

#include <cstring>

#include "kernels/cpu/table.h"

namespace wick::kernels::simd {
namespace {

enum class Action { gather, assign, add, add_booleans };

template <Action What, class T>
void put(T& out, T in) {
  if constexpr (What == Action::add_booleans) {
    out |= in;
  } else {
    out = What == Action::add ? static_cast<T>(out + in) : in;
  }
}

template <Action What, class T>
void indexed(const Plane& out, const Plane& in, const Plane& index, int64_t pitch, Extent extent) {
  const int64_t out_pitch = What == Action::gather ? 0 : pitch, in_pitch = What == Action::gather ? pitch : 0;
  const int64_t out_step = out.column_stride, in_step = in.column_stride, index_step = index.column_stride;
  const bool whole_rows = index_step == 0 && out_step == 1 && in_step == 1 && extent.columns >= 4;
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* __restrict to = static_cast<T*>(out.data) + row * out.row_stride;
    const T* __restrict from = static_cast<const T*>(in.data) + row * in.row_stride;
    const int64_t* chosen = static_cast<const int64_t*>(index.data) + row * index.row_stride;
    if (What == Action::gather && index_step == 0 && out_step == 1 && in_step == -1) {
      from += *chosen * pitch;
      for (int64_t column = 0; column < extent.columns; ++column) to[column] = from[-column];
      continue;
    }
    if (!whole_rows) {
      for (int64_t left = extent.columns; left > 0; --left, to += out_step, from += in_step, chosen += index_step) {
        put<What>(to[*chosen * out_pitch], from[*chosen * in_pitch]);
      }
      continue;
    }
    // Chosen rows lie anywhere, so the processor cannot guess the next.
    if (What == Action::gather && row + 2 < extent.rows) {
      __builtin_prefetch(from + 2 * in.row_stride + chosen[2 * index.row_stride] * pitch);
    }
    to += *chosen * out_pitch;
    from += *chosen * in_pitch;
    if constexpr (What == Action::gather || What == Action::assign) {
      std::memcpy(to, from, extent.columns * sizeof(T));
    } else {
      for (int64_t column = 0; column < extent.columns; ++column) put<What>(to[column], from[column]);
    }
  }
}

const int64_t* find_bad(const Plane& index, Extent extent, int64_t size) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const int64_t* next = static_cast<const int64_t*>(index.data) + row * index.row_stride;
    for (int64_t column = 0; column < extent.columns; ++column, next += index.column_stride) {
      if (static_cast<uint64_t>(*next) >= static_cast<uint64_t>(size)) return next;
    }
  }
  return nullptr;
}

constexpr auto adding_kernels() {
  auto table = by_number_type([]<class T>() { return &indexed<Action::add, T>; });
  table[boolean] = indexed<Action::add_booleans, uint8_t>;
  return table;
}

}  // namespace

constinit const IndexKernels index_kernels{
    .gather = by_element_size([]<class T>() { return &indexed<Action::gather, T>; }),
    .scatter = by_element_size([]<class T>() { return &indexed<Action::assign, T>; }),
    .scatter_add = adding_kernels(),
    .find_bad = find_bad,
};

}  // namespace wick::kernels::simd
