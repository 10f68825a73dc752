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

Sample index_select_sample(const Shape& shape, int dim, const Argument& index) {
  return {{{shape}, index},
          [=](const Tensors& x) { return index_select(x[0], dim, x[1]); },
          [=](const Arrays& in) { return reference::index_select(in[0], dim, in[1]); }};
}

Sample gather_sample(const Shape& shape, int dim, const Argument& index) {
  return {{{shape}, index},
          [=](const Tensors& x) { return gather(x[0], dim, x[1]); },
          [=](const Arrays& in) { return reference::gather(in[0], dim, in[1]); }};
}

/// `affine` counts the further arguments: none, the weight, or the weight and the bias.
}  // namespace

Rows index_rows() {
  return {
      {"index_select",
       Takes::all,
       Gives::same,
       {index_select_sample({4, 8}, 0, indices({7}, 4)), index_select_sample({2, 5, 3}, 1, indices({3}, 5, int32)),
        index_select_sample({3, 4}, -1, indices({9}, 4)), index_select_sample({3, 4}, 0, indices({}, 3)),
        index_select_sample({3, 4}, 0, indices({0}, 3)), index_select_sample({3, 0}, 0, indices({2}, 3))}},
      {"gather",
       Takes::all,
       Gives::same,
       {gather_sample({3, 4}, 1, indices({3, 6}, 4)), gather_sample({3, 4}, 0, indices({5, 2}, 3, int32)),
        gather_sample({2, 3, 4}, -2, indices({1, 5, 4}, 3)), gather_sample({3, 4}, 1, indices({3, 0}, 4))}},
  };
}

}  // namespace wick::test
