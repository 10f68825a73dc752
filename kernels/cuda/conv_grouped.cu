// Depthwise and grouped convolutions. They multiply each element only a few times, so they are bound by memory and by
// the number of instructions, and have no use for tensor cores. conv_grouped.h explains strips.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"
#include "kernels/cuda/conv_epilogue.cuh"
#include "kernels/cuda/conv_grouped.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// Takes the innermost coordinate off a flat index.
WICK_DEVICE uint32_t peel(uint32_t& index, const Divisor<uint32_t>& size) {
  const uint32_t whole = index;
  index = size.divide(whole);
  return whole - index * size.value;
}

template <int Width>
WICK_DEVICE void add_product(Pack<float, Width>& sum, const Pack<float, Width>& a, const Pack<float, Width>& b) {
  WICK_UNROLL
  for (int i = 0; i < Width; ++i) sum.at[i] = multiply_add(a.at[i], b.at[i], sum.at[i]);
}

/// The first of the taps that are taken at once.
struct Tap {
  uint32_t y = 0, x = 0;
};

/// A thread's strip, with `Width` neighbouring channels in each pixel.
template <class T, int Width, int Choice>
struct Strip {
  static constexpr int pixels = strip_shapes[Choice].pixels, taps = strip_shapes[Choice].taps;
  static constexpr bool slides = strip_shapes[Choice].step != 0;
  static constexpr int step = slides ? strip_shapes[Choice].step : 1, span = (pixels - 1) * step + taps;

  /// What the strip reads through the taps that are taken at once: pixel p reads element `p * step + t` through tap t.
  using Window = Pack<Pack<float, Width>, span>;
  /// The same as it was in memory. As bits, a vector of 16-bit floats stays in four registers.
  using Loaded = Pack<Bits<sizeof(T) * Width>, span>;
  using Sums = Pack<float, Width>[pixels];

  const GroupedConvArguments& args;
  uint32_t entry, y, x;  ///< Of the first pixel. `entry` counts through the batch.

  /// Consecutive indices lie along a row.
  WICK_DEVICE static Strip across(const GroupedConvArguments& args, uint32_t index) {
    const uint32_t x = peel(index, args.strips_across) * pixels, y = peel(index, args.height);
    return {args, index, y, x};
  }

  /// Consecutive indices lie below each other, so that a block's strips read mostly the same pixels.
  WICK_DEVICE static Strip down(const GroupedConvArguments& args, uint32_t index) {
    const uint32_t y = peel(index, args.height), x = peel(index, args.strips_across) * pixels;
    return {args, index, y, x};
  }

  WICK_DEVICE bool has_pixel(int pixel) const { return x + pixel < args.width; }

  /// In the array that the strips cover.
  WICK_DEVICE uint32_t offset_of(uint32_t filter, int pixel) const {
    const ShortStrides& strides = args.strip_strides;
    return entry * strides.outer + filter * strides.channel + y * strides.y + (x + pixel) * strides.x;
  }

  WICK_DEVICE static uint32_t source(const StripAxis& axis, uint32_t pixel, uint32_t tap) {
    const uint32_t place = pixel * axis.step + axis.origin + tap * axis.dilation;
    if constexpr (slides) return place;
    const uint32_t whole = axis.spacing.divide(place);
    return whole * axis.spacing.value == place ? whole : nowhere;
  }

  /// Zeros unless `wanted`.
  WICK_DEVICE Loaded fetch(uint32_t channel, Tap tap, bool wanted) const {
    const ShortStrides& strides = args.image_strides;
    const uint32_t row = source(args.rows, y, tap.y), first = source(args.columns, x, tap.x);
    const uint32_t line = entry * strides.outer + channel * strides.channel + row * strides.y;
    const uint32_t width = (wanted & (row < args.rows.size)) ? args.columns.size : 0;
    const uint32_t needed = span - taps + args.columns.taps - tap.x;
    Loaded window = {};
    WICK_UNROLL
    for (uint32_t i = 0; i < span; ++i) {
      const uint32_t column = slides ? first + i : source(args.columns, x + i, tap.x);
      const T* pixel = static_cast<const T*>(args.image) + (line + column * strides.x);
      if ((column < width) & ((i <= span - taps) | (i < needed))) window.at[i] = load_bits<Width>(pixel);
    }
    return window;
  }

  WICK_DEVICE static Window widened_window(const Loaded& window) {
    Window values;
    WICK_UNROLL
    for (int i = 0; i < span; ++i) values.at[i] = widened(bits_as<Pack<T, Width>>(window.at[i]));
    return values;
  }

