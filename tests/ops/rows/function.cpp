// The rows of the gates, reductions and losses that are made of elementwise ops.

#include <algorithm>
#include <cmath>

#include <wick/ops.h>

#include "tests/ops/op_table.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;

Sample glu_sample(const Shape& shape, int dim) {
  const auto expected = [=](const Arrays& in) {
    Shape halved = shape;
    halved[dim] /= 2;
    return reference::generate(halved, [&](const Shape& position) {
      Shape gate = position;
      gate[dim] += halved[dim];
      return in[0].at(position) / (1 + std::exp(-in[0].at(gate)));
    });
  };
  return {{{shape}}, [=](const Tensors& x) { return glu(x[0], dim); }, expected};
}

Sample prelu_sample(const Shape& shape, const Shape& slopes) {
  const auto expected = [=](const Arrays& in) {
    return reference::generate(shape, [&](const Shape& position) {
      const double x = in[0].at(position);
      return x > 0 ? x : x * in[1].values[in[1].values.size() > 1 ? position[1] : 0];
    });
  };
  return {{{shape}, {slopes}}, [](const Tensors& x) { return prelu(x[0], x[1]); }, expected};
}

/// Each line has NaN in place of its elements below -1, if it is of floats. `fold` is given the others.
Samples skipping_samples(Tensor (*op)(const Tensor&, const Dims&, Flag), double (*fold)(const Values&)) {
  Samples samples;
  for (const Dims& dims : {Dims{}, Dims{0}, Dims{-1, 0}}) {
    const auto run = [=](const Tensors& x) {
      return op(masked_fill(x[0], x[0] < -1, is_floating_point(x[0].dtype()) ? Scalar(NAN) : Scalar(0)), dims,
                dims.size() == 1);
    };
    const auto of_the_rest = [=](Values values) {
      std::erase_if(values, [](double x) { return x < -1; });
      return fold(values);
    };
    samples.push_back({{{{19, 2, 3}}}, run, [=](const Arrays& in) {
                         return reference::reduce(in[0], dims, dims.size() == 1, of_the_rest);
                       }});
  }
  return samples;
}

Sample count_sample(const Shape& shape, const Dims& dims) {
  const auto count = [](const Values& values) {
    return static_cast<double>(values.size() - std::ranges::count(values, 0));
  };
  return {{{shape, -1, 1}},
          [=](const Tensors& x) { return count_nonzero(x[0], dims); },
          [=](const Arrays& in) { return reference::reduce(in[0], dims, false, count); }};
}

Values unit_vector(Values values, double p, double eps) {
  double total = 0;
  for (const double x : values) total += std::pow(std::abs(x), p);
  for (double& x : values) x /= std::max(std::pow(total, 1 / p), eps);
  return values;
}

Sample normalize_sample(const Shape& shape, double p, int dim, double eps) {
  return {{{shape}},
          [=](const Tensors& x) { return normalize(x[0], p, dim, eps); },
          [=](const Arrays& in) {
            return reference::along(in[0], dim, [=](const Values& v) { return unit_vector(v, p, eps); });
          }};
}

Sample cosine_sample(const Shape& first, const Shape& second, int dim) {
  const auto expected = [=](const Arrays& in) {
    const auto inner_product = [&](int a, int b) {
      return reference::reduce(reference::map(in, [=](const Values& v) { return v[a] * v[b]; }), dim, false,
                               reference::sum);
    };
    return reference::map({inner_product(0, 1), inner_product(0, 0), inner_product(1, 1)},
                          [](const Values& v) { return v[0] / std::sqrt(v[1] * v[2]); });
  };
  return {{{first}, {second}}, [=](const Tensors& x) { return cosine_similarity(x[0], x[1], dim); }, expected};
}

/// One sample for each reduction.
Samples termwise_loss_samples(const std::vector<Argument>& arguments, Tensor (*loss)(const Tensors&, Reduction),
                              double (*term)(const Values&)) {
  Samples samples;
  for (const Reduction reduction : {Reduction::mean, Reduction::sum, Reduction::none}) {
    const auto expected = [=](const Arrays& in) {
      Array terms = reference::map(in, term);
      if (reduction == Reduction::none) return terms;
      return reference::reduce(terms, {}, false, reduction == Reduction::mean ? reference::mean : reference::sum);
    };
    samples.push_back({arguments, [=](const Tensors& x) { return loss(x, reduction); }, expected});
  }
  return samples;
}

