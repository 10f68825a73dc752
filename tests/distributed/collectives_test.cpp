// The group's collectives, and the loader's shards.

#include <cmath>

#include "tests/distributed/fixtures.h"

namespace wick::test {
namespace {

using distributed::ReduceOp;

WICK_SUITE_IN_A_GROUP(Collectives);

/// What a rank contributes: small whole numbers, which every dtype holds.
Tensor part_of(int rank) { return remainder(arange(size_t{24}) * (rank + 1) + rank, 3).view({12, 2}); }

Tensor reduced(int ranks, ReduceOp op) {
  std::vector<Tensor> parts(ranks);
  for (int rank = 0; rank < ranks; ++rank) parts[rank] = part_of(rank).to(float64);
  const Tensor all = stack(parts);
  if (op == ReduceOp::sum || op == ReduceOp::mean) return op == ReduceOp::sum ? sum(all, 0) : mean(all, 0);
  return op == ReduceOp::prod ? prod(all, 0) : op == ReduceOp::min ? amin(all, 0) : amax(all, 0);
}

TEST_P(Collectives, ReduceEveryDtype) {
  for (const DType dtype : {float64, float32, float16, bfloat16, int64, int32, int16, int8, uint8, boolean}) {
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::mean, ReduceOp::prod, ReduceOp::min, ReduceOp::max}) {
      SCOPED_TRACE(to_string(dtype) + " " + std::to_string(static_cast<int>(op)));
      const Tensor own = part_of(rank()).to(device(), dtype);
      if (op == ReduceOp::mean && !is_floating_point(dtype)) {
        EXPECT_TRUE(throws(ErrorKind::dtype, {"all_reduce", "mean"}, [&] { group().all_reduce(own, op); }));
        continue;
      }
      const Tensor expected = reduced(size(), op).to(dtype);
      EXPECT_TRUE(matches(group().reduce_scatter(own, op), chunk(expected, size())[rank()]));
      group().all_reduce(own, op);
      EXPECT_TRUE(matches(own, expected));
    }
  }
}

TEST_P(Collectives, MinAndMaxKeepANanFromAnyRank) {
  // Row r has a NaN from rank r in its first column, and an infinity from it in the second. The third has neither.
  const Tensor own = full({size(), 3}, 1.0 * rank());
  own[rank()][0] = NAN;
  for (const DType dtype : {float64, float32, float16, bfloat16}) {
    for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
      SCOPED_TRACE(to_string(dtype) + " " + std::to_string(static_cast<int>(op)));
      const double infinity = op == ReduceOp::min ? -INFINITY : INFINITY, plain = op == ReduceOp::min ? 0 : size() - 1;
      own[rank()][1] = infinity;
      const Tensor x = own.to(device(), dtype).clone();
      const Tensor expected = tensor({double{NAN}, infinity, plain}).to(dtype).view({1, 3});
      EXPECT_TRUE(matches(group().reduce_scatter(x, op), expected));
      EXPECT_EQ(sum(isnan(x)).item<int64_t>(), 1);
      group().all_reduce(x, op);
      EXPECT_TRUE(matches(x, expected.expand({size(), 3})));
    }
  }
}

TEST_P(Collectives, TakeAnyLayout) {
  const Tensor wide = full({2, 24}, -1, {.dtype = int64, .device = device()});
  const Tensor view = wide.slice(1, 0, 24, 2).t();
  view.copy_(part_of(rank()));
  const Tensor all = group().all_gather(view);
  for (int other = 0; other < size(); ++other) EXPECT_TRUE(matches(all.narrow(0, 12L * other, 12), part_of(other)));
  group().broadcast(view, size() - 1);
  EXPECT_TRUE(matches(view, part_of(size() - 1)));
  group().all_reduce(view);
  EXPECT_TRUE(matches(view, part_of(size() - 1) * size()));
  EXPECT_TRUE(holds(amax(wide.slice(1, 1, 24, 2)), {-1}));

  EXPECT_TRUE(matches(group().all_gather(tensor(int64_t{rank()}, device())), arange(size())));
  const Tensor nothing = empty({0, 3}, device());
  group().all_reduce(nothing);
  EXPECT_EQ(group().all_gather(nothing).shape(), nothing.shape());
}

