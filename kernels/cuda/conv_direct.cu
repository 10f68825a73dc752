// Float32 convolutions as products that read their patches straight from the image, in any layout and pass. The threads
// form 16 rows by 8 columns. While they multiply one step, they hold the next one's elements in registers.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"
#include "kernels/cuda/conv_epilogue.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

struct alignas(vector_bytes) Place : Offsets<uint32_t, PatchAxis::operands> {};

WICK_DEVICE Place place_of(const PatchAxis& axis, uint32_t index) {
  return index < axis.count ? Place{axis.walk.at(index)} : Place{{{0, nowhere, 0, nowhere}}};
}

/// `AlongRows` says whether neighbours in the image's memory differ in their row, or else in their depth.
template <int Choice, bool AlongRows>
struct DirectConv {
  using Arguments = DirectConvArguments;
  using enum PatchAxis::Operand;
  static constexpr const char* name = "direct_conv";
  static constexpr int max_threads = direct_threads, step = direct_step;
  static constexpr int rows = direct_tiles[Choice].rows, columns = direct_tiles[Choice].columns;
  static constexpr int own_rows = rows / 16;
  static constexpr int band = 32;    ///< Columns, of which a thread has 4.
  static constexpr int padding = 4;  ///< Spreads the lanes that lie along the depth over the banks.

  struct alignas(vector_bytes) Shared {
    float patches[2 * step][rows + padding];  ///< Two steps, and in the end a band of the result.
    float factors[2 * step][columns + padding];
    Place row_places[rows];
    Place depth_places[2 * max_threads];  ///< A ring, refilled by halves.
  };
  static_assert(band == 2 * step);

  /// What a thread moves in one step.
  struct Share {
    static constexpr int patch_count = rows * step / max_threads, factor_count = columns * step / max_threads;
    float patches[patch_count], factors[factor_count];
  };

  // Where element i of a share lies. `line` is a row or a column.
  template <bool AlongLines>
  WICK_DEVICE static uint32_t line_of(int i) {
    return AlongLines ? thread_index() % rows : thread_index() / step + i * (max_threads / step);
  }
  template <bool AlongLines>
  WICK_DEVICE static uint32_t depth_of(int i) {
    return AlongLines ? thread_index() % max_threads / rows + i * (max_threads / rows) : thread_index() % step;
  }

  WICK_DEVICE static Share fetch(const Arguments& args, const Shared& shared, uint32_t done, uint32_t first_column) {
    const Place* depths = shared.depth_places + done % (2 * max_threads);
    Share share;
    WICK_UNROLL
    for (int i = 0; i < Share::patch_count; ++i) {
      const Place row = shared.row_places[line_of<AlongRows>(i)], depth = depths[depth_of<AlongRows>(i)];
      const bool is_inside = (row.of[y] + depth.of[y] < args.height) & (row.of[x] + depth.of[x] < args.width);
      const float* element = args.image + (row.of[image] + depth.of[image]);
      share.patches[i] = is_inside ? *element : 0;
    }
    const uint32_t offset = depths[depth_of<false>(0)].of[other];
    WICK_UNROLL
    for (int i = 0; i < Share::factor_count; ++i) {
      const uint32_t column = first_column + line_of<false>(i);
      const float* element = args.factor + (offset + column * args.factor_column_stride);
      share.factors[i] = ((offset != nowhere) & (column < args.columns)) ? *element : 0;
    }
    return share;
  }

  WICK_DEVICE static void put(Shared& shared, uint32_t half, const Share& share) {
    WICK_UNROLL
    for (int i = 0; i < Share::patch_count; ++i) {
      shared.patches[half + depth_of<AlongRows>(i)][line_of<AlongRows>(i)] = share.patches[i];
    }
    WICK_UNROLL
    for (int i = 0; i < Share::factor_count; ++i) {
      shared.factors[half + depth_of<false>(i)][line_of<false>(i)] = share.factors[i];
    }
  }

