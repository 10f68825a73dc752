#pragma once

// Ops that read an image at computed places: patches, the points of a grid, and the bins of boxes. Each is cut into
// small jobs that both back ends run as they stand here. A GPU gives a thread to each job.
//
// A *sampler* is a struct with a `name` and with `run(task, job, add)`. It calls `add(address, value)` for a term that
// other jobs may add to as well.

#include "kernels/maths.h"

// Whether a GPU unrolls the loop that follows. The CPU's compiler decides for itself.
#ifdef __CUDA_ARCH__
#define WICK_UNROLLED _Pragma("unroll")
#define WICK_ROLLED _Pragma("unroll 1")
#else
#define WICK_UNROLLED
#define WICK_ROLLED
#endif

namespace wick::kernels {

enum class SamplerKind : uint8_t {
  unfold,
  fold,
  read_grid,
  spread_grid,  ///< The gradient of the image.
  slope_grid,   ///< The gradient of the grid.
  read_boxes,
  spread_boxes,
};

/// Jobs form an array of four dimensions. The last two are the rows and columns of what is written, or spread.
struct SamplingJob {
  int64_t outer, inner, row, column;
};

/// One side of the patches. No position passes 32 bits, padding included.
struct PatchSide {
  int32_t in, out, kernel, stride, padding, dilation;
  /// If a tap of one patch reads a pixel, then so does the tap that is `tap_step` later in the patch that is
  /// `patch_step` earlier, and none between them.
  int32_t tap_step, patch_step;
};

struct GridSettings {
  enum class Mode : uint8_t { nearest, linear, cubic };
  enum class Outside : uint8_t { zeros, border, reflection };

  Mode mode;
  Outside outside;
  bool align_corners;
};

struct BoxSettings {
  double scale;
  int32_t samples;  ///< Along each side of a bin; 0 lets the bin's size decide.
  bool aligned;
};

/// All arrays are contiguous.
struct SamplingTask {
  SamplerKind kind;
  SamplingJob counts = {};

  void* out = nullptr;
  const void* source = nullptr;     ///< The images, or the patches to fold.
  const void* gradient = nullptr;   ///< That of the samples.
  const void* places = nullptr;     ///< The grid, or the boxes as [count, 4].
  const int64_t* owners = nullptr;  ///< For each box, its image.

  PatchSide rows = {}, columns = {};

  // For grids and boxes. A channel has at most 2^30 pixels.
  int64_t channels = 0;
  int32_t bundle = 1;  ///< The channels that one job takes, so that they share the work of finding their pixels.
  int32_t height = 0, width = 0;
  GridSettings grid = {};
  BoxSettings boxes = {};

  WICK_HD int64_t pixel_of(const SamplingJob& job) const { return job.row * counts.column + job.column; }
  WICK_HD int64_t pixels() const { return counts.row * counts.column; }

  /// Jobs add to the same elements only within runs of this many, so a run is what one thread must take in order if
  /// the result is to repeat.
  int64_t run_length() const {
    if (kind == SamplerKind::spread_boxes) return counts.inner * pixels();
    return kind == SamplerKind::spread_grid ? pixels() : 1;
  }
};

/// The `bundle` of the samplers of boxes, which keep a value for each channel in a register.
inline constexpr int box_bundle = 8;

/// How many channels that bundle has. The last may have fewer than the others.
WICK_HD int channels_in(const SamplingTask& task, int64_t bundle) {
  const int64_t rest = task.channels - bundle * task.bundle;
  return rest < task.bundle ? static_cast<int>(rest) : task.bundle;
}

/// A job is {0, channel of the batch, row, column} of a patch, and copies all its taps.
template <class T>
struct Unfold {
  static constexpr const char* name = "im2col";

