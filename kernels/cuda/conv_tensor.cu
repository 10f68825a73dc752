// Convolutions of 16-bit floats on tensor cores, as products of pixels by filters.
//
// A step of the depth is one 128-byte line for each pixel and filter of the tile, copied straight from the arrays some
// steps ahead. The sums start from the bias and the residual, whose loads so overlap the first copies. A warp takes its
// filters in an order that leaves each thread with 8 neighbouring ones, so results go from registers to memory.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/conv.cuh"
#include "kernels/cuda/tensor_cores.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <class T, int Choice>
struct TensorConv {
  using Arguments = TensorConvArguments;
  static constexpr ConvTile tile = conv_tiles[Choice];
  static constexpr const char* name = "tensor_conv";
  static constexpr int max_threads = tile.threads(), min_blocks = tile.min_blocks;
  static constexpr uint32_t shared_limit = tile.stages * tile.stage_bytes();

#ifdef WICK_TENSOR_CORES
  using Vector = Bits<vector_bytes>;
  static constexpr uint32_t line_vectors = 8;
  static constexpr int pixels = tile.pixels, filters = tile.filters, stages = tile.stages;
  static constexpr int warps_across = tile.warps_across;
  static constexpr bool splits = tile.splits;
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
      WICK_UNROLL
      for (int i = 0; i < pixel_lines; ++i) {
        const uint32_t pixel = corner.pixel + line_ + i * lines_at_once;
        const uint32_t row = args.columns.out.divide(pixel), image = args.rows.out.divide(row);
        const uint32_t y = (row - image * args.rows.out.value) * args.rows.stride - args.rows.padding;
        const uint32_t x = (pixel - row * args.columns.out.value) * args.columns.stride - args.columns.padding;
        Place& window = windows_[i];
        window = {((image * args.rows.in + y) * args.columns.in + x) * args.channels.value,
                  pixel < args.pixels ? y : nowhere, x};
        pin(window.offset), pin(window.y), pin(window.x);  // Or else they are computed anew at each step.
      }
    }

    /// A step past the last is all zeros.
    WICK_DEVICE void aim(uint32_t step) {
      depth_ = corner_.depth + step * line_vectors + place_;
      const uint32_t tap = args_.channels.divide(depth_), tap_row = args_.kernel_width.divide(tap);
      const bool exists = (depth_ < args_.depth) & (step < corner_.steps);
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

  /// Multiplies one step, and starts the copies of a later one in the gaps between the products.
  WICK_DEVICE static void take_step(Sums& sums, const Vector* stage, const Copier& copier, Vector* spare) {
    Factors factors[2];
    load_factors(factors[0], stage, 0);
    WICK_UNROLL
    for (int quarter = 0; quarter < 4; ++quarter) {
      if (quarter < 3) load_factors(factors[(quarter + 1) % 2], stage, quarter + 1);
      if (quarter < 3) copier.start(spare, quarter, 3);
      const Factors& own = factors[quarter % 2];
      WICK_UNROLL
      for (int i = 0; i < bands * groups * 4; ++i) {
        const int band = i % bands, group = i / bands / 4, pair = i / bands % 4;
        warp_product<T>(sums[band][group][pair].at, own.a[band], own.b[group] + 2 * pair);
      }
    }
  }

  /// Calls `visit(sum, filter, offset, exists)` for each of this thread's vectors of the result. `sum(i)` is element i.
  template <class Visit>
  WICK_DEVICE static void for_each_vector(const Arguments& args, const Corner& corner, Sums& sums, Visit visit) {
    const uint32_t lane = thread_index() % warp_size;
    WICK_UNROLL
    for (int i = 0; i < 2 * bands * groups; ++i) {
      const int group = i % groups, half = i / groups % 2, band = i / groups / 2;
      const uint32_t pixel = corner.pixel + warp_pixel() + band * 16 + half * 8 + lane / 4;
      const uint32_t filter = corner.filter + warp_filter() + group * 32 + lane % 4 * 8;
      visit([&](int j) -> float& { return sums[band][group][j / 2].at[half * 2 + j % 2]; }, filter,
            pixel* args.filters + filter, (pixel < args.pixels) & (filter < args.filters));
    }
  }

  WICK_DEVICE static void start_sums(const Arguments& args, const Corner& corner, Sums& sums) {
    const auto *bias = static_cast<const T*>(args.epilogue.bias),
               *residual = static_cast<const T*>(args.epilogue.residual);
    const bool is_first = corner.depth == 0;
    for_each_vector(args, corner, sums, [&](auto sum, uint32_t filter, uint32_t offset, bool exists) {
      const auto shift = load_if<8>(is_first & (bias != nullptr) & (filter < args.filters), bias + filter);
      const auto rest = load_if<8>(is_first & (residual != nullptr) & exists, residual + offset);
      WICK_UNROLL
      for (int j = 0; j < 8; ++j) sum(j) = shift.at[j].widen() + rest.at[j].widen();
    });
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
      return static_cast<Vector*>(dynamic_shared()) + index * (pixels + filters) * line_vectors;
    };
    const Corner corner(args);
    Copier copier(args, corner);
    WICK_NO_UNROLL
    for (uint32_t step = 0; step < stages - 1; ++step) {
      if (step < corner.steps) copier.aim(step), copier.start(stage(step));
      end_copy_batch();
    }
    Sums sums;
    start_sums(args, corner, sums);
    WICK_NO_UNROLL
    for (uint32_t step = 0, current = 0, spare = stages - 1; step < corner.steps; ++step) {
      copier.aim(step + stages - 1);
      wait_for_copies<stages - 2>();
      barrier();
      take_step(sums, stage(current), copier, stage(spare));
      end_copy_batch();
      spare = current;
      current = current == stages - 1 ? 0 : current + 1;
    }
    wait_for_copies<0>();
    if constexpr (splits) {
      if (blocks_y() > 1 && !gather_sums(args, sums)) return;
    }
    const float least = args.epilogue.relu ? 0 : -INFINITY;
    for_each_vector(args, corner, sums, [&](auto sum, uint32_t, uint32_t offset, bool exists) {
      const auto bounded = [&](int j) { return sum(j) < least ? least : sum(j); };
      Pack<uint32_t, 4> pairs;
      WICK_UNROLL
      for (int j = 0; j < 4; ++j) pairs.at[j] = rounded_pair<T>(bounded(2 * j), bounded(2 * j + 1));
      if (exists) store(reinterpret_cast<uint32_t*>(static_cast<T*>(args.out) + offset), pairs);
    });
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

template <class T>
const Kernel& lookup(int tile) {
  return tile == 0 ? kernel<TensorConv<T, 0>>() : tile == 1 ? kernel<TensorConv<T, 1>>() : kernel<TensorConv<T, 2>>();
}

}  // namespace

const Kernel& tensor_conv_kernel(DType dtype, int tile) {
  return dtype == float16 ? lookup<Float16>(tile) : lookup<BFloat16>(tile);
}

const Kernel& runs_kernel() { return kernel<GatherRuns>(); }

}  // namespace wick::kernels::WICK_TARGET
