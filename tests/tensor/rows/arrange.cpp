#include <cmath>
#include <numeric>
#include <utility>

#include <wick/ops.h>

#include "tests/tensor/op_table.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;

Sample cat_sample(std::vector<Argument> arguments, int dim) {
  return {std::move(arguments), [=](const Tensors& x) { return cat(x, dim); },
          [=](const Arrays& in) { return reference::cat(in, dim); }};
}

Sample stack_sample(const Shape& shape, int dim) {
  return {{{shape}, {shape}, {shape}},
          [=](const Tensors& x) { return stack(x, dim); },
          [=](const Arrays& in) { return reference::stack(in, dim); }};
}

}  // namespace

Rows arrange_rows() {
  return {
      {"cat",
       Takes::all,
       Gives::same,
       {cat_sample({{{2, 3}}, {{4, 3}}}, 0), cat_sample({{{2, 3}}, {{2, 1}}, {{2, 4}}}, -1), cat_sample({{{5}}}, 0),
        cat_sample({{{2, 1, 3}}, {{2, 0, 3}}, {{2, 2, 3}}}, 1), cat_sample({{{0, 2}}, {{0, 3}}}, 1)}},
      {"stack",
       Takes::all,
       Gives::same,
       {stack_sample({2, 4}, 0), stack_sample({2, 4}, 1), stack_sample({2, 4}, -1), stack_sample({}, 0),
        stack_sample({0}, 1)}},
  };
}

}  // namespace wick::test