  template <class Add>
  WICK_HD static void run(const SamplingTask& task, const SamplingJob& job, Add /*add*/) {
    const PatchSide &rows = task.rows, &columns = task.columns;
    const T* __restrict plane = static_cast<const T*>(task.source) + job.inner * rows.in * columns.in;
    const int64_t patches = task.pixels();
    T* __restrict out =
        static_cast<T*>(task.out) + job.inner * rows.kernel * columns.kernel * patches + task.pixel_of(job);
    const int32_t top = static_cast<int32_t>(job.row) * rows.stride - rows.padding;
    const int32_t left = static_cast<int32_t>(job.column) * columns.stride - columns.padding;
    for (int32_t i = 0; i < rows.kernel; ++i) {
      const int32_t y = top + i * rows.dilation;
      for (int32_t j = 0; j < columns.kernel; ++j, out += patches) {
        const int32_t x = left + j * columns.dilation;
        const bool is_inside = y >= 0 && y < rows.in && x >= 0 && x < columns.in;
        *out = is_inside ? plane[int64_t{y} * columns.in + x] : T{};
      }
    }
  }
};

/// A job is {0, channel of the batch, row, column} of a pixel, and adds up the taps that read it.
template <class T>
struct Fold {
  static constexpr const char* name = "col2im";

  struct Reader {
    int32_t tap, patch;
  };

  /// The reader of that pixel with the lowest tap. Its patch is negative if there is none.
  WICK_HD static Reader first_reader(const PatchSide& axis, int64_t pixel) {
    const int32_t place = static_cast<int32_t>(pixel) + axis.padding, beyond = place - (axis.out - 1) * axis.stride;
    if (axis.dilation == 1) {
      const int32_t patch = beyond >= 0 ? axis.out - 1 : axis.stride == 1 ? place : place / axis.stride;
      return {place - patch * axis.stride, patch};
    }
    for (int32_t tap = beyond > 0 ? (beyond - 1) / axis.dilation + 1 : 0; tap < axis.kernel; ++tap) {
      const int32_t start = place - tap * axis.dilation;
      if (start % axis.stride == 0) return {tap, start / axis.stride};
    }
    return {0, -1};
  }

  WICK_HD static bool exists(const PatchSide& axis, Reader reader) {
    return reader.tap < axis.kernel && reader.patch >= 0;
  }
  WICK_HD static Reader next(const PatchSide& axis, Reader reader) {
    return {reader.tap + axis.tap_step, reader.patch - axis.patch_step};
  }

  template <class Add>
  WICK_HD static void run(const SamplingTask& task, const SamplingJob& job, Add /*add*/) {
    const PatchSide &rows = task.rows, &columns = task.columns;
    const int64_t patches = int64_t{rows.out} * columns.out;
    const Reader leftmost = first_reader(columns, job.column);
    Compute<T> total = 0;
    for (Reader y = first_reader(rows, job.row); exists(rows, y); y = next(rows, y)) {
      const T* line = static_cast<const T*>(task.source) +
                      (job.inner * rows.kernel + y.tap) * columns.kernel * patches + int64_t{y.patch} * columns.out;
      for (Reader x = leftmost; exists(columns, x); x = next(columns, x))
        total += widen(line[x.tap * patches + x.patch]);
    }
    static_cast<T*>(task.out)[job.inner * task.pixels() + task.pixel_of(job)] = convert<T>(total);
  }
};

/// The pixels along one side that a point of a grid reads. `Taps` is 4 for a cubic filter, and else 2.
template <class T, int Taps>
struct GridSide {
  int32_t pixels[Taps];  ///< Negative for a tap that reads nothing.
  T weights[Taps];
  T slopes[Taps];  ///< The derivatives of the weights by the point's coordinate.

