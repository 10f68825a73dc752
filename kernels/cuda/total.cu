// The sum of a whole float32 tensor, apart from the other reductions so that it loads and starts quickly.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/reduce.h"
#include "kernels/maths.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// The grid strides over the vectors. A thread adds one batch in float, and keeps a long sum of its batches.
struct Total {
  using Arguments = TotalArguments;
  static constexpr const char* name = "total";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t vectors = args.count / 4;
    FloatSum sum{};
    WICK_NO_UNROLL
    for (uint64_t first = uint64_t{block_x()} * (block_size * reduce_batch) + thread_index(); first < vectors;
         first += global_threads() * reduce_batch) {
      Pack<float, 4> packs[reduce_batch] = {};
      WICK_UNROLL
      for (int i = 0; i < reduce_batch; ++i) {
        if (first + i * block_size < vectors) packs[i] = load<4>(args.in + (first + i * block_size) * 4);
      }
      float batch = 0;
      WICK_UNROLL
      for (int i = 0; i < reduce_batch * 4; ++i) batch = multiply_add(packs[i / 4].at[i % 4], args.scale, batch);
      sum += FloatSum::of(batch);
    }
    if (global_thread() < args.count % 4) sum += FloatSum::of(args.in[vectors * 4 + global_thread()] * args.scale);
    if (combine_grid<max_threads>(sum, args.partials, args.counter, Plus{})) *args.out = args.divisor.divide(sum);
  }
};

}  // namespace

const Kernel& total_kernel() { return kernel<Total>(); }

}  // namespace wick::kernels::WICK_TARGET
