// Float32 convolutions of 3x3 taps by Winograd's method, with 16 multiplications for each 2x2 pixels in place of 36.
// Both operands are spread into squares of 4x4, and each of the 16 places in a square has a product of its own, made
// by half a warp with 8x8 sums to a thread. Around the products, a thread takes one whole square at a time.
//
// The method subtracts pixels from each other, which turns an infinity into NaN. So a thread that ends with a square
// that is not finite sums that square again, term by term.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"
#include "kernels/cuda/conv_epilogue.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <int Length>
using Line = Pack<float, Length>;
template <int Side>
using Square = Pack<Line<Side>, Side>;

// The method along one axis. Pixels and taps are spread to four values, and four sums are gathered to either.
struct Spread {
  WICK_DEVICE Line<4> operator()(Line<4> inputs) const {
    const auto [a, b, c, d] = inputs.at;
    return {{a - c, b + c, c - b, b - d}};
  }
  WICK_DEVICE Line<4> operator()(Line<3> taps) const {
    const auto [a, b, c] = taps.at;
    const float ends = 0.5F * a + 0.5F * c;
    return {{a, ends + 0.5F * b, ends - 0.5F * b, c}};
  }
  WICK_DEVICE Line<4> operator()(Line<2> gradients) const {
    const auto [a, b] = gradients.at;
    return {{a, a + b, a - b, -b}};
  }
};

struct GatherPixels {
  WICK_DEVICE Line<2> operator()(Line<4> sums) const {
    const auto [a, b, c, d] = sums.at;
    return {{a + b + c, b - c - d}};
  }
};

struct GatherTaps {
  WICK_DEVICE Line<3> operator()(Line<4> sums) const {
    const auto [a, b, c, d] = sums.at;
    return {{a + 0.5F * (b + c), 0.5F * (b - c), d + 0.5F * (b + c)}};
  }
};

/// Transforms each row, and makes it a column.
template <int To, int From, int Rows, class Transform>
WICK_DEVICE Pack<Line<Rows>, To> turned(const Pack<Line<From>, Rows>& rows, Transform transform) {
  Pack<Line<Rows>, To> result;
  WICK_UNROLL
  for (int i = 0; i < Rows; ++i) {
    const Line<To> line = transform(rows.at[i]);
    WICK_UNROLL
    for (int j = 0; j < To; ++j) result.at[j].at[i] = line.at[j];
  }
  return result;
}

template <int To, int From, class Transform>
WICK_DEVICE Square<To> on_both_axes(const Square<From>& square, Transform transform) {
  return turned<To>(turned<To>(square, transform), transform);
}

struct Corner {
  uint32_t outer, y, x;
};

/// Calls `visit(i, j, offset, is_inside)` for each element of a square. Only one of 3x3 taps is sure to be inside.
template <int Side, class Visit>
WICK_DEVICE void for_square(const Squares& array, Corner corner, uint32_t channel, bool exists, Visit visit) {
  const uint32_t first = corner.outer * array.outer_stride + channel * array.channel_stride +
                         corner.y * array.y_stride + corner.x * array.x_stride;
  WICK_UNROLL
  for (int i = 0; i < Side; ++i) {
    WICK_UNROLL
    for (int j = 0; j < Side; ++j) {
      const bool is_inside = (Side == 3) | ((corner.y + i < array.height) & (corner.x + j < array.width));
      visit(i, j, static_cast<int32_t>(first + i * array.y_stride + j * array.x_stride), exists & is_inside);
    }
  }
}

template <int Side>
WICK_DEVICE bool is_finite(const Square<Side>& square) {
  float zero = 0;
  WICK_UNROLL
  for (int i = 0; i < Side * Side; ++i) zero += square.at[i / Side].at[i % Side] * 0;
  return zero == 0;
}

