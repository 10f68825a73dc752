#pragma once

// The kernels for the elementwise formulas in kernels/ops.h, and for casts and copies.
//
// One kernel serves a whole list of ops, and every dtype that is computed in its type `C`. It chooses the op and the
// dtypes by branching at run time. That costs little: all threads take the same branches, they branch once for all
// their elements, and they wait for memory anyway. With a kernel for each op and dtype, there would be ten times as
// many to compile and load.

#include <utility>

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/map_arguments.h"
#include "kernels/cuda/narrow_gelu.cuh"
#include "kernels/op_facts.h"

namespace wick::kernels::WICK_TARGET {

/// The formula of a cast, whose output may have any dtype.
struct Cast {
  static constexpr Traits traits{.name = "cast", .dtypes = Domain::numbers, .gives_boolean = true};
  template <class T>
  WICK_DEVICE static T value(T x) {
    return x;
  }
};

/// A thread takes `items` items, a block's length apart. It issues all its loads before it waits for one. With an
/// unsigned `C`, elements are only bits, and have the dtypes of `as_bits`.
template <class C, Variant variant, class... Ops>
struct Map {
  static constexpr int inputs = (Ops::traits.arity | ...);
  static_assert(((Ops::traits.arity == inputs) && ...), "the ops of a list must have one arity");
  static constexpr bool casts = (std::is_same_v<Ops, Cast> || ...);
  static constexpr bool gives_booleans = (Ops::traits.gives_boolean || ...);
  static constexpr bool floats = std::is_floating_point_v<C>, moves = std::is_unsigned_v<C>, wide = sizeof(C) == 8;
  static constexpr bool may_repeat = inputs > 1 || moves;
  static constexpr int width = map_width(variant), items = map_items(variant), elements = width * items;

  using Arguments = MapArguments<inputs, variant>;
  static constexpr const char* name = casts ? "cast" : moves ? "copy" : "map";
  static constexpr int max_threads = block_size;

  using Values = Pack<C, elements>;
  using Places = Pack<uint32_t, items>;
  /// Items as they were in memory, each at the start of its slot.
  using Slot = Bits<sizeof(C) * width>;
  using Loaded = Pack<Slot, items>;

  /// Items past the end are given the last one's place, so that loading needs no test.
  WICK_DEVICE static Pack<Places, inputs + 1> locate(const Arguments& args, uint32_t first) {
    Places index;
    WICK_UNROLL
    for (int item = 0; item < items; ++item) index.at[item] = lesser(first + item * block_size, args.count - 1);
    Pack<Places, inputs + 1> places{};
    const auto move = [&](int item, int dim, uint32_t steps) {
      WICK_UNROLL
      for (int i = 0; i <= inputs; ++i) places.at[i].at[item] += steps * args.walk.strides[dim][i];
    };
    const int outermost = args.walk.rank - 1;
    WICK_NO_UNROLL
    for (int dim = 0; dim < outermost; ++dim) {
      WICK_UNROLL
      for (int item = 0; item < items; ++item) {
        const uint32_t outer = args.walk.sizes[dim].divide(index.at[item]);
        move(item, dim, index.at[item] - outer * args.walk.sizes[dim].value);
        index.at[item] = outer;
      }
    }
    WICK_UNROLL
    for (int item = 0; item < items; ++item) move(item, outermost, index.at[item]);
    return places;
  }

  template <class T, int Width>
  WICK_DEVICE static Loaded load_items(uint64_t address, const Places& places) {
    Loaded loaded;
    WICK_UNROLL
    for (int item = 0; item < items; ++item) {
      const T* from = reinterpret_cast<const T*>(address) + places.at[item];
      if constexpr (sizeof(T) > sizeof(C)) {
        const Pack<T, Width> pack = load<Width>(from);
        Pack<C, width> narrowed{};
        WICK_UNROLL
        for (int i = 0; i < Width; ++i) narrowed.at[i] = static_cast<C>(pack.at[i]);
        loaded.at[item] = bits_as<Slot>(narrowed);
      } else if constexpr (sizeof(T) * Width == sizeof(Slot)) {
        loaded.at[item] = load_bits<Width>(from);
      } else if constexpr (width == 1) {
        loaded.at[item] = load_bits<Width>(from);
      } else {
        const uint64_t bits = load_bits<Width>(from);
        loaded.at[item] = {{static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32)}};
      }
    }
    return loaded;
  }

