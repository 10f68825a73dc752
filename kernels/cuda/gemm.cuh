#pragma once

// Matrix products, tuned for the latency of small ones.
//
// Tiles are small, so that even a batch of 128 fills the GPU. Each warp computes the whole of its block's tile over its
// own slices of k, through its own part of shared memory, so warps never wait for each other until they add up their
// results at the end.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/narrow_gelu.cuh"

namespace wick::kernels::WICK_TARGET {

/// What products of `T` are summed in. Integers are unsigned, and so wrap.
template <class T>
using GemmSum = std::conditional_t<is_float<T>, Compute<T>, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>>;

/// A warp's `Extent` by `gemm_slice` piece of one operand, on its way from global to shared memory. Each thread holds
/// quads of elements that are neighbours along k, or else along the extent.
///
/// In shared memory it is one line per k, with the two base-4 digits of k swapped. Both operands agree on that order,
/// and it lets quads along k be stored with no bank conflict.
template <class T, Variant loads, bool AlongK, int Extent>
struct GemmSlice {
  static constexpr int quads = Extent * gemm_slice / 4 / warp_size;
  static constexpr int pitch = Extent + gemm_padding;
  static_assert(gemm_slice == 16 && (AlongK || loads == Variant::vector));

  Pack<T, 4> held[quads];

  WICK_DEVICE static int number(int quad) { return quad * warp_size + static_cast<int>(thread_index() % warp_size); }
  WICK_DEVICE static int place_of(int quad) { return AlongK ? number(quad) / 4 : number(quad) % (Extent / 4) * 4; }
  WICK_DEVICE static int line_of(int quad) { return AlongK ? number(quad) % 4 : number(quad) / (Extent / 4); }

  /// Only `extent` by `depth` elements exist; the rest count as 0.
  WICK_DEVICE void fetch(const T* corner, const GemmOperand& operand, int extent, int depth) {
    constexpr bool vector = loads == Variant::vector;
    const int64_t stride = vector && !AlongK ? 1 : operand.stride, k_stride = vector && AlongK ? 1 : operand.k_stride;
    WICK_UNROLL
    for (int quad = 0; quad < quads; ++quad) {
      const int place = place_of(quad), k = line_of(quad) % 4 * 4 + line_of(quad) / 4;
      const T* from = corner + place * stride + k * k_stride;
      held[quad] = {};
      if constexpr (vector) {
        if (place < extent && k < depth) held[quad] = load<4>(from);
      } else {
        WICK_UNROLL
        for (int i = 0; i < 4; ++i) {
          if (place < extent && k + i < depth) held[quad].at[i] = from[i * k_stride];
        }
      }
    }
  }

  WICK_DEVICE void stage(GemmSum<T>* lines) const {
    WICK_UNROLL
    for (int quad = 0; quad < quads; ++quad) {
      GemmSum<T>* to = lines + line_of(quad) * pitch + place_of(quad);
      if constexpr (AlongK) {
        WICK_UNROLL
        for (int i = 0; i < 4; ++i) to[i * 4 * pitch] = convert<GemmSum<T>>(held[quad].at[i]);
      } else {
        store(to, held[quad]);
      }
    }
  }
};

template <class T, Variant loads, bool AAlongK, bool BAlongK, bool Wide>
struct Gemm {
  using Arguments = GemmArguments;
  static constexpr const char* name = "gemm";
  static constexpr int max_threads = block_size;

  using Sum = GemmSum<T>;
  static constexpr int rows = gemm_tile_rows, columns = gemm_tile_columns(Wide);
  static constexpr int results = gemm_results(Wide), warp_area = gemm_warp_area(Wide);
  using ASlice = GemmSlice<T, loads, AAlongK, rows>;
  using BSlice = GemmSlice<T, loads, BAlongK, columns>;
  static_assert(rows == warp_size && results <= warp_area);
  /// A thread computes four rows of this many quads, 16 columns apart.
  static constexpr int quads = columns / 16;
  /// Slices on their way while one is multiplied. A narrow tile's arithmetic alone is too short to hide a load.
  static constexpr int prefetch = loads == Variant::vector && !Wide ? 2 : 1;

  struct Tile {
    int64_t entry, row, column;
    int height, width;
    bool sums_rows;
  };

