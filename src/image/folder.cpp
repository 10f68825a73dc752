#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <set>

#include <wick/create.h>
#include <wick/image.h>

#include "src/cuda/ops/for_components.h"
#include "src/io/file.h"

namespace wick {
namespace {

constexpr const char* op = "ImageFolder";

constexpr std::string_view endings[] = {".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp"};
constexpr const char* endings_in_words = ".jpg, .jpeg, .png, .bmp, .gif or .webp";
/// Those of images that wick does not take. A class that has only these must not pass for an empty one.
constexpr std::string_view foreign_endings[] = {".avif", ".heic", ".jfif", ".pgm", ".ppm", ".tif", ".tiff"};

bool ends_in_any(const std::string& name, std::span<const std::string_view> choices) {
  std::string ending = name.substr(std::min(name.rfind('.'), name.size()));
  for (char& letter : ending) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return std::ranges::find(choices, ending) != choices.end();
}

/// Links are followed. `parent` is empty or ends in a slash.
bool is_folder(const std::string& parent, const std::string& name) {
  struct stat status = {};
  if (stat((parent + name).c_str(), &status) != 0 && errno == ELOOP) {
    io::refuse_path(op, parent, "is inside a loop of links; remove the link that leads back");
  }
  return S_ISDIR(status.st_mode);
}

/// The images in a folder and below it, whose own come first.
struct Images {
  std::vector<std::string> paths;
  std::string foreign;  ///< The path of one in a format that wick does not take, if there is any.

  /// `folder` ends in a slash.
  void add(const std::string& folder) {
    std::vector<std::string> below;
    for (const std::string& name : io::names_in(op, folder)) {
      if (ends_in_any(name, endings)) {
        paths.push_back(folder + name);
      } else if (is_folder(folder, name)) {
        below.push_back(folder + name + "/");
      } else if (ends_in_any(name, foreign_endings)) {
        foreign = folder + name;
      }
    }
    for (const std::string& inner : below) add(inner);
  }
};

}  // namespace

ImageFolder::ImageFolder(const std::string& root, Transform transform, const ImageOptions& options,
                         std::vector<std::string> classes)
    : classes_(std::move(classes)), transform_(std::move(transform)), options_(options) {
  if (options.device.is_cuda()) detail::require_vendor(op, options.device, detail::Vendor::nvjpeg);
  const std::string top = root + (root.empty() || root.ends_with('/') ? "" : "/");
  std::set<std::string> folders;
  for (const std::string& name : io::names_in(op, root)) {
    // A zip archive from macOS unpacks with that folder, which holds only hidden files.
    if (name != "__MACOSX" && is_folder(top, name)) folders.insert(name);
  }
  if (folders.empty())
    io::refuse_path(op, root, "has no folders; put the images of each class in a folder with its name");
  if (classes_.empty()) classes_.assign(folders.begin(), folders.end());

  const auto images_of = [&](const std::string& name) {
    Images images;
    images.add(top + name + "/");
    if (!images.paths.empty() || images.foreign.empty()) return std::move(images.paths);
    io::refuse_path(op, top + name,
                    std::string("has no ") + endings_in_words + " file, but images such as " +
                        io::quoted_path(images.foreign) + "; convert those");
  };
  std::set<std::string> labelled;
  for (size_t label = 0; label < classes_.size(); ++label) {
    const std::string& name = classes_[label];
    if (!labelled.insert(name).second) {
      throw Error(ErrorKind::value,
                  "ImageFolder: the class " + io::quoted_text(name) + " is given twice; give each once.");
    }
    if (!folders.contains(name)) continue;
    for (std::string& path : images_of(name)) samples_.push_back({std::move(path), static_cast<int64_t>(label)});
  }
  for (const std::string& name : folders) {
    if (labelled.contains(name) || images_of(name).empty()) continue;
    io::refuse_path(op, top + name,
                    "has images, but is not among the " + std::to_string(classes_.size()) +
                        " classes that were given; add it to the end of those, or rename the folder");
  }
  if (samples_.empty())
    io::refuse_path(op, root,
                    std::string("has no ") + endings_in_words + " file in any of its folders, such as " +
                        io::quoted_text(*folders.begin()));
}

ImageFolder ImageFolder::framed(const std::string& root, ChooseFraming choose, const ImageOptions& options,
                                std::vector<std::string> classes) {
  ImageFolder folder(root, {}, options, std::move(classes));
  folder.choose_ = std::move(choose);
  return folder;
}

const ImageFolder::Sample& ImageFolder::sample_at(int64_t index) const {
  if (index < 0 || index >= size()) {
    throw Error(ErrorKind::index, "ImageFolder: index " + std::to_string(index) + " is out of range for " +
                                      std::to_string(size()) + " images.");
  }
  return samples_[static_cast<size_t>(index)];
}

Framing ImageFolder::framing_for(Size2d size) const {
  const Framing framing = choose_(Framing(size));
  if (framing.plan_.rows.whole == size.height && framing.plan_.columns.whole == size.width) return framing;
  throw Error(ErrorKind::shape, "ImageFolder: the function returned the framing of an image of another size than " +
                                    to_string(Shape(size.height, size.width)) +
                                    "; add steps to the one that it is given.");
}

Tensor ImageFolder::prepare(const Tensor& image) const {
  if (choose_) return framing_for({image.size(1), image.size(2)}).apply(image);
  return transform_ ? transform_(image) : image;
}

std::pair<Tensor, Tensor> ImageFolder::operator[](Integer index) const {
  const Sample& sample = sample_at(index);
  return {prepare(load_image(sample.path, options_)), tensor(sample.label)};
}

}  // namespace wick
