#pragma once

// `Shape`, a short list of integers such as `{2, 3}`. It holds a tensor's sizes or strides, or the dimensions that an
// op works on.

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <wick/arguments.h>

namespace WICK_API wick {

/// The most dimensions that a tensor can have.
inline constexpr int max_rank = 8;

/// Up to `max_rank` integers held inline: sizes, strides or dimensions. Written `{2, 3}`, in any integer types.
/// A bool or a floating number does not compile, and more than `max_rank` of them throws.
class Shape {
 public:
  constexpr Shape() = default;
  template <detail::SameKind<int64_t>... Values>
  Shape(Values... values) {
    const int64_t all[] = {static_cast<int64_t>(values)...};
    assign(all);
  }
  Shape(std::span<const int64_t> values) { assign(values); }
  Shape(const std::vector<int64_t>& values) { assign(values); }

  /// How many integers it holds: for a tensor's shape, the rank.
  int size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// Unchecked, like `std::vector`'s. `Tensor::size(dim)` checks, and takes negative dims.
  int64_t operator[](int position) const { return values_[position]; }
  int64_t& operator[](int position) { return values_[position]; }
  int64_t back() const { return values_[size_ - 1]; }

  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + size_; }

  std::vector<int64_t> vec() const { return {begin(), end()}; }

  void push_back(Integer value) { insert(size_, value); }
  void insert(int position, Integer value);
  void erase(int position);

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.size_ != b.size_) return false;
    for (int i = 0; i < a.size_; ++i) {
      if (a.values_[i] != b.values_[i]) return false;
    }
    return true;
  }
  friend std::ostream& operator<<(std::ostream& stream, const Shape& shape);

 private:
  void assign(std::span<const int64_t> values) {
    if (values.size() > max_rank) refuse_rank(values);
    for (const int64_t value : values) values_[size_++] = value;
  }
  [[noreturn]] static void refuse_rank(std::span<const int64_t> values);

  int64_t values_[max_rank] = {};
  int size_ = 0;
};

/// The dimensions that an op works on: `0` or `{0, 1}`, negative from the end. For a reduction, `{}` means all.
using Dims = Shape;

/// Such as "[2, 3]".
std::string to_string(const Shape& shape);

}  // namespace wick
