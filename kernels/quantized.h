#pragma once

// The layout of each quantised format, written once for every kernel of both devices.
//
// A block is read in *spans* of 32 neighbouring weights. A layout gives a span's integers, one in each byte, and its
// scales. A weight is then `scale * (integer - zero) + minimum`. The layouts work on words of four bytes, so that one
// instruction serves several weights. Each kernel has its own `Block` type, which loads those words as suits it:
//
// - `half(offset)` and `byte(offset)` are one float16 and one byte.
// - `real(integer)` converts an integer in [-128, 127] to the type that `half` gives.
// - `bytes(offset)` are the 32 bytes there.
// - `nibbles(offset)` are the low halves of 16 bytes, followed by their high halves.
// - `bits(offset)` are the bits of four bytes, the lowest first.

#include "kernels/element.h"

namespace WICK_API wick {
enum class Quantization : uint8_t;
}

/// Packing runs once for a model, so on a GPU its loops are kept small rather than fast.
#ifdef __CUDA_ARCH__
#define WICK_PACKING_LOOP _Pragma("unroll 1")
#else
#define WICK_PACKING_LOOP
#endif

namespace wick::kernels {

inline constexpr int span_elements = 32;

template <class Real>
struct SpanScales {
  Real first, second;  ///< Of the first 16 weights and of the others. They differ only with `has_two_scales`.
  Real minimum;
};

/// What a layout has unless it says otherwise.
struct UsualLayout {
  static constexpr int elements = span_elements, zero = 0;
  static constexpr bool is_signed = false, has_minimum = false, has_two_scales = false;
};

/// The least and the greatest of a block's weights, and the first one that is farthest from 0.
struct BlockRange {
  WICK_HD explicit BlockRange(const float* weights) : least(weights[0]), greatest(least), farthest(least) {
    WICK_PACKING_LOOP
    for (int i = 0; i < span_elements; ++i) {
      const float weight = weights[i];
      least = weight < least ? weight : least;
      greatest = weight > greatest ? weight : greatest;
      farthest = size_of(weight) > size_of(farthest) ? weight : farthest;
    }
  }

  /// Orders numbers by their distance from 0, with NaN farthest.
  WICK_HD static uint32_t size_of(float value) { return bits_as<uint32_t>(value) & 0x7fffffff; }

  float least, greatest, farthest;
};

/// `to` is even. The bytes must not be stored one by one: for the low one, CUDA 13.0's assembler converts the number.
WICK_HD void store_half(uint8_t* to, float value) { *reinterpret_cast<Float16*>(to) = Float16::from(value); }

/// The whole part of `value`, brought into [0, most]. NaN gives 0.
WICK_HD uint32_t whole_part(float value, float most) {
  return static_cast<uint32_t>(static_cast<int32_t>(value > 0 ? (value < most ? value : most) : 0));
}

/// A scale, and a signed byte for each weight.
struct Q8Layout : UsualLayout {
  static constexpr int bits = 8, bytes = 34;
  static constexpr bool is_signed = true;

  template <class Block>
  WICK_HD static auto integers(const Block& block, int /*span*/) {
    return block.bytes(2);
  }
  template <class Block>
  WICK_HD static auto scales(const Block& block, int /*span*/) {
    const auto scale = block.half(0);
    return SpanScales<decltype(block.half(0))>{scale, scale, {}};
  }

  WICK_HD static void pack(uint8_t* block, const float* weights) {
    const float scale = bits_as<float>(BlockRange::size_of(BlockRange(weights).farthest)) / 127;
    const float inverse = scale == 0 ? 0 : 1 / scale;
    store_half(block, scale);
    WICK_PACKING_LOOP
    for (int i = 0; i < span_elements; ++i) {
      // Halves round away from 0. Doubling is exact, where adding 0.5 would not be.
      const float doubled = weights[i] * inverse * 2;
      const uint32_t size = (whole_part(doubled < 0 ? -doubled : doubled, 254) + 1) / 2;
      block[2 + i] = static_cast<uint8_t>(doubled < 0 ? -size : size);
    }
  }
};

/// Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a minimum, perhaps each integer's fifth bit, and its four low ones.
template <int Bits, bool HasMinimum>
struct NibbleLayout : UsualLayout {
  static constexpr int bits = Bits, zero = HasMinimum ? 0 : 1 << (Bits - 1);
  static constexpr bool has_minimum = HasMinimum;
  static constexpr int fifth_bits = HasMinimum ? 4 : 2, low_bits = fifth_bits + (Bits == 5 ? 4 : 0);
  static constexpr int bytes = low_bits + 16;

  template <class Block>
  WICK_HD static auto integers(const Block& block, int /*span*/) {
    if constexpr (Bits == 5) {
      return block.nibbles(low_bits) | block.bits(fifth_bits) << 4;
    } else {
      return block.nibbles(low_bits);
    }
  }
  template <class Block>
  WICK_HD static auto scales(const Block& block, int /*span*/) {
    using Real = decltype(block.half(0));
    const Real scale = block.half(0);
    return SpanScales<Real>{scale, scale, HasMinimum ? block.half(2) : Real{}};
  }

