// Filling contiguous memory, for every dtype.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A thread takes one aligned vector, counted from the boundary at or before `out`. Elements are aligned to their own
/// size, so the address alone says which byte of the pattern belongs there.
struct Fill {
  using Arguments = FillArguments;
  static constexpr const char* name = "fill";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t begin = reinterpret_cast<uintptr_t>(args.out) % vector_bytes;
    const uint64_t end = begin + args.bytes;
    const uint64_t first = global_thread() * vector_bytes;
    if (first >= begin && first + vector_bytes <= end) {
      store<2>(reinterpret_cast<uint64_t*>(args.out + (first - begin)), {{args.pattern, args.pattern}});
      return;
    }
    WICK_NO_UNROLL
    for (uint64_t at = first < begin ? begin : first; at < lesser(first + vector_bytes, end); ++at) {
      args.out[at - begin] = static_cast<std::byte>(args.pattern >> at % 8 * 8 & 0xff);
    }
  }
};

}  // namespace

const Kernel& fill_kernel() { return kernel<Fill>(); }

}  // namespace wick::kernels::WICK_TARGET
