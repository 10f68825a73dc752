// Quantised weights. Every build works on vectors of 32 bytes, which hold one span. Where the registers are narrower,
// the compiler uses two of them.

#include "kernels/cpu/quantized.h"

#include <array>

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

using SpanWords = Raw<uint32_t, 8>;
using SpanShorts = Raw<int16_t, 16>;
using SpanInts = Raw<int32_t, 8>;
using SpanFloats = Raw<float, 8>;

template <class T>
WICK_HD T read_as(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

WICK_HD SpanFloats in_all_lanes(float value) { return value - SpanFloats{}; }
WICK_HD SpanFloats as_floats(SpanInts values) { return __builtin_convertvector(values, SpanFloats); }

#ifdef __AVX2__

WICK_HD SpanFloats add_product(SpanFloats a, SpanFloats b, SpanFloats sum) { return _mm256_fmadd_ps(a, b, sum); }

/// The sums of each two neighbouring products of bytes. The instruction takes its first factor as unsigned.
template <bool SignedWeights>
WICK_HD SpanShorts pair_products(SpanWords weights, SpanWords inputs) {
  const auto w = bits_as<__m256i>(weights), x = bits_as<__m256i>(inputs);
  return bits_as<SpanShorts>(SignedWeights ? _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w))
                                           : _mm256_maddubs_epi16(w, x));
}

WICK_HD SpanInts pair_sums(SpanShorts values) {
  return bits_as<SpanInts>(_mm256_madd_epi16(bits_as<__m256i>(values), _mm256_set1_epi16(1)));
}

#else

WICK_HD SpanFloats add_product(SpanFloats a, SpanFloats b, SpanFloats sum) { return a * b + sum; }

template <bool SignedWeights>
WICK_HD SpanShorts pair_products(SpanWords weights, SpanWords inputs) {
  const auto w = bits_as<SpanShorts>(weights), x = bits_as<SpanShorts>(inputs);
  return (w << 8 >> 8) * (x << 8 >> 8) + (w >> 8) * (x >> 8);
}

WICK_HD SpanInts pair_sums(SpanShorts values) {
  const auto pairs = bits_as<SpanInts>(values);
  return (pairs << 16 >> 16) + (pairs >> 16);
}

#endif

/// The numbers from -128 to 127. Loading one into every lane leaves the vector units free, unlike converting it.
constexpr std::array<float, 256> small_reals = [] {
  std::array<float, 256> reals{};
  for (int i = 0; i < 256; ++i) reals[i] = static_cast<float>(i - 128);
  return reals;
}();

/// The `Block` of kernels/quantized.h. A scale comes in every lane.
struct VectorBlock {
  const uint8_t* start;

  WICK_HD static SpanFloats real(int integer) { return in_all_lanes(small_reals[integer + 128]); }
  WICK_HD int byte(int offset) const { return start[offset]; }
  WICK_HD SpanWords bytes(int offset) const { return read_as<SpanWords>(start + offset); }

#ifdef __AVX2__
  WICK_HD SpanFloats half(int offset) const {
    return _mm256_cvtph_ps(_mm_set1_epi16(read_as<int16_t>(start + offset)));
  }
  WICK_HD SpanWords nibbles(int offset) const {
    const auto twice = bits_as<SpanWords>(_mm256_broadcastsi128_si256(read_as<__m128i>(start + offset)));
    return twice >> SpanWords{0, 0, 0, 0, 4, 4, 4, 4} & 0x0f0f0f0fu;
  }
  WICK_HD SpanWords bits(int offset) const {
    constexpr int64_t each_byte = 0x0101010101010101;
    const __m256i spread = _mm256_shuffle_epi8(_mm256_set1_epi32(read_as<int32_t>(start + offset)),
                                               __m256i{0, each_byte, 2 * each_byte, 3 * each_byte});
    const __m256i own_bit = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201));
    return bits_as<SpanWords>(_mm256_min_epu8(spread & own_bit, _mm256_set1_epi8(1)));
  }
#else
  WICK_HD SpanFloats half(int offset) const { return in_all_lanes(read_as<Float16>(start + offset).widen()); }
  WICK_HD SpanWords nibbles(int offset) const {
    const auto both = read_as<Raw<uint32_t, 4>>(start + offset);
    const Raw<uint32_t, 4> halves[] = {both & 0x0f0f0f0fu, both >> 4 & 0x0f0f0f0fu};
    return read_as<SpanWords>(halves);
  }
  WICK_HD SpanWords bits(int offset) const {
    const auto all = read_as<uint32_t>(start + offset);
    const SpanWords fours{all, all >> 4, all >> 8, all >> 12, all >> 16, all >> 20, all >> 24, all >> 28};
    return (fours & 15u) * 0x00204081u & 0x01010101u;
  }
