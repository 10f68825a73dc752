// The warm-up that every benchmark runs before its timing.

#include "tests/support/devices.h"
#include "tools/measure/wick_runtime.h"

namespace wick::test {
namespace {

class BenchmarkWarmUp : public OnGpu {};

TEST_F(BenchmarkWarmUp, CountsTheKernelsOfACall) {
  const Tensor x = randn({16}, cuda);
  const auto two_kernels = [&] {
    evaluate({x + x});
    evaluate({tanh(x)});
  };
  EXPECT_EQ(bench::Wick{cuda}.warm_up(two_kernels), 2);
}

TEST_F(BenchmarkWarmUp, RefusesWorkThatLaunchesNothingInSomeCalls) {
  const Tensor x = randn({16}, cuda);
  int calls = 0;
  const auto only_a_view = [&] { evaluate({x.view({4, 4})}); };
  const auto every_other_call = [&] { evaluate({++calls % 2 == 0 ? x + x : x}); };
  EXPECT_THROW(bench::Wick{cuda}.warm_up(only_a_view), std::runtime_error);
  EXPECT_THROW(bench::Wick{cuda}.warm_up(every_other_call), std::runtime_error);
}

}  // namespace
}  // namespace wick::test
