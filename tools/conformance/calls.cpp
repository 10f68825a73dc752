#include "tools/conformance/calls.h"

#include <wick/ops.h>
#include <wick/optim.h>

#include "tools/conformance/call_table.h"

namespace wick::conformance {
namespace {

Tensor call_to(In a) {
  const std::optional<DType> dtype = a.options().dtype;
  if (!dtype) throw BadCase("the argument dtype is null");
  return a.input().to(*dtype);
}

Tensors call_batch_norm(In a) {
  const Tensor mean = a.optional_tensor("running_mean"), variance = a.optional_tensor("running_var");
  Tensors results{batch_norm(a.input(), mean, variance, a.optional_tensor("weight"), a.optional_tensor("bias"),
                             a.flag("training"), a.real("momentum"), a.real("eps"))};
  if (mean.defined()) results.push_back(mean);
  if (variance.defined()) results.push_back(variance);
  return results;
}

CrossEntropyOptions class_loss_options(In a) {
  return {.weight = a.optional_tensor("weight"), .ignore_index = a.integer("ignore_index"), .reduction = reduction(a)};
}

RecurrentWeights recurrent_weights(In a) {
  return {a.tensor("weight_ih"), a.tensor("weight_hh"), a.optional_tensor("bias_ih"), a.optional_tensor("bias_hh")};
}

Tensors call_lstm(In a) {
  const LSTMResult result = lstm(a.input(), recurrent_weights(a),
                                 {a.optional_tensor("h_0"), a.optional_tensor("c_0"), a.flag("batch_first")});
  return {result.output, result.h_n, result.c_n};
}

Tensors call_gru(In a) {
  const GRUResult result = gru(a.input(), recurrent_weights(a), {a.optional_tensor("h_0"), a.flag("batch_first")});
  return {result.output, result.h_n};
}

optim::SGDOptions sgd_options(In a) {
  return {a.real("lr"), a.real("momentum"), a.real("weight_decay"), a.flag("nesterov")};
}

template <class Settings>
Settings adam_options(In a) {
  return {a.real("lr"), {a.real("betas.0"), a.real("betas.1")}, a.real("eps"), a.real("weight_decay")};
}

Calls basic_calls() {
  return {
      {"neg", unary(neg)},
      {"abs", unary(abs)},
      {"floor", unary(floor)},
      {"ceil", unary(ceil)},
      {"round", unary(round)},
      {"trunc", unary(trunc)},
      {"sign", unary(sign)},
      {"isnan", unary(isnan)},
      {"isinf", unary(isinf)},
      {"isfinite", unary(isfinite)},
      {"logical_not", unary(logical_not)},
      {"square", unary(square)},
      {"exp", unary(exp)},
      {"expm1", unary(expm1)},
      {"log", unary(log)},
      {"log1p", unary(log1p)},
      {"log2", unary(log2)},
      {"sqrt", unary(sqrt)},
      {"rsqrt", unary(rsqrt)},
      {"reciprocal", unary(reciprocal)},
      {"sin", unary(sin)},
      {"cos", unary(cos)},
      {"tanh", unary(tanh)},
      {"erf", unary(erf)},
      {"sigmoid", unary(sigmoid)},
      {"relu", unary(relu)},
      {"silu", unary(silu)},
      {"add", on_operands(add)},
      {"sub", on_operands(sub)},
      {"mul", on_operands(mul)},
      {"div", on_operands(div)},
      {"floor_divide", on_operands(floor_divide)},
      {"remainder", on_operands(remainder)},
      {"maximum", on_operands(maximum)},
      {"minimum", on_operands(minimum)},
      {"eq", on_operands(eq)},
      {"ne", on_operands(ne)},
      {"lt", on_operands(lt)},
      {"le", on_operands(le)},
      {"gt", on_operands(gt)},
      {"ge", on_operands(ge)},
      {"logical_and", on_tensors(logical_and)},
      {"logical_or", on_tensors(logical_or)},
      {"atan2", on_tensors(atan2)},
      {"pow", [](In a) { return pow(a.operand("input"), a.operand("exponent")); }},
      {"where", [](In a) { return where(a.tensor("condition"), a.operand("input"), a.operand("other")); }},
      {"clamp", [](In a) { return clamp(a.input(), a.optional_operand("min"), a.optional_operand("max")); }},
      {"masked_fill", [](In a) { return masked_fill(a.input(), a.tensor("mask"), a.scalar("value")); }},
      {"lerp", [](In a) { return lerp(a.input(), a.tensor("end"), a.operand("weight")); }},
      {"leaky_relu", [](In a) { return leaky_relu(a.input(), a.real("negative_slope")); }},
      {"softplus", [](In a) { return softplus(a.input(), a.real("beta"), a.real("threshold")); }},
      {"gelu",
       [](In a) {
         return gelu(a.input(), Approximate(a.choice("approximate", {"none", "tanh"})));
       }},
      {"to", call_to},

      {"sum", reducing(sum)},
      {"mean", reducing(mean)},
      {"prod", reducing(prod)},
      {"logsumexp", reducing(logsumexp)},
      {"amax", reducing(amax)},
      {"amin", reducing(amin)},
      {"argmax", reducing(argmax)},
      {"argmin", reducing(argmin)},
      {"any", reducing(any)},
      {"all", reducing(all)},
      {"var", [](In a) { return var(a.input(), a.dims(), a.integer("correction"), a.flag("keepdim")); }},
      {"std", [](In a) { return stddev(a.input(), a.dims(), a.integer("correction"), a.flag("keepdim")); }},
      {"vector_norm", [](In a) { return vector_norm(a.input(), a.real("ord"), a.dims(), a.flag("keepdim")); }},
      {"cumsum", [](In a) { return cumsum(a.input(), a.dim()); }},

      {"reshape", [](In a) { return a.input().reshape(a.integers("shape")); }},
      {"permute", [](In a) { return a.input().permute(a.integers("dims")); }},
      {"transpose", [](In a) { return a.input().transpose(a.integer("dim0"), a.integer("dim1")); }},
      {"squeeze", [](In a) { return a.optional_integer("dim") ? a.input().squeeze(a.dim()) : a.input().squeeze(); }},
      {"unsqueeze", [](In a) { return a.input().unsqueeze(a.dim()); }},
      {"expand", [](In a) { return a.input().expand(a.integers("size")); }},
      {"flatten", [](In a) { return a.input().flatten(a.integer("start_dim"), a.integer("end_dim")); }},
      {"narrow", [](In a) { return a.input().narrow(a.dim(), a.integer("start"), a.integer("length")); }},
      {"select", [](In a) { return a.input().select(a.dim(), a.integer("index")); }},
      {"slice",
       [](In a) {
         return a.input().slice(a.dim(), a.optional_integer("start"), a.optional_integer("end"), a.integer("step"));
       }},
      {"split", [](In a) { return split(a.input(), a.integer("split_size"), a.dim()); }},
      {"split_with_sizes", [](In a) { return split_with_sizes(a.input(), a.integers("split_sizes"), a.dim()); }},
      {"chunk", [](In a) { return chunk(a.input(), a.integer("chunks"), a.dim()); }},
      {"cat", [](In a) { return cat(a.tensors("tensors"), a.dim()); }},
      {"stack", [](In a) { return stack(a.tensors("tensors"), a.dim()); }},
      {"flip", [](In a) { return flip(a.input(), a.integers("dims")); }},
      {"roll", [](In a) { return roll(a.input(), a.integers("shifts"), a.integers("dims")); }},
      {"repeat", [](In a) { return repeat(a.input(), a.integers("repeats")); }},
      {"tril", [](In a) { return tril(a.input(), a.integer("diagonal")); }},
      {"triu", [](In a) { return triu(a.input(), a.integer("diagonal")); }},
      {"pad", [](In a) { return pad(a.input(), a.integers("pad"), a.scalar("value")); }},

      {"index_select", [](In a) { return index_select(a.input(), a.dim(), a.tensor("index")); }},
      {"gather", [](In a) { return gather(a.input(), a.dim(), a.tensor("index")); }},
      {"scatter", [](In a) { return scatter(a.input(), a.dim(), a.tensor("index"), a.operand("src")); }},
      {"scatter_add", [](In a) { return scatter_add(a.input(), a.dim(), a.tensor("index"), a.tensor("src")); }},
      {"index_add", [](In a) { return index_add(a.input(), a.dim(), a.tensor("index"), a.tensor("source")); }},
      {"embedding", [](In a) { return embedding(a.input(), a.tensor("weight"), a.optional_integer("padding_idx")); }},
      {"one_hot", [](In a) { return one_hot(a.input(), a.integer("num_classes")); }},
      {"masked_select", [](In a) { return masked_select(a.input(), a.tensor("mask")); }},
      {"nonzero", [](In a) { return nonzero(a.input()); }},
      {"sort", [](In a) { return both(sort(a.input(), a.dim(), a.flag("descending"))); }},
      {"argsort", [](In a) { return argsort(a.input(), a.dim(), a.flag("descending")); }},
      {"topk", [](In a) { return both(topk(a.input(), a.integer("k"), a.dim(), a.flag("largest"))); }},
      {"arange", [](In a) { return arange(a.scalar("start"), a.scalar("end"), a.scalar("step"), a.options()); }},
      {"linspace", [](In a) { return linspace(a.real("start"), a.real("end"), a.integer("steps"), a.options()); }},
      {"eye", [](In a) { return eye(a.integer("n"), a.integer("m"), a.options()); }},

      {"matmul", on_tensors(matmul)},
      {"linear", [](In a) { return linear(a.input(), a.tensor("weight"), a.optional_tensor("bias")); }},
      {"softmax", [](In a) { return softmax(a.input(), a.dim()); }},
      {"log_softmax", [](In a) { return log_softmax(a.input(), a.dim()); }},
      {"layer_norm",
       [](In a) {
         return layer_norm(a.input(), a.integers("normalized_shape"), a.optional_tensor("weight"),
                           a.optional_tensor("bias"), a.real("eps"));
       }},
      {"rms_norm",
       [](In a) {
         return rms_norm(a.input(), a.integers("normalized_shape"), a.optional_tensor("weight"),
                         a.optional_real("eps"));
       }},
      {"group_norm",
       [](In a) {
         return group_norm(a.input(), a.integer("num_groups"), a.optional_tensor("weight"), a.optional_tensor("bias"),
                           a.real("eps"));
       }},
      {"batch_norm", call_batch_norm},

      {"conv1d",
       [](In a) {
         return conv1d(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                       {.stride = a.integer("stride"),
                        .padding = a.integer("padding"),
                        .dilation = a.integer("dilation"),
                        .groups = a.integer("groups")});
       }},
      {"conv2d",
       [](In a) {
         return conv2d(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                       {.stride = a.pair("stride"),
                        .padding = a.pair("padding"),
                        .dilation = a.pair("dilation"),
                        .groups = a.integer("groups")});
       }},
      {"conv_transpose2d",
       [](In a) {
         return conv_transpose2d(a.input(), a.tensor("weight"), a.optional_tensor("bias"),
                                 {.stride = a.pair("stride"),
                                  .padding = a.pair("padding"),
                                  .output_padding = a.pair("output_padding"),
                                  .groups = a.integer("groups"),
                                  .dilation = a.pair("dilation")});
       }},
      {"max_pool2d",
       [](In a) {
         return max_pool2d(a.input(), a.pair("kernel_size"),
                           {.stride = a.pair("stride"),
                            .padding = a.pair("padding"),
                            .dilation = a.pair("dilation"),
                            .ceil_mode = a.flag("ceil_mode")});
       }},
      {"avg_pool2d",
       [](In a) {
         return avg_pool2d(a.input(), a.pair("kernel_size"),
                           {.stride = a.pair("stride"),
                            .padding = a.pair("padding"),
                            .ceil_mode = a.flag("ceil_mode"),
                            .count_include_pad = a.flag("count_include_pad")});
       }},
      {"adaptive_avg_pool2d", [](In a) { return adaptive_avg_pool2d(a.input(), a.pair("output_size")); }},
      {"interpolate",
       [](In a) {
         return interpolate(a.input(), a.pair("size"),
                            {.mode = Interpolation(a.choice("mode", {"nearest", "bilinear"})),
                             .align_corners = a.flag("align_corners")});
       }},

      {"cross_entropy", [](In a) { return cross_entropy(a.input(), a.tensor("target"), class_loss_options(a)); }},
      {"nll_loss", [](In a) { return nll_loss(a.input(), a.tensor("target"), class_loss_options(a)); }},
      {"mse_loss", [](In a) { return mse_loss(a.input(), a.tensor("target"), reduction(a)); }},
      {"l1_loss", [](In a) { return l1_loss(a.input(), a.tensor("target"), reduction(a)); }},
      {"huber_loss", [](In a) { return huber_loss(a.input(), a.tensor("target"), reduction(a), a.real("delta")); }},
      {"binary_cross_entropy_with_logits",
       [](In a) {
         return binary_cross_entropy_with_logits(a.input(), a.tensor("target"),
                                                 {.weight = a.optional_tensor("weight"),
                                                  .reduction = reduction(a),
                                                  .pos_weight = a.optional_tensor("pos_weight")});
       }},
      {"scaled_dot_product_attention",
       [](In a) {
         return scaled_dot_product_attention(a.tensor("query"), a.tensor("key"), a.tensor("value"),
                                             {.attn_mask = a.optional_tensor("attn_mask"),
                                              .is_causal = a.flag("is_causal"),
                                              .scale = a.optional_real("scale")});
       }},
      {"lstm", call_lstm},
      {"gru", call_gru},
      {"optim_sgd", [](In a) { return train<optim::SGD>(a, sgd_options(a)); }},
      {"optim_adam", [](In a) { return train<optim::Adam>(a, adam_options<optim::AdamOptions>(a)); }},
      {"optim_adamw", [](In a) { return train<optim::AdamW>(a, adam_options<optim::AdamWOptions>(a)); }},
  };
}

}  // namespace

const Call* find_call(const std::string& op) {
  static const Calls calls = [] {
    Calls all = basic_calls();
    for (Calls family : {elementwise_calls(), arrays_calls(), layers_calls(), linalg_calls(), modules_calls()})
      all.merge(family);
    return all;
  }();
  const auto found = calls.find(op);
  return found == calls.end() ? nullptr : &found->second;
}

}  // namespace wick::conformance
