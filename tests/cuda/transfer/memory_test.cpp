// The caches, their caps, running out, and buffers that users lend.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "tests/cuda/fixtures.h"

namespace wick::test {
namespace {

Tensor bytes_on_gpu(size_t bytes) { return empty({bytes}, {.dtype = uint8, .device = cuda}); }

class Memory : public OnEachGpu {
 protected:
  void SetUp() override {
    OnEachGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    gpu::empty_cache();
    before_ = gpu::memory_stats();
  }
  void TearDown() override {
    if (!before_) return;
    gpu::set_memory_limit(SIZE_MAX);
    gpu::set_pinned_memory_limit(before_->pinned.limit);
    gpu::empty_cache();
  }
  const gpu::MemoryStats& before() const { return *before_; }

 private:
  std::optional<gpu::MemoryStats> before_;
};
INSTANTIATE_TEST_SUITE_P(, Memory, testing::Values(0U, 1U), gpu_name);

TEST_P(Memory, ThePeakStartsAgainFromWhatIsLive) {
  const Tensor kept = bytes_on_gpu(2 * mib);
  bytes_on_gpu(30 * mib);
  (void)empty({mib}).pin_memory();
  EXPECT_GE(gpu::memory_stats().device.peak_live, 32 * mib);
  EXPECT_GE(gpu::memory_stats().pinned.peak_live, 4 * mib);

  gpu::reset_peak_memory_stats();
  const gpu::MemoryStats reset = gpu::memory_stats();
  EXPECT_EQ(reset.device.peak_live, before().device.live + 2 * mib);
  EXPECT_EQ(reset.pinned.peak_live, before().pinned.live);
  bytes_on_gpu(4 * mib);
  EXPECT_EQ(gpu::memory_stats().device.peak_live, before().device.live + 6 * mib);
  EXPECT_THROW(gpu::reset_peak_memory_stats(cpu), Error);
}

TEST_P(Memory, StatsFollowTensorsAndTheCacheIsReused) {
  Tensor x = bytes_on_gpu(30 * mib);
  const Tensor view = x.slice(0, 0, 1);
  x = {};
  EXPECT_EQ(gpu::memory_stats().device.live, before().device.live + 30 * mib);
  EXPECT_GE(gpu::memory_stats().device.peak_live, 30 * mib);

  bytes_on_gpu(40 * mib);
  const gpu::CacheStats freed = gpu::memory_stats().device;
  EXPECT_GE(freed.cached, 40 * mib);
  bytes_on_gpu(39 * mib);
  EXPECT_EQ(gpu::memory_stats().device.driver_allocations, freed.driver_allocations);

  gpu::empty_cache();
  EXPECT_EQ(gpu::memory_stats().device.reserved(), before().device.reserved() + 30 * mib);
}

TEST_P(Memory, NeighbouringBlocksMerge) {
  bytes_on_gpu(96 * mib);
  const size_t allocations = gpu::memory_stats().device.driver_allocations;
  { const Tensor a = bytes_on_gpu(32 * mib), b = bytes_on_gpu(32 * mib), c = bytes_on_gpu(32 * mib); }
  bytes_on_gpu(96 * mib);
  EXPECT_EQ(gpu::memory_stats().device.driver_allocations, allocations);
}

TEST_P(Memory, SmallTensorsDoNotSettleInAHugeBlock) {
  if (before().free < 15 * gib) GTEST_SKIP() << "needs 15 GiB of free GPU memory";
  gpu::set_memory_limit(16 * gib);
  bytes_on_gpu(11 * gib);
  std::vector<Tensor> kept(30);
  for (Tensor& each : kept) each = bytes_on_gpu(16 * mib);
  const Tensor again = bytes_on_gpu(11 * gib);
  EXPECT_EQ(gpu::memory_stats().device.live, before().device.live + 11 * gib + 30 * (16 * mib));
}

TEST_P(Memory, RunningOutExplainsItselfAfterEmptyingTheCache) {
  if (before().free < 8 * gib) GTEST_SKIP() << "needs 8 GiB of free GPU memory";
  gpu::set_memory_limit(8 * gib);
  const Tensor held = bytes_on_gpu(6 * gib);
  bytes_on_gpu(gib);
  EXPECT_TRUE(throws(ErrorKind::out_of_memory,
                     {"empty", "cuda:0", "float32[1024, 1024, 1024]", "needs 4.00 GiB", "6.00 GiB live", "cached",
                      "limit of 8.00 GiB", "is free", "held by other programs", "set_memory_limit"},
                     [] {
                       empty({1024, 1024, 1024}, cuda);
                     }));
  EXPECT_LT(gpu::memory_stats().device.cached, 32 * mib);
}

TEST_P(Memory, TheCacheGivesWayToALargerRequest) {
  gpu::set_memory_limit(before().device.reserved() + 256 * mib);
  bytes_on_gpu(100 * mib).to(cpu);
  bytes_on_gpu(120 * mib);
  EXPECT_NO_THROW(bytes_on_gpu(250 * mib));
}

TEST_P(Memory, TheNextOpWorksAfterRunningOut) {
  EXPECT_EQ(sum(ones({3000}, cuda)).item<float>(), 3000);
  const size_t live = gpu::memory_stats().device.live;
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {"1.00 TiB"}, [] { bytes_on_gpu(1024 * gib); }));
  EXPECT_EQ(gpu::memory_stats().device.live, live);
  EXPECT_EQ(sum(ones({3000}, cuda)).item<float>(), 3000);
}

