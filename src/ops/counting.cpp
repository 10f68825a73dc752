// Counting values, and finding the bins that they fall into.

#include <algorithm>
#include <cfloat>

#include <wick/numerics.h>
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

/// The dtype of 32 or 64 bits that holds every value of `dtype`.
DType at_least_32_bits(DType dtype) {
  return is_floating_point(dtype) ? wide_dtype(dtype) : dtype == int64 ? int64 : int32;
}

/// A list in rising order. Its indices are left undefined where nothing needs them, which halves the sort's traffic.
ValuesAndIndices sorted_list(const Tensor& list, bool needs_indices) {
  if (needs_indices || tracks(list) || list.numel() == 0) return sort(list);
  const Tensor source = packed(list), values = allocate(list.shape(), list.dtype(), list.device());
  const Shape row{1, list.numel()};
  backend(list.device()).sort(RowSort{reshaped(view_of(values), row), {}, reshaped(reading(source), row)});
  return {values, {}};
}

Tensor places_in_sorted(const Tensor& sorted, const Tensor& input, bool right) {
  check_same_device(impl(sorted), impl(input));
  const int64_t length = sorted.size(-1);
  if (length == 0 || input.numel() == 0) return filled(input.shape(), 0, int64, input.device());
  const DType dtype = at_least_32_bits(result_type({sorted, input}));
  const Tensor lists = packed_as(sorted, dtype), values = packed_as(input, dtype);
  const int64_t count = sorted.numel() / length;
  Tensor places = allocate(input.shape(), int64, input.device());
  backend(input.device())
      .sort(SortedSearch{view_of(places), reshaped(reading(values), {count, input.numel() / count}),
                         reshaped(reading(lists), {count, length}), right});
  return places;
}

/// The sum of `weights` in each bin, in float64.
Tensor weighted_counts(const Tensor& list, const Tensor& weights, int64_t bins) {
  Tensor totals = filled(bins, 0, float64, list.device());
  if (list.numel() == 0) return totals;
  if (list.device().is_cuda() && are_deterministic_algorithms_enabled()) {
    scatter_into(ScatterOp::add, totals, 0, list.to(int64), packed_as(weights, float64));
    return totals;
  }
  const Tensor terms = packed_as(weights, is_floating_point(weights.dtype()) ? wide_dtype(weights.dtype()) : float64);
  backend(list.device()).sort(Histogram{.totals = writing(totals), .values = reading(list), .weights = reading(terms)});
  return totals;
}

}  // namespace

Tensor unique(const Tensor& input, Place place) { return unique(input, UniqueOptions{}, place).values; }

UniqueResult unique(const Tensor& input, const UniqueOptions& options, Place place) {
  const Call call("unique", place);
  const auto [sorted, order] = sorted_list(input.flatten(), options.return_inverse);
  const int64_t count = input.numel();
  const Tensor changes = sorted.slice(0, 1) != sorted.slice(0, 0, -1);
  const Tensor is_start = count == 0 ? changes : pad(changes, {1, 0}, true);
  const Tensor starts = nonzero(is_start).squeeze(1);
  UniqueResult result;
  result.values = gathered(sorted, 0, starts, ScatterOp::assign);
  if (options.return_counts) result.counts = pad(starts, {0, 1}, count).slice(0, 1) - starts;
  if (options.return_inverse) {
    result.inverse_indices = allocate(input.shape(), int64, input.device());
    scatter_into(ScatterOp::assign, result.inverse_indices.view(count), 0, order, cumsum(pad(changes, {1, 0}), 0));
  }
  return result;
}

