#pragma once

// What the files of calls share. Each gives the calls for one family of ops, under the names that a corpus uses.

#include <map>
#include <string>

#include <wick/ops.h>

#include "tools/conformance/calls.h"

namespace wick::conformance {

using Calls = std::map<std::string, Call>;
using In = const Arguments&;
using Tensors = std::vector<Tensor>;

inline Call unary(Tensor (*op)(const Tensor&)) {
  return [op](In a) { return op(a.input()); };
}

inline Call on_operands(Tensor (*op)(const Operand&, const Operand&)) {
  return [op](In a) { return op(a.operand("input"), a.operand("other")); };
}

inline Call on_tensors(Tensor (*op)(const Tensor&, const Tensor&)) {
  return [op](In a) { return op(a.input(), a.tensor("other")); };
}

inline Call reducing(Tensor (*op)(const Tensor&, const Dims&, Flag)) {
  return [op](In a) { return op(a.input(), a.dims(), a.flag("keepdim")); };
}

inline Tensors both(const ValuesAndIndices& result) { return {result.values, result.indices}; }

inline Reduction reduction(In a) { return Reduction(a.choice("reduction", {"none", "mean", "sum"})); }

/// The parameters after a step for each row of their gradients.
template <class Optimizer, class Settings>
Tensors train(In a, const Settings& settings) {
  Tensors params = a.tensors("params");
  const Tensors grads = a.tensors("grads");
  if (grads.size() != params.size()) throw BadCase("params and grads differ in length");
  for (const Tensor& param : params) param.requires_grad_();
  Optimizer optimizer(params, settings);
  for (int64_t step = 0; !grads.empty() && step < grads[0].size(0); ++step) {
    for (size_t i = 0; i < params.size(); ++i) params[i].set_grad(grads[i][step]);
    optimizer.step();
  }
  return params;
}

Calls elementwise_calls();
Calls arrays_calls();
Calls layers_calls();
Calls linalg_calls();
Calls modules_calls();

}  // namespace wick::conformance
