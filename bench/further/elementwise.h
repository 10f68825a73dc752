#pragma once

// Elementwise functions, activations and losses.

#include "bench/further/table.h"

namespace bench::further {

inline void within_one(std::vector<Tensor>& inputs) {
  for (Tensor& input : inputs) input = sigmoid(input);
}

inline void above_one(std::vector<Tensor>& inputs) {
  for (Tensor& input : inputs) input = abs(input) * 4 + 1;
}

inline void as_masks(std::vector<Tensor>& inputs) {
  for (Tensor& input : inputs) input = input > 0;
}

template <auto dtype>
void as_integers(std::vector<Tensor>& inputs) {
  for (Tensor& input : inputs) input = (abs(input) * 4).to(dtype);
}

inline void add_elementwise(Table& table) {
  constexpr auto as_int8 = as_integers<EITHER(wick::int8, torch::kInt8)>;
  constexpr auto as_int16 = as_integers<EITHER(wick::int16, torch::kInt16)>;
  constexpr auto as_int32 = as_integers<EITHER(wick::int32, torch::kInt32)>;
  const Input large = floats({8192, 8192});

  table.add_both_passes("tan", {large}, [](In x) { return tan(x[0]); });
  table.add(
      "asin", {large}, [](In x) { return asin(x[0]); }, {}, within_one);
  table.add(
      "acos", {large}, [](In x) { return acos(x[0]); }, {}, within_one);
  table.add("atan", {large}, [](In x) { return atan(x[0]); });
  table.add("sinh", {large}, [](In x) { return sinh(x[0]); });
  table.add("cosh", {large}, [](In x) { return cosh(x[0]); });
  table.add("asinh", {large}, [](In x) { return asinh(x[0]); });
  table.add(
      "acosh", {large}, [](In x) { return acosh(x[0]); }, {}, above_one);
  table.add(
      "atanh", {large}, [](In x) { return atanh(x[0]); }, {}, within_one);
  table.add("exp2", {large}, [](In x) { return exp2(x[0]); });
  table.add(
      "log10", {large}, [](In x) { return log10(x[0]); }, {}, above_one);
  table.add("erfc", {large}, [](In x) { return erfc(x[0]); });
  table.add_both_passes(
      "erfinv", {large}, [](In x) { return erfinv(x[0]); }, {}, within_one);
  table.add_both_passes(
      "lgamma", {large}, [](In x) { return lgamma(x[0]); }, {}, above_one);
  table.add(
      "logit", {large}, [](In x) { return logit(x[0]); }, {}, within_one);
  table.add("selu", {large}, [](In x) { return selu(x[0]); });
  table.add_both_passes("elu", {large}, [](In x) { return elu(x[0]); });
  table.add("relu6", {large}, [](In x) { return relu6(x[0]); });
  table.add("hardtanh", {large}, [](In x) { return hardtanh(x[0]); });
  table.add("hardsigmoid", {large}, [](In x) { return hardsigmoid(x[0]); });
  table.add_both_passes("hardswish", {large}, [](In x) { return hardswish(x[0]); });
  table.add_both_passes("mish", {large}, [](In x) { return mish(x[0]); });
  table.add("logsigmoid", {large}, [](In x) { return EITHER(logsigmoid, log_sigmoid)(x[0]); });
  table.add("nan_to_num", {large}, [](In x) { return nan_to_num(x[0]); });
  table.add("fmod", {large, large}, [](In x) { return fmod(x[0], x[1]); });
  table.add("copysign", {large, large}, [](In x) { return copysign(x[0], x[1]); });
  table.add(
      "xlogy", {large, large}, [](In x) { return xlogy(x[0], x[1]); }, {}, above_one);
  table.add("logaddexp", {large, large}, [](In x) { return logaddexp(x[0], x[1]); });
  table.add("hypot", {large, large}, [](In x) { return hypot(x[0], x[1]); });
  table.add("isclose", {large, large}, [](In x) { return isclose(x[0], x[1]); });

  table.add(
      "logical_xor", {large, large}, [](In x) { return logical_xor(x[0], x[1]); }, {}, as_masks);
  table.add(
      "bitwise_not", {large}, [](In x) { return bitwise_not(x[0]); }, {}, as_int32);
  table.add(
      "bitwise_and", {large, large}, [](In x) { return bitwise_and(x[0], x[1]); }, {}, as_int32);
  table.add(
      "bitwise_or", {large, large}, [](In x) { return bitwise_or(x[0], x[1]); }, {}, as_int32);
  table.add(
      "bitwise_xor", {large, large}, [](In x) { return bitwise_xor(x[0], x[1]); }, {}, as_int32);
  table.add(
      "bitwise_left_shift", {large, large}, [](In x) { return bitwise_left_shift(x[0], x[1]); }, {}, as_int32);
  table.add(
      "bitwise_right_shift", {large, large}, [](In x) { return bitwise_right_shift(x[0], x[1]); }, {}, as_int32);
  table.add(
      "bitwise_and_of_masks", {large, large}, [](In x) { return x[0] & x[1]; }, {}, as_masks);
  table.add(
      "add_int8", {large, large}, [](In x) { return x[0] + x[1]; }, {}, as_int8);
  table.add(
      "mul_int16", {large, large}, [](In x) { return x[0] * x[1]; }, {}, as_int16);
  table.add(
      "sum_int8", {large}, [](In x) { return sum(x[0]); }, {}, as_int8);
  table.add(
      "int8_to_float32", {large}, [](In x) { return x[0].to(EITHER(wick::float32, torch::kFloat32)); }, {}, as_int8);

  table.add_both_passes("glu", {large}, [](In x) { return glu(x[0], -1); });
  table.add_both_passes("prelu", {floats({64, 256, 64, 64}), floats({256})}, [](In x) { return prelu(x[0], x[1]); });
  table.add("nansum", {large}, [](In x) { return nansum(x[0], EITHER(1, at::IntArrayRef{1})); });
  table.add("nanmean", {large}, [](In x) { return nanmean(x[0], EITHER(1, at::IntArrayRef{1})); });
  table.add("count_nonzero", {large}, [](In x) { return count_nonzero(x[0], EITHER(1, at::IntArrayRef{1})); });
  table.add_both_passes("normalize", {large},
                        [](In x) { return EITHER(wick, torch::nn::functional)::normalize(x[0]); });
  table.add_both_passes("cosine_similarity", {large, large}, [](In x) { return cosine_similarity(x[0], x[1]); });
  table.add(
      "binary_cross_entropy", {large, large}, [](In x) { return binary_cross_entropy(x[0], x[1]); }, {}, within_one);
  table.add(
      "kl_div", {large, large}, [](In x) { return kl_div(x[0], x[1]); }, {}, within_one);
  table.add_both_passes("smooth_l1_loss", {large, large}, [](In x) { return smooth_l1_loss(x[0], x[1]); });
}

}  // namespace bench::further
