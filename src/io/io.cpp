#include <wick/io.h>

#include "src/io/format.h"
#include "src/io/idx.h"
#include "src/io/safetensors.h"

namespace wick {

std::map<std::string, Tensor> load_tensors(const std::string& path, Device device) {
  const io::InputFile file("load_tensors", path);
  if (io::identify(file) == io::Format::idx) {
    file.refuse("is an IDX file, which holds one tensor with no name; use load_tensor");
  }
  return io::load_safetensors(file, io::read_safetensors_header(file), device);
}

Tensor load_tensor(const std::string& path, Device device) {
  const io::InputFile file("load_tensor", path);
  if (io::identify(file) == io::Format::idx) return io::load_idx(file).to(device);
  const io::SafetensorsHeader header = io::read_safetensors_header(file);
  if (header.entries.size() != 1) {
    file.refuse("holds " + std::to_string(header.entries.size()) + " tensors, not one; use load_tensors");
  }
  return io::load_safetensors(file, header, device).begin()->second;
}

void save_tensors(const std::string& path, const std::map<std::string, Tensor>& tensors, const SaveOptions&,
                  Place place) {
  if (!path.ends_with(".safetensors")) {
    throw Error(ErrorKind::io, "save_tensors: \"" + path +
                                   "\" must end in .safetensors; the extension chooses the format, and wick writes no "
                                   "other, such as npy or npz.");
  }
  io::save_safetensors(path, tensors, place);
}

}  // namespace wick
