// Matrix products. Floats use the three stages of Eigen's product one by one, so that threads can share what was packed
// and one instantiation serves every transpose. Eigen writes columns, so it is given the product's transpose: b is
// its left side.

#include <Eigen/Core>

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

namespace eigen = Eigen::internal;

template <class T>
using Traits = eigen::gebp_traits<T, T>;

/// A packed strip of b, this wide and deep, stays in the first-level cache while all of a passes by.
template <class T>
constexpr int64_t strip = Traits<T>::mr;
constexpr int64_t max_depth = vector_bytes == 64 ? 160 : 272;

template <class T, int Order>
using Source = eigen::const_blas_data_mapper<T, int64_t, Order>;

template <class T>
void pack_a(void* packed, const Plane& a, int64_t rows, int64_t depth) {
  const auto pack = [&]<int Order>(int64_t stride) {
    eigen::gemm_pack_rhs<T, int64_t, Source<T, Order>, Traits<T>::nr, Order>()(
        static_cast<T*>(packed), {static_cast<const T*>(a.data), stride}, depth, rows);
  };
  if (a.column_stride == 1) return pack.template operator()<Eigen::ColMajor>(a.row_stride);
  pack.template operator()<Eigen::RowMajor>(a.column_stride);
}

template <class T>
void pack_b(T* packed, const Plane& b, int64_t columns, int64_t depth) {
  const auto pack = [&]<int Order>(int64_t stride) {
    eigen::gemm_pack_lhs<T, int64_t, Source<T, Order>, Traits<T>::mr, Traits<T>::LhsProgress,
                         typename Traits<T>::LhsPacket4Packing, Order>()(
        packed, {static_cast<const T*>(b.data), stride}, depth, columns);
  };
  if (b.column_stride == 1) return pack.template operator()<Eigen::ColMajor>(b.row_stride);
  pack.template operator()<Eigen::RowMajor>(b.column_stride);
}

template <class T>
void multiply(const Plane& out, const void* a, const Plane& b, Extent extent, int64_t depth) {
  using Target = eigen::blas_data_mapper<T, int64_t, Eigen::ColMajor>;
  alignas(line_bytes) T packed[strip<T> * max_depth];
  for (int64_t left = 0; left < extent.columns; left += strip<T>) {
    const int64_t columns = std::min(strip<T>, extent.columns - left);
    pack_b(packed, {static_cast<T*>(b.data) + left * b.column_stride, b.row_stride, b.column_stride}, columns, depth);
    eigen::gebp_kernel<T, T, int64_t, Target, Traits<T>::mr, Traits<T>::nr>()(
        Target(static_cast<T*>(out.data) + left, out.row_stride), packed, static_cast<const T*>(a), columns, depth,
        extent.rows, T{1});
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
    return GemmKernels{direct<T>, pack_a<T>, multiply<T>, strip<T>, max_depth};
  } else {
    return GemmKernels{direct<T>, nullptr, nullptr, 0, 0};
  }
});

}  // namespace wick::kernels::simd
