// Further ways to take and place elements: by indices that broadcast or wrap, by a mask, by counts, and with a
// reduction.

#include <algorithm>
#include <cmath>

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

/// `index` with its negative entries counted from `size`.
Tensor counted_from_front(const Tensor& index, int64_t size) {
  Tensor result = allocate(index.shape(), int64, index.device());
  if (result.numel() == 0) return result;
  const Tensor given = packed(index);
  backend(index.device()).sort(IndexOffsets{writing(result), reading(given), size, 1, /*is_first=*/true});
  return result;
}

/// The value that leaves any other as it is.
Scalar identity_of(Reduce reduce, DType dtype) {
  if (reduce != Reduce::amax && reduce != Reduce::amin) return reduce == Reduce::prod ? 1 : 0;
  const bool is_lowest = reduce == Reduce::amax;
  if (is_floating_point(dtype)) return is_lowest ? -HUGE_VAL : HUGE_VAL;
  if (dtype == boolean) return !is_lowest;
  if (dtype == uint8) return is_lowest ? 0 : UINT8_MAX;
  const int64_t highest = INT64_MAX >> (64 - 8 * element_size(dtype));
  return is_lowest ? -highest - 1 : highest;
}

/// A copy of `input` with `values` scattered into it, and no record.
Tensor merged_copy(ScatterOp op, const Tensor& input, int dim, const Tensor& index, const Tensor& values) {
  Tensor result = copied(input, input.dtype());
  scatter_into(op, result, dim, index, values);
  return result;
}

/// The index with only one of the lines that repeat it across all of `input`.
Tensor distinct_lines(const Tensor& input, const Scatter& scatter) {
  Tensor index = scatter.index;
  for (int dim = 0; dim < index.dim(); ++dim) {
    const bool repeats = dim != scatter.dim && index.stride(dim) == 0 && index.size(dim) == input.size(dim);
    if (repeats) index = index.narrow(dim, 0, 1);
  }
  return index;
}

/// How many values arrive at each place, in a shape that broadcasts to that of `input`.
Tensor arrival_counts(const Tensor& input, const Scatter& scatter) {
  const Tensor index = distinct_lines(input, scatter);
  Shape shape = input.shape();
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (index.size(dim) != scatter.index.size(dim)) shape[dim] = 1;
  }
  const DType dtype = index.size(scatter.dim) < INT32_MAX ? int32 : int64;
  const Tensor counts = filled(shape, 0, dtype, input.device());
  scatter_into(ScatterOp::add, counts, scatter.dim, index, filled({}, 1, dtype, input.device()));
  return counts;
}

/// The gradient function of a scatter that multiplies or keeps extremes. Its inputs are the target and the values.
struct MergeGradients {
  void operator()(const Tensor& g, InputGradients in) const {
    const DType wide = wide_dtype(g.dtype());
    const Tensor a = (*target).to(wide), b = (*values).to(wide);
    const auto for_values = [&](const Tensor& per_place) { return gathered(per_place, dim, *index); };
    const auto count = [&](const Tensor& in_target, const Tensor& in_values) {
      return merged_copy(ScatterOp::add, in_target.to(int32), dim, *index, in_values.to(int32));
    };
    if (op != ScatterOp::multiply) {
      // Ties share the gradient equally.
      const Tensor a_wins = a == *result, b_wins = b == for_values(*result);
      const Tensor share = g.to(wide) / count(a_wins, b_wins);
      if (in[0].wanted) in[0].value = a_wins * share;
      if (in[1].wanted) in[1].value = b_wins * for_values(share);
      return;
    }
    // An element's gradient is the product of the others, which is 0 if any of those is.
    const Tensor a_nonzero = where(a == 0, 1, a), b_nonzero = where(b == 0, 1, b);
    const Tensor zeros = count(a == 0, b == 0), scaled = g * merged_copy(op, a_nonzero, dim, *index, b_nonzero);
    if (in[0].wanted) in[0].value = where(zeros == (a == 0), scaled / a_nonzero, 0);
    if (in[1].wanted) in[1].value = where(for_values(zeros) == (b == 0), for_values(scaled) / b_nonzero, 0);
  }

  ScatterOp op;
  int dim;
  Saved target, index, values, result;
};

