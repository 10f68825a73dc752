#pragma once

#include <cstring>
#include <optional>
#include <string>

#include "src/cuda/runtime.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"
#include "tests/support/fake_driver.h"

namespace wick::test {

inline constexpr size_t kib = size_t{1} << 10, mib = size_t{1} << 20, gib = size_t{1} << 30;

/// While it lives, `cuda` is a fake of its own.
class ScopedFake {
 public:
  explicit ScopedFake(const FakeOptions& options = {})
      : previous_(detail::Runtime::install(nullptr)), driver_(install_fake_gpu(options)) {}
  ~ScopedFake() {
    driver_.drain();
    gpu::empty_cache();
    detail::Runtime::install(previous_);
  }
  ScopedFake(const ScopedFake&) = delete;
  ScopedFake& operator=(const ScopedFake&) = delete;

  FakeDriver* operator->() const { return &driver_; }

 private:
  detail::Runtime* previous_;
  FakeDriver& driver_;
};

/// Runs a test on the GPU (0), which is real or the lazy fake, and on fakes that shuffle their streams by a seed.
class OnEachGpu : public testing::TestWithParam<unsigned> {
 protected:
  void SetUp() override { is_shuffled() ? (void)fake_.emplace(FakeOptions{.seed = GetParam()}) : need_gpu(); }

  static bool is_shuffled() { return GetParam() != 0; }
  static bool is_real() { return !is_shuffled() && !gpu_is_fake(); }
  /// Emulated kernels are slow.
  static int64_t sized(int64_t on_hardware, int64_t on_fake) { return is_real() ? on_hardware : on_fake; }

  /// Queues products on the current stream that take the fastest GPUs about this long, and returns the last.
  static Tensor keep_busy(int milliseconds) {
    const int64_t side = sized(4096, 4);
    const Tensor factor = zeros({side, side}, cuda);
    Tensor product = factor;
    for (int i = 0; i < sized(milliseconds / 2, 5); ++i) product = matmul(product, factor);
    evaluate({product});
    return product;
  }

  /// A shuffled fake may have finished anything.
  static void expect_still_running(const Tensor& busy) { EXPECT_TRUE(is_shuffled() || !busy.ready()); }

  /// Runs `scenario` twice, so that the second time no kernel or memory has to come from the driver.
  template <class Scenario>
  static void once_warm(const Scenario& scenario) {
    for (const bool is_warm : {false, true}) {
      scenario(is_warm);
      gpu::synchronize();
    }
  }

 private:
  std::optional<ScopedFake> fake_;
};

inline std::string gpu_name(const testing::TestParamInfo<unsigned>& instance) {
  return instance.param == 0 ? "cuda" : "shuffled" + std::to_string(instance.param);
}

/// A `NoHostWait` that holds only when asked to.
class NoWaitIf {
 public:
  explicit NoWaitIf(bool holds) {
    if (holds) guard_.emplace();
  }

 private:
  std::optional<NoHostWait> guard_;
};

/// Bytes that differ by position and seed.
inline Tensor pattern(size_t bytes, uint32_t seed = 1) {
  Tensor result = empty({bytes}, uint8);
  auto* data = result.data<uint8_t>();
  for (size_t i = 0; i < bytes; ++i) data[i] = static_cast<uint8_t>((i + seed) * 2654435761U >> 19);
  return result;
}

/// For large contiguous CPU tensors.
inline bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && a.dtype() == b.dtype() &&
         std::memcmp(a.data<const void>(), b.data<const void>(), a.numel() * element_size(a.dtype())) == 0;
}

inline bool is_all(const Tensor& tensor, Scalar value) { return all(tensor == value).item<bool>(); }

}  // namespace wick::test

#define WICK_SUITE_ON_EACH_GPU(Suite)              \
  class Suite : public ::wick::test::OnEachGpu {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(0U, 1U, 2U, 3U), ::wick::test::gpu_name)
