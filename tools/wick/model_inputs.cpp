#include "tools/wick/model_inputs.h"

#include <algorithm>
#include <charconv>
#include <stdexcept>

#include <wick/create.h>
#include <wick/io.h>
#ifdef WICK_CLI_HAS_IMAGE
#include <wick/image.h>
#endif

#include "src/io/text.h"
#include "tools/wick/file_names.h"

namespace wick::cli {
namespace {

std::vector<onnx::ValueInfo> needed_inputs(const onnx::Description& model) {
  std::vector<onnx::ValueInfo> needed = model.inputs;
  std::erase_if(needed, [](const onnx::ValueInfo& input) { return input.is_optional; });
  return needed;
}

std::string input_text(const onnx::ValueInfo& input) {
  return "the input " + io::quoted_text(input.name) + " is " + io::escaped(to_string(input));
}

bool is_declared_tensor(const onnx::ValueInfo& input) { return input.dtype && input.shape && !input.is_sequence; }

std::map<std::string, int64_t> sizes_by_name(const onnx::Description& model, const std::vector<std::string>& settings) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& setting : settings) {
    const size_t equals = setting.rfind('=');
    const char* last = setting.data() + setting.size();
    int64_t size = -1;
    if (equals == std::string::npos || std::from_chars(&setting[equals + 1], last, size).ptr != last || size < 0) {
      throw std::runtime_error("--dim is " + io::quoted_text(setting) + ", but must be NAME=SIZE, such as batch=8");
    }
    const std::string name = setting.substr(0, equals);
    const auto has_it = [&](const onnx::ValueInfo& input) {
      return input.shape && std::ranges::find(*input.shape, name, &onnx::Dimension::name) != input.shape->end();
    };
    if (name.empty() || std::ranges::none_of(model.inputs, has_it)) {
      throw std::runtime_error("no input has a dimension " + io::quoted_text(name) + "; `wick inspect` lists them");
    }
    sizes[name] = size;
  }
  return sizes;
}

#ifdef WICK_CLI_HAS_IMAGE

/// What a model's input says about the image that it takes. A size of -1 is open.
struct ImageInput {
  int64_t channels, height, width;
  bool is_channels_last;
};

ImageInput as_image_input(const onnx::ValueInfo& input) {
  const auto counts_channels = [](int64_t size) { return size == 1 || size == 3; };
  if (is_declared_tensor(input) && (input.shape->size() == 3 || input.shape->size() == 4) &&
      (is_floating_point(*input.dtype) || input.dtype == uint8)) {
    const auto end = input.shape->end();
    const int64_t first = end[-3].size, second = end[-2].size, third = end[-1].size;
    if (counts_channels(first)) return {first, second, third, false};
    if (counts_channels(third)) return {third, first, second, true};
    if (first < 0 && input.shape->size() == 4) return {3, second, third, false};
  }
  throw std::runtime_error(input_text(input) + ", which is no image of 1 or 3 channels; give a tensor file instead");
}

Tensor sized(Tensor image, const ImageInput& wanted, const ImageSteps& steps) {
  const Interpolation filter = steps.bicubic ? Interpolation::bicubic : Interpolation::bilinear;
  if (steps.resize) image = transforms::resize(image, *steps.resize, filter);
  int64_t height = wanted.height < 0 ? image.size(1) : wanted.height;
  int64_t width = wanted.width < 0 ? image.size(2) : wanted.width;
  if (!steps.size.empty()) {
    height = steps.size.front();
    width = steps.size.back();
  }
  return steps.resize ? transforms::center_crop(image, {height, width})
                      : transforms::resize(image, {height, width}, filter);
}

Tensor image_for(const onnx::ValueInfo& input, const std::string& path, const ImageSteps& steps) {
  const ImageInput wanted = as_image_input(input);
  if (steps.size.size() > 2) throw std::runtime_error("--size takes a side, or a height and a width, as in 480,640");
  const bool takes_bytes = input.dtype == uint8;
  if (takes_bytes && !steps.mean.empty()) {
    throw std::runtime_error(input_text(input) + ", so it takes the pixels as they are; leave out --mean and --std");
  }
  if (!takes_bytes && steps.mean.empty()) {
    throw std::runtime_error(
        "say how the model's images are normalised. Pixels run from 0 to 1, so `--mean 0 --std 1` leaves them so, and "
        "models of ImageNet mostly need `--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225`");
  }
  Tensor image =
      sized(load_image(path, {.mode = wanted.channels == 1 ? ImageMode::gray : ImageMode::rgb}), wanted, steps);
  if (!takes_bytes) image = transforms::normalize(image, steps.mean, steps.stddev).to(*input.dtype);
  if (wanted.is_channels_last) image = image.permute({1, 2, 0});
  return input.shape->size() == 4 ? image.unsqueeze(0) : image;
}

#else

Tensor image_for(const onnx::ValueInfo& /*input*/, const std::string& /*path*/, const ImageSteps& /*steps*/) {
  throw std::runtime_error(
      "this program was built without wick::image, so it reads no images; give a tensor file, or install libjpeg-dev "
      "and libpng-dev and build it with -DWICK_IMAGE=ON");
}

#endif

}  // namespace

NamedTensors inputs_from_file(const onnx::Description& model, const std::string& path) {
  NamedTensors inputs = load_tensors(path);
  const std::vector<onnx::ValueInfo> needed = needed_inputs(model);
  if (inputs.size() == 1 && inputs.contains("arr_0") && needed.size() == 1) {
    return {{needed[0].name, inputs.at("arr_0")}};
  }
  return inputs;
}

NamedTensors inputs_from_image(const onnx::Description& model, const std::string& path, const ImageSteps& steps) {
  const std::vector<onnx::ValueInfo> needed = needed_inputs(model);
  if (needed.size() != 1) {
    throw std::runtime_error("an image can only be a model's one input, and this model has " +
                             std::to_string(needed.size()) + "; give a tensor file instead");
  }
  return {{needed[0].name, image_for(needed[0], path, steps)}};
}

NamedTensors made_up_inputs(const onnx::Description& model, const std::vector<std::string>& dimensions) {
  constexpr int64_t usual_side = 224;  // It suits most models of images, and is a fair length for a text too.
  std::map<std::string, int64_t> sizes = sizes_by_name(model, dimensions);
  NamedTensors inputs;
  for (const onnx::ValueInfo& input : needed_inputs(model)) {
    if (!is_declared_tensor(input)) {
      throw std::runtime_error(input_text(input) + ", which cannot be made up; give a tensor file after the model");
    }
    Shape shape;
    for (const auto& [fixed, name] : *input.shape) {
      const int64_t open = shape.empty() ? 1 : usual_side;
      shape.push_back(fixed >= 0 ? fixed : name.empty() ? open : sizes.try_emplace(name, open).first->second);
    }
    inputs[input.name] = is_floating_point(*input.dtype) ? rand(shape, *input.dtype) : ones(shape, *input.dtype);
  }
  return inputs;
}

bool is_image_path(const std::string& path) {
  const auto extensions = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp"};
  return std::ranges::any_of(extensions, [&](const char* extension) { return has_extension(path, extension); });
}

}  // namespace wick::cli
