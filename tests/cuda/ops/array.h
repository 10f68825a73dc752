#pragma once

// Strided GPU arrays for calling the back end directly, with any strides and misalignment, and with guard elements
// around and between their own.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include "kernels/element.h"
#include "src/core/check.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/memory/allocation.h"
#include "src/cuda/runtime.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {

using detail::cuda_backend;
using detail::message;
using Values = std::vector<double>;
using Formula = std::function<double(int64_t)>;

inline constexpr DType every_dtype[] = {boolean, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64};
inline constexpr DType number_dtypes[] = {uint8, int32, int64, float16, bfloat16, float32, float64};
inline constexpr DType float_dtypes[] = {float16, bfloat16, float32, float64};

/// `value` as that dtype holds it.
inline double rounded(double value, DType dtype) {
  return kernels::with_element(dtype, [=]<class T>() { return kernels::convert<double>(kernels::convert<T>(value)); });
}

/// A few units in the last place of results of about 1.
inline Tolerance rounding_of(DType dtype) {
  const double error = dtype == bfloat16 ? 0x1p-7 : dtype == float16 ? 0x1p-10 : dtype == float32 ? 4e-6 : 1e-13;
  return {error, error};
}

/// Whole numbers in [low, low + count) with no short period. Small ones keep sums and products exact.
inline Formula scattered(int seed, int low = 0, int count = 7) {
  return [=](int64_t i) {
    uint64_t mixed = (static_cast<uint64_t>(i) + 7919 * seed + 1) * 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9;
    return low + static_cast<int>((mixed >> 33) % count);
  };
}

inline Values tabulate(int64_t count, const Formula& formula) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = formula(i);
  return values;
}

struct Layout {
  Shape shape;
  Shape strides = {};  ///< Contiguous if left out.
  int64_t offset = 0;  ///< From an aligned address, in elements.

  Shape actual_strides() const {
    if (!strides.empty()) return strides;
    Shape dense = shape;
    for (int64_t dim = shape.size() - 1, step = 1; dim >= 0; step *= shape[dim--]) dense[dim] = step;
    return dense;
  }
  std::string text() const { return message(shape, " by ", actual_strides(), " from ", offset); }
};

/// The dot product of `strides` with the row-major position `index` in `shape`.
inline int64_t offset_at(int64_t index, const Shape& shape, const Shape& strides) {
  int64_t offset = 0;
  for (int dim = shape.size() - 1; dim >= 0; index /= shape[dim--]) offset += index % shape[dim] * strides[dim];
  return offset;
}

class Array : public detail::View {
 public:
  /// Element i, in row-major order, starts as `formula(i)`. With no formula it starts as a guard.
  Array(DType type, const Layout& layout, const Formula& formula = nullptr)
      : View{nullptr, nullptr, type, layout.shape, layout.actual_strides()}, start_(margin + layout.offset) {
    const size_t bytes = place_of(numel() - 1) + (1 + margin) * element_size(dtype);
    memory_ = cuda_backend().allocate(cuda, bytes, {shape, dtype});
    storage = memory_.get();
    data = storage->data() + place_of(0);
    host_ = detail::allocate_staging(detail::Runtime::get(), bytes);
    host_->wait(detail::Access::write);
    std::memset(host_->data(), guard, bytes);
    kernels::with_element(dtype, [&]<class T>() {
      for (int64_t i = 0, count = formula ? numel() : 0; i < count; ++i) {
        *reinterpret_cast<T*>(host_->data() + place_of(i)) = kernels::convert<T>(formula(i));
      }
    });
    move(*memory_, *host_, detail::Direction::upload);
  }

  /// The elements in row-major order. Fails the test if anything around them has been written.
  Values values() const {
    move(*host_, *memory_, detail::Direction::download);
    host_->wait(detail::Access::write);
    Values values(numel());
    kernels::with_element(dtype, [&]<class T>() {
      using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
      std::vector<Stored*> places(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        places[i] = reinterpret_cast<Stored*>(host_->data() + place_of(i));
        values[i] = kernels::convert<double>(*places[i]);
      }
      for (void* place : places) std::memset(place, guard, sizeof(T));
    });
    const std::string guards(memory_->bytes(), guard);
    EXPECT_EQ(std::memcmp(host_->data(), guards.data(), guards.size()), 0) << "a write outside the view";
    return values;
  }

  /// Whether the elements are the expected ones, once those are rounded to the dtype. NaN matches only NaN.
  testing::AssertionResult holds(const Formula& expected, Tolerance tolerance = {}) const {
    const Values actual = values();
    for (size_t i = 0; i < actual.size(); ++i) {
      const double wanted = rounded(expected(i), dtype);
      const double allowed = std::isfinite(wanted) ? tolerance.absolute + tolerance.relative * std::abs(wanted) : 0;
      if (actual[i] == wanted || std::abs(actual[i] - wanted) <= allowed) continue;
      if (std::isnan(actual[i]) && std::isnan(wanted)) continue;
      return testing::AssertionFailure() << dtype << " element " << i << " is " << actual[i] << ", not " << wanted;
    }
    return testing::AssertionSuccess();
  }
  testing::AssertionResult holds(const Values& expected, Tolerance tolerance = {}) const {
    return holds([&](int64_t i) { return expected.at(i); }, tolerance);
  }

 private:
  static constexpr int64_t margin = 256;
  static constexpr char guard = 0x5d;  ///< Large in every dtype, so that reading it shows too.

  size_t place_of(int64_t index) const {
    return (start_ + (index > 0 ? offset_at(index, shape, strides) : 0)) * element_size(dtype);
  }

  void move(detail::Storage& to, detail::Storage& from, detail::Direction direction) const {
    detail::Launch launch(cuda);
    launch.uses(&to, detail::Access::write);
    launch.uses(&from, detail::Access::read);
    launch.copy(to.data(), from.data(), memory_->bytes(), direction);
  }

  int64_t start_;
  detail::Ref<detail::Storage> memory_, host_;
};

/// Makes small problems split as those past 2^31 elements do.
class LoweredIndexLimit {
 public:
  explicit LoweredIndexLimit(int64_t limit) : before_(detail::index_limit.exchange(limit)) {}
  ~LoweredIndexLimit() { detail::index_limit = before_; }
  LoweredIndexLimit(const LoweredIndexLimit&) = delete;
  LoweredIndexLimit& operator=(const LoweredIndexLimit&) = delete;

 private:
  int64_t before_;
};

}  // namespace wick::test
