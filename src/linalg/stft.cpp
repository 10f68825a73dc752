// Short-time Fourier transforms and their windows. All are made of other ops.

#include <numbers>

#include <wick/linalg.h>

#include "src/linalg/fourier.h"
#include "src/linalg/matrices.h"

namespace wick::linalg {
namespace {

/// `level - (1 - level) cos`, over one turn.
Tensor raised_cosine(int64_t length, bool periodic, double level, const Options& options) {
  if (length < 0)
    refuse_call(ErrorKind::value, "the length is " + std::to_string(length) + ", but it must be 0 or more");
  if (length <= 1) return with_options(ones({length}), options);
  const double step = 2 * std::numbers::pi / static_cast<double>(periodic ? length : length - 1);
  return with_options(level - (1 - level) * cos(arange(length, float64) * step), options);
}

/// The options that both directions have, checked and with their defaults.
struct Framing {
  Framing(const Tensor& signals, int64_t n_fft, const STFTOptions& options)
      : hop(options.hop_length.value_or(n_fft / 4)),
        margin(options.center ? n_fft / 2 : 0),
        norm(options.normalized ? fft::Norm::ortho : fft::Norm::backward) {
    const int64_t width = options.win_length.value_or(n_fft);
    if (n_fft < 1 || hop < 1 || width < 1 || width > n_fft) {
      refuse_call(ErrorKind::value, "n_fft is " + std::to_string(n_fft) + ", hop_length " + std::to_string(hop) +
                                        " and win_length " + std::to_string(width) +
                                        ". All must be positive, and win_length at most n_fft");
    }
    window = options.window.defined() ? wide_floats(options.window)
                                      : ones({width}, {.dtype = signals.dtype(), .device = signals.device()});
    if (window.shape() != Shape{width}) {
      refuse_call(ErrorKind::shape, "the window has the shape " + to_string(window.shape()) + ", but win_length is " +
                                        std::to_string(width) + "; set that to the window's length");
    }
    const int64_t before = (n_fft - width) / 2;
    if (width < n_fft) window = pad(window, {before, n_fft - width - before});
  }

  int64_t hop;
  int64_t margin;  ///< What `center` adds at each end.
  fft::Norm norm;
  Tensor window;  ///< [n_fft]
};

/// Adds up `frames` [signals, count, width] into [signals, samples], with each frame `hop` after the one before.
///
/// It cuts the frames into parts of `hop`, and gathers part p of all frames into row p. If those rows are then read
/// with a length that is one part less, row p has moved p parts to the right, and a sum over the rows remains.
Tensor overlap_add(const Tensor& frames, int64_t hop) {
  const int64_t signals = frames.size(0), count = frames.size(1), width = frames.size(2);
  const int64_t parts = (width + hop - 1) / hop, length = (count + parts - 1) * hop;
  const Tensor cut = pad(frames, {0, parts * hop - width}).reshape({signals, count, parts, hop}).transpose(1, 2);
  const Tensor rows = pad(cut, {0, 0, 0, parts}).reshape({signals, parts * (length + hop)});
  return sum(rows.narrow(1, 0, parts * length).reshape({signals, parts, length}), 1)
      .narrow(1, 0, (count - 1) * hop + width);
}

}  // namespace
}  // namespace wick::linalg

namespace wick {

Tensor hann_window(Integer length, Flag periodic, const Options& options) {
  const detail::ComponentCall call("hann_window");
  return linalg::raised_cosine(length, periodic, 0.5, options);
}

Tensor hamming_window(Integer length, Flag periodic, const Options& options) {
  const detail::ComponentCall call("hamming_window");
  return linalg::raised_cosine(length, periodic, 0.54, options);
}

Tensor stft(const Tensor& input, Integer n_fft, const STFTOptions& options) {
  const detail::ComponentCall call("stft");
  Tensor signals = linalg::real_signals(input);
  const linalg::Framing framing(signals, n_fft, options);
  if (framing.margin > 0) signals = pad(signals, {framing.margin, framing.margin}, options.pad_mode);
  if (signals.size(-1) < n_fft) {
    detail::refuse_call(ErrorKind::shape, "the signals of shape " + to_string(input.shape()) +
                                              " are too short for one frame of " + std::to_string(n_fft));
  }
  const Tensor frames = unfold(signals, -1, n_fft, framing.hop) * framing.window;
  const Tensor spectra = options.onesided ? fft::rfft(frames, {}, -1, framing.norm)
                                          : fft::fft(pad(frames.unsqueeze(-1), {0, 1}), {}, -1, framing.norm);
  return spectra.transpose(-3, -2);
}

Tensor istft(const Tensor& input, Integer n_fft, const STFTOptions& options, std::optional<Integer> length) {
  const detail::ComponentCall call("istft");
  const Tensor spectra = linalg::complex_signals(input);
  const linalg::Framing framing(spectra, n_fft, options);
  const int64_t width = n_fft, frequencies = options.onesided ? width / 2 + 1 : width;
  if (spectra.dim() < 3 || spectra.size(-3) != frequencies || spectra.size(-2) == 0) {
    detail::refuse_call(ErrorKind::shape, "with these options it takes the shape [..., " + std::to_string(frequencies) +
                                              ", frames, 2] and at least one frame, not " + to_string(spectra.shape()));
  }
  if (length && *length < 0) {
    detail::refuse_call(ErrorKind::value, "the length is " + std::to_string(*length) + ", but it must be 0 or more");
  }

  const Tensor frames = fft::irfft(spectra.transpose(-3, -2), width, -1, framing.norm) * framing.window;
  const int64_t count = frames.size(-2), covered = (count - 1) * framing.hop + width - framing.margin;
  const int64_t wanted = length.value_or(covered - framing.margin), kept = std::min(wanted, covered);
  const auto joined = [&](const Tensor& parts) {
    return linalg::overlap_add(parts, framing.hop).narrow(1, framing.margin, kept);
  };
  const Tensor weights = joined(square(framing.window).expand({1, count, width}));
  Tensor signals = joined(frames.reshape({linalg::count_matrices(frames), count, width})) / weights;
  if (kept < wanted) signals = pad(signals, {0, wanted - kept});
  detail::refuse_result(weights < 1e-11, signals,
                        "the windows leave some samples uncovered. Use a smaller hop_length than " +
                            std::to_string(framing.hop) + ", center = true, or a window that does not fall to zero");
  return signals.reshape(linalg::batch_of(frames, wanted));
}

}  // namespace wick
