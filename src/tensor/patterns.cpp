// Factories that are made from others.

#include <cmath>

#include <wick/create.h>
#include <wick/ops/arrange.h>

#include "src/tensor/write.h"

namespace wick {

using namespace detail;

Tensor linspace(double start, double end, int64_t steps, const Options& options) {
  const Call call("linspace");
  WICK_CHECK(steps >= 0, value, "steps is ", steps, ", but it must be 0 or more");
  WICK_CHECK(options.dtype != boolean, dtype, "cannot count in boolean; ask for a numeric dtype");
  Tensor result = empty(steps, options);
  for (double* bound : {&start, &end}) {
    check_fits(*bound, result.dtype());
    if (!is_floating_point(result.dtype())) *bound = std::trunc(*bound);
  }
  if (steps <= 1) {
    fill_elements(result, start);
    return result;
  }
  // Each half counts from its own end, so both ends are exact.
  const double step = (end - start) / static_cast<double>(steps - 1);
  const Tensor values = result.detach(), tail = allocate(steps - steps / 2, result.dtype(), options.device);
  backend(options.device).arange(writing(values.slice(0, 0, steps / 2)), start, step);
  backend(options.device).arange(writing(tail), end, -step);
  write_elements(values.slice(0, steps / 2), flip(tail, 0));
  return result;
}

Tensor eye(int64_t n, const Options& options) { return eye(n, n, options); }

Tensor eye(int64_t n, int64_t m, const Options& options) {
  const Call call("eye");
  Tensor result = zeros({n, m}, options);
  if (result.numel() != 0) fill_elements(make_tensor(impl(result).storage, result.dtype(), std::min(n, m), m + 1), 1);
  return result;
}

}  // namespace wick
