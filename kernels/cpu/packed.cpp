// Products and convolutions with packed weights. A strip of the weights stays in the first-level cache while the rows
// of the other factor pass it, and the next strip is fetched meanwhile. So weights that come from memory cost no wait.

#include "kernels/cpu/packed.h"

#include "kernels/cpu/patch.h"
#include "kernels/ops.h"

namespace wick::kernels::simd {
namespace {

using Floats = Vector<float>;
constexpr int64_t float_lanes = Floats::lanes, float_strip = strip<float>, floats_in_line = line_bytes / sizeof(float);

/// Calls `body(i, j)` for each vector of a patch.
template <int Rows, int Vectors, class Body>
WICK_HD void for_each_in_patch(Body body) {
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) body(i, j);
  }
}

#define WICK_INLINE_LAMBDA __attribute__((always_inline))

/// Asks for a line, which may lie outside the array.
WICK_HD void fetch_early(const float* array, int64_t offset) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(array) + offset * sizeof(float)), 0,
                     /*to the second-level cache*/ 2);
}

/// Takes a patch through the destination's steps, and stores it. `places` are the offsets of its rows. Where two are
/// the same, the first one's sums are kept. The last vector of a row has `last` elements.
template <int Rows, int Vectors>
WICK_HD void deliver(Floats (&sums)[Rows][Vectors], const Destination& to, const int64_t (&places)[Rows],
                     int64_t column, int64_t last, bool adds = false) {
  const auto load = [=](const float* row, int j) WICK_INLINE_LAMBDA {
    return Floats::load(row + column + j * float_lanes, j + 1 < Vectors ? float_lanes : last);
  };
  const auto apply = [&](auto step) WICK_INLINE_LAMBDA {
    for_each_in_patch<Rows, Vectors>([&](int i, int j) WICK_INLINE_LAMBDA { sums[i][j] = step(sums[i][j], i, j); });
  };
  if (adds) {
    apply([&](Floats x, int i, int j) WICK_INLINE_LAMBDA { return load(to.out + places[i], j) + x; });
  } else if (to.bias != nullptr) {
    apply([&](Floats x, int, int j) WICK_INLINE_LAMBDA { return load(to.bias, j) + x; });
  } else {
    apply([&](Floats x, int, int) WICK_INLINE_LAMBDA { return Floats(0) + x; });  // As gemm.cpp does, for -0.
  }
  if (to.scale != nullptr) {
    apply([&](Floats x, int, int j) WICK_INLINE_LAMBDA {
      return ScaleAbout::value(x, load(to.centre, j), load(to.scale, j), load(to.shift, j));
    });
  }
  if (to.residual != nullptr) {
    apply([&](Floats x, int i, int j) WICK_INLINE_LAMBDA { return x + load(to.residual + places[i], j); });
  }
  if (to.clamps) {
    // `larger` would leave -0 beside a bound of 0, and adding 0 mends that. Adding -0 changes nothing.
    const Floats low(to.low), high(to.high), zero(to.low == 0 ? 0.0F : -0.0F);
    apply([&](Floats x, int, int) WICK_INLINE_LAMBDA { return smaller(high, larger(low, x)) + zero; });
  }
  float* out = to.out + column;
  for_each_in_patch<Rows, Vectors>([&](int from_end, int j) WICK_INLINE_LAMBDA {
    const int i = Rows - 1 - from_end;
    sums[i][j].store(out + places[i] + j * float_lanes, j + 1 < Vectors ? float_lanes : last);
  });
}

/// `deliver` for a patch that ends within a vector. It is apart so that the usual patch stays in its registers.
[[gnu::noinline]] void deliver_ragged(const Floats* sums, int vectors, const Destination& to, int64_t top,
                                      int64_t column, Extent extent, bool adds) {
  for (int64_t i = 0; i < extent.rows; ++i) {
    for (int64_t first = 0; first < extent.columns; first += float_lanes) {
      Floats sum[1][1] = {{sums[i * vectors + first / float_lanes]}};
      deliver(sum, to, {(top + i) * to.pitch}, column + first, std::min(float_lanes, extent.columns - first), adds);
    }
  }
}

