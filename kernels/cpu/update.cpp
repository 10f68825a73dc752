// The optimizer rules of kernels/update.h over contiguous arrays.

#include "kernels/update.h"

#include "kernels/cpu/vector_maths.h"

namespace wick::kernels::simd {
namespace {

/// The first moment of a weight that gets no gradient decays to a subnormal and, by rounding, stays one. That would slow
/// every later step many times over on some processors, for a value too small to move a weight.
template <class T>
WICK_HD Vector<T> flushed(Vector<T> moment) {
  return where(abs(moment) < Vector<T>(std::numeric_limits<T>::min()), Vector<T>(0), moment);
}

template <class T>
[[gnu::flatten]] void update(void* const* arrays, int64_t length, const UpdateSettings& settings) {
  using V = Vector<T>;
  auto *params = static_cast<T*>(arrays[0]), *grads = static_cast<T*>(arrays[1]);
  auto *means = static_cast<T*>(arrays[2]), *squares = static_cast<T*>(arrays[3]);
  if (settings.rule == UpdateRule::sgd) {
    for_each_vector<T>(length, [&, rule = SgdRule<T>::from(settings)](int64_t first, int64_t count) {
      V param = V::load(params + first, count), buffer = means != nullptr ? V::load(means + first, count) : V(0);
      rule.apply(param, V::load(grads + first, count), buffer);
      param.store(params + first, count);
      if (means != nullptr) flushed(buffer).store(means + first, count);
    });
    return;
  }
  for_each_vector<T>(length, [&, rule = AdamWRule<T>::from(settings)](int64_t first, int64_t count) {
    V param = V::load(params + first, count), mean = V::load(means + first, count);
    V square = V::load(squares + first, count);
    rule.apply(param, V::load(grads + first, count), mean, square);
    param.store(params + first, count);
    flushed(mean).store(means + first, count);
    square.store(squares + first, count);
  });
}

}  // namespace

constinit const ByDType<UpdateKernel> update_kernels = by_type<float, double>([]<class T>() { return &update<T>; });

}  // namespace wick::kernels::simd