#endif
};

/// One span of a row of blocks.
template <class Layout>
struct WeightSpan {
  static constexpr int per_block = Layout::elements / span_elements;

  WICK_HD WeightSpan(const uint8_t* row, uint64_t span)
      : integers(Layout::integers(VectorBlock{row + span / per_block * Layout::bytes}, span % per_block)),
        scales(Layout::scales(VectorBlock{row + span / per_block * Layout::bytes}, span % per_block)) {}

  static int64_t bytes_of(int64_t spans) { return spans / per_block * Layout::bytes; }

  SpanWords integers;
  SpanScales<SpanFloats> scales;
};

void round_spans(RoundedSpan* out, const float* in, int64_t spans) {
  for (int64_t span = 0; span < spans; ++span, in += span_elements) {
    int32_t largest = 0;
    for (int i = 0; i < span_elements; ++i) largest = std::max(largest, bits_as<int32_t>(in[i]) & INT32_MAX);
    const auto size = bits_as<float>(largest);
    // Below that size the inverse would overflow.
    const float inverse = size >= 0x1p-120f ? 127 / size : 0;
    int8_t integers[span_elements];
    int32_t sum = 0;
    for (int i = 0; i < span_elements; ++i) {
      constexpr float rounder = 0x1.8p23f;  // A sum with it has the nearest integer in its low bits.
      const int32_t integer = bits_as<int32_t>(in[i] * inverse + rounder) - bits_as<int32_t>(rounder);
      integers[i] = static_cast<int8_t>(integer);
      sum += integer;
    }
    memcpy(out[span].integers, integers, sizeof integers);
    out[span].scale = size / 127 + size * 0;
    out[span].sum = out[span].scale * static_cast<float>(sum);
  }
}

template <class Layout>
void pack_blocks(uint8_t* __restrict blocks, const float* __restrict weights, int64_t count) {
  for (int64_t i = 0; i < count; ++i) Layout::pack(blocks + i * Layout::bytes, weights + i * span_elements);
}

template <class Layout>
void unpack_blocks(float* weights, const uint8_t* blocks, int64_t count) {
  for (int64_t span = 0; span < count * WeightSpan<Layout>::per_block; ++span, weights += span_elements) {
    const WeightSpan<Layout> read(blocks, span);
    int8_t integers[span_elements];
    memcpy(integers, &read.integers, sizeof integers);
    const float first = read.scales.first[0], second = read.scales.second[0], minimum = read.scales.minimum[0];
    for (int i = 0; i < 16; ++i) weights[i] = weight_of<Layout>(integers[i], first, minimum);
    for (int i = 16; i < span_elements; ++i) weights[i] = weight_of<Layout>(integers[i], second, minimum);
  }
}

/// Adds the product of two spans to `sums`, spread over its lanes.
template <class Layout>
WICK_HD SpanFloats add_span_product(const WeightSpan<Layout>& weights, const RoundedSpan& input, SpanFloats sums) {
  const SpanFloats products =
      as_floats(pair_sums(pair_products<Layout::is_signed>(weights.integers, read_as<SpanWords>(input.integers))));
  const SpanFloats unit = in_all_lanes(input.scale), share = in_all_lanes(input.sum) * 0.125f;
  const SpanFloats terms =
      Layout::zero == 0 ? products * unit : add_product(products, unit, share * -float{Layout::zero});
  if constexpr (Layout::has_minimum) sums = add_product(weights.scales.minimum, share, sums);
  const SpanScales<SpanFloats>& scales = weights.scales;
  if constexpr (Layout::has_two_scales) {
    return add_product(__builtin_shufflevector(scales.first, scales.second, 0, 1, 2, 3, 12, 13, 14, 15), terms, sums);
  }
  return add_product(scales.first, terms, sums);
}

