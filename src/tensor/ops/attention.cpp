// Attention. Queries are taken in blocks, so that memory grows with the length and not with its square.

#include <algorithm>
#include <cmath>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/tf32.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// About how many scores a block has: enough to fill a GPU, or few enough to stay in a CPU's last cache.
constexpr int64_t gpu_block_scores = 1 << 25, cpu_block_scores = 1 << 21;
/// A block's queries are a multiple of this, which keeps its products efficient.
constexpr int64_t block_granule = 128;

Tensor transposed(const Tensor& matrices) { return matrices.transpose(-2, -1); }

/// Some queries, and how many of the keys any of them sees.
struct Block {
  int64_t first, count, keys;

  Tensor queries_of(const Tensor& all) const { return all.narrow(-2, first, count); }
  Tensor keys_of(const Tensor& all) const { return all.narrow(-2, 0, keys); }
};

std::vector<Block> plan_blocks(const Tensor& query, int64_t keys, bool is_causal) {
  const int64_t queries = query.size(-2), batch = product(sub_shape(query.shape(), 0, query.dim() - 2));
  const int64_t budget = query.device().is_cpu() ? cpu_block_scores : gpu_block_scores;
  const int64_t fitting = batch == 0 || keys == 0 ? queries : budget / batch / keys;
  const int64_t step = fitting >= queries ? queries : std::max<int64_t>(fitting / block_granule, 1) * block_granule;
  std::vector<Block> blocks;
  do {
    const int64_t first = std::ssize(blocks) * step, count = std::min(step, queries - first);
    blocks.push_back({first, count, is_causal ? std::min(keys, first + count) : keys});
  } while (blocks.back().first + step < queries);
  return blocks;
}

/// The operands share their leading sizes. The queries are scaled, and no row of `bias` is all minus infinity.
struct Problem {
  Saved query, key, value, bias;
  Tensor triangle;  ///< If causal: a block's square on the diagonal, with minus infinity above that.
  bool may_use_tf32;

  Tensor probabilities(const Block& block) const {
    const Tensor scores = matmul(block.queries_of(*query), transposed(block.keys_of(*key)));
    if ((*bias).defined()) scores.add_((*bias).size(-2) == 1 ? *bias : block.queries_of(*bias));
    if (const int64_t width = block.keys - block.first; triangle.defined() && width > 0) {
      scores.slice(-1, block.first).add_(triangle.narrow(0, 0, block.count).narrow(1, 0, width));
    }
    return softmax(scores, -1);
  }
};

/// What the backward pass has of a block. Without `probabilities`, it computes them again.
struct Kept {
  Block block;
  Tensor probabilities;
  Tensor dropout_scales;

  Tensor dropped(const Tensor& weights) const { return dropout_scales.defined() ? weights * dropout_scales : weights; }
};

Tensor gradient_of_scores(const Tensor& gradient, const Tensor& probabilities) {
  Tensor result = allocate(gradient.shape(), gradient.dtype(), gradient.device());
  if (result.numel() == 0) return result;
  const Shape rows = around_dim(result.shape(), result.dim() - 1);
  backend(result.device())
      .softmax_backward(reshaped(view_of(result), rows), reshaped(reading(packed(gradient)), rows),
                        reshaped(reading(packed(probabilities)), rows), /*log=*/false);
  return result;
}

Tensor joined(const std::vector<Tensor>& parts) { return parts.size() == 1 ? parts[0] : cat(parts, -2); }

void attend_backward(const Problem& problem, const std::vector<Kept>& blocks, const Tensor& gradient,
                     InputGradients in) {
  const Tf32Scope tf32(problem.may_use_tf32);
  InputGradient &query = in[0], &key = in[1], &value = in[2], &bias = in[3];
  const Tensor g = packed(gradient);
  std::vector<Tensor> query_parts, bias_parts;
  for (const Kept& kept : blocks) {
    const Block& block = kept.block;
    const auto accumulate = [&](Tensor& total, const Tensor& like, const Tensor& part) {
      if (!total.defined() && block.keys == like.size(-2)) {
        total = part;
        return;
      }
      if (!total.defined()) total = zeros_like(like);
      block.keys_of(total).add_(part);
    };
    const Tensor probabilities = kept.probabilities.defined() ? kept.probabilities : problem.probabilities(block);
    if (value.wanted) {
      accumulate(value.value, *problem.value, matmul(transposed(kept.dropped(probabilities)), block.queries_of(g)));
    }
    if (!query.wanted && !key.wanted && !bias.wanted) continue;
    const Tensor scores = gradient_of_scores(
        kept.dropped(matmul(block.queries_of(g), transposed(block.keys_of(*problem.value)))), probabilities);
    if (query.wanted) query_parts.push_back(matmul(scores, block.keys_of(*problem.key)));
    if (key.wanted) accumulate(key.value, *problem.key, matmul(transposed(scores), block.queries_of(*problem.query)));
    if (bias.wanted) bias_parts.push_back(scores);
  }
  if (query.wanted) query.value = joined(query_parts);
  if (bias.wanted) bias.value = joined(bias_parts);
}

