#pragma once

// Which input positions each output position of a convolution, a pooling or a resize reads, along one axis.

#include <cstdint>

#include "kernels/element.h"

namespace wick::kernels {

/// Tap `t` of output `o` reads the input at `o * stride - padding + t * dilation`, and 0 outside it.
struct ConvAxis {
  int64_t in, out, kernel, stride, padding, dilation;

  WICK_HD int64_t source(int64_t output, int64_t tap) const { return output * stride - padding + tap * dilation; }
};

enum class PoolKind : uint8_t { max, average, nearest, bilinear };

struct Interval {
  int32_t first, end;
};

/// What one output reads. Unless it is a maximum, it is the weighted sum of those, over the divisor.
template <class Real>
struct Window : Interval {
  Real lead = 1;  ///< The weight of `first`.
  Real rest = 1;  ///< That of each other.
  Real divisor = 1;

  WICK_HD Real weight(int32_t source) const { return source == first ? lead : rest; }
};

/// No position passes 32 bits, padding and one more stride included.
struct PoolAxis {
  PoolKind kind;
  int32_t in, out;

  // For `max` and `average`.
  int32_t span = 1;  ///< From the first tap to the last, both counted.
  int32_t stride = 1, padding = 0, dilation = 1;
  bool counts_padding = false;

  // For `bilinear`, output `o` lies at `(o + shift) * scale - shift`. For `nearest` it lies at `(o + shift) * scale`.
  double scale = 0;
  float shift = 0;

  /// For `max` and `average`: the outputs share out the input evenly, in place of a window that slides.
  bool is_adaptive = false;

  /// For `max` and `average`. A dilated window can miss the input altogether.
  WICK_HD Interval taps(int32_t output) const {
    if (is_adaptive) return share(output, out, in);
    int32_t first = output * stride - padding;
    const int32_t end = at_most(first + span, in);
    if (first < 0) first = dilation == 1 ? 0 : (first % dilation + dilation) % dilation;
    return {first, end};
  }

  /// For `nearest`. It is in float32 whatever the dtype, since PyTorch's choice of a pixel depends on that rounding.
  WICK_HD int32_t nearest_to(int32_t output) const {
    return pixel_at((static_cast<float>(output) + shift) * static_cast<float>(scale));
  }

  /// For `nearest`: the outputs that take `source`.
  WICK_HD Interval takers(int32_t source) const { return {first_taking(source), first_taking(source + 1)}; }

  template <class Real>
  WICK_HD Window<Real> window(int32_t output) const {
    Window<Real> result{};
    Interval& sources = result;
    if (kind == PoolKind::nearest) {
      result.first = nearest_to(output);
      result.end = result.first + 1;
    } else if (kind == PoolKind::bilinear) {
      const Real exact = (static_cast<Real>(output) + shift) * static_cast<Real>(scale) - shift;
      const Real place = exact > 0 ? exact : 0;
      result.first = pixel_at(place);
      result.end = at_most(result.first + (in == out ? 1 : 2), in);
      result.rest = result.end - result.first == 2 ? place - static_cast<Real>(result.first) : 0;
      result.lead = 1 - result.rest;
    } else {
      sources = taps(output);
      const int32_t padded = counts_padding ? at_most(span, in + 2 * padding - output * stride) : 0;
      result.divisor = static_cast<Real>(counts_padding ? padded : result.end - result.first);
    }
    return result;
  }

  /// For `max` and `average`: the outputs whose span holds `source`.
  WICK_HD Interval overlaps(int32_t source) const {
    if (is_adaptive) return share(source, in, out);
    const uint32_t place = source + padding, step = stride, reach = span;
    return {place < reach ? 0 : static_cast<int32_t>((place - reach) / step + 1),
            at_most(static_cast<int32_t>(place / step + 1), out)};
  }

  /// The outputs whose window holds `source`.
  template <class Real>
  WICK_HD Interval readers(int32_t source) const {
    if (kind == PoolKind::max || kind == PoolKind::average) return overlaps(source);
    if (kind == PoolKind::nearest) return takers(source);
    Interval found = share(source, in, out);
    // Windows only ever move forward, so it is enough to widen that close guess and then trim it.
    while (found.first > 0 && window<Real>(found.first - 1).end > source) --found.first;
    while (found.end < out && window<Real>(found.end).first <= source) ++found.end;
    while (found.first < found.end && window<Real>(found.first).end <= source) ++found.first;
    while (found.first < found.end && window<Real>(found.end - 1).first > source) --found.end;
    return found;
  }

 private:
  WICK_HD static int32_t at_most(int32_t value, int32_t limit) { return value < limit ? value : limit; }

  template <class Real>
  WICK_HD int32_t pixel_at(Real place) const {
    return at_most(static_cast<int32_t>(place), in - 1);
  }

  /// The first output that takes `source` or a later position. It corrects a guess that only rounding can have spoilt.
  WICK_HD int32_t first_taking(int32_t source) const {
    if (source == in) return out;
    int32_t found = at_most(convert<int32_t>(static_cast<float>(source) / static_cast<float>(scale)), out);
    while (found > 0 && nearest_to(found - 1) >= source) --found;
    while (found < out && nearest_to(found) < source) ++found;
    return found;
  }

  /// The parts of `size` that part `index` of `count` touches.
  WICK_HD static Interval share(uint64_t index, uint64_t count, uint64_t size) {
    return {static_cast<int32_t>(index * size / count), static_cast<int32_t>(((index + 1) * size + count - 1) / count)};
  }
};

}  // namespace wick::kernels
