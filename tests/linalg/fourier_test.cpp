// Fourier transforms, against the sums that define them.

#include <complex>
#include <numbers>

#include "tests/linalg/checks.h"

namespace wick::test {
namespace {

using fft::Norm;
using In = const std::vector<Tensor>&;

WICK_LINALG_SUITE(Fourier);

Tensor as_complex(const Tensor& real) { return stack({real, zeros_like(real)}, -1); }

/// The forward transform of complex signals [..., n, 2], term by term.
Tensor by_definition(const Tensor& signals) {
  const int64_t n = signals.size(-2);
  const std::vector<double> in = signals.to_vector<double>();
  std::vector<double> out;
  for (size_t first = 0; first < in.size(); first += 2 * n) {
    for (int64_t k = 0; k < n; ++k) {
      std::complex<double> total;
      for (int64_t j = 0; j < n; ++j) {
        const double angle = -2 * std::numbers::pi * static_cast<double>(j * k % n) / static_cast<double>(n);
        total += std::complex(in[first + 2 * j], in[first + 2 * j + 1]) * std::polar(1.0, angle);
      }
      out.insert(out.end(), {total.real(), total.imag()});
    }
  }
  return values(out, signals.dtype()).view(signals.shape());
}

TEST_P(Fourier, EveryKindOfLength) {
  for (const DType dtype : {float32, float64}) {
    const Tolerance tolerance = dtype == float64 ? tight : Tolerance{1e-4, 1e-4};
    for (const int64_t n : {1, 2, 3, 4, 6, 16, 37, 41, 82, 105, 164}) {
      SCOPED_TRACE(n);
      const Tensor z = noise({3, n, 2}, 1, dtype), x = noise({3, n}, 2, dtype);
      const Tensor spectrum = by_definition(z), half = by_definition(as_complex(x)).narrow(1, 0, n / 2 + 1).clone();
      EXPECT_TRUE(matches(fft::fft(z), spectrum, tolerance));
      EXPECT_TRUE(matches(fft::ifft(spectrum), z, tolerance));
      EXPECT_TRUE(matches(fft::rfft(x), half, tolerance));
      const Tensor before = half.clone();
      EXPECT_TRUE(matches(fft::irfft(half, n), x, tolerance));
      EXPECT_TRUE(matches(half, before));
      // This row starts where no complex value could, if the length is odd.
      EXPECT_TRUE(matches(fft::rfft(x[1]), half[1], tolerance));
    }
  }
}

// A quadratic method would need four billion products.
TEST_P(Fourier, ALongPrimeLength) {
  constexpr int64_t n = 65537;
  const Tensor wave = cos(arange(n, float64) * (2 * std::numbers::pi * 5 / n)),
               expected = zeros({n / 2 + 1, 2}, float64);
  expected[5][0] = 0.5;
  EXPECT_TRUE(matches(fft::rfft(wave.to(here()), {}, -1, Norm::forward).to(cpu), expected, tight));
}

TEST_P(Fourier, LengthsDimsAndNorms) {
  const Tensor x = noise({5, 3}), spectrum = fft::rfft(x.t()).transpose(0, 1);
  EXPECT_TRUE(matches(fft::rfft(x, {}, 0), spectrum));
  EXPECT_TRUE(matches(fft::rfft(x, 2), fft::rfft(x.narrow(1, 0, 2))));
  EXPECT_TRUE(matches(fft::rfft(x, 7), fft::rfft(pad(x, {0, 4}))));
  EXPECT_TRUE(matches(fft::rfft(x, {}, 0, Norm::forward), spectrum / 5, tight));
  EXPECT_TRUE(matches(fft::rfft(x, {}, 0, Norm::ortho), spectrum / std::sqrt(5), tight));
  EXPECT_TRUE(matches(fft::irfft(spectrum, 5, -2, Norm::forward), x * 5, tight));
  EXPECT_EQ(fft::irfft(spectrum, {}, 0).shape(), Shape(4, 3));
  EXPECT_EQ(fft::rfft(empty({0, 4}, here())).shape(), Shape(0, 3, 2));
  EXPECT_HOLDS(fft::rfft(empty({0}, here()), 1), 0, 0);
  EXPECT_TRUE(matches(fft::rfft(integers({1, 2})), values({3, 0, -1, 0}).view({2, 2})));
  EXPECT_HOLDS(fft::irfft(values({3, nan, -1, 9}).view({2, 2})), 1, 2);
}

TEST_P(Fourier, TwoDims) {
  const Tensor x = noise({2, 3, 6}), z = as_complex(x);
  const Tensor spectrum = by_definition(by_definition(z).transpose(1, 2)).transpose(1, 2),
               half = spectrum.narrow(2, 0, 4);
  EXPECT_TRUE(matches(fft::fft2(z), spectrum, tight));
  EXPECT_TRUE(matches(fft::ifft2(spectrum), z, tight));
  EXPECT_TRUE(matches(fft::rfft2(x), half, tight));
  EXPECT_TRUE(matches(fft::irfft2(half), x, tight));
  EXPECT_TRUE(matches(fft::irfft2(fft::rfft2(x, {}, {2, 0, 1}), {-1, -1, 3}, {2, 0, 1}), x, tight));
}

TEST_P(Fourier, FrequenciesAndWindows) {
  const Options options{.device = here()};
  EXPECT_HOLDS(fft::fftfreq(4, 0.5, options), 0, 0.5, -1, -0.5);
  EXPECT_HOLDS(fft::fftfreq(5, 0.2, options), 0, 1, 2, -2, -1);
  EXPECT_HOLDS(fft::rfftfreq(4, 1, options), 0, 0.25, 0.5);
  EXPECT_HOLDS(hann_window(4, true, options), 0, 0.5, 1, 0.5);
  EXPECT_HOLDS(hann_window(1, true, options), 1);
  EXPECT_TRUE(holds(hamming_window(3, false, options), {0.08, 1, 0.08}, {1e-6}));
  const Tensor window = hann_window(3, true, {.dtype = float64, .device = here(), .requires_grad = true});
  EXPECT_TRUE(window.dtype() == float64 && window.device().is_cuda() == here().is_cuda() && window.requires_grad());
}

TEST_P(Fourier, ShortTime) {
  const Tensor x = noise({2, 1, 30}), window = hann_window(6, true, {.dtype = float64, .device = here()});
  const Tensor spectra = stft(x, 8, {.hop_length = 3, .win_length = 6, .window = window});
  ASSERT_EQ(spectra.shape(), Shape(2, 1, 5, 11, 2));
  const Tensor third = as_complex(x.narrow(-1, 2, 8) * pad(window, {1, 1}));
  EXPECT_TRUE(matches(spectra.select(-2, 2), by_definition(third).narrow(-2, 0, 5), tight));

  for (const STFTOptions& options :
       {STFTOptions{.hop_length = 3, .win_length = 6, .window = window},
        STFTOptions{.hop_length = 11, .center = false, .normalized = true, .onesided = false},
        STFTOptions{.pad_mode = PadMode::constant}}) {
    const int64_t n_fft = options.center ? 8 : 19;
    EXPECT_TRUE(matches(istft(stft(x, n_fft, options), n_fft, options), x, tight));
  }
  EXPECT_TRUE(matches(istft(stft(x, 8), 8, {}, 7), x.narrow(-1, 0, 7), tight));
  EXPECT_TRUE(matches(istft(stft(x, 8), 8, {}, 40).slice(-1, 34), zeros_like(x).narrow(-1, 0, 6)));
}

TEST_P(Fourier, Derivatives) {
  for (const int64_t n : {1, 4, 7}) {
    EXPECT_TRUE(has_right_derivatives([&](In x) { return fft::rfft(x[0], n, 0); }, {noise({5, 2})})) << n;
    EXPECT_TRUE(has_right_derivatives([&](In x) { return fft::irfft(x[0], n); }, {noise({2, 3, 2})})) << n;
    EXPECT_TRUE(has_right_derivatives([&](In x) { return fft::fft(x[0], n, 0, Norm::ortho); }, {noise({5, 2})})) << n;
    EXPECT_TRUE(has_right_derivatives([&](In x) { return fft::ifft(x[0], n); }, {noise({5, 2})})) << n;
  }
  const Tensor window = noise({4}, 2) + 2;
  EXPECT_TRUE(has_right_derivatives([](In x) { return stft(x[0], 4, {.window = x[1]}); }, {noise({9}), window}));
  EXPECT_TRUE(has_right_derivatives([](In x) { return istft(x[0], 4, {.hop_length = 3, .window = x[1]}); },
                                    {noise({3, 4, 2}), window}));
}

TEST_P(Fourier, BadArgumentsAreErrors) {
  const Tensor x = ones({3, 4}, here()), z = as_complex(x);
  EXPECT_REFUSED(fft::fft(x), shape, "fft", "last dimension of 2", "[3, 4]");
  EXPECT_REFUSED(fft::rfft(ones({}, here())), shape, "rfft");
  EXPECT_REFUSED(fft::rfft(x, 0), value, "rfft", "length is 0");
  EXPECT_REFUSED(fft::rfft(x, int64_t{1} << 40), value, "rfft", "length");
  EXPECT_REFUSED(fft::rfft(x.to(float16)), dtype, "rfft", "float16");
  EXPECT_REFUSED(fft::irfft(z, {}, 2), dim, "irfft", "does not count");
  EXPECT_REFUSED(fft::fft2(z, {}, {0, -2}), dim, "fft2", "twice");
  EXPECT_REFUSED(fft::rfft2(x, {3}), value, "rfft2", "a length for each");
  EXPECT_REFUSED(stft(x, 4, {.hop_length = 0}), value, "stft", "hop_length 0");
  EXPECT_REFUSED(stft(x, 4, {.window = x[0].narrow(0, 0, 3)}), shape, "stft", "win_length");
  EXPECT_REFUSED(stft(x, 8, {.center = false}), shape, "stft", "too short");
  EXPECT_REFUSED(istft(z, 8), shape, "istft", "[..., 5, frames, 2]");
  EXPECT_REFUSED(istft(z, 4, {.hop_length = 6}).to_vector<float>(), value, "istft", "uncovered");
  EXPECT_REFUSED(hann_window(-1), value, "hann_window");
  EXPECT_REFUSED(hann_window(4, true, {.dtype = int64}), dtype, "hann_window");
}

}  // namespace
}  // namespace wick::test
