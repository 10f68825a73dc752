#pragma once

// linalg.h.

#include <wick/linalg.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_linear_algebra() {
  are<Tensor>(linalg::inv(t), linalg::det(t), linalg::solve(t, t), linalg::lstsq(t, t), linalg::vector_norm(t),
              linalg::cross(t, t));
  const linalg::SignAndLog determinant = linalg::slogdet(t);
  are<Tensor>(determinant.sign, determinant.logabsdet);
  are<Tensor>(linalg::solve_triangular(t, t, true), linalg::solve_triangular(t, t, true, false, true));
  are<Tensor>(linalg::cholesky(t), linalg::cholesky(t, true), linalg::cholesky_solve(t, t),
              linalg::cholesky_solve(t, t, true));

  are<linalg::QRMode>(linalg::QRMode::reduced, linalg::QRMode::complete);
  const linalg::QR factors = linalg::qr(t);
  are<Tensor>(factors.q, linalg::qr(t, linalg::QRMode::r).r);
  const linalg::EighResult pairs = linalg::eigh(t);
  are<Tensor>(pairs.eigenvalues, linalg::eigh(t, true).eigenvectors, linalg::eigvalsh(t), linalg::eigvalsh(t, true));
  const linalg::SVD parts = linalg::svd(t);
  are<Tensor>(parts.u, parts.s, linalg::svd(t, false).vh, linalg::svdvals(t));

  const linalg::RankOptions options{.atol = x, .rtol = x};
  constexpr linalg::RankOptions defaults;
  static_assert(defaults.atol == 0.0 && !defaults.rtol);
  are<Tensor>(linalg::pinv(t), linalg::pinv(t, options), linalg::matrix_rank(t), linalg::matrix_rank(t, options));
}

[[gnu::used]] inline void use_fourier_transforms() {
  constexpr fft::Norm norm = fft::Norm::ortho;
  are<fft::Norm>(fft::Norm::backward, fft::Norm::forward);
  are<Tensor>(fft::fft(t), fft::ifft(t), fft::rfft(t), fft::irfft(t));
  are<Tensor>(fft::fft(t, n, n, norm), fft::ifft(t, n, n, norm), fft::rfft(t, n, n, norm), fft::irfft(t, {}, n, norm));
  are<Tensor>(fft::fft2(t), fft::ifft2(t), fft::rfft2(t), fft::irfft2(t));
  are<Tensor>(fft::fft2(t, {n, n}, {0, 1}, norm), fft::ifft2(t, {}, {0, 1}, norm), fft::rfft2(t, {}, {0, 1}, norm),
              fft::irfft2(t, {n, n}, {0, 1}, norm));
  are<Tensor>(fft::fftfreq(n), fft::fftfreq(n, x, {.device = cuda}), fft::rfftfreq(n),
              fft::rfftfreq(n, x, {.device = cuda}));

  are<Tensor>(hann_window(n), hann_window(n, false, {.device = cuda}), hamming_window(n),
              hamming_window(n, false, {.device = cuda}));
  const STFTOptions options{.hop_length = n,
                            .win_length = n,
                            .window = t,
                            .center = false,
                            .pad_mode = PadMode::constant,
                            .normalized = true,
                            .onesided = false};
  are<Tensor>(stft(t, n), stft(t, n, options), istft(t, n), istft(t, n, options, n));
}

}  // namespace api
