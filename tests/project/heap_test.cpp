// A small op calls `malloc` nowhere, neither in wick nor in the GPU's driver.

#include <algorithm>
#include <vector>

#include "bench/heap_count.h"
#include "tests/support/devices.h"

namespace wick::test {
namespace {

#ifdef WICK_TEST_COUNTS_HEAP

using In = const Tensor&;

/// The fewest in any of several rows of calls, since the first ones fill caches and load kernels.
size_t allocations_in_a_row(Tensor (*op)(In), In x) {
  size_t fewest = SIZE_MAX;
  for (int row = 0; row < 5; ++row) {
    const size_t before = bench::heap_allocations();
    for (int i = 0; i < 100; ++i) evaluate({op(x)});
    fewest = std::min(fewest, bench::heap_allocations() - before);
    gpu::synchronize(x.device());
  }
  return fewest;
}

void expect_no_allocations(Device device) {
  const std::pair<const char*, Tensor (*)(In)> ops[] = {
      {"add", [](In x) { return x + x; }},
      {"a broadcast", [](In x) { return x.t() * x[0]; }},
      {"a number", [](In x) { return x * 2; }},
      {"tanh", [](In x) { return tanh(x); }},
      {"in place", [](In x) { return x.mul_(1); }},
      {"where", [](In x) { return where(x > 0, x, x); }},
      {"a cast", [](In x) { return x.to(bfloat16); }},
      {"a copy", [](In x) { return x.t().contiguous(); }},
      {"randn", [](In x) { return randn(x.shape(), x.device()); }},
      {"sum", [](In x) { return sum(x); }},
      {"mean of columns", [](In x) { return mean(x, 0); }},
      {"softmax", [](In x) { return softmax(x, 1); }},
      {"matmul", [](In x) { return matmul(x, x); }},
  };
  const Tensor x = randn({32, 32}, device);
  for (const auto& [name, op] : ops) EXPECT_EQ(allocations_in_a_row(op, x), 0U) << name;
  EXPECT_GE(allocations_in_a_row([](In t) { return tensor(t.to_vector<float>()); }, x), 100U) << "the count is blind";
}

#else

void expect_no_allocations(Device) { GTEST_SKIP() << "a sanitizer manages the memory"; }

#endif

TEST(SmallOp, AllocatesNothingOnTheHeap) { expect_no_allocations(cpu); }

class SmallGpuOp : public OnRealGpu {};

TEST_F(SmallGpuOp, AllocatesNothingOnTheHeap) { expect_no_allocations(cuda); }

}  // namespace
}  // namespace wick::test
