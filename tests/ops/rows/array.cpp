// The rows of the ops that take diagonals and windows, pad, place, rank, count and scan.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <wick/create.h>
#include <wick/ops.h>

#include "tests/ops/op_table.h"

namespace wick::test {
namespace {

using reference::Array;
using reference::Arrays;
using reference::Values;
using Inputs = const Tensors&;
using Position = const Shape&;

/// A sample whose result has that `shape`, and whose elements are given by `element`.
Sample by_element(const std::vector<Argument>& arguments, const Shape& shape, const std::function<Tensor(Inputs)>& run,
                  const std::function<double(const Arrays&, Position)>& element) {
  return {arguments, run,
          [=](const Arrays& in) { return reference::generate(shape, [&](Position at) { return element(in, at); }); }};
}

/// A sample that folds `dims` of one input.
Sample by_fold(const Shape& shape, const Dims& dims, bool keepdim, const std::function<Tensor(Inputs)>& run,
               const std::function<double(const Values&)>& fold) {
  return {{{shape}}, run, [=](const Arrays& in) { return reference::reduce(in[0], dims, keepdim, fold); }};
}

int64_t whole(double value) { return static_cast<int64_t>(value); }

Values rising(Values values) {
  std::sort(values.begin(), values.end());
  return values;
}

// Views are copied, so that the table's check for aliasing passes. arrays_test.cpp checks that they are views.

Samples diagonal_samples() {
  return {by_element(
              {{{3, 5}}}, 3, [](Inputs x) { return diagonal(x[0], 1).clone(); },
              [](const Arrays& in, Position at) {
                return in[0].at({at[0], at[0] + 1});
              }),
          by_element(
              {{{3, 2, 4}}}, {2, 3}, [](Inputs x) { return diagonal(x[0], -1, -1, 0).clone(); },
              [](const Arrays& in, Position at) {
                return in[0].at({at[1], at[0], at[1] + 1});
              }),
          by_element({{{3, 2}}}, 0, [](Inputs x) { return diagonal(x[0], 9).clone(); }, {})};
}

Sample unfold_sample(int length, int size, int step) {
  return by_element(
      {{{2, length, 2}}}, {2, (length - size) / step + 1, 2, size},
      [=](Inputs x) { return unfold(x[0], 1, size, step).clone(); },
      [=](const Arrays& in, Position at) {
        return in[0].at({at[0], at[1] * step + at[3], at[2]});
      });
}

Sample kron_sample(const Shape& left, const Shape& right) {
  Shape shape = left;
  for (int dim = 0; dim < shape.size(); ++dim) shape[dim] *= right[dim];
  return by_element(
      {{left}, {right}}, shape, [](Inputs x) { return kron(x[0], x[1]); },
      [=](const Arrays& in, Position at) {
        Shape block = at, within = at;
        for (int dim = 0; dim < at.size(); ++dim) block[dim] /= right[dim], within[dim] %= right[dim];
        return in[0].at(block) * in[1].at(within);
      });
}

Sample cdist_sample(int coordinates, double p) {
  return by_element(
      {{{2, 1, 3, coordinates}}, {{2, 2, coordinates}}}, {2, 2, 3, 2}, [=](Inputs x) { return cdist(x[0], x[1], p); },
      [=](const Arrays& in, Position at) {
        double total = 0;
        for (int i = 0; i < coordinates; ++i) {
          const double gap = std::abs(in[0].at({at[0], 0, at[2], i}) - in[1].at({at[1], at[3], i}));
          total = std::isinf(p) ? std::max(total, gap) : total + (gap == 0 ? 0 : std::pow(gap, p));
        }
        return p == 0 || std::isinf(p) ? total : std::pow(total, 1 / p);
      });
}

Samples scan_samples(const std::function<Tensor(const Tensor&, int)>& op, double (*merge)(double, double)) {
  Samples samples;
  const std::pair<Shape, int> calls[] = {{{3, 4, 5}, 0}, {{3, 4, 5}, 1}, {{2, 6}, -1},
                                         {{4, 1}, 1},    {{}, 0},        {{0, 3}, 0}};
  for (const auto& [shape, dim] : calls) {
    samples.push_back({{{shape}},
                       [=, dim = dim](Inputs x) { return op(x[0], dim); },
                       [=, dim = dim](const Arrays& in) {
                         return reference::along(in[0], dim, [=](Values line) {
                           std::partial_sum(line.begin(), line.end(), line.begin(), merge);
                           return line;
                         });
                       }});
  }
  return samples;
}

Sample kthvalue_sample(const Shape& shape, int k, int dim) {
  return by_fold(
      shape, dim, false, [=](Inputs x) { return kthvalue(x[0], k, dim).values; },
      [=](const Values& line) { return rising(line)[k - 1]; });
}

double lower_middle(const Values& line) { return rising(line)[(line.size() - 1) / 2]; }

Sample quantile_sample(const Shape& shape, std::optional<int> dim, double q, QuantileInterpolation interpolation) {
  return by_fold(
      shape, dim ? Dims(*dim) : Dims(), true, [=](Inputs x) { return quantile(x[0], q, dim, true, interpolation); },
      [=](const Values& line) {
        const double rank = q * static_cast<double>(line.size() - 1), part = rank - std::floor(rank);
        const double weights[] = {part, 0, 1, 0.5, std::round(part)};
        const Values sorted = rising(line);
        const double low = sorted[whole(rank)], high = sorted[whole(std::ceil(rank))];
        return low + (high - low) * weights[static_cast<int>(interpolation)];
      });
}

Sample scatter_reduce_sample(Reduce reduce, bool include_self) {
  const auto run = [=](Inputs x) { return scatter_reduce(x[0], 1, x[1], x[2], reduce, include_self); };
  return by_element({{{3, 4}}, indices({2, 4}, 4), {{2, 5}}}, {3, 4}, run, [=](const Arrays& in, Position at) {
    Values met;
    for (int i = 0; i < 4 && at[0] < 2; ++i) {
      if (whole(in[1].at({at[0], i})) == at[1]) met.push_back(in[2].at({at[0], i}));
    }
    if (include_self || met.empty()) met.push_back(in[0].at(at));
    if (reduce == Reduce::sum) return reference::sum(met);
    if (reduce == Reduce::prod) return std::accumulate(met.begin(), met.end(), 1.0, std::multiplies());
    return reduce == Reduce::amin ? rising(met).front() : rising(met).back();
  });
}

Sample search_sample(const Shape& lists, const Shape& shape, bool right, bool as_buckets = false) {
  const auto run = [=](Inputs x) {
    const Tensor sorted = sort(x[0]).values;
    return as_buckets ? bucketize(x[1], sorted, right) : searchsorted(sorted, x[1], right);
  };
  return by_element({{lists}, {shape}}, shape, run, [=](const Arrays& in, Position at) {
    double count = 0;
    for (int i = 0; i < lists.back(); ++i) {
      const double element = in[0].at(lists.size() == 1 ? Shape(i) : Shape(at[0], i));
      count += element < in[1].at(at) || (right && element == in[1].at(at));
    }
    return count;
  });
}

Rows rearranging_rows() {
  return {
      {"diagonal", Takes::all, Gives::same, diagonal_samples()},
      {"diag",
       Takes::all,
       Gives::same,
       {by_element(
            {{3}}, {5, 5}, [](Inputs x) { return diag(x[0], -2); },
            [](const Arrays& in, Position at) { return at[0] == at[1] + 2 ? in[0].at(at[1]) : 0; }),
        by_element(
            {{{4, 3}}}, 3, [](Inputs x) { return diag(x[0]); },
            [](const Arrays& in, Position at) {
              return in[0].at({at[0], at[0]});
            })}},
      {"diag_embed",
       Takes::all,
       Gives::same,
       {by_element(
           {{{2, 3}}}, {4, 2, 4}, [](Inputs x) { return diag_embed(x[0], 1, 2, 0); },
           [](const Arrays& in, Position at) {
             return at[0] == at[2] + 1 ? in[0].at({at[1], at[2]}) : 0;
           })}},
      {"movedim",
       Takes::all,
       Gives::same,
       {by_element(
           {{{2, 3, 4, 2}}}, {3, 2, 2, 4},
           [](Inputs x) {
             return movedim(x[0], {0, -2}, {1, 3}).clone();
           },
           [](const Arrays& in, Position at) {
             return in[0].at({at[1], at[0], at[3], at[2]});
           })}},
      {"unflatten",
       Takes::all,
       Gives::same,
       {by_element(
           {{{6, 2}}}, {2, 3, 2},
           [](Inputs x) {
             return unflatten(x[0], 0, {2, -1}).clone();
           },
           [](const Arrays& in, Position at) {
             return in[0].at({3 * at[0] + at[1], at[2]});
           })}},
      {"unfold",
       Takes::all,
       Gives::same,
       {unfold_sample(8, 3, 2), unfold_sample(6, 3, 1), unfold_sample(7, 2, 4), unfold_sample(6, 3, 3),
        unfold_sample(14, 11, 1), unfold_sample(4, 3, 9), unfold_sample(3, 0, 2)}},
      {"meshgrid",
       Takes::all,
       Gives::same,
       {by_element(
            {{2}, {3}, {}}, {3, 3, 2, 1}, [](Inputs x) { return stack(meshgrid(x, Indexing::xy)); },
            [](const Arrays& in, Position at) { return in[at[0]].at(at[0] == 0 ? at[2] : at[1]); }),
        by_element(
            {{2}, {3}}, {2, 2, 3}, [](Inputs x) { return stack(meshgrid(x)); },
            [](const Arrays& in, Position at) { return in[at[0]].at(at[static_cast<int>(at[0]) + 1]); })}},
      {"repeat_interleave",
       Takes::all,
       Gives::same,
       {by_element(
            {{{2, 3}}}, {6, 3}, [](Inputs x) { return repeat_interleave(x[0], 3, 0); },
            [](const Arrays& in, Position at) {
              return in[0].at({at[0] / 3, at[1]});
            }),
        by_element(
            {{{2, 2}}}, 6, [](Inputs x) { return repeat_interleave(x[0], arange(4, x[0].device()), {}, 6); },
            [](const Arrays& in, Position at) {
              return in[0].values[at[0] < 1 ? 1 : at[0] < 3 ? 2 : 3];
            })}},
  };
}

Rows placing_rows() {
  Samples reductions;
  for (const Reduce reduce : {Reduce::sum, Reduce::prod, Reduce::amax, Reduce::amin}) {
    for (const bool include_self : {true, false}) reductions.push_back(scatter_reduce_sample(reduce, include_self));
  }
  return {
      {"scatter_reduce", Takes::all, Gives::same, reductions},
      {"take_along_dim",
       Takes::all,
       Gives::same,
       {by_element(
            {{{1, 4, 3}}, indices({2, 5, 1}, 8)}, {2, 5, 3}, [](Inputs x) { return take_along_dim(x[0], x[1] - 4, 1); },
            [](const Arrays& in, Position at) {
              return in[0].at({0, whole(in[1].at(at)) % 4, at[2]});
            }),
        by_element(
            {{{2, 3}}, indices({2, 2}, 6, int32)}, 4, [](Inputs x) { return take_along_dim(x[0], x[1]); },
            [](const Arrays& in, Position at) { return in[0].values[whole(in[1].values[at[0]])]; })}},
      {"index_copy",
       Takes::all,
       Gives::same,
       {by_element(
           {{{2, 5}}, {{2, 2}}}, {2, 5},
           [](Inputs x) { return index_copy(x[0], 1, arange(3, 0, -2, x[0].device()), x[1]); },
           [](const Arrays& in, Position at) {
             return at[1] % 2 == 0 ? in[0].at(at) : in[1].at({at[0], 1 - at[1] / 2});
           })}},
      {"index_fill",
       Takes::all,
       Gives::same,
       {by_element(
           {{{5, 3}}, indices(3, 10)}, {5, 3}, [](Inputs x) { return index_fill(x[0], 0, x[1] - 5, 1); },
           [](const Arrays& in, Position at) {
             const auto is_here = [&](double index) { return whole(index) % 5 == at[0]; };
             return std::ranges::any_of(in[1].values, is_here) ? 1 : in[0].at(at);
           })}},
      {"masked_scatter",
       Takes::all,
       Gives::same,
       {{{{{3, 4}}, mask(4), {{2, 7}}},
         [](Inputs x) { return masked_scatter(x[0], x[1], x[2]); },
         [](const Arrays& in) {
           size_t next = 0;
           return reference::map({in[0], in[1]},
                                 [&](const Values& x) { return x[1] != 0 ? in[2].values[next++] : x[0]; });
         }}}},
  };
}

Rows product_rows() {
  return {
      {"trace",
       Takes::all,
       Gives::total,
       {by_element(
           {{{2, 3}}}, {}, [](Inputs x) { return trace(x[0]); },
           [](const Arrays& in, Position) { return in[0].values[0] + in[0].values[4]; })}},
      {"dot",
       Takes::numbers,
       Gives::same,
       {{{{9}, {9}},
         [](Inputs x) { return dot(x[0], x[1]); },
         [](const Arrays& in) { return reference::matmul(in[0], in[1]); }}}},
      {"outer",
       Takes::all,
       Gives::same,
       {by_element(
           {{3}, {4}}, {3, 4}, [](Inputs x) { return outer(x[0], x[1]); },
           [](const Arrays& in, Position at) { return in[0].at(at[0]) * in[1].at(at[1]); })}},
      {"kron",
       Takes::all,
       Gives::same,
       {kron_sample({2, 3}, {3, 2}), kron_sample({1, 2, 2}, {2, 1, 2}), kron_sample({}, {}),
        kron_sample({2, 0}, {1, 2}), kron_sample({2, 2, 2, 2, 2}, {2, 2, 1, 2, 2})}},
      {"cross",
       Takes::numbers,
       Gives::same,
       {by_element(
           {{{2, 3, 1}}, {{1, 3, 4}}}, {2, 3, 4}, [](Inputs x) { return cross(x[0], x[1], 1); },
           [](const Arrays& in, Position at) {
             const Shape next{at[0], (at[1] + 1) % 3, at[2]}, last{at[0], (at[1] + 2) % 3, at[2]};
             return in[0].at(next) * in[1].at(last) - in[0].at(last) * in[1].at(next);
           })}},
      {"cdist",
       Takes::floats,
       Gives::same,
       {cdist_sample(3, 2), cdist_sample(12, 2), cdist_sample(9, 1), cdist_sample(2, 0), cdist_sample(3, 0.5),
        cdist_sample(10, 3), cdist_sample(3, HUGE_VAL), cdist_sample(11, HUGE_VAL), cdist_sample(0, 2)}},
  };
}

Rows ranking_rows() {
  using enum QuantileInterpolation;
  const auto log_sum = [](double a, double b) { return std::log(std::exp(a) + std::exp(b)); };
  return {
      {"cumprod", Takes::all, Gives::total,
       scan_samples([](const Tensor& x, int dim) { return cumprod(x, dim); },
                    [](double a, double b) { return a * b; })},
      {"logcumsumexp", Takes::floats, Gives::same,
       scan_samples([](const Tensor& x, int dim) { return logcumsumexp(x, dim); }, log_sum)},
      {"cummax", Takes::all, Gives::same,
       scan_samples([](const Tensor& x, int dim) { return cummax(x, dim).values; },
                    [](double a, double b) { return std::max(a, b); })},
      {"cummin", Takes::all, Gives::same,
       scan_samples([](const Tensor& x, int dim) { return cummin(x, dim).values; },
                    [](double a, double b) { return std::min(a, b); })},
      {"kthvalue",
       Takes::all,
       Gives::same,
       {kthvalue_sample({2, 5, 3}, 2, 1), kthvalue_sample(260, 200, 0), kthvalue_sample({}, 1, 0),
        kthvalue_sample({0, 3}, 3, 1)}},
      {"median",
       Takes::all,
       Gives::same,
       {by_fold(
            {3, 4}, {}, false, [](Inputs x) { return median(x[0]); }, lower_middle),
        by_fold(
            {6, 3}, 0, true, [](Inputs x) { return median(x[0], 0, true).values; }, lower_middle)}},
      {"quantile",
       Takes::floats,
       Gives::same,
       {quantile_sample({5, 3}, 0, 0.3, linear), quantile_sample({2, 130}, {}, 0.77, linear),
        quantile_sample({2, 6}, 1, 0.5, lower), quantile_sample({2, 6}, -1, 0.1, higher),
        quantile_sample({2, 3}, {}, 0.9, midpoint), quantile_sample(7, 0, 0.6, nearest)}},
      {"searchsorted",
       Takes::all,
       Gives::position,
       {search_sample({2, 7}, {2, 5}, false), search_sample({3, 4}, {3, 2}, true), search_sample(1, {2, 3}, true),
        search_sample(5, {}, false), search_sample(0, 3, false)}},
      {"bucketize",
       Takes::all,
       Gives::position,
       {search_sample(9, {3, 4}, false, true), search_sample(8, 9, true, true)}},
      {"unique",
       Takes::all,
       Gives::same,
       {{{{{9}}},
         [](Inputs x) { return unique(x[0]); },
         [](const Arrays& in) {
           Values kept = rising(in[0].values);
           kept.erase(std::unique(kept.begin(), kept.end()), kept.end());
           return Array{kept.size(), kept};
         }}}},
      {"bincount",
       Takes::all,
       Gives::same,
       {by_element(
           {{12}, indices(12, 4)}, 6, [](Inputs x) { return bincount(x[1], x[0], 6).to(x[0].dtype()); },
           [](const Arrays& in, Position at) {
             return reference::sum(
                 reference::map(in, [&](const Values& x) { return whole(x[1]) == at[0] ? x[0] : 0; }).values);
           })}},
      {"histc",
       Takes::floats,
       Gives::position,
       {by_element(
           {{{4, 9}}}, 4, [](Inputs x) { return histc(x[0], 4, -2, 2).to(int64); },
           [](const Arrays& in, Position at) {
             const auto is_here = [&](double x) { return whole(std::floor(x)) + 2 == at[0] || (x == 2 && at[0] == 3); };
             return static_cast<double>(std::ranges::count_if(in[0].values, is_here));
           })}},
  };
}

}  // namespace

Rows array_rows() {
  Rows rows;
  for (const Rows& part : {rearranging_rows(), placing_rows(), product_rows(), ranking_rows()}) {
    rows.insert(rows.end(), part.begin(), part.end());
  }
  return rows;
}

}  // namespace wick::test
