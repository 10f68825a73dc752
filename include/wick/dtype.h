#pragma once

// The types that a tensor's elements can have, such as `float32`, and `Scalar`, which holds a plain number for an op.

#include <cstddef>
#include <cstdint>
#include <iosfwd>  // It declares std::string too, and <string> would double the time of most kernel files in nvcc.
#include <type_traits>

#include <wick/export.h>

namespace WICK_API wick {

/// The type of a tensor's elements. The 16-bit floats are storage: ops compute in float32 and round once.
enum class DType : uint8_t { boolean, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64 };

inline constexpr DType boolean = DType::boolean;
inline constexpr DType uint8 = DType::uint8;
inline constexpr DType int8 = DType::int8;
inline constexpr DType int16 = DType::int16;
inline constexpr DType int32 = DType::int32;
inline constexpr DType int64 = DType::int64;
inline constexpr DType float16 = DType::float16;
inline constexpr DType bfloat16 = DType::bfloat16;
inline constexpr DType float32 = DType::float32;
inline constexpr DType float64 = DType::float64;

/// Bytes per element.
constexpr size_t element_size(DType dtype) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8:
    case DType::int8:
      return 1;
    case DType::int16:
    case DType::float16:
    case DType::bfloat16:
      return 2;
    case DType::int32:
    case DType::float32:
      return 4;
    default:
      return 8;
  }
}

constexpr bool is_floating_point(DType dtype) { return dtype >= DType::float16; }

/// The dtype of `a + b` for tensors of these dtypes, by PyTorch's table.
DType promote_types(DType a, DType b);

/// The constant's name, such as "float32".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& stream, DType dtype);

/// A C++ type that is the element of some dtype: bool, uint8_t, a signed integer other than char, float or double.
template <class T>
concept Element = std::is_same_v<T, bool> || std::is_same_v<T, uint8_t> || std::is_same_v<T, float> ||
    std::is_same_v<T, double> ||
    (std::is_integral_v<T>&& std::is_signed_v<T> && !std::is_same_v<T, char> && sizeof(T) <= 8);

template <Element T>
inline constexpr DType dtype_of = std::is_same_v<T, bool>       ? boolean
                                  : std::is_floating_point_v<T> ? (sizeof(T) == 4 ? float32 : float64)
                                  : sizeof(T) == 1              ? (std::is_signed_v<T> ? int8 : uint8)
                                  : sizeof(T) == 2              ? int16
                                                                : (sizeof(T) == 4 ? int32 : int64);

/// A number that is not a tensor: a bool, an integer or a double. It travels in a kernel's arguments, so `x * 2`
/// uploads nothing. In type promotion it counts by its category alone, as a Python number does.
class Scalar {
 public:
  constexpr Scalar() = default;
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  constexpr Scalar(T value) {
    if constexpr (std::is_floating_point_v<T>) {
      dtype_ = float64;
      real_ = static_cast<double>(value);
    } else {
      dtype_ = std::is_same_v<T, bool> ? boolean : int64;
      integer_ = static_cast<int64_t>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number.
    }
  }

  /// `boolean`, `int64` or `float64`.
  constexpr DType dtype() const { return dtype_; }

  /// The value, converted as `static_cast` would.
  template <class T>
  constexpr T as() const {
    return dtype_ == float64 ? static_cast<T>(real_) : static_cast<T>(integer_);
  }

 private:
  DType dtype_ = int64;
  int64_t integer_ = 0;
  double real_ = 0;
};

}  // namespace wick
