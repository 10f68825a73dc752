// Fourier transforms. Every one is made of transforms along the last dim. Those are linear, and the adjoint of each is
// another of them, which so gives derivatives of any order.

#include <cmath>

#include <wick/autograd.h>
#include <wick/linalg.h>

#include "src/linalg/fourier.h"
#include "src/linalg/matrices.h"
#include "src/linalg/solver.h"

namespace wick::linalg {
namespace {

/// [terms, 1]: how often each term of a real signal's spectrum stands in the whole, as itself or as its conjugate.
Tensor term_counts(int64_t n, const Tensor& like) {
  const Tensor term = arange(n / 2 + 1, like.device()).unsqueeze(-1);
  return logical_and(term != 0, term * 2 != n).to(like.dtype()) + 1;
}

/// A scaled copy of half a spectrum, with no imaginary part in the terms that are their own conjugates.
Tensor hermitian_copy(const Tensor& spectrum, int64_t n, double scale) {
  Tensor copy = (spectrum * scale).contiguous();
  const int64_t step = n % 2 == 0 ? n / 2 : n;
  copy.select(-1, 1).slice(-1, 0, {}, step).zero_();
  return copy;
}

Tensor untracked_transform(const Tensor& x, Fourier kind, int64_t n, double scale) {
  const bool gives_real = kind == Fourier::complex_to_real;
  Shape shape = x.shape();
  if (kind != Fourier::real_to_complex) shape.erase(shape.size() - 1);
  shape[shape.size() - 1] = kind == Fourier::real_to_complex ? n / 2 + 1 : n;
  const int64_t length = shape.back();
  if (!gives_real) shape.push_back(2);
  Tensor out = empty(shape, {.dtype = x.dtype(), .device = x.device()});
  if (out.numel() == 0) return out;

  const Transform problem{kind, gives_real ? hermitian_copy(x, n, scale) : x.contiguous(), out, n,
                          out.numel() / (gives_real ? length : 2 * length)};
  x.device().is_cpu() ? transform_on_cpu(problem) : transform_on_gpu(problem);
  return gives_real || scale == 1 ? out : out * scale;
}

/// Along the last dim of the signals, which has the right length.
Tensor transform_last(const Tensor& x, Fourier kind, int64_t n, double scale) {
  Tensor result = untracked_transform(x.detach(), kind, n, scale);
  if (!needs_grad({x})) return result;
  const auto gradients = [=](const Tensor& g) {
    if (kind == Fourier::real_to_complex) {
      return std::vector{transform_last(g / term_counts(n, g), Fourier::complex_to_real, n, scale)};
    }
    if (kind == Fourier::complex_to_real) {
      return std::vector{transform_last(g, Fourier::real_to_complex, n, scale) * term_counts(n, g)};
    }
    return std::vector{transform_last(g, kind == Fourier::forward ? Fourier::inverse : Fourier::forward, n, scale)};
  };
  static constexpr const char* names[] = {"rfft", "irfft", "fft", "ifft"};
  record_differentiable(result, {x}, gradients, names[static_cast<int>(kind)]);
  return result;
}

/// `dim` counted from the front, among the dims of signals that may be complex.
int signal_dim(const Tensor& x, int64_t dim, bool is_complex) {
  const int rank = x.dim() - (is_complex ? 1 : 0);
  if (dim < -rank || dim >= rank) {
    refuse_call(ErrorKind::dim, "there is no dim " + std::to_string(dim) + " in the shape " + to_string(x.shape()) +
                                    (is_complex ? ", whose last dimension does not count" : ""));
  }
  return static_cast<int>(dim < 0 ? dim + rank : dim);
}

Tensor transform_along(const Tensor& input, Fourier kind, const std::optional<Integer>& length, int64_t dim,
                       fft::Norm norm) {
  const bool takes_complex = kind != Fourier::real_to_complex, gives_real = kind == Fourier::complex_to_real;
  Tensor x = takes_complex ? complex_signals(input) : real_signals(input);
  const int along = signal_dim(x, dim, takes_complex), last = signal_dim(x, -1, takes_complex);
  const int64_t size = x.size(along), n = length.value_or(gives_real ? 2 * (size - 1) : size);
  if (n < 1 || n > eigen::longest_signal) {
    refuse_call(ErrorKind::value, "the length is " + std::to_string(n) + " for the shape " + to_string(x.shape()) +
                                      ", but it must be from 1 to " + std::to_string(eigen::longest_signal));
  }

  if (along != last) x = x.transpose(along, last);
  const int64_t missing = (gives_real ? n / 2 + 1 : n) - size;
  if (missing < 0) x = x.narrow(last, 0, size + missing);
  if (missing > 0) x = takes_complex ? pad(x, {0, 0, 0, missing}) : pad(x, {0, missing});

  const bool is_inverse = gives_real || kind == Fourier::inverse;
  const bool divides = norm == (is_inverse ? fft::Norm::backward : fft::Norm::forward);
  const auto count = static_cast<double>(n);
  const Tensor result = transform_last(x, kind, n,
                                       norm == fft::Norm::ortho ? 1 / std::sqrt(count)
                                       : divides                ? 1 / count
                                                                : 1);
  return along != last ? result.transpose(along, last) : result;
}

/// `kind` along the last of `dims`, and a complex transform in the same direction along each of the others.
Tensor transform_several(const Tensor& input, Fourier kind, const Shape& lengths, const Dims& dims, fft::Norm norm) {
  const bool takes_complex = kind != Fourier::real_to_complex, gives_real = kind == Fourier::complex_to_real;
  Tensor x = takes_complex ? complex_signals(input) : real_signals(input);
  if (dims.empty() || (!lengths.empty() && lengths.size() != dims.size())) {
    refuse_call(ErrorKind::value, "the dims are " + to_string(dims) + " and the lengths " + to_string(lengths) +
                                      "; give at least one dim, and a length for each or for none");
  }
  unsigned seen = 0;
  for (const int64_t dim : dims) {
    const unsigned bit = 1U << signal_dim(x, dim, takes_complex);
    if ((seen & bit) != 0) refuse_call(ErrorKind::dim, "the dims " + to_string(dims) + " name one dimension twice");
    seen |= bit;
  }

  const Fourier of_others = gives_real || kind == Fourier::inverse ? Fourier::inverse : Fourier::forward;
  const int last = dims.size() - 1;
  for (int step = 0; step <= last; ++step) {
    const int i = gives_real ? step : last - step;  // The real signal is at one end.
    const Fourier own = i == last ? kind : of_others;
    const bool is_unset = lengths.empty() || lengths[i] == -1;
    x = is_unset ? transform_along(x, own, {}, dims[i], norm) : transform_along(x, own, lengths[i], dims[i], norm);
  }
  return x;
}

Tensor frequencies(int64_t n, double spacing, bool is_one_sided, const Options& options) {
  if (n < 1) refuse_call(ErrorKind::value, "n is " + std::to_string(n) + ", but it must be positive");
  const Tensor term = arange(is_one_sided ? n / 2 + 1 : n, float64);
  const Tensor cycles = is_one_sided ? term : where(term * 2 < n, term, term - n);
  return with_options(cycles / (static_cast<double>(n) * spacing), options);
}

}  // namespace

Tensor real_signals(const Tensor& input) {
  if (input.dim() == 0) refuse_call(ErrorKind::shape, "a signal needs at least one dimension");
  return is_floating_point(input.dtype()) ? wide_floats(input) : input.to(float32);
}

Tensor complex_signals(const Tensor& input) {
  if (input.dim() < 2 || input.size(-1) != 2) {
    refuse_call(ErrorKind::shape, "it takes complex values, which are a last dimension of 2, and not the shape " +
                                      to_string(input.shape()) + ". For a real x, pass stack({x, zeros_like(x)}, -1)");
  }
  return real_signals(input);
}

Tensor with_options(const Tensor& values, const Options& options) {
  if (options.dtype && !is_floating_point(*options.dtype)) {
    refuse_call(ErrorKind::dtype, "the dtype must be floating point, not " + to_string(*options.dtype));
  }
  Tensor result = empty(values.shape(), options);
  const NoGrad no_grad;
  result.copy_(values);
  return result;
}

}  // namespace wick::linalg

