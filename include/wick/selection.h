#pragma once

// `Selection`, the type that you get by indexing a tensor with another tensor, as in `a[mask]`. tensor.h includes this
// header.

#include <wick/tensor.h>

namespace WICK_API wick {

/// The result of `a[mask]` or `a[indices]`. It is a copy of the chosen elements that remembers where they came from.
///
///     a[mask] = 0;             // Writes into a.
///     a[indices] += 1;         // Writes into a.
///     a[mask].fill_(0);        // Does not compile, because it would change only the copy.
///     a[indices][0].fill_(0);  // Throws, for the same reason.
///     Tensor c = a[indices];   // The copy now has a name, so you may write to it.
///
/// The copy also becomes writable when you pass it to a parameter of type `Tensor`, or convert it with `to`.
///
/// These assignments wait for the GPU in the same cases as `index_put_`. If every index is a single number, as in
/// `a[argmax(v)]`, PyTorch would return a view. wick's copy cannot act as one, so it can never be written: `clone()` it
/// first.
class Selection : public Tensor {
 public:
  Selection(const Selection&) = default;
  ~Selection() = default;

  using Tensor::operator=;
  Selection& operator=(const Selection&) & = default;
  void operator=(const Selection& source) &&;
  void operator=(const Tensor& source) &&;
  void operator=(Scalar value) &&;
  void operator+=(const Operand& other) &&;
  void operator-=(const Operand& other) &&;
  void operator*=(const Operand& other) &&;
  void operator/=(const Operand& other) &&;

  /// \cond
#define WICK_NOT_ON_A_TEMPORARY(method) \
  using Tensor::method;                 \
  template <class... Arguments>         \
  void method(Arguments&&...)&& = delete; /* Write a[index] = value, or a.index_put_(...). */
  WICK_NOT_ON_A_TEMPORARY(copy_)
  WICK_NOT_ON_A_TEMPORARY(fill_)
  WICK_NOT_ON_A_TEMPORARY(zero_)
  WICK_NOT_ON_A_TEMPORARY(masked_fill_)
  WICK_NOT_ON_A_TEMPORARY(add_)
  WICK_NOT_ON_A_TEMPORARY(sub_)
  WICK_NOT_ON_A_TEMPORARY(mul_)
  WICK_NOT_ON_A_TEMPORARY(div_)
  WICK_NOT_ON_A_TEMPORARY(floor_divide_)
  WICK_NOT_ON_A_TEMPORARY(remainder_)
  WICK_NOT_ON_A_TEMPORARY(pow_)
  WICK_NOT_ON_A_TEMPORARY(clamp_)
  WICK_NOT_ON_A_TEMPORARY(lerp_)
  WICK_NOT_ON_A_TEMPORARY(addcmul_)
  WICK_NOT_ON_A_TEMPORARY(addcdiv_)
  WICK_NOT_ON_A_TEMPORARY(neg_)
  WICK_NOT_ON_A_TEMPORARY(abs_)
  WICK_NOT_ON_A_TEMPORARY(sign_)
  WICK_NOT_ON_A_TEMPORARY(square_)
  WICK_NOT_ON_A_TEMPORARY(floor_)
  WICK_NOT_ON_A_TEMPORARY(ceil_)
  WICK_NOT_ON_A_TEMPORARY(round_)
  WICK_NOT_ON_A_TEMPORARY(trunc_)
  WICK_NOT_ON_A_TEMPORARY(exp_)
  WICK_NOT_ON_A_TEMPORARY(expm1_)
  WICK_NOT_ON_A_TEMPORARY(log_)
  WICK_NOT_ON_A_TEMPORARY(log1p_)
  WICK_NOT_ON_A_TEMPORARY(log2_)
  WICK_NOT_ON_A_TEMPORARY(sqrt_)
  WICK_NOT_ON_A_TEMPORARY(rsqrt_)
  WICK_NOT_ON_A_TEMPORARY(reciprocal_)
  WICK_NOT_ON_A_TEMPORARY(sin_)
  WICK_NOT_ON_A_TEMPORARY(cos_)
  WICK_NOT_ON_A_TEMPORARY(erf_)
  WICK_NOT_ON_A_TEMPORARY(tanh_)
  WICK_NOT_ON_A_TEMPORARY(sigmoid_)
  WICK_NOT_ON_A_TEMPORARY(relu_)
  WICK_NOT_ON_A_TEMPORARY(uniform_)
  WICK_NOT_ON_A_TEMPORARY(normal_)
  WICK_NOT_ON_A_TEMPORARY(bernoulli_)
  WICK_NOT_ON_A_TEMPORARY(tril_)
  WICK_NOT_ON_A_TEMPORARY(triu_)
  WICK_NOT_ON_A_TEMPORARY(scatter_)
  WICK_NOT_ON_A_TEMPORARY(scatter_add_)
  WICK_NOT_ON_A_TEMPORARY(index_add_)
  WICK_NOT_ON_A_TEMPORARY(index_put_)
#undef WICK_NOT_ON_A_TEMPORARY
  void index_put_(std::initializer_list<Tensor>, const Operand&, Flag = false) && = delete;
  /// \endcond

 private:
  friend class Tensor;
  Selection(Tensor values, Tensor origin, std::vector<Tensor> indices);

  Tensor origin_;
  std::vector<Tensor> indices_;
};

}  // namespace wick
