#pragma once

// The two kernels behind every elementwise op, copy and cast. A formula has a `name` and a `value` of its inputs.

#include <utility>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {

template <class... T>
constexpr size_t largest_size() {
  size_t largest = 0;
  ((largest = sizeof(T) > largest ? sizeof(T) : largest), ...);
  return largest;
}

/// An input as loaded. The two kinds of load have registers of their own, since the later would wait for the earlier.
template <class T, int Width>
struct Fetched {
  Bits<sizeof(T) * Width> pack;
  T repeated;
};

template <class Formula, Variant variant, class Out, class Positions, class... In>
struct Elementwise;

/// A `vector` thread takes one pack, as wide as the widest dtype allows. A `strided` thread takes `strided_items`
/// elements, a block's length apart.
template <class Formula, Variant variant, class Out, int... Position, class... In>
struct Elementwise<Formula, variant, Out, std::integer_sequence<int, Position...>, In...> {
  using Arguments = ElementwiseArguments<sizeof...(In), variant>;
  static constexpr const char* name = Formula::name;
  static constexpr int max_threads = block_size;
  static constexpr int width = width_of(variant, largest_size<Out, In...>());

  WICK_DEVICE static bool is_scalar(const Arguments& args, int input) { return (args.scalars >> input & 1) != 0; }

  /// Whether one value serves a whole pack. A scalar's strides are 0.
  template <int Width>
  WICK_DEVICE static bool repeats(const Arguments& args, int input) {
    return Width == 1 || args.walk.strides[0][input + 1] == 0;
  }

  /// Nothing loaded is touched here, so that all of a thread's loads are in flight before it waits for one.
  template <class T, int Width>
  WICK_DEVICE static Fetched<T, Width> fetch(const Arguments& args, int input, uint32_t offset) {
    Fetched<T, Width> fetched{};
    const T* from = reinterpret_cast<const T*>(args.inputs[input]) + offset;
    if (!repeats<Width>(args, input)) fetched.pack = load_bits<Width>(from);
    if (repeats<Width>(args, input) && !is_scalar(args, input)) fetched.repeated = *from;
    return fetched;
  }

  template <class T, int Width>
  WICK_DEVICE static Compute<T> operand(const Arguments& args, int input, const Fetched<T, Width>& fetched, int i) {
    const auto scalar = bits_as<Compute<T>>(static_cast<Bits<sizeof(Compute<T>)>>(args.inputs[input]));
    const Compute<T> repeated = is_scalar(args, input) ? scalar : widen(fetched.repeated);
    const Compute<T> own = widen(bits_as<Pack<T, Width>>(fetched.pack).at[i]);
    return repeats<Width>(args, input) ? repeated : own;
  }

  template <int Width>
  WICK_DEVICE static Pack<Out, Width> apply(const Arguments& args, const Fetched<In, Width>&... inputs) {
    Pack<Out, Width> results;
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) results.at[i] = convert<Out>(Formula::value(operand(args, Position, inputs, i)...));
    return results;
  }

  WICK_DEVICE static void run_vector(const Arguments& args) {
    const uint32_t first = (block_x() * block_size + thread_index()) * width;
    if (first >= args.count) return;
    Out* out = static_cast<Out*>(args.out);
    if (first + width <= args.count) {
      const auto offsets = args.walk.at(first);
      store(out + offsets.of[0], apply<width>(args, fetch<In, width>(args, Position, offsets.of[Position + 1])...));
      return;
    }
    // Only a loop of one dimension has a tail.
    WICK_NO_UNROLL
    for (uint32_t i = first; i < args.count; ++i) {
      store(out + i, apply<1>(args, fetch<In, 1>(args, Position, i * args.walk.strides[0][Position + 1])...));
    }
  }

  /// Stores come after the recursion, and so after every item's loads.
  template <int Items>
  WICK_DEVICE static void run_strided(const Arguments& args, uint32_t index) {
    if (index >= args.count) return;
    const auto offsets = args.walk.at(index);
    finish_strided<Items>(args, index, offsets.of[0], fetch<In, 1>(args, Position, offsets.of[Position + 1])...);
  }

  template <int Items>
  WICK_DEVICE static void finish_strided(const Arguments& args, uint32_t index, uint32_t offset,
                                         Fetched<In, 1>... inputs) {
    if constexpr (Items > 1) run_strided<Items - 1>(args, index + block_size);
    store(static_cast<Out*>(args.out) + offset, apply<1>(args, inputs...));
  }

  WICK_DEVICE static void run(const Arguments& args) {
    if constexpr (variant == Variant::vector) {
      run_vector(args);
    } else {
      run_strided<strided_items>(args, block_x() * (block_size * strided_items) + thread_index());
    }
  }
};

template <class Formula, class Out, class... In>
const Kernel& elementwise_kernel(Variant variant) {
  using Positions = std::make_integer_sequence<int, sizeof...(In)>;
  return variant == Variant::vector ? kernel<Elementwise<Formula, Variant::vector, Out, Positions, In...>>()
                                    : kernel<Elementwise<Formula, Variant::strided, Out, Positions, In...>>();
}

}  // namespace wick::kernels::WICK_TARGET