  WICK_DEVICE Tap after(Tap tap) const {
    return tap.x + taps < args.columns.taps ? Tap{tap.y, tap.x + taps} : Tap{tap.y + 1, 0};
  }

  WICK_DEVICE void start(Sums& sums, uint32_t filter, bool wanted) const {
    const auto* bias = static_cast<const T*>(args.epilogue.bias);
    const Pack<float, Width> first = widened(load_if<Width>(wanted & (bias != nullptr), bias + filter));
    WICK_UNROLL
    for (auto& sum : sums) sum = first;
  }

  /// Calls `visit(t)` for the t-th tap from `tap` on. Those past the end of the row are skipped, because a weight of
  /// zero would turn an infinity into NaN.
  template <class Visit>
  WICK_DEVICE void for_each_tap(Tap tap, Visit visit) const {
    WICK_UNROLL
    for (int t = 0; t < taps; ++t) {
      if (t > 0 && tap.x + t >= args.columns.taps) break;
      visit(t);
    }
  }

  WICK_DEVICE void write(const Sums& sums, uint32_t filter, const NormNumbers<Width>& norm) const {
    const auto* residual = static_cast<const T*>(args.epilogue.residual);
    Pack<T, Width> rests[pixels];
    WICK_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) {
      rests[pixel] = load_if<Width>(has_pixel(pixel) & (residual != nullptr), residual + offset_of(filter, pixel));
    }
    WICK_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const Pack<T, Width> results = finished(args.epilogue, sums[pixel], norm, rests[pixel]);
      if (has_pixel(pixel)) store(static_cast<T*>(args.out) + offset_of(filter, pixel), results);
    }
  }
};

/// The depthwise variant. A weight has its taps innermost, so a block first transposes its slice into shared memory.
/// Each thread loads its next window while it multiplies the present one.
template <class T, int Choice>
struct Depthwise {
  using Arguments = GroupedConvArguments;
  static constexpr const char* name = "depthwise_conv";
  static constexpr int max_threads = grouped_threads, min_blocks = 4;
  static constexpr int width = vector_bytes / sizeof(T);
  using OwnStrip = Strip<T, width, Choice>;

  WICK_DEVICE static uint32_t slice_filters(const Arguments& args) { return args.slice_bundles.value * width; }
  WICK_DEVICE static uint32_t pitch(const Arguments& args) { return slice_filters(args) + width; }
  WICK_DEVICE static float* shared_norm() { return static_cast<float*>(dynamic_shared()); }
  WICK_DEVICE static T* shared_weights(const Arguments& args) {
    return reinterpret_cast<T*>(shared_norm() + 3 * slice_filters(args));
  }

  WICK_DEVICE static void share_slice(const Arguments& args, uint32_t first_vector) {
    const uint32_t vectors = lesser(args.slice_bundles.value, args.filters.value - first_vector);
    const uint32_t term = thread_index() / warp_size, place = thread_index() % warp_size * 4;
    const bool copies_norm = args.epilogue.has_norm() & (term < 3) & (place < vectors * width);
    const auto numbers = load_if<4>(copies_norm, args.epilogue.norm[lesser(term, 2U)] + first_vector * width + place);

    const T* weights = static_cast<const T*>(args.factor) + first_vector * width * args.taps.value;
    WICK_NO_UNROLL
    for (uint32_t vector = thread_index(); vector < vectors * args.taps.value; vector += max_threads) {
      const Pack<T, width> pack = load<width>(weights + vector * width);
      WICK_UNROLL
      for (int i = 0; i < width; ++i) {
        uint32_t filter = vector * width + i;
        const uint32_t tap = peel(filter, args.taps);
        shared_weights(args)[tap * pitch(args) + filter] = pack.at[i];
      }
    }
    if (copies_norm) store(shared_norm() + term * slice_filters(args) + place, numbers);
    barrier();
  }

  WICK_DEVICE static void run(const Arguments& args) {
    uint32_t block = block_x(), own = thread_index();
    const uint32_t first_vector = peel(block, args.slices) * args.slice_bundles.value;
    const uint32_t vector = peel(own, args.slice_bundles), filter = (first_vector + vector) * width;
    const uint32_t index = block * args.slice_strips.value + own;
    const bool exists = (own < args.slice_strips.value) & (index < args.strips) & (filter < args.filters.value * width);
    const OwnStrip strip = OwnStrip::down(args, index);

    Tap tap;
    auto next = strip.fetch(filter, tap, exists);
    typename OwnStrip::Sums sums;
    strip.start(sums, filter, exists);
    share_slice(args, first_vector);
    if (!exists) return;
    WICK_NO_UNROLL
    while (tap.y < args.rows.taps) {
      const auto window = OwnStrip::widened_window(next);
      const Tap following = strip.after(tap);
      next = strip.fetch(filter, following, following.y < args.rows.taps);
      const uint32_t first = args.first_tap + tap.y * args.weight_strides.y + tap.x * args.weight_strides.x;
      strip.for_each_tap(tap, [&](int t) {
        const uint32_t line = (first + t * args.weight_strides.x) * pitch(args);
        const Pack<float, width> factor = widened(load<width>(shared_weights(args) + (line + vector * width)));
        WICK_UNROLL
        for (int pixel = 0; pixel < OwnStrip::pixels; ++pixel) {
          add_product(sums[pixel], window.at[pixel * OwnStrip::step + t], factor);
        }
      });
      tap = following;
    }
    const auto numbers = [&](int term) {
      return load<width>(shared_norm() + term * slice_filters(args) + vector * width);
    };
    strip.write(sums, filter, {numbers(0), numbers(1), numbers(2)});
  }
};

