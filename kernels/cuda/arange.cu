// Evenly spaced values.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A thread writes one element.
template <class T>
struct Arange {
  using Arguments = ArangeArguments;
  static constexpr const char* name = "arange";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t i = global_thread();
    if (i >= args.count) return;
    T* out = static_cast<T*>(args.out);
    if (args.integers) {
      out[i] = convert<T>(static_cast<int64_t>(args.start + i * args.step));
    } else {
      out[i] =
          convert<T>(bits_as<double>(args.start) + rounded_product(static_cast<double>(i), bits_as<double>(args.step)));
    }
  }
};

}  // namespace

const Kernel& arange_kernel(DType dtype) {
  return *with_element(dtype, []<class T>() { return &kernel<Arange<T>>(); });
}

}  // namespace wick::kernels::WICK_TARGET
