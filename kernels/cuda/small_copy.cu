// Copies too small to be worth the copy engine's latency.

#include "kernels/cuda/block.cuh"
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
    if (args.unit == vector_bytes) return move<vector_bytes>(args);
    if (args.unit == 4) return move<4>(args);
    move<1>(args);
  }
};

/// A thread writes one byte.
struct WriteSmall {
  using Arguments = WriteSmallArguments;
  static constexpr const char* name = "write_small";
  static constexpr int max_threads = sizeof(Arguments::words);

  WICK_DEVICE static void run(const Arguments& args) {
    const uint32_t at = thread_index();
    if (at < args.bytes) args.to[at] = static_cast<std::byte>(args.words[at / 4] >> at % 4 * 8 & 0xff);
  }
};

}  // namespace

const Kernel& copy_small_kernel() { return kernel<CopySmall>(); }
const Kernel& write_small_kernel() { return kernel<WriteSmall>(); }

}  // namespace wick::kernels::WICK_TARGET
