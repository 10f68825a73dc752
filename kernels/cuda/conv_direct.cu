// Float32 convolutions as products that read their patches straight from the image, in any layout and pass. A thread
// sums 8 rows by 4 columns, and holds the next step's elements in registers meanwhile.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

struct alignas(vector_bytes) Place : Offsets<uint32_t, PatchAxis::operands> {};

WICK_DEVICE Place place_of(const PatchAxis& axis, uint32_t index) {
  return index < axis.count ? Place{axis.walk.at(index)} : Place{{{0, nowhere, 0, nowhere}}};
}

/// `LanesAlongRows` says whether neighbours in the image's memory differ in their row, or else in their depth.
template <bool LanesAlongRows>
struct DirectConv {
  using Arguments = DirectConvArguments;
  using enum PatchAxis::Operand;
  static constexpr const char* name = "direct_conv";
  static constexpr int max_threads = direct_rows;
  static constexpr int lines = max_threads / direct_step;  ///< Taken at once by lanes that lie along the depth.
  static constexpr int padding = 4;                        ///< Spreads those lanes over the banks.

  struct alignas(vector_bytes) Shared {
    float patches[2 * direct_step][direct_rows + padding];  ///< Two steps, and in the end the tile's columns.
    float factors[2 * direct_step][direct_columns + padding];
    Place rows[direct_rows];
    Place depths[2 * max_threads];  ///< A ring, refilled by halves.
  };
  static_assert(direct_columns == 2 * direct_step);

  struct Share {
    float patches[direct_step];
    float factors[direct_columns / lines];
  };

  WICK_DEVICE static Share fetch(const Arguments& args, const Shared& shared, uint32_t done, uint32_t first_column) {
    const uint32_t lane = thread_index() % direct_step, line = thread_index() / direct_step;
    const Place* depths = shared.depths + done % (2 * max_threads);
    const Place fixed = LanesAlongRows ? shared.rows[thread_index()] : depths[lane];
    Share share;
    WICK_UNROLL
    for (int i = 0; i < direct_step; ++i) {
      const Place moving = LanesAlongRows ? depths[i] : shared.rows[line + i * lines];
      const bool is_inside = (fixed.of[y] + moving.of[y] < args.height) & (fixed.of[x] + moving.of[x] < args.width);
      share.patches[i] = is_inside ? args.image[fixed.of[image] + moving.of[image]] : 0;
    }
    const uint32_t offset = depths[lane].of[other];
    WICK_UNROLL
    for (int i = 0; i < direct_columns / lines; ++i) {
      const uint32_t column = first_column + line + i * lines;
      const bool exists = (offset != nowhere) & (column < args.columns);
      share.factors[i] = exists ? args.factor[offset + column * args.factor_column_stride] : 0;
    }
    return share;
  }

  WICK_DEVICE static void put(Shared& shared, uint32_t half, const Share& share) {
    const uint32_t lane = half + thread_index() % direct_step, line = thread_index() / direct_step;
    WICK_UNROLL
    for (int i = 0; i < direct_step; ++i) {
      (LanesAlongRows ? shared.patches[half + i][thread_index()] : shared.patches[lane][line + i * lines]) =
          share.patches[i];
    }
    WICK_UNROLL
    for (int i = 0; i < direct_columns / lines; ++i) shared.factors[lane][line + i * lines] = share.factors[i];
  }

  /// Lanes follow whichever of rows and columns is contiguous in the result.
  WICK_DEVICE static void write(const Arguments& args, const Shared& shared, uint32_t first_column) {
    const ConvEpilogue epilogue = block_y() == 0 ? args.epilogue : ConvEpilogue{};
    const auto *bias = static_cast<const float*>(epilogue.bias),
               *residual = static_cast<const float*>(epilogue.residual);
    float* out = args.out + uint64_t{block_y()} * args.rows.count * args.columns;
    constexpr int batch = 8;  // Loads in flight.
    WICK_NO_UNROLL
    for (uint32_t first = 0; first < direct_columns; first += batch) {
      float values[batch];
      uint32_t offsets[batch];
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        const bool across = args.out_column_stride == 1;
        const uint32_t row = across ? thread_index() / direct_columns * direct_columns + first + i : thread_index();
        const uint32_t own = across ? thread_index() % direct_columns : first + i, column = first_column + own;
        const uint32_t start = shared.rows[row].of[other];
        const bool exists = (start != nowhere) & (column < args.columns);
        offsets[i] = exists ? start + column * args.out_column_stride : nowhere;
        values[i] = shared.patches[own][row] + (exists && bias != nullptr ? bias[column] : 0) +
                    (exists && residual != nullptr ? residual[offsets[i]] : 0);
      }
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (offsets[i] != nowhere) out[offsets[i]] = epilogue.relu && values[i] <= 0 ? 0 : values[i];
      }
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    Shared& shared = *shared_array<Shared, 1>();
    const uint32_t thread = thread_index(), row_tile = args.column_tiles.divide(block_x());
    const uint32_t first_column = (block_x() - row_tile * args.column_tiles.value) * direct_columns;
    const uint32_t first_depth = block_y() * args.depth_per_block;
    const uint32_t depth = lesser(args.depth_per_block, args.depth.count - first_depth);
    Place row = place_of(args.rows, row_tile * direct_rows + thread);
    WICK_UNROLL
    for (int i = 0; i < operands; ++i) row.of[i] += args.origin[i];
    shared.rows[thread] = row;
    shared.depths[thread] = place_of(args.depth, first_depth + thread);
    barrier();

    const uint32_t own_row = thread / 8 * 8, own_column = thread % 8 * 4;
    Pack<float, 8> sums[4] = {};
    Share next = fetch(args, shared, 0, first_column);
    WICK_NO_UNROLL
    for (uint32_t done = 0; done < depth; done += direct_step) {
      const uint32_t half = done % (2 * direct_step), ahead = done + max_threads + thread;
      put(shared, half, next);
      if (done % max_threads == 0 && done + max_threads < depth) {
        shared.depths[ahead % (2 * max_threads)] = place_of(args.depth, first_depth + ahead);
      }
      barrier();
      if (done + direct_step < depth) next = fetch(args, shared, done + direct_step, first_column);
      WICK_UNROLL
      for (int k = 0; k < direct_step; ++k) {
        const Pack<float, 8> patches = load<8>(&shared.patches[half + k][own_row]);
        const Pack<float, 4> factors = load<4>(&shared.factors[half + k][own_column]);
        WICK_UNROLL
        for (int i = 0; i < 32; ++i) sums[i / 8].at[i % 8] += patches.at[i % 8] * factors.at[i / 8];
      }
    }
    barrier();
    WICK_UNROLL
    for (int i = 0; i < 4; ++i) store(&shared.patches[own_column + i][own_row], sums[i]);
    barrier();
    write(args, shared, first_column);
  }
};

}  // namespace

const Kernel& direct_conv_kernel(bool lanes_along_rows) {
  return lanes_along_rows ? kernel<DirectConv<true>>() : kernel<DirectConv<false>>();
}

}  // namespace wick::kernels::WICK_TARGET