/// `scatter_reduce` of a tensor that has a dimension.
Tensor reduced_into(const Tensor& input, Scatter scatter, Reduce reduce, bool include_self) {
  const DType dtype = input.dtype();
  // Where lines share their indices, counting is a cheaper way than a scatter to find the places that are reached.
  const bool shares_indices = distinct_lines(input, scatter).numel() < scatter.index.numel();
  const bool counts = reduce == Reduce::mean || (!include_self && shares_indices);
  const Tensor arrivals = counts ? arrival_counts(input, scatter) : Tensor();
  Tensor base = input;
  if (!include_self) {
    const Tensor identity = filled({}, identity_of(reduce, dtype), dtype, input.device());
    base = counts ? where(arrivals == 0, input, identity)
                  : Scatter{ScatterOp::assign, scatter.dim, scatter.index, identity}.on_copy_of(input);
  }
  if (reduce == Reduce::sum) return scatter.on_copy_of(base);
  if (reduce == Reduce::mean) {
    const Tensor divisors = include_self ? arrivals + 1 : clamp(arrivals, 1);
    if (!is_floating_point(dtype)) return floor_divide(scatter.on_copy_of(base), divisors).to(dtype);
    scatter.values = scatter.values.to(wide_dtype(dtype));
    return (scatter.on_copy_of(base.to(wide_dtype(dtype))) / divisors).to(dtype);
  }
  const ScatterOp op = reduce == Reduce::prod   ? ScatterOp::multiply
                       : reduce == Reduce::amax ? ScatterOp::max
                                                : ScatterOp::min;
  Tensor result = merged_copy(op, base, scatter.dim, scatter.index, scatter.values);
  if (!tracks(base, scatter.values)) return result;
  attach(result, {&base, &scatter.values},
         MergeGradients{op, scatter.dim, Saved(base), Saved(scatter.index), Saved(scatter.values),
                        saved_if(op != ScatterOp::multiply, result)})
      .is_differentiable = op != ScatterOp::multiply;
  return result;
}

/// `MaskedMove` for tensors. `counts` are the `running_flag_counts` of `flags`.
void move_masked(const Tensor& out, const Tensor& in, const Tensor& list, const Tensor& flags, const Tensor& counts) {
  const Tensor source = packed(in), elements = packed_if_defined(list);
  backend(out.device())
      .sort(MaskedMove{writing(out), reading(source), read_if_defined(elements), reading(flags), reading(counts)});
}

/// The elements of `input` at the true flags, and then zeros, in that `shape`. This and `masked_scatter` are each
/// other's gradients.
Tensor listed_by_mask(const Tensor& input, const Tensor& flags, const Tensor& counts, const Shape& shape) {
  Tensor list = filled(shape, 0, input.dtype(), input.device());
  if (input.numel() != 0 && list.numel() != 0) move_masked(list, input, {}, flags, counts);
  if (!tracks(input)) return list;
  attach_differentiable(list, {&input}, [marks = Saved(flags)](const Tensor& g, InputGradients in) {
    in[0].value = masked_scatter(filled({}, 0, g.dtype(), g.device()), *marks, g);
  });
  return list;
}

/// For each position of the result, the one that it repeats.
Tensor repeated_positions(const Tensor& repeats, int64_t length, std::optional<Integer> output_size) {
  WICK_CHECK(repeats.dim() <= 1 && (repeats.numel() == length || repeats.numel() == 1), shape,
             "the repeats have shape ", repeats.shape(), ", but they must be one count, or a list of ", length);
  WICK_CHECK(repeats.dtype() == int64 || repeats.dtype() == int32, dtype, "the repeats are ", repeats.dtype(),
             repeats.shape(), ", but they must be int64 or int32; convert them with to(int64)");
  const Tensor counts = repeats.to(int64).expand(length), ends = cumsum(pad(counts, {1, 0}), 0);
  // A negative count makes the running sums fall. So does an overflow.
  const Tensor falls = any(ends.slice(0, 1) < ends.slice(0, 0, -1));
  constexpr const char* bad_count = "the repeats must be 0 or more, and their sum must fit in 64 bits";
  const int64_t total = output_size ? int64_t{*output_size} : where(falls, -1, ends[-1]).item<int64_t>();
  WICK_CHECK(total >= 0, value, bad_count);
  Tensor positions = searchsorted(ends.slice(0, 1, -1), arange(total, repeats.device()), /*right=*/true);
  if (output_size) {
    refuse_where(logical_or(falls, ends[-1] != total), positions,
                 message("the repeats must be 0 or more, and must add up to the output_size of ", total));
  }
  return positions;
}

}  // namespace

Tensor take_along_dim(const Tensor& input, const Tensor& indices, std::optional<Integer> dim) {
  const Call call("take_along_dim");
  if (!dim) return take_along_dim(input.flatten(), indices.flatten(), 0);
  const int along = wrap_dim(*dim, input.shape());
  check_same_device(impl(input), impl(indices));
  WICK_CHECK(indices.dim() == input.dim(), shape, "indices of shape ", indices.shape(), " do not fit shape ",
             input.shape(), "; they must have its rank");
  if (input.dim() == 0) return take_along_dim(input, indices).view({});
  Shape from = input.shape(), to = indices.shape();
  for (int other = 0; other < from.size(); ++other) {
    if (other == along) continue;
    WICK_CHECK(from[other] == to[other] || from[other] == 1 || to[other] == 1, shape, "indices of shape ",
               indices.shape(), " do not fit shape ", input.shape(), "; they must broadcast in every dimension but ",
               along);
    from[other] = to[other] = from[other] == 1 ? to[other] : from[other];
  }
  const Tensor source = input.expand(from), index = as_int64(indices);
  if (!tracks(input) && input.device().is_cuda())
    return gathered_values(source, along, index.expand(to), /*wraps=*/true);
  return gathered(source, along, (product(to) == 0 ? index : counted_from_front(index, from[along])).expand(to));
}