/// The lines that are asked for while a strip is in use.
struct Lookahead {
  const float* array;
  int64_t offset, step;
};
constexpr int terms_per_prefetch = vector_bytes == 64 ? 1 : 4;

/// Multiplies the rows from `top` to `bottom` by one strip, `Rows` at a time. Rows past the end repeat the last.
template <int Rows, int Vectors>
[[gnu::noinline]] void multiply_strip(const Destination& to, const StripProduct& product, const float* weights,
                                      int64_t top, int64_t bottom, int64_t column, Lookahead& lookahead) {
  const int64_t depth = product.depth, columns = std::min(float_strip, product.extent.columns - column);
  const int64_t step = lookahead.step;
  const float* ahead = lookahead.array;
  int64_t offset = lookahead.offset;
  for (; top < bottom; top += Rows) {
    Floats sums[Rows][Vectors];
    const float* rows[Rows];
    int64_t places[Rows];
    for_each_in_patch<Rows, 1>([&](int i, int) WICK_INLINE_LAMBDA {
      const int64_t row = i == 0 ? top : std::min(top + i, bottom - 1);
      rows[i] = product.a + row * product.a_pitch;
      places[i] = row * to.pitch;
      const int64_t upcoming = places[i] + product.rows_ahead * to.pitch + column;
      fetch_early(to.out, upcoming);
      if (to.residual != nullptr) fetch_early(to.residual, upcoming);
    });
    for_each_in_patch<Rows, Vectors>([&](int i, int j) WICK_INLINE_LAMBDA { sums[i][j] = Floats(0); });
    const auto add_term = [&](int64_t k, const float* terms) WICK_INLINE_LAMBDA {
      Floats b[Vectors];
      for_each_in_patch<1, Vectors>([&](int, int j)
                                        WICK_INLINE_LAMBDA { b[j] = Floats::load(terms + j * float_lanes); });
      for_each_in_patch<Rows, Vectors>(
          [&](int i, int j) WICK_INLINE_LAMBDA { sums[i][j] = multiply_add(Floats(rows[i][k]), b[j], sums[i][j]); });
    };
    const float* terms = weights;
    int64_t k = 0;
    for (; k + terms_per_prefetch <= depth; k += terms_per_prefetch, terms += terms_per_prefetch * float_strip) {
      fetch_early(ahead, offset);
      offset += step;
      for_each_in_patch<terms_per_prefetch, 1>(
          [&](int more, int) WICK_INLINE_LAMBDA { add_term(k + more, terms + more * float_strip); });
    }
    for (; k < depth; ++k, terms += float_strip) add_term(k, terms);

    if (columns == Vectors * float_lanes) {
      deliver(sums, to, places, column, float_lanes, product.adds);
      continue;
    }
    Floats copies[Rows * Vectors];
    for_each_in_patch<Rows, Vectors>([&](int i, int j) WICK_INLINE_LAMBDA { copies[i * Vectors + j] = sums[i][j]; });
    deliver_ragged(copies, Vectors, to, top, column, {std::min<int64_t>(Rows, bottom - top), columns}, product.adds);
  }
  lookahead.offset = offset;
}

template <int Vectors = patch_vectors>
void multiply_narrowest_strip(const Destination& to, const StripProduct& product, const float* weights, int64_t column,
                              Lookahead lookahead) {
  if constexpr (Vectors > 1) {
    if (product.extent.columns - column <= (Vectors - 1) * float_lanes) {
      return multiply_narrowest_strip<Vectors - 1>(to, product, weights, column, lookahead);
    }
  }
  // One or two patches of four rows at the end leave at most one row unused.
  const int64_t rows = product.extent.rows, rest = rows % patch_rows;
  const int64_t in_fours = rest == 0 || rest == 5 ? 0 : std::min(rows, rest <= 2 ? rest + patch_rows : rest);
  multiply_strip<patch_rows, Vectors>(to, product, weights, 0, rows - in_fours, column, lookahead);
  if (in_fours > 0) multiply_strip<4, Vectors>(to, product, weights, rows - in_fours, rows, column, lookahead);
}

