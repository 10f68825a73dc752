#pragma once

// methods.inc, and what else makes a libtorch program's lines compile as they are.

#ifdef HAS_LINALG
#include <wick/linalg.h>
#endif

#include "check.h"

namespace api {

[[gnu::used]] inline void use_elementwise_methods() {
  are<Tensor>(t.add(x), t.sub(t), t.mul(x), t.div(t), t.floor_divide(x), t.remainder(x), t.pow(x));
  are<Tensor>(t.add(t, x), t.sub(t, x), t.add_(t, x), t.sub_(t, x), t.maximum(t), t.minimum(t), t.atan2(t),
              t.atan2_(t));
  are<Tensor>(t.addcmul(t, t), t.addcmul(t, t, x), t.addcdiv(t, t), t.addcdiv(t, t, x), t.lerp(t, x));
  are<Tensor>(t.clamp(x), t.clamp({}, t), t.clamp_min(x), t.clamp_max(t), t.clamp_min_(x), t.clamp_max_(t));
  are<Tensor>(t.neg(), t.abs(), t.sign(), t.square(), t.floor(), t.ceil(), t.round(), t.trunc());
  are<Tensor>(t.exp(), t.expm1(), t.log(), t.log1p(), t.log2(), t.sqrt(), t.rsqrt(), t.reciprocal());
  are<Tensor>(t.sin(), t.cos(), t.erf(), t.tanh(), t.sigmoid(), t.relu(), t.bernoulli());
  are<Tensor>(t.tan(), t.tan_(), t.asin(), t.asin_(), t.acos(), t.acos_(), t.atan(), t.atan_());
  are<Tensor>(t.sinh(), t.sinh_(), t.cosh(), t.cosh_(), t.asinh(), t.asinh_(), t.acosh(), t.acosh_());
  are<Tensor>(t.atanh(), t.atanh_(), t.exp2(), t.exp2_(), t.log10(), t.log10_(), t.erfc(), t.erfc_());
  are<Tensor>(t.erfinv(), t.erfinv_(), t.lgamma(), t.lgamma_());
  are<Tensor>(t.fmod(x), t.fmod_(x), t.copysign(x), t.copysign_(x), t.xlogy(x), t.xlogy_(x));
  are<Tensor>(t.hypot(t), t.hypot_(t), t.logical_xor(t), t.logical_xor_(t), t.logaddexp(t), t.prelu(t));
  are<Tensor>(t.logit(), t.logit_(), t.nan_to_num(), t.nan_to_num_());
  are<Tensor>(t.logit(x), t.logit_(x), t.nan_to_num(x, x, x), t.nan_to_num_(x, x, x));
  are<Tensor>(t.bitwise_not(), t.bitwise_not_(), t.bitwise_and(t), t.bitwise_and_(t));
  are<Tensor>(t.bitwise_or(t), t.bitwise_or_(t), t.bitwise_xor(t), t.bitwise_xor_(t));
  are<Tensor>(t.bitwise_left_shift(n), t.bitwise_left_shift_(n), t.bitwise_right_shift(n), t.bitwise_right_shift_(n));
  are<Tensor>(t.eq(x), t.ne(x), t.lt(x), t.le(t), t.gt(t), t.ge(t), t.isnan(), t.isinf(), t.isfinite());
  are<Tensor>(t.eq_(x), t.ne_(x), t.lt_(x), t.le_(t), t.gt_(t), t.ge_(t));
  are<Tensor>(t.logical_not(), t.logical_and(t), t.logical_or(t));
  are<Tensor>(t.logical_not_(), t.logical_and_(t), t.logical_or_(t));
  are<Tensor>(t.isclose(t), t.isclose(t, x, x, true), t.where(t, x), t.masked_fill(t, x));
  are<bool>(t.allclose(t), t.allclose(t, x, x, true, here), t.equal(t), t.equal(t, here));
}

[[gnu::used]] inline void use_reducing_methods() {
  are<Tensor>(t.sum(), t.sum({0, 1}, true), t.mean(), t.mean(n, true), t.prod(), t.prod(n, true));
  are<Tensor>(t.logsumexp(), t.logsumexp(n, true), t.amax(), t.amax(n, true), t.amin(), t.amin(n, true));
  are<Tensor>(t.argmax(), t.argmax(n, true), t.argmin(), t.argmin(n, true));
  are<Tensor>(t.any(), t.any(n, true), t.all(), t.all(n, true), t.norm(), t.norm(x, {0, 1}, true));
  are<Tensor>(t.var(), t.var(n, n, true), t.var(false), t.var(n, false), t.var({0, 1}, false, true));
  are<Tensor>(t.std(), t.std(n, n, true), t.std(false), t.std(n, false), t.std({0, 1}, false, true));
  are<Tensor>(t.max(), t.min(), t.max(t), t.min(t), t.cumsum(n), t.cumsum_(n), t.softmax(n), t.log_softmax(n));
  are<ValuesAndIndices>(t.max(n), t.max(n, true), t.min(n), t.min(n, true));
  are<Tensor>(t.nansum(), t.nansum(n, true), t.nanmean(), t.nanmean(n, true), t.count_nonzero(), t.count_nonzero(n));
  are<Tensor>(t.trace(), t.median(), t.cumprod(n), t.cumprod_(n), t.logcumsumexp(n));
  are<ValuesAndIndices>(t.median(n), t.median(n, true), t.kthvalue(n), t.kthvalue(n, n, true));
  are<ValuesAndIndices>(t.cummax(n), t.cummin(n));
  are<Tensor>(t.quantile(x), t.quantile(t, n, true), t.quantile(x, {}, false, QuantileInterpolation::lower));
  are<Tensor>(t.bincount(), t.bincount(t, n, here), t.histc(), t.histc(n, x, x));
  are<Tensor>(t.matmul(t), t.mm(t), t.bmm(t), t.dot(t), t.outer(t), t.kron(t), t.cross(t), t.cross(t, n));
}

#ifdef HAS_LINALG
[[gnu::used]] inline void use_linear_algebra_methods() {
  are<Tensor>(t.inverse(), t.pinverse(), t.det(), t.slogdet().sign, t.qr().q, t.qr(false).r);
  are<Tensor>(t.cholesky(), t.cholesky(true), t.cholesky_solve(t), t.cholesky_solve(t, true));
  are<Tensor>(t.stft(n), t.stft(n, {.center = false}), t.istft(n), t.istft(n, {}), t.istft(n, {}, n));
}
#endif

[[gnu::used]] inline void use_arranging_methods() {
  are<Tensors>(t.split(n), t.split(n, n), t.split({n, n}), t.split({n, n}, n));
  are<Tensors>(t.split_with_sizes({n, n}), t.split_with_sizes({n, n}, n));
  are<Tensors>(t.chunk(n), t.chunk(n, n), t.unbind(), t.unbind(n));
  are<Tensor>(t.flip({0, 1}), t.roll(n), t.roll({n, n}, {0, 1}), t.repeat({n, n}));
  are<Tensor>(t.movedim(n, n), t.unfold(n, n, n), t.diagonal(), t.diagonal(n, n, n));
  are<Tensor>(t.diag(), t.diag(n), t.diag_embed(), t.diag_embed(n, n, n));
  are<Tensor>(t.tril(), t.tril(n), t.triu(), t.triu(n));
  are<Tensor>(t.index_select(n, t), t.gather(n, t), t.scatter(n, t, x), t.scatter_add(n, t, t), t.index_add(n, t, t));
  are<Tensor>(t.repeat_interleave(n), t.repeat_interleave(t, n, n, here), t.take_along_dim(t), t.take_along_dim(t, n));
  are<Tensor>(t.index_copy(n, t, t), t.index_copy_(n, t, t), t.index_fill(n, t, x), t.index_fill_(n, t, x));
  are<Tensor>(t.scatter_reduce(n, t, t, Reduce::sum), t.scatter_reduce(n, t, t, Reduce::sum, false));
  are<Tensor>(t.scatter_reduce_(n, t, t, Reduce::sum), t.scatter_reduce_(n, t, t, Reduce::sum, false));
  are<Tensor>(t.masked_scatter(t, t), t.masked_scatter_(t, t));
  are<Tensor>(t.masked_select(t), t.masked_select(t, here), t.nonzero(), t.nonzero(here));
  are<Tensor>(t.multinomial(n), t.multinomial(n, true), t.argsort(), t.argsort(n, true));
  are<ValuesAndIndices>(t.sort(), t.sort(n, true), t.topk(n), t.topk(n, n, true, true));
}

[[gnu::used]] inline void use_libtorch_spellings() {
  are<Shape>(t.sizes());
  are<std::vector<int64_t>>(t.sizes().vec());
  are<DType>(t.scalar_type());
  are<int64_t>(t.element_size());
  are<bool>(t.is_floating_point(), t.is_cpu(), t.is_cuda());
  are<Options>(t.options());
  are<float*>(t.data_ptr<float>());
  are<void*>(t.data_ptr(), t.data_ptr(here));
  are<Tensor>(t.unflatten(n, {n, -1}), t.view_as(t), t.reshape_as(t), t.expand_as(t), t.mT());
  are<Tensor>(t.to(t), t.to(t, here), t.type_as(t), t.type_as(t, here), t.cpu(), t.cpu(here), t.cuda(), t.cuda(here));
  are<Tensor>(t.new_empty({n}), t.new_empty({n}, int64), t.new_zeros({n}), t.new_zeros({n}, int64));
  are<Tensor>(t.new_ones({n}), t.new_ones({n}, int64), t.new_full({n}, x), t.new_full({n}, x, int64));
  are<Tensor>(t.set_requires_grad(true));
  are<std::string>(t.grad_fn());
  are<Tensor>(tensor({{x, x}, {x, x}}), tensor({{x}, {x}}, {.device = cuda}), tensor({{n, n}}, cuda));
}

inline Tensor by_value(Tensor input) { return input; }
inline Selection positive(const Tensor& input) { return input[input > 0]; }

[[gnu::used]] inline void use_functions_as_layers(nn::Sequential& net) {
  net.add(by_value).add(positive).add(tanh).add(leaky_relu, x);
  are<Tensor>(net[n](t));
  static_assert(std::is_same_v<decltype(net.add(pad)), nn::Sequential&>);  // A call would name the remedy.
}

[[gnu::used]] inline void use_mixed_indices() {
  const std::vector<TensorIndex> entries = {TensorIndex(), TensorIndex(t), TensorIndex(ellipsis), TensorIndex(range()),
                                            TensorIndex(n)};
  are<const Tensor*>(entries[0].tensor());
  are<Index>(entries[0].index());
  are<Tensor>(t.index({0, range()}), t[0].index({0, range()}), t.index_put_({range(1, 3), t}, x));
  are<Selection>(t[{range(), t}], t[0][{t, t}], t.index(entries), t.index(ts), t[0].index({new_axis, t}),
                 t[0].index({t}, /*statement=*/{}));
  t[{0, ellipsis, t}] = x;
}

}  // namespace api
