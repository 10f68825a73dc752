#pragma once

// What the files of elementwise ops share for recording their gradients.

#include <wick/create.h>
#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/ops/activation_gradient.h"
#include "src/ops/autocast.h"
#include "src/ops/map.h"
#include "src/tensor/write.h"

template <>
struct wick::kernels::LiteralOf<wick::Tensor> {
  using type = double;
};

namespace wick::detail {

/// A tensor or a number, kept for a gradient function.
class SavedOperand {
 public:
  explicit SavedOperand(const Operand& operand, bool needed = true) : number_(operand.scalar()) {
    if (needed && operand.tensor() != nullptr) tensor_ = Saved(*operand.tensor());
  }

  Operand operator*() const {
    const Tensor& tensor = *tensor_;
    return tensor.defined() ? Operand(tensor) : Operand(number_);
  }

  /// As a tensor of the dtype of `model`, for formulas in which it meets no other tensor first.
  Tensor like(const Tensor& model) const {
    const Tensor& tensor = *tensor_;
    return tensor.defined() ? tensor.to(model.device(), model.dtype())
                            : filled({}, number_, model.dtype(), model.device());
  }

 private:
  Saved tensor_;
  Scalar number_;
};

template <class Op>
Tensor unary(const Tensor& input) {
  using kernels::Saves;
  const Call call(Op::traits.name);
  Tensor result = map(kernel_of<Op>, input);
  if (!tracks(input)) return result;
  const Saved saved = saved_if(Op::traits.saves != Saves::nothing, Op::traits.saves == Saves::input ? input : result);
  attach_differentiable(result, {&input}, [saved](const Tensor& g, InputGradients in) {
    if constexpr (Op::traits.fused_grad) {
      in[0].value = activation_gradient(kernel_of<kernels::Grad<Op>>, g, *saved);
    } else if constexpr (Op::traits.saves == Saves::nothing) {
      in[0].value = Op::grad(g);
    } else {
      in[0].value = Op::grad(g, *saved);
    }
  });
  return result;
}

/// An op that autocast runs in float32.
template <class Op>
Tensor wide_unary(const Tensor& input) {
  const Call call(Op::traits.name);
  return unary<Op>(autocasts(call) ? to_float32(input) : input);
}

}  // namespace wick::detail