/// Reads the weights once, as they lie. It goes through several parts of the tile side by side, which share the input's
/// loads. One core also gets more of the memory's bandwidth from several streams than from one.
template <class Layout>
void multiply_few(const QuantizedTile& tile) {
  using Span = WeightSpan<Layout>;
  constexpr int parts = vector_bytes == 16 ? 1 : Span::per_block == 1 ? 4 : 2;
  const int64_t row_bytes = Span::bytes_of(tile.spans), columns = tile.extent.columns;
  const int64_t part_columns = (columns + parts - 1) / parts;
  for (int64_t column = 0; column < part_columns; ++column) {
    const uint8_t* weights[parts];
    for (int i = 0; i < parts; ++i)
      weights[i] = tile.weight + std::min(column + i * part_columns, columns - 1) * row_bytes;
    for (int64_t row = 0; row < tile.extent.rows; ++row) {
      const RoundedSpan* input = tile.input + row * tile.spans;
      SpanFloats sums[parts] = {};
      for (int64_t block = 0; block < tile.spans / Span::per_block; ++block, input += Span::per_block) {
#ifdef __AVX2__
#pragma GCC unroll 8
#endif
        for (int span = 0; span < Span::per_block; ++span) {
#pragma GCC unroll 4
          for (int i = 0; i < parts; ++i) {
            sums[i] = add_span_product(Span(weights[i] + block * Layout::bytes, span), input[span], sums[i]);
          }
        }
      }
#pragma GCC unroll 4
      for (int i = 0; i < parts; ++i) {
        const int64_t own = column + i * part_columns;
        if (own >= columns) break;
        const float sum = fold_lanes<float, 8>(sums[i], [](auto a, auto b) { return a + b; });
        tile.out[row * tile.out_stride + own] = tile.bias != nullptr ? sum + tile.bias[own] : sum;
      }
    }
  }
}

#ifdef __AVX2__

/// Keeps the compiler from putting off an addition, whose terms would then not fit in the registers.
template <class Sums>
WICK_HD void add_now(Sums& sums, Sums terms) {
  sums += terms;
  asm("" : "+x"(sums));
}

/// One span of eight rows of weights, with a lane for each row. A product then needs no sum across lanes.
struct PanelSpan {
  SpanWords integers[8];  ///< Each has four weights of each row.
  SpanFloats scales[2];
  SpanFloats offset;  ///< The weight that the integer 0 stands for.
};

constexpr int panel_vectors = panel_columns / 8, panel_rows = 4;
constexpr int64_t panel_spans = 24;  ///< So a panel takes half of the first cache.
using Panel = PanelSpan[panel_spans][panel_vectors];

