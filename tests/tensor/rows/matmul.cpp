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

OpRow matmul_row() {
  OpRow row{"matmul", Takes::numbers, Gives::same, {}};
  const std::pair<Shape, Shape> pairs[] = {
      {{3, 4}, {4, 5}},       {{4}, {4}},       {{4}, {4, 3}},       {{3, 4}, {4}},       {{3, 1}, {1, 4}},
      {{2, 3, 4}, {2, 4, 2}}, {{2, 3, 4}, {4}}, {{4}, {2, 4, 3}},    {{2, 3, 4}, {4, 5}}, {{3, 4}, {2, 4, 5}},
      {{0, 4}, {4, 3}},       {{3, 0}, {0, 2}}, {{0, 2, 3}, {3, 2}}, {{17, 35}, {35, 9}}, {{2, 1, 2, 3}, {3, 3, 2}}};
  for (const auto& [left, right] : pairs) {
    row.samples.push_back({{{left}, {right}},
                           [](const Tensors& x) { return matmul(x[0], x[1]); },
                           [](const Arrays& in) { return reference::matmul(in[0], in[1]); }});
  }
  return row;
}

OpRow linear_row() {
  OpRow row{"linear", Takes::numbers, Gives::same, {}};
  const auto run = [](const Tensors& x) { return linear(x[0], x[1], x.size() > 2 ? x[2] : Tensor()); };
  const auto expected = [](const Arrays& in) {
    const Array product = reference::matmul(in[0], reference::transpose(in[1]));
    return in.size() > 2 ? reference::map({product, in[2]}, reference::sum) : product;
  };
  for (const Shape& shape : {Shape{3, 4}, Shape{4}, Shape{2, 3, 4}, Shape{0, 4}, Shape{3, 0}, Shape{19, 33}}) {
    const Argument weight{{5, shape.back()}};
    row.samples.push_back({{{shape}, weight}, run, expected});
    row.samples.push_back({{{shape}, weight, {{5}}}, run, expected});
  }
  return row;
}

}  // namespace

Rows matmul_rows() { return {matmul_row(), linear_row()}; }

}  // namespace wick::test
