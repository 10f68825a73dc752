// Convolutions of 16-bit floats on tensor cores, as products of pixels by filters.
//
// A step of the depth is one 128-byte line for each pixel and filter of the tile, copied straight from the arrays some
// steps ahead. The residual is copied in the same way, as if it were one more step, so the epilogue never waits for
// memory. A warp takes its filters in an order that leaves each thread with 8 neighbouring ones, so results go from
// registers to memory.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"
#include "kernels/cuda/conv_epilogue.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <class T, int Choice>
struct TensorConv {
  using Arguments = TensorConvArguments;
  static constexpr ConvTile tile = conv_tiles[Choice];
  static constexpr const char* name = "tensor_conv";
  static constexpr int max_threads = tile.threads(), min_blocks = tile.min_blocks;
  static constexpr uint32_t shared_limit = tile.shared_bytes();

#ifdef WICK_TENSOR_CORES
  using Vector = Bits<vector_bytes>;
  static constexpr uint32_t line_vectors = 8;
  static constexpr int pixels = tile.pixels, filters = tile.filters, stages = tile.stages;
  static constexpr int warps_across = tile.warps_across;
  static constexpr bool splits = tile.splits;
  static constexpr int norm_vectors = tile.norm_bytes() / vector_bytes;  ///< They come first in shared memory.
  static constexpr int lines_at_once = max_threads / line_vectors;
  static constexpr int bands = pixels / tile.warps_down / 16;  ///< Of 16 pixels, in a warp.
  static constexpr int groups = filters / warps_across / 32;   ///< Of 32 filters, in a warp.

  /// A thread has two pixels of each band, 8 apart. Of each group it has 4 pairs of filters, for both pixels in turn.
  using Sums = Pack<float, 4>[bands][groups][4];

  /// Where a block's work starts. The depth is in vectors.
  struct Corner {
    uint32_t pixel, filter, depth, steps;

    WICK_DEVICE explicit Corner(const Arguments& args) {
      const uint32_t down = args.filter_tiles.divide(block_x());
      pixel = down * pixels;
      filter = (block_x() - down * args.filter_tiles.value) * filters;
      depth = splits ? block_y() * args.steps_per_block * line_vectors : 0;
      steps = lesser(args.steps_per_block, (args.depth - depth + line_vectors - 1) / line_vectors);
    }
  };

  // A line's vectors are permuted by a key, which differs among the 8 lines that one matrix is loaded from.
  WICK_DEVICE static uint32_t pixel_key(uint32_t line) { return line % 8; }
  WICK_DEVICE static uint32_t filter_key(uint32_t line) { return line / 8 % 4 * 2 + line % 2; }

  /// Copies this thread's vector of every `lines_at_once`th line.
  class Copier {
   public:
    WICK_DEVICE Copier(const Arguments& args, const Corner& corner) : args_(args), corner_(corner) {
      const uint32_t first = corner.pixel + line_;
      if (args.is_pointwise) {
        WICK_UNROLL
        for (int i = 0; i < pixel_lines; ++i) windows_[i] = {(first + i * lines_at_once) * args.channels.value, 0, 0};
      } else {
        WICK_UNROLL
        for (int i = 0; i < pixel_lines; ++i) windows_[i] = window_of(first + i * lines_at_once);
      }
      WICK_UNROLL
      for (int i = 0; i < pixel_lines; ++i) {
        Place& window = windows_[i];
        if (first + i * lines_at_once >= args.pixels) window.y = nowhere;
        pin(window.offset), pin(window.y), pin(window.x);  // Or else they are computed anew at each step.
      }
    }

    WICK_DEVICE void aim(uint32_t step) {
      depth_ = corner_.depth + step * line_vectors + place_;
      const uint32_t tap = args_.channels.divide(depth_), tap_row = args_.kernel_width.divide(tap);
      const bool exists = depth_ < args_.depth;
      tap_.y = exists ? tap_row * args_.rows.dilation : nowhere;
      tap_.x = (tap - tap_row * args_.kernel_width.value) * args_.columns.dilation;
      tap_.offset = (tap_.y * args_.columns.in + tap_.x - tap) * args_.channels.value + depth_;
      filters_left_ = exists ? static_cast<int32_t>(args_.filters - corner_.filter - line_) : 0;
    }

