#pragma once

// Fixtures that choose where a test runs.
//
// "The GPU" is a real one, or with WICK_TEST_FAKE_GPU=1 the fake driver, which runs the real kernels' source on the
// host. With neither, GPU tests are reported as skipped; WICK_REQUIRE_GPU=1 makes that a failure.

#include <gtest/gtest.h>

#include <wick/wick.h>

namespace wick::test {

/// Whether `cuda` is the fake. Emulated kernels are slow, so tests choose smaller sizes by it.
bool gpu_is_fake();

/// Skips the current test, or fails it under WICK_REQUIRE_GPU, unless there is a GPU. Call it from `SetUp`.
void need_gpu(bool real_only = false);

/// For a test that needs a GPU, fake or real.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override { need_gpu(); }
};

/// For a test that needs hardware or a vendor library.
class OnRealGpu : public testing::Test {
 protected:
  void SetUp() override { need_gpu(/*real_only=*/true); }
};

/// For `TEST_P` bodies that run once on the CPU and once on the GPU.
class OnEachDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (device().is_cuda()) need_gpu();
  }
  static Device device() { return GetParam(); }
};

}  // namespace wick::test

/// Declares a suite whose tests are named `Suite.Test/cpu` and `Suite.Test/cuda`.
#define WICK_SUITE_ON_EACH_DEVICE(Suite)                                        \
  class Suite : public ::wick::test::OnEachDevice {};                           \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(::wick::cpu, ::wick::cuda), \
                           [](const auto& instance) { return instance.param.is_cpu() ? "cpu" : "cuda"; })