  WICK_HD GridSide(T coordinate, int32_t size, GridSettings grid) {
    using enum GridSettings::Outside;
    const auto length = static_cast<T>(grid.align_corners ? size - 1 : size), last = static_cast<T>(size - 1);
    const T edge = grid.align_corners ? T(0) : T(-0.5);  // Where a coordinate of -1 lies, in pixels.
    T place = (coordinate + 1) * length / 2, rate = length / 2;
    if (grid.outside == reflection && !(place >= 0 && place <= length)) {
      // The mirrored image repeats after twice its length, and runs backward in the second half.
      if (place < 0) rate = -rate;
      place = fmod(abs(place), 2 * length);
      if (place >= length) place = 2 * length - place, rate = -rate;
    }
    place += edge;

    // A cubic filter moves each tap into the image, and the others move the point. No tap reaches further than 2.
    const bool is_moved = Taps == 2 && grid.outside != zeros;
    const T low = is_moved ? 0 : -3, high = is_moved ? last : last + 3;
    if (place <= low || place >= high) place = place <= low ? low : high, rate = 0;

    // A point that is NaN reads the first pixel with a weight of NaN.
    const bool is_number = place == place, is_nearest = grid.mode == GridSettings::Mode::nearest;
    const T below = is_nearest ? rint(place) : floor(place), fraction = place - below;
    const int32_t first = (is_number ? static_cast<int32_t>(below) : 0) - (Taps == 4 ? 1 : 0);
    for (int tap = 0; tap < Taps; ++tap) {
      int32_t pixel = first + tap;
      if constexpr (Taps == 4) {
        const int32_t repeats_edge = grid.align_corners ? 0 : 1;
        if (grid.outside == reflection && pixel < 0) pixel = -pixel - repeats_edge;
        if (grid.outside == reflection && pixel >= size) pixel = (size - 1) - (pixel - (size - 1)) + repeats_edge;
        if (grid.outside != zeros) pixel = pixel < 0 ? 0 : pixel < size ? pixel : size - 1;
        set_cubic(tap, tap < 2 ? fraction + T(1 - tap) : T(tap - 1) - fraction, tap < 2 ? rate : -rate);
      } else {
        weights[tap] = is_nearest && is_number ? 1 : tap == 0 ? 1 - fraction : fraction;
        slopes[tap] = tap == 0 ? -rate : rate;
      }
      pixels[tap] = pixel < size && !(is_nearest && tap > 0) ? pixel : -1;
    }
  }

 private:
  WICK_HD void set_cubic(int tap, T distance, T rate) {
    constexpr T a = -0.75;
    const T x = distance;
    const bool is_near = tap == 1 || tap == 2;
    weights[tap] = is_near ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
    slopes[tap] = rate * (is_near ? (3 * (a + 2) * x - 2 * (a + 3)) * x : ((3 * x - 10) * x + 8) * a);
  }
};

/// What the samplers of a grid share. A job is {image, bundle of channels, row, column} of a point.
template <class T, int Taps>
struct GridPoint {
  WICK_HD GridPoint(const SamplingTask& task, const SamplingJob& job)
      : point(job.outer * task.pixels() + task.pixel_of(job)),
        across(static_cast<const T*>(task.places)[2 * point], task.width, task.grid),
        down(static_cast<const T*>(task.places)[2 * point + 1], task.height, task.grid),
        width(task.width),
        plane_size(task.height * task.width),
        in_image((job.outer * task.channels + job.inner * task.bundle) * plane_size),
        in_samples((job.outer * task.channels + job.inner * task.bundle) * task.pixels() + task.pixel_of(job)) {}

  WICK_HD bool reads(int y, int x) const { return down.pixels[y] >= 0 && across.pixels[x] >= 0; }
  WICK_HD int32_t offset(int y, int x) const { return down.pixels[y] * width + across.pixels[x]; }

  /// The sum of the taps, each times the factors of its row and its column.
  WICK_HD T blend(const T* __restrict plane, const T (&by_row)[Taps], const T (&by_column)[Taps]) const {
    T total = 0;
    for (int y = 0; y < Taps; ++y) {
      T line = 0;
      for (int x = 0; x < Taps; ++x) line += (reads(y, x) ? plane[offset(y, x)] : T(0)) * by_column[x];
      total += line * by_row[y];
    }
    return total;
  }

  int64_t point;
  GridSide<T, Taps> across, down;
  int32_t width, plane_size;
  int64_t in_image, in_samples;  ///< The offsets of the job's first channel.
};

/// A linear filter loads from this many channels before it uses any, so that a GPU has many loads in flight.
inline constexpr int channels_in_flight = 4;

template <class T, int Taps>
struct ReadGrid {
  static constexpr const char* name = "grid_sample";

  template <class Add>
  WICK_HD static void run(const SamplingTask& task, const SamplingJob& job, Add /*add*/) {
    const GridPoint<T, Taps> at(task, job);
    const T* __restrict plane = static_cast<const T*>(task.source) + at.in_image;
    T* __restrict out = static_cast<T*>(task.out) + at.in_samples;
    int left = channels_in(task, job.inner);
    if constexpr (Taps == 2) {
      WICK_ROLLED
      for (; left >= channels_in_flight; left -= channels_in_flight) {
        T values[channels_in_flight];
        for (T& value : values) value = at.blend(plane, at.down.weights, at.across.weights), plane += at.plane_size;
        for (const T value : values) *out = value, out += task.pixels();
      }
    }
    WICK_ROLLED
    for (; left > 0; --left, plane += at.plane_size, out += task.pixels())
      *out = at.blend(plane, at.down.weights, at.across.weights);
  }
};

template <class T, int Taps>
struct SpreadGrid {
  static constexpr const char* name = "grid_sample_backward";

