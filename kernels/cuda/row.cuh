#pragma once

// Several passes over a row for the price of one read, for softmax and its kin.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/reduce.h"
#include "kernels/maths.h"

namespace wick::kernels::WICK_TARGET {

/// One lane's share of a row in each of `Arrays` arrays. The lanes take the row's loads in turn, and each keeps its
/// first few of them in registers. All threads of a block call `largest` and `sum`.
template <class T, Variant variant, int Arrays = 1>
class Row {
 public:
  static constexpr int width = width_of(variant, sizeof(T));
  static constexpr int cached = row_cache / Arrays;
  using Value = Compute<T>;
  using Values = Pack<Value, Arrays>;

  /// Elements are `stride` apart. A thread with no row gives a length of 0.
  WICK_DEVICE Row(Pack<const T*, Arrays> starts, uint64_t length, uint64_t stride, Lanes lanes)
      : starts_(starts), length_(length), stride_(width > 1 ? 1 : stride), lanes_(lanes) {
    WICK_UNROLL
    for (int i = 0; i < cached; ++i) cache_[i] = position(i) < length_ ? fetch(position(i)) : Loads{};
  }

  /// The largest element of the first array, passing over NaN.
  WICK_DEVICE Value largest() const {
    const auto larger = [](Value a, Value b) -> Value {
      if constexpr (sizeof(Value) == 4)
        return ::fmaxf(a, b);
      else
        return ::fmax(a, b);
    };
    auto best = -static_cast<Value>(__builtin_huge_val());
    visit([&](uint64_t, const Loads& loads) {
      WICK_UNROLL
      for (int j = 0; j < width; ++j) best = larger(best, widen(loads.at[0].at[j]));
    });
    return combine<row_block_limit>(best, lanes_, larger);
  }

  /// The sum of `term(values)`. A lane's running sum is a double, so that it cannot stall on a long row.
  template <class Term>
  WICK_DEVICE Value sum(Term term) const {
    double total = 0;
    visit([&](uint64_t, const Loads& loads) {
      Value part = term(values_of(loads, 0));
      WICK_UNROLL
      for (int j = 1; j < width; ++j) part += term(values_of(loads, j));
      total += part;
    });
    return combine<row_block_limit>(static_cast<Value>(total), lanes_, Plus{});
  }

  /// Writes `formula(values, position)` to a row that is laid out like the others.
  template <class Formula>
  WICK_DEVICE void write(T* out, Formula formula) const {
    visit([&](uint64_t first, const Loads& loads) {
      Pack<T, width> results;
      WICK_UNROLL
      for (int j = 0; j < width; ++j) results.at[j] = convert<T>(formula(values_of(loads, j), first + j));
      store(out + first * stride_, results);
    });
  }

 private:
  using Loads = Pack<Pack<T, width>, Arrays>;

  WICK_DEVICE uint32_t position(int load) const {
    return (lanes_.lane_of(thread_index()) + load * lanes_.count()) * width;
  }

  WICK_DEVICE Loads fetch(uint64_t first) const {
    Loads loads;
    WICK_UNROLL
    for (int array = 0; array < Arrays; ++array) loads.at[array] = load<width>(starts_.at[array] + first * stride_);
    return loads;
  }

  WICK_DEVICE static Values values_of(const Loads& loads, int element) {
    Values values;
    WICK_UNROLL
    for (int array = 0; array < Arrays; ++array) values.at[array] = widen(loads.at[array].at[element]);
    return values;
  }

  template <class Visitor>
  WICK_DEVICE void visit(Visitor visitor) const {
    WICK_UNROLL
    for (int i = 0; i < cached; ++i) {
      if (position(i) < length_) visitor(position(i), cache_[i]);
    }
    WICK_NO_UNROLL
    for (uint64_t first = position(cached); first < length_; first += lanes_.count() * width)
      visitor(first, fetch(first));
  }

  Pack<const T*, Arrays> starts_;
  uint64_t length_;
  uint64_t stride_;
  Lanes lanes_;
  Loads cache_[cached];
};

/// `exp`, as precise as a result of type `T` can show.
template <class T>
WICK_DEVICE Compute<T> exp_for(Compute<T> x) {
  if constexpr (is_half<T>) {
    return fast_exp(x);
  } else {
    return exp(x);
  }
}

template <template <class, Variant> class Body>
const Kernel& row_kernel(DType dtype, Variant variant) {
  return *with_float(dtype, [variant]<class T>() {
    return variant == Variant::vector ? &kernel<Body<T, Variant::vector>>() : &kernel<Body<T, Variant::strided>>();
  });
}

}  // namespace wick::kernels::WICK_TARGET
