#pragma once

// What the kernels of formulas, casts and copies take. They learn the op and each operand's dtype at run time.

#include "kernels/cuda/arguments.h"

namespace wick::kernels {

/// Neighbouring elements that make one item. Four floats are the widest access.
constexpr int map_width(Variant variant) { return variant == Variant::vector ? 4 : 1; }
/// Items per thread: enough that even 16-bit floats keep the memory busy.
constexpr int map_items(Variant variant) { return variant == Variant::vector ? 2 : 4; }

/// Enough for a bias on the channels of a batch of images, or for a slice of them.
inline constexpr int map_vector_rank = 4;

/// The one dtype of its size that the kernels which only move bits are given.
constexpr DType as_bits(size_t item_bytes) {
  return item_bytes == 1 ? uint8 : item_bytes == 2 ? float16 : item_bytes == 4 ? int32 : int64;
}

template <int Inputs>
struct MapOperands {
  uint64_t out;
  /// An address or, if `item_bytes` is 0, a number: the bits of a float, a double or an int64, as is computed.
  uint64_t inputs[Inputs] = {};
  DType dtypes[Inputs] = {};
  uint8_t item_bytes[Inputs] = {};
  DType out_dtype;
  MapOp op;
};

/// The walk is over items, with the output first. For `vector`, an item is aligned, or else its inner stride is 0.
template <int Inputs, Variant variant>
struct MapArguments {
  MapOperands<Inputs> operands;
  uint32_t count;
  Walk<uint32_t, Inputs + 1, variant == Variant::vector ? map_vector_rank : max_rank> walk;
};

}  // namespace wick::kernels
