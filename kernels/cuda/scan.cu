// Running sums.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/reduce.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A thread runs along one segment of one column. Neighbouring threads take neighbouring columns.
template <class T>
struct Scan {
  using Arguments = ScanArguments;
  static constexpr const char* name = "scan";
  static constexpr int max_threads = block_size;
  using Sum = std::conditional_t<is_float<T>, double, uint64_t>;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = global_thread(), inner = args.inner.value;
    if (job >= args.jobs) return;
    const uint64_t line = args.inner.divide(job), outer = args.segments.divide(line);
    const uint64_t first = (line - outer * args.segments.value) * args.segment_length;
    const uint64_t count = lesser(args.segment_length, args.length - first);
    const T* in = static_cast<const T*>(args.in);
    T* out = static_cast<T*>(args.out);
    Sum* totals = static_cast<Sum*>(args.totals);

    Sum sum = out != nullptr && first > 0 ? totals[job - inner] : 0;
    uint64_t offset = (outer * args.length + first) * inner + (job - line * inner);
    WICK_NO_UNROLL
    for (uint64_t done = 0; done < count; done += reduce_batch, offset += reduce_batch * inner) {
      T values[reduce_batch];
      WICK_UNROLL
      for (int i = 0; i < reduce_batch; ++i) values[i] = done + i < count ? in[offset + i * inner] : T{};
      WICK_UNROLL
      for (int i = 0; i < reduce_batch; ++i) {
        sum += convert<Sum>(values[i]);
        if (out != nullptr && done + i < count) out[offset + i * inner] = convert<T>(sum);
      }
    }
    if (out == nullptr) totals[job] = sum;
  }
};

}  // namespace

const Kernel& scan_kernel(DType dtype) {
  if (dtype == int64) return kernel<Scan<uint64_t>>();
  return *with_float(dtype, []<class T>() { return &kernel<Scan<T>>(); });
}

}  // namespace wick::kernels::WICK_TARGET
