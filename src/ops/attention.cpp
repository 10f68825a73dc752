// Attention: its checks, and the choice between fused kernels and other ops.

#include "src/ops/attention.h"

#include <cmath>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/random.h"

namespace wick {
namespace {

using namespace detail;

void check_groups(const Shape& query, const Shape& key, const Shape& value) {
  const bool fits = query.size() == 4 && key.size() == 4 && value.size() == 4 && key[1] == value[1] &&
                    (query[1] == key[1] || (key[1] != 0 && query[1] > key[1] && query[1] % key[1] == 0));
  WICK_CHECK(fits, shape, "query ", query, ", key ", key, " and value ", value, " do not fit enable_gqa; each must be ",
             "[batch, heads, length, width], and keys and values need one number of heads that divides the queries'");
}

/// The leading sizes that the operands broadcast to. With `enable_gqa`, the heads are those of the queries.
Shape checked_batch(const TensorImpl& query, const TensorImpl& key, const TensorImpl& value, bool enable_gqa) {
  check_floating_point(query);
  Shape batch;
  bool fits = true;
  for (const TensorImpl* operand : {&query, &key, &value}) {
    check_same_device(query, *operand);
    check_same_dtype(query, *operand);
    fits = fits && operand->shape.size() >= 2;
    if (!fits) continue;
    Shape own = sub_shape(operand->shape, 0, operand->shape.size() - 2);
    if (enable_gqa) own[1] = query.shape[1];
    batch = broadcast_shapes(batch, own);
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
  // A mask that was written for [batch, heads, queries, keys] would land on whatever follows the batch.
  const int rank = mask.shape.size();
  WICK_CHECK(
      scores.size() <= 4 || rank <= 2 || rank >= scores.size() || product(sub_shape(mask.shape, 0, rank - 2)) == 1,
      shape, "attn_mask ", mask.shape, " has fewer dimensions than the scores' shape ", scores,
      ", so it is unclear which ones it means; unsqueeze() it to their rank, or use enable_gqa, which takes "
      "[batch, heads, length, width]");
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

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& batch,
              const AttentionOptions& options) {
  if (const int64_t queries = query.size(-2); options.is_causal && key.size(-2) > queries) {
    // No query sees the later keys, so nothing that they hold may matter.
    return attend(query, key.narrow(-2, 0, queries), value.narrow(-2, 0, queries), batch, options);
  }
  const Tensor fused = fused_attention(query, key, value, batch, options);
  return fused.defined() ? fused : composed_attention(query, key, value, batch, options);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Call call("scaled_dot_product_attention");
  if (autocasts(call)) {
    // A mask keeps its range and digits; float32 goes with any queries.
    AttentionOptions kept = options;
    kept.attn_mask = to_float32(options.attn_mask);
    return scaled_dot_product_attention(to_autocast_dtype(query), to_autocast_dtype(key), to_autocast_dtype(value),
                                        kept);
  }
  if (options.enable_gqa) check_groups(query.shape(), key.shape(), value.shape());
  const Shape batch = checked_batch(impl(query), impl(key), impl(value), options.enable_gqa);
  check_probability("dropout_p", options.dropout_p);
  AttentionOptions settled = options;
  settled.enable_gqa = options.enable_gqa && key.size(1) != query.size(1);
  settled.scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  if (options.attn_mask.defined()) {
    WICK_CHECK(!options.is_causal, value, "attn_mask and is_causal are both set; put the causal triangle in the mask");
    check_mask(impl(options.attn_mask), impl(query), concatenated(batch, {query.size(-2), key.size(-2)}));
    settled.attn_mask = compact(options.attn_mask);
  }
  return attend(query, key, value, batch, settled);
}

}  // namespace wick