  template <class Add>
  WICK_HD static void run(const SamplingTask& task, const SamplingJob& job, Add add) {
    const GridPoint<T, Taps> at(task, job);
    T* __restrict plane = static_cast<T*>(task.out) + at.in_image;
    const T* __restrict gradients = static_cast<const T*>(task.gradient) + at.in_samples;
    constexpr int together = Taps == 2 ? channels_in_flight : 1;
    WICK_ROLLED
    for (int left = channels_in(task, job.inner); left > 0; left -= together, gradients += together * task.pixels()) {
      T values[together];
      for (int i = 0; i < together; ++i) values[i] = i < left ? gradients[i * task.pixels()] : T(0);
      for (int i = 0; i < together; ++i, plane += at.plane_size) {
        for (int y = 0; y < Taps; ++y) {
          for (int x = 0; x < Taps; ++x) {
            if (i < left && at.reads(y, x))
              add(plane + at.offset(y, x), values[i] * at.down.weights[y] * at.across.weights[x]);
          }
        }
      }
    }
  }
};

/// Here a job takes all channels.
template <class T, int Taps>
struct SlopeGrid {
  static constexpr const char* name = "grid_sample_slopes";

  template <class Add>
  WICK_HD static void run(const SamplingTask& task, const SamplingJob& job, Add /*add*/) {
    const GridPoint<T, Taps> at(task, job);
    const T* plane = static_cast<const T*>(task.source) + at.in_image;
    const T* gradient = static_cast<const T*>(task.gradient) + at.in_samples;
    T by_x = 0, by_y = 0;
    WICK_ROLLED
    for (int64_t i = 0; i < task.channels; ++i, plane += at.plane_size, gradient += task.pixels()) {
      by_x += *gradient * at.blend(plane, at.down.weights, at.across.slopes);
      by_y += *gradient * at.blend(plane, at.down.slopes, at.across.weights);
    }
    static_cast<T*>(task.out)[2 * at.point] = by_x;
    static_cast<T*>(task.out)[2 * at.point + 1] = by_y;
  }
};

/// The samples along one side of a bin of a box.
template <class T>
struct BinSide {
  /// A sample lies between two pixels, and `share` is the weight of the second.
  struct Sample {
    bool is_inside;
    int32_t low, high;
    T share;
  };

  WICK_HD BinSide(T from, T to, int64_t bin, int64_t bins, int32_t pixels, const BoxSettings& boxes) : size(pixels) {
    const T scale = static_cast<T>(boxes.scale), offset = boxes.aligned ? T(0.5) : T(0);
    const T begin = from * scale - offset, exact = to * scale - offset - begin;
    const T length = (!boxes.aligned && exact < 1 ? 1 : exact) / static_cast<T>(bins);
    const T wanted = boxes.samples > 0 ? static_cast<T>(boxes.samples) : ceil(length);
    if (exact - exact != 0) {  // The box is not finite.
      divisor = exact - exact;
      return;
    }
    if (wanted < 1) return;
    divisor = wanted;
    step = length / wanted;
    start = begin + static_cast<T>(bin) * length;
    // If the bin's size decides, several samples are over half a pixel apart. So few of them can lie in the image,
    // however large the box is, and the others are passed over.
    const T most = 2 * static_cast<T>(size) + 8;
    if (boxes.samples > 0 || wanted <= most) {
      count = boxes.samples > 0 ? boxes.samples : static_cast<int32_t>(wanted);
      return;
    }
    const T skipped = start < -2 ? floor((-2 - start) / step) : 0, rest = wanted - skipped;
    start += skipped * step;
    count = rest > 0 ? convert<int32_t>(rest < most ? rest : most) : 0;
  }

  WICK_HD Sample sample(int32_t index) const {
    const T place = start + (static_cast<T>(index) + T(0.5)) * step;
    if (!(place >= -1 && place <= static_cast<T>(size))) return {};
    const int32_t low = place > 0 ? static_cast<int32_t>(place) : 0;
    if (low >= size - 1) return {true, size - 1, size - 1, 0};
    return {true, low, low + 1, place > 0 ? place - static_cast<T>(low) : 0};
  }

