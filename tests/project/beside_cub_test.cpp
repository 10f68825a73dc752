#include "tests/project/beside_cub.h"

#include "tests/support/devices.h"

namespace wick::test {
namespace {

using BesideCub = OnRealGpu;

TEST_F(BesideCub, AUsersKernelSeesAnUploadAndWickSeesItsResult) {
#ifdef WICK_TEST_HAS_NVCC
  EXPECT_EQ(sum_with_cub(arange(cub_block, float32)), 127.F * 128 / 2);
#else
  GTEST_SKIP() << "needs nvcc";
#endif
}

}  // namespace
}  // namespace wick::test
