// Products of a few rows with a matrix, as in generating text.

#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A job is the columns that one load of `b` touches: one if the load runs along k, and else `Width`.
template <class T, bool AlongK, int Width, int Rows>
struct Gemv {
  using Arguments = GemvArguments;
  static constexpr const char* name = "gemv";
  static constexpr int max_threads = gemv_threads;
  static constexpr int columns = AlongK ? 1 : Width, depth = AlongK ? Width : 1;
  static constexpr int job_results = Rows * columns;
  static constexpr int min_blocks = Rows == 1 ? 2 : 1;  ///< Left to itself, the compiler saves registers by waiting.

  WICK_DEVICE static const T* source(const Arguments& args, uint64_t column, uint64_t k) {
    return static_cast<const T*>(args.b) + (AlongK ? column * args.b_stride + k : k * args.b_stride + column);
  }
  WICK_DEVICE static uint32_t first_k(const Arguments& args) { return args.lanes.lane_of(thread_index()) * depth; }

  WICK_DEVICE static void prepare(const Arguments& args) {
    const uint64_t column = own_job(args.lanes) * columns;
    if (!args.prefetches || column >= args.n) return;
    WICK_NO_UNROLL
    for (uint32_t k = first_k(args); k < args.k; k += args.lanes.count() * depth) prefetch(source(args, column, k));
  }

  WICK_DEVICE static Pack<float, job_results> multiply(const Arguments& args) {
    const uint64_t column = own_job(args.lanes) * columns;
    const uint32_t step = args.lanes.count() * depth, end = column < args.n ? args.k : 0;
    const T* b_at = source(args, column, first_k(args));
    const T* a_at = static_cast<const T*>(args.a) + first_k(args) * args.a_k_stride;
    const int64_t b_step = AlongK ? step : step * args.b_stride, a_step = step * args.a_k_stride;
    Pack<float, job_results> sums{};
    WICK_NO_UNROLL
    for (uint32_t k = first_k(args); k < end;) {
      Bits<sizeof(T) * Width> b[gemv_batch] = {};
      Bits<sizeof(T) * depth> a[gemv_batch][Rows] = {};
      WICK_UNROLL
      for (int i = 0; i < gemv_batch; ++i, k += step, a_at += a_step, b_at += b_step) {
        if (k < end) b[i] = load_bits<Width>(b_at);
        WICK_UNROLL
        for (int row = 0; row < Rows; ++row) {
          const int64_t down = Rows == 1 ? 0 : lesser(block_y() * Rows + row, args.m - 1) * args.a_stride;
          if (k < end) a[i][row] = load_bits<depth>(a_at + down);
        }
      }
      WICK_UNROLL
      for (int i = 0; i < gemv_batch * Rows; ++i) {
        const auto left = bits_as<Pack<T, depth>>(a[i / Rows][i % Rows]);
        const auto right = bits_as<Pack<T, Width>>(b[i / Rows]);
        WICK_UNROLL
        for (int j = 0; j < Width; ++j) {
          float& sum = sums.at[i % Rows * columns + j % columns];
          sum = multiply_add(widen(left.at[j % depth]), widen(right.at[j]), sum);
        }
      }
    }
    return sums;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    // The thread that finishes a result asks for its bias first, so that the wait for it is hidden.
    const Lanes lanes = args.lanes;
    const uint32_t block_columns = (thread_count() >> lanes.count_log2) * columns;
    const uint32_t own_column = thread_index() / Rows, row = block_y() * Rows + thread_index() % Rows;
    const uint64_t column = uint64_t{block_x()} * block_columns + own_column;
    const bool finishes = own_column < block_columns && column < args.n && row < args.m;
    const T bias = finishes && args.bias != nullptr ? static_cast<const T*>(args.bias)[column] : T{};

    Pack<float, job_results> sums = multiply(args);
    WICK_NO_UNROLL
    for (uint32_t distance = lanes.stride(); distance < warp_size; distance *= 2) {
      sums = Plus{}(sums, shuffle_xor(sums, distance));
    }
    // Along k, a job has whole warps. Otherwise every warp has lanes of every job.
    constexpr int most_jobs = AlongK ? 1 : gemv_most_jobs(Width);
    float* of_warps = shared_array<float, max_threads / warp_size * most_jobs * job_results>();
    const uint32_t lane = thread_index() % warp_size, slot = thread_index() / warp_size * lanes.stride() + lane;
    if (lane < lanes.stride()) {
      WICK_UNROLL
      for (int i = 0; i < job_results; ++i)
        of_warps[slot * job_results + i % columns * Rows + i / columns] = sums.at[i];
    }
    barrier();
    if (!finishes) return;
    const uint32_t parts = (AlongK ? lanes.count() : thread_count()) / warp_size;
    const float* part = of_warps + own_column * (AlongK ? parts : 1) * Rows + thread_index() % Rows;
    float total = 0;
    WICK_UNROLL
    for (uint32_t i = 0; i < (AlongK ? block_size : max_threads) / warp_size; ++i) {
      const float value = part[i * lanes.stride() * job_results];
      total += i < parts ? value : 0;
    }
    store_result<T>(args, row, column, total + widen(bias));
  }
};

template <class T, bool AlongK>
const Kernel& lookup(Variant loads, bool one_row) {
  constexpr int width = width_of(Variant::vector, sizeof(T));
  if (loads == Variant::strided) return kernel<Gemv<T, AlongK, 1, gemv_rows>>();
  return one_row ? kernel<Gemv<T, AlongK, width, 1>>() : kernel<Gemv<T, AlongK, width, gemv_rows>>();
}

const Kernel& gemv_kernel(DType dtype, bool b_along_k, Variant loads, bool one_row) {
  return with_float(dtype, [&]<class Element>() -> const Kernel& {
    using T = std::conditional_t<sizeof(Element) == 8, float, Element>;
    return b_along_k ? lookup<T, true>(loads, one_row) : lookup<T, false>(loads, one_row);
  });
}

}  // namespace

const GemvKernels& gemv_kernels() {
  static constexpr GemvKernels lookups{.product = gemv_kernel, .on_tensor_cores = tensor_gemv_kernel};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
