// Pooling and resizing. Gradients too are gathered by the pixel that they are for, so nothing needs an atomic.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.h"
#include "kernels/cuda/long_sum.h"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// This thread's pixel of `out`, and its share of that pixel's window.
template <Variant Form, int Width>
class Job {
 public:
  int32_t row, column;
  int32_t lane_x = 0, lane_y = 0, step_x = 1, step_y = 1;

  WICK_DEVICE explicit Job(const PoolArguments& args) : args_(args) {
    uint64_t job = global_thread();
    if constexpr (Form == Variant::strided) {
      step_x = 1 << args.lanes_x_log2;
      step_y = 1 << args.lanes_y_log2;
      lane_x = job & (step_x - 1);
      lane_y = job >> args.lanes_x_log2 & (step_y - 1);
      job >>= args.lanes_x_log2 + args.lanes_y_log2;
    }
    // Spare threads repeat the last job, since all must reach `merged`.
    writes_ = job < args.jobs && lane_x + lane_y == 0;
    job = lesser(job, args.jobs - 1);
    const uint64_t pixel = args.bundles.divide(job), line = args.width.divide(pixel), outer = args.height.divide(line);
    column = static_cast<int32_t>(pixel - line * args.width.value);
    row = static_cast<int32_t>(line - outer * args.height.value);
    const bool planar = Form == Variant::strided && args.pixel_stride == 1;
    const uint64_t channel = (planar ? outer : job - pixel * args.bundles.value) * Width;
    channels_ = static_cast<int>(lesser<uint64_t>(Width, args.channels - channel));
    const uint64_t planes_before = planar ? channel : outer * args.channels, within = planar ? 0 : channel;
    in_first_ = planes_before * args.in_pixels + within;
    out_first_ = planes_before * args.out_pixels + within + (pixel - outer * args.out_pixels) * args.pixel_stride;
    in_step_ = planar ? args.in_pixels : 1;
    out_step_ = planar ? args.out_pixels : 1;
  }

  /// From an array shaped as `in`.
  template <class T>
  WICK_DEVICE Pack<T, Width> read(const void* array, int64_t pixel) const {
    const T* first = static_cast<const T*>(array) + in_first_ + pixel * args_.pixel_stride;
    if constexpr (Form == Variant::vector) return load<Width>(first);
    Pack<T, Width> pack{};
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) {
      if (i < channels_) pack.at[i] = first[i * in_step_];
    }
    return pack;
  }

  /// To an array shaped as `out`.
  template <class T, class From>
  WICK_DEVICE void write(void* array, const Pack<From, Width>& values) const {
    if (!writes_) return;
    T* first = static_cast<T*>(array) + out_first_;
    Pack<T, Width> pack;
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) {
      pack.at[i] = convert<T>(values.at[i]);
      if (Form == Variant::strided && i < channels_) first[i * out_step_] = pack.at[i];
    }
    if constexpr (Form == Variant::vector) store(first, pack);
  }

  template <class Value, class Merge>
  WICK_DEVICE Value merged(const Value& value, Merge merge) const {
    if constexpr (Form == Variant::vector) return value;
    const Lanes lanes{static_cast<uint8_t>(args_.lanes_x_log2 + args_.lanes_y_log2), 0};
    return lanes.count_log2 == 0 ? value : combine<block_size>(value, lanes, merge);
  }

  template <class Real>
  WICK_DEVICE Pack<Real, Width> summed(const Pack<Real, Width>& totals) const {
    return merged(totals, [](Pack<Real, Width> a, const Pack<Real, Width>& b) {
      WICK_UNROLL
      for (int i = 0; i < Width; ++i) a.at[i] += b.at[i];
      return a;
    });
  }

 private:
  const PoolArguments& args_;
  uint64_t in_first_, out_first_, in_step_, out_step_;
  int channels_;
  bool writes_;
};

template <class T, Variant Form>
struct PoolKernel {
  using Arguments = PoolArguments;
  static constexpr int max_threads = block_size;
  static constexpr int width = bundle_size(Form, sizeof(T));
};