void multiply_strips(const Destination& to, const StripProduct& product) {
  const auto [rows, columns] = product.extent;
  const int64_t prefetches =
      (rows + patch_rows - 1) / patch_rows * std::max<int64_t>(1, product.depth / terms_per_prefetch);
  // A product that looks rows ahead has its weights in the cache, and fetches a share of those rows with each strip.
  const bool fetches_rows = product.rows_ahead > 0;
  const int64_t share = fetches_rows ? rows * product.a_pitch * float_strip / std::max(columns, float_strip)
                                     : product.depth * float_strip;
  const int64_t step = std::min(floats_in_line, (share + prefetches - 1) / prefetches);
  const float* weights = product.strips;
  for (int64_t column = 0; column < columns; column += float_strip) {
    const float* next = column + float_strip < columns ? weights + product.strip_pitch : product.next_strip;
    const int64_t upcoming = product.rows_ahead * product.a_pitch + column / float_strip * share;
    multiply_narrowest_strip(to, product, weights, column,
                             fetches_rows ? Lookahead{product.a, upcoming, step} : Lookahead{next, 0, step});
    weights = next;
  }
}

void gather_patches(float* out, int64_t pitch, const FilteredImages& images, int64_t first_row, int64_t first_column,
                    Extent extent) {
  const auto [data, channels, rows, columns] = images;
  // A run is the taps whose channels lie side by side in the image.
  const int64_t run_taps = columns.dilation == 1 ? columns.kernel : 1, run = run_taps * channels;
  const int64_t line = columns.in * channels, end_column = first_column + extent.columns;
  for (int64_t start = first_column / run * run; start < end_column; start += run) {
    const int64_t tap_row = start / channels / columns.kernel, tap_column = start / channels % columns.kernel;
    const int64_t skipped = std::max<int64_t>(0, first_column - start);
    const int64_t length = std::min(run, end_column - start) - skipped;
    int64_t x = first_row % columns.out, y = first_row / columns.out % rows.out;
    const float* image = data + first_row / columns.out / rows.out * rows.in * line;
    float* to = out + (start + skipped - first_column);
    for (int64_t pixel = 0; pixel < extent.rows; ++pixel, to += pitch) {
      const int64_t source_row = rows.source(y, tap_row), left = columns.source(x, tap_column) * channels + skipped;
      const bool is_inside = source_row >= 0 && source_row < rows.in;
      if (is_inside && left >= 0 && left + length + float_lanes <= line) {
        const float* from = image + (source_row * line + left);
        for (int64_t at = 0; at < length; at += float_lanes) {
          Floats::load(from + at).store(to + at);
          asm("");  // Keeps this short loop from becoming a call.
        }
      } else {
        const int64_t before = is_inside ? std::clamp<int64_t>(-left, 0, length) : length;
        const int64_t inside = std::clamp<int64_t>(line - left - before, 0, length - before);
        std::fill_n(to, length, 0.0F);
        if (inside > 0) std::copy_n(image + (source_row * line + left + before), inside, to + before);
      }
      if (++x < columns.out) continue;
      x = 0;
      if (++y == rows.out) y = 0, image += rows.in * line;
    }
  }
}

/// One vector of channels of some neighbouring pixels. A `Stride` of 0 is for any filter. The others are for three
/// adjacent taps, which share the loads of the pixels. Either way, a sum takes its taps in order.
template <int Stride>
WICK_HD void filter_channels(const Destination& to, const DepthwiseRow& row, const float* const* pixels,
                             const int64_t (&places)[depthwise_pixels], uint64_t channel, int64_t count) {
  const int64_t height = row.rows.kernel, width = row.columns.kernel;
  const float* weights = row.strips + channel / float_strip * height * width * float_strip + channel % float_strip;
  Floats sums[depthwise_pixels][1];
  for_each_in_patch<depthwise_pixels, 1>([&](int i, int) WICK_INLINE_LAMBDA { sums[i][0] = Floats(0); });
  for (int64_t y = 0; y < height; ++y, pixels += row.reach) {
    if constexpr (Stride == 0) {
      for (int64_t x = 0; x < width; ++x, weights += float_strip) {
        const float* const* taps = pixels + x * row.columns.dilation;
        for_each_in_patch<depthwise_pixels, 1>([&](int i, int) WICK_INLINE_LAMBDA {
          const Floats pixel = Floats::load(taps[i * row.columns.stride] + channel, count);
          sums[i][0] = multiply_add(pixel, Floats::load(weights), sums[i][0]);
        });
      }
    } else {
      const Floats taps[] = {Floats::load(weights), Floats::load(weights + float_strip),
                             Floats::load(weights + 2 * float_strip)};
      for_each_in_patch<depthwise_pixels, 3>([&](int i, int x) WICK_INLINE_LAMBDA {
        sums[i][0] = multiply_add(Floats::load(pixels[i * Stride + x] + channel, count), taps[x], sums[i][0]);
      });
      weights += 3 * float_strip;
    }
  }
  deliver(sums, to, places, static_cast<int64_t>(channel), count);
}