/// Where a filter's group starts in the image, and where the filter starts in the weight.
struct FilterPlace {
  uint32_t channel, weight;

  WICK_DEVICE FilterPlace(const GroupedConvArguments& args, uint32_t filter) {
    uint32_t group = filter;
    const uint32_t within = peel(group, args.group_filters);
    channel = group * args.members.value;
    weight = args.first_tap + group * args.weight_group_stride + within * args.weight_strides.outer;
  }
};

WICK_DEVICE uint32_t weight_offset(const GroupedConvArguments& args, uint32_t member, Tap tap) {
  return member * args.weight_strides.channel + tap.y * args.weight_strides.y + tap.x * args.weight_strides.x;
}

/// The strided variant, and with a `Width` of 4 that for quads.
template <class T, int Width, int Choice>
struct Grouped {
  using Arguments = GroupedConvArguments;
  static constexpr const char* name = "grouped_conv";
  static constexpr int max_threads = grouped_threads;
  using OwnStrip = Strip<T, Width, Choice>;
  using Sums = typename OwnStrip::Sums;
  /// One tap's weights, as lines in memory. A line has one filter, but for an input gradient it has one member.
  using Square = Pack<Pack<T, Width>, Width>;

  WICK_DEVICE static Square fetch_square(const Arguments& args, uint32_t offset, bool wanted) {
    const uint32_t pitch = args.is_input_gradient ? args.weight_strides.channel : args.weight_strides.outer;
    Square square;
    WICK_UNROLL
    for (int i = 0; i < Width; ++i)
      square.at[i] = load_if<Width>(wanted, static_cast<const T*>(args.factor) + (offset + i * pitch));
    return square;
  }

  WICK_DEVICE static void add_tap(const Arguments& args, Sums& sums, const typename OwnStrip::Window& window, int t,
                                  const Square& square) {
    Pack<float, Width> lines[Width];
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) lines[i] = widened(square.at[i]);
    WICK_UNROLL
    for (int i = 0; i < Width * Width; ++i) {
      const int member = i / Width, filter = i % Width;
      const float factor = args.is_input_gradient ? lines[member].at[filter] : lines[filter].at[member];
      WICK_UNROLL
      for (int pixel = 0; pixel < OwnStrip::pixels; ++pixel) {
        float& sum = sums[pixel].at[filter];
        sum = multiply_add(window.at[pixel * OwnStrip::step + t].at[member], factor, sum);
      }
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    uint32_t job = block_x() * max_threads + thread_index();
    const uint32_t bundle = peel(job, args.slice_bundles), within = peel(job, args.slice_strips);
    const uint32_t filter = (peel(job, args.slices) * args.slice_bundles.value + bundle) * Width;
    const uint32_t index = job * args.slice_strips.value + within;
    if (index >= args.strips) return;
    const OwnStrip strip = OwnStrip::across(args, index);
    const FilterPlace place(args, filter);
    const NormNumbers<Width> norm = norm_numbers<Width>(args.epilogue, filter, /*exists=*/true);

    Sums sums;
    strip.start(sums, filter, /*wanted=*/true);
    WICK_NO_UNROLL
    for (uint32_t member = 0; member < args.members.value; member += Width) {
      WICK_NO_UNROLL
      for (Tap tap; tap.y < args.rows.taps; tap = strip.after(tap)) {
        Square squares[OwnStrip::taps];
        WICK_UNROLL
        for (uint32_t t = 0; t < OwnStrip::taps; ++t) {
          squares[t] = fetch_square(args, place.weight + weight_offset(args, member, {tap.y, tap.x + t}),
                                    tap.x + t < args.columns.taps);
        }
        const auto window = OwnStrip::widened_window(strip.fetch(place.channel + member, tap, /*wanted=*/true));
        strip.for_each_tap(tap, [&](int t) { add_tap(args, sums, window, t, squares[t]); });
      }
    }
    strip.write(sums, filter, norm);
  }
};

