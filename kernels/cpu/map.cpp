// The formulas of kernels/ops.h, one loop for each op and type.

#include <array>

#include "kernels/cpu/eigen_maths.h"
#include "kernels/cpu/special_maths.h"
#include "kernels/op_facts.h"

namespace wick::kernels::simd {
namespace {

/// A processor's own prefetcher stops at the end of each page, and keeps too few lines in flight for one core.
template <class T>
WICK_HD void prefetch_ahead(const T* at) {
  constexpr uintptr_t distance = 2048;
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + distance));
}

template <class Op, class T, size_t... Position>
[[gnu::flatten]] void map(void* out, const MapInput* inputs, int64_t count) {
  using V = Vector<T>;
  auto* result = static_cast<std::conditional_t<Op::traits.gives_boolean, uint8_t, T>*>(out);
  const T* next[] = {static_cast<const T*>(inputs[Position].data)...};
  // A cheap formula takes a whole line in each round, or else the loop would cost more than the formula.
  constexpr int round = contains<Op>(CheapOps{}) ? line_bytes / sizeof(T) : V::lanes;
  const int64_t step[] = {(inputs[Position].repeats ? 0 : round)...};
  for (const auto* end = result + count; result < end; result += round) {
    (prefetch_ahead(result), ..., prefetch_ahead(next[Position]));
#pragma GCC unroll 4
    for (int at = 0; at < round; at += V::lanes) Op::value(V::load(next[Position] + at)...).store(result + at);
    ((next[Position] += step[Position]), ...);
  }
}

template <class Op, size_t... Position>
constexpr MapKernel kernel_of(std::index_sequence<Position...>) {
  const auto make = []<class T>() { return &map<Op, T, Position...>; };
  if constexpr (Op::traits.dtypes == Domain::floats) {
    return {.run = by_type<float, double>(make), .is_costly = !contains<Op>(ArithmeticOps{} + SimpleOps{})};
  } else if constexpr (Op::traits.dtypes == Domain::integers) {
    return {.run = by_type<uint8_t, int32_t, int64_t>(make), .is_costly = false};
  } else {
    return {.run = by_number_type(make), .is_costly = contains<Op>(BinaryFunctionOps{})};
  }
}

template <class... Ops>
constexpr std::array<MapKernel, sizeof...(Ops)> kernels_of(OpList<Ops...>) {
  return {kernel_of<Ops>(std::make_index_sequence<Ops::traits.arity>{})...};
}

constexpr auto all_kernels = kernels_of(MapOps{});

}  // namespace

constinit const MapKernel* const map_kernels = all_kernels.data();

}  // namespace wick::kernels::simd