template <int Side>
WICK_DEVICE Square<Side> read_square(const Squares& array, Corner corner, uint32_t channel, bool exists) {
  Square<Side> square;
  for_square<Side>(array, corner, channel, exists, [&](int i, int j, int32_t offset, bool is_inside) {
    square.at[i].at[j] = is_inside ? array.data[offset] : 0;
  });
  return square;
}

WICK_DEVICE float read_element(const Squares& array, Corner corner, uint32_t channel, uint32_t y, uint32_t x) {
  return read_square<1>(array, {corner.outer, corner.y + y, corner.x + x}, channel, true).at[0].at[0];
}

template <int Side>
WICK_DEVICE void write_square(const Squares& array, Corner corner, uint32_t channel, const Square<Side>& square) {
  for_square<Side>(array, corner, channel, true, [&](int i, int j, int32_t offset, bool is_inside) {
    if (is_inside) array.data[offset] = square.at[i].at[j];
  });
}

template <bool IsWeightGradient>
struct Winograd {
  using Arguments = WinogradArguments;
  static constexpr const char* name = "winograd";
  static constexpr int max_threads = winograd_threads, min_blocks = 2;
  static constexpr int tile = winograd_tile, step = winograd_step, half = tile / 2;
  static constexpr int factor_side = IsWeightGradient ? 2 : 3, result_side = 5 - factor_side;
  using Results = Square<result_side>;
  static constexpr int padding = 4;  ///< Spreads the lanes that lie along the depth over the banks.
  static_assert(tile * step == max_threads && 2 * step == half);

  /// For each place, a step of the image and then one of the factor. In the end, half of the columns of its sums.
  struct alignas(vector_bytes) Shared {
    float lines[16][2 * step][tile + padding];
  };

  /// The square that a thread moves in each step. `line` is a row or a column; for a result, `depth` is a column.
  struct Slot {
    uint32_t line, depth;

    WICK_DEVICE explicit Slot(bool along_depth)
        : line(along_depth ? thread_index() / step : thread_index() % tile),
          depth(along_depth ? thread_index() % step : thread_index() / tile) {}
  };

  /// A thread sums four rows and four columns of each half of the tile. Pairs of close lanes share each load.
  using Sums = Line<4>[8][2];  // By column, then by half of the rows.
  WICK_DEVICE static uint32_t own_place() { return thread_index() / 16; }
  WICK_DEVICE static uint32_t own_row() { return (thread_index() / 8 % 2 * 2 + thread_index() % 2) * 4; }
  WICK_DEVICE static uint32_t own_column() { return thread_index() / 2 % 4 * 4; }

  WICK_DEVICE static Corner corner_of(const Arguments& args, uint32_t cell, uint32_t top = 0, uint32_t left = 0) {
    const uint32_t line = args.cells_across.divide(cell), outer = args.cells_down.divide(line);
    return {outer, 2 * (line - outer * args.cells_down.value) + top,
            2 * (cell - line * args.cells_across.value) + left};
  }

  WICK_DEVICE static Square<4> read_image(const Arguments& args, uint32_t row, uint32_t depth) {
    const Corner corner = corner_of(args, IsWeightGradient ? depth : row, args.top, args.left);
    return read_square<4>(args.image, corner, IsWeightGradient ? row : depth, (row < args.rows) & (depth < args.depth));
  }

  WICK_DEVICE static Square<factor_side> read_factor(const Arguments& args, uint32_t column, uint32_t depth) {
    return read_square<factor_side>(args.factor, IsWeightGradient ? corner_of(args, depth) : Corner{column, 0, 0},
                                    IsWeightGradient ? column : depth, (column < args.columns) & (depth < args.depth));
  }

  WICK_DEVICE static void put(Shared& shared, uint32_t depth, uint32_t line, const Square<4>& square) {
    WICK_UNROLL
    for (int place = 0; place < 16; ++place) shared.lines[place][depth][line] = square.at[place / 4].at[place % 4];
  }