Tensor index_copy(const Tensor& input, Integer dim, const Tensor& index, const Tensor& source) {
  const Call call("index_copy");
  return by_slice(ScatterOp::assign, input, dim, index, source).on_copy_of(input);
}

Tensor index_fill(const Tensor& input, Integer dim, const Tensor& index, Scalar value) {
  const Call call("index_fill");
  // Marking the slices first leaves one pass over the input, where a copy and a scatter would take two.
  const int along = wrap_dim(dim, input.shape());
  check_same_device(impl(input), impl(index));
  Shape shape = input.shape();
  for (int other = 0; other < shape.size(); ++other) {
    if (other != along) shape[other] = 1;
  }
  const Tensor marks = filled(shape, false, boolean, input.device());
  return masked_fill(input, slices_to_fill(marks, dim, index, true).in_place(marks), value);
}

Scatter detail::slices_to_fill(const Tensor& input, int64_t dim, const Tensor& index, Scalar value) {
  const int along = wrap_dim(dim, input.shape());
  check_fits(value, input.dtype());
  Shape shape = with_a_dim(input).shape();
  const int64_t size = std::exchange(shape[along], index.numel());
  const Tensor values = filled({}, value, input.dtype(), input.device()).expand(shape);
  return by_slice(ScatterOp::assign, input, dim, counted_from_front(as_int64(index), size), values);
}

Tensor scatter_reduce(const Tensor& input, Integer dim, const Tensor& index, const Tensor& src, Reduce reduce,
                      Flag include_self) {
  const Call call("scatter_reduce");
  WICK_CHECK(reduce != Reduce::mean || input.dtype() != boolean, dtype,
             "boolean elements have no mean; convert them with to(dtype)");
  Scatter scatter = by_element(ScatterOp::add, input, dim, index, src);
  if (index.numel() == 0) return scatter.on_copy_of(input);
  const Tensor result = reduced_into(with_a_dim(input), std::move(scatter), reduce, include_self);
  return input.dim() == 0 ? result.view({}) : result;
}

Tensor masked_scatter(const Tensor& input, const Tensor& mask, const Tensor& source) {
  const Call call("masked_scatter");
  WICK_CHECK(mask.dtype() == boolean, dtype, "the mask is ", mask.dtype(), mask.shape(),
             ", but it must be boolean; convert it with to(boolean)");
  check_same_device(impl(input), impl(mask));
  check_same_device(impl(input), impl(source));
  check_same_dtype(impl(input), impl(source));
  const Shape shape = broadcast_shapes(input.shape(), mask.shape());
  checked_bytes(shape, input.dtype());
  const Tensor flags = packed(mask.expand(shape));
  Tensor result = allocate(shape, input.dtype(), input.device()), counts;
  if (result.numel() != 0) {
    counts = running_flag_counts(flags.flatten());
    move_masked(result, input.detach().expand(shape), source, flags, counts);
    refuse_where(counts[-1] > source.numel(), result,
                 message("the mask has more true elements than the ", source.numel(), " of the source"));
  }
  if (!tracks(input, source)) return result;
  attach_differentiable(
      result, {&input, &source},
      [marks = Saved(flags), counts, list_shape = source.shape()](const Tensor& g, InputGradients in) {
        if (in[0].wanted) in[0].value = where(*marks, 0, g);
        if (in[1].wanted) in[1].value = listed_by_mask(g, *marks, counts, list_shape);
      });
  return result;
}

Tensor repeat_interleave(const Tensor& input, const Operand& repeats, std::optional<Integer> dim,
                         std::optional<Integer> output_size, Place place) {
  const Call call("repeat_interleave", place);
  const Tensor source = dim ? input : input.flatten();
  const int along = existing_dim(dim.value_or(0), source.shape());
  Shape shape = source.shape();
  WICK_CHECK(output_size.value_or(0) >= 0, value, "output_size is ", *output_size, ", but it must be 0 or more");
  if (repeats.tensor() != nullptr) {
    check_same_device(impl(input), impl(*repeats.tensor()));
    return index_select(source, along, repeated_positions(*repeats.tensor(), shape[along], output_size));
  }
  WICK_CHECK(repeats.scalar().dtype() == int64, dtype, "repeats is ", repeats.scalar(), ", but it must be an integer");
  const auto count = repeats.scalar().as<int64_t>();
  WICK_CHECK(count >= 0 && !__builtin_mul_overflow(shape[along], count, &shape[along]), value, "repeats is ", count,
             ", but it must be 0 or more, and the new size must fit in 64 bits");
  WICK_CHECK(output_size.value_or(shape[along]) == shape[along], value, "output_size is ", *output_size,
             ", but the result has size ", shape[along], " along dim ", along);
  const Shape parts = around_dim(source.shape(), along);
  return source.reshape({parts[0], parts[1], 1, parts[2]}).expand({-1, -1, count, -1}).clone().view(shape);
}

}  // namespace wick
