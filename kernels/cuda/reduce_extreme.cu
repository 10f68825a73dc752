// Maxima, minima and their positions.

#include "kernels/cuda/reduce.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// One kernel serves all four: it finds the first largest element and its position, with the order reversed for a
/// minimum. NaN is larger than all else either way.
template <class T>
struct Extreme : ReducerBase {
  static constexpr const char* name = "extreme";
  using Key = std::conditional_t<sizeof(T) == 1, int32_t, Compute<T>>;

  struct Batch {
    Key key;
    uint32_t slot;
  };
  struct Result {
    Key key;
    uint64_t position;
  };
  static constexpr uint64_t nowhere = ~uint64_t{0};

  /// Its own inverse.
  WICK_DEVICE static Key ordered(const ReduceArguments& args, Key key) {
    if constexpr (is_float<T>) {
      return key * (args.smallest ? Key{-1} : Key{1});
    } else {
      return key ^ (args.smallest ? Key{-1} : Key{0});
    }
  }

  WICK_DEVICE static bool beats(Key a, Key b) {
    if constexpr (is_float<T>) {
      return is_larger(a, b);
    } else {
      return a > b;
    }
  }

  WICK_DEVICE static void take(const ReduceArguments& args, Batch& batch, T element, uint32_t slot) {
    Key key = ordered(args, widen(element));
    if constexpr (is_float<T>) key += args.positions ? Key{0} : -Key{0};  // For a position, -0 becomes +0 and ties.
    if (slot == 0 || beats(key, batch.key)) batch = {key, slot};
  }
  template <class PositionOf>
  WICK_DEVICE static Result finish(Batch batch, PositionOf position_of) {
    return {batch.key, position_of(batch.slot)};
  }

  WICK_DEVICE static Result nothing() {
    if constexpr (is_float<T>) {
      return {-static_cast<Key>(__builtin_huge_val()), nowhere};
    } else {
      return {static_cast<Key>(sizeof(Key) == 4 ? INT32_MIN : INT64_MIN), nowhere};
    }
  }
  WICK_DEVICE static Result merge(Result a, Result b) {
    const bool second = b.position < a.position ? !beats(a.key, b.key) : beats(b.key, a.key);
    return {second ? b.key : a.key, second ? b.position : a.position};
  }

  WICK_DEVICE static void write(const ReduceArguments& args, uint64_t offset, Result best) {
    if (args.positions) {
      static_cast<uint64_t*>(args.out)[offset] = best.position;
    } else {
      static_cast<T*>(args.out)[offset] = convert<T>(ordered(args, best.key));
    }
  }
};

}  // namespace

const Kernel& extreme_kernel(DType dtype, ReduceVariant variant) { return reduce_kernel<Extreme>(dtype, variant); }

}  // namespace wick::kernels::WICK_TARGET
