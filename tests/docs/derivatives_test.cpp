// Runs the code of docs/derivatives.md.

#include <cmath>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

#include "derivatives/your_own_op.inc"

TEST(DerivativesPage, TakesThreeInARow) {
#include "derivatives/higher_derivatives.inc"
  EXPECT_HOLDS(stack({slope, bend, third}), 12, 12, 6);
}

TEST(DerivativesPage, APenaltyTrainsTheCritic) {
  const nn::Linear critic(nn::root(), tensor({3.f, 4.f}).view({1, 2}));
  const Tensor samples = ones({5, 2}).requires_grad_();
#include "derivatives/a_gradient_in_a_loss.inc"
  EXPECT_TRUE(holds(critic.weight.grad(), {4.8, 6.4}, {1e-6}));
}

TEST(DerivativesPage, YourOwnOpHasASecondDerivative) {
  const Tensor x = tensor(1.0).requires_grad_();
  const Tensor slope = grad({gaussian(x)}, {x}, {.create_graph = true})[0];
  EXPECT_TRUE(holds(grad({slope}, {x})[0], {2 / M_E}, {1e-6}));
}

}  // namespace
}  // namespace wick::test
