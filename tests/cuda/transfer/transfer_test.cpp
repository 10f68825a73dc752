// Copies between devices arrive whole, in order with all other work, and without holding the host.

#include <functional>
#include <stdexcept>
#include <vector>

#include "tests/cuda/fixtures.h"

namespace wick::test {
namespace {

constexpr DType all_dtypes[] = {float64, float32, float16, bfloat16, int64, int32, int16, int8, uint8, boolean};

struct Layout {
  const char* name;
  Tensor (*view)(const Tensor& six_by_eight);
  bool is_writable = true;
};

const Layout layouts[] = {
    {"whole", [](const Tensor& x) { return x; }},
    {"transposed", [](const Tensor& x) { return x.t(); }},
    {"offset rows", [](const Tensor& x) { return x.slice(0, 1, 4); }},
    {"padded rows", [](const Tensor& x) { return x.slice(1, 0, 7); }},
    {"sparse", [](const Tensor& x) { return x.slice(1, 1, 8, 3).slice(0, 1, 6, 2); }},
    {"column", [](const Tensor& x) { return x.select(1, 3); }},
    {"element", [](const Tensor& x) { return x[2][5]; }},
    {"empty", [](const Tensor& x) { return x.slice(0, 2, 2); }},
    {"expanded",
     [](const Tensor& x) {
       return x[1].expand({5, 8});
     },
     false},
};

Tensor sample(DType dtype) {
  const Tensor values = arange(48).reshape({6, 8});
  return dtype == boolean ? sin(values) > 0 : values.to(dtype);
}

enum class Memory { pageable, pinned, device };
constexpr Memory all_memories[] = {Memory::pageable, Memory::pinned, Memory::device};

Tensor copy_in(Memory memory, const Tensor& host) {
  return memory == Memory::pageable ? host.clone() : memory == Memory::pinned ? host.pin_memory() : host.to(cuda);
}

WICK_SUITE_ON_EACH_GPU(Transfer);

TEST_P(Transfer, KeepsEveryDtypeAndLayout) {
  for (const DType dtype : all_dtypes) {
    for (const Layout& layout : layouts) {
      SCOPED_TRACE(to_string(dtype) + ", " + layout.name);
      const Tensor host = sample(dtype), expected = layout.view(host);
      EXPECT_TRUE(matches(layout.view(host).to(cuda), expected));
      EXPECT_TRUE(matches(layout.view(host.pin_memory()).to(cuda), expected));
      EXPECT_TRUE(matches(layout.view(host.to(cuda)).to(cpu), expected));
    }
  }
}

TEST_P(Transfer, ConvertsOnTheWay) {
  for (const DType from : {float64, float16, int32, uint8}) {
    for (const DType to : all_dtypes) {
      SCOPED_TRACE(to_string(from) + " to " + to_string(to));
      const Tensor host = sample(from), expected = host.t().slice(0, 1).to(to);
      EXPECT_TRUE(matches(host.t().slice(0, 1).to(cuda, to), expected));
      EXPECT_TRUE(matches(host.to(cuda).t().slice(0, 1).to(cpu, to), expected));
    }
  }
}

// One size on each side of every point where a copy changes its route.
TEST_P(Transfer, KeepsEveryByteAtEverySize) {
  std::vector<size_t> sizes{1, 3, 602112, 7680000, 25 * mib + 5};
  for (const size_t edge : {size_t{256}, 4 * kib, 16 * kib, 64 * kib, 128 * kib, mib, 8 * mib}) {
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  }
  if (is_real()) sizes.push_back(300 * mib + 7);
  const Tensor source = pattern(*std::max_element(sizes.begin(), sizes.end()) + 1);
  for (const size_t bytes : sizes) {
    SCOPED_TRACE(bytes);
    const Tensor misaligned = source.narrow(0, 1, static_cast<int64_t>(bytes));
    EXPECT_TRUE(same_bytes(misaligned.to(cuda).to(cpu), misaligned));
    const Tensor pageable = empty({bytes}, uint8);
    pageable.copy_(misaligned.pin_memory().to(cuda));
    EXPECT_TRUE(same_bytes(pageable, misaligned));
  }
}

TEST_P(Transfer, CopyIntoAViewLeavesTheRestAlone) {
  for (const Memory from : all_memories) {
    for (const Memory to : all_memories) {
      for (const Layout& layout : layouts) {
        if (!layout.is_writable) continue;
        SCOPED_TRACE(std::to_string(static_cast<int>(from)) + " to " + std::to_string(static_cast<int>(to)) + ", " +
                     layout.name);
        for (const DType dtype : {float32, uint8, int64}) {
          const Tensor expected = full({6, 8}, -1.0), target = copy_in(to, expected);
          layout.view(expected).copy_(layout.view(sample(dtype)));
          layout.view(target).copy_(copy_in(from, layout.view(sample(dtype)).contiguous()));
          EXPECT_TRUE(matches(target, expected));
        }
      }
    }
  }
}

TEST_P(Transfer, UploadIntoColumnsAndDownloadOfATranspose) {
  const Tensor grid = zeros({2, 4}, cuda);
  grid[{range(), range(0, 2)}].copy_(tensor({1.F, 2.F, 3.F, 4.F}).reshape({2, 2}));
  EXPECT_TRUE(holds(grid, {1, 2, 0, 0, 3, 4, 0, 0}));
  EXPECT_TRUE(holds(arange(6).reshape({2, 3}).to(cuda).t().to(cpu), {0, 3, 1, 4, 2, 5}));
}

TEST_P(Transfer, CopyBroadcasts) {
  const Tensor on_gpu = zeros({2, 3}, cuda), on_host = zeros({2, 3});
  on_gpu.copy_(tensor({1, 2, 3}));
  on_host.copy_(tensor({4, 5}, cuda).reshape({2, 1}));
  EXPECT_TRUE(holds(on_gpu, {1, 2, 3, 1, 2, 3}));
  EXPECT_TRUE(holds(on_host, {4, 4, 4, 5, 5, 5}));
  EXPECT_TRUE(throws(ErrorKind::shape, {"copy_", "[2, 3]", "[4]"}, [&] { on_gpu.copy_(ones({4})); }));
}

TEST_P(Transfer, GradientsFlowBack) {
  const Tensor x = tensor({1.0, 2.0, 3.0}).requires_grad_();
  const Tensor on_gpu = x.to(cuda, float32);
  sum((on_gpu * on_gpu).to(cpu) * 2).backward();
  EXPECT_EQ(x.grad().device(), cpu);
  EXPECT_TRUE(matches(x.grad(), tensor({4.0, 8.0, 12.0})));
}

TEST_P(Transfer, HostReadsWaitForADownloadInFlight) {
  const std::function<float(const Tensor&)> readers[] = {
      [](const Tensor& host) {
        return amin(cat({host, host})).item<float>();
      },
      [](const Tensor& host) { return host[-1][-1].item<float>(); },
      [](const Tensor& host) { return host[-1].to_vector<float>().back(); },
      [](const Tensor& host) { return host.clone()[-1][0].item<float>(); },
      [](const Tensor& host) { return host.to(cuda)[-1][-1].item<float>(); },
      [](const Tensor& host) { return to_string(host[-1][-1]).find("(6") != std::string::npos ? 6.F : 0.F; },
  };
  for (const int64_t rows : {int64_t{1}, sized(10000, 40)}) {
    const Tensor g = full({rows, 1000}, 1, {.dtype = float16, .device = cuda});
    for (const auto& read : readers) {
      zeros_like(g).to(cpu).wait();  // So that the recycled block does not hold the answer already.
      keep_busy(20);
      EXPECT_EQ(read((g + 5).to(cpu)), 6);
    }
  }
}

TEST_P(Transfer, ShortDownloadsIntoOneBufferEachCount) {
  const Tensor host = zeros({3}, {.pinned = true});
  for (int round = 0; round < 200; ++round) {
    host.copy_(full({3}, -1.0, cuda));
    if (round % 2 == 0) host.wait();
    if (round % 50 < 2) keep_busy(2);
    host.copy_(full({3}, 1.0 * round, cuda));
    ASSERT_TRUE(is_all(host, round));
    ASSERT_EQ(full({1}, round, cuda).item<int>(), round);
  }
}

TEST_P(Transfer, HostWritesWaitForAnUploadInFlight) {
  Tensor a = ones({1000000}, {.pinned = true});
  Tensor b = a.to(cuda);
  a[999999] = -1;
  EXPECT_EQ(b[999999].item<float>(), 1);

  b = a.to(cuda);
  a.data<float>()[999998] = -1;
  EXPECT_EQ(b[999998].item<float>(), 1);
}

TEST_P(Transfer, APinnedSourceIsNotReusedWhileInFlight) {
  const Tensor b = ones({1000000}, {.pinned = true}).to(cuda);
  const Tensor next = full({1000000}, 7.0, {.pinned = true});
  EXPECT_TRUE(is_all(b.to(cpu), 1));
}

TEST_P(Transfer, APageableSourceIsFreeOnReturn) {
  for (const size_t bytes : {size_t{8}, 2 * kib, 100 * kib, 20 * mib}) {
    const Tensor source = pattern(bytes), expected = source.clone();
    keep_busy(10);
    const Tensor sent = source.to(cuda);
    source.zero_();
    const Tensor later = source.to(cuda);
    EXPECT_TRUE(same_bytes(sent.to(cpu), expected)) << bytes;
  }
}

TEST_P(Transfer, ABlockIsNotReusedWhileItIsDownloaded) {
  const int64_t count = sized(1 << 26, 1 << 16);
  const Tensor host = full({count}, 1.0, cuda).to(cpu);
  const Tensor y = full({count}, NAN, cuda);
  y.wait();
  EXPECT_TRUE(is_all(host, 1));
}

TEST_P(Transfer, AWriteOnTheGpuWaitsForADownload) {
  const Tensor weights = ones({sized(1 << 24, 1 << 15)}, cuda);
  const Tensor saved = weights.to(cpu);
  weights.fill_(2).wait();
  EXPECT_TRUE(is_all(saved, 1));
}

TEST_P(Transfer, AnUploadDoesNotOvertakeKernelsThatReadItsTarget) {
  for (const bool pinned : {false, true}) {
    const Tensor buffer = ones({1 << 15}, cuda), next = full({1 << 15}, 5.0, {.pinned = pinned});
    keep_busy(20);
    const Tensor before = buffer + 1;
    evaluate({before});
    buffer.copy_(next);
    next.wait();
    EXPECT_TRUE(is_all(before.to(cpu), 2));
    EXPECT_TRUE(is_all(buffer.to(cpu), 5));
  }
}

TEST_P(Transfer, UploadsLandWhileKernelsRun) {
  const Tensor frame = pattern(7680000), live = empty({frame.numel()}, {.dtype = uint8, .device = cuda});
  once_warm([&](bool is_warm) {
    const Tensor busy = keep_busy(200);
    {
      const NoWaitIf guard(is_warm && !is_shuffled());
      live.slice(0, 0, 100 * kib).zero_().copy_(frame.slice(0, 0, 100 * kib));
    }
    const Tensor sent = frame.to(cuda);
    EXPECT_TRUE(same_bytes(sent.to(cpu), frame));
    if (is_warm) expect_still_running(busy);
  });
}

TEST_P(Transfer, ManySmallPinnedCopiesNeverWait) {
  std::vector<Tensor> sources(640);
  for (int i = 0; i < 640; ++i) sources[i] = full({128, 128}, i % 251, {.dtype = uint8, .pinned = true});
  once_warm([&](bool is_warm) {
    const Tensor busy = keep_busy(200);
    std::vector<Tensor> there, back;
    {
      const NoWaitIf guard(is_warm);
      for (const Tensor& source : sources) there.push_back(source.to(cuda));
      for (const Tensor& sent : there) back.push_back(sent.to(cpu));
    }
    if (is_warm) expect_still_running(busy);
    for (size_t i = 0; i < sources.size(); ++i) ASSERT_TRUE(same_bytes(back[i], sources[i])) << i;
  });
}

TEST_P(Transfer, OnlyItemWaitsAmongScalarOps) {
  const Tensor g = zeros({4}, cuda);
  once_warm([&](bool is_warm) {
    keep_busy(100);
    const Profile profile({.print = false});
    const Tensor pi = tensor(3.14, cuda), few = tensor({1.F, 2.F}, cuda), moved = tensor(2.F).to(cuda);
    g[0] = 5;
    EXPECT_EQ(sum(g).item<float>(), 5);
    if (!is_warm) return;
    const std::vector<HostWait> waits = profile.waits();
    ASSERT_EQ(waits.size(), 1U) << profile.report();
    EXPECT_EQ(waits[0].call, "item");
    EXPECT_EQ(waits[0].count, 1);
  });
}

TEST_P(Transfer, AReaderFillsATensorPieceByPiece) {
  const Tensor source = pattern(20 * mib + 3);
  const auto* bytes = static_cast<const std::byte*>(source.data<const void>());
  const auto read = [&](size_t offset, std::span<std::byte> piece) {
    std::memcpy(piece.data(), bytes + offset, piece.size());
  };
  const auto fail_late = [&](size_t offset, std::span<std::byte> /*piece*/) {
    if (offset > 9 * mib) throw std::runtime_error("the disk went away");
  };
  const size_t live = gpu::memory_stats().device.live;
  for (const Device device : {cpu, cuda}) {
    EXPECT_THROW(from_reader(source.shape(), fail_late, {.dtype = uint8, .device = device}), std::runtime_error);
    EXPECT_TRUE(same_bytes(from_reader(source.shape(), read, {.dtype = uint8, .device = device}).to(cpu), source));
  }
  EXPECT_EQ(gpu::memory_stats().device.live, live);
}

TEST_P(Transfer, MoveToCarriesEveryHandle) {
  std::vector<Tensor> moved, expected;
  for (const Layout& layout : layouts) {
    for (const DType dtype : {float32, uint8}) {
      moved.push_back(layout.view(sample(dtype)));
      expected.push_back(moved.back().clone());
    }
  }
  const Tensor alias = moved[0];
  for (const Device device : {cuda, cpu}) {
    move_to(moved, device);
    EXPECT_EQ(alias.device(), device);
    for (size_t i = 0; i < moved.size(); ++i) EXPECT_TRUE(matches(moved[i], expected[i])) << i;
  }
}

TEST(TransferOnTheBus, AConversionSendsTheFewerBytes) {
  const ScopedFake fake;
  constexpr size_t count = 100000;
  const Tensor widened = ones({count}, uint8).to(cuda, float32);
  const Tensor narrowed = ones({count}, float64).to(cuda, float16);
  EXPECT_EQ(fake->counts().bytes_up, 3 * count);
  widened.to(cpu, uint8);
  narrowed.to(cpu, float64);
  EXPECT_EQ(fake->counts().bytes_down, 3 * count);
}

TEST(TransferOnTheBus, WaitsJustWhereTheDeclarationsSay) {
  const ScopedFake fake;
  const Tensor x = ones({4, 4}, cuda), mask = ones({4, 4}, {.dtype = boolean, .device = cuda});
  const auto pinned = [](const Shape& shape, DType dtype) { return empty(shape, {.dtype = dtype, .pinned = true}); };
  const auto waits = [&](const auto& call) {
    call();
    gpu::synchronize();
    evaluate({x.add_(1)});
    const NoHostWait guard;
    return static_cast<bool>(throws(ErrorKind::host_wait, {}, call));
  };
  EXPECT_FALSE(waits([&] { x.to(cpu); }));
  EXPECT_FALSE(waits([&] { x.slice(1, 0, 2).to(cpu, float16); }));
  EXPECT_TRUE(waits([&] { x.to(cpu, float64); }));
  EXPECT_FALSE(waits([&] { x.pin_memory(); }));

  EXPECT_FALSE(waits([&] { pinned({4, 4}, float16).t().copy_(x); }));
  EXPECT_TRUE(waits([&] { empty({4, 4}).copy_(x); }));
  EXPECT_TRUE(waits([&] { pinned({4, 8}, float32).slice(1, 0, 4).copy_(x); }));
  EXPECT_TRUE(waits([&] { pinned({2, 4, 4}, float32).copy_(x); }));
  EXPECT_TRUE(waits([&] { pinned({4, 4}, float64).copy_(x); }));

  EXPECT_FALSE(waits([&] { x.index_put_({mask}, 1); }));
  EXPECT_TRUE(waits([&] { x.index_put_({mask}, 1, /*accumulate=*/true); }));
  EXPECT_TRUE(waits([&] { x[mask]; }));
}

TEST(TransferOnTheBus, ManyTensorsMoveInFewCopies) {
  const ScopedFake fake;
  std::vector<Tensor> tensors(300);
  for (uint32_t i = 0; i < tensors.size(); ++i) tensors[i] = pattern(100 + 37 * i, i);
  move_to(tensors, cuda);
  EXPECT_LE(fake->counts().uploads, 4);
  for (uint32_t i = 0; i < 300; ++i) ASSERT_TRUE(same_bytes(tensors[i].to(cpu), pattern(100 + 37 * i, i))) << i;
}

void check_two_gpus() {
  for (const Layout& layout : layouts) {
    SCOPED_TRACE(layout.name);
    const Tensor host = sample(float32), first = host.to(cuda(0)) + 0;
    const Tensor second = layout.view(first).to(cuda(1), float64);
    first.zero_();
    EXPECT_EQ(second.device(), cuda(1));
    EXPECT_TRUE(matches(second + 0, layout.view(host).to(float64)));
    if (!layout.is_writable) continue;
    layout.view(first).copy_(second);
    EXPECT_TRUE(matches(layout.view(first), layout.view(host)));
  }
  EXPECT_TRUE(throws(ErrorKind::device, {"add", "cuda:0", "cuda:1"}, [] { ones({1}, cuda) + ones({1}, cuda(1)); }));
}

TEST(TransferBetweenGpus, GoesDirectlyOnTheFake) {
  for (const std::optional<unsigned> seed : {std::optional<unsigned>(), {1}, {2}}) {
    const ScopedFake fake({.devices = 2, .seed = seed});
    check_two_gpus();
    EXPECT_GT(fake->counts().peer_copies, 0);
  }
}

TEST(TransferBetweenGpus, WorksOnHardware) {
  if (gpu_is_fake() || gpu::device_count() < 2) GTEST_SKIP() << "needs two real GPUs";
  check_two_gpus();
}

}  // namespace
}  // namespace wick::test
