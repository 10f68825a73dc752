#pragma once

// What the tests of wick::linalg share.

#include <functional>

#include <wick/linalg.h>

#include "src/cuda/platform/library.h"
#include "tests/linalg/stand_in.h"
#include "tests/support/tensors.h"

namespace wick::test {

/// On a GPU it needs cuSOLVER and cuFFT, which on the fake are the stand-in.
class WithLinalg : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (IsSkipped() || HasFatalFailure() || device().is_cpu()) return;
    if (gpu_is_fake()) use_linalg_stand_in();
    for (const detail::Vendor vendor : {detail::Vendor::cusolver, detail::Vendor::cufft}) {
      const detail::VendorLibrary& library = detail::vendor_library(vendor);
      if (library.usable()) continue;
      ASSERT_FALSE(gpu_is_fake()) << library.problem;
      GTEST_SKIP() << library.problem;
    }
  }
};

#define WICK_LINALG_SUITE(Suite)                                \
  class Suite : public WithLinalg {};                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(cpu, cuda), \
                           [](const auto& instance) { return instance.param.is_cpu() ? "cpu" : "cuda"; })

inline constexpr Tolerance tight{1e-9, 1e-9};

/// Numbers between -1 and 1, which depend only on the shape and the seed.
inline Tensor noise(const Shape& shape, uint64_t seed = 1, DType dtype = float64) {
  return values(Dice(seed).several(empty(shape).numel()), dtype).view(shape).detach();
}

/// Has a GPU throw what it has found.
inline void finish() {
  if (here().is_cuda()) gpu::synchronize();
}

using Function = std::function<Tensor(const std::vector<Tensor>&)>;

/// Compares the gradient of a weighted sum of the result with finite differences, along a direction for each input.
inline testing::AssertionResult has_right_gradient(const Function& function, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> leaves;
  leaves.reserve(inputs.size());
  for (const Tensor& input : inputs) leaves.push_back(input.clone().requires_grad_());
  const Tensor result = function(leaves), weights = noise(result.shape(), 77);
  const std::vector<Tensor> gradients = grad({sum(result * weights)}, leaves);
  for (size_t i = 0; i < inputs.size(); ++i) {
    constexpr double step = 1e-6;
    const Tensor direction = noise(inputs[i].shape(), 78 + i);
    const auto moved_by = [&](double distance) {
      std::vector<Tensor> moved = leaves;
      moved[i] = (inputs[i] + distance * direction).requires_grad_();
      return sum(function(moved) * weights).item<double>();
    };
    const double expected = (moved_by(step) - moved_by(-step)) / (2 * step);
    const auto actual = sum(gradients[i] * direction).item<double>();
    if (!(std::abs(actual - expected) <= 1e-5 * (1 + std::abs(expected)))) {
      return testing::AssertionFailure() << "the slope for input " << i << " is " << actual << ", not " << expected;
    }
  }
  return testing::AssertionSuccess();
}

/// The same for the function and for its gradient.
inline testing::AssertionResult has_right_derivatives(const Function& function, const std::vector<Tensor>& inputs) {
  if (testing::AssertionResult first = has_right_gradient(function, inputs); !first) return first;
  const auto gradient = [&](const std::vector<Tensor>& leaves) {
    // The sine makes the incoming gradient depend on the inputs too.
    std::vector<Tensor> parts = grad({sum(sin(function(leaves)))}, leaves, {.create_graph = true});
    for (Tensor& part : parts) part = part.flatten();
    return cat(parts);
  };
  return has_right_gradient(gradient, inputs) << " in the second derivative";
}

}  // namespace wick::test
