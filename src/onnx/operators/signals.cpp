// Fourier transforms, windows and the mel scale. A complex number is a last dimension of 2.
//
// A transform is a few matrix products, by the method of Cooley and Tukey. So a speech model needs neither wick::linalg
// nor cuFFT, which would have to plan for each new number of frames.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include <wick/autocast.h>

#include "src/onnx/operators/network.h"

namespace wick::onnx::network {
namespace {

constexpr int64_t longest_transform = int64_t{1} << 26;
/// A transform up to this length is one matrix product.
constexpr int64_t longest_direct_transform = 64;

Tensor complex_product(const Tensor& a, const Tensor& b) {
  const std::vector<Tensor> x = unbind(a, -1), y = unbind(b, -1);
  return stack({x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]}, -1);
}

/// With the real and imaginary parts swapped. Swapping before and after a transform makes it the inverse one.
Tensor with_parts_swapped(const Tensor& values) { return flip(values, -1); }

/// `exp(-2 pi i * turns / period)` for integer `turns`, in `dtype`. Whole quarters of a turn are exact.
Tensor roots_of_unity(const Tensor& turns, int64_t period, DType dtype) {
  // cos(x) is sin(pi / 2 - |x|), whose argument is an exact multiple of the step.
  const auto cosine = [&](const Tensor& quarters) {
    const Tensor folded = abs((quarters + 2 * period) % (4 * period) - 2 * period);
    return sin((period - folded).to(dtype) * (std::numbers::pi / 2 / static_cast<double>(period)));
  };
  const Tensor quarters = turns % period * 4;
  return stack({cosine(quarters), cosine(quarters + period)}, -1);
}

Tensor transformed(const Tensor& lines);

/// Bluestein's method turns a transform of any length into a convolution, whose length is a power of two.
Tensor transformed_by_chirp(const Tensor& lines) {
  const int64_t length = lines.size(1), padded = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * length)));
  const Tensor positions = positions_up_to(padded, lines), distances = minimum(positions, padded - positions);
  const Tensor chirp = roots_of_unity(square(positions.narrow(0, 0, length)), 2 * length, lines.dtype());
  const Tensor filter = roots_of_unity(-square(distances), 2 * length, lines.dtype()).unsqueeze(0);
  const Tensor spectrum = transformed(pad(complex_product(lines, chirp), {0, 0, 0, padded - length}));
  const Tensor convolution = transformed(with_parts_swapped(complex_product(spectrum, transformed(filter))));
  return complex_product(with_parts_swapped(convolution.narrow(1, 0, length)), chirp) / padded;
}

/// The transform of each line of [lines, length, 2].
Tensor transformed(const Tensor& lines) {
  const int64_t count = lines.size(0), length = lines.size(1);
  const auto roots = [&](int64_t rows, int64_t columns) {
    return roots_of_unity(outer(positions_up_to(rows, lines), positions_up_to(columns, lines)), length, lines.dtype());
  };
  if (length <= longest_direct_transform) {
    const Tensor for_real = roots(length, length);
    const Tensor for_imaginary = stack({-for_real.select(2, 1), for_real.select(2, 0)}, 2);
    const Tensor matrix = stack({for_real, for_imaginary}, 1).view({2 * length, 2 * length});
    return matmul(lines.flatten(1), matrix).view({count, length, 2});
  }
  int64_t radix = std::min(longest_direct_transform, length / 2);
  while (length % radix != 0) --radix;
  if (radix == 1) return transformed_by_chirp(lines);
  const int64_t rest = length / radix;
  const Tensor columns = transformed(lines.reshape({count, radix, rest, 2}).transpose(1, 2).flatten(0, 1));
  const Tensor turned = complex_product(columns.reshape({count, rest, radix, 2}), roots(rest, radix));
  const Tensor rows = transformed(turned.transpose(1, 2).flatten(0, 1));
  return rows.reshape({count, radix, rest, 2}).transpose(1, 2).flatten(1, 2);
}

void require_signal(const Tensor& signal) {
  require(signal.dim() >= 2 && (signal.size(-1) == 1 || signal.size(-1) == 2), ErrorKind::shape,
          "the input has the shape ", signal.sizes(),
          ", but its last size must be 1 if it is real, or 2 if it is complex");
}