  WICK_DEVICE static Tile own_tile(const Arguments& args) {
    const uint32_t band = args.column_tiles.divide(block_x()), entry = args.row_tiles.divide(band);
    const int64_t row = int64_t{band - entry * args.row_tiles.value} * rows;
    const int64_t column = int64_t{block_x() - band * args.column_tiles.value} * columns;
    return {entry,
            row,
            column,
            static_cast<int>(lesser<int64_t>(args.m - row, rows)),
            static_cast<int>(lesser<int64_t>(args.n - column, columns)),
            args.row_sums != nullptr && column == 0};
  }

  WICK_DEVICE static uint32_t own_row() { return thread_index() % warp_size / 4 * 4; }
  WICK_DEVICE static uint32_t own_column() { return thread_index() % 4 * 4; }

  WICK_DEVICE static void multiply(const Sum* a_lines, const Sum* b_lines, Pack<Sum, 4> (&sums)[4][quads]) {
    WICK_UNROLL
    for (int line = 0; line < gemm_slice; ++line) {
      const auto a = load<4>(a_lines + line * ASlice::pitch + own_row());
      WICK_UNROLL
      for (int quad = 0; quad < quads; ++quad) {
        const auto b = load<4>(b_lines + line * BSlice::pitch + quad * 16 + own_column());
        WICK_UNROLL
        for (int i = 0; i < 16; ++i) {
          Sum& sum = sums[i / 4][quad].at[i % 4];
          sum = multiply_add<Sum>(a.at[i / 4], b.at[i % 4], sum);
        }
      }
    }
  }

  /// Leaves this warp's share of the block's results in `area`.
  WICK_DEVICE static void run_warp(const Arguments& args, const Tile& tile, Sum* area) {
    const T* a = static_cast<const T*>(args.a.data) + tile.entry * args.a.batch_stride + tile.row * args.a.stride;
    const T* b = static_cast<const T*>(args.b.data) + tile.entry * args.b.batch_stride + tile.column * args.b.stride;
    const uint32_t warps = thread_count() / warp_size, lane = thread_index() % warp_size;
    const int64_t step = blocks_y() * warps * gemm_slice;
    Sum* a_lines = area;
    Sum* b_lines = area + gemm_slice * ASlice::pitch;

    ASlice a_slices[prefetch];
    BSlice b_slices[prefetch];
    const auto fetch = [&](int slot, int64_t from) {
      if (from >= args.k) return;
      const auto depth = static_cast<int>(lesser<int64_t>(args.k - from, gemm_slice));
      a_slices[slot].fetch(a + from * args.a.k_stride, args.a, tile.height, depth);
      b_slices[slot].fetch(b + from * args.b.k_stride, args.b, tile.width, depth);
    };
    int64_t k = (block_y() * warps + thread_index() / warp_size) * gemm_slice;
    WICK_UNROLL
    for (int slot = 0; slot < prefetch; ++slot) fetch(slot, k + slot * step);

    Pack<Sum, 4> sums[4][quads] = {};
    Sum row_sum = 0;
    WICK_NO_UNROLL
    while (k < args.k) {
      WICK_UNROLL
      for (int slot = 0; slot < prefetch; ++slot, k += step) {
        if (k >= args.k) break;
        a_slices[slot].stage(a_lines);
        b_slices[slot].stage(b_lines);
        warp_barrier();
        fetch(slot, k + prefetch * step);
        multiply(a_lines, b_lines, sums);
        if (tile.sums_rows) {
          WICK_UNROLL
          for (int line = 0; line < gemm_slice; ++line) row_sum += a_lines[line * ASlice::pitch + lane];
        }
        warp_barrier();
      }
    }

    WICK_UNROLL
    for (int i = 0; i < 4 * quads; ++i)
      store(area + (own_row() + i % 4) * columns + i / 4 * 16 + own_column(), sums[i % 4][i / 4]);
    area[rows * columns + lane] = row_sum;
  }

  template <class Out>
  WICK_DEVICE static void put_as(void* array, int64_t index, Sum sum, bool accumulate) {
    Out& place = static_cast<Out*>(array)[index];
    place = convert<Out>(accumulate ? sum + convert<Sum>(place) : sum);
  }

  WICK_DEVICE static void put(const Arguments& args, void* array, int64_t index, Sum sum, bool accumulate) {
    if (is_half<T> && args.float32_out) return put_as<Sum>(array, index, sum, accumulate);
    put_as<T>(array, index, sum, accumulate);
  }

