#pragma once

// Operands for calling the CPU back end directly, and the fixture that runs a test on each instruction set.

#include <cmath>
#include <cstring>
#include <functional>
#include <vector>

#include <gtest/gtest.h>

#include <wick/error.h>
#include "kernels/element.h"

#include "src/cpu/allocator.h"
#include "src/cpu/instruction_set.h"

namespace wick::test {

using detail::cpu_backend;
using detail::View;
using Values = std::vector<double>;

inline constexpr DType all_dtypes[] = {boolean, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64};
inline constexpr DType number_dtypes[] = {uint8, int32, int64, float16, bfloat16, float32, float64};
inline constexpr DType float_dtypes[] = {float16, bfloat16, float32, float64};

enum class Layout { contiguous, transposed, spaced };
inline constexpr Layout all_layouts[] = {Layout::contiguous, Layout::transposed, Layout::spaced};

/// The gap between 1 and the next number.
inline double epsilon(DType dtype) {
  return dtype == float16 ? 0x1p-10 : dtype == bfloat16 ? 0x1p-7 : dtype == float32 ? 0x1p-23 : 0x1p-52;
}

/// Repeatable values in [low, high).
inline Values noise(int64_t count, double low, double high, uint64_t seed = 1) {
  Values values(count);
  for (double& value : values) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    value = low + (high - low) * static_cast<double>(seed >> 11) * 0x1p-53;
  }
  return values;
}

/// For each element of `shape` in row-major order, its offset under `strides`.
inline std::vector<int64_t> offsets_of(const Shape& shape, const Shape& strides) {
  std::vector<int64_t> offsets{0};
  for (int dim = 0; dim < shape.size(); ++dim) {
    const int64_t size = shape[dim], stride = strides[dim];
    std::vector<int64_t> longer(offsets.size() * size);
    int64_t* next = longer.data();
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < size; ++i) *next++ = offset + i * stride;
    }
    offsets = std::move(longer);
  }
  return offsets;
}

inline Values values_of(const View& view) {
  const std::vector<int64_t> offsets = offsets_of(view.shape, view.strides);
  Values values(offsets.size());
  kernels::with_element(view.dtype, [&, next = values.data()]<class T>() mutable {
    for (const int64_t offset : offsets) *next++ = kernels::convert<double>(static_cast<const T*>(view.data)[offset]);
  });
  return values;
}

/// A view that is one element off alignment, in memory whose other bytes must stay as they are.
class Array : public View {
 public:
  Array(const Shape& sizes, DType type, Layout layout = Layout::contiguous)
      : View{.dtype = type, .shape = sizes, .strides = sizes} {
    int64_t span = layout == Layout::spaced ? 2 : 1;
    for (int i = 0; i < shape.size(); ++i) {
      const int dim = layout == Layout::transposed ? i : shape.size() - 1 - i;
      strides[dim] = span;
      span = span * shape[dim] + (layout == Layout::spaced ? 1 : 0);
    }
    memory_ = detail::host::allocate((span + 2) * element_size(dtype), {shape, dtype});
    std::memset(memory_->data(), untouched, memory_->bytes());
    storage = memory_.get();
    data = memory_->data() + element_size(dtype);
  }

  Array(const Shape& sizes, DType type, const Values& values, Layout layout = Layout::contiguous)
      : Array(sizes, type, layout) {
    kernels::with_element(dtype, [&, next = values.data()]<class T>() mutable {
      for (const int64_t at : offsets_of(shape, strides)) static_cast<T*>(data)[at] = kernels::convert<T>(*next++);
    });
  }

  /// Fractions in [low, high) for floats, and whole numbers from 0 to 9 otherwise.
  static Array sample(const Shape& sizes, DType type, Layout layout = Layout::contiguous, uint64_t seed = 1,
                      double low = -3, double high = 3) {
    const int64_t count = View{.shape = sizes}.numel();
    Values values = is_floating_point(type) ? noise(count, low, high, seed) : noise(count, 0, 10, seed);
    if (type == boolean) std::transform(values.begin(), values.end(), values.begin(), [](double x) { return x < 5; });
    return {sizes, type, values, layout};
  }

  std::string bytes() const { return {reinterpret_cast<const char*>(memory_->data()), memory_->bytes()}; }

  bool surroundings_are_untouched() const {
    std::string rest = bytes();
    const size_t size = element_size(dtype);
    char* first = rest.data() + size;
    for (const int64_t offset : offsets_of(shape, strides)) std::memset(first + offset * size, untouched, size);
    return rest == std::string(rest.size(), untouched);
  }

 private:
  static constexpr char untouched = 0x5a;
  detail::Ref<detail::Storage> memory_;
};

/// Whether each element is the expected one, once that is rounded to the dtype, within `ulps` of its size plus
/// `absolute`. NaN matches only NaN, and an infinity only itself.
inline testing::AssertionResult agrees(const Array& actual, const Values& expected, double ulps = 0,
                                       double absolute = 0) {
  if (!actual.surroundings_are_untouched()) return testing::AssertionFailure() << "wrote outside the view";
  const Values got = values_of(actual), wanted = values_of(Array(actual.shape, actual.dtype, expected));
  const double relative = ulps * epsilon(actual.dtype);
  for (size_t i = 0; i < got.size(); ++i) {
    const double a = got[i], b = wanted[i];
    if (a == b || (a != a && b != b)) continue;
    if (std::isfinite(b) && std::abs(a - b) <= relative * std::abs(b) + absolute) continue;
    return testing::AssertionFailure() << actual.dtype << actual.shape << " has " << a << " at " << i << ", not " << b;
  }
  return testing::AssertionSuccess();
}

/// What `compute` gives, which must be the same to the bit on any number of threads.
inline Array on_any_threads(const std::function<Array()>& compute) {
  const int usual = get_num_threads();
  set_num_threads(1);
  Array alone = compute();
  for (const int threads : {2, 5}) {
    set_num_threads(threads);
    EXPECT_TRUE(compute().bytes() == alone.bytes()) << "the result changes with " << threads << " threads";
  }
  set_num_threads(usual);
  return alone;
}

/// The same for an op that writes a fresh array.
inline Array result_of(const Shape& shape, DType dtype, const std::function<void(const View&)>& op,
                       Layout layout = Layout::contiguous) {
  return on_any_threads([&] {
    Array out(shape, dtype, layout);
    op(out);
    return out;
  });
}

class EachInstructionSet : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    for (const auto& set : detail::host::usable_instruction_sets()) {
      if (std::string_view(set.name) == GetParam()) return detail::host::use_instruction_set(set);
    }
    GTEST_SKIP() << "this build or this processor has no " << GetParam();
  }
  void TearDown() override { detail::host::use_instruction_set(usual_); }

 private:
  const detail::host::InstructionSet& usual_ = detail::host::instruction_set();
};

#define WICK_ON_EACH_INSTRUCTION_SET(Suite)                                        \
  class Suite : public EachInstructionSet {};                                      \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values("baseline", "avx2", "avx512"), \
                           [](const auto& each) { return std::string(each.param); })

}  // namespace wick::test
