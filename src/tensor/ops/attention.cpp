// Attention: its checks, and the choice between fused kernels and other ops.

#include "src/tensor/ops/attention.h"

#include <cmath>

#include "src/tensor/autocast.h"
#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/random.h"

namespace wick {
namespace {

using namespace detail;

/// The leading sizes that the operands broadcast to.
Shape checked_batch(const TensorImpl& query, const TensorImpl& key, const TensorImpl& value) {
  check_floating_point(query);
  Shape batch;
  bool fits = true;
  for (const TensorImpl* operand : {&query, &key, &value}) {
    check_same_device(query, *operand);
    check_same_dtype(query, *operand);
    fits = fits && operand->shape.size() >= 2;
    if (fits) batch = broadcast_shapes(batch, sub_shape(operand->shape, 0, operand->shape.size() - 2));
  }
  WICK_CHECK(fits && query.shape.back() == key.shape.back() &&
                 key.shape[key.shape.size() - 2] == value.shape[value.shape.size() - 2],
             shape, "query ", query.shape, ", key ", key.shape, " and value ", value.shape,
             " do not fit; they must be [..., queries, width], [..., keys, width] and [..., keys, any]");
  return batch;
}

void check_mask(const TensorImpl& mask, const TensorImpl& query, const Shape& scores) {
  check_same_device(query, mask);
  WICK_CHECK(mask.dtype == boolean || mask.dtype == float32 || mask.dtype == query.dtype, dtype, "attn_mask is ",
             mask.dtype, ", but it must be boolean, float32 or the queries' ", query.dtype);
  WICK_CHECK(broadcasts_to(mask.shape, scores), shape, "attn_mask ", mask.shape,
             " does not broadcast to the scores' shape ", scores);
}

/// The mask with at least two dimensions, and with size 1 where it was expanded, so that converting it costs little.
Tensor compact(Tensor mask) {
  while (mask.dim() < 2) mask = mask.unsqueeze(0);
  for (int dim = 0; dim < mask.dim() && !tracks(mask); ++dim) {
    if (mask.stride(dim) == 0 && mask.size(dim) > 1) mask = mask.narrow(dim, 0, 1);
  }
  return mask;
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Call call("scaled_dot_product_attention");
  if (autocasts(call)) {
    // A mask keeps its range and digits; float32 goes with any queries.
    AttentionOptions kept = options;
    kept.attn_mask = raised(options.attn_mask);
    return scaled_dot_product_attention(lowered(query), lowered(key), lowered(value), kept);
  }
  const Shape batch = checked_batch(impl(query), impl(key), impl(value));
  check_probability("dropout_p", options.dropout_p);
  AttentionOptions settled = options;
  settled.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  if (options.attn_mask.defined()) {
    WICK_CHECK(!options.is_causal, value, "attn_mask and is_causal are both set; put the causal triangle in the mask");
    check_mask(impl(options.attn_mask), impl(query), concatenated(batch, {query.size(-2), key.size(-2)}));
    settled.attn_mask = compact(options.attn_mask);
  }
  const Tensor fused = fused_attention(query, key, value, batch, settled);
  return fused.defined() ? fused : composed_attention(query, key, value, batch, settled);
}

}  // namespace wick
