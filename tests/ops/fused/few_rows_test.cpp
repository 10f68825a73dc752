// Products of a few rows with a matrix, as in generating text, against float64 on the CPU.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

Tensor exact(const Tensor& tensor) { return tensor.detach().to(cpu).to(float64); }

testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected) {
  const double unit = actual.dtype() == bfloat16 ? 0x1p-7 : actual.dtype() == float16 ? 0x1p-10 : 2e-5;
  return matches(exact(actual), expected, {unit, unit * std::max(1.0, amax(abs(expected)).item<double>())});
}

struct Sizes {
  int64_t rows, in, out;
};

Tensor draw(const Shape& shape, DType dtype) { return randn(shape).to(dtype).to(here()); }

void check(const Sizes& sizes, DType dtype) {
  const Tensor x = draw({sizes.rows, sizes.in}, dtype), weight = draw({sizes.out, sizes.in}, dtype);
  const Tensor bias = draw({sizes.out}, dtype), plain = matmul(exact(x), exact(weight).t());
  const auto transposed = [](const Tensor& matrix) { return matrix.to(cpu).t().contiguous().to(here()); };
  SCOPED_TRACE(testing::Message() << dtype << " " << x.shape() << " " << weight.shape());
  EXPECT_TRUE(is_close(linear(x, weight, bias, Activation::relu), relu(plain + exact(bias))));
  EXPECT_TRUE(is_close(linear(x, transposed(weight).t(), bias), plain + exact(bias)));
  EXPECT_TRUE(is_close(matmul(x, transposed(weight)), plain));
  EXPECT_TRUE(is_close(matmul(transposed(x).t(), weight.t()), plain));
}

WICK_SUITE_ON_EACH_DEVICE(FewRows);

TEST_P(FewRows, TakeEitherLayoutOfWeights) {
  manual_seed(9);
  std::vector<Sizes> all{{1, 64, 40}, {1, 1600, 9}, {3, 72, 24}, {2, 37, 51}, {1, 1, 1}, {6, 16, 8}, {7, 300, 1}};
  if (!is_emulated()) all.insert(all.end(), {{1, 3072, 768}, {4, 96, 50257}, {1, 96, 20000}, {5, 4099, 2051}});
  for (const DType dtype : {bfloat16, float16, float32}) {
    for (const Sizes& sizes : all) check(sizes, dtype);
  }
}

TEST_P(FewRows, FillTensorCoresInEveryKindOfGrid) {
  manual_seed(10);
  // These are ragged tiles, several tiles in a block, more blocks than run at once, and blocks that split the sums.
  std::vector<Sizes> all{{8, 264, 72}, {9, 520, 24}, {16, 40, 328}, {2, 72, 1096}, {3, 8200, 16}, {11, 4104, 40}};
  all.push_back({1, 2048, 512});  // The least that one row takes there.
  if (!is_emulated()) {
    for (const int64_t rows : {1, 8, 13}) {
      all.insert(all.end(), {{rows, 2048, 520}, {rows, 8192, 520}, {rows, 520, 8200}, {rows, 136, 40008}});
    }
  }
  for (size_t i = 0; i < all.size(); ++i) check(all[i], i % 2 == 0 ? bfloat16 : float16);
}

TEST_P(FewRows, ReadNothingBeyondTheirOperands) {
  manual_seed(11);
  const auto among_nan = [](int64_t rows, int64_t columns) {
    const Tensor all = full({rows + 2, columns + 16}, nan, {.dtype = bfloat16, .device = here()});
    return all.narrow(0, 1, rows).narrow(1, 8, columns).copy_(draw({rows, columns}, bfloat16));
  };
  const Tensor x = among_nan(3, 40);
  for (const Tensor& weight : {among_nan(24, 40), among_nan(40, 24).t()}) {
    EXPECT_TRUE(is_close(linear(x, weight), matmul(exact(x), exact(weight).t())));
  }
}

TEST_P(FewRows, GiveTheBitsOfASeparateActivation) {
  manual_seed(12);
  for (const DType dtype : {bfloat16, float16, float32}) {
    for (const int64_t rows : {1, 4}) {
      const Tensor x = draw({rows, 72}, dtype) / 8, bias = draw({88}, dtype), weight = draw({88, 72}, dtype);
      const Tensor expected = gelu(linear(x, weight, bias));
      EXPECT_TRUE(matches(linear(x, weight, bias, Activation::gelu), expected)) << dtype << " " << rows;

      x.requires_grad_();
      const Tensor tracked = linear(x, weight, bias, Activation::gelu);
      EXPECT_TRUE(matches(tracked.detach(), expected)) << dtype << " " << rows;
      const Tensor separate = grad({sum(gelu(linear(x, weight, bias)))}, {x})[0];
      EXPECT_TRUE(is_close(grad({sum(tracked)}, {x})[0], exact(separate))) << dtype << " " << rows;
    }
  }
}

}  // namespace
}  // namespace wick::test
