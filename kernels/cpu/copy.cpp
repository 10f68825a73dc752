// Moving, converting and choosing elements.

#include <utility>

#include "kernels/cpu/transpose.h"
#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

template <class T>
void move_row(T* __restrict out, int64_t out_stride, const T* __restrict in, int64_t in_stride, int64_t count) {
  if (out_stride == 1 && in_stride == 1 && count >= 8) {
    memcpy(out, in, count * sizeof(T));
  } else if (out_stride == 1 && in_stride == 0) {
    std::fill_n(out, count, *in);
  } else {
    for (; count > 0; --count, out += out_stride, in += in_stride) *out = *in;
  }
}

/// From RGB pixels to planes. Compilers vectorise a stride that they know.
template <class T>
void split_triples(T* __restrict first, T* __restrict second, T* __restrict third, const T* __restrict in,
                   int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    first[i] = in[3 * i];
    second[i] = in[3 * i + 1];
    third[i] = in[3 * i + 2];
  }
}

template <class T>
void move(const Plane& out, const Plane& in, Extent extent) {
  constexpr int side = 16 / sizeof(T);
  auto* to = static_cast<T*>(out.data);
  const auto* from = static_cast<const T*>(in.data);
  const auto [rows, columns] = extent;
  if (columns < 8 && rows > columns) {
    for (int64_t column = 0; column < columns; ++column) {
      move_row(to + column * out.column_stride, out.row_stride, from + column * in.column_stride, in.row_stride, rows);
    }
    return;
  }

  const int64_t out_stride = out.row_stride, in_stride = in.column_stride;
  const bool transposes = out.column_stride == 1 && in.row_stride == 1 && in_stride > 1;
  if constexpr (sizeof(T) == 1) {
    if (transposes && rows == 3 && in_stride == 3) {
      return split_triples(to, to + out_stride, to + 2 * out_stride, from, columns);
    }
  }
  const int64_t square_rows = transposes ? rows / side * side : 0, square_columns = columns / side * side;
  for (int64_t row = 0; row < square_rows; row += side) {
    for (int64_t column = 0; column < square_columns; column += side) {
      transpose_square(to + row * out_stride + column, out_stride, from + column * in_stride + row, in_stride,
                       std::make_integer_sequence<int, side>{});
    }
  }
  for (int64_t row = columns == square_columns ? square_rows : 0; row < rows; ++row) {
    const int64_t done = row < square_rows ? square_columns : 0;
    move_row(to + row * out_stride + done * out.column_stride, out.column_stride,
             from + row * in.row_stride + done * in_stride, in_stride, columns - done);
  }
}

/// Compilers vectorise bytes but not `bool`, and a borrowed buffer may hold any byte for true.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// The type that a conversion passes through, so that few pairs of types need a loop of their own. It is `To` or `From`
/// for those that have one.
template <class To, class From>
using Between =
    std::conditional_t<is_short<From>, int32_t, std::conditional_t<is_half<To> || is_half<From>, float, To>>;

template <class To, class From>
[[gnu::noinline]] void convert_run(void* out, const void* in, int64_t count) {
  auto* __restrict to = static_cast<Stored<To>*>(out);
  const auto* __restrict from = static_cast<const Stored<From>*>(in);
  using Middle = Between<To, From>;
  if constexpr (std::is_same_v<To, From>) {
    memcpy(to, from, count * sizeof(To));
  } else if constexpr (!std::is_same_v<To, Middle> && !std::is_same_v<From, Middle>) {
    constexpr int64_t block = 512;
    Middle between[block];
    for (int64_t first = 0; first < count; first += block) {
      convert_run<Middle, From>(between, from + first, std::min(block, count - first));
      convert_run<To, Middle>(to + first, between, std::min(block, count - first));
    }
  } else {
    int64_t i = 0;
#if defined(__AVX2__) && defined(__F16C__)
    // The tail uses the same instructions, since they keep a NaN's payload and `convert` does not.
    if constexpr (std::is_same_v<From, Float16>) {
      for (; i + 8 <= count; i += 8) {
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
      }
      for (; i < count; ++i) to[i] = _cvtsh_ss(from[i].bits);
    } else if constexpr (std::is_same_v<To, Float16>) {
      for (; i + 8 <= count; i += 8) {
        _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), _mm256_cvtps_ph(_mm256_loadu_ps(from + i), 0));
      }
      for (; i < count; ++i) to[i].bits = _mm_extract_epi16(_mm_cvtps_ph(_mm_set_ss(from[i]), 0), 0);
    }
#endif
    for (; i < count; ++i) {
      if constexpr (std::is_same_v<To, bool> || std::is_same_v<From, bool>) {
        to[i] = from[i] != 0 ? 1 : 0;
      } else if constexpr (is_half<To>) {
        to[i].bits = To::from(from[i]).bits;
      } else if constexpr (is_half<From>) {
        to[i] = from[i].widen();
      } else {
        to[i] = convert<To>(from[i]);
      }
    }
  }
}

template <class Make>
constexpr auto by_element_type(Make make) {
  auto table = by_type<bool, uint8_t, int8_t, int16_t, int32_t, int64_t, float, double>(make);
  table[float16] = make.template operator()<Float16>();
  table[bfloat16] = make.template operator()<BFloat16>();
  return table;
}

template <class T>
void select(void* out, const void* condition, const void* if_true, const void* if_false, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const T a = static_cast<const T*>(if_true)[i], b = static_cast<const T*>(if_false)[i];
    static_cast<T*>(out)[i] = static_cast<const uint8_t*>(condition)[i] != 0 ? a : b;
  }
}

}  // namespace

constinit const CopyKernels copy_kernels{
    .move = by_element_size([]<class T>() { return &move<T>; }),
    .convert = by_element_type(
        []<class To>() { return by_element_type([]<class From>() { return &convert_run<To, From>; }); }),
    .select = by_element_size([]<class T>() { return &select<T>; }),
};

}  // namespace wick::kernels::simd
