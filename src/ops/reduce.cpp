// Reductions.

#include <algorithm>
#include <cmath>

#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/backend/problems/norm.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/composed.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;

/// What reducing a shape over some dimensions gives.
struct Plan {
  Plan(const Shape& input, const Dims& named, bool keepdim) : kept(input) {
    const unsigned chosen = named.empty() ? ~0U : dim_mask(named, input);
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

[[noreturn]] void refuse_empty(const Plan& plan, const Shape& shape) {
  fail(ErrorKind::shape, "dim ", plan.empty_dim, " of shape ", shape,
       " has size 0, so there is no element to choose; check for an empty tensor first");
}

/// `of_nothing` is the result over no elements, for ops that have one.
Tensor reduce(ReduceOp op, const Tensor& input, const Plan& plan, DType dtype, std::optional<Scalar> of_nothing = {}) {
  const TensorImpl& self = impl(input);
  if (plan.count == 0) {
    if (of_nothing) return filled(plan.result, *of_nothing, dtype, self.device());
    refuse_empty(plan, self.shape);
  }
  Tensor result = allocate_later(plan.result, dtype, self.device(),
                                 fusion::may_defer(self.device(), self.numel, is_pending(input)));
  if (self.numel != 0 && !defer_reduction(op, result, plan.kept, input)) {
    backend(self.device()).reduce(op, as_numbers(reshaped(view_of(result), plan.kept)), as_numbers(reading(input)));
  }
  return result;
}

DType dtype_of_sum(DType dtype) { return is_floating_point(dtype) ? dtype : int64; }

/// Records that each element had the weight `1 / divisor`.
void record_sum(const Tensor& result, const Tensor& input, const Plan& plan, int64_t divisor) {
  if (!tracks(input)) return;
  attach_differentiable(result, {&input},
                        [kept = plan.kept, shape = input.shape(), divisor](const Tensor& g, InputGradients in) {
                          in[0].value = (divisor == 1 ? g : g / divisor).reshape(kept).expand(shape);
                        });
}

/// A maximum or minimum. Ties share its gradient equally.
Tensor extreme(ReduceOp op, const Tensor& input, const Dims& dims, bool keepdim) {
  const Plan plan(input.shape(), dims, keepdim);
  Tensor result = reduce(op, input, plan, input.dtype());
  if (!tracks(input)) return result;
  attach_differentiable(
      result, {&input},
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

/// With no history, and in float32 or wider.
Tensor widened(const Tensor& input) { return input.detach().to(wide_dtype(input.dtype())); }

/// `a / b`, and 0 where `b` is 0. If that is recorded, so are its derivatives.
Tensor quotient_or_zero(const Tensor& a, const Tensor& b) {
  const Tensor is_zero = b == 0;
  return where(is_zero, 0, a / (is_grad_enabled() ? where(is_zero, 1, b) : b));
}

/// The product over each dimension that is 1 in `kept`, by multiplying halves. It never divides, so all its derivatives
/// hold where a factor is 0. `x` is not empty.
Tensor product_by_halves(Tensor x, const Shape& kept) {
  for (int dim = 0; dim < kept.size(); ++dim) {
    while (x.size(dim) != kept[dim]) {
      const int64_t size = x.size(dim), half = size / 2;
      const Tensor halves = x.narrow(dim, 0, half) * x.narrow(dim, half, half);
      x = size % 2 == 0 ? halves : cat({halves, x.narrow(dim, size - 1, 1)}, dim);
    }
  }
  return x;
}

/// Completes `problem`, and gives its spread. `mean` may be undefined.
Tensor moments(Moments problem, const Tensor& input, const Plan& plan, const Tensor& mean = {}) {
  const TensorImpl& self = impl(input);
  if (self.numel == 0) return filled(plan.result, problem.centred ? NAN : 0, self.dtype, self.device());
  Tensor result = allocate(plan.result, self.dtype, self.device());
  problem.in = reading(input);
  problem.spread = reshaped(view_of(result), plan.kept);
  if (mean.defined()) problem.mean = view_of(mean);
  backend(self.device()).moments(problem);
  return result;
}

/// The variance, or its square root.
Tensor spread(const Tensor& input, const Dims& dims, int64_t correction, bool keepdim, bool root) {
  check_floating_point(impl(input));
  const Plan plan(input.shape(), dims, keepdim);
  const double freedom = std::max(static_cast<double>(plan.count) - static_cast<double>(correction), 0.0);
  const Tensor mean = tracks(input) ? allocate(plan.kept, float64, input.device()) : Tensor();
  Tensor result = moments({.divisor = freedom, .root = root}, input, plan, mean);
  if (!mean.defined()) return result;
  attach_differentiable(
      result, {&input},
      [x = Saved(input), y = saved_if(root, result), mean, dims, freedom, root](const Tensor& g, InputGradients in) {
        // Equal elements get a gradient of 0, where that of a plain square root would be NaN.
        const Tensor slope = root ? quotient_or_zero(wide(g), *y) : 2 * wide(g);
        const Tensor centre = mean.to(slope.dtype());
        in[0].value = wide(*x) - centre;
        // What is left of the mean is a function of the input, so a graph must have it computed from that.
        in[0].value -= is_grad_enabled() ? wick::mean(in[0].value, dims, true) : (mean - centre).to(slope.dtype());
        in[0].value *= slope.reshape(mean.shape()) / freedom;
      });
  return result;
}

}  // namespace

Tensor sum(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("sum");
  if (autocasts(call)) return sum(to_float32(input), dims, keepdim);
  const Plan plan(impl(input).shape, dims, keepdim);
  Tensor result = reduce(ReduceOp::sum, input, plan, dtype_of_sum(input.dtype()), 0);
  record_sum(result, input, plan, 1);
  return result;
}

Tensor mean(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("mean");
  check_floating_point(impl(input));
  const Plan plan(input.shape(), dims, keepdim);
  Tensor result = reduce(ReduceOp::mean, input, plan, input.dtype(), NAN);
  record_sum(result, input, plan, plan.count);
  return result;
}

Tensor prod(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("prod");
  if (autocasts(call)) return prod(to_float32(input), dims, keepdim);
  const Plan plan(impl(input).shape, dims, keepdim);
  const Tensor factors = is_floating_point(input.dtype()) ? widened(input) : input.to(int64);
  Tensor result = reduce(ReduceOp::prod, factors, plan, factors.dtype(), 1).to(dtype_of_sum(input.dtype()));
  if (!tracks(input)) return result;
  attach_differentiable(
      result, {&input}, [x = Saved(input), kept = plan.kept, dims](const Tensor& g, InputGradients in) {
        if (is_grad_enabled() && (*x).numel() != 0) {
          return differentiate_formula(g.reshape(kept), in, {*x},
                                       [&](auto values) { return product_by_halves(wide(values[0]), kept); });
        }
        // An element's gradient is the product of the others, which is 0 if any of those is.
        const Tensor is_zero = *x == 0, nonzero = where(is_zero, 1, widened(*x));
        in[0].value =
            where(sum(is_zero, dims, true) == is_zero, prod(nonzero, dims, true) / nonzero, 0) * g.reshape(kept);
      });
  return result;
}

Tensor logsumexp(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("logsumexp");
  if (autocasts(call)) return logsumexp(to_float32(input), dims, keepdim);
  const Plan plan(impl(input).shape, dims, keepdim);
  const Tensor x = widened(input);
  Tensor shift = plan.count == 0 ? filled(plan.kept, 0, x.dtype(), x.device()) : amax(x, dims, true);
  shift = where(abs(shift) == HUGE_VAL, 0, shift);
  const Tensor total = sum(exp(x - shift), dims, true);
  const DType dtype = is_floating_point(input.dtype()) ? input.dtype() : float32;
  Tensor result = (log(total.reshape(plan.result)) + shift.reshape(plan.result)).to(dtype);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [x = Saved(input), shift, total, dims](const Tensor& g, InputGradients in) {
    // A line in which everything is impossible has a total of 0, and gets no gradient.
    const Tensor terms = exp(wide(*x) - shift);
    in[0].value =
        terms * quotient_or_zero(g.reshape(total.shape()), is_grad_enabled() ? sum(terms, dims, true) : total);
  });
  return result;
}

Tensor vector_norm(const Tensor& input, Real ord, const Dims& dims, Flag keepdim) {
  const Call call("vector_norm");
  if (autocasts(call)) return vector_norm(to_float32(input), ord, dims, keepdim);
  check_floating_point(impl(input));
  const Plan plan(input.shape(), dims, keepdim);
  if (ord == 1) return sum(abs(input), dims, keepdim);
  if (std::isinf(ord)) return (ord > 0 ? amax : amin)(abs(input), dims, keepdim);
  if (ord < 0 && plan.count == 0) refuse_empty(plan, input.shape());

  Tensor result = ord == 2   ? moments({.centred = false, .root = true}, input, plan)
                  : ord == 0 ? sum(input != 0, dims, keepdim)
                             : pow(sum(pow(abs(widened(input)), ord), dims, keepdim), 1 / ord);
  result = result.to(input.dtype());
  if (!tracks(input)) return result;
  attach_differentiable(
      result, {&input},
      [x = Saved(input), y = Saved(result), kept = plan.kept, ord](const Tensor& g, InputGradients in) {
        const Tensor values = wide(*x), norm = wide(*y).reshape(kept), incoming = g.reshape(kept);
        if (ord == 0) {
          in[0].value = filled(values.shape(), 0, g.dtype(), g.device());
        } else if (ord == 2) {
          in[0].value = values * quotient_or_zero(incoming, norm);
        } else {
          const Tensor share = where(values == 0, 1, abs(values) / where(norm == 0, 1, norm));
          in[0].value = sign(values) * pow(share, ord - 1) * where(norm == 0, 0, incoming);
        }
      });
  return result;
}

Tensor amax(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("amax");
  return extreme(ReduceOp::max, input, dims, keepdim);
}

Tensor amin(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("amin");
  return extreme(ReduceOp::min, input, dims, keepdim);
}

Tensor argmax(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("argmax");
  return reduce(ReduceOp::argmax, input, Plan(input.shape(), dims, keepdim), int64);
}

Tensor argmin(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("argmin");
  return reduce(ReduceOp::argmin, input, Plan(input.shape(), dims, keepdim), int64);
}

Tensor any(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("any");
  return truth(ReduceOp::max, input, dims, keepdim);
}

Tensor all(const Tensor& input, const Dims& dims, Flag keepdim) {
  const Call call("all");
  return truth(ReduceOp::min, input, dims, keepdim);
}

Tensor var(const Tensor& input, const Dims& dims, Integer correction, Flag keepdim) {
  const Call call("var");
  return spread(input, dims, correction, keepdim, /*root=*/false);
}

Tensor stddev(const Tensor& input, const Dims& dims, Integer correction, Flag keepdim) {
  const Call call("stddev");
  return spread(input, dims, correction, keepdim, /*root=*/true);
}

}  // namespace wick
