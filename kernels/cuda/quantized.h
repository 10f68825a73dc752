#pragma once

// The lookups and arguments of the kernels for quantised weights. Each kernel takes every format and dtype, and
// chooses at run time, which keeps the library small.

#include "kernels/cuda/arguments.h"
#include "kernels/quantized.h"

namespace wick::kernels {

/// A thread of `unpack` writes this many neighbouring weights.
inline constexpr int unpacked_per_thread = 8;

/// For `pack`, where a thread makes one block, and for `unpack`.
struct PackingArguments {
  void* values;
  uint8_t* blocks;
  uint64_t threads;
  DType dtype;
  Quantization format;
};

/// A thread of `product` takes this many rows of weights at a time, and its warp adds up all their sums at once.
inline constexpr int quantized_rows_at_once = 4;
/// Dynamic shared memory holds a block's weights and this many bytes more, for their misalignment and for reading
/// whole words.
inline constexpr int quantized_tile_padding = 2 * vector_bytes;
inline constexpr int quantized_most_thread_rows = 16;

/// `out = input weightᵀ + bias + addend`. The warps of a block form groups of `lanes`, each of which takes
/// `thread_rows` rows of `weight`. A lane takes every so many spans of those rows.
struct QuantizedProductArguments {
  void* out;
  const void *input, *bias, *addend;
  const uint8_t* weight;
  uint32_t m, n, spans, row_bytes;
  uint32_t thread_rows, block_rows;
  uint8_t lanes_log2;
  bool prefetches;
  DType dtype;
  Quantization format;
};

struct QuantizedKernels {
  const Kernel& (*pack)();
  const Kernel& (*unpack)();   ///< `values` are aligned to a vector.
  const Kernel& (*product)();  ///< `input` is aligned to a vector.
};

}  // namespace wick::kernels
