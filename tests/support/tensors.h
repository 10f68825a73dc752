#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {

inline constexpr double nan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double inf = std::numeric_limits<double>::infinity();

inline constexpr DType all_dtypes[] = {boolean, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64};
inline constexpr DType float_dtypes[] = {float16, bfloat16, float32, float64};

/// The device of the running `TEST_P`. The functions below make their tensors on it.
inline Device here() { return OnEachDevice::GetParam(); }

/// Whether the test runs on emulated kernels, which are too slow for large tensors.
inline bool is_emulated() { return here().is_cuda() && gpu_is_fake(); }

inline Tensor values(const std::vector<double>& elements, DType dtype = float32) {
  return tensor(elements).to(dtype).to(here());
}
inline Tensor integers(const std::vector<int64_t>& elements) { return tensor(elements).to(here()); }
inline Tensor leaf(const std::vector<double>& elements) { return values(elements).requires_grad_(); }

/// 0, 1, 2 and so on, in row-major order.
inline Tensor counting(const Shape& shape, DType dtype = float32) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return arange(count, {.dtype = dtype, .device = here()}).reshape(shape).detach();
}

/// Test inputs that owe nothing to the library's generator, and are the same with every standard library.
class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed * 0x9E3779B97F4A7C15) {}

  double between(double low, double high) {
    state_ = state_ * 6364136223846793005 + 1442695040888963407;
    return low + (high - low) * static_cast<double>(state_ >> 11) * 0x1p-53;
  }
  int below(int64_t count) { return static_cast<int>(between(0, static_cast<double>(count))); }
  std::vector<double> several(int64_t count, double low = -1, double high = 1) {
    std::vector<double> result(count);
    for (double& value : result) value = between(low, high);
    return result;
  }

 private:
  uint64_t state_;
};

}  // namespace wick::test

/// Expects the tensor's elements, in row-major order, to be exactly the listed ones.
#define EXPECT_HOLDS(actual, ...) EXPECT_TRUE(::wick::test::holds(actual, {__VA_ARGS__}))

/// Expects `statement` to throw an `Error` of that kind whose text contains each of the listed words.
#define EXPECT_REFUSED(statement, kind, ...) \
  EXPECT_TRUE(::wick::test::throws(::wick::ErrorKind::kind, {__VA_ARGS__}, [&] { statement; }))
