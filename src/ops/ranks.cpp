// The elements that have a given rank: extremes, medians and quantiles.

#include <wick/create.h>
#include <wick/ops/arrange.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/index.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/backend/problems/sorting.h"
#include "src/core/layout.h"
#include "src/ops/index.h"
#include "src/ops/map.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// A selection goes through 256 counts for each byte of a key, so sorting is faster for lines up to this length.
constexpr int64_t longest_sorted_line = 256;

/// Where the element of that `rank` is along `dim`, which keeps a size of 1. With `nan_wins`, a line that has a NaN
/// gives the first of those.
Tensor positions_of_rank(const Tensor& input, int dim, int64_t rank, bool nan_wins) {
  Shape kept = input.shape();
  const int64_t length = std::exchange(kept[dim], 1);
  if (input.numel() == 0) return allocate(kept, int64, input.device());
  const Tensor rows = packed(movedim(input.detach(), dim, -1)).view({-1, length});
  if (length > longest_sorted_line) {
    Tensor positions = allocate(kept, int64, input.device());
    backend(input.device()).sort(RankSelection{view_of(positions), reading(rows), rank, nan_wins});
    return positions;
  }
  const auto [values, indices] = sort(rows);
  const Tensor chosen = indices.select(1, rank);
  if (!nan_wins || !is_floating_point(input.dtype())) return chosen.clone().view(kept);
  return where(isnan(values.select(1, -1)), argmax(rows, 1), chosen).view(kept);
}

ValuesAndIndices element_of_rank(const Tensor& input, int dim, int64_t rank, bool keepdim, bool nan_wins) {
  if (input.dim() == 0) return {input.clone(), filled({}, 0, int64, input.device())};
  const Tensor indices = positions_of_rank(input, dim, rank, nan_wins);
  const Tensor values = gathered(input, dim, indices, ScatterOp::assign);
  if (keepdim) return {values, indices};
  return {values.squeeze(dim), indices.squeeze(dim)};
}

void check_has_elements(const Tensor& input, int64_t count) {
  WICK_CHECK(count != 0, shape, "shape ", input.shape(),
             " leaves no element to choose; check for an empty tensor first");
}

/// Makes `value` a function of the elements of `input` that equal it. It is NaN if any of them is.
Tensor shared_among_equals(Tensor value, const Tensor& input) {
  if (!tracks(input)) return value;
  attach_differentiable(value, {&input}, [x = Saved(input), y = Saved(value)](const Tensor& g, InputGradients in) {
    const Tensor hits = logical_or(*x == *y, isnan(*x));
    in[0].value = where(hits, g.to(wide_dtype(g.dtype())) / sum(hits), 0);
  });
  return value;
}

/// The fractions in float64. A number becomes a tensor on the CPU with no dimensions, which any device's ops can take.
Tensor quantile_fractions(const Tensor& input, const Operand& q) {
  const Tensor fractions = q.tensor() != nullptr ? *q.tensor() : full({}, q.scalar(), float64);
  check_floating_point(impl(fractions));
  WICK_CHECK(fractions.dim() <= 1, shape, "q has shape ", fractions.shape(),
             ", but it must be a list or a single number; flatten() it");
  if (stands_for_number(impl(fractions))) {
    const auto number = fractions.item<double>();
    WICK_CHECK(number >= 0 && number <= 1, value, "q is ", number, ", but it must be in [0, 1]");
  } else {
    check_same_device(impl(input), impl(fractions));
  }
  return fractions.to(float64);
}

