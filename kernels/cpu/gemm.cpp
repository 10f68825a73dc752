// Matrix products. For floats, a block of b is packed into strips that stay in the second-level cache, and a few rows
// of a at a time, read where they lie, meet each strip in registers. A product of very few rows skips the packing.
//
// `T` is the type that is computed in, and `B` that of b. It may have 16 bits, and is then widened as it is loaded.

#include <utility>

#include "kernels/cpu/patch.h"

namespace wick::kernels::simd {
namespace {

constexpr int64_t block_strips = 8;
/// How many rows of a transposed a are gathered at once: whole patches, and whole lines.
constexpr int64_t band_rows = 48;

static_assert(longest_depth_step * (block_strips * strip<double> + band_rows) * sizeof(double) <= gemm_workspace_bytes);

template <class T>
const T* at(const Plane& plane, int64_t row, int64_t column) {
  return static_cast<const T*>(plane.data) + row * plane.row_stride + column * plane.column_stride;
}

template <class T>
Plane from(const Plane& plane, int64_t row, int64_t column) {
  return {const_cast<T*>(at<T>(plane, row, column)), plane.row_stride, plane.column_stride};
}

/// `Vector<T>::load`, from elements that may be narrower.
template <class T, class B>
WICK_HD Vector<T> load_as(const B* in, int64_t count) {
  if constexpr (std::is_same_v<T, B>) {
    return Vector<T>::load(in, count);
  } else {
    constexpr int lanes = Vector<T>::lanes;
    Raw<uint16_t, lanes> bits{};
    count == lanes ? memcpy(&bits, in, sizeof bits) : memcpy(&bits, in, count * sizeof(B));
#if defined(__AVX512BW__)
    if constexpr (std::is_same_v<B, Float16>) return _mm512_cvtph_ps(bits_as<__m256i>(bits));
    return bits_as<Raw<T>>(_mm512_slli_epi32(_mm512_cvtepu16_epi32(bits_as<__m256i>(bits)), 16));
#elif defined(__AVX2__) && defined(__F16C__)
    if constexpr (std::is_same_v<B, Float16>) return _mm256_cvtph_ps(bits_as<__m128i>(bits));
    return bits_as<Raw<T>>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(bits_as<__m128i>(bits)), 16));
#else
    const auto words = __builtin_convertvector(bits, Raw<int32_t>);
    if constexpr (std::is_same_v<B, BFloat16>) return bits_as<Raw<T>>(words << 16);
    // As in `Float16::widen`.
    const Raw<int32_t> magnitude = words & 0x7fff;
    const auto subnormal = bits_as<Raw<int32_t>>(__builtin_convertvector(magnitude, Raw<float>) * 0x1p-24f);
    const Raw<int32_t> normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7c00) & 112 << 23);
    return bits_as<Raw<T>>((words & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
#endif
  }
}

/// Zipping row i with row i + side / 2 rotates the bits of an element's address by one, so log2(side) rounds swap row
/// and column. Columns past `columns` repeat the last.
template <class T, class B, int... Lane>
WICK_HD void pack_square(T* out, const B* in, int64_t stride, int64_t columns, int64_t depth,
                         std::integer_sequence<int, Lane...>) {
  constexpr int side = sizeof...(Lane);
  Raw<T> rows[] = {load_as<T>(in + std::min<int64_t>(Lane, columns - 1) * stride, depth).raw...};
  const auto zip = [&]<int Row>(std::integral_constant<int, Row>) {
    return __builtin_shufflevector(rows[Row / 2], rows[(Row + side) / 2],
                                   (Row % 2 * side / 2 + Lane / 2 + Lane % 2 * side)...);
  };
#pragma GCC unroll 4
  for (int round = 1; round < side; round *= 2) {
    const Raw<T> zipped[] = {zip(std::integral_constant<int, Lane>{})...};
    ((rows[Lane] = zipped[Lane]), ...);
  }
  ((Lane < depth ? Vector<T>(rows[Lane]).store(out + Lane * strip<T>) : void()), ...);
}

