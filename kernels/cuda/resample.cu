// Resizing by a filter. The weights are made on the GPU too, so that nothing is uploaded.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/resample.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A thread fills one row of the matrix.
template <class T>
struct Weigh {
  using Arguments = ResampleArguments;
  static constexpr const char* name = "resample_weights";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t row = global_thread();
    if (row >= static_cast<uint64_t>(args.axis.rows())) return;
    auto* weights = static_cast<ResampleWeight<T>*>(args.weights) + row * args.width;
    args.spans[row] = args.axis.fill_row(static_cast<int32_t>(row), weights);
  }
};

/// A thread writes one element.
template <class T>
struct Mix {
  using Arguments = ResampleArguments;
  static constexpr const char* name = "resample";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t i = global_thread();
    if (i >= args.count) return;
    const uint64_t inner = args.inner.value, line = args.inner.divide(i), outer = args.rows.divide(line);
    const uint64_t row = line - outer * args.rows.value;
    const Interval span = args.spans[row];
    const auto* weights = static_cast<const ResampleWeight<T>*>(args.weights) + row * args.width;
    const T* in = static_cast<const T*>(args.in) + (outer * args.length + span.first) * inner + (i - line * inner);
    ResampleWeight<T> sum = 0;
    for (int32_t tap = 0; tap < span.end - span.first; ++tap) sum += in[tap * inner] * weights[tap];
    static_cast<T*>(args.out)[i] = static_cast<T>(resampled<T>(sum));
  }
};

template <template <class> class Body>
const Kernel& lookup(DType dtype) {
  return dtype == uint8 ? kernel<Body<uint8_t>>() : dtype == float32 ? kernel<Body<float>>() : kernel<Body<double>>();
}

}  // namespace

const ResampleKernels& resample_kernels() {
  static constexpr ResampleKernels lookups{.weigh = lookup<Weigh>, .mix = lookup<Mix>};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
