// The plain values that describe a tensor: shapes, dtypes and devices.

#include <algorithm>
#include <charconv>
#include <ostream>

#include "src/core/check.h"

namespace wick {
namespace {

std::string bracketed(std::span<const int64_t> values) {
  std::string text = "[";
  for (const int64_t value : values) text.append(text.size() > 1 ? ", " : "").append(std::to_string(value));
  return text + "]";
}

}  // namespace

void Shape::insert(int position, Integer value) {
  WICK_CHECK(position >= 0 && position <= size_, dim, "cannot insert at position ", position, " of ", *this);
  if (size_ == max_rank) {
    std::vector<int64_t> all(begin(), end());
    all.insert(all.begin() + position, value);
    refuse_rank(all);
  }
  for (int i = size_++; i > position; --i) values_[i] = values_[i - 1];
  values_[position] = value;
}

void Shape::erase(int position) {
  WICK_CHECK(position >= 0 && position < size_, dim, "cannot erase position ", position, " of ", *this);
  std::copy(begin() + position + 1, end(), begin() + position);
  --size_;
}

void Shape::refuse_rank(std::span<const int64_t> values) {
  constexpr size_t shown = 16;
  detail::fail(ErrorKind::shape, "shape ", bracketed(values.first(std::min(values.size(), shown))),
               values.size() > shown ? "..." : "", " has rank ", values.size(), ", but a tensor has at most ", max_rank,
               " dimensions; merge some of them");
}

std::string to_string(const Shape& shape) { return bracketed({shape.begin(), shape.end()}); }
// A function that is declared only as a friend does not get the visibility of its namespace.
WICK_API std::ostream& operator<<(std::ostream& stream, const Shape& shape) { return stream << to_string(shape); }

DType promote_types(DType a, DType b) {
  // The dtypes are declared in order of promotion. But in two pairs, neither dtype holds the other.
  const auto [low, high] = std::minmax(a, b);
  if (low == uint8 && high == int8) return int16;
  return low == float16 && high == bfloat16 ? float32 : high;
}

std::string to_string(DType dtype) {
  static constexpr const char* names[] = {"boolean", "uint8",   "int8",     "int16",   "int32",
                                          "int64",   "float16", "bfloat16", "float32", "float64"};
  const auto position = static_cast<size_t>(dtype);
  return position < std::size(names) ? names[position] : "an unknown dtype";
}
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }

Device Device::parse(std::string_view text) {
  const detail::Call call("Device::parse");
  if (text == "cpu") return cpu;
  if (text == "cuda") return cuda;
  constexpr std::string_view prefix = "cuda:";
  if (text.starts_with(prefix) && !text.substr(prefix.size()).starts_with('-')) {
    int index = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data() + prefix.size(), end, index);
    if (error == std::errc{} && stop == end) return cuda(index);
  }
  detail::fail(ErrorKind::device, "\"", text, R"(" is not a device; write "cpu", "cuda" or "cuda:1")");
}

std::string to_string(Device device) { return device.is_cpu() ? "cpu" : detail::message("cuda:", device.index()); }
std::ostream& operator<<(std::ostream& stream, Device device) { return stream << to_string(device); }

}  // namespace wick