WICK_HD void transpose_words(SpanWords* out, const SpanWords* in) {
  SpanWords twos[8], fours[8];
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    twos[i] = __builtin_shufflevector(in[i], in[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    twos[i + 1] = __builtin_shufflevector(in[i], in[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 8; i += 2) {
    const int from = i / 4 * 4 + i % 4 / 2;
    fours[i] = __builtin_shufflevector(twos[from], twos[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    fours[i + 1] = __builtin_shufflevector(twos[from], twos[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    out[i] = __builtin_shufflevector(fours[i], fours[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    out[i + 4] = __builtin_shufflevector(fours[i], fours[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
}

/// Columns past the tile's end repeat its last one.
template <class Layout>
void fill_panel(Panel& panel, const QuantizedTile& tile, int64_t column, int64_t first_span, int64_t spans) {
  const int64_t row_bytes = WeightSpan<Layout>::bytes_of(tile.spans);
  for (int i = 0; i < panel_columns; ++i) {
    const uint8_t* row = tile.weight + std::min(column + i, tile.extent.columns - 1) * row_bytes;
    for (int64_t span = 0; span < spans; ++span) {
      const WeightSpan<Layout> read(row, first_span + span);
      PanelSpan& to = panel[span][i / 8];
      to.integers[i % 8] = read.integers;
      to.scales[0][i % 8] = read.scales.first[0];
      if constexpr (Layout::has_two_scales) to.scales[1][i % 8] = read.scales.second[0];
      if constexpr (!Layout::is_signed)
        to.offset[i % 8] = weight_of<Layout>(0, read.scales.first[0], read.scales.minimum[0]);
    }
  }
}

using PanelSums = SpanFloats[panel_rows][panel_vectors];

/// Adds the products of `panel_rows` inputs with a panel to `sums`. `Steps` pairs of products fit in 16 bits.
template <bool SignedWeights, int Steps, int Scales>
void multiply_panel(PanelSums& sums, const Panel& panel, const RoundedSpan* const* inputs, int64_t spans) {
  constexpr int patch = panel_rows * panel_vectors, words = 8 / Scales;
  for (int64_t part = 0; part < spans * Scales; ++part) {
    const int64_t span = part / Scales, half = part % Scales;
    SpanInts totals[patch] = {};
    for (int first = 0; first < words; first += Steps) {
      SpanShorts pairs[patch] = {};
#pragma GCC unroll 8
      for (int step = 0; step < Steps; ++step) {
        const int64_t word = half * words + first + step;
#pragma GCC unroll 8
        for (int i = 0; i < patch; ++i) {
          const SpanWords four = read_as<uint32_t>(inputs[i / panel_vectors][span].integers + 4 * word) - SpanWords{};
          const SpanShorts products = pair_products<SignedWeights>(panel[span][i % panel_vectors].integers[word], four);
          Steps == 1 ? add_now(totals[i], pair_sums(products)) : add_now(pairs[i], products);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < (Steps == 1 ? 0 : patch); ++i) totals[i] += pair_sums(pairs[i]);
    }
#pragma GCC unroll 8
    for (int i = 0; i < patch; ++i) {
      const RoundedSpan& input = inputs[i / panel_vectors][span];
      const PanelSpan& weights = panel[span][i % panel_vectors];
      SpanFloats& sum = sums[i / panel_vectors][i % panel_vectors];
      const SpanFloats start = SignedWeights ? sum : add_product(weights.offset, in_all_lanes(input.sum), sum);
      sum = add_product(as_floats(totals[i]), weights.scales[half] * input.scale, start);
    }
  }
}

WICK_HD void copy_columns(void* to, const void* from, int64_t count) {
  count == panel_columns ? memcpy(to, from, panel_columns * sizeof(float)) : memcpy(to, from, count * sizeof(float));
}

/// The part of `multiply_many` that all formats share.
void multiply_by_panels(const QuantizedTile& tile, decltype(fill_panel<Q8Layout>)* fill,
                        decltype(multiply_panel<true, 1, 1>)* multiply) {
  Panel panel;
  for (int64_t column = 0; column < tile.extent.columns; column += panel_columns) {
    const int64_t columns = std::min<int64_t>(panel_columns, tile.extent.columns - column);
    for (int64_t first = 0; first < tile.spans; first += panel_spans) {
      const int64_t spans = std::min(panel_spans, tile.spans - first);
      fill(panel, tile, column, first, spans);
      for (int64_t span = 0; span < spans; ++span) {
        for (PanelSpan& eight : panel[span]) {
          SpanWords turned[8];
          transpose_words(turned, eight.integers);
          memcpy(eight.integers, turned, sizeof turned);
        }
      }
      for (int64_t row = 0; row < tile.extent.rows; row += panel_rows) {
        const int64_t rows = std::min<int64_t>(panel_rows, tile.extent.rows - row);
        float* out = tile.out + row * tile.out_stride + column;
        const RoundedSpan* inputs[panel_rows];
        PanelSums sums = {};
        for (int i = 0; i < panel_rows; ++i) {
          inputs[i] = tile.input + (row + std::min<int64_t>(i, rows - 1)) * tile.spans + first;
          if (first > 0 && i < rows) copy_columns(sums[i], out + i * tile.out_stride, columns);
          if (first == 0 && tile.bias != nullptr) copy_columns(sums[i], tile.bias + column, columns);
        }
        multiply(sums, panel, inputs, spans);
        for (int i = 0; i < rows; ++i) copy_columns(out + i * tile.out_stride, sums[i], columns);
      }
    }
  }
}

template <class Layout>
void multiply_many(const QuantizedTile& tile) {
  constexpr int largest = Layout::is_signed ? 1 << (Layout::bits - 1) : (1 << Layout::bits) - 1;
  constexpr int steps = INT16_MAX / (2 * 127 * largest);
  multiply_by_panels(tile, fill_panel<Layout>, multiply_panel < Layout::is_signed, steps,
                     Layout::has_two_scales ? 2 : 1 >);
}

#else

// In narrower registers, the product of floats is faster for many rows.
template <class Layout>
constexpr std::nullptr_t multiply_many = nullptr;

#endif

constexpr QuantizedKernels make_quantized_kernels() {
  QuantizedKernels kernels{.round = round_spans, .formats = {}};
  for (int format = 0; format < format_count; ++format) {
    kernels.formats[format] = with_layout(static_cast<Quantization>(format), []<class Layout>() {
      QuantizedKernels::OfFormat own{nullptr, unpack_blocks<Layout>, multiply_few<Layout>, multiply_many<Layout>};
      if constexpr (can_pack<Layout>) own.pack = pack_blocks<Layout>;
      return own;
    });
  }
  return kernels;
}

}  // namespace

constinit const QuantizedKernels quantized_kernels = make_quantized_kernels();

}  // namespace wick::kernels::simd