TEST_P(Collectives, AMeanOfLargeHalvesDoesNotOverflow) {
  const Tensor own = full({3}, 60000, {.dtype = float16, .device = device()});
  group().all_reduce(own, ReduceOp::mean);
  EXPECT_TRUE(holds(own, {60000, 60000, 60000}));
}

TEST_P(Collectives, SumsOfBytesWrap) {
  const Tensor own = full({256 * size()}, 200, {.dtype = uint8, .device = device()});
  EXPECT_TRUE(all(group().reduce_scatter(own) == 200 * size() % 256).item<bool>());
  group().all_reduce(own);
  EXPECT_TRUE(all(own == 200 * size() % 256).item<bool>());
}

TEST_P(Collectives, WritesAreSeenByAutograd) {
  const Tensor weight = ones({2}, device()).requires_grad_();
  const Tensor loss = sum(weight * weight);
  group().all_reduce(weight);
  EXPECT_TRUE(throws(ErrorKind::autograd, {"mul"}, [&] { loss.backward(); }));
}

TEST_P(Collectives, WorkInACapturedStep) {
  int calls = 0;
  const auto step = capture([&](const Tensor& x) {
    Tensor doubled = x * 2;
    for (int i = 0; i < group().rank() * (++calls % 2); ++i) doubled = doubled * 1;  // The ranks branch differently.
    group().all_reduce(doubled);
    return group().all_gather(doubled + 1);
  });
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(matches(step(full({1}, 1.0 * i, device())), full({size()}, 2.0 * i * size() + 1)));
  }
  EXPECT_EQ(step.graph_count() > 0, device().is_cuda());
}

TEST_P(Collectives, RefuseBadArguments) {
  const Tensor x = ones({3}, device());
  EXPECT_TRUE(throws(ErrorKind::value, {"broadcast", "rank 99"}, [&] { group().broadcast(x, 99); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"all_reduce", "undefined"}, [&] { group().all_reduce({}); }));
  EXPECT_TRUE(throws(ErrorKind::shape, {"reduce_scatter", "[]"}, [&] { group().reduce_scatter(x[0]); }));
  EXPECT_THROW(group().all_reduce(x.expand({2, 3})), Error);
  EXPECT_TRUE(throws(ErrorKind::value, {"timeout"}, [] { distributed::ProcessGroup({.timeout_seconds = NAN}); }));
}

TEST_P(Collectives, CallsThatDifferAreRefusedOnEveryRank) {
  if (size() == 1) GTEST_SKIP() << "needs several ranks";
  const bool is_odd_one = rank() == size() - 1;
  const std::string odd_one = "rank " + std::to_string(size() - 1);
  const Tensor x = ones({2, 3}, device());
  const auto is_refused = [&](std::string_view word, const std::function<void()>& odd_call) {
    return throws(ErrorKind::distributed, {odd_one, word, "all_reduce (sum) of float32[2, 3]"},
                  [&] { is_odd_one ? odd_call() : group().all_reduce(x); });
  };
  EXPECT_TRUE(is_refused("[3, 2]", [&] { group().all_reduce(x.view({3, 2})); }));
  EXPECT_TRUE(is_refused("int32", [&] { group().all_reduce(x.to(int32)); }));
  EXPECT_TRUE(is_refused("max", [&] { group().all_reduce(x, ReduceOp::max); }));
  EXPECT_TRUE(is_refused("broadcast", [&] { group().broadcast(x); }));
  EXPECT_TRUE(is_refused("barrier", [&] { group().barrier(); }));
  EXPECT_TRUE(throws(ErrorKind::distributed, {"from rank 1"}, [&] { group().broadcast(x, is_odd_one ? 1 : 0); }));
  group().all_reduce(x);
  EXPECT_TRUE(matches(x, full({2, 3}, 1.0 * size())));
}

struct Numbers {
  int64_t count;
  int64_t size() const { return count; }
  Tensor operator[](int64_t index) const { return full({2}, index); }
};