/// Lays `b` out as [strips, depth, strip].
template <class T, class B>
void pack_strips(void* packed, const Plane& b, int64_t columns, int64_t depth) {
  using V = Vector<T>;
  const auto place = [=](int64_t k, uint64_t column) {
    return static_cast<T*>(packed) + (column / strip<T> * depth + k) * strip<T> + column % strip<T>;
  };
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      const B* row = at<B>(b, k, 0);
      for_each_vector<T>(columns,
                         [=](int64_t first, int64_t count) { load_as<T>(row + first, count).store(place(k, first)); });
    }
    return;
  }
  for (int64_t column = 0; column < columns; column += V::lanes) {
    for (int64_t k = 0; k < depth; k += V::lanes) {
      pack_square(place(k, column), at<B>(b, k, column), b.column_stride, columns - column,
                  std::min<int64_t>(V::lanes, depth - k), std::make_integer_sequence<int, V::lanes>{});
    }
  }
}

/// Lays rows of an `a` whose rows are adjacent out as [depth, band_rows].
template <class T>
Plane pack_band(T* packed, const Plane& a, int64_t rows, int64_t depth) {
  for (int64_t k = 0; k < depth; ++k) {
    const T* column = at<T>(a, 0, k);
    for_each_vector<T>(rows, [=](int64_t first, int64_t count) {
      Vector<T>::load(column + first, count).store(packed + k * band_rows + first);
    });
  }
  return {packed, 1, band_rows};
}

/// Rows past the extent repeat the last, and are dropped.
template <class T, int Vectors>
[[gnu::noinline]] void multiply_patch(Plane out, Plane start, Plane a, const T* b, Extent extent, int64_t depth) {
  using V = Vector<T>;
  V sums[patch_rows][Vectors];
  const T* rows[patch_rows];
#pragma GCC unroll 8
  for (int i = 0; i < patch_rows; ++i) {
    const int64_t row = std::min<int64_t>(i, extent.rows - 1);
    rows[i] = at<T>(a, row, 0);
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = V(0);
      __builtin_prefetch(at<T>(out, row, 0) + j * V::lanes, /*for writing*/ 1);
    }
  }
#pragma GCC unroll 2
  for (int64_t offset = 0; depth > 0; --depth, offset += a.column_stride, b += strip<T>) {
    V terms[Vectors];
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) terms[j] = V::load(b + j * V::lanes);
#pragma GCC unroll 8
    for (int i = 0; i < patch_rows; ++i) {
      const V factor(rows[i][offset]);
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) sums[i][j] = multiply_add(factor, terms[j], sums[i][j]);
    }
  }
  const int64_t last = extent.columns - (Vectors - 1) * V::lanes;
#pragma GCC unroll 8
  for (int i = 0; i < patch_rows; ++i) {
    if (i == extent.rows) break;
    const T* before = at<T>(start, i, 0);
    T* after = static_cast<T*>(out.data) + i * out.row_stride;
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      const int64_t count = j + 1 < Vectors ? V::lanes : last;
      const V base = start.column_stride == 0 ? V(*before) : V::load(before + j * V::lanes, count);
      (base + sums[i][j]).store(after + j * V::lanes, count);
    }
  }
}

template <class T, int Vectors = patch_vectors>
WICK_HD void multiply_narrowest_patch(Plane out, Plane start, Plane a, const T* b, Extent extent, int64_t depth) {
  if constexpr (Vectors > 1) {
    if (extent.columns <= (Vectors - 1) * Vector<T>::lanes) {
      return multiply_narrowest_patch<T, Vectors - 1>(out, start, a, b, extent, depth);
    }
  }
  multiply_patch<T, Vectors>(out, start, a, b, extent, depth);
}

