// Attention from other ops. Queries are taken in blocks, so that memory grows with the length and not its square.

#include <algorithm>
#include <cmath>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/core/modes.h"
#include "src/core/override.h"
#include "src/ops/attention.h"
#include "src/ops/map.h"
#include "src/ops/random.h"
#include "src/ops/softmax.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// About how many scores a block has: enough to fill a GPU, or few enough to stay in a CPU's last cache.
constexpr int64_t gpu_block_scores = 1 << 25, cpu_block_scores = 1 << 21;
/// A block's queries are a multiple of this, which keeps its products efficient.
constexpr int64_t block_granule = 128;

Tensor transposed(const Tensor& matrices) { return matrices.transpose(-2, -1); }

/// Makes one matrix of the heads that share a head of `shared`, so that a product need not repeat that one.
Tensor in_groups(const Tensor& heads, const Tensor& shared) {
  if (heads.dim() < 3 || heads.size(-3) == shared.size(-3)) return heads;
  const Shape matrix{heads.size(-3) / shared.size(-3) * heads.size(-2), heads.size(-1)};
  return heads.reshape(concatenated(sub_shape(shared.shape(), 0, shared.dim() - 2), matrix));
}

/// The product of each of the `heads` with its head of `shared`.
Tensor times_shared(const Tensor& heads, const Tensor& shared) {
  const Shape shape = concatenated(sub_shape(heads.shape(), 0, heads.dim() - 1), shared.size(-1));
  return matmul(in_groups(heads, shared), shared).view(shape);
}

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

/// The operands share their leading sizes, except that the key and value may have fewer heads. The queries are scaled,
/// and no row of `bias` is all minus infinity.
struct Problem {
  Saved query, key, value, bias;
  Tensor triangle;  ///< If causal: a block's square on the diagonal, which is true above that.
  bool may_use_tf32;

  Tensor probabilities(const Block& block) const {
    const Tensor scores = times_shared(block.queries_of(*query), transposed(block.keys_of(*key)));
    if ((*bias).defined()) scores.add_((*bias).size(-2) == 1 ? *bias : block.queries_of(*bias));
    if (const int64_t width = block.keys - block.first; triangle.defined() && width > 0) {
      scores.slice(-1, block.first).masked_fill_(triangle.narrow(0, 0, block.count).narrow(1, 0, width), -INFINITY);
    }
    return softmax(scores, -1);
  }
};

/// What the backward pass has of a block. Without `probabilities`, it computes them again.
struct Kept {
  Block block;
  Tensor probabilities;
  std::optional<Draw> dropout;

  /// Dropout's scales are drawn again at each use, since keeping them would take a number for every score.
  Tensor dropped(const Tensor& weights) const {
    if (!dropout) return weights;
    const Tensor scales = allocate(weights.shape(), weights.dtype(), weights.device());
    draw_into(scales, *dropout);
    return scales.mul_(weights);
  }
};

/// Sums a block of scores over the dimensions that `bias` is repeated along.
Tensor summed_like(const Tensor& scores, const Tensor& bias) {
  Dims repeated;
  for (int dim = -scores.dim(); dim < 0; ++dim) {
    if (dim < -bias.dim() || bias.size(dim) == 1) repeated.push_back(dim);
  }
  return repeated.empty() ? scores : sum(scores, repeated, /*keepdim=*/true);
}

Tensor joined(const std::vector<Tensor>& parts) { return parts.size() == 1 ? parts[0] : cat(parts, -2); }

