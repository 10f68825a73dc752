// Convolutions as products with the matrix of an image's patches, which is made a cache-sized block at a time.

#include "kernels/cpu/conv.h"

#include "src/backend/problems/conv.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/grouped_conv.h"
#include "src/cpu/packed_conv.h"
#include "src/cpu/product.h"

namespace wick::detail::host {
namespace {

constexpr Extent largest_block{320, 256};
static_assert(largest_block.rows * largest_block.columns * sizeof(double) <= simd::gemm_workspace_bytes);

/// The three passes, over contiguous arrays in their compute type. An "image" is one group of one entry of the batch.
class Passes {
 public:
  Passes(const Convolution& problem, void* input, void* weight, void* output, void* bias)
      : problem_(problem), input_(input), weight_(weight), output_(output), bias_(bias) {}

  void forward() const {
    share(images_ * blocks_across_, [&](int64_t task, int threads) {
      const int64_t image = task / blocks_across_, column = task % blocks_across_ * block_.columns;
      const Matrix out = output_of(image).from(0, column);
      for (int64_t row = 0; row < depth_; row += block_.rows) {
        const simd::Patches patches = block_at(row, column, depth_);
        const Matrix start = row == 0 ? bias_of(image, filters_) : out, weights = weight_of(image).from(0, row);
        const auto [depth, pixels] = patches.extent;
        Product{out, start, weights, unfolded(patches, image), filters_, pixels, depth, threads}.run();
      }
    });
  }

  /// A task has whole channels, so that it alone adds to them.
  void input_gradient() const {
    const int64_t step = items_per_task(largest_block.rows, taps_), steps = divide_up(channels_, step);
    share(images_ * steps, [&](int64_t task, int threads) {
      const int64_t image = task / steps, first = task % steps * step, end = std::min(channels_, first + step);
      const Matrix target = input_of(image), weights = weight_of(image).transposed();
      table().copy.move[dtype_](target.from(first, 0), bias_of(image, channels_).from(first, 0),
                                {end - first, target.row_stride});
      for (int64_t row = first * taps_; row < end * taps_; row += largest_block.rows) {
        for (int64_t column = 0; column < pixels_; column += block_.columns) {
          simd::Patches patches = block_at(row, column, end * taps_);
          patches.extent.rows = std::min(largest_block.rows, end * taps_ - row);
          const Matrix out{patches.matrix, dtype_}, gradient = output_of(image).from(0, column);
          const auto [rows, pixels] = patches.extent;
          Product{out, Matrix::zeros(dtype_), weights.from(row, 0), gradient, rows, pixels, filters_, threads}.run();
          table().conv.fold[dtype_](patches, target.data);
        }
      }
    });
  }

  /// Computed as a transpose, which packs the smaller factor. The sum over the pixels is cut into parts by size alone.
  void weight_gradient(const View& result) const {
    constexpr int64_t enough_tasks = 32;
    const int64_t groups = problem_.groups, bands = divide_up(depth_, block_.rows);
    const int64_t terms = images_ / groups * blocks_across_;
    const int64_t per_part = std::min<int64_t>(divide_up(terms, divide_up(enough_tasks, groups * bands)), longest_sum);
    const int64_t parts = divide_up(terms, per_part);
    const Temporary partials({parts, groups, depth_, filters_}, dtype_);
    share(parts * groups * bands, [&](int64_t task, int threads) {
      const int64_t row = task % bands * block_.rows, group = task / bands % groups;
      const int64_t first = task / bands / groups * per_part;
      const Matrix out = Matrix{{partials.view().data, filters_, 1}, dtype_}.from(task / bands * depth_ + row, 0);
      for (int64_t term = first; term < std::min(terms, first + per_part); ++term) {
        const int64_t image = term / blocks_across_ * groups + group, column = term % blocks_across_ * block_.columns;
        const simd::Patches patches = block_at(row, column, depth_);
        const Matrix start = term == first ? Matrix::zeros(dtype_) : out, gradient = output_of(image).from(0, column);
        const auto [rows, pixels] = patches.extent;
        Product{out, start, unfolded(patches, image), gradient.transposed(), rows, filters_, pixels, threads}.run();
      }
    });
    const Temporary total = parts > 1 ? Temporary({1, groups, depth_, filters_}, dtype_) : partials;
    if (parts > 1) cpu_backend().reduce(ReduceOp::sum, total.view(), partials.view());
    const auto as_groups = [&](const View& array, int64_t filter_stride, int64_t depth_stride) {
      const Shape strides{filters_ * depth_, filter_stride, depth_stride};
      return View{array.data, array.storage, dtype_, {groups, filters_, depth_}, strides};
    };
    cpu_backend().copy(as_groups(result, depth_, 1), as_groups(total.view(), 1, filters_));
  }