    /// One of `parts` parts of the step.
    WICK_DEVICE void start(Vector* stage, int part = 0, int parts = 1) const {
      constexpr int count = (pixels + filters) / lines_at_once;
      WICK_UNROLL
      for (int i = part * count / parts; i < (part + 1) * count / parts; ++i) {
        Vector* line = stage + (line_ + i * lines_at_once) * line_vectors;
        if (i < pixel_lines) {
          start_copy(line + (place_ ^ pixel_key(line_)),
                     static_cast<const Vector*>(args_.image) + (windows_[i].offset + tap_.offset),
                     (windows_[i].y + tap_.y < args_.rows.in) & (windows_[i].x + tap_.x < args_.columns.in));
        } else {
          const int32_t ahead = (i - pixel_lines) * lines_at_once;
          start_copy(
              line + (place_ ^ filter_key(line_) ^ filter_key(ahead)),
              static_cast<const Vector*>(args_.weight) + ((corner_.filter + line_ + ahead) * args_.depth + depth_),
              ahead < filters_left_);
        }
      }
    }

   private:
    static constexpr int pixel_lines = pixels / lines_at_once;

    /// An element of the image lies at the sum of its window's place and its tap's. In the padding, these wrap around.
    struct Place {
      uint32_t offset, y, x;
    };

    WICK_DEVICE Place window_of(uint32_t pixel) const {
      const ShortAxis &rows = args_.rows, &columns = args_.columns;
      const uint32_t row = columns.out.divide(pixel), image = rows.out.divide(row);
      const uint32_t y = (row - image * rows.out.value) * rows.stride - rows.padding;
      const uint32_t x = (pixel - row * columns.out.value) * columns.stride - columns.padding;
      return {((image * rows.in + y) * columns.in + x) * args_.channels.value, y, x};
    }

    const Arguments& args_;
    const Corner& corner_;
    const uint32_t line_ = thread_index() / line_vectors % lines_at_once, place_ = thread_index() % line_vectors;
    Place windows_[pixel_lines], tap_ = {};
    uint32_t depth_ = 0;
    int32_t filters_left_ = 0;
  };

  WICK_DEVICE static uint32_t warp_pixel() { return thread_index() / warp_size / warps_across * bands * 16; }
  WICK_DEVICE static uint32_t warp_filter() { return thread_index() / warp_size % warps_across * groups * 32; }

  /// A warp's part of 16 of the depth.
  struct Factors {
    uint32_t a[bands][4], b[groups][8];
  };

  WICK_DEVICE static void load_factors(Factors& factors, const Vector* stage, uint32_t quarter) {
    const uint32_t lane = thread_index() % warp_size, key = lane % 8;
    const Vector* a = stage + (warp_pixel() + lane % 16) * line_vectors + ((2 * quarter + lane / 16) ^ key);
    const Vector* b = stage + (pixels + warp_filter() + key / 2 * 8 + lane / 16 * 2 + key % 2) * line_vectors +
                      ((2 * quarter + lane / 8 % 2) ^ key);
    WICK_UNROLL
    for (int i = 0; i < bands; ++i) load_matrices<false>(factors.a[i], a + i * 16 * line_vectors);
    WICK_UNROLL
    for (int i = 0; i < 2 * groups; ++i) {
      load_matrices<false>(factors.b[i / 2] + i % 2 * 4, b + (i / 2 * 32 + i % 2 * 4) * line_vectors);
    }
  }

  /// Multiplies the first `quarters` of a step. In the gaps between the products, it calls `between` with 0, 1 and 2.
  template <class Between>
  WICK_DEVICE static void take_step(Sums& sums, const Vector* stage, uint32_t quarters, Between between) {
    Factors factors[2];
    load_factors(factors[0], stage, 0);
    WICK_UNROLL
    for (uint32_t quarter = 0; quarter < 4; ++quarter) {
      if (quarter > 0 && quarter >= quarters) break;
      if (quarter < 3) load_factors(factors[(quarter + 1) % 2], stage, quarter + 1), between(quarter);
      const Factors& own = factors[quarter % 2];
      WICK_UNROLL
      for (int i = 0; i < bands * groups * 4; ++i) {
        const int band = i % bands, group = i / bands / 4, pair = i / bands % 4;
        warp_product<T>(sums[band][group][pair].at, own.a[band], own.b[group] + 2 * pair);
      }
    }
  }