void require_length(int64_t length, const char* name, int64_t least = 1) {
  require(length >= least && length <= longest_transform, ErrorKind::value, name, " is ", length,
          ", but it must be from ", least, " to ", longest_transform);
}

/// The CPU, where float64 costs little, transforms in that.
Tensor in_transform_dtype(const Tensor& signal) {
  return signal.is_cpu() ? signal.to(float64) : in_computing_dtype(signal);
}

/// The transform along the last dimension but one, which is first cut or padded to `length`.
Tensor spectrum_of(const Tensor& signal, int64_t length, bool is_inverse) {
  const Autocast in_full(std::nullopt);
  Tensor values = pad(in_transform_dtype(signal), {0, 2 - signal.size(-1), 0, length - signal.size(-2)});
  if (values.numel() == 0) return values;
  const Tensor lines = values.reshape({-1, length, 2});
  const Tensor result =
      is_inverse ? with_parts_swapped(transformed(with_parts_swapped(lines))) / length : transformed(lines);
  return result.reshape(values.shape());
}

Compute prepare_dft(Setup& node) {
  const int64_t fixed_axis = node.opset() < 20 ? node.integer("axis", 1) : -2;
  return [fixed_axis, is_inverse = node.flag("inverse"), is_onesided = node.flag("onesided")](Run& run) {
    const Tensor& input = run.input(0);
    require_signal(input);
    const int dim = dim_for(run.has_input(2) ? run.integer(2) : fixed_axis, input);
    require(dim < input.dim() - 1, ErrorKind::dim, "the axis is the last one, which holds the parts of a number");
    Tensor signal = movedim(input, dim, -2);
    const int64_t given = signal.size(-2);
    const bool gives_reals = is_inverse && is_onesided;
    const int64_t length = run.has_input(1) ? run.integer(1) : gives_reals ? 2 * (given - 1) : given;
    require_length(length, "dft_length");
    if (gives_reals) {
      // Each term that has a mirror image counts twice, and then only the real part is kept.
      signal = in_computing_dtype(signal.slice(-2, 0, length / 2 + 1));
      const Tensor terms = positions_up_to(signal.size(-2), signal).unsqueeze(1);
      signal = where((terms == 0) | (terms * 2 == length), signal, signal * 2);
    }
    Tensor result = spectrum_of(signal, length, is_inverse);
    if (is_onesided) result = gives_reals ? result.narrow(-1, 0, 1) : result.narrow(-2, 0, length / 2 + 1);
    run.set(0, movedim(result, -2, dim).to(input.dtype()));
  };
}

/// The transform of each frame times `window`.
///
/// A frame that is nearly constant has tiny terms, which float32 would round to 0, and speech models divide by them. So
/// the level that all its samples reach is taken out, and its share comes from the window's own exact transform.
Tensor windowed_spectrum(const Tensor& frames, const Tensor& window) {
  const Tensor samples = in_transform_dtype(frames), column = window.to(cpu).unsqueeze(1);
  const auto beside_samples = [&](const Tensor& values) { return values.to(samples.dtype()).to(samples.device()); };
  const Tensor level =
      (clamp(amin(samples, -2, /*keepdim=*/true), 0) - clamp(-amax(samples, -2, /*keepdim=*/true), 0)).detach();
  const int64_t length = window.numel();
  return spectrum_of((samples - level) * beside_samples(column), length, /*is_inverse=*/false) +
         complex_product(pad(level, {0, 2 - level.size(-1)}),
                         beside_samples(spectrum_of(column, length, /*is_inverse=*/false)));
}

Compute prepare_stft(Setup& node) {
  return [is_onesided = node.flag("onesided", true)](Run& run) {
    // PyTorch's exporters leave out the last dimension of a real signal.
    const Tensor signal = run.input(0).dim() == 2 ? run.input(0).unsqueeze(2) : run.input(0);
    require_rank(signal, 3, "the signal", "[batch, samples, 1 or 2]");
    require_signal(signal);
    const Tensor window = run.optional_input(2);
    const int64_t step = run.integer(1);
    const int64_t length = run.has_input(3) ? run.integer(3) : window.defined() ? window.numel() : signal.size(1);
    require_length(length, "frame_length");
    require_length(step, "frame_step");
    require_shape(window, length, "the window");
    require(length <= signal.size(1), ErrorKind::shape, "the signal has ", signal.size(1),
            " samples, which are too few for a frame of ", length);
    const Tensor frames = unfold(signal, 1, length, step).mT();
    const Tensor result =
        window.defined() ? windowed_spectrum(frames, window) : spectrum_of(frames, length, /*is_inverse=*/false);
    run.set(0, (is_onesided ? result.narrow(2, 0, length / 2 + 1) : result).to(signal.dtype()));
  };
}