  WICK_DEVICE static void write_pixels(const Arguments& args, const Squares& out, Corner corner, uint32_t column,
                                       Square<2> pixels, float bias) {
    Square<2> residual = {};
    const NormNumbers<1> norm = norm_numbers(args.epilogue, column, /*exists=*/true);
    if (args.epilogue.residual != nullptr) {
      Squares array = out;
      array.data = static_cast<float*>(const_cast<void*>(args.epilogue.residual));
      residual = read_square<2>(array, corner, column, true);
    }
    WICK_UNROLL
    for (int i = 0; i < 4; ++i) {
      float& pixel = pixels.at[i / 2].at[i % 2];
      pixel = finished<float, 1>(args.epilogue, {pixel + bias}, norm, {residual.at[i / 2].at[i % 2]}).at[0];
    }
    // Halves of sectors are slow to write where the cache does not hold them yet.
    if (out.x_stride != 1 || out.width % 2 != 0) return write_square(out, corner, column, pixels);
    for_square<2>(out, corner, column, true, [&](int i, int j, int32_t offset, bool is_inside) {
      if (j == 0 && is_inside) store(out.data + offset, pixels.at[i]);
    });
  }

  WICK_DEVICE static void write_results(const Arguments& args, const Squares& out, uint32_t row, Corner corner,
                                        uint32_t column, const Results& results, float bias) {
    if constexpr (IsWeightGradient) {
      write_square(out, {column, 0, 0}, row, results);
    } else {
      write_pixels(args, out, corner, column, results, bias);
    }
  }

  WICK_DEVICE static float bias_of(const Arguments& args, uint32_t column) {
    const auto* bias = static_cast<const float*>(args.epilogue.bias);
    return load_if<1>((bias != nullptr) & (block_y() == 0) & (column < args.columns), bias + column).at[0];
  }

  /// This block's share of one square of results, by the definition of a convolution.
  WICK_DEVICE static Results sum_term_by_term(const Arguments& args, uint32_t row, uint32_t column) {
    const uint32_t first = block_y() * args.depth_per_block, end = lesser(first + args.depth_per_block, args.depth);
    Results results = {};
    WICK_NO_UNROLL
    for (uint32_t depth = first; depth < end; ++depth) {
      const Corner window = corner_of(args, IsWeightGradient ? depth : row, args.top, args.left);
      const Corner first_tap = IsWeightGradient ? corner_of(args, depth) : Corner{column, 0, 0};
      WICK_NO_UNROLL
      for (uint32_t tap = 0; tap < factor_side * factor_side; ++tap) {
        const uint32_t y = tap / factor_side, x = tap % factor_side;
        // A cell may hang over the edge of the output's gradient, and an infinity must not meet the zeros there.
        if (first_tap.y + y >= args.factor.height || first_tap.x + x >= args.factor.width) continue;
        const float factor = read_element(args.factor, first_tap, IsWeightGradient ? column : depth, y, x);
        WICK_UNROLL
        for (uint32_t i = 0; i < result_side * result_side; ++i) {
          const uint32_t down = i / result_side, across = i % result_side;
          results.at[down].at[across] +=
              read_element(args.image, window, IsWeightGradient ? row : depth, y + down, x + across) * factor;
        }
      }
    }
    return results;
  }

