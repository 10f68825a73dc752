#pragma once

// The two ways to compute attention. Both take checked operands, whose leading sizes broadcast to `batch`, and options
// whose scale is set. `enable_gqa` is set only if the key and value do have fewer heads than `batch`.

#include <wick/ops/attention.h>

namespace wick::detail {

/// On the device's attention kernels; undefined if it has none for these operands.
Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& batch,
                       const AttentionOptions& options);

/// From products and softmax, for any operands.
Tensor composed_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& batch,
                          const AttentionOptions& options);

}  // namespace wick::detail
