// Fourier transforms. Eigen's FFT takes time in proportion to the length's prime factors, so a length with a large one
// goes through Bluestein's method.

#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>
#include <unsupported/Eigen/FFT>
#include <vector>

#include "src/linalg/eigen/routines.h"

namespace wick::linalg::eigen {
namespace {

using Complex = std::complex<double>;
using Fft = Eigen::FFT<double>;

Fft unscaled_fft() {
  Fft fft;
  fft.SetFlag(Fft::Unscaled);
  fft.SetFlag(Fft::HalfSpectrum);
  return fft;
}

/// Eigen's FFT cannot take a length of 1 either.
bool suits_eigen(int64_t n) {
  if (n == 1) return false;
  for (int64_t factor = 2; factor < 40; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n == 1;
}

/// Since jk = (j² + k² - (k - j)²) / 2, a transform of any length is a convolution with exp(i π k² / n). Transforms
/// of a power of two compute that convolution.
class Bluestein {
 public:
  explicit Bluestein(int64_t n)
      : size_(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n)))),
        chirp_(n),
        filter_(size_),
        signal_(size_),
        spectrum_(size_) {
    // `square` is k² without its whole turns, which are taken off in integers, where that is exact.
    for (int64_t k = 0, square = 0; k < n; ++k) {
      chirp_[k] = std::polar(1.0, -std::numbers::pi * static_cast<double>(square) / static_cast<double>(n));
      signal_[k] = signal_[k == 0 ? 0 : size_ - k] = std::conj(chirp_[k]) / static_cast<double>(size_);
      square += 2 * k + 1;
      if (square >= 2 * n) square -= 2 * n;
    }
    fft_.fwd(filter_.data(), signal_.data(), size_);
  }

  /// The inverse transform is the forward one between two conjugations.
  void transform(std::vector<Complex>& values, bool inverse) {
    const auto turned = [&](Complex value) { return inverse ? std::conj(value) : value; };
    std::ranges::fill(signal_, 0);
    for (size_t k = 0; k < values.size(); ++k) signal_[k] = turned(values[k]) * chirp_[k];
    fft_.fwd(spectrum_.data(), signal_.data(), size_);
    for (int64_t k = 0; k < size_; ++k) spectrum_[k] = std::conj(spectrum_[k] * filter_[k]);
    fft_.fwd(signal_.data(), spectrum_.data(), size_);
    for (size_t k = 0; k < values.size(); ++k) values[k] = turned(std::conj(signal_[k]) * chirp_[k]);
  }

 private:
  int64_t size_;
  std::vector<Complex> chirp_, filter_, signal_, spectrum_;
  Fft fft_ = unscaled_fft();
};

void transform_by_convolution(Fourier kind, const double* in, double* out, int64_t n, int64_t rows) {
  const auto* complex_in = reinterpret_cast<const Complex*>(in);
  auto* complex_out = reinterpret_cast<Complex*>(out);
  const int64_t half = n / 2 + 1;
  Bluestein bluestein(n);
  std::vector<Complex> values(n);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t k = 0; k < n; ++k) {
      if (kind == Fourier::complex_to_real) {
        values[k] = k < half ? complex_in[row * half + k] : std::conj(complex_in[row * half + n - k]);
      } else {
        values[k] = kind == Fourier::real_to_complex ? in[row * n + k] : complex_in[row * n + k];
      }
    }
    bluestein.transform(values, kind == Fourier::complex_to_real || kind == Fourier::inverse);
    if (kind == Fourier::complex_to_real) {
      for (int64_t k = 0; k < n; ++k) out[row * n + k] = values[k].real();
    } else if (kind == Fourier::real_to_complex) {
      values[0].imag(0);  // These two are real but for rounding, whose sign would decide their phase.
      if (n % 2 == 0) values[n / 2].imag(0);
      std::copy_n(values.begin(), half, complex_out + row * half);
    } else {
      std::ranges::copy(values, complex_out + row * n);
    }
  }
}

}  // namespace

void transform(Fourier kind, const double* in, double* out, int64_t n, int64_t rows) {
  if (!suits_eigen(n)) return transform_by_convolution(kind, in, out, n, rows);
  const auto* complex_in = reinterpret_cast<const Complex*>(in);
  auto* complex_out = reinterpret_cast<Complex*>(out);
  const int64_t half = n / 2 + 1;
  Fft fft = unscaled_fft();
  for (int64_t row = 0; row < rows; ++row) {
    switch (kind) {
      case Fourier::real_to_complex:
        fft.fwd(complex_out + row * half, in + row * n, n);
        break;
      case Fourier::complex_to_real:
        fft.inv(out + row * n, complex_in + row * half, n);
        break;
      case Fourier::forward:
        fft.fwd(complex_out + row * n, complex_in + row * n, n);
        break;
      case Fourier::inverse:
        fft.inv(complex_out + row * n, complex_in + row * n, n);
        break;
    }
  }
}

}  // namespace wick::linalg::eigen
