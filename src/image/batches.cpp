// How an `ImageFolder` makes a whole batch on a GPU.

#include <wick/create.h>
#include <wick/fusion.h>
#include <wick/image.h>
#include <wick/ops/arrange.h>

#include "src/cuda/ops/for_components.h"
#include "src/image/on_gpu.h"

namespace wick {

/// For each sample, a hash of its file as it was when it was last found flawless. So from a loader's second epoch on,
/// the CPU does little more than read the files.
struct detail::FlawlessFiles {
  std::vector<std::atomic<size_t>> hashes;
};

namespace {

/// A batch is decoded in groups of about this many pixels, which is 90 images of 500 x 375. So the memory that it takes
/// on the way does not grow with its size, even if it is one of large photos.
constexpr int64_t pixels_per_group = int64_t{1} << 24;

/// Throws unless all the images that it is shown have one shape and dtype.
class LikenessCheck {
 public:
  void add(int64_t index, const Shape& shape, DType dtype) {
    if (first_index_ < 0) {
      first_index_ = index;
      shape_ = shape;
      dtype_ = dtype;
    }
    if (shape == shape_ && dtype == dtype_) return;
    throw Error(dtype != dtype_ ? ErrorKind::dtype : ErrorKind::shape,
                "DataLoader: field 0 of sample " + std::to_string(index) + " is " + to_string(dtype) + " " +
                    to_string(shape) + ", but that of sample " + std::to_string(first_index_) + " is " +
                    to_string(dtype_) + " " + to_string(shape_) + "; the samples of a batch must be alike.");
  }

 private:
  int64_t first_index_ = -1;
  Shape shape_;
  DType dtype_ = uint8;
};

kernels::FramedAxis axis_for_kernel(const detail::FramingAxis& axis, int64_t stride) {
  return {.stride = stride,
          .in = static_cast<int32_t>(axis.length),
          .out = static_cast<int32_t>(axis.resized),
          .first = static_cast<int32_t>(axis.is_flipped ? axis.first + axis.count - 1 : axis.first),
          .step = axis.is_flipped ? -1 : 1};
}

/// Each image after its plan, as one batch. The images are bytes on a GPU, and the results must be alike.
Tensor framed_together(const std::vector<Tensor>& images, const std::vector<detail::FramingPlan>& plans) {
  const Device device = images[0].device();
  const int64_t channels = images[0].size(0), height = plans[0].rows.count, width = plans[0].columns.count;
  const Tensor batch = empty({std::ssize(images), channels, height, width}, {.dtype = uint8, .device = device});
  std::vector<kernels::FramedImage> framed(images.size());
  for (size_t i = 0; i < images.size(); ++i) {
    const Shape strides = images[i].strides();
    const detail::FramingPlan& plan = plans[i];
    framed[i].pixels = images[i].data<const uint8_t>() + plan.rows.start * strides[1] + plan.columns.start * strides[2];
    framed[i].channel_stride = strides[0];
    framed[i].rows = axis_for_kernel(plan.rows, strides[1]);
    framed[i].columns = axis_for_kernel(plan.columns, strides[2]);
    framed[i].filter =
        plan.interpolation == Interpolation::bicubic ? kernels::Filter::smooth_cubic : kernels::Filter::smooth_linear;
  }
  detail::frame_images(device, framed, batch.data<uint8_t>(), channels, height, width);
  // A captured step cannot replay the ops on a tensor whose address has been given away, so the loop gets a copy.
  Tensor copy = batch.clone();
  evaluate({copy});
  return copy;
}

}  // namespace

std::vector<Tensor> ImageFolder::read_batch(std::span<const int64_t> indices, std::span<const uint64_t> seeds,
                                            detail::FlawlessFiles& flawless) const {
  LikenessCheck likeness;
  // These two take the files from position `first` of the batch on.
  const auto frame_at_once = [&](const std::vector<image::FileForGpu>& files, size_t first) {
    std::vector<detail::FramingPlan> plans;
    for (size_t i = 0; i < files.size(); ++i) {
      const LocalRng rng({.seed = seeds[first + i]});
      const Shape& shape = files[i].shape;
      const Framing framing = framing_for({shape[1], shape[2]});
      likeness.add(indices[first + i], Shape(shape[0], framing.height(), framing.width()), uint8);
      plans.push_back(framing.plan_);
    }
    const image::DecodedOnGpu decoded(files, options_);
    return framed_together(decoded.images(), plans);
  };
  const auto prepare_one_by_one = [&](const std::vector<image::FileForGpu>& files, size_t first) {
    // The decoder is given back before the transform runs, since that may load images too.
    std::vector<Tensor> images = image::DecodedOnGpu(files, options_).images();
    for (size_t i = 0; i < images.size(); ++i) {
      const LocalRng rng({.seed = seeds[first + i]});
      images[i] = prepare(images[i]);
      if (!images[i].defined()) {
        throw Error(ErrorKind::value,
                    "DataLoader: field 0 of sample " + std::to_string(indices[first + i]) + " is undefined.");
      }
      likeness.add(indices[first + i], images[i].shape(), images[i].dtype());
    }
    return stack(images);
  };

  std::vector<Tensor> groups;
  std::vector<int64_t> labels;
  while (labels.size() < indices.size()) {
    const size_t first = labels.size();
    std::vector<image::FileForGpu> files;
    for (int64_t pixels = 0; labels.size() < indices.size() && pixels < pixels_per_group;) {
      const int64_t index = indices[labels.size()];
      const Sample& sample = sample_at(index);
      files.emplace_back(image::read_image_file(sample.path), image::subject_for(sample.path), options_,
                         &flawless.hashes[static_cast<size_t>(index)]);
      pixels += files.back().shape[1] * files.back().shape[2];
      labels.push_back(sample.label);
    }
    groups.push_back(choose_ && options_.dtype == uint8 ? frame_at_once(files, first)
                                                        : prepare_one_by_one(files, first));
  }
  return {groups.size() == 1 ? groups[0] : cat(groups), tensor(labels)};
}

detail::BatchReader detail::WholeBatches<ImageFolder>::reader(const std::shared_ptr<const ImageFolder>& folder) {
  if (!folder->options_.device.is_cuda()) return {};
  const auto flawless = std::make_shared<FlawlessFiles>();
  flawless->hashes = std::vector<std::atomic<size_t>>(folder->samples_.size());
  return [folder, flawless](std::span<const int64_t> indices, std::span<const uint64_t> seeds) {
    return folder->read_batch(indices, seeds, *flawless);
  };
}

}  // namespace wick
