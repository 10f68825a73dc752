// Names what photographs show, with a published ResNet.

#include <cmath>
#include <cstdio>
#include <filesystem>

#include <wick/image.h>
#include <wick/watch.h>
#include <wick/wick.h>

#include "examples/classify/resnet.h"
#include "examples/common_flags.h"
#include "examples/json_file.h"

namespace {

using namespace wick;
using example::printable;

constexpr size_t batch_size = 32;

/// What a folder of timm's says about its model.
struct Description {
  example::ResNetConfig network;
  int64_t side = 0;          ///< Of the square that the model sees.
  int64_t resized_side = 0;  ///< An image's shorter side, before that square is cut from its centre.
  Interpolation interpolation = Interpolation::bicubic;
  std::vector<double> mean, stddev;
  std::vector<std::string> class_names;  ///< May be empty.
};

example::ResNetConfig architecture(const std::string& name) {
  const std::map<std::string, example::ResNetConfig> known{{"resnet18", {{2, 2, 2, 2}, false}},
                                                           {"resnet34", {{3, 4, 6, 3}, false}},
                                                           {"resnet50", {{3, 4, 6, 3}, true}},
                                                           {"resnet101", {{3, 4, 23, 3}, true}},
                                                           {"resnet152", {{3, 8, 36, 3}, true}}};
  if (known.contains(name)) return known.at(name);
  throw std::runtime_error("the model's architecture is " + example::quoted(name) +
                           ", but only timm's resnet18, resnet34, resnet50, resnet101 and resnet152 are known.");
}

Description describe(const std::string& folder) {
  Description model;
  const std::string config_path = folder + "/config.json", names_path = folder + "/imagenet_classes.json";
  example::read_json(config_path, [&](const nlohmann::json& config) {
    model.network = architecture(config.value("architecture", "not given"));
    model.network.classes = config.at("num_classes");
    model.class_names = config.value("label_names", model.class_names);
    const nlohmann::json& images = config.at("pretrained_cfg");
    const double side = images.at("input_size").at(1), share = images.at("crop_pct");
    if (side < 1 || side > 4096 || share < 0.1 || share > 10 || model.network.classes < 1) {
      throw std::runtime_error("\"" + config_path + "\" has an impossible input_size, crop_pct or num_classes.");
    }
    model.side = std::lround(side);
    model.resized_side = static_cast<int64_t>(side / share);
    const std::string filter = images.at("interpolation"), crop = images.value("crop_mode", "center");
    if ((filter != "bicubic" && filter != "bilinear") || crop != "center" || images.at("input_size").at(2) != side) {
      throw std::runtime_error("\"" + config_path +
                               "\" prepares images in a way that this program does not know; it needs " +
                               "a square input_size, the crop_mode center, and bicubic or bilinear interpolation.");
    }
    if (filter == "bilinear") model.interpolation = Interpolation::bilinear;
    images.at("mean").get_to(model.mean);
    images.at("std").get_to(model.stddev);
  });
  if (model.class_names.empty() && std::filesystem::exists(names_path)) {
    example::read_json(names_path, [&](const nlohmann::json& file) {
      const nlohmann::json& names = file.at("id2label");
      for (size_t i = 0; i < names.size(); ++i) model.class_names.push_back(names.at(std::to_string(i)));
    });
  }
  if (std::ssize(model.class_names) != model.network.classes) model.class_names.clear();
  return model;
}

/// As timm prepares it, but still in bytes, and as [height, width, 3].
Tensor prepared(const std::string& path, const Description& model) {
  Tensor image = load_image(path);
  // Resizing the whole of a thin strip could fill the memory, and only its middle is seen.
  const int64_t longest = 32 * std::min(image.size(1), image.size(2));
  image = transforms::center_crop(image, {std::min(image.size(1), longest), std::min(image.size(2), longest)});
  image = transforms::resize(image, model.resized_side, model.interpolation);
  return transforms::center_crop(image, model.side).permute({1, 2, 0});
}

void print_classes(const std::vector<std::string>& paths, const Tensor& logits, int64_t top, const Description& model) {
  const auto [values, indices] = topk(softmax(logits, 1), std::min(top, logits.size(1)));
  const std::vector<float> probabilities = values.to_vector<float>();
  const std::vector<int64_t> classes = indices.to_vector<int64_t>();
  const size_t per_image = classes.size() / paths.size();
  for (size_t i = 0; i < classes.size(); ++i) {
    if (i % per_image == 0) std::puts(printable(paths[i / per_image]).c_str());
    const std::string name = model.class_names.empty() ? "" : "  " + printable(model.class_names[classes[i]]);
    std::printf("  %5.1f%%  class %3d%s\n", 100 * probabilities[i], static_cast<int>(classes[i]), name.c_str());
  }
}

void classify(const example::Flags& flags) {
  const std::vector<std::string>& paths = flags.words();
  if (paths.empty()) throw example::UsageError("name at least one image file.");
  const int64_t top = flags.integer("top", 5, 1, 1000);
  const std::string precision = flags.choice("dtype", {"float32", "float16", "bfloat16"});
  const DType dtype = precision == "float32" ? float32 : precision == "float16" ? float16 : bfloat16;
  const std::string folder = example::find_model(flags.text("model", "timm/resnet50.a1_in1k"));
  const Description model = describe(folder);
  const TensorFile weights(folder);
  const Device device = example::choose_device(flags);
  const example::ResNet net{nn::root({.dtype = dtype, .device = device, .unloaded = true}), model.network};
  net.load_state_dict(weights);
  net.eval();

  const NoGrad no_grad;
  ProgressBar bar("images", std::ssize(paths));
  std::vector<Tensor> all_inputs, all_logits;
  size_t unreadable = 0;
  for (size_t next = 0; next < paths.size();) {
    std::vector<std::string> names;
    std::vector<Tensor> images;
    for (; next < paths.size() && images.size() < batch_size; ++next, bar.advance()) {
      try {
        images.push_back(prepared(paths[next], model));
        names.push_back(paths[next]);
      } catch (const Error& error) {
        if (paths.size() == 1) throw;
        bar.clear();
        std::fprintf(stderr, "classify: %s\n", error.what());
        ++unreadable;
      }
    }
    if (images.empty()) continue;
    const Tensor input =
        transforms::normalize(stack(images).to(device).permute({0, 3, 1, 2}), model.mean, model.stddev);
    const Tensor logits = net(input.to(dtype)).to(float32);
    bar.clear();
    print_classes(names, logits, top, model);
    if (!flags.has("save")) continue;
    all_inputs.push_back(input.to(cpu));
    all_logits.push_back(logits.to(cpu));
  }
  if (!all_logits.empty()) {
    save_tensors(flags.text("save", ""), {{"inputs", cat(all_inputs)}, {"logits", cat(all_logits)}});
  }
  if (unreadable > 0) {
    throw std::runtime_error(std::to_string(unreadable) + " of " + std::to_string(paths.size()) +
                             " images could not be read.");
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run({"classify",
                       "Prints the likeliest classes of JPEG, PNG, BMP, GIF and WebP images.",
                       {{"model", "M", "A ResNet of timm's: its name or its folder. Default: timm/resnet50.a1_in1k."},
                        example::device_flag,
                        {"dtype", "T", "float32, float16 or bfloat16. Default: float32."},
                        {"top", "N", "How many classes to print for each image. Default: 5."},
                        {"save", "FILE", "Also write the model's inputs and logits to a .safetensors or .npz file."}},
                       classify,
                       "IMAGE..."},
                      argc, argv);
}
