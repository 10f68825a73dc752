#include "src/fusion/expression.h"

#include "kernels/op_facts.h"

namespace wick::detail::fusion {
namespace {

void run_map(const Expression& expression, View out) {
  Input inputs[Expression::most_terms];
  const bool on_booleans = computed_dtype(expression) == uint8;
  for (size_t i = 0; i < expression.arity; ++i) {
    inputs[i] = {expression.terms[i].array.view(), expression.terms[i].number};
    if (on_booleans) inputs[i].view.dtype = uint8;
  }
  if (on_booleans && !kernels::traits_of(expression.op).gives_boolean) out.dtype = uint8;
  backend(out.device()).map(expression.op, out, {inputs, expression.arity});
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
  const auto input = [&](int i) { return Input{view(i), expression.terms[i].number}; };
  switch (expression.kind) {
    case Kind::map:
      return run_map(expression, out);
    case Kind::where:
      return runner.where(out, view(0), input(1), input(2));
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