OpRow binary_cross_entropy_row() {
  const auto loss = [](const Tensors& x, Reduction reduction) {
    return binary_cross_entropy(x[0], x[1], {x.size() > 2 ? x[2] : Tensor(), reduction});
  };
  const auto term = [](const Values& v) {
    return -(v.size() > 2 ? v[2] : 1) * (v[1] * std::log(v[0]) + (1 - v[1]) * std::log(1 - v[0]));
  };
  const Argument input{{4, 5}, 0.05, 0.95}, target{{4, 5}, 0.05, 0.95};
  return OpRow{"binary_cross_entropy", Takes::floats, Gives::same, termwise_loss_samples({input, target}, loss, term)} +
         OpRow{"", Takes::floats, Gives::same, termwise_loss_samples({input, target, {{5}, 0, 2}}, loss, term)};
}

OpRow kl_div_row() {
  const auto loss = [](const Tensors& x, Reduction reduction) {
    return kl_div(x[0], x[1], {.reduction = static_cast<KLDivReduction>(reduction)});
  };
  Samples samples = termwise_loss_samples({{{4, 5}, -3, 0}, {{5}, 0.05, 1}}, loss,
                                          [](const Values& v) { return v[1] * (std::log(v[1]) - v[0]); });
  samples.push_back({{{{4, 5}, -3, 0}, {{4, 5}, -3, 0}},
                     [](const Tensors& x) {
                       return kl_div(x[0], x[1], {KLDivReduction::batchmean, true});
                     },
                     [](const Arrays& in) {
                       const auto share = [](const Values& v) { return std::exp(v[1]) * (v[1] - v[0]) / 4; };
                       return reference::reduce(reference::map(in, share), {}, false, reference::sum);
                     }});
  return {"kl_div", Takes::floats, Gives::same, samples};
}

Samples smooth_l1_samples() {
  return termwise_loss_samples(
      {{{4, 5}}, {{5}}}, [](const Tensors& x, Reduction reduction) { return smooth_l1_loss(x[0], x[1], reduction, 2); },
      [](const Values& v) {
        const double distance = std::abs(v[0] - v[1]);
        return distance < 2 ? distance * distance / 4 : distance - 1;
      });
}

}  // namespace

Rows function_rows() {
  using enum Takes;
  using enum Gives;
  return {
      {"glu", all, floating, {glu_sample({3, 8}, 1), glu_sample({6, 2, 3}, 0), glu_sample({0, 2}, 1)}},
      {"prelu",
       floats,
       same,
       {prelu_sample({2, 3, 4}, {3}), prelu_sample({5}, {1}), prelu_sample({2, 3}, {}), prelu_sample({}, {1}),
        prelu_sample({0, 3}, {3})}},
      {"nansum", all, total, skipping_samples(nansum, reference::sum)},
      {"nanmean", floats, same, skipping_samples(nanmean, reference::mean)},
      {"count_nonzero",
       all,
       position,
       {count_sample({3, 4, 5}, {}), count_sample({3, 4, 5}, {0, 2}), count_sample({0, 3}, 0)}},
      {"normalize",
       floats,
       same,
       {normalize_sample({3, 5}, 2, 1, 1e-12), normalize_sample({4, 2, 3}, 3, 0, 1e-12),
        normalize_sample({9, 2}, 1, 1, 2.7)}},
      {"cosine_similarity",
       floats,
       same,
       {cosine_sample({3, 5}, {3, 5}, 1), cosine_sample({2, 1, 6}, {3, 6}, -1), cosine_sample({4, 3}, {1, 3}, 0)}},
      binary_cross_entropy_row(),
      kl_div_row(),
      {"smooth_l1_loss", floats, same, smooth_l1_samples()},
  };
}

}  // namespace wick::test