/// The strided and the depthwise variant. Every sum has a fixed order, so the result repeats.
template <class T, int Width, int Choice>
struct GroupedWeightGradient {
  using Arguments = GroupedConvArguments;
  static constexpr const char* name = "grouped_weight_gradient";
  static constexpr int max_threads = grouped_threads, min_blocks = 4;
  using OwnStrip = Strip<T, Width, Choice>;
  static constexpr int pixels = OwnStrip::pixels, taps = OwnStrip::taps;
  using Sums = Pack<Pack<float, Width>, taps>;

  WICK_DEVICE static void add_strip(Sums& sums, const OwnStrip& strip, uint32_t filter, uint32_t channel, Tap tap) {
    Pack<T, Width> gradients[pixels];
    WICK_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) {
      gradients[pixel] = load_if<Width>(strip.has_pixel(pixel),
                                        static_cast<const T*>(strip.args.factor) + strip.offset_of(filter, pixel));
    }
    const auto window = OwnStrip::widened_window(strip.fetch(channel, tap, /*wanted=*/true));
    WICK_UNROLL
    for (int pixel = 0; pixel < pixels; ++pixel) {
      if (pixel > 0 && !strip.has_pixel(pixel)) break;  // Or an infinity in the image could meet a zero.
      const Pack<float, Width> gradient = widened(gradients[pixel]);
      WICK_UNROLL
      for (int t = 0; t < taps; ++t) add_product(sums.at[t], window.at[pixel * OwnStrip::step + t], gradient);
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    auto job = static_cast<uint32_t>(own_job(args.lanes));
    const uint32_t filter = peel(job, args.filters) * Width, member = peel(job, args.members);
    const uint32_t piece = peel(job, args.row_pieces), lane = args.lanes.lane_of(thread_index());
    const Tap tap{job, piece * taps};
    const bool exists = tap.y < args.rows.taps;
    const FilterPlace place(args, filter);
    const uint32_t first = block_y() * args.strips_per_block;
    const uint32_t end = exists ? lesser(first + args.strips_per_block, args.strips) : 0;

    Sums sums = {};
    WICK_NO_UNROLL
    for (uint32_t index = first + lane; index < end; index += args.lanes.count()) {
      add_strip(sums, OwnStrip::across(args, index), filter, place.channel + member, tap);
    }
    sums = combine<max_threads>(sums, args.lanes, [](Sums a, const Sums& b) {
      WICK_UNROLL
      for (int t = 0; t < taps; ++t) a.at[t] = Plus{}(a.at[t], b.at[t]);
      return a;
    });
    if (!exists || lane != 0) return;
    float* out = static_cast<float*>(args.out) + uint64_t{block_y()} * args.weight_count + place.weight;
    WICK_UNROLL
    for (uint32_t t = 0; t < taps; ++t) {
      if (tap.x + t >= args.columns.taps) break;
      const uint32_t offset = weight_offset(args, member, {tap.y, tap.x + t});
      WICK_UNROLL
      for (int i = 0; i < Width; ++i) out[offset + i * args.weight_group_stride] = sums.at[t].at[i];
    }
  }
};

template <class T, int Choice>
const Kernel& lookup(GroupedVariant variant, bool is_weight_gradient) {
  if (variant == GroupedVariant::quads) return kernel<Grouped<T, 4, Choice>>();
  if (variant == GroupedVariant::strided) {
    return is_weight_gradient ? kernel<GroupedWeightGradient<T, 1, Choice>>() : kernel<Grouped<T, 1, Choice>>();
  }
  constexpr int width = Depthwise<T, Choice>::width;
  return is_weight_gradient ? kernel<GroupedWeightGradient<T, width, Choice>>() : kernel<Depthwise<T, Choice>>();
}

template <class T>
const Kernel& lookup(GroupedVariant variant, int shape, bool is_weight_gradient) {
  if (shape == 2) return kernel<Depthwise<T, 2>>();
  return shape == 0 ? lookup<T, 0>(variant, is_weight_gradient) : lookup<T, 1>(variant, is_weight_gradient);
}

}  // namespace

const Kernel& grouped_conv_kernel(DType dtype, GroupedVariant variant, int shape, bool is_weight_gradient) {
  if (dtype == float32) return lookup<float>(variant, shape, is_weight_gradient);
  return dtype == float16 ? lookup<Float16>(variant, shape, is_weight_gradient)
                          : lookup<BFloat16>(variant, shape, is_weight_gradient);
}

}  // namespace wick::kernels::WICK_TARGET