  /// Each square's 16 sums lie with 16 threads, and meet in shared memory.
  WICK_DEVICE static void write_tile(const Arguments& args, Shared& shared, const Sums& sums, uint32_t first_row,
                                     uint32_t first_column) {
    const Slot slot(!args.out_along_rows);
    const uint32_t row = first_row + slot.line;
    const Corner corner = corner_of(args, row);
    Squares out = args.out;
    out.data += uint64_t{block_y()} * args.out_elements;
    float biases[tile / step];
    WICK_UNROLL
    for (int part = 0; part < tile / step; ++part)
      biases[part] = bias_of(args, first_column + part * step + slot.depth);
    uint32_t spoiled_parts = 0;
    WICK_UNROLL
    for (int part = 0; part < tile / step; ++part) {
      if (part % 2 == 0) {
        if (part > 0) barrier();
        WICK_UNROLL
        for (int i = 0; i < 8; ++i) {
          store(&shared.lines[own_place()][own_column() + i / 2][i % 2 * half + own_row()],
                sums[2 * part + i / 2][i % 2]);
        }
        barrier();
      }
      if (row >= args.rows) continue;
      Square<4> square;
      WICK_UNROLL
      for (int place = 0; place < 16; ++place) {
        square.at[place / 4].at[place % 4] = shared.lines[place][part % 2 * step + slot.depth][slot.line];
      }
      const uint32_t column = first_column + part * step + slot.depth;
      if (column >= args.columns) continue;
      using Gather = std::conditional_t<IsWeightGradient, GatherTaps, GatherPixels>;
      const Results results = on_both_axes<result_side>(square, Gather{});
      spoiled_parts |= is_finite(results) ? 0 : 1u << part;
      write_results(args, out, row, corner, column, results, biases[part]);
    }
    // This comes last, when the sums no longer take up registers.
    WICK_NO_UNROLL
    for (uint32_t column = first_column + slot.depth; spoiled_parts != 0; spoiled_parts >>= 1, column += step) {
      if (spoiled_parts % 2 == 0) continue;
      write_results(args, out, row, corner, column, sum_term_by_term(args, row, column), bias_of(args, column));
    }
  }

  WICK_DEVICE static void multiply(const Shared& shared, Sums& sums) {
    const auto& lines = shared.lines[own_place()];
    WICK_UNROLL
    for (int k = 0; k < step; ++k) {
      const Line<4> rows[] = {load<4>(&lines[k][own_row()]), load<4>(&lines[k][half + own_row()])};
      const Line<4> columns[] = {load<4>(&lines[step + k][own_column()]),
                                 load<4>(&lines[step + k][half + own_column()])};
      WICK_UNROLL
      for (int i = 0; i < 64; ++i) {
        sums[i / 8][i / 4 % 2].at[i % 4] += rows[i / 4 % 2].at[i % 4] * columns[i / 32].at[i / 8 % 4];
      }
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    Shared& shared = *shared_array<Shared, 1>();
    const uint32_t row_tile = args.column_tiles.divide(block_x());
    const uint32_t first_row = row_tile * tile, first_column = (block_x() - row_tile * args.column_tiles.value) * tile;
    uint32_t depth = block_y() * args.depth_per_block;
    const uint32_t last_depth = lesser(depth + args.depth_per_block, args.depth);
    const Slot image_slot(args.image_along_depth), factor_slot(args.factor_along_depth);

    Sums sums = {};
    Square<4> image = read_image(args, first_row + image_slot.line, depth + image_slot.depth);
    Square<factor_side> factor = read_factor(args, first_column + factor_slot.line, depth + factor_slot.depth);
    WICK_NO_UNROLL
    while (depth < last_depth) {
      put(shared, image_slot.depth, image_slot.line, on_both_axes<4>(image, Spread{}));
      put(shared, step + factor_slot.depth, factor_slot.line, on_both_axes<4>(factor, Spread{}));
      barrier();
      depth += step;
      if (depth < last_depth) {
        image = read_image(args, first_row + image_slot.line, depth + image_slot.depth);
        factor = read_factor(args, first_column + factor_slot.line, depth + factor_slot.depth);
      }
      multiply(shared, sums);
      barrier();
    }
    write_tile(args, shared, sums, first_row, first_column);
  }
};

}  // namespace

const Kernel& winograd_kernel(bool is_weight_gradient) {
  return is_weight_gradient ? kernel<Winograd<true>>() : kernel<Winograd<false>>();
}

}  // namespace wick::kernels::WICK_TARGET