  static constexpr int own_vectors = 2 * bands * groups;  ///< Of the result, in a thread.

  /// One of those vectors. Those of one group of filters are numbered consecutively.
  struct OwnVector {
    int group, band, half;
    uint32_t offset;  ///< In the result.
    bool exists;

    WICK_DEVICE OwnVector(const Arguments& args, const Corner& corner, int index)
        : group(index / 2 / bands), band(index / 2 % bands), half(index % 2) {
      const uint32_t pixel = corner.pixel + warp_pixel() + band * 16 + half * 8 + thread_index() % warp_size / 4;
      const uint32_t filter = corner.filter + own_filter(group);
      offset = pixel * args.filters + filter;
      exists = (pixel < args.pixels) & (filter < args.filters);
    }
  };

  /// The first of this thread's 8 filters of a group, counted within the tile.
  WICK_DEVICE static uint32_t own_filter(int group) { return warp_filter() + group * 32 + thread_index() % 4 * 8; }

  WICK_DEVICE static void start_sums(const Arguments& args, const Corner& corner, Sums& sums) {
    const auto* bias = static_cast<const T*>(args.epilogue.bias);
    WICK_UNROLL
    for (int group = 0; group < groups; ++group) {
      const uint32_t filter = corner.filter + own_filter(group);
      const auto start = load_if<8>((corner.depth == 0) & (bias != nullptr) & (filter < args.filters), bias + filter);
      WICK_UNROLL
      for (int i = 0; i < 16 * bands; ++i)
        sums[i / 16][group][i / 4 % 4].at[i % 4] = start.at[i / 4 % 4 * 2 + i % 2].widen();
    }
  }

  WICK_DEVICE static void start_norm_copy(const Arguments& args, const Corner& corner) {
    if (!args.epilogue.has_norm() || thread_index() >= norm_vectors) return;
    const uint32_t term = thread_index() / (filters / 4), filter = corner.filter + thread_index() % (filters / 4) * 4;
    start_copy(static_cast<Vector*>(dynamic_shared()) + thread_index(), args.epilogue.norm[term] + filter,
               filter < args.filters);
  }

  /// Each thread copies the vectors that it will add itself.
  WICK_DEVICE static void start_residual_copy(const Arguments& args, const Corner& corner, Vector* stage) {
    static_assert(own_vectors * max_threads <= (pixels + filters) * line_vectors);
    WICK_UNROLL
    for (int i = 0; i < own_vectors; ++i) {
      const OwnVector own(args, corner, i);
      start_copy(stage + i * max_threads + thread_index(), static_cast<const T*>(args.epilogue.residual) + own.offset,
                 own.exists);
    }
  }

  WICK_DEVICE static void write_results(const Arguments& args, const Corner& corner, const Sums& sums,
                                        const Vector* residuals) {
    NormNumbers<8> norm;
    WICK_UNROLL
    for (int i = 0; i < own_vectors; ++i) {
      const OwnVector own(args, corner, i);
      if (i % (2 * bands) == 0) {
        const float* numbers = static_cast<const float*>(dynamic_shared()) + own_filter(own.group);
        norm = {load<8>(numbers), load<8>(numbers + filters), load<8>(numbers + 2 * filters)};
      }
      Pack<float, 8> values;
      WICK_UNROLL
      for (int j = 0; j < 8; ++j) values.at[j] = sums[own.band][own.group][j / 2].at[own.half * 2 + j % 2];
      const auto residual = load_if<8>(args.epilogue.residual != nullptr,
                                       reinterpret_cast<const T*>(residuals + i * max_threads + thread_index()));
      const Pack<T, 8> results = finished(args.epilogue, values, norm, residual);
      if (own.exists) store(static_cast<T*>(args.out) + own.offset, results);
    }
  }

