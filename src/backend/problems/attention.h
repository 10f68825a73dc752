#pragma once

// The problem behind `Backend::attend`.

#include "src/backend/backend.h"

namespace wick::detail {

/// Attention with few scores in memory, or none. Operands are [batch..., rows, width] and share their batch sizes.
/// But with two of those, the key and value may have fewer heads, each of which serves a run of the query's. Results
/// are then the same, bit for bit, as if the heads had been repeated, and their gradients have all heads too.
///
/// `can_attend` looks only at the settings, the shapes and dtype of the three inputs, and the mask's strides. `attend`
/// also needs each operand's rows to be dense. On a GPU they start on `row_alignment`, under `row_stride_limit` apart.
struct Attention {
  static constexpr int row_alignment = 16;  ///< In bytes.
  static constexpr int64_t row_stride_limit = 1 << 26;

  enum class Method : uint8_t {
    decode,  ///< On a GPU, for a few queries: forward only, with no dropout.
    tiled,   ///< On a GPU. Takes no mask but a float32 one.
    blocks,  ///< On the CPU. A mask is boolean or of the compute type, and backward needs nothing from forward.
  };

  Method method;
  bool is_causal;
  double scale;
  double dropout_p;
  View query = {}, key = {}, value = {}, out = {};
  View mask = {};  ///< [batch..., queries, keys] in any layout; may be left out.
  /// For `tiled` with a mask: its highest value for each query and for each key, as [batch..., rows, 1] float32. A row
  /// whose value is minus infinity is read as zeros.
  View query_bias = {}, key_bias = {};
  View dropout_keys = {};  ///< [batch...] random int64, if there is dropout.
  /// For `tiled`: [batch..., `statistics_per_head`] float32, which backward needs from forward.
  View statistics = {};
  /// With these, `tiled` reads `out`, and the other three gradients are written.
  View out_gradient = {}, query_gradient = {}, key_gradient = {}, value_gradient = {};

  static constexpr int64_t statistics_per_head(int64_t queries) { return 3 * ((queries + 63) / 64 * 64); }
};

}  // namespace wick::detail