/// Each window is `a0 - a1 cos(x) + a2 cos(2 x)`.
Compute prepare_window(Setup& node) {
  double a0 = 0.5, a1 = 0.5, a2 = 0;
  if (node.op() == "BlackmanWindow") {
    a0 = 0.42;
    a2 = 0.08;
  } else if (node.op() == "HammingWindow") {
    a0 = node.opset() >= 29 ? node.real("alpha", 0.54) : 25.0 / 46;
    a1 = node.opset() >= 29 ? node.real("beta", 0.46) : 21.0 / 46;
  }
  const DType dtype = node.dtype("output_datatype").value_or(float32);
  return [a0, a1, a2, dtype, is_periodic = node.flag("periodic", true)](Run& run) {
    const int64_t size = run.integer(0), period = std::max<int64_t>(is_periodic || size <= 0 ? size : size - 1, 1);
    require_length(size, "the size", /*least=*/0);
    const Tensor angles = arange(size, float64) * (2 * std::numbers::pi / static_cast<double>(period));
    run.set(0, (a0 - a1 * cos(angles) + a2 * cos(2 * angles)).to(run.device(), run.dtype(dtype)));
  };
}

Compute prepare_mel_weights(Setup& node) {
  return [dtype = node.dtype("output_datatype").value_or(float32)](Run& run) {
    const int64_t bands = run.integer(0), length = run.integer(1), rate = run.integer(2);
    require_length(bands, "num_mel_bins");
    require_length(length, "dft_length");
    require_length(rate, "sample_rate");
    const double nyquist = static_cast<double>(rate) / 2;
    const auto mel_of = [&](int i) {
      require(run.real(i) >= 0 && run.real(i) <= nyquist, ErrorKind::value, "an edge is at ", run.real(i),
              " Hz, but it must be from 0 to half the sample rate");
      return std::log1p(run.real(i) / 700);
    };
    const double lowest = mel_of(3), step = (mel_of(4) - lowest) / static_cast<double>(bands + 2);
    // Band i is a triangle that rises from corner i to the next, and falls to the one after.
    const Tensor hertz = expm1(arange(bands + 2, float64) * step + lowest) * 700;
    const Tensor corners = floor(hertz * (length + 1) / rate);
    const Tensor left = corners.narrow(0, 0, bands), peak = corners.narrow(0, 1, bands),
                 right = corners.narrow(0, 2, bands);
    const Tensor bins = arange(length / 2 + 1, float64).unsqueeze(1);
    const Tensor slopes =
        where(bins < peak, (bins - left) / clamp(peak - left, 1), (right - bins) / clamp(right - peak, 1));
    run.set(0, where(bins == peak, 1, clamp(slopes, 0)).to(run.device(), run.dtype(dtype)));
  };
}

}  // namespace

void add_signal_operators(std::vector<Operator>& table) {
  for (const char* name : {"HannWindow", "HammingWindow", "BlackmanWindow"}) {
    table.push_back({.name = name, .prepare = prepare_window, .host_inputs = {0}, .nature = Nature::grows});
  }
  table.insert(table.end(), {
                                {.name = "DFT", .prepare = prepare_dft, .inputs = {1, 3}, .host_inputs = {1, 2}},
                                {.name = "STFT", .prepare = prepare_stft, .inputs = {2, 4}, .host_inputs = {1, 2, 3}},
                                {.name = "MelWeightMatrix",
                                 .prepare = prepare_mel_weights,
                                 .inputs = {5},
                                 .host_inputs = {0, 1, 2, 3, 4},
                                 .nature = Nature::grows},
                            });
}

}  // namespace wick::onnx::network
