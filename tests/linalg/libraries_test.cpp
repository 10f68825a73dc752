// How the component uses NVIDIA's libraries: its waits, streams and caches, and their failures.

#include <cstdlib>
#include <future>

#include "src/cuda/vendor/stall.h"
#include "tests/linalg/checks.h"
#include "tests/support/fake_driver.h"

namespace wick::test {
namespace {

class LinalgLibraries : public WithLinalg {};
INSTANTIATE_TEST_SUITE_P(, LinalgLibraries, testing::Values(cuda), [](const auto&) { return "cuda"; });

class LinalgStandIns : public WithLinalg {
 protected:
  void SetUp() override {
    if (!gpu_is_fake()) GTEST_SKIP() << "needs the fake GPU";
    WithLinalg::SetUp();
    stand_in().calls.clear();
  }
  void TearDown() override {
    if (!IsSkipped()) stand_in().jacobi_stalls = stand_in().all_stall = false;
  }
  static LinalgStandIn& stand_in() { return use_linalg_stand_in(); }
};
INSTANTIATE_TEST_SUITE_P(, LinalgStandIns, testing::Values(cuda), [](const auto&) { return "cuda"; });

Tensor dominant(const Shape& shape) { return noise(shape, 1, float32) + 9 * eye(shape.back(), here()); }

TEST_P(LinalgLibraries, OnlyIterationsWaitAfterTheFirstUse) {
  for (const Tensor& a : {dominant({4, 4}), dominant({5, 4, 4})}) {
    const auto use = [&] {
      evaluate({linalg::inv(a), linalg::det(a), linalg::cholesky(a), linalg::qr(a).q, linalg::lstsq(a, a),
                fft::irfft(fft::rfft(a))});
    };
    use();
    linalg::eigh(a);
    const NoHostWait guard;
    EXPECT_NO_THROW(use());
    EXPECT_REFUSED(linalg::eigh(a), host_wait, "eigh", "cuSOLVER to converge");
  }
}

TEST_P(LinalgLibraries, ThreadsAndStreamsWorkSideBySide) {
  const Tensor a = dominant({3, 6, 6});
  const auto compute = [&] { return fft::rfft(linalg::inv(a)) + linalg::svdvals(a).unsqueeze(-1).unsqueeze(-1); };
  const Tensor expected = compute();
  std::vector<std::future<Tensor>> results(4);
  for (auto& result : results) {
    result = std::async(std::launch::async, [&] {
      const gpu::StreamGuard guard{gpu::Stream(cuda)};
      for (int round = 0; round < 5; ++round) compute();
      return compute();
    });
  }
  for (auto& result : results) EXPECT_TRUE(matches(result.get(), expected, {1e-6, 1e-6}));
}

TEST_P(LinalgLibraries, AnotherThreadGetsTheErrorWithTheResult) {
  const Tensor result = linalg::inv(zeros({2, 2}, cuda)) + 1;
  std::async(std::launch::async, [&] { EXPECT_REFUSED(result.to_vector<float>(), value, "inv", "singular"); }).get();
  EXPECT_REFUSED(finish(), value, "singular");
}

TEST_P(LinalgStandIns, ASharedSystemIsDecomposedOnce) {
  linalg::solve(dominant({4, 4}), noise({7, 4, 1}, 2, float32));
  EXPECT_EQ(stand_in().calls, (std::map<std::string, int>{{"getrf", 1}, {"getrs", 1}}));
}

TEST_P(LinalgStandIns, ALargeBatchGoesInPieces) {
  const Tensor a = arange(1, 70001, float32).view({-1, 1, 1});
  EXPECT_TRUE(matches(linalg::inv(a.to(cuda)).to(cpu), 1 / a, {1e-6}));
  EXPECT_EQ(stand_in().calls["getrfBatched"], 2);
}

TEST_P(LinalgStandIns, OneLargeMatrixHasItsOwnRoutine) {
  const Tensor spectrum = arange(513, float32);
  EXPECT_TRUE(matches(linalg::eigvalsh(diag(spectrum).to(cuda)).to(cpu), spectrum, {1e-6}));
  EXPECT_EQ(stand_in().calls["syevd"], 1);
}

TEST_P(LinalgStandIns, AnotherMethodTakesOverWhereJacobisStalls) {
  const Tensor a = noise({2, 3, 5});
  stand_in().jacobi_stalls = true;
  const auto [u, s, vh] = linalg::svd(a, false);
  EXPECT_TRUE(matches(matmul(u * s.unsqueeze(-2), vh), a, tight));
  EXPECT_TRUE(matches(linalg::svdvals(a[0]), s[0], tight));
  EXPECT_EQ(stand_in().calls["gesvd"], 3);

  stand_in().all_stall = true;
  EXPECT_REFUSED(linalg::svdvals(a).to_vector<float>(), value, "svdvals", "did not converge");
  EXPECT_REFUSED(linalg::eigh(dominant({3, 3})).eigenvectors.to_vector<float>(), value, "eigh", "did not converge");
}

TEST_P(LinalgStandIns, PlansAreKeptWithinABound) {
  const Tensor x = ones({3}, cuda);
  for (int64_t n = 200; n < 300; ++n) fft::rfft(x, n);
  EXPECT_EQ(stand_in().live_plans, 64);
  fft::rfft(x, 299);
  EXPECT_EQ(stand_in().calls["MakePlanMany"], 100);
}

TEST_P(LinalgStandIns, AFailureIsAnErrorThatLeavesTheLibraryUsable) {
  const Tensor a = 2 * eye(2, cuda);
  stand_in().next_status = 7;
  EXPECT_REFUSED(linalg::inv(a), gpu, "inv", "cuSOLVER failed with status 7");
  stand_in().next_status = 3;
  EXPECT_REFUSED(linalg::solve_triangular(a, a, true), out_of_memory, "cuBLAS");
  stand_in().next_status = 5;
  EXPECT_REFUSED(fft::rfft(a, 301), gpu, "rfft", "cuFFT failed with status 5");
  EXPECT_HOLDS(linalg::inv(a), 0.5, 0, 0, 0.5);
  // A plan that finds no memory is tried again, once the other plans have gone.
  stand_in().next_status = 2;
  EXPECT_HOLDS(fft::rfft(a, 301)[0][0], 2, 0);
  EXPECT_EQ(stand_in().live_plans, 1);
}

TEST_P(LinalgStandIns, ASlowFirstUseSaysWhatItIs) {
  const int64_t usual = detail::stall_milliseconds.exchange(0);
  testing::internal::CaptureStderr();
  fft::rfft(ones({302}, cuda));
  const std::string text = testing::internal::GetCapturedStderr();
  detail::stall_milliseconds = usual;
  EXPECT_NE(text.find("for cuFFT to make a plan"), std::string::npos) << text;
}

// A library is looked for only once, so this needs a process of its own.
TEST(LinalgOnTheCpu, AMissingLibraryIsAnErrorWithItsRemedy) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto use_without_libraries = [] {
    setenv("WICK_CUSOLVER_PATH", "/nowhere", 1);
    setenv("WICK_CUFFT_PATH", "/nowhere", 1);
    install_fake_gpu({});
    const Tensor a = eye(2, cuda);
    const bool is_right =
        throws(ErrorKind::gpu, {"inv", "cuSOLVER", "pip install nvidia-cusolver"}, [&] { linalg::inv(a); }) &&
        throws(ErrorKind::gpu, {"rfft", "cuFFT", "conda-forge libcufft", "WICK_CUFFT_PATH"}, [&] { fft::rfft(a); }) &&
        holds(linalg::det(eye(2)), {1});
    std::_Exit(is_right ? 0 : 1);
  };
  EXPECT_EXIT(use_without_libraries(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace wick::test