template <class T>
void multiply_block(const Plane& out, const Plane& start, const Plane& a, const T* strips, Extent extent, int64_t depth,
                    T* band_area) {
  const bool gathers = a.column_stride > band_rows && a.row_stride == 1;
  for (int64_t top = 0; top < extent.rows; top += band_rows) {
    const int64_t height = std::min(band_rows, extent.rows - top);
    const Plane band = gathers ? pack_band(band_area, from<T>(a, top, 0), height, depth) : from<T>(a, top, 0);
    for (int64_t row = 0; row < height; row += patch_rows) {
      for (int64_t left = 0; left < extent.columns; left += strip<T>) {
        const Extent patch{std::min<int64_t>(patch_rows, height - row), std::min(strip<T>, extent.columns - left)};
        multiply_narrowest_patch(from<T>(out, top + row, left), from<T>(start, top + row, left), from<T>(band, row, 0),
                                 strips + left * depth, patch, depth);
      }
    }
  }
}

template <class T, class B>
void multiply(const Plane& out, const Plane& start, const Plane& a, const Plane& b, Extent extent, int64_t depth,
              void* workspace) {
  const int64_t step = depth_step<T>(depth);
  const int64_t width = even_step(extent.columns, block_strips * strip<T>, strip<T>);
  T* strips = static_cast<T*>(workspace);
  for (int64_t left = 0; left < extent.columns; left += width) {
    const Extent block{extent.rows, std::min(width, extent.columns - left)};
    for (int64_t front = 0; front < depth; front += step) {
      const int64_t length = std::min(step, depth - front);
      pack_strips<T, B>(strips, from<B>(b, front, left), block.columns, length);
      multiply_block(from<T>(out, 0, left), from<T>(front == 0 ? start : out, 0, left), from<T>(a, 0, front), strips,
                     block, length, strips + step * width);
    }
  }
}

/// The rows of a that meet b together in `direct`. With four columns, their sums take 12 of 16 registers.
constexpr int direct_rows = 3;
constexpr int direct_columns = 4;

/// For a `b` with adjacent columns: adds its rows to `out`, weighted by `a`.
template <class T, int Rows, class B>
void add_weighted_rows(T* const* out, const T* const* a, const B* b, int64_t stride, Extent extent, int64_t depth) {
  using V = Vector<T>;
  // Few enough rows to be prefetched, whatever their stride, and few enough totals to stay in the first-level cache.
  constexpr int64_t group = 4, width = 2048;
  for (int64_t left = 0; left < extent.columns; left += width) {
    const int64_t length = std::min(width, extent.columns - left);
    T totals[Rows][width];
    for (T* row : totals) std::fill_n(row, (length + V::lanes - 1) / V::lanes * V::lanes, 0);
    const auto add = [&]<int Terms>(int64_t top) {
      const B* terms = b + top * stride + left;
      V weights[Rows][Terms];
#pragma GCC unroll 16
      for (int i = 0; i < Rows * Terms; ++i) weights[i / Terms][i % Terms] = V(a[i / Terms][top + i % Terms]);
      for_each_vector<T>(
          length, [&](int64_t first, int64_t count) __attribute__((always_inline)) {
            V sums[Rows];
#pragma GCC unroll 4
            for (int i = 0; i < Rows; ++i) sums[i] = V::load(totals[i] + first);
#pragma GCC unroll 4
            for (int k = 0; k < Terms; ++k) {
              __builtin_prefetch(terms + (k + group) * stride + first);
              const V term = load_as<T>(terms + k * stride + first, count);
#pragma GCC unroll 4
              for (int i = 0; i < Rows; ++i) sums[i] = multiply_add(weights[i][k], term, sums[i]);
            }
#pragma GCC unroll 4
            for (int i = 0; i < Rows; ++i) sums[i].store(totals[i] + first);
          });
    };
    int64_t top = 0;
    for (; top + group <= depth; top += group) add.template operator()<group>(top);
    for (; top < depth; ++top) add.template operator()<1>(top);
    for (int64_t i = 0; i < Rows && i < extent.rows; ++i) {
      for (int64_t column = 0; column < length; ++column) out[i][left + column] += totals[i][column];
    }
  }
}

