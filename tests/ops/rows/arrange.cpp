#include <cmath>
#include <numeric>
#include <utility>

#include <wick/ops.h>

#include "tests/ops/op_table.h"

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

/// An op that gives each position of `result` the input's element at the position that `source` turns it into, or
/// `outside` where that returns false.
Sample moved(const Shape& shape, const Shape& result, const std::function<Tensor(const Tensor&)>& op,
             std::function<bool(Shape&)> source, double outside = 0) {
  return {{{shape}},
          [=](const Tensors& x) { return op(x[0]); },
          [=](const Arrays& in) {
            return reference::generate(result, [&](Shape at) { return source(at) ? in[0].at(at) : outside; });
          }};
}

/// Joins the parts of dim 1 from last to first. The result has the input's columns in the listed order.
Sample parts_sample(const std::function<Tensors(const Tensor&)>& cut, const Shape& order) {
  const auto rejoin = [=](const Tensor& x) {
    Tensors parts;
    for (const Tensor& part : cut(x)) parts.insert(parts.begin(), part.dim() == 1 ? part.unsqueeze(1) : part);
    return cat(parts, 1);
  };
  return moved({3, 5}, {3, 5}, rejoin, [=](Shape& at) { return at[1] = order[static_cast<int>(at[1])], true; });
}

Sample flip_sample(const Shape& shape, const Dims& dims) {
  return moved(
      shape, shape, [=](const Tensor& x) { return flip(x, dims); },
      [=](Shape& at) {
        for (const int64_t dim : dims) at[dim] = shape[dim] - 1 - at[dim];
        return true;
      });
}

Sample roll_sample(const Shape& shape, const Shape& shifts, const Dims& dims) {
  return moved(
      shape, shape, [=](const Tensor& x) { return roll(x, shifts, dims); },
      [=](Shape& at) {
        for (int i = 0; i < dims.size(); ++i)
          at[dims[i]] = (at[dims[i]] - shifts[i] + 9 * shape[dims[i]]) % shape[dims[i]];
        return true;
      });
}

Sample repeat_sample(const Shape& shape, const Shape& repeats, const Shape& result) {
  return moved(
      shape, result, [=](const Tensor& x) { return repeat(x, repeats); },
      [=](Shape& at) {
        for (int dim = 0; dim < shape.size(); ++dim) at[at.size() - shape.size() + dim] %= shape[dim];
        return true;
      });
}

Samples triangle_samples(bool lower) {
  Samples samples;
  for (const int64_t diagonal : {int64_t{0}, int64_t{1}, int64_t{-2}, INT64_MAX}) {
    samples.push_back(moved(
        {2, 3, 4}, {2, 3, 4}, [=](const Tensor& x) { return lower ? tril(x, diagonal) : triu(x, diagonal); },
        [=](Shape& at) { return lower ? at[2] - at[1] <= diagonal : at[2] - at[1] >= diagonal; }));
  }
  return samples;
}

Sample pad_sample(int left, int right, int top, int bottom) {
  return moved(
      {2, 3, 4}, {2, 3 + top + bottom, 4 + left + right},
      [=](const Tensor& x) {
        return pad(x, {left, right, top, bottom}, 1);
      },
      [=](Shape& at) {
        at[1] -= top, at[2] -= left;
        return at[1] >= 0 && at[1] < 3 && at[2] >= 0 && at[2] < 4;
      },
      1);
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
      {"split",
       Takes::all,
       Gives::same,
       {parts_sample([](const Tensor& x) { return split(x, 2, 1); }, {4, 2, 3, 0, 1})}},
      {"split_with_sizes",
       Takes::all,
       Gives::same,
       {parts_sample(
           [](const Tensor& x) {
             return split_with_sizes(x, {1, 0, 4}, -1);
           },
           {1, 2, 3, 4, 0})}},
      {"chunk",
       Takes::all,
       Gives::same,
       {parts_sample([](const Tensor& x) { return chunk(x, 2, 1); }, {3, 4, 0, 1, 2})}},
      {"unbind",
       Takes::all,
       Gives::same,
       {parts_sample([](const Tensor& x) { return unbind(x, 1); }, {4, 3, 2, 1, 0})}},
      {"to_channels_last",
       Takes::all,
       Gives::same,
       {moved({2, 3, 4, 5}, {2, 3, 4, 5}, to_channels_last, [](Shape&) { return true; })}},
      {"flip",
       Takes::all,
       Gives::same,
       {flip_sample({3, 8}, 0), flip_sample({2, 3, 4}, {0, 2}), flip_sample({7}, 0), flip_sample({2, 0}, 0),
        flip_sample({2, 2, 2, 2, 2, 2, 2, 2}, {0, 3, 7})}},
      {"roll",
       Takes::all,
       Gives::same,
       {roll_sample({5}, 7, 0), roll_sample({3, 2, 4}, {1, -1, 3}, {0, 2, 2}), roll_sample({3, 4}, 4, 1),
        roll_sample({0, 2}, 1, 0)}},
      {"repeat",
       Takes::all,
       Gives::same,
       {repeat_sample({2, 3}, {2, 1, 3}, {2, 2, 9}), repeat_sample({3, 2}, {1, 1}, {3, 2}),
        repeat_sample({2}, {0, 2}, {0, 4}), repeat_sample({2, 1, 2, 1, 2}, {1, 2, 2, 1, 2}, {2, 2, 4, 1, 4})}},
      {"tril", Takes::all, Gives::same, triangle_samples(/*lower=*/true)},
      {"triu", Takes::all, Gives::same, triangle_samples(/*lower=*/false)},
      {"pad",
       Takes::all,
       Gives::same,
       {pad_sample(1, 2, 0, 1), pad_sample(-1, 2, 1, -2), pad_sample(0, -1, 0, 0), pad_sample(-4, 2, 0, 0)}},
  };
}

}  // namespace wick::test
