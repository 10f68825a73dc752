// Between an image and its matrix of patches, which makes a convolution a product.

#include "kernels/cpu/conv.h"

#include "kernels/cpu/vector.h"

namespace wick::kernels::simd {
namespace {

struct Range {
  int64_t first, end;
};

/// The outputs for which that tap lies inside the input.
Range inside(const ConvAxis& axis, int64_t tap) {
  const auto reaching = [&](int64_t source) {
    const int64_t distance = source - axis.source(0, tap);
    return distance <= 0 ? 0 : std::min(axis.out, (distance + axis.stride - 1) / axis.stride);
  };
  return {reaching(0), reaching(axis.in)};
}

template <bool Folds, class T>
WICK_HD void move_run(T* entries, T* pixels, int64_t stride, int64_t length) {
  using V = Vector<T>;
  if (stride == 1) {
    return for_each_vector<T>(length, [=](int64_t first, int64_t count) {
      if constexpr (Folds) {
        (V::load(pixels + first, count) + V::load(entries + first, count)).store(pixels + first, count);
      } else {
        V::load(pixels + first, count).store(entries + first, count);
      }
    });
  }
  for (int64_t i = 0; i < length; ++i) Folds ? pixels[i * stride] += entries[i] : entries[i] = pixels[i * stride];
}

/// What the rows of the matrix that belong to one tap share.
class Tap {
 public:
  Tap(const Patches& patches, int64_t tap)
      : rows_(patches.rows), columns_(patches.columns), origin_(patches.first_column) {
    const int64_t tap_row = tap / columns_.kernel, tap_column = tap % columns_.kernel;
    const Range lines = inside(rows_, tap_row);
    across_ = inside(columns_, tap_column);
    corner_ = rows_.source(0, tap_row) * columns_.in + columns_.source(0, tap_column);
    live_ = {std::max(origin_, lines.first * columns_.out + across_.first),
             std::min(origin_ + patches.extent.columns, (lines.end - 1) * columns_.out + across_.end)};
    if (across_.first >= across_.end) live_ = {};
    first_line_ = live_.first / columns_.out;
  }

  /// Unfolding leaves alone the entries that stand for padding, which must be 0.
  template <bool Folds, class T>
  WICK_HD void move(T* entries, T* channel) const {
    if (live_.first >= live_.end) return;
    // Where the output is as wide as the input, the lines join into one run, less the entries at their ends.
    if (rows_.stride == 1 && columns_.stride == 1 && columns_.in == columns_.out) {
      if (Folds) clear_ends(entries);
      move_run<Folds>(entries + (live_.first - origin_), channel + (corner_ + live_.first), 1, live_.end - live_.first);
      if (!Folds) clear_ends(entries);
      return;
    }
    for (int64_t line = first_line_, start = line * columns_.out; start < live_.end; ++line, start += columns_.out) {
      const int64_t first = std::max(live_.first, start + across_.first),
                    end = std::min(live_.end, start + across_.end);
      if (first >= end) continue;
      const int64_t source = corner_ + line * rows_.stride * columns_.in + (first - start) * columns_.stride;
      move_run<Folds>(entries + (first - origin_), channel + source, columns_.stride, end - first);
    }
  }

 private:
  template <class T>
  WICK_HD void clear_ends(T* entries) const {
    const int64_t width = columns_.out, start = first_line_ * width;
    for (int64_t column = across_.end - width; column < across_.first; ++column) {
      int64_t place = start + column;
      while (place < live_.first) place += width;
      for (; place < live_.end; place += width) entries[place - origin_] = 0;
    }
  }

  const ConvAxis rows_, columns_;
  const int64_t origin_;
  Range across_;    ///< The output columns that are inside.
  Range live_;      ///< From the first to the last output pixel that is, within this part of the matrix.
  int64_t corner_;  ///< What output pixel 0 would read.
  int64_t first_line_;
};

template <bool Folds, class T>
void move_patches(const Patches& patches, T* image) {
  const int64_t taps = patches.rows.kernel * patches.columns.kernel, plane = patches.rows.in * patches.columns.in;
  T* matrix = static_cast<T*>(patches.matrix.data);
  for (int64_t first = 0; first < std::min(taps, patches.extent.rows); ++first) {
    const Tap tap(patches, (patches.first_row + first) % taps);
    for (int64_t row = first, channel = (patches.first_row + first) / taps; row < patches.extent.rows; row += taps) {
      T* entries = matrix + row * patches.matrix.row_stride;
      if (!Folds) std::fill_n(entries, patches.extent.columns, 0);
      tap.move<Folds>(entries, image + channel++ * plane);
    }
  }
}

template <class T>
void unfold(const Patches& patches, const void* image) {
  move_patches<false>(patches, static_cast<T*>(const_cast<void*>(image)));
}

template <class T>
void fold(const Patches& patches, void* image) {
  move_patches<true>(patches, static_cast<T*>(image));
}

}  // namespace

constinit const ConvKernels conv_kernels{.unfold = by_type<float, double>([]<class T>() { return &unfold<T>; }),
                                         .fold = by_type<float, double>([]<class T>() { return &fold<T>; }),
                                         .groups = group_kernels};

}  // namespace wick::kernels::simd