Tensor attend(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
              const AttentionOptions& options, bool may_use_tf32) {
  const bool tracked = tracks(query, key, value, bias);
  const std::vector<Block> blocks = plan_blocks(query, key.size(-2), options.is_causal);
  Problem problem{Saved(query), Saved(key), Saved(value), Saved(bias), {}, may_use_tf32};
  if (options.is_causal) {
    problem.triangle = triu(filled({blocks[0].count, blocks[0].keys}, -INFINITY, query.dtype(), query.device()), 1);
  }
  std::vector<Kept> kept_blocks;
  Tensor result;
  {
    const NoGrad no_grad;
    const Tf32Scope tf32(may_use_tf32);
    std::vector<Tensor> parts;
    for (const Block& block : blocks) {
      const Tensor probabilities = problem.probabilities(block);
      Kept kept{block, blocks.size() == 1 ? probabilities : Tensor(), {}};
      if (options.dropout_p > 0) kept.dropout_scales = dropout(ones_like(probabilities), options.dropout_p);
      parts.push_back(matmul(kept.dropped(probabilities), block.keys_of(*problem.value)));
      if (tracked) kept_blocks.push_back(std::move(kept));
    }
    result = joined(parts).detach();
  }
  if (!tracked) return result;
  attach(result, {&query, &key, &value, &bias},
         [problem, kept = std::move(kept_blocks)](const Tensor& g, InputGradients in) {
           attend_backward(problem, kept, g, in);
         });
  return result;
}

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

/// A mask as numbers to add. A row that would hide every key hides none, since its NaN would reach every gradient.
struct Bias {
  Tensor values;
  Tensor sees_a_key;  ///< [..., queries, 1]
};

Bias bias_from(Tensor mask, DType dtype) {
  while (mask.dim() < 2) mask = mask.unsqueeze(0);
  if (mask.dtype() == boolean) {
    const Tensor sees_a_key = any(mask, -1, true);
    return {where(mask, 0, where(sees_a_key, -INFINITY, 0.0).to(dtype)), sees_a_key};
  }
  const Tensor sees_a_key = any(mask != -INFINITY, -1, true);
  return {where(sees_a_key, mask.to(dtype), 0), sees_a_key};
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const Call call("scaled_dot_product_attention");
  const Shape batch = checked_batch(impl(query), impl(key), impl(value));
  WICK_CHECK(options.dropout_p >= 0 && options.dropout_p <= 1, value, "dropout_p is ", options.dropout_p,
             ", but a probability must be in [0, 1]");
  // A 16-bit score of 50 can be off by 0.125, and its probability so by an eighth.
  const DType dtype = query.dtype(), wide = promote_types(dtype, float32);
  Bias bias;
  if (options.attn_mask.defined()) {
    WICK_CHECK(!options.is_causal, value, "attn_mask and is_causal are both set; put the causal triangle in the mask");
    check_mask(impl(options.attn_mask), impl(query), concatenated(batch, {query.size(-2), key.size(-2)}));
    bias = bias_from(options.attn_mask, wide);
  }

  const auto prepared = [&](const Tensor& operand) {
    const Shape shape = concatenated(batch, {operand.size(-2), operand.size(-1)});
    return (operand.shape() == shape ? operand.to(wide) : operand.to(wide).expand(shape)).contiguous();
  };
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(query.size(-1))));
  // TF32 holds every 16-bit float exactly, and runs on tensor cores.
  const Tensor result = attend(prepared(query.to(wide) * scale), prepared(key), prepared(value), bias.values, options,
                               /*may_use_tf32=*/dtype != wide)
                            .to(dtype);
  return bias.sees_a_key.defined() ? where(bias.sees_a_key, result, 0) : result;
}

}  // namespace wick