TEST_P(Memory, PastThePinnedCapPinningThrowsAndDownloadsStillWork) {
  gpu::set_pinned_memory_limit(before().pinned.reserved() + 4 * mib);
  const Tensor host = pattern(20 * mib + 1);
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {"pin_memory", "pinned memory", "20.0", "set_pinned_memory_limit"},
                     [&] { host.pin_memory(); }));
  const Tensor back = host.to(cuda).to(cpu);
  EXPECT_FALSE(back.is_pinned());
  EXPECT_TRUE(same_bytes(back, host));
  gpu::set_pinned_memory_limit(0);
  EXPECT_EQ(ones({}, cuda).item<float>(), 1);
}

TEST_P(Memory, PinningCopiesOnce) {
  const Tensor host = arange(6).reshape({2, 3}).t(), pinned = host.pin_memory();
  EXPECT_FALSE(host.is_pinned());
  EXPECT_TRUE(pinned.is_pinned() && pinned[1].is_pinned() && pinned.pin_memory().is_same(pinned));
  EXPECT_TRUE(matches(pinned, host));
  EXPECT_GT(gpu::memory_stats().pinned.live, before().pinned.live);
  EXPECT_TRUE(matches(host.to(cuda).pin_memory(), host));
}

TEST_P(Memory, ALoopThatUploadsAndNeverReadsStaysBounded) {
  const Tensor frame = pattern(8 * mib), total = zeros({1}, {.dtype = uint8, .device = cuda});
  keep_busy(200);
  for (int i = 0; i < sized(1000, 60); ++i) total.add_(frame.to(cuda).slice(0, 0, 1));
  const gpu::MemoryStats stats = gpu::memory_stats();
  EXPECT_LT(stats.device.reserved(), before().device.reserved() + sized(600, 400) * mib);
  EXPECT_LE(stats.staging.reserved(), 64 * mib);
  EXPECT_EQ(total.item<int>(), sized(1000, 60) * frame[0].item<int>() % 256);
}

TEST_P(Memory, AFailedMoveLeavesEveryTensorWhereItWas) {
  gpu::set_memory_limit(before().device.reserved() + 24 * mib);
  const std::vector<Tensor> tensors{ones({4, 4}).t().slice(0, 0, 2), pattern(mib), pattern(40 * mib)};
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {"move_to"}, [&] { move_to(tensors, cuda); }));
  for (const Tensor& tensor : tensors) EXPECT_EQ(tensor.device(), cpu);
  EXPECT_TRUE(same_bytes(tensors[1], pattern(mib)));
  EXPECT_EQ(gpu::memory_stats().device.live, before().device.live);
}

TEST_P(Memory, ACameraBufferCanBeRefilledAfterWait) {
  constexpr int64_t height = 100, width = 330, pitch = 1024;
  std::vector<uint8_t> buffer(height * pitch, 255);
  for (const bool pin : {false, true}) {
    const Tensor frame = from_blob(buffer.data(), {height, width, 3}, {pitch, 3, 1}, uint8, {.pin = pin});
    EXPECT_EQ(frame.is_pinned(), pin);
    std::vector<Tensor> sent;
    for (uint8_t shot = 0; shot < 4; ++shot) {
      frame.wait();
      EXPECT_TRUE(frame.ready());
      for (int64_t row = 0; row < height; ++row) std::memset(&buffer[row * pitch], shot, width * 3);
      sent.push_back(frame.to(cuda));
    }
    for (int shot = 0; shot < 4; ++shot) EXPECT_TRUE(is_all(sent[shot].to(cpu), shot));
  }
}

TEST_P(Memory, ADeleterRunsOnceAndOnlyAfterTheCopy) {
  for (const bool pin : {false, true}) {
    constexpr int64_t count = 1 << 20;
    std::vector<float> buffer(count, 3);
    int calls = 0;
    const auto scribble = [&](void* data) {
      ++calls;
      std::memset(data, 0, count * sizeof(float));
    };
    const Tensor sent = from_blob(buffer.data(), {count}, float32, {.pin = pin, .deleter = scribble}).to(cuda);
    gpu::synchronize();
    EXPECT_EQ(calls, 1);
    EXPECT_TRUE(is_all(sent.to(cpu), 3));
  }
}