/// [rows, fractions]: the quantiles of each row of a matrix.
Tensor quantiles_of_rows(const Tensor& rows, const Tensor& fractions, QuantileInterpolation interpolation) {
  using enum QuantileInterpolation;
  const int64_t last = rows.size(1) - 1;
  const bool selects = stands_for_number(impl(fractions)) && rows.size(1) > longest_sorted_line;
  const Tensor sorted = selects ? Tensor() : sort(rows).values;
  const auto at = [&](const Tensor& whole_ranks) {
    if (selects) return element_of_rank(rows, 1, whole_ranks.item<int64_t>(), true, /*nan_wins=*/true).values;
    return gathered(sorted, 1, where(isnan(sorted.slice(1, last)), last, whole_ranks.to(int64)));
  };
  // As in PyTorch, a rank is rounded as the elements are, so that 0.7 of 10 is 7 and not just below it.
  const bool rounds = interpolation != linear && rows.dtype() != float64 && last <= 1 << 24;
  // A GPU reports a bad fraction only later, and until then it must not lead to a bad index.
  const Tensor ranks = clamp(fractions, 0, 1).to(rounds ? float32 : float64) * last;
  if (interpolation == lower) return at(floor(ranks));
  if (interpolation == higher) return at(ceil(ranks));
  if (interpolation == nearest) return at(round(ranks));
  const DType wide = wide_dtype(rows.dtype());
  const Tensor below = at(floor(ranks)).to(wide), above = at(ceil(ranks)).to(wide);
  if (interpolation == midpoint) return lerp(below, above, 0.5).to(rows.dtype());
  return lerp(below, above, (ranks - floor(ranks.detach())).to(wide)).to(rows.dtype());
}

}  // namespace

Tensor max(const Tensor& input) {
  const Call call("max");
  return shared_among_equals(amax(input.detach()), input);
}

Tensor min(const Tensor& input) {
  const Call call("min");
  return shared_among_equals(amin(input.detach()), input);
}

Tensor max(const Tensor& input, const Tensor& other) {
  const Call call("max");
  return maximum(input, other);
}

Tensor min(const Tensor& input, const Tensor& other) {
  const Call call("min");
  return minimum(input, other);
}

ValuesAndIndices kthvalue(const Tensor& input, Integer k, Integer dim, Flag keepdim) {
  const Call call("kthvalue");
  const int along = wrap_dim(dim, input.shape());
  const int64_t length = with_a_dim(input).size(along);
  check_has_elements(input, length);
  WICK_CHECK(k >= 1 && k <= length, value, "k is ", k, ", but dim ", along, " of shape ", input.shape(),
             " allows 1 to ", length);
  return element_of_rank(input, along, k - 1, keepdim, /*nan_wins=*/false);
}

ValuesAndIndices median(const Tensor& input, Integer dim, Flag keepdim) {
  const Call call("median");
  const int along = wrap_dim(dim, input.shape());
  const int64_t length = with_a_dim(input).size(along);
  check_has_elements(input, length);
  return element_of_rank(input, along, (length - 1) / 2, keepdim, /*nan_wins=*/true);
}

Tensor median(const Tensor& input) {
  const Call call("median");
  if (input.numel() == 0 && is_floating_point(input.dtype())) return mean(input);  // NaN, as in PyTorch.
  check_has_elements(input, input.numel());
  return shared_among_equals(median(input.detach().flatten(), 0).values.detach(), input);
}

Tensor quantile(const Tensor& input, const Operand& q, std::optional<Integer> dim, Flag keepdim,
                QuantileInterpolation interpolation) {
  const Call call("quantile");
  check_floating_point(impl(input));
  const int along = wrap_dim(dim.value_or(0), input.shape());
  const Tensor fractions = quantile_fractions(input, q);
  check_has_elements(input, input.numel());
  Shape shape = fractions.shape();
  for (int each = 0; each < input.dim(); ++each) {
    const bool is_reduced = !dim || each == along;
    if (keepdim || !is_reduced) shape.push_back(is_reduced ? 1 : input.size(each));
  }
  const int64_t length = dim ? with_a_dim(input).size(along) : input.numel();
  const Tensor rows = (dim ? movedim(input, along, -1) : input).contiguous().view({-1, length});
  Tensor result = quantiles_of_rows(rows, fractions, interpolation).t().contiguous().view(shape);
  if (!stands_for_number(impl(fractions))) {
    refuse_where(logical_not(clamp(fractions.detach(), 0, 1) == fractions), result,
                 "q has an element that is not in [0, 1]");
  }
  return result;
}

}  // namespace wick