TEST(Shards, SplitEveryBatchWithNoSampleLostOrRepeated) {
  for (const int64_t samples : {0, 1, 9, 10, 23}) {
    for (const int size : {1, 3, 4, 11}) {
      const DataLoaderOptions options{.batch_size = 8, .shuffle = true, .seed = 3};
      std::vector<Tensor> expected;
      for (auto [batch] : DataLoader(Numbers{samples}, options)) expected.push_back(batch);
      std::vector<std::vector<Tensor>> parts(expected.size());
      for (int rank = 0; rank < size; ++rank) {
        DataLoaderOptions own = options;
        own.shard = {rank, size};
        DataLoader loader(Numbers{samples}, own);
        size_t step = 0;
        for (auto [part] : loader) {
          EXPECT_EQ(loader.joined_batch_size(), expected.at(step).size(0));
          EXPECT_LE(std::abs(part.size(0) * size - loader.joined_batch_size()), size - 1);
          parts[step++].push_back(part);
        }
        EXPECT_EQ(step, expected.size());
      }
      for (size_t step = 0; step < expected.size(); ++step) EXPECT_TRUE(matches(cat(parts[step]), expected[step]));
    }
  }
  EXPECT_TRUE(throws(ErrorKind::value, {"rank"}, [] { DataLoader(Numbers{1}, {.shard = {2, 2}}); }));
}

Tensor first_batch(const DataLoaderOptions& options) { return (*DataLoader({arange(48)}, options).begin())[0]; }

TEST(Shards, OfAGroupFollowTheSeedOfRank0) {
  const distributed::ProcessGroup& group = group_on(cpu);
  const DataLoaderOptions sharded{.batch_size = 48, .shuffle = true, .shard = group.shard()};
  std::vector<Tensor> orders;
  for (const uint64_t seed : {1, 2}) {
    manual_seed(seed);
    const Tensor first = first_batch({.batch_size = 48, .shuffle = true});
    const Tensor second = first_batch({.batch_size = 48, .shuffle = true});
    manual_seed(seed + group.rank());
    EXPECT_TRUE(matches(group.all_gather(first_batch(sharded)), first));
    // A loader that only one rank makes does not part them.
    if (group.rank() == 1) first_batch({.shuffle = true});
    EXPECT_TRUE(matches(group.all_gather(first_batch(sharded)), second));
    EXPECT_FALSE(matches(first, second));
    orders.push_back(first);
  }
  EXPECT_FALSE(matches(orders[0], orders[1]));
}

TEST(Shards, NeedNoOtherRankWhereTheSeedIsGivenOrOfNoUse) {
  const distributed::ProcessGroup& group = group_on(cpu);
  if (group.rank() == 0) {
    EXPECT_TRUE(holds(first_batch({.shard = group.shard()}), {0}));
    EXPECT_TRUE(matches(first_batch({.shuffle = true, .seed = 3, .shard = group.shard()}),
                        first_batch({.shuffle = true, .seed = 3})));
  }
  group.barrier();
}

using Nccl = OnRealGpu;

TEST_F(Nccl, RanksThatWouldShareAGpuAreToldTheChoices) {
  if (detail::launched_processes() < static_cast<int>(list_devices().size()))
    GTEST_SKIP() << "needs more ranks than GPUs";
  EXPECT_TRUE(throws(ErrorKind::distributed, {"more ranks than GPUs", "WICK_GPU_TRANSPORT=mpi", "CPU"},
                     [] { distributed::ProcessGroup({.gpu_transport = distributed::GpuTransport::nccl}); }));
}

TEST_F(Nccl, ACollectiveThatOutlastsTheTimeoutEndsTheGroup) {
  if (detail::launched_processes() > 1) GTEST_SKIP() << "needs to be the only rank";
  const distributed::ProcessGroup group({.gpu_transport = distributed::GpuTransport::nccl, .timeout_seconds = 0.01});
  const Tensor x = randn({8192, 8192}, cuda);
  for (int i = 0; i < 100; ++i) evaluate({matmul(x, x)});  // Seconds of work.
  group.all_reduce(x, ReduceOp::mean);
  EXPECT_TRUE(throws(ErrorKind::distributed, {"barrier", "timed out", "WICK_TIMEOUT"}, [&] { group.barrier(); }));
  EXPECT_TRUE(holds(ones({1}, cuda) + 1, {2}));
}

}  // namespace
}  // namespace wick::test
