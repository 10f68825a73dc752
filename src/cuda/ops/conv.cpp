// Convolutions: in one kernel of wick's own where that is quickest, or on cuDNN, or else as products with the patches
// of a bounded number of output pixels at a time.

#include "kernels/cuda/conv.h"

#include <cmath>

#include <wick/numerics.h>

#include "kernels/ops.h"
#include "src/backend/problems/conv.h"
#include "src/backend/view.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/ops/conv_plans.h"
#include "src/cuda/ops/implicit_conv.h"
#include "src/cuda/vendor/dnn.h"

namespace wick::detail {
namespace {

using Divisor64 = kernels::Divisor<uint64_t>;
using ConvPass = Convolution::Pass;

/// In elements: enough for a product to fill the GPU.
constexpr int64_t chunk_limit = 1 << 25;

void add_to(const View& target, const View& term) {
  const Input inputs[] = {{target}, {term}};
  cuda_backend().map(kernels::map_op<kernels::Add>, target, inputs);
}

/// Before Ampere, a product of 16-bit floats may be unsupported or slow.
DType factor_dtype(const View& array) {
  const bool is_kept = element_size(array.dtype) > 2 || Launch(array.device()).limits().capability >= 80;
  return is_kept ? array.dtype : float32;
}

/// Works on channels-last arrays, and so on stand-ins for any others. A gradient is a sum over several products, and is
/// therefore kept in float32 or wider.
class PatchProducts {
 public:
  explicit PatchProducts(const Convolution& problem) : problem_(problem) {}

  void run() {
    const int64_t pixels = output_.numel() / output_.shape[1];
    const int64_t most = std::min(chunk_limit, index_limit.load(std::memory_order_relaxed));
    const int64_t step = std::clamp<int64_t>(most / (groups_ * std::max(depth_, filters_)), 1, pixels);
    const ConvPass pass = problem_.pass;
    const View& result = pass == ConvPass::forward ? output_ : pass == ConvPass::input_gradient ? input_ : weight_;
    const View patch_area =
        temporary(groups_ * (step + extra_rows_) * depth_, pass == ConvPass::input_gradient ? result_dtype_ : dtype_);
    // What a product cannot write in place: the outputs of several groups, or a further term of a sum.
    const View spare = pass == ConvPass::forward ? (groups_ > 1 ? temporary(groups_ * step * filters_, dtype_) : View{})
                       : pass == ConvPass::weight_gradient && step < pixels ? temporary(weight_.numel(), result_dtype_)
                                                                            : View{};
    const View weights = packed(weight_, filters_, depth_);
    if (pass == ConvPass::input_gradient) backend_.fill(input_, 0);

    for (int64_t first = 0; first < pixels; first += step) {
      const int64_t count = std::min(step, pixels - first);
      const View patches = packed(patch_area, count + extra_rows_, depth_),
                 outputs = outputs_of(first, count + extra_rows_);
      if (extra_rows_ > 0 && pass == ConvPass::weight_gradient) {
        for (const View* factor : {&patches, &outputs}) backend_.fill(narrowed(*factor, 1, count, extra_rows_), 0);
      }
      if (pass == ConvPass::input_gradient) backend_.gemm({patches, outputs, weights});
      move_patches(packed(patch_area, count, depth_), first, count);
      if (pass == ConvPass::forward) {
        const View product = packed(spare ? spare : outputs, count + extra_rows_, filters_);
        backend_.gemm({product, patches, transposed(weights)});
        if (spare) backend_.copy(outputs, product);
      } else if (pass == ConvPass::weight_gradient) {
        const View product = first == 0 ? weights : packed(spare, filters_, depth_);
        backend_.gemm({product, transposed(outputs), patches});
        if (first > 0) add_to(weights, product);
      }
    }
    if (result.data != problem_.result().data) backend_.copy(problem_.result(), result);
  }

 private:
  View temporary(int64_t count, DType dtype) {
    const Shape shape{count};
    Storage* storage = held_.push_back(backend_.allocate(device_, count * element_size(dtype), {shape, dtype})).get();
    return {storage->data(), storage, dtype, shape, {1}};
  }

