// The optimizer rules of kernels/update.h over contiguous arrays.

#include "kernels/update.h"

#ifdef __SSE2__
#include <xmmintrin.h>
#endif

#include "kernels/cpu/vector_maths.h"

namespace wick::kernels::simd {
namespace {

/// While it lives, subnormals count as zero. The moments of a weight that gets no gradient decay to subnormals and, by
/// rounding, stay there, which would slow every later step many times over for values too small to move a weight.
class FlushSubnormals {
#ifdef __SSE2__
 public:
  explicit FlushSubnormals(bool wanted) { _mm_setcsr(wanted ? saved_ | flush_results | flush_operands : saved_); }
  ~FlushSubnormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned flush_results = 0x8000, flush_operands = 0x40;
  unsigned saved_ = _mm_getcsr();
#else
 public:
  explicit FlushSubnormals(bool /*wanted*/) {}
#endif
};

template <class T>
[[gnu::flatten]] void update(void* const* arrays, int64_t length, const UpdateSettings& settings) {
  using V = Vector<T>;
  auto *params = static_cast<T*>(arrays[0]), *grads = static_cast<T*>(arrays[1]);
  auto *means = static_cast<T*>(arrays[2]), *squares = static_cast<T*>(arrays[3]);
  const auto step = static_cast<T>(settings.step);
  // The root of a subnormal second moment matters beside a tiny eps.
  const FlushSubnormals flush(settings.rule == UpdateRule::sgd || settings.eps >= 1e-12);
  if (settings.rule == UpdateRule::sgd) {
    for_each_vector<T>(
        length, [&, rule = SgdRule<T>::from(settings).at(settings.lr, step)](int64_t first, int64_t count) {
          V param = V::load(params + first, count), buffer = means != nullptr ? V::load(means + first, count) : V(0);
          rule.apply(param, V::load(grads + first, count), buffer);
          param.store(params + first, count);
          if (means != nullptr) buffer.store(means + first, count);
        });
    return;
  }
  for_each_vector<T>(length,
                     [&, rule = AdamWRule<T>::from(settings).at(settings.lr, step)](int64_t first, int64_t count) {
                       V param = V::load(params + first, count), mean = V::load(means + first, count);
                       V square = V::load(squares + first, count);
                       rule.apply(param, V::load(grads + first, count), mean, square);
                       param.store(params + first, count);
                       mean.store(means + first, count);
                       square.store(squares + first, count);
                     });
}

}  // namespace

constinit const ByDType<UpdateKernel> update_kernels = by_type<float, double>([]<class T>() { return &update<T>; });

}  // namespace wick::kernels::simd
