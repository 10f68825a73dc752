#include "src/fusion/expression.h"

#include <array>

#include "kernels/op_facts.h"

namespace wick::detail::fusion {
namespace {

Input input_of(const Term& term) { return {term.array.view(), term.number}; }

template <size_t... Positions>
void run_map(const Expression& expression, const View& out) {
  Input inputs[] = {input_of(expression.terms[Positions])...};
  Backend& runner = backend(out.device());
  if (computed_dtype(expression) != uint8) return runner.map(expression.op, out, inputs);
  for (Input& input : inputs) input.view.dtype = uint8;
  View bytes = out;
  if (!kernels::traits_of(expression.op).gives_boolean) bytes.dtype = uint8;
  runner.map(expression.op, bytes, inputs);
}

void run_join(const Expression& expression, const View& out) {
  Backend& runner = backend(out.device());
  if (expression.padding) runner.fill(out, *expression.padding);
  for (const Term& part : expression.operands()) {
    View place = out;
    place.data = static_cast<std::byte*>(out.data) + part.start * element_size(out.dtype);
    place.shape = part.array.shape;
    runner.copy(place, part.array.view());
  }
}

}  // namespace

bool Array::is_whole() const {
  return offset == 0 && product(shape) * element_size(dtype) == storage->bytes() && is_dense(shape, strides);
}

DType computed_dtype(const Expression& expression) {
  DType common = expression.result.dtype;
  for (const Term& term : expression.operands()) {
    if (term.array.storage != nullptr && term.array.dtype != common) common = promote_types(common, term.array.dtype);
  }
  return common == boolean ? uint8 : wide_dtype(common);
}

void run_alone(const Expression& expression, const View& out) {
  Backend& runner = backend(out.device());
  const auto view = [&](int i) { return expression.terms[i].array.view(); };
  switch (expression.kind) {
    case Kind::map: {
      constexpr std::array by_arity{run_map<0>, run_map<0, 1>, run_map<0, 1, 2>, run_map<0, 1, 2, 3>};
      return by_arity[expression.arity - 1](expression, out);
    }
    case Kind::where:
      return runner.where(out, view(0), input_of(expression.terms[1]), input_of(expression.terms[2]));
    case Kind::copy:
      return runner.copy(out, view(0));
    case Kind::join:
      return run_join(expression, out);
    case Kind::reduce:
      return runner.reduce(expression.reduction, out, view(0));
    case Kind::product: {
      const View operands[] = {view(0), view(1), view(2), view(3)};
      return expression.product->run(out, {operands, expression.arity}, {});
    }
  }
}

}  // namespace wick::detail::fusion