  WICK_HD static void pack(uint8_t* block, const float* weights) {
    constexpr float most = (1 << Bits) - 1;
    const BlockRange range(weights);
    const float scale = HasMinimum ? (range.greatest - range.least) / most : range.farthest / -float{zero};
    const float inverse = scale == 0 ? 0 : 1 / scale, minimum = HasMinimum ? range.least : 0;
    store_half(block, range.farthest == range.farthest ? scale : range.farthest);
    if constexpr (HasMinimum) store_half(block + 2, minimum);
    uint32_t fifths = 0;
    WICK_PACKING_LOOP
    for (int i = 0; i < 16; ++i) {
      const uint32_t low = whole_part((weights[i] - minimum) * inverse + (zero + 0.5f), most);
      const uint32_t high = whole_part((weights[i + 16] - minimum) * inverse + (zero + 0.5f), most);
      block[low_bits + i] = static_cast<uint8_t>((low & 15) | high << 4);
      fifths |= (low >> 4 | high >> 4 << 16) << i;
    }
    for (int i = 0; i < low_bits - fifth_bits; ++i) block[fifth_bits + i] = static_cast<uint8_t>(fifths >> 8 * i);
  }
};

/// Q4_K and Q5_K. Two float16 numbers multiply each span's scale and minimum, which have six bits each. Then come the
/// fifth bits, if any, with a bit of each byte for each span. Last, each two spans share the halves of 32 bytes.
template <int Bits>
struct SuperblockLayout : UsualLayout {
  static constexpr int bits = Bits, elements = 256, low_bits = Bits == 5 ? 48 : 16, bytes = low_bits + 128;
  static constexpr bool has_minimum = true;

  template <class Block>
  WICK_HD static auto integers(const Block& block, int span) {
    const auto low = block.bytes(low_bits + span / 2 * 32) >> span % 2 * 4 & 0x0f0f0f0fu;
    if constexpr (Bits == 5) {
      return low | (block.bytes(16) >> span & 0x01010101u) << 4;
    } else {
      return low;
    }
  }
  /// The last four spans keep their top two bits above the numbers of the first four.
  template <class Block>
  WICK_HD static auto scales(const Block& block, int span) {
    const int steps = block.byte(4 + span % 4), drops = block.byte(8 + span % 4), both = block.byte(12 + span % 4);
    const auto scale = block.half(0) * block.real(span < 4 ? steps & 63 : (both & 15) | steps >> 6 << 4);
    const auto drop = block.half(2) * block.real(span < 4 ? drops & 63 : both >> 4 | drops >> 6 << 4);
    return SpanScales<decltype(block.half(0))>{scale, scale, -drop};
  }
};

/// Q6_K: the four low bits, the two high ones, a signed byte that scales each 16 weights, and a scale for all.
struct Q6Layout : UsualLayout {
  static constexpr int bits = 6, elements = 256, bytes = 210;
  static constexpr bool is_signed = true, has_two_scales = true;

  template <class Block>
  WICK_HD static auto integers(const Block& block, int span) {
    const auto low = block.bytes(span / 4 * 64 + span % 2 * 32) >> span % 4 / 2 * 4 & 0x0f0f0f0fu;
    const auto high = block.bytes(128 + span / 4 * 32) >> span % 4 * 2 & 0x03030303u;
    return ((low | high << 4) + 0x60606060u) ^ 0x80808080u;  // This takes 32 from each byte, with no borrow.
  }
  template <class Block>
  WICK_HD static auto scales(const Block& block, int span) {
    const auto first = static_cast<int8_t>(block.byte(192 + 2 * span));
    const auto second = static_cast<int8_t>(block.byte(193 + 2 * span));
    const auto scale = block.half(208);
    return SpanScales<decltype(block.half(0))>{scale * block.real(first), scale * block.real(second), {}};
  }
};

/// The weight that an integer stands for, with the roundings of GGUF's own code.
template <class Layout>
WICK_HD float weight_of(int integer, float scale, float minimum) {
  const float scaled = scale * static_cast<float>(integer - Layout::zero);
  return Layout::has_minimum ? scaled + minimum : scaled;
}

/// Whether a layout has `pack`. The others need a search for their scales.
template <class Layout>
inline constexpr bool can_pack = Layout::elements == span_elements;

/// The largest power of two, up to 16, that a block's bytes are a multiple of. Kernels need blocks aligned to it.
constexpr int block_alignment(int64_t bytes) { return static_cast<int>((bytes | 16) & -(bytes | 16)); }

inline constexpr int format_count = 8;

/// Calls `body.template operator()<Layout>()` with the layout of `format`. The cases follow the enum's order.
template <class Body>
WICK_HD constexpr decltype(auto) with_layout(Quantization format, Body&& body) {
  switch (static_cast<int>(format)) {
    case 0:
      return body.template operator()<Q8Layout>();
    case 1:
      return body.template operator()<NibbleLayout<4, false>>();
    case 2:
      return body.template operator()<NibbleLayout<4, true>>();
    case 3:
      return body.template operator()<NibbleLayout<5, false>>();
    case 4:
      return body.template operator()<NibbleLayout<5, true>>();
    case 5:
      return body.template operator()<SuperblockLayout<4>>();
    case 6:
      return body.template operator()<SuperblockLayout<5>>();
    default:
      return body.template operator()<Q6Layout>();
  }
}

}  // namespace wick::kernels