/// The first of equal values wins, and the last NaN, as in PyTorch.
template <class T, Variant Form>
struct Max : PoolKernel<T, Form> {
  using PoolKernel<T, Form>::width;
  static constexpr const char* name = "max_pool";

  struct Best {
    Pack<Compute<T>, width> values;
    Pack<uint32_t, width> places;  ///< Counted from the window's first.
  };

  WICK_DEVICE static void run(const PoolArguments& args) {
    const Job<Form, width> job(args);
    const Interval down = args.rows.taps(job.row), across = args.columns.taps(job.column);
    const int64_t corner = int64_t{down.first} * args.columns.in + across.first;
    const int64_t gap_y = args.rows.dilation, gap_x = args.columns.dilation;
    Best best{};
    WICK_UNROLL
    for (auto& value : best.values.at) value = bits_as<float>(0xff800000u);  // Minus infinity.
    WICK_NO_UNROLL
    for (int64_t y = down.first + job.lane_y * gap_y; y < down.end; y += job.step_y * gap_y) {
      WICK_NO_UNROLL
      for (int64_t x = across.first + job.lane_x * gap_x; x < across.end; x += job.step_x * gap_x) {
        const int64_t pixel = y * args.columns.in + x;
        const Pack<T, width> pack = job.template read<T>(args.in, pixel);
        WICK_UNROLL
        for (int i = 0; i < width; ++i) {
          const Compute<T> value = widen(pack.at[i]);
          const bool wins = value > best.values.at[i] || value != value;
          best.values.at[i] = wins ? value : best.values.at[i];
          best.places.at[i] = wins ? static_cast<uint32_t>(pixel - corner) : best.places.at[i];
        }
      }
    }
    best = job.merged(best, [](Best a, const Best& b) {
      WICK_UNROLL
      for (int i = 0; i < width; ++i) {
        const Compute<T> own = a.values.at[i], other = b.values.at[i];
        const bool is_later = b.places.at[i] > a.places.at[i];
        const bool wins = other != other ? own == own || is_later : other > own || (other == own && !is_later);
        a.values.at[i] = wins ? other : own;
        a.places.at[i] = wins ? b.places.at[i] : a.places.at[i];
      }
      return a;
    });
    job.template write<T>(args.out, best.values);
    if (args.winners == nullptr) return;
    // A window that misses the input has no winner.
    const bool is_empty = down.first >= down.end || across.first >= across.end;
    WICK_UNROLL
    for (uint32_t& place : best.places.at) place = is_empty ? ~0u : place + static_cast<uint32_t>(corner);
    job.template write<uint32_t>(args.winners, best.places);
  }
};

template <class T, Variant Form>
struct MaxBackward : PoolKernel<T, Form> {
  using PoolKernel<T, Form>::width;
  static constexpr const char* name = "max_pool_backward";

  WICK_DEVICE static void run(const PoolArguments& args) {
    const Job<Form, width> job(args);
    const Interval down = args.rows.overlaps(job.row), across = args.columns.overlaps(job.column);
    const uint32_t own = static_cast<uint32_t>(job.row) * args.columns.in + job.column;
    Pack<Compute<T>, width> totals{};
    WICK_NO_UNROLL
    for (int32_t y = down.first + job.lane_y; y < down.end; y += job.step_y) {
      WICK_NO_UNROLL
      for (int32_t x = across.first + job.lane_x; x < across.end; x += job.step_x) {
        const int64_t pixel = int64_t{y} * args.columns.out + x;
        const Pack<uint32_t, width> winners = job.template read<uint32_t>(args.winners, pixel);
        const Pack<T, width> pack = job.template read<T>(args.in, pixel);
        WICK_UNROLL
        for (int i = 0; i < width; ++i) totals.at[i] += winners.at[i] == own ? widen(pack.at[i]) : 0;
      }
    }
    job.template write<T>(args.out, job.summed(totals));
  }
};

