#pragma once

// PyTorch's files, made byte by byte.

#include <map>
#include <string>

#include <wick/create.h>

namespace wick::test {

inline std::string pickled_number(int64_t number) {
  return "\x8a\x08" + std::string(reinterpret_cast<const char*>(&number), sizeof number);
}

inline std::string pickled_text(const std::string& text) {
  return std::string("\x8c") + static_cast<char>(text.size()) + text;
}

inline std::string pickled_sizes(const Shape& sizes) {
  std::string tuple = "(";
  for (const int64_t size : sizes) tuple += pickled_number(size);
  return tuple + "t";
}

inline std::string pickled_dict(const std::map<std::string, std::string>& items) {
  std::string dict = "}(";
  for (const auto& [key, value] : items) dict += pickled_text(key) + value;
  return dict + "u";
}

/// A view of the storage of `torch_file`.
inline std::string pickled_view(int64_t offset, const Shape& shape, const Shape& strides) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + pickled_text("storage") + "ctorch\nFloatStorage\n" +
         pickled_text("0") + "tQ" + pickled_number(offset) + pickled_sizes(shape) + pickled_sizes(strides) + "tR";
}

/// In the old format, with one storage that holds the floats 0, 1, 2 and so on.
inline std::string torch_file(const std::string& value, int64_t count) {
  const Tensor storage = arange(count).to(float32);
  return "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N." + value + ".]" + pickled_text("0") + "a." +
         pickled_number(count).substr(2) +
         std::string(static_cast<const char*>(storage.data<void>()), count * sizeof(float));
}

/// The state dict of a `Linear` from 2 to 3 features, with a transposed weight and a bias of every second element.
inline std::string pickled_linear(int64_t offset) {
  return pickled_dict({{"weight", pickled_view(offset, {3, 2}, {1, 3})}, {"bias", pickled_view(offset, {3}, {2})}});
}

}  // namespace wick::test