  WICK_DEVICE static void write(const Arguments& args, const Tile& tile, int result, Sum sum, Sum bias) {
    const int row = result / columns, column = result % columns, summed_row = result - rows * columns;
    if (row < tile.height && column < tile.width) {
      const int64_t index = (tile.entry * args.m + tile.row + row) * args.n + tile.column + column;
      if (args.addend.data == nullptr && args.activation == Activation::none) {
        return put(args, args.out, index, sum + bias, args.accumulate);
      }
      static_cast<T*>(args.out)[index] =
          after_epilogue<T>(sum + bias, args.addend, tile.row + row, tile.column + column, args.activation);
    } else if (tile.sums_rows && summed_row >= 0 && summed_row < tile.height) {
      put(args, args.row_sums, tile.row + summed_row, sum, false);
    }
  }

  /// Whether `write_quads` can do all that is asked for the tile, as it can for most layers.
  WICK_DEVICE static bool takes_quads(const Arguments& args) {
    return blocks_y() == 1 && args.n % 4 == 0 && is_aligned(args.out, 4 * sizeof(T)) && !args.accumulate &&
           args.addend.data == nullptr && (args.activation == Activation::none || args.activation == Activation::relu);
  }

  WICK_DEVICE static void write_quads(const Arguments& args, const Tile& tile, const Sum* areas, const Sum* biases) {
    const auto threads = static_cast<int>(thread_count());
    T* corner = static_cast<T*>(args.out) + (tile.entry * args.m + tile.row) * args.n + tile.column;
    WICK_NO_UNROLL
    for (int first = 4 * static_cast<int>(thread_index()); first < tile.height * columns; first += 4 * threads) {
      if (first % columns >= tile.width) continue;
      Pack<Sum, 4> sums = {};
      WICK_UNROLL
      for (int warp = 0; warp < max_threads / warp_size; ++warp) {
        if (warp * warp_size >= threads) continue;
        const auto part = load<4>(areas + warp * warp_area + first);
        WICK_UNROLL
        for (int i = 0; i < 4; ++i) sums.at[i] += part.at[i];
      }
      WICK_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Sum sum = sums.at[i] + biases[first % columns + i];
        sums.at[i] = args.activation == Activation::relu ? Relu::value(sum) : sum;
      }
      store(corner + first / columns * args.n + first % columns, sums);
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const Tile tile = own_tile(args);
    const auto thread = static_cast<int>(thread_index()), threads = static_cast<int>(thread_count());
    // A thread's results all lie in one column, so its bias can be on its way from the start.
    T bias{};
    if (args.bias != nullptr && thread % columns < tile.width)
      bias = static_cast<const T*>(args.bias)[tile.column + thread % columns];

    Sum* areas = static_cast<Sum*>(dynamic_shared());
    run_warp(args, tile, areas + thread / warp_size * warp_area);
    int written = 0;
    if constexpr (std::is_same_v<T, float>) {
      Sum* biases = shared_array<Sum, columns>();
      if (thread < columns) biases[thread] = bias;
      barrier();
      if (takes_quads(args)) {
        write_quads(args, tile, areas, biases);
        written = rows * columns;
      }
    } else {
      barrier();
    }

    const uint32_t splits = blocks_y();
    const int wanted = tile.sums_rows ? results : tile.height * columns;
    const auto partial = [&](uint32_t split, int result) -> Sum& {
      return static_cast<Sum*>(args.partials)[(block_x() * splits + split) * results + result];
    };
    WICK_NO_UNROLL
    for (int result = written + thread; result < wanted; result += threads) {
      Sum sum = 0;
      WICK_UNROLL
      for (int warp = 0; warp < max_threads / warp_size; ++warp) {
        if (warp * warp_size < threads) sum += areas[warp * warp_area + result];
      }
      if (splits == 1) {
        write(args, tile, result, sum, convert<Sum>(bias));
      } else {
        partial(block_y(), result) = sum;
      }
    }
    if (splits == 1 || !is_last_block(args.counters + block_x(), splits)) return;
    WICK_NO_UNROLL
    for (int result = thread; result < wanted; result += threads) {
      Sum sum = 0;
      for (uint32_t split = 0; split < splits; ++split) sum += partial(split, result);
      write(args, tile, result, sum, convert<Sum>(bias));
    }
  }
};

}  // namespace wick::kernels::WICK_TARGET
