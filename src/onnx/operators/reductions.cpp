// Reductions, and running sums and products. Unlike wick's ops, they give integers the dtype of their input.

#include <algorithm>
#include <cmath>

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::tensor_operators {
namespace {

/// `dims` names every axis to reduce, and is empty only for a tensor that has none.
using Reduction = Tensor (*)(const Tensor& x, const Dims& dims, Flag keepdim);

Compute reduction_node(Setup& node, Reduction reduce) {
  const ListArgument axes(node, "axes", 1, node.op() == "ReduceSum" ? 13 : 18);
  return [=, keeps = node.flag("keepdims", true), is_empty_none = node.flag("noop_with_empty_axes")](Run& run) {
    const Tensor& x = run.input(0);
    Dims dims;
    for (const int64_t axis : axes.read(run).value_or(std::vector<int64_t>())) {
      const int dim = axis_in(axis, x.dim());
      if (std::ranges::count(dims, dim) == 0) dims.push_back(dim);
    }
    // Over no axis, each element is reduced alone. So `ReduceL1` still gives absolute values.
    const Tensor result = dims.empty() && is_empty_none ? reduce(x.reshape({x.numel(), 1}), 1, false).reshape_as(x)
                                                        : reduce(x, dims.empty() ? all_axes(x.dim()) : dims, keeps);
    run.set(0, keeping_integers(result, x));
  };
}

template <Reduction reduce>
Compute prepare_reduction(Setup& node) {
  return reduction_node(node, reduce);
}

int64_t reduced_count(const Tensor& x, const Dims& dims) {
  Shape sizes;
  for (const int64_t dim : dims) sizes.push_back(x.size(dim));
  return count_of(sizes);
}

/// Integers in float64, which holds more of them exactly than the float32 that ops would choose.
Tensor as_reals(const Tensor& x) { return x.is_floating_point() ? x : x.to(float64); }

/// The mean of integers is rounded toward zero.
Tensor typed_mean(const Tensor& x, const Dims& dims, Flag keepdim) {
  if (x.is_floating_point()) return mean(x, dims, keepdim);
  const Tensor total = sum(x, dims, keepdim);
  const int64_t count = std::max<int64_t>(reduced_count(x, dims), 1);
  return floor_divide(total - fmod(total, count), count);
}

Scalar highest_of(DType dtype) {
  if (is_floating_point(dtype)) return INFINITY;
  if (dtype == boolean) return true;
  return dtype == uint8 ? UINT8_MAX : INT64_MAX >> (64 - 8 * element_size(dtype));
}

Scalar lowest_of(DType dtype) {
  if (is_floating_point(dtype)) return -INFINITY;
  return dtype == boolean || dtype == uint8 ? 0 : -highest_of(dtype).as<int64_t>() - 1;
}

/// The maximum of no elements is the lowest value of the dtype, where `amax` would throw.
Tensor largest(const Tensor& x, const Dims& dims, Flag keepdim) {
  if (reduced_count(x, dims) != 0) return amax(x, dims, keepdim);
  return full_like(sum(x, dims, keepdim), lowest_of(x.dtype()), x.dtype());
}

Tensor smallest(const Tensor& x, const Dims& dims, Flag keepdim) {
  if (reduced_count(x, dims) != 0) return amin(x, dims, keepdim);
  return full_like(sum(x, dims, keepdim), highest_of(x.dtype()), x.dtype());
}

Tensor sum_of_sizes(const Tensor& x, const Dims& dims, Flag keepdim) { return sum(abs(x), dims, keepdim); }

Tensor sum_of_squares(const Tensor& x, const Dims& dims, Flag keepdim) {
  return narrowed_like(sum(square(widened(x)), dims, keepdim), x);
}

Tensor euclidean_norm(const Tensor& x, const Dims& dims, Flag keepdim) {
  return vector_norm(as_reals(x), 2, dims, keepdim);
}

Tensor log_of_sum(const Tensor& x, const Dims& dims, Flag keepdim) {
  return narrowed_like(log(sum(widened(as_reals(x)), dims, keepdim)), x);
}

Tensor log_of_sum_of_exp(const Tensor& x, const Dims& dims, Flag keepdim) {
  return logsumexp(as_reals(x), dims, keepdim);
}

Compute position_node(Setup& node, Reduction find) {
  return [find, axis = node.integer("axis", 0), keeps = node.flag("keepdims", true),
          takes_last = node.flag("select_last_index")](Run& run) {
    const Tensor& x = run.input(0);
    const int dim = axis_in(axis, x.dim());
    run.set(0, takes_last ? x.size(dim) - 1 - find(flip(x, dim), dim, keeps) : find(x, dim, keeps));
  };
}

/// `start` is the result over no elements, with which an exclusive scan begins.
Compute scan_node(Setup& node, Tensor (*scan)(const Tensor&, Integer), int start) {
  return [=, is_exclusive = node.flag("exclusive"), is_reversed = node.flag("reverse")](Run& run) {
    const int dim = axis_in(run.integer(1), run.input(0).dim());
    Tensor x = is_reversed ? flip(run.input(0), dim) : run.input(0);
    if (is_exclusive && x.numel() != 0) {
      x = cat({full_like(x.narrow(dim, 0, 1), start), x.narrow(dim, 0, x.size(dim) - 1)}, dim);
    }
    const Tensor result = keeping_integers(scan(x, dim), x);
    run.set(0, is_reversed ? flip(result, dim) : result);
  };
}

Compute prepare_log_cum_sum_exp(Setup& node) {
  return [axis = node.integer("axis", 0)](Run& run) {
    run.set(0, logcumsumexp(run.input(0), axis_in(axis, run.input(0).dim())));
  };
}

}  // namespace

Table reduction_rows() {
  const auto row = [](std::string_view name, Compute (*prepare)(Setup&)) {
    return Operator{.name = name, .prepare = prepare, .inputs = {1, 2}, .host_inputs = {1}};
  };
  return {
      row("ReduceSum", prepare_reduction<sum>),
      row("ReduceProd", prepare_reduction<prod>),
      row("ReduceMean", prepare_reduction<typed_mean>),
      row("ReduceMax", prepare_reduction<largest>),
      row("ReduceMin", prepare_reduction<smallest>),
      row("ReduceL1", prepare_reduction<sum_of_sizes>),
      row("ReduceL2", prepare_reduction<euclidean_norm>),
      row("ReduceSumSquare", prepare_reduction<sum_of_squares>),
      row("ReduceLogSum", prepare_reduction<log_of_sum>),
      row("ReduceLogSumExp", prepare_reduction<log_of_sum_of_exp>),
      {.name = "ArgMax", .prepare = [](Setup& node) { return position_node(node, argmax); }},
      {.name = "ArgMin", .prepare = [](Setup& node) { return position_node(node, argmin); }},
      {.name = "CumSum",
       .prepare = [](Setup& node) { return scan_node(node, cumsum, 0); },
       .inputs = {2},
       .host_inputs = {1}},
      {.name = "CumProd",
       .prepare = [](Setup& node) { return scan_node(node, cumprod, 1); },
       .inputs = {2},
       .host_inputs = {1}},
      {.name = "LogCumSumExp", .prepare = prepare_log_cum_sum_exp},
  };
}

}  // namespace wick::onnx::tensor_operators
