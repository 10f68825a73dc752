// Gathering and scattering. A thread moves one item.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

struct Take {
  static constexpr const char* name = "gather";
  template <class T>
  WICK_DEVICE static void move(T* listed, const T* indexed) {
    store(listed, indexed != nullptr ? load<1>(indexed) : Pack<T, 1>{});
  }
};

struct Put {
  static constexpr const char* name = "scatter";
  template <class T>
  WICK_DEVICE static void move(const T* listed, T* indexed) {
    if (indexed != nullptr) store(indexed, load<1>(listed));
  }
};

struct Accumulate {
  static constexpr const char* name = "scatter_add";
  template <class T>
  WICK_DEVICE static void move(const T* listed, T* indexed) {
    if (indexed == nullptr) return;
    if constexpr (std::is_same_v<T, bool>) {
      if (*listed) *indexed = true;
    } else {
      atomic_add(indexed, *listed);
    }
  }
};

/// For a bad index, `Action` gets a null place.
template <class Action, class T>
struct Indexed {
  using Arguments = IndexArguments;
  static constexpr const char* name = Action::name;
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() >= args.count) return;
    const auto offsets = args.walk.at(global_thread());
    const int64_t index = args.index[offsets.of[2]];
    T* indexed = nullptr;
    if (index >= 0 && index < args.size) {
      indexed = static_cast<T*>(args.indexed) + offsets.of[1] + index * args.stride;
    } else {
      report_bad_index(args.fault, args.op, index, args.size);
    }
    Action::move(static_cast<T*>(args.listed) + offsets.of[0], indexed);
  }
};

}  // namespace

const Kernel& gather_kernel(size_t item_bytes) {
  return with_bits<vector_bytes>(item_bytes, []<class T>() -> const Kernel& { return kernel<Indexed<Take, T>>(); });
}

const Kernel& scatter_kernel(size_t item_bytes) {
  return with_bits<vector_bytes>(item_bytes, []<class T>() -> const Kernel& { return kernel<Indexed<Put, T>>(); });
}

/// Other dtypes have no atomic addition, and go through scatter_sorted.cu.
const Kernel& scatter_add_kernel(DType dtype) {
  if (dtype == boolean) return kernel<Indexed<Accumulate, bool>>();
  if (dtype == int32) return kernel<Indexed<Accumulate, int32_t>>();
  if (dtype == int64) return kernel<Indexed<Accumulate, int64_t>>();
  return dtype == float32 ? kernel<Indexed<Accumulate, float>>() : kernel<Indexed<Accumulate, double>>();
}

}  // namespace wick::kernels::WICK_TARGET