template <int Stride>
void filter_row(const Destination& to, const DepthwiseRow& row) {
  const int64_t width = row.columns.out, channels = to.pitch, whole = channels / float_lanes * float_lanes;
  // The taps read too many short runs for the processor to fetch ahead, so each step asks for its share of the next
  // row.
  constexpr int64_t share = depthwise_pixels * float_lanes;
  constexpr int64_t input_share = share * (Stride == 2 ? 4 : 1);
  int64_t steps = 0;
  for (int64_t left = 0; left < width; left += depthwise_pixels) {
    int64_t places[depthwise_pixels];
    for (int i = 0; i < depthwise_pixels; ++i) places[i] = std::min(left + i, width - 1) * channels;
    const float* const* pixels = row.pixels + left * row.columns.stride;
    for (int64_t channel = 0; channel < whole; channel += float_lanes, ++steps) {
      if (row.upcoming != nullptr) {
#pragma GCC unroll 16
        for (int64_t at = 0; at < input_share; at += floats_in_line)
          fetch_early(row.upcoming, steps * input_share + at);
#pragma GCC unroll 16
        for (int64_t at = 0; at < share; at += floats_in_line)
          fetch_early(to.out, width * channels + steps * share + at);
      }
      filter_channels<Stride>(to, row, pixels, places, channel, float_lanes);
    }
    if (whole < channels) filter_channels<0>(to, row, pixels, places, whole, channels - whole);
  }
}

void filter_depthwise(const Destination& to, const DepthwiseRow& row) {
  const int64_t stride = row.columns.kernel == 3 && row.columns.dilation == 1 ? row.columns.stride : 0;
  (stride == 1 ? filter_row<1> : stride == 2 ? filter_row<2> : filter_row<0>)(to, row);
}

// Along one axis, Winograd's method takes four pixels d and three taps g. It multiplies
//   (d0 - d2, d1 + d2, d2 - d1, d1 - d3) by (g0, (g0 + g1 + g2) / 2, (g0 - g1 + g2) / 2, g2),
// and with those products m the two results are m0 + m1 + m2 and m1 - m2 - m3. A tile does so along both axes.

void transform_filters(float* matrices, const float* packed, int64_t strips, int64_t channels) {
  const int64_t length = channels * float_strip;
  const auto spread = [](Floats(&out)[4], Floats g0, Floats g1, Floats g2) {
    out[0] = g0;
    out[1] = (g0 + g2 + g1) * Floats(0.5);
    out[2] = (g0 + g2 - g1) * Floats(0.5);
    out[3] = g2;
  };
  for (int64_t index = 0; index < strips; ++index) {
    for (int64_t at = 0; at < length; at += float_lanes) {
      const auto tap = [&](int place) { return Floats::load(packed + (index * 9 + place) * length + at); };
      Floats across[3][4], down[4];
      for (int y = 0; y < 3; ++y) spread(across[y], tap(3 * y), tap(3 * y + 1), tap(3 * y + 2));
      for (int x = 0; x < 4; ++x) {
        spread(down, across[0][x], across[1][x], across[2][x]);
        for (int y = 0; y < 4; ++y) down[y].store(matrices + ((4 * y + x) * strips + index) * length + at);
      }
    }
  }
}

