#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include <wick/create.h>
#include <wick/image.h>

#include "src/io/file.h"

namespace wick {
namespace {

constexpr const char* op = "ImageFolder";

bool is_image_name(const std::string& name) {
  std::string ending = name.substr(std::min(name.rfind('.'), name.size()));
  for (char& letter : ending) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return ending == ".jpg" || ending == ".jpeg" || ending == ".png";
}

/// The names in one folder, sorted. Links are followed.
struct Listing {
  std::vector<std::string> folders, images;

  explicit Listing(const std::string& folder) {
    for (std::string& name : io::names_in(op, folder)) {
      struct stat status = {};
      if (is_image_name(name)) {
        images.push_back(std::move(name));
      } else if (stat((folder + "/" + name).c_str(), &status) != 0 && errno == ELOOP) {
        io::refuse_path(op, folder, "is inside a loop of links; remove the link that leads back");
      } else if (S_ISDIR(status.st_mode)) {
        folders.push_back(std::move(name));
      }
    }
  }
};

/// `folder` ends in a slash.
void add_samples(std::vector<ImageFolder::Sample>& samples, const std::string& folder, int64_t label) {
  const Listing listing(folder);
  for (const std::string& name : listing.images) samples.push_back({folder + name, label});
  for (const std::string& name : listing.folders) add_samples(samples, folder + name + "/", label);
}

}  // namespace

ImageFolder::ImageFolder(const std::string& root, Transform transform, const ImageOptions& options)
    : classes_(Listing(root.empty() ? "." : root).folders), transform_(std::move(transform)), options_(options) {
  if (classes_.empty())
    io::refuse_path(op, root, "has no folders; put the images of each class in a folder with its name");
  for (size_t label = 0; label < classes_.size(); ++label) {
    const std::string folder = root + (root.empty() || root.ends_with('/') ? "" : "/") + classes_[label];
    const size_t before = samples_.size();
    add_samples(samples_, folder + "/", static_cast<int64_t>(label));
    if (samples_.size() == before)
      io::refuse_path(op, folder, "has no .jpg, .jpeg or .png file; add some, or remove that class");
  }
}

std::pair<Tensor, Tensor> ImageFolder::operator[](int64_t index) const {
  if (index < 0 || index >= size()) {
    throw Error(ErrorKind::index, "ImageFolder: index " + std::to_string(index) + " is out of range for " +
                                      std::to_string(size()) + " images.");
  }
  const Sample& sample = samples_[static_cast<size_t>(index)];
  const Tensor image = load_image(sample.path, options_);
  return {transform_ ? transform_(image) : image, tensor(sample.label)};
}

}  // namespace wick
