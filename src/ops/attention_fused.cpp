// Attention on a device's own kernels. Results are laid out as their inputs are, so that the views which cut one
// projection into heads, and those that join the heads again, cost nothing in either direction.

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/backend/problems/attention.h"
#include "src/core/layout.h"
#include "src/ops/attention.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick::detail {
namespace {

/// Beyond this, it is faster to read each key once for a whole tile of queries.
constexpr int64_t few_queries = 8;

Shape batched(const Shape& batch, const Tensor& matrices) {
  return concatenated(batch, {matrices.size(-2), matrices.size(-1)});
}

/// `matrices` itself if the kernels can read its rows as `dtype`, and else a copy.
Tensor with_readable_rows(const Tensor& matrices, DType dtype) {
  // Asking for the address would compute a pending value, which can join the kernel of its copy.
  if (matrices.dtype() != dtype || matrices.stride(-1) != 1) return copied(matrices, dtype);
  const View view = view_of(matrices);
  auto addresses = reinterpret_cast<uintptr_t>(view.data);
  for (int dim = 0; dim < view.shape.size() - 1; ++dim) {
    if (view.shape[dim] > 1) addresses |= view.strides[dim] * element_size(view.dtype);
  }
  const bool is_aligned =
      addresses % Attention::row_alignment == 0 && matrices.stride(-2) < Attention::row_stride_limit;
  return is_aligned || view.device().is_cpu() ? matrices : copied(matrices, dtype);
}

/// If `operand` is a copy that has not been made yet, the view that it would be made from, in any floating dtype.
std::optional<Tensor> source_of_unmade_copy(const Tensor& operand) {
  const Tensor source = pending_copy_source(operand);
  if (!source.defined() || !is_floating_point(source.dtype())) return std::nullopt;
  // Under autocast, the copy has been cast in turn.
  const Tensor inner = pending_copy_source(source);
  return inner.defined() && inner.dtype() == source.dtype() ? inner : source;
}

/// The distinct heads of keys or values that are a copy of [batch, heads, repeats, rows, width]. Else undefined.
Tensor distinct_heads(const Tensor& operand, const Shape& batch) {
  if (batch.size() != 2 || operand.dim() != 4 || !operand.is_contiguous()) return {};
  const std::optional<Tensor> source = source_of_unmade_copy(operand);
  if (!source || source->dim() != 5 || source->stride(2) != 0) return {};
  const Shape sizes = source->shape();
  // The CPU adds in another order if rows start one element apart, which would then hold on one side alone.
  if (sizes[4] == 1 || source->stride(3) == 1) return {};
  const bool fits = sizes[2] > 1 && operand.shape() == Shape{sizes[0], sizes[1] * sizes[2], sizes[3], sizes[4]};
  return fits ? source->detach().select(2, 0) : Tensor();
}

/// The arrays that the kernels read for the keys and values. Autograd and the layouts of results never go by them, so
/// a program cannot tell whether its repeated heads were copied.
struct StoredKeys {
  StoredKeys(const Tensor& given_key, const Tensor& given_value, const Shape& query_batch, bool enable_gqa)
      : key(distinct_heads(given_key, query_batch)),
        value(distinct_heads(given_value, query_batch)),
        batch(query_batch) {
    const bool are_distinct = key.defined() && value.defined() && key.size(1) == value.size(1);
    if (!are_distinct) key = given_key, value = given_value;
    if (are_distinct || enable_gqa) batch[1] = key.size(1);
  }

