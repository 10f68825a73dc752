// Between an image and its patches, which makes a convolution a product. A thread writes one element.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// Takes the innermost coordinate off a flat index.
WICK_DEVICE int64_t peel(uint64_t& index, const Divisor<uint64_t>& size) {
  const uint64_t whole = index;
  index = size.divide(whole);
  return static_cast<int64_t>(whole - index * size.value);
}

template <class T>
struct Unfold {
  using Arguments = PatchArguments;
  static constexpr const char* name = "unfold";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    uint64_t group = global_thread();
    if (group >= args.count) return;
    const int64_t channel = peel(group, args.channels);
    const int64_t tap_x = peel(group, args.kernel_width), tap_y = peel(group, args.kernel_height);
    uint64_t image = args.first_pixel + peel(group, args.pixels);
    const int64_t x = args.columns.source(peel(image, args.width), tap_x);
    const int64_t y = args.rows.source(peel(image, args.height), tap_y);
    T value{};
    if (x >= 0 && x < args.columns.in && y >= 0 && y < args.rows.in) {
      const uint64_t pixel = (image * args.rows.in + y) * args.columns.in + x;
      value = static_cast<const T*>(args.image)[(pixel * args.groups.value + group) * args.channels.value + channel];
    }
    static_cast<T*>(args.patches)[global_thread()] = value;
  }
};

template <class T>
struct Fold {
  using Arguments = PatchArguments;
  static constexpr const char* name = "fold";
  static constexpr int max_threads = block_size;

  /// The output that reads `source` through that tap, or -1.
  WICK_DEVICE static int64_t reader(const ConvAxis& axis, const Divisor<uint64_t>& stride, int64_t source,
                                    int64_t tap) {
    const int64_t distance = source - axis.source(0, tap);
    if (distance < 0) return -1;
    const auto output = static_cast<int64_t>(stride.divide(distance));
    return output * axis.stride == distance && output < axis.out ? output : -1;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() >= args.count) return;
    const uint64_t element = args.first_element + global_thread();
    uint64_t image = element;
    const int64_t channel = peel(image, args.channels), group = peel(image, args.groups);
    const int64_t x = peel(image, args.width), y = peel(image, args.height);
    T total = 0;
    WICK_NO_UNROLL
    for (int64_t tap_y = 0; tap_y < args.rows.kernel; ++tap_y) {
      const int64_t row = reader(args.rows, args.row_stride, y, tap_y);
      WICK_NO_UNROLL
      for (int64_t tap_x = 0; row >= 0 && tap_x < args.columns.kernel; ++tap_x) {
        const int64_t column = reader(args.columns, args.column_stride, x, tap_x);
        const uint64_t pixel = (image * args.rows.out + row) * args.columns.out + column - args.first_pixel;
        if (column < 0 || pixel >= args.pixels.value) continue;
        const uint64_t tap =
            ((group * args.pixels.value + pixel) * args.rows.kernel + tap_y) * args.columns.kernel + tap_x;
        total += static_cast<const T*>(args.patches)[tap * args.channels.value + channel];
      }
    }
    static_cast<T*>(args.image)[element] += total;
  }
};

const Kernel& unfold_kernel(size_t item_bytes) {
  return with_bits<vector_bytes>(item_bytes, []<class T>() -> const Kernel& { return kernel<Unfold<T>>(); });
}

const Kernel& fold_kernel(DType dtype) { return dtype == float32 ? kernel<Fold<float>>() : kernel<Fold<double>>(); }

}  // namespace

const ConvKernels& conv_kernels() {
  static constexpr ConvKernels lookups{.unfold = unfold_kernel,
                                       .fold = fold_kernel,
                                       .direct = direct_conv_kernel,
                                       .winograd = winograd_kernel,
                                       .tensor = tensor_conv_kernel,
                                       .runs = runs_kernel,
                                       .mend = mend_kernel,
                                       .grouped = grouped_conv_kernel};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
