// Products of up to 16 rows with a 16-bit matrix, on tensor cores. They leave a thread little to do but load.
//
// A warp makes a tile of columns, and its loads go straight from memory into the operands of products. That works
// because the terms of a sum may come in any order, as long as both factors use the same one. In a step of 32 terms,
// thread t of each four takes terms 8t to 8t + 7. Those are one vector of `a`, and of `b` too if it runs along k.
// Otherwise the thread loads eight lines of `b`, and transposes the square that they make.

#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/gemv.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <class T, bool AlongK, int RowGroups>
struct TensorGemv {
  using Arguments = GemvArguments;
  static constexpr const char* name = "gemv_tensor";
  static constexpr int max_threads = block_size;
  static constexpr int min_blocks = 2;  ///< So the next kernel's block can start beside this one's.

#ifndef WICK_TENSOR_CORES
  WICK_DEVICE static void run(const Arguments& /*args*/) {}
#else
  static constexpr int width = width_of(Variant::vector, sizeof(T)), step_terms = 4 * width;
  static constexpr int columns = tensor_gemv_columns(AlongK), own_columns = columns / 8;
  static constexpr int depth = tensor_gemv_depth(AlongK, RowGroups), steps = depth / step_terms;
  static constexpr int pitch = tensor_gemv_pitch(AlongK);

  using Vector = Bits<vector_bytes>;
  /// For each group of rows and each of the thread's columns, the sums of two neighbouring rows.
  using Sums = Pack<float, RowGroups * own_columns * 2>;

  /// Which of the warp's eight fours this thread is in, and which of that four it is.
  WICK_DEVICE static uint32_t four() { return thread_index() % warp_size / 4; }
  WICK_DEVICE static uint32_t member() { return thread_index() % 4; }

  WICK_DEVICE static void prepare(const Arguments& args) {
    const uint32_t first = (block_x() * blocks_y() + block_y()) * args.prefetch.lines_per_block;
    const uint32_t end = lesser(first + args.prefetch.lines_per_block, args.prefetch.lines);
    if (thread_index() % warp_size != 0) return;
    WICK_NO_UNROLL
    for (uint32_t line = first + thread_index() / warp_size; line < end; line += thread_count() / warp_size) {
      prefetch_run(static_cast<const T*>(args.b) + line * args.b_stride, args.prefetch.bytes_per_line);
    }
  }

  /// Two neighbouring terms of one of the thread's columns.
  WICK_DEVICE static uint32_t pair_of(const Vector* loaded, int column, int pair) {
    if constexpr (AlongK) {
      return loaded[column].at[pair];
    } else {
      const uint32_t low = loaded[2 * pair].at[column / 2], high = loaded[2 * pair + 1].at[column / 2];
      return column % 2 == 0 ? (low & 0xffff) | high << 16 : low >> 16 | (high & 0xffff0000);
    }
  }

  /// Rows and columns past the ends repeat the last, and are dropped later.
  WICK_DEVICE static Sums multiply(const Arguments& args) {
    const auto column = static_cast<uint32_t>(own_job(args.lanes)) * columns;
    const uint32_t warps = args.lanes.count() / warp_size, end = column < args.n ? args.k : 0;
    const uint32_t part = block_y() * warps + args.lanes.lane_of(thread_index()) / warp_size;
    const uint32_t start = part * depth + member() * width, stride = blocks_y() * warps * depth;
    const T *in_a[RowGroups], *in_b[AlongK ? own_columns : 1];
    WICK_UNROLL
    for (int group = 0; group < RowGroups; ++group) {
      in_a[group] = static_cast<const T*>(args.a) + lesser(8 * group + four(), args.m - 1) * args.a_stride + start;
    }
    WICK_UNROLL
    for (int i = 0; i < (AlongK ? own_columns : 1); ++i) {
      in_b[i] = static_cast<const T*>(args.b) +
                (AlongK ? lesser(column + 8 * i + four(), args.n - 1) * args.b_stride + start
                        : lesser(column + width * four(), args.n - width) + start * args.b_stride);
    }
    const int64_t b_k_stride = AlongK ? 1 : args.b_stride;
    Sums sums{};
    WICK_NO_UNROLL
    for (auto left_over = static_cast<int32_t>(end - part * depth); left_over > 0;
         left_over -= static_cast<int32_t>(stride)) {
      const int32_t own_left_over = left_over - static_cast<int32_t>(member() * width);
      Vector of_b[steps][own_columns] = {}, of_a[steps][RowGroups] = {};
      WICK_UNROLL
      for (int step = 0; step < steps; ++step) {
        const int ahead = step * step_terms;
        WICK_UNROLL
        for (int i = 0; i < own_columns; ++i) {
          const T* from = in_b[AlongK ? i : 0] + (AlongK ? ahead : ahead + i) * b_k_stride;
          load_once_if(ahead < own_left_over, of_b[step][i].at, from);
        }
        WICK_UNROLL
        for (int group = 0; group < RowGroups; ++group) {
          if (ahead < own_left_over) of_a[step][group] = load_bits<width>(in_a[group] + ahead);
        }
      }
      warp_barrier();  // Or the compiler moves the last loads behind the first product, which waits for memory.
      WICK_UNROLL
      for (const T*& at : in_a) at += stride;
      WICK_UNROLL
      for (const T*& at : in_b) at += stride * b_k_stride;
      WICK_UNROLL
      for (int i = 0; i < steps * own_columns; ++i) {
        const int step = i / own_columns, pair = i % 2 * 2, left = i % own_columns / 2 * 2;
        const uint32_t factor[] = {pair_of(of_b[step], left, pair), pair_of(of_b[step], left + 1, pair),
                                   pair_of(of_b[step], left, pair + 1), pair_of(of_b[step], left + 1, pair + 1)};
        WICK_UNROLL
        for (int group = 0; group < RowGroups; ++group) {
          warp_product<T>(sums.at + (group * own_columns + left) * 2, factor, of_a[step][group].at + pair);
        }
      }
    }
    return sums;
  }

