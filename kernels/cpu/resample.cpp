// Weighted sums of rows, for resizing.

#include "kernels/resample.h"

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

template <class T>
void mix_rows(void* out, const void* in, int64_t pitch, const void* weights, Extent extent) {
  using Weight = ResampleWeight<T>;
  // The bytes of a word get a sum each, so that widening and narrowing them takes shifts and no shuffles.
  constexpr int parts = sizeof(Weight) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)
  for_each_vector<T>(
      extent.columns, [&](int64_t first, int64_t count) __attribute__((always_inline)) {
        Raw<Weight> sums[parts] = {};
        for (int64_t row = 0; row < extent.rows; ++row) {
          const auto words =
              bits_as<Raw<Weight>>(Vector<T>::load(static_cast<const T*>(in) + row * pitch + first, count));
          const Weight weight = static_cast<const Weight*>(weights)[row];
          if constexpr (parts == 1) {
            sums[0] += words * weight;
          } else {
#pragma GCC unroll 4
            for (int part = 0; part < parts; ++part) sums[part] += (words >> 8 * part & 0xff) * weight;
          }
        }
        Raw<Weight> words = resampled<T>(sums[0]);
        if constexpr (parts > 1) {
#pragma GCC unroll 4
          for (int part = 1; part < parts; ++part) words |= resampled<T>(sums[part]) << 8 * part;
        }
        Vector<T>(bits_as<Raw<T>>(words)).store(static_cast<T*>(out) + first, count);
      });
}

}  // namespace

constinit const ByDType<MixKernel> mix_kernels =
    by_type<uint8_t, float, double>([]<class T>() { return &mix_rows<T>; });

}  // namespace wick::kernels::simd