  Tensor key, value;
  Shape batch;  ///< What their leading sizes broadcast to.
};

/// A new dense tensor whose dimensions lie in the order of `model`'s, unless that repeats its elements.
Tensor allocate_like(const View& model, const Shape& shape) {
  const int last = shape.size() - 1;
  Dims order;
  for (int dim = last - 1; dim >= 0; --dim) order.push_back(dim);
  if (!overlaps_itself(model.shape, model.strides)) {
    std::ranges::stable_sort(order, {}, [&](int64_t dim) { return model.strides[static_cast<int>(dim)]; });
  }
  Shape strides = shape;
  strides[last] = 1;
  for (int64_t step = shape[last]; const int dim : order) strides[dim] = std::exchange(step, step * shape[dim]);
  return allocate_strided(shape, strides, model.dtype, model.device());
}

/// The gradients of three operands that are the thirds of one array are likewise, and so join up with no copy.
std::array<Tensor, 3> allocate_gradients(const View& query, const View& key, const View& value) {
  if (query.shape.size() == 4 && key.shape[1] != query.shape[1]) {
    const auto with_all_heads = [&](const View& shared) {
      return allocate({shared.shape[0], query.shape[1], shared.shape[2], shared.shape[3]}, query.dtype, query.device());
    };
    return {allocate_like(query, query.shape), with_all_heads(key), with_all_heads(value)};
  }
  const auto distance = [&](const View& to) {
    const bool is_twin = to.storage == query.storage && to.shape == query.shape && to.strides == query.strides;
    const int64_t bytes = is_twin ? static_cast<std::byte*>(to.data) - static_cast<std::byte*>(query.data) : 0;
    return bytes / static_cast<int64_t>(element_size(to.dtype));
  };
  const int64_t gap = distance(key);
  const Shape whole = concatenated(3, query.shape);
  if (gap <= 0 || distance(value) != 2 * gap || !is_dense(whole, concatenated(gap, query.strides))) {
    return {allocate_like(query, query.shape), allocate_like(key, key.shape), allocate_like(value, value.shape)};
  }
  const Ref<Storage> storage = impl(allocate(whole, query.dtype, query.device())).storage;
  const auto third = [&](int i) { return make_tensor(storage, query.dtype, query.shape, query.strides, i * gap); };
  return {third(0), third(1), third(2)};
}

/// Gives `problem` its inputs and runs `attend` on it, while any copies that they needed are alive.
template <class Attend>
void with_inputs(Attention problem, const Tensor& given_query, const StoredKeys& stored, Tensor mask,
                 const Shape& batch, const Attend& attend) {
  const NoGrad no_grad;
  const DType dtype = given_query.dtype();
  const Tensor query = with_readable_rows(given_query, dtype), key = with_readable_rows(stored.key, dtype),
               value = with_readable_rows(stored.value, dtype);
  problem.query = broadcast_to(reading(query), batched(batch, query));
  problem.key = broadcast_to(reading(key), batched(stored.batch, key));
  problem.value = broadcast_to(reading(value), batched(stored.batch, value));
  Tensor query_bias, key_bias;
  if (mask.defined()) {
    if (problem.method == Attention::Method::tiled) {
      mask = mask.dtype() == boolean ? where(mask, 0.f, -INFINITY) : mask.to(float32);
      const auto highest = [&](int dim) { return mask.size(dim) == 1 ? mask : amax(mask, dim, /*keepdim=*/true); };
      query_bias = highest(-1);
      key_bias = highest(-2).transpose(-2, -1);
      problem.query_bias = broadcast_to(reading(query_bias), concatenated(batch, {query.size(-2), 1}));
      problem.key_bias = broadcast_to(reading(key_bias), concatenated(batch, {key.size(-2), 1}));
    } else if (problem.method == Attention::Method::blocks && mask.dtype() != boolean) {
      mask = mask.to(wide_dtype(dtype));
    }
    problem.mask = broadcast_to(reading(mask), concatenated(batch, {query.size(-2), key.size(-2)}));
  }
  attend(problem);
  backend(query.device()).attend(problem);
}

/// Adds up the gradients of the query heads that share each head of `operand`.
Tensor summed_over_groups(const Tensor& gradient, const Tensor& operand) {
  const int64_t groups = operand.size(1);
  return sum(gradient.view({gradient.size(0), groups, gradient.size(1) / groups, operand.size(2), operand.size(3)}), 2);
}

Attention::Method method_for(const Tensor& query, bool is_forward_only) {
  if (query.device().is_cpu()) return Attention::Method::blocks;
  return query.size(-2) <= few_queries && is_forward_only ? Attention::Method::decode : Attention::Method::tiled;
}

}  // namespace

