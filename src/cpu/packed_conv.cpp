// Forward convolutions of float32 channels-last images. Their pixels are the rows of a product with the packed weight,
// so the image needs no other layout, and the epilogue is applied before a sum leaves its register.

#include "src/cpu/packed_conv.h"

#include <atomic>
#include <cmath>
#include <vector>

#include "src/cpu/cpu_backend.h"
#include "src/cpu/packed_product.h"

namespace wick::detail::host {
namespace {

constexpr int64_t floats_per_line = simd::line_bytes / sizeof(float);

int64_t reach_of(const ConvAxis& axis) {
  return axis.source(round_up(axis.out, simd::depthwise_pixels) - 1, axis.kernel - 1) + axis.padding + 1;
}

bool is_depthwise(const Convolution& problem) {
  constexpr int64_t fewest_groups = 8, most_pointers = simd::gemm_workspace_bytes / sizeof(float*);
  return problem.groups >= fewest_groups && problem.input.shape[1] == problem.groups &&
         problem.output.shape[1] == problem.groups && reach_of(problem.columns) <= most_pointers / problem.rows.kernel;
}

int64_t tiles_in_image(const Convolution& problem) {
  return divide_up(problem.rows.out, 2) * divide_up(problem.columns.out, 2);
}

/// Winograd's method needs 16 products where the plain one needs 36, but its weights are larger, and its transforms
/// pay only beside long sums. The batch has no say, so that an image has the same result in any batch.
bool suits_winograd(const Convolution& problem) {
  const auto is_plain = [](const ConvAxis& axis) {
    return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.out >= 4;
  };
  const auto suits = [](int64_t channels) { return channels >= 32 && channels % floats_per_line == 0; };
  return is_plain(problem.rows) && is_plain(problem.columns) && suits(problem.input.shape[1]) &&
         suits(problem.output.shape[1]) && tiles_in_image(problem) >= 24;
}

class PackedConvolution {
 public:
  PackedConvolution(const Convolution& problem, const simd::Destination& to) : problem_(problem), to_(to) {}

  /// For `count` images from `first` on.
  void by_product(const float* strips, int64_t first, int64_t count) const {
    const simd::FilteredImages images = images_from(first);
    const auto is_pointwise = [](const ConvAxis& axis) {
      return axis.kernel == 1 && axis.padding == 0 && axis.in == axis.out;
    };
    const RowsInMemory pixels{{images.data, channels_}, filters_};
    const auto patches = [&](int64_t row, int64_t column, Extent extent, float* room) {
      if (is_pointwise(rows_) && is_pointwise(columns_)) return pixels(row, column, extent, room);
      const int64_t pitch = round_up(extent.columns, floats_per_line) + floats_per_line;
      kernels_.gather(room, pitch, images, row, column, extent);
      return RowBlock{room, pitch};
    };
    multiply_packed(to_.from(first * pixels_, 0), count * pixels_, patches,
                    {strips, filters_, channels_ * rows_.kernel * columns_.kernel});
  }

  void depthwise(const float* strips) const {
    const std::vector<float> zeros(channels_);
    const int64_t reach = reach_of(columns_), work = columns_.out * channels_ * rows_.kernel * columns_.kernel;
    parallel_for(batch_ * rows_.out, items_per_task(2 * cheap_grain, work), [&](int64_t row, int64_t end) {
      auto* pixels = static_cast<const float**>(thread_workspace(Workspace::patches));
      for (; row < end; ++row) {
        const simd::FilteredImages image = images_from(row / rows_.out);
        for (int64_t tap = 0; tap < rows_.kernel; ++tap) {
          const int64_t y = rows_.source(row % rows_.out, tap);
          const float** line = pixels + tap * reach;
          std::fill_n(line, reach, zeros.data());
          if (y < 0 || y >= rows_.in) continue;
          for (int64_t x = 0, width = std::min(columns_.in, reach - columns_.padding); x < width; ++x) {
            line[columns_.padding + x] = image.data + (y * columns_.in + x) * channels_;
          }
        }
        const int64_t next = rows_.source(row % rows_.out, rows_.kernel - 1) + 1;
        const float* upcoming = next > 0 && next < rows_.in ? image.data + next * columns_.in * channels_ : nullptr;
        kernels_.depthwise(to_.from(row * columns_.out, 0), {rows_, columns_, pixels, reach, strips, upcoming});
      }
    });
  }

  /// The transforms turn an infinity into NaN. So an image with a sum that is not finite is done again the plain way.
  void by_winograd(const float* matrices) const {
    const int64_t tiles = tiles_in_image(problem_), height = divide_up(tiles, divide_up(tiles, most_tiles));
    const int64_t per_image = divide_up(tiles, height), blocks = batch_ * per_image;
    const int64_t width = round_up(divide_up(filters_, column_parts(blocks)), Strips::width());
    std::vector<std::atomic<bool>> is_spoilt(batch_);
    parallel_for(blocks * divide_up(filters_, width), 1, [&](int64_t task, int64_t /*end*/) {
      const int64_t image = task % blocks / per_image, first = task % per_image * height, left = task / blocks * width;
      const Extent extent{std::min(height, tiles - first), std::min(width, filters_ - left)};
      if (!multiply_tiles(matrices, image, first, left, extent)) is_spoilt[image] = true;
    });
    Ref<Storage> strips;
    for (int64_t image = 0; image < batch_; ++image) {
      if (!is_spoilt[image]) continue;
      if (!strips) strips = cpu_backend().pack(problem_.weight, Packing::strips);
      by_product(reinterpret_cast<const float*>(strips->data()), image, 1);
    }
  }

