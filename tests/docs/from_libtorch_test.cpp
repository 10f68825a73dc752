// The code in docs/from-libtorch.md.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(FromLibtorch);

TEST_P(FromLibtorch, LinesOnTensorsCompileAsTheyAre) {
  const Tensor x = values({3, 4, -6, 8, 12, 5}).view({3, 2}), mask = x == 8;
#include "from_libtorch/coming_from_libtorch.inc"
  EXPECT_HOLDS(length, 5, 10, 13);
  EXPECT_HOLDS(kept, 3, 4, 0, 0, 12, 5);
  EXPECT_HOLDS(best, 4, 8, 12);
  EXPECT_HOLDS(x, 3, 4, -6, 0, 12, 0);
}

}  // namespace
}  // namespace wick::test
