// Functions with arguments as the layers of a `Sequential`, and running its layers one by one.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

TEST(SequentialOnTheCpu, KeepsTheArgumentsOfAFunction) {
  nn::Sequential net{nn::root()};
  net.add(leaky_relu, 0.25).add(hardtanh, -1, 2).add(cumsum, 0);
  const Tensor x = tensor({-2.F, 3.F, -8.F});
  EXPECT_HOLDS(net(x), -0.5, 1.5, 0.5);
  EXPECT_HOLDS(nn::clone(net)(x), -0.5, 1.5, 0.5);

  net.add(dot, x + 1);
  EXPECT_HOLDS(net(x), 3);
  EXPECT_REFUSED(nn::clone(net), value, "clone", "layer 3");
}

TEST(SequentialOnTheCpu, GivesEachLayerByItself) {
  nn::Sequential net{nn::root()};
  net.add<nn::Conv2d>(1, 2, 1).add<nn::BatchNorm>(2).add(relu);
  const Tensor x = arange(4.0).view({1, 1, 2, 2});
  EXPECT_TRUE(matches(net[0](x), net.at<nn::Conv2d>(0)(x)));
  EXPECT_TRUE(net[-1](net[1](net[0](x))).allclose(net(x), 1e-4, 1e-4));
  EXPECT_REFUSED(net[3], index, "operator[]", "3 layers");
}

}  // namespace
}  // namespace wick::test
