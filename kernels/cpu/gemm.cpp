// Matrix products. For floats, a block of b is packed into strips that stay in the second-level cache, and a few rows
// of a at a time, read where they lie, meet each strip in registers.

#include <utility>

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

// The patch of the result that is held in registers: 24 of 32, or 12 of 16.
constexpr int patch_rows = 6;
constexpr int patch_vectors = vector_bytes == 64 ? 4 : 2;

template <class T>
constexpr int64_t strip = patch_vectors* Vector<T>::lanes;
constexpr int64_t block_strips = 8;
constexpr int64_t max_depth = 320;
/// How many rows of a transposed a are gathered at once: whole patches, and whole lines.
constexpr int64_t band_rows = 48;

static_assert(max_depth * (block_strips * strip<double> + band_rows) * sizeof(double) <= gemm_workspace_bytes);

template <class T>
const T* at(const Plane& plane, int64_t row, int64_t column) {
  return static_cast<const T*>(plane.data) + row * plane.row_stride + column * plane.column_stride;
}

template <class T>
Plane from(const Plane& plane, int64_t row, int64_t column) {
  return {const_cast<T*>(at<T>(plane, row, column)), plane.row_stride, plane.column_stride};
}

/// Zipping row i with row i + side / 2 rotates the bits of an element's address by one, so log2(side) rounds swap row
/// and column. Columns past `columns` repeat the last.
template <class T, int... Lane>
WICK_HD void pack_square(T* out, const T* in, int64_t stride, int64_t columns, int64_t depth,
                         std::integer_sequence<int, Lane...>) {
  constexpr int side = sizeof...(Lane);
  Raw<T> rows[] = {Vector<T>::load(in + std::min<int64_t>(Lane, columns - 1) * stride, depth).raw...};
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
template <class T>
void pack_strips(T* packed, const Plane& b, int64_t columns, int64_t depth) {
  using V = Vector<T>;
  const auto place = [=](int64_t k, uint64_t column) {
    return packed + (column / strip<T> * depth + k) * strip<T> + column % strip<T>;
  };
  if (b.column_stride == 1) {
    for (int64_t k = 0; k < depth; ++k) {
      const T* row = at<T>(b, k, 0);
      for_each_vector<T>(columns,
                         [=](int64_t first, int64_t count) { V::load(row + first, count).store(place(k, first)); });
    }
    return;
  }
  for (int64_t column = 0; column < columns; column += V::lanes) {
    for (int64_t k = 0; k < depth; k += V::lanes) {
      pack_square(place(k, column), at<T>(b, k, column), b.column_stride, columns - column,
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

/// The length of the fewest even steps, each a multiple of `unit` and at most `limit`, that cover `count`.
int64_t even_step(int64_t count, int64_t limit, int64_t unit) {
  const int64_t steps = (count + limit - 1) / limit;
  return (count + steps * unit - 1) / (steps * unit) * unit;
}

template <class T>
void multiply(const Plane& out, const Plane& start, const Plane& a, const Plane& b, Extent extent, int64_t depth,
              void* workspace) {
  const int64_t step = even_step(depth, max_depth, Vector<T>::lanes);
  const int64_t width = even_step(extent.columns, block_strips * strip<T>, strip<T>);
  T* strips = static_cast<T*>(workspace);
  for (int64_t left = 0; left < extent.columns; left += width) {
    const Extent block{extent.rows, std::min(width, extent.columns - left)};
    for (int64_t front = 0; front < depth; front += step) {
      const int64_t length = std::min(step, depth - front);
      pack_strips(strips, from<T>(b, front, left), block.columns, length);
      multiply_block(from<T>(out, 0, left), from<T>(front == 0 ? start : out, 0, left), from<T>(a, 0, front), strips,
                     block, length, strips + step * width);
    }
  }
}

/// For a `b` with adjacent columns: adds its rows to `out`, weighted by `a`.
template <class T>
void add_weighted_rows(T* out, const T* a, const T* b, int64_t stride, int64_t columns, int64_t depth) {
  using V = Vector<T>;
  // Few enough rows to stay in the first-level cache and be prefetched, whatever their stride.
  constexpr int64_t group = 8, width = 1024;
  for (int64_t left = 0; left < columns; left += width) {
    const int64_t length = std::min(width, columns - left);
    T totals[width];
    std::fill_n(totals, (length + V::lanes - 1) / V::lanes * V::lanes, 0);
    for (int64_t top = 0; top < depth; top += group) {
      const int64_t bottom = std::min(depth, top + group);
      for_each_vector<T>(length, [&](int64_t first, int64_t count) {
        V total = V::load(totals + first);
        for (int64_t k = top; k < bottom; ++k) {
          total = multiply_add(V(a[k]), V::load(b + k * stride + left + first, count), total);
        }
        total.store(totals + first);
      });
    }
    for (int64_t column = 0; column < length; ++column) out[left + column] += totals[column];
  }
}

template <class T>
void direct(const Plane& out, const Plane& a, const Plane& b, Extent extent, int64_t depth) {
  using V = Vector<T>;
  constexpr int64_t block = 2048;
  for (int64_t row = 0; row < extent.rows; ++row) {
    T* results = static_cast<T*>(out.data) + row * out.row_stride;
    for (int64_t top = 0; top < depth; top += block) {
      const int64_t length = std::min(block, depth - top);
      const T* left = static_cast<const T*>(a.data) + row * a.row_stride + top * a.column_stride;
      const T* right = static_cast<const T*>(b.data) + top * b.row_stride;
      T gathered[block];
      if (a.column_stride != 1) {
        for (int64_t k = 0; k < length; ++k) gathered[k] = left[k * a.column_stride];
        left = gathered;
      }
      if (b.row_stride != 1) {
        add_weighted_rows(results, left, right, b.row_stride, extent.columns, length);
        continue;
      }
      for (int64_t column = 0; column < extent.columns; ++column) {
        results[column] += static_cast<T>(sum_terms<T>(length, [&](int64_t first, int64_t count) {
          return V::load(left + first, count) * V::load(right + column * b.column_stride + first, count);
        }));
      }
    }
  }
}

}  // namespace

constinit const ByDType<GemmKernels> gemm_kernels = by_number_type([]<class T>() {
  if constexpr (std::is_floating_point_v<T>) {
    return GemmKernels{direct<T>, multiply<T>, {patch_rows, strip<T>}};
  } else {
    return GemmKernels{direct<T>, nullptr, {}};
  }
});

}  // namespace wick::kernels::simd