  /// cuBLASLt takes over a millisecond to plan a 16-bit product of a new size. So where the products are of stand-ins
  /// anyway, they get rows to spare, which leaves only four sizes to each doubling of the pixels.
  int64_t rows_to_spare() const {
    const int64_t channels = problem_.output.shape[1], pixels = problem_.output.numel() / channels;
    const int64_t widest = std::max(channels, problem_.weight.numel() / channels);
    const bool is_one_piece = pixels * widest <= std::min(chunk_limit, index_limit.load(std::memory_order_relaxed));
    if (element_size(dtype_) != 2 || problem_.channels_last || problem_.groups != 1 || !is_one_piece) return 0;
    const int64_t unit = std::max<int64_t>(power_above(pixels) / 8, 1);
    return divide_up(pixels, unit) * unit - pixels;
  }

  View staged(const View& array) {
    const DType dtype = &array == &problem_.result() ? result_dtype_ : dtype_;
    if (problem_.channels_last && array.dtype == dtype) return array;
    View stand_in = temporary(array.numel() + (&array == &problem_.output ? extra_rows_ * array.shape[1] : 0), dtype);
    stand_in.shape = array.shape;
    stand_in.strides = image_strides(array.shape, /*channels_last=*/true);
    if (&array != &problem_.result()) backend_.copy(stand_in, array);
    return stand_in;
  }

  /// The start of `area` as a contiguous matrix for each group.
  View packed(const View& area, int64_t rows, int64_t columns) const {
    return {area.data, area.storage, area.dtype, {groups_, rows, columns}, {rows * columns, columns, 1}};
  }

  View outputs_of(int64_t first, int64_t count) const {
    void* data = static_cast<std::byte*>(output_.data) + first * groups_ * filters_ * element_size(dtype_);
    return {data, output_.storage, dtype_, {groups_, count, filters_}, {filters_, groups_ * filters_, 1}};
  }

  /// Bounds the input pixels, counted through the batch, that the output pixels from `first` to `last` read.
  std::pair<int64_t, int64_t> reach(int64_t first, int64_t last) const {
    const ConvAxis &rows = problem_.rows, &columns = problem_.columns;
    const bool is_one_line = first / columns.out == last / columns.out;
    const auto read_by = [&](int64_t pixel, bool last_tap) {
      const auto along = [last_tap](const ConvAxis& axis, int64_t output) {
        return std::clamp<int64_t>(axis.source(output, last_tap ? axis.kernel - 1 : 0), 0, axis.in - 1);
      };
      const int64_t line = pixel / columns.out, edge = last_tap ? columns.in - 1 : 0;
      return (line / rows.out * rows.in + along(rows, line % rows.out)) * columns.in +
             (is_one_line ? along(columns, pixel % columns.out) : edge);
    };
    return {read_by(first, false), read_by(last, true) + 1};
  }

  /// Folds the patches into the input's gradient, or else unfolds the input into them.
  void move_patches(const View& patches, int64_t first, int64_t count) const {
    const bool folds = problem_.pass == ConvPass::input_gradient;
    const ConvAxis &rows = problem_.rows, &columns = problem_.columns;
    const auto [begin, end] = reach(first, first + count - 1);
    // Unfolding only moves bytes, and so takes as many channels at once as it can.
    const int64_t element_bytes = element_size(input_.dtype);
    const int64_t item_bytes =
        alignment_of(address_of(input_.data) | weight_.shape[1] * element_bytes, kernels::vector_bytes);
    const int64_t item_length = folds ? 1 : item_bytes / element_bytes;
    const int64_t threads = folds ? (end - begin) * input_.shape[1] : patches.numel() / item_length;
    const kernels::PatchArguments arguments{.patches = patches.data,
                                            .image = input_.data,
                                            .first_element = static_cast<uint64_t>(begin * input_.shape[1]),
                                            .count = static_cast<uint64_t>(threads),
                                            .first_pixel = static_cast<uint64_t>(first),
                                            .rows = rows,
                                            .columns = columns,
                                            .pixels = Divisor64::of(count),
                                            .groups = Divisor64::of(groups_),
                                            .channels = Divisor64::of(weight_.shape[1] / item_length),
                                            .kernel_height = Divisor64::of(rows.kernel),
                                            .kernel_width = Divisor64::of(columns.kernel),
                                            .row_stride = Divisor64::of(rows.stride),
                                            .column_stride = Divisor64::of(columns.stride),
                                            .height = Divisor64::of(folds ? rows.in : rows.out),
                                            .width = Divisor64::of(folds ? columns.in : columns.out)};
    Launch launch(device_);
    launch.writes(folds ? input_ : patches);
    launch.reads(folds ? patches : input_);
    const kernels::ConvKernels& lookups = launch.kernels().conv();
    launch.run(folds ? lookups.fold(input_.dtype) : lookups.unfold(item_bytes), grid_for(threads), arguments);
  }