void attend_backward(const Problem& problem, const std::vector<Kept>& blocks, const Tensor& gradient,
                     InputGradients in) {
  const Override tf32(thread_modes.allows_tf32, problem.may_use_tf32);
  InputGradient &query = in[0], &key = in[1], &value = in[2], &bias = in[3];
  const Tensor g = gradient.contiguous();
  std::vector<Tensor> query_parts, bias_parts;
  for (const Kept& kept : blocks) {
    const Block& block = kept.block;
    const auto accumulate = [&](Tensor& total, const Tensor& like, const Tensor& weights, const Tensor& terms) {
      const Tensor part = matmul(transposed(in_groups(weights, like)), in_groups(block.queries_of(terms), like));
      if (!total.defined() && block.keys == like.size(-2)) {
        total = part;
        return;
      }
      if (!total.defined()) total = zeros_like(like);
      block.keys_of(total).add_(part);
    };
    // What was kept has no history, which a graph of this gradient needs.
    const Tensor probabilities =
        kept.probabilities.defined() && !is_grad_enabled() ? kept.probabilities : problem.probabilities(block);
    if (value.wanted) accumulate(value.value, *problem.value, kept.dropped(probabilities), g);
    if (!query.wanted && !key.wanted && !bias.wanted) continue;
    const Tensor scores =
        softmax_gradient(kept.dropped(times_shared(block.queries_of(g), transposed(block.keys_of(*problem.value)))),
                         probabilities.contiguous(), g.dim() - 1, /*log=*/false);
    if (query.wanted) query_parts.push_back(times_shared(scores, block.keys_of(*problem.key)));
    if (key.wanted) accumulate(key.value, *problem.key, scores, *problem.query);
    if (!bias.wanted) continue;
    const Tensor part = summed_like(scores, *problem.bias);
    if ((*problem.bias).size(-2) == 1 && !bias_parts.empty()) {
      bias_parts[0] = bias_parts[0] + part;
    } else {
      bias_parts.push_back(part);
    }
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
    problem.triangle = triu(filled({blocks[0].count, blocks[0].keys}, true, boolean, query.device()), 1);
  }
  std::vector<Kept> kept_blocks;
  Tensor result;
  {
    const NoGrad no_grad;
    const Override tf32(thread_modes.allows_tf32, may_use_tf32);
    std::vector<Tensor> parts;
    for (const Block& block : blocks) {
      const Tensor probabilities = problem.probabilities(block);
      Kept kept{block, blocks.size() == 1 ? probabilities : Tensor(), {}};
      if (options.dropout_p > 0) kept.dropout = next_dropout_draw(options.dropout_p);
      parts.push_back(times_shared(kept.dropped(probabilities), block.keys_of(*problem.value)));
      if (tracked) kept_blocks.push_back(std::move(kept));
    }
    result = joined(parts).detach();
  }
  if (!tracked) return result;
  attach_differentiable(result, {&query, &key, &value, &bias},
                        [problem, kept = std::move(kept_blocks)](const Tensor& g, InputGradients in) {
                          attend_backward(problem, kept, g, in);
                        });
  return result;
}

/// A mask as numbers to add. A row that would hide every key hides none, since its NaN would reach every gradient.
struct Bias {
  Tensor values;
  Tensor sees_a_key;  ///< [..., queries, 1]
  Tensor is_seen;     ///< [..., keys, 1]
};

Bias bias_from(const Tensor& mask, DType dtype) {
  const Tensor visible = mask.dtype() == boolean ? mask : mask != -INFINITY;
  const Tensor sees_a_key = any(visible, -1, true);
  const Tensor values = mask.dtype() == boolean ? where(mask, 0, where(sees_a_key, -INFINITY, 0.0).to(dtype))
                                                : where(sees_a_key, mask.to(dtype), 0);
  return {values, sees_a_key, transposed(visible.size(-2) == 1 ? visible : any(visible, -2, true))};
}

/// `operand` as a contiguous tensor with the whole batch. The rows that are not `used` become zeros, since a weight of
/// 0 would not cancel a NaN in them. Their gradient is 0 already.
Tensor prepared(const Tensor& operand, const Shape& batch, const Tensor& used) {
  const Shape shape = concatenated(batch, {operand.size(-2), operand.size(-1)});
  if (!used.defined()) return (operand.shape() == shape ? operand : operand.expand(shape)).contiguous();
  Tensor result = allocate(shape, operand.dtype(), operand.device());
  where_into(result, used, operand, 0);
  if (tracks(operand)) attach_differentiable(result, {&operand}, pass_through);
  return result;
}

bool is_shared_by_heads(const Tensor& operand) {
  return !operand.defined() || operand.dim() < 3 || operand.size(-3) == 1;
}

/// Whether any head in each of the `groups` sees a key.
Tensor seen_by_groups(const Tensor& is_seen, int64_t groups) {
  if (is_shared_by_heads(is_seen) || is_seen.size(-3) == groups) return is_seen;
  const Shape grouped{groups, is_seen.size(-3) / groups, is_seen.size(-2), 1};
  return any(is_seen.reshape(concatenated(sub_shape(is_seen.shape(), 0, is_seen.dim() - 3), grouped)), -3);
}

}  // namespace

Tensor detail::composed_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& batch,
                                  const AttentionOptions& options) {
  Shape key_batch = batch;
  if (options.enable_gqa) {
    key_batch[1] = key.size(1);
  } else if (!batch.empty() && is_shared_by_heads(key) && is_shared_by_heads(value) &&
             is_shared_by_heads(options.attn_mask)) {
    key_batch[batch.size() - 1] = 1;
  }
  // A 16-bit score of 50 can be off by 0.125, and its probability so by an eighth.
  const DType dtype = query.dtype(), wide = wide_dtype(dtype);
  const Bias bias = options.attn_mask.defined() ? bias_from(options.attn_mask, wide) : Bias();
  const Tensor is_seen = options.enable_gqa ? seen_by_groups(bias.is_seen, key.size(1)) : bias.is_seen;
  // TF32 holds every 16-bit float exactly, and runs on tensor cores.
  const Tensor result = attend(prepared(query.to(wide) * *options.scale, batch, bias.sees_a_key),
                               prepared(key.to(wide), key_batch, is_seen), prepared(value.to(wide), key_batch, is_seen),
                               bias.values, options,
                               /*may_use_tf32=*/dtype != wide)
                            .to(dtype);
  return bias.sees_a_key.defined() ? where(bias.sees_a_key, result, 0) : result;
}

}  // namespace wick