/// A thread writes the pixel that won one window. If that pixel won several, their threads all write the same sum.
template <class T>
struct SparseMaxBackward {
  using Arguments = PoolArguments;
  static constexpr const char* name = "max_pool_backward_sparse";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const PoolArguments& args) {
    const uint64_t job = global_thread();
    if (job >= args.jobs) return;
    const uint32_t winner = args.winners[job], width = args.columns.in;
    if (winner >= args.out_pixels) return;  // The window missed the input.
    const uint64_t window = args.bundles.divide(job), channel = job - window * args.pixel_stride;
    const uint64_t outer = args.height.divide(args.width.divide(window));
    const Interval down = args.rows.overlaps(winner / width), across = args.columns.overlaps(winner % width);
    Compute<T> total = 0;
    WICK_NO_UNROLL
    for (int32_t y = down.first; y < down.end; ++y) {
      WICK_NO_UNROLL
      for (int32_t x = across.first; x < across.end; ++x) {
        const uint64_t other = (outer * args.in_pixels + y * args.width.value + x) * args.pixel_stride + channel;
        if (args.winners[other] == winner) total += widen(static_cast<const T*>(args.in)[other]);
      }
    }
    static_cast<T*>(args.out)[(outer * args.out_pixels + winner) * args.pixel_stride + channel] = convert<T>(total);
  }
};

const Kernel& sparse_max_backward_kernel(DType dtype) {
  return *with_float(dtype, []<class T>() { return &kernel<SparseMaxBackward<T>>(); });
}

/// Forward it copies a pixel, and backward it adds up a rectangle. With no weights to find, it is quicker than `Blend`.
template <class T, Variant Form>
struct Nearest : PoolKernel<T, Form> {
  using PoolKernel<T, Form>::width;
  static constexpr const char* name = "nearest_pixel";

  WICK_DEVICE static void run(const PoolArguments& args) {
    const Job<Form, width> job(args);
    if (!args.backward) {
      const int64_t pixel =
          int64_t{args.rows.nearest_to(job.row)} * args.columns.in + args.columns.nearest_to(job.column);
      return job.template write<T>(args.out, job.template read<T>(args.in, pixel));
    }
    const Interval down = args.rows.takers(job.row), across = args.columns.takers(job.column);
    Pack<Compute<T>, width> totals{};
    WICK_NO_UNROLL
    for (int32_t y = down.first; y < down.end; ++y) {
      WICK_NO_UNROLL
      for (int32_t x = across.first; x < across.end; x += 2) {
        // Two pixels at a time keep more loads in flight.
        const int64_t pixel = int64_t{y} * args.columns.out + x;
        const Pack<T, width> left = job.template read<T>(args.in, pixel);
        const Pack<T, width> right = x + 1 < across.end ? job.template read<T>(args.in, pixel + 1) : Pack<T, width>{};
        WICK_UNROLL
        for (int i = 0; i < width; ++i) totals.at[i] += widen(left.at[i]) + widen(right.at[i]);
      }
    }
    job.template write<T>(args.out, totals);
  }
};

template <class Item>
struct Unpool {
  using Arguments = UnpoolArguments;
  static constexpr const char* name = "unpool";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const auto window = static_cast<uint32_t>(global_thread());
    if (window >= args.windows) return;
    const uint32_t line = args.width.divide(window), pitch = args.width.value * args.window_width;
    const uint32_t plane = args.height.divide(line) * args.height.value * args.window_height * pitch;
    const uint32_t corner = line * args.window_height * pitch + (window - line * args.width.value) * args.window_width;
    const uint32_t winner = plane + args.winners[window];
    const Item gradient = static_cast<const Item*>(args.in)[window];
    const auto value_at = [&](uint32_t pixel) { return pixel == winner ? gradient : Item{0}; };
    Item* const out = static_cast<Item*>(args.out);
    // One store for a row of the usual window lets a warp write whole sectors.
    const bool in_pairs = args.window_width == 2 && is_aligned(out, 2 * sizeof(Item));
    WICK_NO_UNROLL
    for (uint32_t y = 0, first = corner; y < args.window_height; ++y, first += pitch) {
      if (in_pairs) {
        store(out + first, Pack<Item, 2>{value_at(first), value_at(first + 1)});
      } else {
        WICK_NO_UNROLL
        for (uint32_t pixel = first; pixel < first + args.window_width; ++pixel) out[pixel] = value_at(pixel);
      }
    }
  }
};