  template <int Width>
  WICK_DEVICE static Loaded load_by_size(uint64_t address, uint32_t item_bytes, const Places& places) {
    if (item_bytes == 4) return load_items<uint32_t, Width>(address, places);
    if (item_bytes == 2) return load_items<uint16_t, Width>(address, places);
    if constexpr (wide || (floats && !casts)) {
      if (item_bytes == 8) return load_items<int64_t, Width>(address, places);
    }
    return load_items<uint8_t, Width>(address, places);
  }

  WICK_DEVICE static bool repeats(const Arguments& args, int input) { return args.walk.strides[0][input + 1] == 0; }

  WICK_DEVICE static Loaded fetch(const Arguments& args, int input, const Places& places) {
    const uint64_t address = args.operands.inputs[input];
    const uint32_t item_bytes = args.operands.item_bytes[input];
    if (may_repeat && item_bytes == 0) return {};
    if constexpr (width > 1 && may_repeat) {
      if (repeats(args, input)) return load_by_size<1>(address, item_bytes, places);
    }
    return load_by_size<width>(address, item_bytes, places);
  }

  template <class T>
  WICK_DEVICE static Values widened(const Loaded& loaded) {
    Values values;
    WICK_UNROLL
    for (int i = 0; i < elements; ++i) {
      // NOLINTNEXTLINE(bugprone-sizeof-expression): a slot may be one element
      values.at[i] = convert<C>(bits_as<Pack<T, sizeof(Slot) / sizeof(T)>>(loaded.at[i / width]).at[i % width]);
    }
    return values;
  }

  WICK_DEVICE static Values decoded(DType dtype, const Loaded& loaded) {
    // A lone element was padded with zeros as it was loaded.
    if constexpr (moves) {
      if (width == 1) return widened<C>(loaded);
      if (dtype == DType::float16) return widened<uint16_t>(loaded);
    }
    if constexpr (floats) {
      if (dtype == DType::float32) return widened<float>(loaded);
      if (dtype == DType::bfloat16) return widened<BFloat16>(loaded);
      if (dtype == DType::float16) return widened<Float16>(loaded);
    }
    if constexpr (floats && wide) {
      if (dtype == DType::int64) return widened<int64_t>(loaded);
    }
    if (dtype == DType::int32) return widened<int32_t>(loaded);
    if constexpr (!floats && !moves) {
      if (dtype == DType::int8) return widened<int8_t>(loaded);
      if (dtype == DType::int16) return widened<int16_t>(loaded);
    }
    return dtype == DType::uint8 || dtype == DType::boolean ? widened<uint8_t>(loaded) : widened<C>(loaded);
  }

  WICK_DEVICE static Values operand(const Arguments& args, int input, const Loaded& loaded) {
    Values values;
    if (may_repeat && args.operands.item_bytes[input] == 0) {
      WICK_UNROLL
      for (C& value : values.at) value = bits_as<C>(static_cast<Bits<sizeof(C)>>(args.operands.inputs[input]));
      return values;
    }
    values = decoded(args.operands.dtypes[input], loaded);
    if (may_repeat && repeats(args, input)) {
      WICK_UNROLL
      for (int i = 0; i < elements; ++i) values.at[i] = values.at[i - i % width];
    }
    return values;
  }

  WICK_DEVICE static void rotate(Values& values) {
    const Values old = values;
    WICK_UNROLL
    for (int i = 0; i < elements; ++i) values.at[i] = old.at[(i + 1) % elements];
  }

  /// A costly op on 64 bits is long, so one copy of it takes the elements in turn. They stay in registers.
  template <class Op, class... In>
  WICK_DEVICE static Values in_turn(In... in) {
    Values results{};
    WICK_NO_UNROLL
    for (int turn = 0; turn < elements; ++turn) {
      results.at[0] = static_cast<C>(Op::value(in.at[0]...));
      (rotate(results), ..., rotate(in));
    }
    return results;
  }

  template <class Op>
  static constexpr bool takes_turns = wide && !casts && !moves && !contains<Op>(CheapOps{});

  /// Whether the op to run is this one, which has then been applied.
  template <class Op, class... In>
  WICK_DEVICE static bool apply(const MapOperands<inputs>& operands, Values& results, const In&... in) {
    if constexpr (!floats && Op::traits.dtypes == Domain::floats) {
      return false;
    } else {
      if constexpr (!casts && !moves) {
        constexpr MapOp own = map_op<Op>;
        if (operands.op != own) return false;
      }
      if constexpr (has_narrow_form<Op> && !wide) {
        if (operands.out_dtype != DType::float32) {
          WICK_UNROLL
          for (int i = 0; i < elements; ++i) results.at[i] = Narrow<Op>::value(in.at[i]...);
          return true;
        }
      }
      if constexpr (takes_turns<Op>) {
        results = in_turn<Op>(in...);
      } else {
        WICK_UNROLL
        for (int i = 0; i < elements; ++i) results.at[i] = static_cast<C>(Op::value(in.at[i]...));
      }
      return true;
    }
  }

