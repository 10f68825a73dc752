#pragma once

// The rarer elementwise ops, the ops that are made of them, and the narrow integers.

#include "check.h"

namespace api {

[[gnu::used]] inline void use_functions() {
  are<Tensor>(tan(t), asin(t), acos(t), atan(t), sinh(t), cosh(t), asinh(t), acosh(t), atanh(t));
  are<Tensor>(exp2(t), log10(t), erfc(t), erfinv(t), lgamma(t), logit(t), logit(t, x));
  are<Tensor>(fmod(t, x), copysign(t, x), xlogy(x, t), hypot(t, t), logaddexp(t, t), logical_xor(t, t));
  are<Tensor>(nan_to_num(t), nan_to_num(t, x, x, std::nullopt));
  are<Tensor>(relu6(t), hardtanh(t), hardtanh(t, x, x), prelu(t, t), elu(t), elu(t, x), selu(t), mish(t));
  are<Tensor>(hardsigmoid(t), hardswish(t), logsigmoid(t), glu(t), glu(t, n));
  are<Tensor>(nansum(t), nansum(t, {0, 1}, true), nanmean(t), nanmean(t, n, true), count_nonzero(t),
              count_nonzero(t, n));
  are<Tensor>(normalize(t), normalize(t, x, n, x), cosine_similarity(t, t), cosine_similarity(t, t, n, x));
  are<Tensor>(smooth_l1_loss(t, t), smooth_l1_loss(t, t, Reduction::sum, x));
  are<Tensor>(binary_cross_entropy(t, t), binary_cross_entropy(t, t, {.weight = t, .reduction = Reduction::none}));
  are<Tensor>(kl_div(t, t), kl_div(t, t, KLDivOptions{.reduction = KLDivReduction::batchmean, .log_target = true}));
  are<KLDivReduction>(KLDivReduction::none, KLDivReduction::mean, KLDivReduction::sum);
  are<bool>(set_flush_denormal(true), is_flush_denormal_enabled());
  are<DType>(int8, int16, DType::int8, DType::int16);
  static_assert(dtype_of<int8_t> == int8 && dtype_of<int16_t> == int16 && !Element<char> && !Element<uint16_t>);
}

[[gnu::used]] inline void use_ops_on_bits() {
  are<Tensor>(bitwise_not(t), bitwise_and(t, n), bitwise_or(n, t), bitwise_xor(t, t));
  are<Tensor>(bitwise_left_shift(t, n), bitwise_right_shift(t, t));
  are<Tensor>(~t, t & t, n & t, t | n, n | t, t ^ t, n ^ t, t << n, n << t, t >> t, n >> t, t % x, x % t);
  are<Tensor>(t &= t, t |= n, t ^= t, t <<= n, t >>= t, t %= x);
  t[0] |= n;
  t[t] &= n;
  // The arguments' types keep the operators of numbers.
  are<int64_t>(Integer(n) % Integer(n), Integer(n) << Integer(n), Integer(n) & n);
}

}  // namespace api
