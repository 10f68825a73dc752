#pragma once

// The lookups and arguments of the attention kernels.

#include "kernels/cuda/arguments.h"

namespace wick::kernels {

inline constexpr int attention_batch_rank = 3;

/// One matrix for each head, which is each entry of the batch.
struct AttentionOperand {
  void* data;
  int64_t batch_strides[attention_batch_rank];  ///< The innermost first.
  uint32_t row_stride;
  uint32_t rows, width;
};

struct AttentionArguments {
  AttentionOperand query, key, value, out, mask;
  AttentionOperand query_gradient, key_gradient, value_gradient, out_gradient;
  Divisor<uint32_t> batch_sizes[attention_batch_rank - 1];
  uint32_t heads;
  uint32_t mask_key_stride;
  DType mask_dtype;
  bool is_causal;
  float scale;

  // For the tiled kernels. The y blocks take sets of heads, and the x blocks each head's tiles, the longest first.
  Divisor<uint32_t> heads_per_set;
  AttentionOperand query_bias, key_bias;  ///< With a mask: a column of its highest value for each query, and each key.
  float* statistics;                      ///< [heads, `Statistic`, queries in whole tiles]. Forward may go without.
  const uint64_t* dropout_keys;           ///< [heads], or null for no dropout.
  uint32_t drop_below;                    ///< Of 2^32.
  float kept_scale;

  // For `decode`. An x block takes one query, and the y blocks split the keys.
  uint32_t key_lanes_log2;  ///< The threads that share a key, a vector each.
  uint32_t keys_per_block;
  bool prefetches;     ///< Whether each warp asks early for its first keys and values, whose rows then have no gaps.
  float* partials;     ///< With y blocks: `decode_partial` numbers for each block.
  uint32_t* counters;  ///< With y blocks: one per x block.
};

/// What the tiled kernels keep of each query. With scores in base 2, a probability is 2^(score - peak - log_total).
enum Statistic : uint8_t {
  log_total,
  expected_gradient,  ///< The mean of the probabilities' gradients, weighted by them.
  peak,               ///< The highest score before it is scaled, if that would swallow `log_total`, and else 0.
  statistic_count,
};

enum class TiledPass : uint8_t { forward, query_gradient, key_gradients };

/// The side of the square of scores that a block works on, and of the panels that operands are cut into.
inline constexpr int attention_tile = 64;
inline constexpr int group_size = 4 * warp_size;
inline constexpr int panel_bytes = attention_tile * attention_tile * 2;

/// The tiles that pass by are held as two pairs. With one tile less, a third block of the wide forward pass fits on a
/// multiprocessor, which gains more than its second barrier costs.
constexpr int passing_tiles(TiledPass pass, int panels) { return pass == TiledPass::forward && panels == 2 ? 3 : 4; }

/// A block also keeps one or two tiles of its own rows. The most is within the 99 KiB that every GPU since Ampere gives
/// a block.
constexpr uint32_t tiled_shared_bytes(TiledPass pass, int panels) {
  const int statistics = pass == TiledPass::key_gradients ? 4 * attention_tile : 0;
  return ((pass == TiledPass::forward ? 1 : 2) + passing_tiles(pass, panels)) * panels * panel_bytes +
         statistics * sizeof(float);
}

inline constexpr int decode_parts = 16;  ///< The most warps in a block, and the most blocks for a query.
inline constexpr int decode_threads = decode_parts * warp_size;
inline constexpr int decode_batch = 8;  ///< Keys that a thread has in flight at once.
/// The numbers that sum up some keys for one query: a weighted sum of values, the total weight, and the top score.
constexpr int decode_partial(size_t element_bytes) { return warp_size * width_of(Variant::vector, element_bytes) + 2; }

struct AttentionKernels {
  /// For 16-bit floats, on the tensor cores of capability 8.0 and later; code for older GPUs is empty. Operands are up
  /// to `panels` wide, which is 1 or 2, and a mask is float32. `query_gradient` runs before `key_gradients`.
  const Kernel& (*tiled)(TiledPass, DType, int panels);
  /// Forward for a few queries, on any GPU and for any float but float64. It reads no key or value that is masked.
  const Kernel& (*decode)(DType);
};

}  // namespace wick::kernels