  template <class... In>
  WICK_DEVICE static Values computed(const MapOperands<inputs>& operands, const In&... in) {
    Values results{};
    (void)(apply<Ops>(operands, results, in...) || ...);
    return results;
  }

  template <class T>
  WICK_DEVICE static void store_items(const Arguments& args, uint32_t first, const Places& places,
                                      const Values& values) {
    WICK_UNROLL
    for (int item = 0; item < items; ++item) {
      Pack<T, width> pack;
      WICK_UNROLL
      for (int i = 0; i < width; ++i) pack.at[i] = convert<T>(values.at[item * width + i]);
      if (first + item * block_size < args.count)
        store(reinterpret_cast<T*>(args.operands.out) + places.at[item], pack);
    }
  }

  WICK_DEVICE static void put(const Arguments& args, uint32_t first, const Places& places, const Values& values) {
    const DType dtype = args.operands.out_dtype;
    if constexpr (moves) {
      if (dtype == DType::float16) return store_items<uint16_t>(args, first, places, values);
    }
    if constexpr (floats || casts) {
      if (dtype == DType::float32) return store_items<float>(args, first, places, values);
      if (dtype == DType::bfloat16) return store_items<BFloat16>(args, first, places, values);
      if (dtype == DType::float16) return store_items<Float16>(args, first, places, values);
    }
    if constexpr (gives_booleans) {
      if (dtype == DType::boolean) return store_items<bool>(args, first, places, values);
    }
    if constexpr (!floats || casts) {
      if (dtype == DType::int32) return store_items<int32_t>(args, first, places, values);
      if (dtype == DType::uint8 || dtype == DType::int8) return store_items<uint8_t>(args, first, places, values);
    }
    if constexpr ((!floats && !moves) || casts) {
      if (dtype == DType::int16) return store_items<int16_t>(args, first, places, values);
    }
    if constexpr (casts || (wide && !floats)) {
      if (dtype == DType::int64) return store_items<int64_t>(args, first, places, values);
    }
    if constexpr (casts || (wide && floats)) store_items<double>(args, first, places, values);
  }

  template <int... Input>
  WICK_DEVICE static void run_on(const Arguments& args, std::integer_sequence<int, Input...>) {
    const uint32_t first = block_x() * (block_size * items) + thread_index();
    if (first >= args.count) return;
    const auto places = locate(args, first);
    const Loaded loaded[] = {fetch(args, Input, places.at[Input + 1])...};
    put(args, first, places.at[0], computed(args.operands, operand(args, Input, loaded[Input])...));
  }

  WICK_DEVICE static void run(const Arguments& args) { run_on(args, std::make_integer_sequence<int, inputs>{}); }
};

/// Only dtypes of up to four bytes have a `vector` kernel. Narrow integers are computed in a wider type, and wrap as
/// they are stored.
template <class... Ops>
const Kernel* list_kernel(DType dtype, Variant variant) {
  const bool vector = variant == Variant::vector;
  if constexpr (((Ops::traits.dtypes != Domain::floats) || ...)) {
    if (!is_floating_point(dtype)) {
      return vector ? &kernel<Map<int32_t, Variant::vector, Ops...>>()
                    : &kernel<Map<int64_t, Variant::strided, Ops...>>();
    }
  }
  if constexpr (((Ops::traits.dtypes == Domain::integers) || ...)) {
    return nullptr;
  } else {
    if (dtype == float64) return &kernel<Map<double, Variant::strided, Ops...>>();
    return vector ? &kernel<Map<float, Variant::vector, Ops...>>() : &kernel<Map<float, Variant::strided, Ops...>>();
  }
}

/// Null if `op` is not in the list.
template <class... Ops>
const Kernel* find_op(OpList<Ops...>, MapOp op, DType dtype, Variant variant) {
  return ((op == map_op<Ops>) || ...) ? list_kernel<Ops...>(dtype, variant) : nullptr;
}

template <class... Lists>
const Kernel* find_op_in(MapOp op, DType dtype, Variant variant) {
  const Kernel* found = nullptr;
  (void)(((found = find_op(Lists{}, op, dtype, variant)) != nullptr) || ...);
  return found;
}

}  // namespace wick::kernels::WICK_TARGET
