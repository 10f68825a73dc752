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

Array reduce_loss(const Array& losses, Reduction reduction, double divisor) {
  if (reduction == Reduction::none) return losses;
  return {{}, {reference::sum(losses.values) / (reduction == Reduction::mean ? divisor : 1)}};
}

Sample cross_entropy_sample(const Shape& shape, Reduction reduction, bool weighted, int64_t ignore_index = -100,
                            DType label_dtype = int64) {
  const int dim = shape.size() == 1 ? 0 : 1;
  const auto classes = static_cast<int>(shape[dim]);
  Shape label_shape = shape;
  label_shape.erase(dim);
  std::vector<Argument> arguments{{shape}, indices(label_shape, classes, label_dtype)};
  if (weighted) arguments.push_back({.shape = {classes}, .low = smallest_positive, .differentiable = false});
  const auto expected = [=](const Arrays& in) {
    const Array logs = reference::along(in[0], dim, reference::log_softmax);
    double total_weight = 0;
    const Array losses = reference::generate(label_shape, [&](Shape position) {
      const auto label = static_cast<int64_t>(in[1].at(position));
      if (label == ignore_index) return 0.0;
      const double weight = weighted ? in[2].values[label] : 1;
      total_weight += weight;
      position.insert(dim, label);
      return -weight * logs.at(position);
    });
    return reduce_loss(losses, reduction, total_weight);
  };
  return {arguments,
          [=](Tensors x) {
            x.resize(3);
            return cross_entropy(x[0], x[1], {.weight = x[2], .ignore_index = ignore_index, .reduction = reduction});
          },
          expected};
}

Sample mse_loss_sample(const Shape& shape, Reduction reduction) {
  return {{{shape}, {shape}},
          [=](const Tensors& x) { return mse_loss(x[0], x[1], reduction); },
          [=](const Arrays& in) {
            const Array losses = reference::map(in, [](const Values& v) { return (v[0] - v[1]) * (v[0] - v[1]); });
            return reduce_loss(losses, reduction, static_cast<double>(losses.values.size()));
          }};
}

}  // namespace

Rows loss_rows() {
  Samples cross_entropies, mse_losses;
  for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
    for (const Shape& shape : {Shape{6, 4}, Shape{5}, Shape{2, 3, 2, 2}, Shape{0, 4}, Shape{3, 131}, Shape{70, 3}}) {
      cross_entropies.push_back(cross_entropy_sample(shape, reduction, false));
    }
    cross_entropies.push_back(cross_entropy_sample({9, 3}, reduction, true));
    cross_entropies.push_back(cross_entropy_sample({9, 3}, reduction, false, 1, int32));
    cross_entropies.push_back(cross_entropy_sample({3, 3, 4}, reduction, true, 1));
    for (const Shape& shape : {Shape{3, 5}, Shape{}, Shape{0}}) mse_losses.push_back(mse_loss_sample(shape, reduction));
  }
  return {
      {"cross_entropy", Takes::floats, Gives::same, cross_entropies},
      {"mse_loss", Takes::floats, Gives::same, mse_losses},
  };
}

}  // namespace wick::test