 private:
  /// A task of Winograd's method has at most this many tiles, and keeps their products for this many filters at once.
  static constexpr int64_t most_tiles = 54, filters_at_once = 64;
  static_assert(simd::winograd_products * (most_tiles + 1) * filters_at_once * sizeof(float) <=
                simd::gemm_workspace_bytes);

  simd::FilteredImages images_from(int64_t image) const {
    const auto* data = static_cast<const float*>(problem_.input.data);
    return {data + image * rows_.in * columns_.in * channels_, channels_, rows_, columns_};
  }

  /// Computes an `extent` of one image's tiles and filters. False if a sum is not finite.
  bool multiply_tiles(const float* matrices, int64_t image, int64_t first, int64_t left, Extent extent) const {
    // An odd number of lines between rows, and between matrices, spreads them over the sets of the cache.
    const auto padded = [](int64_t count) { return count | floats_per_line; };
    const int64_t pitch = padded(channels_), matrix_pitch = padded(extent.rows * pitch);
    const Temporary memory({simd::winograd_products, matrix_pitch}, float32);
    const simd::WinogradTiles inputs{first, extent.rows, memory.data<float>(), pitch, matrix_pitch};
    kernels_.transform_input(inputs, images_from(image));

    const simd::WinogradTiles products{first, extent.rows, static_cast<float*>(thread_workspace(Workspace::patches)),
                                       filters_at_once, padded(extent.rows * filters_at_once)};
    const Strips weight{matrices, filters_, channels_};
    const int64_t step = kernels_.depth_step(channels_), end = left + extent.columns, size = weight.size();
    bool is_finite = true;
    for (int64_t column = left; column < end; column += filters_at_once) {
      const int64_t columns = std::min(filters_at_once, end - column);
      for (int64_t index = 0; index < simd::winograd_products; ++index) {
        const float* next = index + 1 < simd::winograd_products
                                ? weight.at(column, 0) + (index + 1) * size
                                : weight.at(column + columns < end ? column + columns : left, 0);
        for (int64_t front = 0; front < channels_; front += step) {
          const float* strips = weight.at(column, front) + index * size;
          kernels_.multiply({products.matrices + index * products.matrix_pitch, products.pitch},
                            {.a = inputs.matrices + index * matrix_pitch + front,
                             .a_pitch = pitch,
                             .strips = strips,
                             .strip_pitch = weight.pitch(),
                             .next_strip = front + step < channels_ ? strips + step * Strips::width() : next,
                             .extent = {extent.rows, columns},
                             .depth = std::min(step, channels_ - front),
                             .adds = front > 0});
        }
      }
      is_finite &=
          kernels_.transform_output(to_.from(image * pixels_, column), products, {rows_.out, columns_.out}, columns);
    }
    return is_finite;
  }

  const Convolution& problem_;
  const simd::Destination to_;
  const simd::PackedKernels& kernels_ = table().packed;
  const ConvAxis &rows_ = problem_.rows, &columns_ = problem_.columns;
  const int64_t batch_ = problem_.input.shape[0], channels_ = problem_.input.shape[1];
  const int64_t filters_ = problem_.output.shape[1], pixels_ = rows_.out * columns_.out;
};

}  // namespace

Packing CpuBackend::packing_for(const Convolution& problem) {
  if (problem.pass != Convolution::Pass::forward || !problem.channels_last || problem.input.dtype != float32) {
    return Packing::none;
  }
  if (problem.groups != 1) return is_depthwise(problem) ? Packing::strips : Packing::none;
  return suits_winograd(problem) ? Packing::winograd : Packing::strips;
}

bool convolve_packed(const Convolution& problem) {
  const Packing packing = cpu_backend().packing_for(problem);
  if (packing == Packing::none) return false;
  const Ref<Storage> own = problem.packed_weight ? Ref<Storage>() : cpu_backend().pack(problem.weight, packing);
  const auto* weight = static_cast<const float*>(own ? own->data() : problem.packed_weight.data);

  const auto& [centre, scale, shift, residual, activation] = problem.epilogue;
  wait_for({}, {&centre, &scale, &shift, &residual});
  const auto floats = [](const View& view) { return static_cast<float*>(view.data); };
  simd::Destination to{floats(problem.output), problem.output.shape[1], floats(problem.bias)};
  const bool clamps = activation.kind == ConvActivation::Kind::clamp;
  const float low = clamps ? static_cast<float>(activation.low) : 0;
  const float high = clamps ? static_cast<float>(activation.high) : INFINITY;
  const bool takes_epilogue = high > 0 && (low < 0 || (low >= 0 && !std::signbit(low)));
  if (takes_epilogue) {
    to.centre = floats(centre);
    to.scale = floats(scale);
    to.shift = floats(shift);
    to.residual = floats(residual);
    to.clamps = activation.kind != ConvActivation::Kind::none;
    to.low = low;
    to.high = high;
  }

  const PackedConvolution convolution(problem, to);
  if (packing == Packing::winograd) {
    convolution.by_winograd(weight);
  } else if (problem.groups == 1) {
    convolution.by_product(weight, 0, problem.input.shape[0]);
  } else {
    convolution.depthwise(weight);
  }
  if (!takes_epilogue) apply_epilogue(problem, {});
  return true;
}

}  // namespace wick::detail::host