Tensor fused_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Shape& batch,
                       const AttentionOptions& options) {
  const Tensor& mask = options.attn_mask;
  const Device device = query.device();
  if (product(batch) == 0 || query.numel() == 0 || value.numel() == 0 || tracks(mask)) return {};
  const bool tracked = tracks(query, key, value), drops = options.dropout_p > 0;
  const Attention settings{method_for(query, !tracked && !drops), options.is_causal, *options.scale, options.dropout_p};
  const bool keeps_results = tracked && settings.method == Attention::Method::tiled;
  const StoredKeys stored(key, value, batch, options.enable_gqa);
  Attention outline = settings;
  outline.query = broadcast_to(view_of(query), batched(batch, query));
  outline.key.shape = key.shape();
  outline.value.shape = value.shape();
  if (mask.defined()) outline.mask = view_of(mask);
  if (!backend(device).can_attend(outline)) return {};

  const Tensor dropout_keys = drops ? randint(INT64_MAX, batch, device) : Tensor();
  const Shape per_head = concatenated(batch, Attention::statistics_per_head(query.size(-2)));
  const Tensor statistics = keeps_results ? allocate(per_head, float32, device) : Tensor();
  const auto add_results = [dropout_keys, statistics](Attention& problem, const Tensor& out) {
    if (out.defined()) problem.out = view_of(out);
    if (dropout_keys.defined()) problem.dropout_keys = view_of(dropout_keys);
    if (statistics.defined()) problem.statistics = view_of(statistics);
  };
  Tensor result;
  with_inputs(settings, query, stored, mask, batch, [&](Attention& problem) {
    const Shape shape = concatenated(batch, {query.size(-2), value.size(-1)});
    result = device.is_cpu() ? allocate(shape, query.dtype(), device) : allocate_like(problem.query, shape);
    add_results(problem, result);
  });
  if (!tracked) return result;

  const Tensor kept_mask = mask.defined() && device.is_cpu() ? copied(mask, mask.dtype()) : mask;
  // The stored keys are found again in the backward pass, since a copy may have been made in between.
  Node& node =
      attach(result, {&query, &key, &value},
             [settings, batch, add_results, enable_gqa = options.enable_gqa, q = Saved(query), k = Saved(key),
              v = Saved(value), mask = Saved(kept_mask),
              out = saved_if(keeps_results, result)](const Tensor& g, InputGradients in) {
               if (is_grad_enabled()) {
                 return differentiate_formula(g, in, {*q, *k, *v}, [&](auto values) {
                   return composed_attention(values[0], values[1], values[2], batch,
                                             {.attn_mask = *mask,
                                              .is_causal = settings.is_causal,
                                              .scale = settings.scale,
                                              .enable_gqa = enable_gqa});
                 });
               }
               const Tensor gradient = with_readable_rows(g, g.dtype());
               with_inputs(settings, *q, StoredKeys(*k, *v, batch, enable_gqa), *mask, batch, [&](Attention& problem) {
                 add_results(problem, *out);
                 const std::array gradients = allocate_gradients(problem.query, problem.key, problem.value);
                 for (int i = 0; i < 3; ++i) in[i].value = gradients[i];
                 problem.out_gradient = reading(gradient);
                 problem.query_gradient = view_of(gradients[0]);
                 problem.key_gradient = view_of(gradients[1]);
                 problem.value_gradient = view_of(gradients[2]);
               });
               if (enable_gqa && in[1].wanted) in[1].value = summed_over_groups(in[1].value, *k);
               if (enable_gqa && in[2].wanted) in[2].value = summed_over_groups(in[2].value, *v);
             });
  node.is_differentiable = !drops;
  return result;
}

}  // namespace wick::detail