  const Convolution& problem_;
  Backend& backend_ = cuda_backend();
  const Device device_ = problem_.input.device();
  const DType dtype_ = factor_dtype(problem_.input);
  const DType result_dtype_ = problem_.pass == ConvPass::forward || dtype_ == float64 ? dtype_ : float32;
  const int64_t extra_rows_ = rows_to_spare();
  InlineVector<Ref<Storage>, 6> held_;
  const View input_ = staged(problem_.input), weight_ = staged(problem_.weight), output_ = staged(problem_.output);
  const int64_t groups_ = problem_.groups, filters_ = weight_.shape[0] / groups_;
  const int64_t depth_ = weight_.numel() / weight_.shape[0];
};

bool run_on_dnn(const Convolution& problem) {
  Launch launch(problem.input.device());
  if (!dnn_is_allowed || !launch.driver().has_vendor_libraries()) return false;
  name_operands(launch, problem);
  return dnn_convolve(launch, problem);
}

bool is_sequence(const Convolution& problem) {
  return problem.rows.in == 1 && problem.rows.out == 1 && problem.columns.in > 1;
}

/// cuDNN takes a millisecond or two to plan each new shape, and sequences tend to have a new length at every step. So
/// it gets a sequence only if the patch products would take a good part of that time. The choice must not depend on
/// which shapes came before, or results would not repeat.
bool is_worth_planning(const Convolution& problem) {
  if (!is_sequence(problem)) return true;
  const double products = multiplications(problem);
  const double patch_elements =
      products * static_cast<double>(problem.groups) / static_cast<double>(problem.output.shape[1]);
  return patch_elements > chunk_limit || products > (element_size(problem.input.dtype) == 2 ? 0x1p35 : 0x1p33);
}

/// How many multiplications wick's Winograd kernel may take from cuDNN. It takes any forward pass in full precision
/// that turns many channels into a few, as the stacked slices of a `conv3d` make it do. cuDNN is slow at those.
double most_for_winograd(const Convolution& problem) {
  if (is_tf32_allowed()) return 0x1p30;
  const int64_t filters = problem.weight.shape[0], channels = problem.weight.shape[1];
  return problem.pass == ConvPass::forward && filters <= 64 && channels >= 3 * filters ? HUGE_VAL : 0x1p32;
}

/// Runs the problems for which wick's kernels are the better choice. cuDNN multiplies faster, but it is slow to open
/// and to plan, and leaves the epilogue to a pass of its own.
bool run_if_better_than_dnn(const Convolution& problem) {
  const int64_t depth = depth_of(problem);
  const double products = multiplications(problem);
  if (problem.groups > 1) {
    const int64_t members = problem.weight.shape[1];
    const double most = members == 1 ? HUGE_VAL : is_sequence(problem) ? 0x1p32 : 0x1p27;
    return members <= 32 && convolve_in_groups(problem, most);
  }
  const bool fusion_pays =
      (problem.bias || problem.is_inference) && (depth <= 1024 || products <= (problem.is_inference ? 0x1p34 : 0x1p31));
  return (fusion_pays && convolve_on_tensor_cores(problem)) ||
         convolve_by_winograd(problem, most_for_winograd(problem)) || convolve_directly(problem, 0x1p30);
}

}  // namespace

void CudaBackend::convolve(const Convolution& problem) {
  if (!kernels_can_apply_epilogue(problem)) {
    Convolution bare = problem;
    bare.epilogue = {};
    convolve(bare);
    return apply_epilogue(problem, {});
  }
  if (own_convolutions_come_first && run_if_better_than_dnn(problem)) return;
  if (own_convolutions_come_first && !is_worth_planning(problem)) {
    PatchProducts(problem).run();
  } else if (!run_on_dnn(problem)) {
    const bool has_narrow_groups = problem.weight.shape[1] < 16;  // Their products would leave most of a tile empty.
    if ((has_narrow_groups && convolve_in_groups(problem, HUGE_VAL)) || convolve_on_tensor_cores(problem) ||
        convolve_by_winograd(problem, HUGE_VAL) || convolve_directly(problem, HUGE_VAL)) {
      return;
    }
    PatchProducts(problem).run();
  }
  apply_epilogue(problem, problem.bias);
}

}  // namespace wick::detail
