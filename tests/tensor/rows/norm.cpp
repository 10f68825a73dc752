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

Sample layer_norm_sample(const Shape& shape, const Shape& normalized, int affine, double eps = 1e-5) {
  std::vector<Argument> arguments(1 + affine, {normalized});
  arguments[0] = {shape};
  return {arguments,
          [=](Tensors x) {
            x.resize(3);
            return layer_norm(x[0], normalized, x[1], x[2], eps);
          },
          [=](Arrays in) {
            in[0] = reference::normalize(in[0], normalized.size(), eps);
            return reference::map(
                in, [=](const Values& v) { return v[0] * (affine > 0 ? v[1] : 1) + (affine > 1 ? v[2] : 0); });
          }};
}

}  // namespace

Rows norm_rows() {
  return {
      {"layer_norm",
       Takes::floats,
       Gives::same,
       {layer_norm_sample({3, 7}, {7}, 0), layer_norm_sample({3, 7}, {7}, 1), layer_norm_sample({3, 7}, {7}, 2, 0.5),
        layer_norm_sample({2, 3, 4}, {3, 4}, 2), layer_norm_sample({131}, {131}, 2),
        layer_norm_sample({0, 4}, {4}, 2)}},
  };
}

}  // namespace wick::test
