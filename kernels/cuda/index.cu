// Gathering and scattering. A thread moves a few items of one row.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/scatter.h"

namespace wick::kernels::WICK_TARGET {
namespace {

// An action reads all of a thread's items before it writes any. For a bad index it gets a null place.

struct Take {
  static constexpr const char* name = "gather";
  template <class T>
  WICK_DEVICE static T read(const T* /*listed*/, const T* indexed) {
    return indexed != nullptr ? load<1>(indexed).at[0] : T{};
  }
  template <class T>
  WICK_DEVICE static void write(T* listed, T* /*indexed*/, T item, ScatterOp /*op*/) {
    store(listed, Pack<T, 1>{item});
  }
};

struct Put {
  static constexpr const char* name = "scatter";
  template <class T>
  WICK_DEVICE static T read(const T* listed, const T* /*indexed*/) {
    return load<1>(listed).at[0];
  }
  template <class T>
  WICK_DEVICE static void write(T* /*listed*/, T* indexed, T item, ScatterOp /*op*/) {
    if (indexed != nullptr) store(indexed, Pack<T, 1>{item});
  }
};

struct Accumulate : Put {
  static constexpr const char* name = "scatter_add";
  template <class T>
  WICK_DEVICE static void write(T* /*listed*/, T* indexed, T item, ScatterOp op) {
    if (indexed == nullptr) return;
    if constexpr (std::is_same_v<T, bool>) {
      if (item == (op == ScatterOp::add || op == ScatterOp::max)) *indexed = item;
    } else if (op == ScatterOp::add) {
      atomic_add(indexed, item);
    } else {
      // Most items leave an extreme as it is, and then no atomic is needed.
      using Word = Bits<sizeof(T)>;
      auto* place = reinterpret_cast<Word*>(indexed);
      for (Word seen = *static_cast<volatile Word*>(place);;) {
        const Word expected = seen, wanted = bits_as<Word>(scatter_merged(op, bits_as<T>(seen), item));
        if (wanted == expected) return;
        seen = atomic_compare_exchange(place, expected, wanted);
        if (seen == expected) return;
      }
    }
  }
};

/// Atomics on one place take turns. So where a warp's lanes name their places in runs, each run first adds up its
/// items, and leaves the place to its first lane. All threads of the warp call it.
template <class T>
WICK_DEVICE void add_up_runs(T*& place, T& item) {
  uint32_t run = 1;
  WICK_NO_UNROLL
  for (; run < warp_size && ballot(shuffle_xor(place, run) != place) == 0; run *= 2) item += shuffle_xor(item, run);
  if ((thread_index() & (run - 1)) != 0) place = nullptr;
}

template <class Action, class T>
struct Indexed {
  using Arguments = IndexArguments;
  static constexpr const char* name = Action::name;
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    constexpr bool can_add = std::is_same_v<Action, Accumulate> && !std::is_same_v<T, bool>;
    const bool adds_runs = can_add && args.merge == ScatterOp::add && args.walk.strides[0][1] == 0 &&
                           args.row_length >= index_items * warp_size;
    const bool is_active = global_thread() < args.count;
    if (!is_active && !adds_runs) return;
    const auto first = args.walk.at(global_thread());
    const auto offset = [&](int operand, int i) {
      return static_cast<int64_t>(first.of[operand] + i * (args.row_threads * args.walk.strides[0][operand]));
    };
    const auto is_in_row = [&](int i) { return is_active && first.of[3] + i * args.row_threads < args.row_length; };

    int64_t indices[index_items];
    WICK_UNROLL
    for (int i = 0; i < index_items; ++i) indices[i] = is_in_row(i) ? args.index[offset(2, i)] : 0;
    T* places[index_items] = {};
    T items[index_items] = {};
    int64_t bad_index = 0;
    bool any_bad = false;
    WICK_UNROLL
    for (int i = 0; i < index_items; ++i) {
      if (!is_in_row(i)) continue;
      const int64_t index = args.wraps && indices[i] < 0 ? indices[i] + args.size : indices[i];
      if (static_cast<uint64_t>(index) < static_cast<uint64_t>(args.size)) {
        places[i] = static_cast<T*>(args.indexed) + offset(1, i) + index * args.stride;
      } else {
        any_bad = true, bad_index = indices[i];
      }
      items[i] = Action::read(static_cast<T*>(args.listed) + offset(0, i), places[i]);
    }
    WICK_UNROLL
    for (int i = 0; i < index_items; ++i) {
      if constexpr (can_add) {
        if (adds_runs) add_up_runs(places[i], items[i]);
      }
      if (is_in_row(i)) Action::write(static_cast<T*>(args.listed) + offset(0, i), places[i], items[i], args.merge);
    }
    if (any_bad) report_bad_index(args.fault, args.op, bad_index, args.size);
  }
};

}  // namespace

const Kernel& gather_kernel(size_t item_bytes) {
  return with_bits<vector_bytes>(item_bytes, []<class T>() -> const Kernel& { return kernel<Indexed<Take, T>>(); });
}

const Kernel& scatter_kernel(size_t item_bytes) {
  return with_bits<vector_bytes>(item_bytes, []<class T>() -> const Kernel& { return kernel<Indexed<Put, T>>(); });
}

/// Other dtypes have no atomics, and go through scatter_sorted.cu.
const Kernel& scatter_add_kernel(DType dtype) {
  if (dtype == boolean) return kernel<Indexed<Accumulate, bool>>();
  if (dtype == int32) return kernel<Indexed<Accumulate, int32_t>>();
  if (dtype == int64) return kernel<Indexed<Accumulate, int64_t>>();
  return dtype == float32 ? kernel<Indexed<Accumulate, float>>() : kernel<Indexed<Accumulate, double>>();
}

}  // namespace wick::kernels::WICK_TARGET