Tensor bincount(const Tensor& input, const Tensor& weights, Integer minlength, Place place) {
  const Call call("bincount", place);
  WICK_CHECK(!is_floating_point(input.dtype()) && input.dtype() != boolean, dtype, "the input is ", input.dtype(),
             input.shape(), ", but it must hold integers; convert it with to(int64), or use histc");
  WICK_CHECK(input.dim() == 1, shape, "the input has shape ", input.shape(), ", but it must be a list; flatten() it");
  WICK_CHECK(minlength >= 0, value, "minlength is ", minlength, ", but it must be 0 or more");
  if (weights.defined()) {
    check_same_device(impl(input), impl(weights));
    WICK_CHECK(weights.shape() == input.shape(), shape, "the weights have shape ", weights.shape(),
               ", but they must have that of the input, ", input.shape());
  }
  const Tensor list = packed_as(input, input.dtype() == uint8 ? uint8 : at_least_32_bits(input.dtype()));
  int64_t bins = minlength;
  if (list.numel() != 0) {
    const auto largest = amax(list).item<int64_t>();
    WICK_CHECK(largest >= 0 && largest < INT64_MAX, index, "the input holds ", largest,
               ", which is no bin; its values must be 0 or more");
    bins = std::max(bins, largest + 1);
  }
  if (!weights.defined()) {
    Tensor counts = filled(bins, 0, int64, list.device());
    if (list.numel() != 0) backend(list.device()).sort(Histogram{.totals = writing(counts), .values = reading(list)});
    return counts;
  }
  Tensor sums = weighted_counts(list, weights, bins).to(is_floating_point(weights.dtype()) ? weights.dtype() : float64);
  if (!tracks(weights)) return sums;
  attach_differentiable(sums, {&weights}, [positions = Saved(list)](const Tensor& g, InputGradients in) {
    in[0].value = index_select(g, 0, (*positions).to(int64));
  });
  return sums;
}

Tensor histc(const Tensor& input, Integer bins, Real min, Real max) {
  const Call call("histc");
  check_floating_point(impl(input));
  WICK_CHECK(bins > 0, value, "bins is ", bins, ", but it must be positive");
  const double low = min, high = max;
  const double most = input.dtype() == float64 ? DBL_MAX : FLT_MAX;
  WICK_CHECK(low == high || (low < high && low >= -most && high <= most), value, "the range is [", low, ", ", high,
             "], but it must be finite in ", wide_dtype(input.dtype()), ", and min must not be above max");
  const Tensor counts = filled(bins, 0, int64, input.device());
  if (input.numel() == 0) return counts.to(input.dtype());

  const Tensor values = packed_as(input.detach(), wide_dtype(input.dtype()));
  const Tensor range = low == high ? stack({amin(values), amax(values)}) : Tensor();
  if (range.defined()) {
    refuse_where(logical_not(isfinite(range)), counts,
                 "the input holds an infinity or NaN, so it has no finite range; give min and max");
  }
  backend(input.device())
      .sort(Histogram{.totals = writing(counts),
                      .values = reshaped(reading(values), values.numel()),
                      .range = read_if_defined(range),
                      .low = low,
                      .high = high});
  return counts.to(input.dtype());
}

Tensor searchsorted(const Tensor& sorted_sequence, const Tensor& input, Flag right) {
  const Call call("searchsorted");
  const Shape lists = sorted_sequence.shape(), shape = input.shape();
  const int last = lists.size() - 1;
  WICK_CHECK(
      last == 0 || (last > 0 && shape.size() == lists.size() && sub_shape(shape, 0, last) == sub_shape(lists, 0, last)),
      shape, "cannot search a sequence of shape ", lists, " for an input of shape ", shape,
      "; the sequence must be one list, or have all the sizes of the input but the last");
  return places_in_sorted(sorted_sequence, input, right);
}

Tensor bucketize(const Tensor& input, const Tensor& boundaries, Flag right) {
  const Call call("bucketize");
  WICK_CHECK(boundaries.dim() == 1, shape, "the boundaries have shape ", boundaries.shape(),
             ", but they must be a list; searchsorted takes one for each row");
  return places_in_sorted(boundaries, input, right);
}

}  // namespace wick
