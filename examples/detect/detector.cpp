#include "examples/detect/detector.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include <wick/image.h>
#include <wick/wick.h>

namespace example {
namespace {

using namespace wick;

/// A row for each guess of the model. A box is left, top, right and bottom, in fractions of the image's size.
struct Guesses {
  Tensor boxes, scores, labels;
};

[[noreturn]] void refuse_outputs() {
  throw std::runtime_error(
      "the model's outputs are neither DETR's \"logits\" and \"pred_boxes\", nor torchvision's boxes, scores and "
      "integer labels. `wick inspect` lists them, and docs/examples.md shows how to export a detector.");
}

/// The height and width that the file fixes for `input`, and the given ones where it leaves them open.
Shape size_for(const onnx::ValueInfo& input, int64_t height, int64_t width) {
  const int64_t fixed_height = input.shape->end()[-2].size, fixed_width = input.shape->back().size;
  return {fixed_height < 0 ? height : fixed_height, fixed_width < 0 ? width : fixed_width};
}

/// The last class stands for "no object". Each box is a centre and a size.
Guesses guesses_of_detr(const Tensor& logits, const Tensor& boxes) {
  if (logits.dim() != 3 || logits.size(2) < 2 || boxes.shape() != Shape{1, logits.size(1), 4}) refuse_outputs();
  const auto [scores, labels] = max(softmax(logits[0].to(float32), 1).slice(1, 0, -1), 1);
  const Tensor guesses = boxes[0].to(float32), centres = guesses.narrow(1, 0, 2), sizes = guesses.narrow(1, 2, 2);
  return {cat({centres - sizes / 2, centres + sizes / 2}, 1), scores, labels};
}

/// torchvision's models differ in the order of their outputs, and an export need not name them. So they are told apart
/// by their shapes and dtypes. The boxes are in the pixels of `input`.
Guesses guesses_of_torchvision(const std::map<std::string, Tensor>& outputs, const Tensor& input) {
  const auto the_only = [&](int rank, bool is_float) {
    std::vector<Tensor> found;
    for (const auto& [name, output] : outputs) {
      if (output.dim() != rank || output.is_floating_point() != is_float) continue;
      if (rank == 1 || output.size(1) == 4) found.push_back(output);
    }
    if (found.size() != 1) refuse_outputs();
    return found[0];
  };
  const Tensor boxes = the_only(2, true), scores = the_only(1, true), labels = the_only(1, false);
  if (scores.size(0) != boxes.size(0) || labels.size(0) != boxes.size(0)) refuse_outputs();
  const int64_t height = input.size(-2), width = input.size(-1);
  return {boxes.to(cpu, float32) / tensor({width, height, width, height}), scores, labels};
}

}  // namespace

Detector::Detector(const std::string& path, Device device, const DetectorOptions& options)
    : model_(onnx::load(path, device)), device_(device), options_(options) {
  int outputs_of_detr = 0;
  bool has_labels = false;
  for (const onnx::ValueInfo& output : model_.description().outputs) {
    outputs_of_detr += output.name == "logits" || output.name == "pred_boxes";
    has_labels |= output.dtype && !is_floating_point(*output.dtype);
  }
  is_detr_ = outputs_of_detr == 2;
  if (!is_detr_ && !has_labels) refuse_outputs();

  int others = 0;
  for (const onnx::ValueInfo& input : model_.description().inputs) {
    if (input.is_optional) continue;
    const size_t rank = input.dtype && input.shape ? input.shape->size() : 0;
    if (input.name == "pixel_mask" && rank == 3) {
      mask_ = input;
    } else if ((rank == 3 || rank == 4) && is_floating_point(*input.dtype) && !pixels_.dtype) {
      pixels_ = input;
    } else {
      ++others;
    }
  }
  if (!pixels_.dtype || others > 0) {
    throw std::runtime_error("the model must take one image of floats, and nothing else but a \"pixel_mask\".");
  }
}

std::map<std::string, Tensor> Detector::inputs_for(const Tensor& image) const {
  const double height = image.size(1), width = image.size(2);
  // As in DETR's training, the longer side is at most 1333 where the shorter would be 800.
  const double detr_scale =
      options_.shorter_side / std::max(std::min(height, width), std::max(height, width) * 800 / 1333);
  const auto scaled = [&](double side) { return std::max(1L, std::lround(is_detr_ ? side * detr_scale : side)); };
  const Shape size = size_for(pixels_, scaled(height), scaled(width));

  Tensor pixels = transforms::resize(image.to(device_), {size[0], size[1]});
  pixels = is_detr_ ? transforms::normalize(pixels, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}) : pixels / 255.0;
  if (pixels_.shape->size() == 4) pixels = pixels.unsqueeze(0);
  std::map<std::string, Tensor> inputs{{pixels_.name, pixels.to(*pixels_.dtype)}};
  if (mask_) {
    inputs[mask_->name] =
        ones(size_for(*mask_, size[0], size[1]), {.dtype = mask_->dtype, .device = device_}).unsqueeze(0);
  }
  return inputs;
}

std::vector<Detection> Detector::operator()(const Tensor& image) const {
  const NoGrad no_grad;
  const std::map<std::string, Tensor> inputs = inputs_for(image), outputs = model_(inputs);
  const Guesses guesses = is_detr_ ? guesses_of_detr(outputs.at("logits"), outputs.at("pred_boxes"))
                                   : guesses_of_torchvision(outputs, inputs.at(pixels_.name));

  const std::vector<double> boxes = clamp(guesses.boxes, 0, 1).to_vector<double>();
  const std::vector<double> scores = guesses.scores.to_vector<double>();
  const std::vector<int64_t> labels = guesses.labels.to_vector<int64_t>();
  const double height = image.size(1), width = image.size(2);
  std::vector<Detection> found;
  for (size_t i = 0; i < scores.size(); ++i) {
    const double* box = &boxes[4 * i];
    if (std::isnan(scores[i] + box[0] + box[1] + box[2] + box[3])) {
      throw std::runtime_error("the model's results hold NaN. If it is in float16, export it in float32.");
    }
    if (scores[i] < options_.threshold) continue;
    found.push_back({box[0] * width, box[1] * height, box[2] * width, box[3] * height, scores[i], labels[i]});
  }
  std::ranges::sort(found, std::greater(), &Detection::score);
  return found;
}

}  // namespace example