/// For a `b` whose columns are lines: adds their products with `a` to `out`. Columns past the extent repeat the last.
template <class T, int Rows, class B>
void add_dots(T* const* out, const T* const* a, const B* b, int64_t stride, Extent extent, int64_t depth) {
  using V = Vector<T>;
  for (int64_t left = 0; left < extent.columns; left += direct_columns) {
    const int64_t columns = std::min<int64_t>(direct_columns, extent.columns - left);
    const B* lines[direct_columns];
    V sums[Rows][direct_columns];
#pragma GCC unroll 4
    for (int j = 0; j < direct_columns; ++j) lines[j] = b + (left + std::min<int64_t>(j, columns - 1)) * stride;
#pragma GCC unroll 16
    for (int i = 0; i < Rows * direct_columns; ++i) sums[i / direct_columns][i % direct_columns] = V(0);
    for_each_vector<T>(
        depth, [&](int64_t first, int64_t count) __attribute__((always_inline)) {
          V factors[Rows];
#pragma GCC unroll 4
          for (int i = 0; i < Rows; ++i) factors[i] = V::load(a[i] + first, count);
#pragma GCC unroll 4
          for (int j = 0; j < direct_columns; ++j) {
            __builtin_prefetch(lines[j] + direct_columns * stride + first);
            const V term = load_as<T>(lines[j] + first, count);
#pragma GCC unroll 4
            for (int i = 0; i < Rows; ++i) sums[i][j] = multiply_add(factors[i], term, sums[i][j]);
          }
        });
#pragma GCC unroll 16
    for (int i = 0; i < Rows * direct_columns; ++i) {
      const int row = i / direct_columns, column = i % direct_columns;
      if (row < extent.rows && column < columns) out[row][left + column] += sums[row][column].sum();
    }
  }
}

/// `direct` for up to `Rows`. Those past the extent repeat the last, and are dropped.
template <class T, class B, int Rows>
void add_rows(const Plane& out, const Plane& a, const Plane& b, Extent extent, int64_t depth) {
  constexpr int64_t block = 2048;
  for (int64_t top = 0; top < depth; top += block) {
    const int64_t length = std::min(block, depth - top);
    T gathered[Rows][block];
    T* results[Rows];
    const T* factors[Rows];
    for (int i = 0; i < Rows; ++i) {
      const int64_t row = std::min<int64_t>(i, extent.rows - 1);
      results[i] = static_cast<T*>(out.data) + row * out.row_stride;
      factors[i] = at<T>(a, row, top);
      if (a.column_stride == 1) continue;
      for (int64_t k = 0; k < length; ++k) gathered[i][k] = factors[i][k * a.column_stride];
      factors[i] = gathered[i];
    }
    b.row_stride == 1 ? add_dots<T, Rows>(results, factors, at<B>(b, top, 0), b.column_stride, extent, length)
                      : add_weighted_rows<T, Rows>(results, factors, at<B>(b, top, 0), b.row_stride, extent, length);
  }
}

template <class T, class B>
void direct(const Plane& out, const Plane& a, const Plane& b, Extent extent, int64_t depth) {
  constexpr int most_rows = std::is_same_v<T, float> ? direct_rows : 1;  // Other types are not worth the code.
  for (int64_t row = 0; row < extent.rows; row += most_rows) {
    const Extent part{std::min<int64_t>(most_rows, extent.rows - row), extent.columns};
    const auto add = part.rows == 1 ? add_rows<T, B, 1> : add_rows<T, B, most_rows>;
    add(from<T>(out, row, 0), from<T>(a, row, 0), b, part, depth);
  }
}

template <class B>
constexpr GemmKernels kernels_for() {
  using T = Compute<B>;
  if constexpr (std::is_floating_point_v<T>) {
    return {direct<T, B>, multiply<T, B>, {patch_rows, strip<T>}, pack_strips<T, B>};
  } else {
    return {direct<T, B>, nullptr, {}, nullptr};
  }
}

}  // namespace

constinit const ByDType<GemmKernels> gemm_kernels = [] {
  auto table = by_number_type([]<class T>() { return kernels_for<T>(); });
  table[float16] = kernels_for<Float16>();
  table[bfloat16] = kernels_for<BFloat16>();
  return table;
}();

}  // namespace wick::kernels::simd
