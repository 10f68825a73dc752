// Copies too small to be worth the copy engine's latency.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/copy_many.h"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A thread moves one unit. The first few also move one of the bytes left over.
struct CopySmall {
  using Arguments = CopySmallArguments;
  static constexpr const char* name = "copy_small";
  static constexpr int max_threads = block_size;

  template <int Unit>
  WICK_DEVICE static void move(const Arguments& args) {
    const auto thread = static_cast<uint32_t>(global_thread());
    const uint32_t whole = args.bytes / Unit * Unit;
    if (thread * Unit < whole) store(args.to + thread * Unit, load<Unit>(args.from + thread * Unit));
    if (whole + thread < args.bytes) args.to[whole + thread] = args.from[whole + thread];
  }

  WICK_DEVICE static void run(const Arguments& args) {
    args.unit == vector_bytes ? move<vector_bytes>(args) : args.unit == 4 ? move<4>(args) : move<1>(args);
    if (args.landed == nullptr) return;
    barrier();
    if (thread_index() != 0) return;
    fence_to_host();
    *static_cast<volatile uint32_t*>(args.landed) = 1;
  }
};

/// Row y of the grid makes copy y, and the first block also stores the words.
struct CopyMany {
  using Arguments = CopyManyArguments;
  static constexpr const char* name = "copy_many";
  static constexpr int max_threads = block_size;

  template <int Unit>
  WICK_DEVICE static void move(const ByteCopy& copy) {
    const uint64_t whole = copy.bytes / Unit * Unit;
    for (uint64_t at = global_thread() * Unit; at < whole; at += global_threads() * Unit) {
      store(copy.to + at, load<Unit>(copy.from + at));
    }
    if (const uint64_t at = whole + global_thread(); at < copy.bytes) copy.to[at] = copy.from[at];
  }

  WICK_DEVICE static void run(const Arguments& args) {
    if (block_y() == 0 && global_thread() < args.word_count) args.words_to[thread_index()] = args.words[thread_index()];
    const ByteCopy& copy = args.copies[block_y()];
    const auto fits = [&](size_t unit) { return is_aligned(copy.to, unit) && is_aligned(copy.from, unit); };
    fits(vector_bytes) ? move<vector_bytes>(copy) : fits(4) ? move<4>(copy) : move<1>(copy);
  }
};

}  // namespace

const Kernel& copy_small_kernel() { return kernel<CopySmall>(); }
const Kernel& copy_many_kernel() { return kernel<CopyMany>(); }

}  // namespace wick::kernels::WICK_TARGET
