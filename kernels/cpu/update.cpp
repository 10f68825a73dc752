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

template <class T, class Rule>
[[gnu::flatten]] void update_by(void* const* arrays, int64_t length, const UpdateSettings& settings) {
  using V = Vector<T>;
  auto *params = static_cast<T*>(arrays[0]), *grads = static_cast<T*>(arrays[1]);
  T* moments[Rule::moments];
  for (int i = 0; i < Rule::moments; ++i) moments[i] = static_cast<T*>(arrays[2 + i]);
  const Rule rule = Rule::from(settings).at(settings.lr, static_cast<T>(settings.step));
  for_each_vector<T>(length, [=](int64_t first, int64_t count) {
    V param = V::load(params + first, count), state[Rule::moments];
#pragma GCC unroll 3
    for (int i = 0; i < Rule::moments; ++i)
      state[i] = moments[i] != nullptr ? V::load(moments[i] + first, count) : V(0);
    rule.apply(param, V::load(grads + first, count), state);
    param.store(params + first, count);
#pragma GCC unroll 3
    for (int i = 0; i < Rule::moments; ++i) {
      if (moments[i] != nullptr) state[i].store(moments[i] + first, count);
    }
  });
}

template <class T>
void update(void* const* arrays, int64_t length, const UpdateSettings& settings) {
  // The root of a subnormal second moment matters beside a tiny eps.
  const FlushSubnormals flush(settings.rule == UpdateRule::sgd || settings.eps >= 1e-12);
  with_rule(settings.rule, [&]<template <class> class Rule>() { update_by<T, Rule<T>>(arrays, length, settings); });
}

}  // namespace

constinit const ByDType<UpdateKernel> update_kernels = by_type<float, double>([]<class T>() { return &update<T>; });

}  // namespace wick::kernels::simd