 private:
  /// The most blocks that are added up one after another, which bounds the rounding error.
  static constexpr int64_t longest_sum = 1024;

  /// Threads share out the tasks, or else, if there are too few, each product within them.
  void share(int64_t tasks, FunctionRef<void(int64_t task, int threads)> body) const {
    const int threads = get_num_threads();
    const int64_t per_task = images_ * pixels_ / tasks + 1;
    const bool shares_tasks = 3 * tasks > threads;
    const int64_t grain = items_per_task(product_grain / per_task, depth_ * (filters_ + 8));
    parallel_for(tasks, shares_tasks ? grain : tasks, [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) body(task, shares_tasks ? 1 : threads);
    });
  }

  Matrix entry(void* array, int64_t index, int64_t rows, int64_t columns) const {
    return Matrix{{array, columns, 1}, dtype_}.from(index * rows, 0);
  }
  Matrix input_of(int64_t image) const { return entry(input_, image, channels_, rows_.in * columns_.in); }
  Matrix weight_of(int64_t image) const { return entry(weight_, image % problem_.groups, filters_, depth_); }
  Matrix output_of(int64_t image) const { return entry(output_, image, filters_, pixels_); }
  Matrix bias_of(int64_t image, int64_t channels) const {
    if (bias_ == nullptr) return Matrix::zeros(dtype_);
    return Matrix{{bias_, 1, 0}, dtype_}.from(image % problem_.groups * channels, 0);
  }

  simd::Patches block_at(int64_t row, int64_t column, int64_t end_row) const {
    const Extent extent{std::min(block_.rows, end_row - row), std::min(block_.columns, pixels_ - column)};
    const Plane matrix{thread_workspace(Workspace::patches), round_up(extent.columns, 16), 1};
    return {matrix, row, column, extent, rows_, columns_};
  }

  Matrix unfolded(const simd::Patches& patches, int64_t image) const {
    const bool is_pointwise = taps_ == 1 && rows_.stride * columns_.stride == 1 &&
                              rows_.padding + columns_.padding == 0 && rows_.in == rows_.out &&
                              columns_.in == columns_.out;
    if (is_pointwise) return input_of(image).from(patches.first_row, patches.first_column);
    table().conv.unfold[dtype_](patches, input_of(image).data);
    return {patches.matrix, dtype_};
  }

  const Convolution& problem_;
  void *input_, *weight_, *output_, *bias_;
  const ConvAxis &rows_ = problem_.rows, &columns_ = problem_.columns;
  const DType dtype_ = compute_dtype(problem_.input.dtype);
  const int64_t images_ = problem_.input.shape[0] * problem_.groups;
  const int64_t channels_ = problem_.weight.shape[1], filters_ = problem_.weight.shape[0] / problem_.groups;
  const int64_t taps_ = rows_.kernel * columns_.kernel;
  const int64_t depth_ = channels_ * taps_, pixels_ = rows_.out * columns_.out;
  const Extent block_{divide_up(depth_, divide_up(depth_, largest_block.rows)), largest_block.columns};
  const int64_t blocks_across_ = divide_up(pixels_, block_.columns);
};

void convolve_by_products(const Convolution& problem) {
  const auto planar = [&](const View& view) {
    return Widened(view, &view == &problem.result() ? Access::write : Access::read, Widened::Layout::contiguous);
  };
  const Widened input = planar(problem.input), weight = planar(problem.weight), output = planar(problem.output);
  const Widened bias = planar(problem.bias);
  const Passes passes(problem, input.data(), weight.data(), output.data(), bias.data());
  switch (problem.pass) {
    case Convolution::Pass::forward:
      passes.forward();
      return output.write_back();
    case Convolution::Pass::input_gradient:
      passes.input_gradient();
      return input.write_back();
    case Convolution::Pass::weight_gradient:
      passes.weight_gradient(weight.view());
      return weight.write_back();
  }
}

}  // namespace

void CpuBackend::convolve(const Convolution& problem) {
  wait_for(problem.result(), {&problem.input, &problem.weight, &problem.output, &problem.bias});
  if (convolve_packed(problem)) return;
  if (!convolve_small_groups(problem)) convolve_by_products(problem);
  if (problem.pass == Convolution::Pass::forward) apply_epilogue(problem, {});
}

}  // namespace wick::detail::host