namespace wick {

using linalg::ComponentCall;
using linalg::Fourier;

Tensor fft::fft(const Tensor& input, std::optional<Integer> n, Integer dim, Norm norm) {
  const ComponentCall call("fft");
  return linalg::transform_along(input, Fourier::forward, n, dim, norm);
}

Tensor fft::ifft(const Tensor& input, std::optional<Integer> n, Integer dim, Norm norm) {
  const ComponentCall call("ifft");
  return linalg::transform_along(input, Fourier::inverse, n, dim, norm);
}

Tensor fft::rfft(const Tensor& input, std::optional<Integer> n, Integer dim, Norm norm) {
  const ComponentCall call("rfft");
  return linalg::transform_along(input, Fourier::real_to_complex, n, dim, norm);
}

Tensor fft::irfft(const Tensor& input, std::optional<Integer> n, Integer dim, Norm norm) {
  const ComponentCall call("irfft");
  return linalg::transform_along(input, Fourier::complex_to_real, n, dim, norm);
}

Tensor fft::fft2(const Tensor& input, const Shape& s, const Dims& dims, Norm norm) {
  const ComponentCall call("fft2");
  return linalg::transform_several(input, Fourier::forward, s, dims, norm);
}

Tensor fft::ifft2(const Tensor& input, const Shape& s, const Dims& dims, Norm norm) {
  const ComponentCall call("ifft2");
  return linalg::transform_several(input, Fourier::inverse, s, dims, norm);
}

Tensor fft::rfft2(const Tensor& input, const Shape& s, const Dims& dims, Norm norm) {
  const ComponentCall call("rfft2");
  return linalg::transform_several(input, Fourier::real_to_complex, s, dims, norm);
}

Tensor fft::irfft2(const Tensor& input, const Shape& s, const Dims& dims, Norm norm) {
  const ComponentCall call("irfft2");
  return linalg::transform_several(input, Fourier::complex_to_real, s, dims, norm);
}

Tensor fft::fftfreq(Integer n, Real d, const Options& options) {
  const ComponentCall call("fftfreq");
  return linalg::frequencies(n, d, /*is_one_sided=*/false, options);
}

Tensor fft::rfftfreq(Integer n, Real d, const Options& options) {
  const ComponentCall call("rfftfreq");
  return linalg::frequencies(n, d, /*is_one_sided=*/true, options);
}

}  // namespace wick
