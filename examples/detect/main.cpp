// Finds the objects in photographs with a detector that was exported to ONNX, and draws their boxes.

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <set>
#include <sstream>

#include <wick/image.h>
#include <wick/watch.h>

#include "examples/common_flags.h"
#include "examples/detect/detector.h"
#include "examples/detect/drawing.h"
#include "examples/json_file.h"

namespace {

using namespace wick;
using example::printable;

/// Each class's name, under its number as text.
using ClassNames = std::map<std::string, std::string>;

/// Reads the "id2label" of a config.json, or a text file with a line for each class.
ClassNames read_class_names(const std::string& path) {
  ClassNames names;
  const std::string text = example::read_text(path);
  const size_t first = text.find_first_not_of(" \t\n");
  if (first == std::string::npos) throw std::runtime_error(example::quoted(path) + " names no classes.");
  if (path.ends_with(".json") || text[first] == '{' || text[first] == '[') {
    example::read_json(path, [&](const nlohmann::json& config) { config.at("id2label").get_to(names); });
    return names;
  }
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t") + 1);
    names.emplace(std::to_string(names.size()), line);
  }
  return names;
}

std::string name_of(int64_t label, const ClassNames& names) {
  const auto found = names.find(std::to_string(label));
  return found == names.end() || found->second.empty() ? "class " + std::to_string(label) : found->second;
}

/// A name for the picture of `path` that is not among those `taken`, as photographs in two folders may share theirs.
std::string picture_name(const std::string& path, std::set<std::string>& taken) {
  const std::string stem = std::filesystem::path(path).stem();
  std::string name = stem + ".boxes.png";
  for (int number = 2; !taken.insert(name).second; ++number) name = stem + "." + std::to_string(number) + ".boxes.png";
  return name;
}

void show(const Tensor& image, const std::vector<example::Detection>& detections, const ClassNames& names) {
  for (const example::Detection& found : detections) {
    std::printf("  %5.1f%%  (%4.0f, %4.0f) to (%4.0f, %4.0f)  %s\n", 100 * found.score, found.left, found.top,
                found.right, found.bottom, printable(name_of(found.label, names)).c_str());
  }
  // The likeliest is drawn last, so that nothing hides it.
  for (size_t i = detections.size(); i-- > 0;) {
    const example::Detection& found = detections[i];
    draw(image, found, name_of(found.label, names) + " " + std::to_string(std::lround(100 * found.score)) + "%");
  }
}

void detect(const example::Flags& flags) {
  const std::vector<std::string>& paths = flags.words();
  if (!flags.has("model")) throw example::UsageError("name the detector's ONNX file with --model.");
  if (paths.empty()) throw example::UsageError("name at least one image file.");
  const example::DetectorOptions options{.threshold = flags.number("threshold", 0.5, 0, 1),
                                         .shorter_side = flags.integer("size", 800, 32, 4096)};
  const ClassNames names = flags.has("labels") ? read_class_names(flags.text("labels", "")) : ClassNames();
  const example::Detector detector(flags.text("model", ""), example::choose_device(flags), options);
  const std::filesystem::path folder = flags.text("out", "detected");
  std::filesystem::create_directories(folder);

  ProgressBar bar("images", std::ssize(paths));
  std::set<std::string> taken;
  size_t failures = 0;
  for (const std::string& path : paths) {
    try {
      const Tensor image = load_image(path);
      const std::vector<example::Detection> detections = detector(image);
      const std::string picture = folder / picture_name(path, taken);
      bar.clear();
      std::printf("%s: %zu found, drawn in %s\n", printable(path).c_str(), detections.size(),
                  printable(picture).c_str());
      show(image, detections, names);
      save_image(picture, image);
    } catch (const Error& error) {
      if (paths.size() == 1) throw;
      bar.clear();
      std::fprintf(stderr, "detect: %s: %s\n", printable(path).c_str(), error.what());
      ++failures;
    }
    bar.advance();
  }
  if (failures > 0) {
    throw std::runtime_error(std::to_string(failures) + " of " + std::to_string(paths.size()) + " images failed.");
  }
}

}  // namespace

int main(int argc, char** argv) {
  return example::run({"detect",
                       "Finds the objects in JPEG, PNG, BMP, GIF and WebP images, and draws their boxes.",
                       {{"model", "FILE", "An ONNX file of DETR, or of one of torchvision's detectors."},
                        {"labels", "FILE", "The classes' names: a config.json, or a text file with one on each line."},
                        {"threshold", "P", "The least score of a box that is shown. Default: 0.5."},
                        {"size", "N", "For DETR, the shorter side that images are resized to. Default: 800."},
                        {"out", "FOLDER", "Where NAME.boxes.png is written for each image. Default: detected."},
                        example::device_flag},
                       detect,
                       "IMAGE..."},
                      argc, argv);
}
