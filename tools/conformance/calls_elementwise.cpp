// The calls of the rarer elementwise ops, and of the reductions and losses that are made of them.

#include "tools/conformance/call_table.h"

namespace wick::conformance {
namespace {

KLDivOptions kl_div_options(In a) {
  return {KLDivReduction(a.choice("reduction", {"none", "mean", "sum", "batchmean"})), a.flag("log_target")};
}

}  // namespace

Calls elementwise_calls() {
  return {
      {"tan", unary(tan)},
      {"asin", unary(asin)},
      {"acos", unary(acos)},
      {"atan", unary(atan)},
      {"sinh", unary(sinh)},
      {"cosh", unary(cosh)},
      {"asinh", unary(asinh)},
      {"acosh", unary(acosh)},
      {"atanh", unary(atanh)},
      {"exp2", unary(exp2)},
      {"log10", unary(log10)},
      {"erfc", unary(erfc)},
      {"erfinv", unary(erfinv)},
      {"lgamma", unary(lgamma)},
      {"bitwise_not", unary(bitwise_not)},
      {"selu", unary(selu)},
      {"hardsigmoid", unary(hardsigmoid)},
      {"logsigmoid", unary(logsigmoid)},
      {"relu6", unary(relu6)},
      {"hardswish", unary(hardswish)},
      {"mish", unary(mish)},
      {"fmod", on_operands(fmod)},
      {"copysign", on_operands(copysign)},
      {"xlogy", on_operands(xlogy)},
      {"bitwise_and", on_operands(bitwise_and)},
      {"bitwise_or", on_operands(bitwise_or)},
      {"bitwise_xor", on_operands(bitwise_xor)},
      {"bitwise_left_shift", on_operands(bitwise_left_shift)},
      {"bitwise_right_shift", on_operands(bitwise_right_shift)},
      {"logaddexp", on_tensors(logaddexp)},
      {"hypot", on_tensors(hypot)},
      {"logical_xor", on_tensors(logical_xor)},
      {"nansum", reducing(nansum)},
      {"nanmean", reducing(nanmean)},
      {"count_nonzero", [](In a) { return count_nonzero(a.input(), a.dims()); }},
      {"logit", [](In a) { return logit(a.input(), a.optional_real("eps")); }},
      {"nan_to_num",
       [](In a) { return nan_to_num(a.input(), a.real("nan"), a.optional_real("posinf"), a.optional_real("neginf")); }},
      {"isclose",
       [](In a) { return isclose(a.input(), a.tensor("other"), a.real("rtol"), a.real("atol"), a.flag("equal_nan")); }},
      {"elu", [](In a) { return elu(a.input(), a.real("alpha")); }},
      {"hardtanh", [](In a) { return hardtanh(a.input(), a.real("min_val"), a.real("max_val")); }},
      {"glu", [](In a) { return glu(a.input(), a.dim()); }},
      {"prelu", [](In a) { return prelu(a.input(), a.tensor("weight")); }},
      {"normalize", [](In a) { return normalize(a.input(), a.real("p"), a.dim(), a.real("eps")); }},
      {"cosine_similarity",
       [](In a) { return cosine_similarity(a.tensor("x1"), a.tensor("x2"), a.dim(), a.real("eps")); }},
      {"binary_cross_entropy",
       [](In a) {
         return binary_cross_entropy(a.input(), a.tensor("target"), {a.optional_tensor("weight"), reduction(a)});
       }},
      {"kl_div", [](In a) { return kl_div(a.input(), a.tensor("target"), kl_div_options(a)); }},
      {"smooth_l1_loss",
       [](In a) { return smooth_l1_loss(a.input(), a.tensor("target"), reduction(a), a.real("beta")); }},
  };
}

}  // namespace wick::conformance
