// The kernels that the driver compiles. These tests run first, because `wait_for_compiled_kernels` compiles every
// formula that the process has run.

#include <chrono>
#include <cstdlib>
#include <thread>

#include "tests/fusion/random_program.h"
#include "tests/support/rounds.h"

namespace wick::test {
namespace {

class CompiledKernels : public OnRealGpu {};

TEST_F(CompiledKernels, LeaveACapturedStepWithOneGraph) {
  const Tensor x = drawn({64, 256}, cuda);
  const auto formula = [](const Tensor& input) {
    const Tensor y = cumsum(sin(input * 3) + 1, 1);
    return y / (amax(abs(y), 1, true) + 1);
  };
  const auto step = capture(formula);
  set_fusion(false);
  const Tensor expected = formula(x);
  set_fusion(true);

  const int before = wait_for_compiled_kernels();
  for (int call = 0; call < 8; ++call) EXPECT_TRUE(matches(step(x), expected));
  EXPECT_EQ(step.graph_count(), 1);
  EXPECT_EQ(wait_for_compiled_kernels(), before + 2);
  for (int call = 0; call < 16; ++call) EXPECT_TRUE(matches(step(x), expected));
  EXPECT_EQ(step.graph_count(), 1);

  const Profile profile({.print = false});
  step(x);
  ASSERT_EQ(profile.steps().size(), 1);
  EXPECT_EQ(profile.steps()[0].plain, 0);
}

TEST_F(CompiledKernels, LetAProcessEndWhileTheyAreBeingCompiled) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv("CUDA_CACHE_DISABLE", "1", /*overwrite=*/1);  // Or each process but the first would have nothing to compile.
  const auto end_after = [](int milliseconds) {
    const Tensor x = drawn({1024}, cuda);
    for (int call = 0; call < 70; ++call) evaluate({tanh(x * 2 + 1) * exp(x)});
    for (int call = 0; call < 70; ++call) evaluate({sin(x * 2 + 1) * erf(x) + x});
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    std::exit(0);
  };
  for (const int milliseconds : {6, 12, 25}) EXPECT_EXIT(end_after(milliseconds), testing::ExitedWithCode(0), "");
  unsetenv("CUDA_CACHE_DISABLE");
}

TEST_F(CompiledKernels, OfEachTraversalHaveTheBitsOfSeparateOps) {
  const int before = wait_for_compiled_kernels();
  const Outcome separate = run_each_traversal(cuda, /*fuses=*/false);
  EXPECT_TRUE(are_alike(run_each_traversal(cuda, /*fuses=*/true), separate)) << "on the interpreter";
  EXPECT_GE(wait_for_compiled_kernels(), before + std::ssize(separate.lines));
  EXPECT_TRUE(are_alike(run_each_traversal(cuda, /*fuses=*/true), separate)) << "on compiled kernels";
}

TEST_F(CompiledKernels, KeepTheSignsOfShortIntegers) {
  for (const DType dtype : {int8, int16}) {
    for (const int64_t length : {1 << 17, (1 << 16) + 1}) {
      const Tensor x = (arange(length) * 77).to(dtype), on_gpu = x.to(cuda);
      for (int tier = 0; tier < 2; ++tier) {
        EXPECT_TRUE(equal((on_gpu.to(bfloat16) * 0.5 + 1).to(cpu), x.to(bfloat16) * 0.5 + 1)) << dtype;
        wait_for_compiled_kernels();
      }
    }
  }
}

TEST_F(CompiledKernels, OfRandomProgramsHaveTheBitsOfSeparateOps) {
  const int before = wait_for_compiled_kernels();
  property::for_each_seed(18, [](uint64_t seed, Dice&) {
    const auto run = [seed](bool fuses) { return run_random_program(seed, cuda, /*steps=*/12, fuses); };
    const Outcome separate = run(false);
    EXPECT_TRUE(are_alike(run(true), separate)) << "on the interpreter";
    wait_for_compiled_kernels();
    EXPECT_TRUE(are_alike(run(true), separate)) << "on compiled kernels";
  });
  EXPECT_GT(wait_for_compiled_kernels(), before);
}

}  // namespace
}  // namespace wick::test
