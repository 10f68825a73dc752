// The methods of `Tensor` that this component defines.

#include <wick/linalg.h>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

TEST(MethodsOnTheCpu, ForwardToTheirFunctions) {
  const Tensor a = tensor({{4.0, 2.0}, {2.0, 10.0}}), tall = tensor({{1.0, 2.0}, {3.0, 5.0}, {7.0, 8.0}});
  EXPECT_TRUE(matches(a.inverse(), linalg::inv(a)));
  EXPECT_TRUE(matches(tall.pinverse(), linalg::pinv(tall)));
  EXPECT_NEAR(a.det().item<double>(), 36, 1e-12);
  EXPECT_TRUE(matches(a.slogdet().logabsdet, linalg::slogdet(a).logabsdet));
  EXPECT_HOLDS(a.cholesky(), 2, 0, 1, 3);
  EXPECT_HOLDS(a.cholesky(true), 2, 1, 0, 3);
  EXPECT_TRUE(a.cholesky_solve(a.cholesky()).allclose(eye(2, float64)));
  EXPECT_TRUE(a.cholesky_solve(a.cholesky(true), true).allclose(eye(2, float64)));
  EXPECT_EQ(tall.qr().q.shape(), Shape(3, 2));
  EXPECT_EQ(tall.qr(false).q.shape(), Shape(3, 3));

  const Tensor signal = arange(16, float64).sin();
  EXPECT_TRUE(signal.stft(8).istft(8).allclose(signal));
  EXPECT_TRUE(signal.stft(8, {.hop_length = 4}).istft(8, {.hop_length = 4}, 9).allclose(signal.slice(0, 0, 9)));
}

}  // namespace
}  // namespace wick::test