void transform_input(const WinogradTiles& tiles, const FilteredImages& image) {
  const ConvAxis rows = image.rows, columns = image.columns;
  const int64_t channels = image.channels, across = (columns.out + 1) / 2, matrix_pitch = tiles.matrix_pitch;
  const auto mix = [](Floats(&out)[4], Floats d0, Floats d1, Floats d2, Floats d3) WICK_INLINE_LAMBDA {
    out[0] = d0 - d2;
    out[1] = d1 + d2;
    out[2] = d2 - d1;
    out[3] = d1 - d3;
  };
  for (int64_t tile = 0; tile < tiles.count; ++tile) {
    const int64_t top = (tiles.first + tile) / across * 2 - rows.padding;
    const int64_t left = (tiles.first + tile) % across * 2 - columns.padding;
    const float* pixels[4][4];
    for_each_in_patch<4, 4>([&](int y, int x) {
      const bool is_inside = top + y >= 0 && top + y < rows.in && left + x >= 0 && left + x < columns.in;
      pixels[y][x] = is_inside ? image.data + ((top + y) * columns.in + left + x) * channels : nullptr;
    });
    float* out = tiles.matrices + tile * tiles.pitch;
    for (int64_t channel = 0; channel < channels; channel += float_lanes) {
      const auto at = [&](int y, int x) WICK_INLINE_LAMBDA {
        return pixels[y][x] != nullptr ? Floats::load(pixels[y][x] + channel) : Floats(0);
      };
      Floats mixed[4][4];
      for_each_in_patch<4, 1>([&](int y, int)
                                  WICK_INLINE_LAMBDA { mix(mixed[y], at(y, 0), at(y, 1), at(y, 2), at(y, 3)); });
      for_each_in_patch<4, 1>([&](int x, int) WICK_INLINE_LAMBDA {
        Floats down[4];
        mix(down, mixed[0][x], mixed[1][x], mixed[2][x], mixed[3][x]);
        for_each_in_patch<4, 1>([&](int y, int)
                                    WICK_INLINE_LAMBDA { down[y].store(out + (4 * y + x) * matrix_pitch + channel); });
      });
    }
  }
}

bool transform_output(const Destination& to, const WinogradTiles& tiles, Extent image, int64_t channels) {
  const int64_t across = (image.columns + 1) / 2, matrix_pitch = tiles.matrix_pitch;
  Floats spoilt(0);  // NaN in a lane that has met a sum that is not finite.
  for (int64_t tile = 0, top = tiles.first / across * 2, left = tiles.first % across * 2; tile < tiles.count; ++tile) {
    const int64_t corner = (top * image.columns + left) * to.pitch, right = left + 1 < image.columns ? to.pitch : 0;
    const int64_t below = top + 1 < image.rows ? image.columns * to.pitch : 0;
    const int64_t places[] = {corner, corner + right, corner + below, corner + below + right};
    for (int64_t channel = 0; channel < channels; channel += float_lanes) {
      const float* products = tiles.matrices + tile * tiles.pitch + channel;
      Floats halves[4][2], sums[4][1];
      for_each_in_patch<4, 1>([&](int y, int) WICK_INLINE_LAMBDA {
        const auto m = [&](int x) WICK_INLINE_LAMBDA { return Floats::load(products + (4 * y + x) * matrix_pitch); };
        halves[y][0] = m(0) + m(1) + m(2);
        halves[y][1] = m(1) - m(2) - m(3);
      });
      for_each_in_patch<2, 1>([&](int x, int) WICK_INLINE_LAMBDA {
        sums[x][0] = halves[0][x] + halves[1][x] + halves[2][x];
        sums[2 + x][0] = halves[1][x] - halves[2][x] - halves[3][x];
      });
      spoilt = multiply_add((sums[0][0] + sums[1][0]) + (sums[2][0] + sums[3][0]), Floats(0), spoilt);
      deliver(sums, to, places, channel, float_lanes);
    }
    left += 2;
    if (left >= image.columns) left = 0, top += 2;
  }
  return !(spoilt != spoilt).any();
}

#undef WICK_INLINE_LAMBDA

}  // namespace

constinit const PackedKernels packed_kernels{depth_step<float>, multiply_strips, gather_patches,  filter_depthwise,
                                             transform_filters, transform_input, transform_output};

}  // namespace wick::kernels::simd
