#pragma once

// The C++ type behind each dtype, and the conversions between them. Shared by the CPU and the GPU, so both round alike.

#include <cstdint>
#include <cstring>
#include <type_traits>

#include <wick/dtype.h>

#ifdef __CUDACC__
#define WICK_HD __host__ __device__ __forceinline__
#else
#define WICK_HD inline __attribute__((always_inline))
#endif

namespace wick::kernels {

template <class To, class From>
WICK_HD To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

/// IEEE binary16, for storage only.
struct Float16 {
  uint16_t bits;

  WICK_HD static Float16 from(float value) {
#ifdef __CUDA_ARCH__
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
#else
    const uint32_t word = bits_as<uint32_t>(value);
    const uint32_t sign = (word >> 16) & 0x8000;
    const uint32_t magnitude = word & 0x7fffffff;
    // Adding 0.5 leaves a subnormal's ten bits, rounded by the hardware, at the bottom of the sum.
    const uint32_t subnormal = bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5f) & 0x7ff;
    const uint32_t normal = (magnitude - (112u << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    const uint32_t rounded = magnitude >= (143u << 23) ? special : magnitude < (113u << 23) ? subnormal : normal;
    return {static_cast<uint16_t>(sign | rounded)};
#endif
  }

  WICK_HD float widen() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const uint32_t magnitude = bits & 0x7fffu;
    const uint32_t subnormal = bits_as<uint32_t>(static_cast<float>(magnitude) * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
    return bits_as<float>((bits & 0x8000u) << 16 | (magnitude < 0x400 ? subnormal : normal));
#endif
  }
};

/// The top half of a float, for storage only.
struct BFloat16 {
  uint16_t bits;

  WICK_HD static BFloat16 from(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return {bits};
#else
    const uint32_t word = bits_as<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffff) > 0x7f800000;
    return {static_cast<uint16_t>(is_nan ? 0x7fff : (word + 0x7fff + ((word >> 16) & 1)) >> 16)};
#endif
  }

  WICK_HD float widen() const { return bits_as<float>(static_cast<uint32_t>(bits) << 16); }
};

template <class T>
inline constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
template <class T>
inline constexpr bool is_float = is_half<T> || std::is_floating_point_v<T>;

/// Whether it is int8 or int16. Few kernels are built for those: the others are given them as int32.
constexpr bool is_short_integer(DType dtype) { return dtype == int8 || dtype == int16; }
template <class T>
inline constexpr bool is_short = std::is_same_v<T, int8_t> || std::is_same_v<T, int16_t>;

/// The type that arithmetic on `T` is done in.
template <class T>
using Compute = std::conditional_t<is_half<T>, float, T>;

/// `value` as a `To`. Defined for every input: a float saturates at the ends of int32 and int64, NaN gives 0, and
/// narrower integers wrap.
template <class To, class From>
WICK_HD To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_half<From>) {
    return convert<To>(value.widen());
  } else if constexpr (is_half<To>) {
    return To::from(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && (std::is_same_v<To, uint8_t> || is_short<To>)) {
    return static_cast<To>(convert<int64_t>(value));
  } else if constexpr (std::is_floating_point_v<From> && std::is_signed_v<To> && std::is_integral_v<To>) {
    constexpr auto highest = static_cast<To>(~std::make_unsigned_t<To>{0} >> 1);
    constexpr auto bound = -static_cast<From>(-highest - 1);
    return value >= bound ? highest : value > -bound ? static_cast<To>(value) : value < 0 ? -highest - 1 : 0;
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): an int8 is a number.
  }
}

template <class T>
WICK_HD Compute<T> widen(T value) {
  return convert<Compute<T>>(value);
}

/// `value` as a `T`, by the rules of `convert`.
template <class T>
inline T scalar_as(Scalar value) {
  return value.dtype() == float64 ? convert<T>(value.as<double>()) : convert<T>(value.as<int64_t>());
}

/// Calls `body.template operator()<T>()` with the element type of `dtype`.
template <class Body>
inline decltype(auto) with_element(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::boolean:
      return body.template operator()<bool>();
    case DType::uint8:
      return body.template operator()<uint8_t>();
    case DType::int8:
      return body.template operator()<int8_t>();
    case DType::int16:
      return body.template operator()<int16_t>();
    case DType::int32:
      return body.template operator()<int32_t>();
    case DType::int64:
      return body.template operator()<int64_t>();
    case DType::float16:
      return body.template operator()<Float16>();
    case DType::bfloat16:
      return body.template operator()<BFloat16>();
    case DType::float32:
      return body.template operator()<float>();
    default:
      return body.template operator()<double>();
  }
}

/// The same for a dtype that is known to be floating point.
template <class Body>
inline decltype(auto) with_float(DType dtype, Body&& body) {
  switch (dtype) {
    case DType::float16:
      return body.template operator()<Float16>();
    case DType::bfloat16:
      return body.template operator()<BFloat16>();
    case DType::float32:
      return body.template operator()<float>();
    default:
      return body.template operator()<double>();
  }
}

}  // namespace wick::kernels