  /// Lanes follow whichever of rows and columns is contiguous in the result.
  WICK_DEVICE static void write_band(const Arguments& args, const Shared& shared, uint32_t first_column) {
    const ConvEpilogue& epilogue = args.epilogue;
    const auto *bias = static_cast<const float*>(block_y() == 0 ? epilogue.bias : nullptr),
               *residual = static_cast<const float*>(epilogue.residual);
    float* out = args.out + uint64_t{block_y()} * args.rows.count * args.columns;
    const bool across = args.out_column_stride == 1;
    constexpr int batch = 4;  // Elements whose loads are in flight at once.
    WICK_NO_UNROLL
    for (uint32_t first = thread_index(); first < rows * band; first += batch * max_threads) {
      Pack<float, 1> sums[batch], rests[batch];
      NormNumbers<1> norms[batch];
      uint32_t offsets[batch];
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const uint32_t element = first + i * max_threads, row = across ? element / band : element % rows;
        const uint32_t within = across ? element % band : element / rows, column = first_column + within;
        const uint32_t start = shared.row_places[row].of[other];
        const bool exists = (start != nowhere) & (column < args.columns);
        offsets[i] = exists ? start + column * args.out_column_stride : nowhere;
        sums[i] = {shared.patches[within][row] + load_if<1>(exists & (bias != nullptr), bias + column).at[0]};
        norms[i] = norm_numbers(epilogue, column, exists);
        rests[i] = load_if<1>(exists & (residual != nullptr), residual + offsets[i]);
      }
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const float value = finished(epilogue, sums[i], norms[i], rests[i]).at[0];
        if (offsets[i] != nowhere) out[offsets[i]] = value;
      }
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    Shared& shared = *shared_array<Shared, 1>();
    const uint32_t thread = thread_index(), row_tile = args.column_tiles.divide(block_x());
    const uint32_t first_column = (block_x() - row_tile * args.column_tiles.value) * columns;
    const uint32_t first_depth = block_y() * args.depth_per_block;
    const uint32_t depth = lesser(args.depth_per_block, args.depth.count - first_depth);
    if (thread < rows) {
      Place row = place_of(args.rows, row_tile * rows + thread);
      WICK_UNROLL
      for (int i = 0; i < operands; ++i) row.of[i] += args.origin[i];
      shared.row_places[thread] = row;
    }
    shared.depth_places[thread] = place_of(args.depth, first_depth + thread);
    barrier();

    // Each of the two loads is shared by pairs of close lanes, which halves its time in shared memory.
    const uint32_t own_row = (thread / 16 * 2 + thread % 2) * own_rows, own_column = thread / 2 % 8 * 4;
    Pack<float, own_rows> sums[columns / band][4] = {};
    Share next = fetch(args, shared, 0, first_column);
    WICK_NO_UNROLL
    for (uint32_t done = 0; done < depth; done += step) {
      const uint32_t half = done % (2 * step), ahead = done + max_threads + thread;
      put(shared, half, next);
      if (done % max_threads == 0 && done + max_threads < depth) {
        shared.depth_places[ahead % (2 * max_threads)] = place_of(args.depth, first_depth + ahead);
      }
      barrier();
      if (done + step < depth) next = fetch(args, shared, done + step, first_column);
      WICK_UNROLL
      for (int k = 0; k < step; ++k) {
        const auto patches = load<own_rows>(&shared.patches[half + k][own_row]);
        WICK_UNROLL
        for (int b = 0; b < columns / band; ++b) {
          const auto factors = load<4>(&shared.factors[half + k][b * band + own_column]);
          WICK_UNROLL
          for (int i = 0; i < 4 * own_rows; ++i) sums[b][i % 4].at[i / 4] += patches.at[i / 4] * factors.at[i % 4];
        }
      }
    }
    WICK_NO_UNROLL
    for (int b = 0; b < columns / band; ++b) {
      barrier();
      WICK_UNROLL
      for (int i = 0; i < 4; ++i) {
        store(&shared.patches[own_column + i][own_row], sums[0][i]);
        sums[0][i] = sums[columns / band - 1][i];
      }
      barrier();
      write_band(args, shared, first_column + b * band);
    }
  }
  static_assert(columns <= 2 * band);
};

template <int Choice>
const Kernel& lookup(int tile, bool along_rows) {
  if constexpr (Choice > 0) {
    if (tile < Choice) return lookup<Choice - 1>(tile, along_rows);
  }
  return along_rows ? kernel<DirectConv<Choice, true>>() : kernel<DirectConv<Choice, false>>();
}

}  // namespace

const Kernel& direct_conv_kernel(int tile, bool along_rows) {
  return lookup<std::extent_v<decltype(direct_tiles)> - 1>(tile, along_rows);
}

}  // namespace wick::kernels::WICK_TARGET
