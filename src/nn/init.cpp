#include <algorithm>
#include <cmath>
#include <numbers>

#include <wick/create.h>
#include <wick/detail/loading.h>
#include <wick/nn/init.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/matmul.h>
#include <wick/ops/reduce.h>

#include "src/nn/checks.h"

namespace wick::nn::init {
namespace {

using namespace detail;

void check_floats(const char* op, const Tensor& tensor) {
  if (tensor.defined() && is_floating_point(tensor.dtype())) return;
  throw Error(ErrorKind::dtype, std::string(op) + ": the tensor is " + summary_of(tensor) + ", not floating-point.");
}

double fan_of(const char* op, const Tensor& weight, Fan mode) {
  check_floats(op, weight);
  if (weight.dim() < 2) {
    throw Error(ErrorKind::shape, std::string(op) + ": the tensor is " + summary_of(weight) +
                                      ", but only a weight of two or more dimensions has fans.");
  }
  return weight.numel() == 0
             ? 1
             : static_cast<double>(weight.numel()) / static_cast<double>(weight.size(mode == Fan::in ? 0 : 1));
}

double xavier_deviation(const char* op, const Tensor& weight, double gain) {
  check_non_negative(op, "gain", gain);
  return gain * std::sqrt(2 / (fan_of(op, weight, Fan::in) + fan_of(op, weight, Fan::out)));
}

double kaiming_deviation(const char* op, const Tensor& weight, const KaimingOptions& options) {
  check_option(std::isfinite(options.a), op, "a", options.a, "finite");
  return std::sqrt(2 / (1 + options.a * options.a) / fan_of(op, weight, options.mode));
}

Tensor uniform(const Tensor& tensor, double deviation) {
  tensor.detach().uniform_(-std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
  return tensor;
}

Tensor normal(const Tensor& tensor, double deviation) {
  tensor.detach().normal_(0, deviation);
  return tensor;
}

/// Winitzki's estimate, which is good to 0.2%, and two of Newton's steps. `y` is float64, strictly within ±1.
Tensor inverse_erf(const Tensor& y) {
  constexpr double shape = 0.147;
  const Tensor logarithm = log1p(-square(y)), middle = logarithm / 2 + 2 / (std::numbers::pi * shape);
  Tensor x = sign(y) * sqrt(sqrt(square(middle) - logarithm / shape) - middle);
  for (int step = 0; step < 2; ++step) x = x - (erf(x) - y) * exp(square(x)) / (2 * std::numbers::inv_sqrtpi);
  return x;
}

/// Gram and Schmidt's method by halves, which does nearly all its work in large products.
void make_rows_orthonormal(const Tensor& rows) {
  if (rows.size(0) == 1) {
    rows.div_(vector_norm(rows));
    return;
  }
  const Tensor first = rows.slice(0, 0, rows.size(0) / 2), rest = rows.slice(0, rows.size(0) / 2);
  make_rows_orthonormal(first);
  rest.sub_(matmul(matmul(rest, first.t()), first));
  make_rows_orthonormal(rest);
}

}  // namespace

Tensor xavier_uniform_(const Tensor& tensor, Real gain) {
  return uniform(tensor, xavier_deviation("xavier_uniform_", tensor, gain));
}

Tensor xavier_normal_(const Tensor& tensor, Real gain) {
  return normal(tensor, xavier_deviation("xavier_normal_", tensor, gain));
}

Tensor kaiming_uniform_(const Tensor& tensor, const KaimingOptions& options) {
  return uniform(tensor, kaiming_deviation("kaiming_uniform_", tensor, options));
}

Tensor kaiming_normal_(const Tensor& tensor, const KaimingOptions& options) {
  return normal(tensor, kaiming_deviation("kaiming_normal_", tensor, options));
}

Tensor trunc_normal_(const Tensor& tensor, Real mean, Real stddev, Real a, Real b) {
  const char* op = "trunc_normal_";
  check_floats(op, tensor);
  check_option(std::isfinite(stddev) && stddev > 0, op, "stddev", stddev, "finite and above 0");
  check_option(b > a, op, "b", b, ("above a, which is " + number_text(a)).c_str());
  // Farther out, erf cannot tell values apart.
  check_option(std::isfinite(mean) && mean >= a - 5 * stddev && mean <= b + 5 * stddev, op, "mean", mean,
               "within 5 standard deviations of the range from a to b");
  if (ignores_writes(tensor)) return tensor;
  constexpr double edge = 1 - 1e-13;
  const double unit = stddev * std::numbers::sqrt2;
  const Tensor y = empty_like(tensor, {.dtype = float64});
  y.uniform_(std::erf((a - mean) / unit), std::erf((b - mean) / unit)).clamp_(-edge, edge);
  tensor.detach().copy_(clamp(inverse_erf(y) * unit + mean, a, b));
  return tensor;
}

Tensor orthogonal_(const Tensor& tensor, Real gain) {
  const char* op = "orthogonal_";
  check_floats(op, tensor);
  if (tensor.dim() < 2) refuse_shape(op, "the tensor", tensor, "that of a weight, with two or more dimensions");
  check_option(std::isfinite(gain), op, "gain", gain, "finite");
  if (tensor.numel() == 0 || ignores_writes(tensor)) return tensor;
  const int64_t height = tensor.size(0), width = tensor.numel() / height;
  const Tensor rows =
      randn({std::min(height, width), std::max(height, width)}, {.dtype = float64, .device = tensor.device()});
  make_rows_orthonormal(rows);
  // One pass leaves an error that grows with the matrix's condition, and that is large only for a nearly square one.
  if (2 * rows.size(0) > rows.size(1)) make_rows_orthonormal(rows);
  tensor.detach().copy_(((height <= width ? rows : rows.t()) * gain).reshape(tensor.shape()));
  return tensor;
}

}  // namespace wick::nn::init
