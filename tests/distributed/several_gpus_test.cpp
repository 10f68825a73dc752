// What NCCL asks of ranks that have a GPU each. The GPUs are fakes, and WICK_NCCL_PATH names a stand-in.

#include "src/cuda/runtime.h"
#include "src/tensor/gpu_graph.h"
#include "tests/distributed/fixtures.h"
#include "tests/support/fake_driver.h"

namespace wick::test {
namespace {

using distributed::DataParallel;
using distributed::ProcessGroup;

class SeveralGpus : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu_is_fake() || detail::launched_processes() == 1) GTEST_SKIP() << "needs several ranks on fake GPUs";
    install_fake_gpu({.devices = detail::launched_processes()});
  }
  ~SeveralGpus() override { detail::Runtime::install(&outer_); }

  /// Tells what each call of a captured step was.
  class Calls {
   public:
    /// Goes in the step.
    void note() {
      repeat_on_replay([this, recording = is_capturing() ? count_ : -1] { latest_ = recording; });
    }
    /// Goes after each call. Returns whether it was a replay.
    bool expect_alike(const ProcessGroup& group) {
      EXPECT_TRUE(matches(group.all_gather(tensor(latest_)), full({group.size()}, latest_))) << "call " << count_;
      return latest_ != count_++ && latest_ >= 0;
    }

   private:
    int64_t count_ = 0;
    int64_t latest_ = -1;  ///< The call that recorded it, or -1 for an ordinary one.
  };

 private:
  detail::Runtime& outer_ = detail::Runtime::get();
};

TEST_F(SeveralGpus, ARankStartsOnlyItsOwnGpu) {
  const ProcessGroup group({.gpu_transport = distributed::GpuTransport::mpi});
  EXPECT_EQ(group.device(), cuda(group.rank()));
  EXPECT_TRUE(empty({8}, {.pinned = true}).is_pinned());
  for (auto [x] : DataLoader({ones({8, 2})}, {.batch_size = 4, .device = group.device()})) group.all_reduce(x);
  EXPECT_EQ(detail::Runtime::get().all_started().size(), 1);
}

TEST_F(SeveralGpus, RanksRecordAndReplayTogetherThoughTheirBatchesDiffer) {
  const ProcessGroup group;
  const nn::Linear net(nn::root(group.device()), 2, 2);
  const DataParallel parallel(net, group);
  Calls calls;
  const auto step = capture([&](const Tensor& x) {
    calls.note();
    net.zero_grad();
    sum(net(x)).backward();
  });
  // Only the last rank's part of the last batch is short.
  DataLoader loader({ones({6 * group.size() - 1, 2})},
                    {.batch_size = 2 * group.size(), .device = group.device(), .shard = group.shard()});
  for (int epoch = 0; epoch < 6; ++epoch) {
    if (epoch == 3 && group.rank() == 0) detail::drop_idle_graphs();  // As it does when its memory is short.
    for (auto [x] : loader) {
      step(x);
      const bool was_replayed = calls.expect_alike(group);
      EXPECT_TRUE(was_replayed || (epoch != 2 && epoch != 5));
    }
  }
  EXPECT_TRUE(throws(ErrorKind::distributed, {"a captured step", "barrier"}, [&] {
    group.rank() == 0 ? step(ones({2, 2}, group.device())) : group.barrier();
  }));
}

TEST_F(SeveralGpus, AStepAroundOneWithCollectivesKeepsInStepToo) {
  const ProcessGroup group;
  Calls calls;
  const auto inner = capture([&](const Tensor& x) { group.all_reduce(x); });
  const auto outer = capture([&](const Tensor& x) {
    calls.note();
    inner(sum(x));
  });
  for (int i = 0; i < 3; ++i) inner(ones({}, group.device()));
  for (int i = 0; i < 9; ++i) {
    outer(ones({group.rank() == 0 ? 1 : 1 + i % 2}, group.device()));
    const bool was_replayed = calls.expect_alike(group);
    EXPECT_TRUE(was_replayed || i < 5);
  }

  // One that does not use the group stays a rank's own affair.
  const auto local = capture([](const Tensor& x) { return x * 2; });
  for (int i = 0; i < 3 * group.rank(); ++i) EXPECT_TRUE(holds(local(ones({1}, group.device())), {2}));
  group.barrier();
}

// It leaves no group to end in good order, so jobs_test.py runs it as a job of its own.
TEST_F(SeveralGpus, DISABLED_ACallThatStalls) {
  EXPECT_TRUE(throws(ErrorKind::distributed, {"NCCL"}, [] {
    const ProcessGroup group;
    group.all_reduce(ones({1}, group.device()));
  }));
}

}  // namespace
}  // namespace wick::test
