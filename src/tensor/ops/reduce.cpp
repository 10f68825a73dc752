// Reductions and running sums.

#include <algorithm>
#include <cmath>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/tensor/graph.h"
#include "src/tensor/layout.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// What reducing a shape over some dimensions gives.
struct Plan {
  Plan(const Shape& input, const Dims& named, bool keepdim) : kept(input) {
    unsigned chosen = named.empty() ? ~0U : 0;
    for (const int64_t name : named) {
      const int dim = wrap_dim(name, input);
      WICK_CHECK((chosen >> dim & 1) == 0, dim, "dims ", named, " name dim ", dim, " of shape ", input, " twice");
      chosen |= 1U << dim;
    }
    for (int dim = 0; dim < input.size(); ++dim) {
      const bool is_reduced = (chosen >> dim & 1) != 0;
      if (is_reduced) {
        count *= std::exchange(kept[dim], 1);
        if (input[dim] == 0) empty_dim = dim;
      }
      if (keepdim || !is_reduced) result.push_back(kept[dim]);
    }
  }

  Shape kept;  ///< With size 1 where it is reduced.
  Shape result;
  int64_t count = 1;   ///< Of the elements behind each result.
  int empty_dim = -1;  ///< A reduced dimension of size 0, if there is one.
};

/// `of_nothing` is the result over no elements, for ops that have one.
Tensor reduce(ReduceOp op, const Tensor& input, const Plan& plan, DType dtype, std::optional<Scalar> of_nothing = {}) {
  const TensorImpl& self = impl(input);
  if (plan.count == 0) {
    if (of_nothing) return filled(plan.result, *of_nothing, dtype, self.device());
    fail(ErrorKind::shape, "dim ", plan.empty_dim, " of shape ", self.shape,
         " has size 0, so there is no element to choose; check for an empty tensor first");
  }
  Tensor result = allocate(plan.result, dtype, self.device());
  if (self.numel != 0) {
    backend(self.device()).reduce(op, as_numbers(reshaped(view_of(result), plan.kept)), as_numbers(reading(input)));
  }
  return result;
}

DType dtype_of_sum(DType dtype) { return is_floating_point(dtype) ? dtype : int64; }

/// Records that each element had the weight `1 / divisor`.
void record_sum(const Tensor& result, const Tensor& input, const Plan& plan, int64_t divisor) {
  if (!tracks(input)) return;
  attach(result, {&input}, [kept = plan.kept, shape = input.shape(), divisor](const Tensor& g, InputGradients in) {
    in[0].value = (divisor == 1 ? g : g / divisor).reshape(kept).expand(shape);
  });
}

/// A maximum or minimum. Ties share its gradient equally.
Tensor extreme(ReduceOp op, const Tensor& input, const Dims& dims, bool keepdim) {
  const Plan plan(input.shape(), dims, keepdim);
  Tensor result = reduce(op, input, plan, input.dtype());
  if (!tracks(input)) return result;
  attach(result, {&input},
         [x = Saved(input), y = Saved(result), kept = plan.kept, dims](const Tensor& g, InputGradients in) {
           const Tensor hits = *x == (*y).reshape(kept);
           in[0].value = g.reshape(kept) / sum(hits, dims, true) * hits;
         });
  return result;
}

Tensor truth(ReduceOp op, const Tensor& input, const Dims& dims, bool keepdim) {
  const Plan plan(input.shape(), dims, keepdim);
  const Tensor result = reduce(op, input.to(boolean), plan, boolean, op == ReduceOp::min);
  return input.dtype() == uint8 ? result.to(uint8) : result;  // As in PyTorch.
}

/// In two passes, and in float32 or wider.
Tensor wide_variance(const Tensor& input, const Dims& dims, int64_t correction, bool keepdim) {
  check_floating_point(impl(input));
  const Plan plan(input.shape(), dims, keepdim);
  const Tensor x = input.to(promote_types(input.dtype(), float32));
  // The deviations sum to zero, so no gradient would flow through the mean.
  const Tensor deviations = x - mean(x.detach(), dims, true);
  const double freedom = static_cast<double>(plan.count) - static_cast<double>(correction);
  return sum(square(deviations), dims, keepdim) / std::max(freedom, 0.0);
}

Tensor reversed(const Tensor& input, int dim) {
  return input.dim() == 0 ? input : index_select(input, dim, arange(input.size(dim) - 1, -1, -1, input.device()));
}

}  // namespace

Tensor sum(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("sum");
  const Plan plan(impl(input).shape, dims, keepdim);
  Tensor result = reduce(ReduceOp::sum, input, plan, dtype_of_sum(input.dtype()), 0);
  record_sum(result, input, plan, 1);
  return result;
}

Tensor mean(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("mean");
  check_floating_point(impl(input));
  const Plan plan(input.shape(), dims, keepdim);
  Tensor result = reduce(ReduceOp::mean, input, plan, input.dtype(), NAN);
  record_sum(result, input, plan, plan.count);
  return result;
}

Tensor amax(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("amax");
  return extreme(ReduceOp::max, input, dims, keepdim);
}

Tensor amin(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("amin");
  return extreme(ReduceOp::min, input, dims, keepdim);
}

Tensor argmax(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("argmax");
  return reduce(ReduceOp::argmax, input, Plan(input.shape(), dims, keepdim), int64);
}

Tensor argmin(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("argmin");
  return reduce(ReduceOp::argmin, input, Plan(input.shape(), dims, keepdim), int64);
}

Tensor any(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("any");
  return truth(ReduceOp::max, input, dims, keepdim);
}

Tensor all(const Tensor& input, const Dims& dims, bool keepdim) {
  const Call call("all");
  return truth(ReduceOp::min, input, dims, keepdim);
}

Tensor var(const Tensor& input, const Dims& dims, int64_t correction, bool keepdim) {
  const Call call("var");
  return wide_variance(input, dims, correction, keepdim).to(input.dtype());
}

Tensor stddev(const Tensor& input, const Dims& dims, int64_t correction, bool keepdim) {
  const Call call("stddev");
  const Tensor variance = wide_variance(input, dims, correction, keepdim);
  const Tensor root = sqrt(variance.detach());
  if (tracks(variance)) {
    // Equal elements get a gradient of 0, where that of a plain square root would be NaN.
    attach(root, {&variance},
           [y = Saved(root)](const Tensor& g, InputGradients in) { in[0].value = where(*y == 0, 0, g / (2 * *y)); });
  }
  return root.to(input.dtype());
}

Tensor cumsum(const Tensor& input, int64_t dim) {
  const Call call("cumsum");
  const TensorImpl& self = impl(input);
  const int along = wrap_dim(dim, self.shape);
  Tensor result = allocate(self.shape, dtype_of_sum(self.dtype), self.device());
  if (self.numel != 0) {
    const Tensor source = packed_as(input, result.dtype());
    const Shape rows = around_dim(self.shape, along);
    backend(self.device()).scan(reshaped(view_of(result), rows), reshaped(reading(source), rows));
  }
  if (!tracks(input)) return result;
  attach(result, {&input}, [along](const Tensor& g, InputGradients in) {
    in[0].value = reversed(cumsum(reversed(g, along), along), along);
  });
  return result;
}

}  // namespace wick