  int32_t size, count = 0;
  T start = 0, step = 0, divisor = 1;
};

/// A job is {bundle of channels, box, row, column} of a bin. It reads the bin's mean, or spreads the mean's gradient.
template <class T, bool Spreads>
struct SampleBoxes {
  static constexpr const char* name = Spreads ? "roi_align_backward" : "roi_align";

  template <class Add>
  WICK_HD static void run(const SamplingTask& task, const SamplingJob& job, Add add) {
    const T* box = static_cast<const T*>(task.places) + 4 * job.inner;
    const BinSide<T> across(box[0], box[2], job.column, task.counts.column, task.width, task.boxes);
    const BinSide<T> down(box[1], box[3], job.row, task.counts.row, task.height, task.boxes);
    const int64_t first = job.outer * box_bundle, plane_size = task.height * task.width, bins = task.pixels();
    const int64_t in_image = (task.owners[job.inner] * task.channels + first) * plane_size;
    const int64_t in_samples = (job.inner * task.channels + first) * bins + task.pixel_of(job);
    const int channels = channels_in(task, job.outer);
    const T divisor = across.divisor * down.divisor;

    T values[box_bundle] = {};
    for (int i = 0; i < box_bundle; ++i) {
      if (Spreads && i < channels) values[i] = static_cast<const T*>(task.gradient)[in_samples + i * bins] / divisor;
    }
    WICK_ROLLED
    for (int32_t row = 0; row < down.count; ++row) {
      const auto y = down.sample(row);
      WICK_ROLLED
      for (int32_t column = 0; y.is_inside && column < across.count; ++column) {
        const auto x = across.sample(column);
        if (!x.is_inside) continue;
        const int32_t top = y.low * task.width, bottom = y.high * task.width;
        const int32_t corners[] = {top + x.low, top + x.high, bottom + x.low, bottom + x.high};
        const T weights[] = {(1 - y.share) * (1 - x.share), (1 - y.share) * x.share, y.share * (1 - x.share),
                             y.share * x.share};
        WICK_UNROLLED
        for (int i = 0; i < box_bundle; ++i) {
          for (int corner = 0; corner < 4; ++corner) {
            if (i >= channels) continue;
            const int64_t pixel = in_image + i * plane_size + corners[corner];
            if constexpr (Spreads) {
              add(static_cast<T*>(task.out) + pixel, weights[corner] * values[i]);
            } else {
              values[i] += weights[corner] * static_cast<const T*>(task.source)[pixel];
            }
          }
        }
      }
    }
    for (int i = 0; i < box_bundle; ++i) {
      if (!Spreads && i < channels) static_cast<T*>(task.out)[in_samples + i * bins] = values[i] / divisor;
    }
  }
};

/// Calls `body.template operator()<Sampler>()` with the task's sampler. Patches may have any floating-point dtype, and
/// the others take float32 and float64.
template <class Body>
decltype(auto) with_sampler(const SamplingTask& task, DType dtype, const Body& body) {
  using enum SamplerKind;
  if (task.kind == unfold) {  // It only copies, so it goes by the size of an element.
    if (dtype == float64) return body.template operator()<Unfold<uint64_t>>();
    return dtype == float32 ? body.template operator()<Unfold<uint32_t>>()
                            : body.template operator()<Unfold<uint16_t>>();
  }
  if (task.kind == fold) return with_float(dtype, [&]<class T>() { return body.template operator()<Fold<T>>(); });
  const auto with_taps = [&]<class T, int Taps>() {
    if (task.kind == read_grid) return body.template operator()<ReadGrid<T, Taps>>();
    if (task.kind == spread_grid) return body.template operator()<SpreadGrid<T, Taps>>();
    return body.template operator()<SlopeGrid<T, Taps>>();
  };
  const auto with_real = [&]<class T>() {
    if (task.kind == read_boxes) return body.template operator()<SampleBoxes<T, false>>();
    if (task.kind == spread_boxes) return body.template operator()<SampleBoxes<T, true>>();
    return task.grid.mode == GridSettings::Mode::cubic ? with_taps.template operator()<T, 4>()
                                                       : with_taps.template operator()<T, 2>();
  };
  return dtype == float64 ? with_real.template operator()<double>() : with_real.template operator()<float>();
}

}  // namespace wick::kernels