  /// The sum of the first `count` of some numbers that are `distance` apart, all loaded at once.
  WICK_DEVICE static float sum_of(const float* parts, uint32_t count, uint32_t distance) {
    float total = 0;
    WICK_UNROLL
    for (uint32_t i = 0; i < tensor_gemv_parts; ++i) total += i < count ? parts[i * distance] : 0;
    return total;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    // A thread finishes some rows of one column. It asks for the bias first, so that the wait for it is hidden.
    const uint32_t own_column = thread_index() & ((1u << args.block_columns_log2) - 1);
    const uint32_t column = (block_x() << args.block_columns_log2) + own_column;
    const uint32_t results = column < args.n ? args.m << args.block_columns_log2 : 0;
    const T bias = results != 0 && args.bias != nullptr ? static_cast<const T*>(args.bias)[column] : T{};

    const Sums sums = multiply(args);
    // A row of a warp's results has the threads' first columns, then their second ones, and so on.
    auto* of_warps = static_cast<float*>(dynamic_shared());
    const uint32_t warp_area = args.m * pitch;
    WICK_UNROLL
    for (int i = 0; i < RowGroups * own_columns * 2; ++i) {
      const uint32_t row = i / (own_columns * 2) * 8 + 2 * member() + i % 2, place = i / 2 % own_columns * 8 + four();
      if (row < args.m) of_warps[thread_index() / warp_size * warp_area + row * pitch + place] = sums.at[i];
    }
    barrier();

    const uint32_t warps = args.lanes.count() / warp_size, in_tile = own_column % columns;
    const float* of_column =
        of_warps + own_column / columns * warps * warp_area + (AlongK ? in_tile : in_tile % 8 * 8 + in_tile / 8);
    const auto block_sum = [&](uint32_t row) { return sum_of(of_column + row * pitch, warps, warp_area); };
    const bool is_split = blocks_y() > 1;
    float* of_blocks = args.partials + (is_split ? block_x() * blocks_y() * (args.m << args.block_columns_log2) : 0);
    if (is_split) {
      WICK_NO_UNROLL
      for (uint32_t i = thread_index(); i < results; i += thread_count()) {
        of_blocks[block_y() * results + i] = block_sum(i >> args.block_columns_log2);
      }
      if (!is_last_block(args.counters + block_x(), blocks_y())) return;
    }
    WICK_NO_UNROLL
    for (uint32_t i = thread_index(); i < results; i += thread_count()) {
      const uint32_t row = i >> args.block_columns_log2;
      const float total = is_split ? sum_of(of_blocks + i, blocks_y(), results) : block_sum(row);
      store_result<T>(args, row, column, total + widen(bias));
    }
  }
#endif
};

template <class T, bool AlongK>
const Kernel& lookup(int row_groups) {
  return row_groups == 1 ? kernel<TensorGemv<T, AlongK, 1>>() : kernel<TensorGemv<T, AlongK, 2>>();
}

}  // namespace

const Kernel& tensor_gemv_kernel(DType dtype, bool b_along_k, int row_groups) {
  if (dtype == float16) return b_along_k ? lookup<Float16, true>(row_groups) : lookup<Float16, false>(row_groups);
  return b_along_k ? lookup<BFloat16, true>(row_groups) : lookup<BFloat16, false>(row_groups);
}

}  // namespace wick::kernels::WICK_TARGET
