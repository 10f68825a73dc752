// Runs the code in docs/linalg.md.

#ifdef WICK_HAS_LINALG

#include "tests/linalg/checks.h"

using namespace wick;

namespace {

/// wick opens a library only once, and earlier tests of this program ask for all of them.
struct StandInFromTheStart : testing::Environment {
  void SetUp() override {
    if (test::gpu_is_fake()) test::use_linalg_stand_in();
  }
};
[[maybe_unused]] const testing::Environment* const stand_in =
    testing::AddGlobalTestEnvironment(new StandInFromTheStart);

using test::WithLinalg;
WICK_LINALG_SUITE(LinalgDocs);

constexpr test::Tolerance near{1e-4, 1e-4};

TEST_P(LinalgDocs, Solving) {
  const Device device = GetParam();
#include "linalg/linear_algebra_and_fourier_transforms.inc"
  EXPECT_TRUE(test::holds(x, {1, 2}, near));
  EXPECT_TRUE(test::matches(matmul(u * s, vh), a, near));
}

TEST_P(LinalgDocs, Spectra) {
  const Device device = GetParam();
  const Tensor signal = test::noise({250}, 1, float32);
#include "linalg/spectra.inc"
  EXPECT_EQ(magnitude.shape(), Shape(126));
  EXPECT_EQ(spectrogram.shape(), Shape(33, 16, 2));
  EXPECT_TRUE(test::matches(again, signal, near));
}

}  // namespace

#endif