const Kernel& unpool_kernel(size_t item_bytes) {
  return with_bits<8>(item_bytes, []<class Item>() -> const Kernel& { return kernel<Unpool<Item>>(); });
}

/// The window of an output or, backward, of an input, whose readers then give the weights.
template <class Real>
WICK_DEVICE Window<Real> window_of(const PoolAxis& axis, int32_t place, bool backward) {
  return backward ? Window<Real>{axis.readers<Real>(place)} : axis.window<Real>(place);
}

/// `IsLong` is for windows of which a thread reads so much that plain sums would lose accuracy.
template <class T, Variant Form, bool IsLong>
struct Blend : PoolKernel<T, Form> {
  using PoolKernel<T, Form>::width;
  using Real = Compute<T>;
  using Sum = std::conditional_t<IsLong, LongSum<T>, Real>;
  static constexpr const char* name = "blend_pool";

  WICK_DEVICE static void add(Sum& sum, Real factor, Real value) {
    if constexpr (std::is_same_v<Sum, FloatSum>) {
      sum = (sum + FloatSum::of(factor * value)).tidied();
    } else {
      sum += factor * value;
    }
  }

  WICK_DEVICE static void run(const PoolArguments& args) {
    const Job<Form, width> job(args);
    const Window<Real> down = window_of<Real>(args.rows, job.row, args.backward);
    const Window<Real> across = window_of<Real>(args.columns, job.column, args.backward);
    const auto weight = [&](const PoolAxis& axis, const Window<Real>& own, int32_t place, int32_t other) {
      if (!args.backward) return own.weight(other);
      const Window<Real> reader = window_of<Real>(axis, other, false);
      return reader.weight(place) / reader.divisor;
    };
    const int64_t in_width = args.backward ? args.columns.out : args.columns.in;
    Pack<Sum, width> sums{};
    WICK_NO_UNROLL
    for (int32_t y = down.first + job.lane_y; y < down.end; y += job.step_y) {
      Pack<Sum, width> line{};
      WICK_NO_UNROLL
      for (int32_t x = across.first + job.lane_x; x < across.end; x += job.step_x) {
        const Pack<T, width> pack = job.template read<T>(args.in, y * in_width + x);
        const Real factor = weight(args.columns, across, job.column, x);
        WICK_UNROLL
        for (int i = 0; i < width; ++i) add(line.at[i], factor, widen(pack.at[i]));
      }
      const Real factor = weight(args.rows, down, job.row, y);
      WICK_UNROLL
      for (int i = 0; i < width; ++i) add(sums.at[i], factor, static_cast<Real>(line.at[i]));
    }
    sums = job.summed(sums);
    Pack<Real, width> totals;
    WICK_UNROLL
    for (int i = 0; i < width; ++i) totals.at[i] = static_cast<Real>(sums.at[i]);
    if (const Real divisor = down.divisor * across.divisor; divisor != 1) {
      WICK_UNROLL
      for (Real& total : totals.at) total /= divisor;
    }
    job.template write<T>(args.out, totals);
  }
};

template <class T, Variant Form>
using ShortBlend = Blend<T, Form, false>;

const Kernel& long_blend_kernel(DType dtype) {
  return *with_float(dtype, []<class T>() { return &kernel<Blend<T, Variant::strided, sizeof(T) < 8>>(); });
}

template <template <class, Variant> class Body>
const Kernel& lookup(DType dtype, Variant variant) {
  return *with_float(dtype, [variant]<class T>() {
    if constexpr (sizeof(T) < 8) {
      if (variant == Variant::vector) return &kernel<Body<T, Variant::vector>>();
    }
    return &kernel<Body<T, Variant::strided>>();
  });
}

}  // namespace

const PoolKernels& pool_kernels() {
  static constexpr PoolKernels lookups{.max = lookup<Max>,
                                       .max_backward = lookup<MaxBackward>,
                                       .sparse_max_backward = sparse_max_backward_kernel,
                                       .nearest = lookup<Nearest>,
                                       .blend = lookup<ShortBlend>,
                                       .long_blend = long_blend_kernel,
                                       .unpool = unpool_kernel};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