TEST_P(Memory, WithNoDeleterTheBufferIsTheOwnersOnceTheTensorIsGone) {
  std::vector<float> buffer(1 << 20, 3);
  const Tensor sent = from_blob(buffer.data(), {buffer.size()}, float32, {.pin = true}).to(cuda);
  std::fill(buffer.begin(), buffer.end(), 0);
  EXPECT_TRUE(is_all(sent.to(cpu), 3));
}

TEST_P(Memory, ADeviceBufferCanBeBorrowed) {
  const Tensor owner = arange(6, {.dtype = float32, .device = cuda}) * 2;
  bool is_returned = false;
  Tensor borrowed = from_blob(owner.data<float>(), {2, 3}, {1, 2}, float32,
                              {.device = cuda, .deleter = [&](void*) { is_returned = true; }});
  EXPECT_TRUE(holds(borrowed, {0, 4, 8, 2, 6, 10}));
  borrowed += 1;
  EXPECT_FALSE(is_returned);
  borrowed = {};
  gpu::synchronize();
  EXPECT_TRUE(is_returned);
  EXPECT_TRUE(holds(owner, {1, 3, 5, 7, 9, 11}));
}

TEST_P(Memory, ABufferOnAnotherDeviceIsRefused) {
  float host[4] = {};
  const Tensor on_gpu = zeros({4}, cuda);
  bool is_deleted = false;
  EXPECT_TRUE(throws(ErrorKind::device, {"from_blob", "cpu", "cuda:0"}, [&] {
    from_blob(host, {4}, float32, {.device = cuda, .deleter = [&](void*) { is_deleted = true; }});
  }));
  EXPECT_FALSE(is_deleted);
  EXPECT_TRUE(throws(ErrorKind::device, {"from_blob", "cuda:0"},
                     [&] { from_blob(on_gpu.data<float>(), {4}, float32, {.pin = true}); }));
}

TEST_P(Memory, AForkedChildCanReadWhatWasDownloaded) {
  const Tensor host = full({1000}, 2.0, cuda).to(cpu);
  host.wait();
  const pid_t child = fork();
  if (child == 0) _exit(host[999].item<float>() == 2 ? 0 : 1);
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(Blob, RefusesBadBuffers) {
  alignas(8) char buffer[64] = {};
  EXPECT_TRUE(throws(ErrorKind::value, {"from_blob", "null"}, [] { from_blob(nullptr, {2}); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"aligned", "float32"}, [&] { from_blob(buffer + 1, {2}, float32); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"[2, 2]", "[1]"}, [&] { from_blob(buffer, {2, 2}, {1}, uint8); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"negative"}, [&] { from_blob(buffer, {2}, {-1}, uint8); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"larger"}, [&] { from_blob(buffer, {4}, {INT64_MAX / 2}, uint8); }));
  EXPECT_EQ(from_blob(nullptr, {0, 3}).numel(), 0);
}

TEST(Blob, AliasesTheBufferAndSurvivesAThrowingDeleter) {
  std::vector<int32_t> buffer{1, 2, 3};
  testing::internal::CaptureStderr();
  from_blob(buffer.data(), {3}, int32, {.deleter = [](void*) { throw std::runtime_error("oops"); }}).mul_(2);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("oops"), std::string::npos);
  EXPECT_EQ(buffer, (std::vector<int32_t>{2, 4, 6}));
}

TEST(MemoryOfTheDriver, ALoanIsUnpinnedAndEmptyCacheReturnsEverything) {
  const ScopedFake fake;
  std::vector<float> buffer(mib, 1);
  from_blob(buffer.data(), {mib}, float32, {.pin = true}).to(cuda).to(cpu);
  pattern(9 * mib).to(cuda);
  gpu::empty_cache();
  const FakeDriver::Counts counts = fake->counts();
  EXPECT_EQ(counts.user_pins, 0);
  EXPECT_EQ(counts.device_bytes + counts.pinned_bytes, 0U);
}

TEST(MemoryOfTheDriver, PinnedMemoryThatTheDriverRefusesIsAnError) {
  const ScopedFake fake({.pinned_memory = 4 * mib});
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {"pinned memory", "8.00 MiB"}, [] { pattern(8 * mib).pin_memory(); }));
  EXPECT_TRUE(throws(ErrorKind::out_of_memory, {"to", "stage a copy"}, [] { pattern(8 * mib).to(cuda); }));
  EXPECT_TRUE(same_bytes(pattern(100 * kib).to(cuda).to(cpu), pattern(100 * kib)));
}

TEST(MemoryOfTheDriver, AnOpOnOneStreamMakesOneDriverCall) {
  const ScopedFake fake;
  const Tensor a = ones({1024}, cuda);
  evaluate({a + a});
  const int calls = fake->counts().calls;
  for (int i = 0; i < 10; ++i) evaluate({a + a});
  EXPECT_EQ(fake->counts().calls, calls + 10);
}

}  // namespace
}  // namespace wick::test