  /// True in the last block to finish, whose sums are then those of all.
  WICK_DEVICE static bool gather_sums(const Arguments& args, Sums& sums) {
    constexpr int count = bands * groups * 4, pitch = 4 * max_threads;
    float* parts = args.partials + block_x() * blocks_y() * count * pitch + 4 * thread_index();
    const auto own = [&](int i) -> Pack<float, 4>& { return sums[i / 4 / groups][i / 4 % groups][i % 4]; };
    WICK_UNROLL
    for (int i = 0; i < count; ++i) store(parts + (block_y() * count + i) * pitch, own(i)), own(i) = {};
    if (!is_last_block(args.counters + block_x(), blocks_y())) return false;
    constexpr int batch = 16 / count;  // Parts whose loads are in flight at once.
    WICK_NO_UNROLL
    for (uint32_t first = 0; first < blocks_y(); first += batch) {
      WICK_UNROLL
      for (int i = 0; i < batch * count; ++i) {
        const auto part = load_if<4>(first + i / count < blocks_y(), parts + (first * count + i) * pitch);
        WICK_UNROLL
        for (int j = 0; j < 4; ++j) own(i % count).at[j] += part.at[j];
      }
    }
    return true;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const auto stage = [](uint32_t index) {
      return static_cast<Vector*>(dynamic_shared()) + norm_vectors + index * (pixels + filters) * line_vectors;
    };
    const Corner corner(args);
    start_norm_copy(args, corner);
    Copier copier(args, corner);
    WICK_NO_UNROLL
    for (uint32_t step = 0; step < stages - 1; ++step) {
      if (step < corner.steps) copier.aim(step), copier.start(stage(step));
      end_copy_batch();
    }
    Sums sums;
    start_sums(args, corner, sums);
    uint32_t step = 0, current = 0, spare = stages - 1;
    WICK_NO_UNROLL
    for (; step + stages - 1 < corner.steps; ++step) {
      copier.aim(step + stages - 1);
      wait_for_copies<stages - 2>();
      barrier();
      take_step(sums, stage(current), 4, [&](int part) { copier.start(stage(spare), part, 3); });
      end_copy_batch();
      spare = current;
      current = current == stages - 1 ? 0 : current + 1;
    }
    // Every step is on its way now, so the spare stage is free once all warps have multiplied it.
    if (args.epilogue.residual != nullptr) {
      barrier();
      start_residual_copy(args, corner, stage(spare));
    }
    WICK_NO_UNROLL
    for (; step < corner.steps; ++step) {
      wait_for_copies<stages - 2>();
      barrier();
      take_step(sums, stage(current), (args.depth - corner.depth - step * line_vectors + 1) / 2, [](int) {});
      end_copy_batch();
      current = current == stages - 1 ? 0 : current + 1;
    }
    wait_for_copies<0>();
    if constexpr (splits) {
      if (blocks_y() > 1 && !gather_sums(args, sums)) return;
    }
    write_results(args, corner, sums, stage(spare));
  }
#else
  WICK_DEVICE static void run(const Arguments&) {}
#endif
};

/// A thread writes one vector.
struct GatherRuns {
  using Arguments = RunsArguments;
  static constexpr const char* name = "gather_runs";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    uint32_t vector = block_x() * max_threads + thread_index();
    const bool is_second = vector >= args.arrays[0].vectors;
    const Runs& runs = args.arrays[is_second ? 1 : 0];
    if (is_second) vector -= args.arrays[0].vectors;
    if (vector >= runs.vectors) return;
    const uint32_t run = runs.vectors_per_run.divide(vector), line = runs.runs_per_line.divide(run);
    const uint32_t within = (vector - run * runs.vectors_per_run.value) * 8;
    const uint32_t start = (run - line * runs.runs_per_line.value) * runs.step - runs.overhang + within;
    const uint16_t* from =
        static_cast<const uint16_t*>(runs.in) + static_cast<int32_t>(line * runs.line_length + start);
    Pack<uint16_t, 8> elements;
    WICK_UNROLL
    for (uint32_t i = 0; i < 8; ++i) {
      elements.at[i] = ((within + i < runs.length) & (start + i < runs.line_length)) ? from[i] : 0;
    }
    store(static_cast<uint16_t*>(runs.out) + uint64_t{vector} * 8, elements);
  }
};

template <class T, int Choice = std::extent_v<decltype(conv_tiles)> - 1>
const Kernel& lookup(int tile) {
  if constexpr (Choice > 0) {
    if (tile < Choice) return lookup<T, Choice - 1>(tile);
  }
  return kernel<TensorConv<T, Choice>>();
}

}  // namespace

const Kernel& tensor_conv_kernel(DType dtype, int tile) {
  return dtype == float16 ? lookup<Float16>(tile) : lookup<BFloat16>(tile);
}

const Kernel& runs_kernel() { return kernel<GatherRuns>(); }

}  // namespace wick::kernels::WICK_TARGET
