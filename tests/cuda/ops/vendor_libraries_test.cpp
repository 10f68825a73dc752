// That the real cuBLASLt and cuDNN take what wick gives them. wick's own kernels would hide a refusal.

#include "src/backend/problems/conv.h"
#include "src/cuda/launch.h"
#include "src/cuda/platform/library.h"
#include "src/cuda/vendor/blas.h"
#include "src/cuda/vendor/dnn.h"
#include "src/tensor/tensor_impl.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using namespace detail;

class VendorLibraries : public testing::Test {
 protected:
  void SetUp() override {
    need_gpu(/*real_only=*/true);
    if (IsSkipped() || HasFailure()) return;
    for (const Vendor vendor : {Vendor::cublas_lt, Vendor::cudnn}) {
      if (!vendor_library(vendor).usable()) GTEST_SKIP() << vendor_library(vendor).problem;
    }
  }
};

TEST_F(VendorLibraries, CudnnTakesEveryPassInBothLayouts) {
  using Pass = Convolution::Pass;
  constexpr int64_t side = 8, channels = 16;
  const ConvAxis axis{side, side, 1, 1, 0, 1};
  for (const DType dtype : {float16, float32, float64}) {
    for (const Pass pass : {Pass::forward, Pass::input_gradient, Pass::weight_gradient}) {
      for (const bool channels_last : {false, true}) {
        const Tensor input = ones({2, channels, side, side}, {dtype, cuda}), output = input.clone();
        const Tensor weight = ones({channels, channels, 1, 1}, {dtype, cuda});
        {
          Launch launch(cuda);
          const auto array = [&](const Tensor& tensor) {
            View view = view_of(tensor);
            view.strides = image_strides(view.shape, channels_last);
            launch.writes(view);
            return view;
          };
          EXPECT_TRUE(dnn_convolve(
              launch, {pass, array(input), array(weight), array(output), {}, axis, axis, 1, channels_last}));
        }
        const Tensor& result = pass == Pass::forward ? output : pass == Pass::input_gradient ? input : weight;
        EXPECT_TRUE(all(result == (pass == Pass::weight_gradient ? 2 * side * side : channels)).item<bool>());
      }
    }
  }
}

TEST_F(VendorLibraries, CublasTakesABiasInEveryFloat) {
  for (const DType dtype : {float16, float32, float64}) {
    const Tensor factor = ones({1, 64, 64}, {dtype, cuda}), bias = ones({64}, {dtype, cuda}), out = factor.clone();
    {
      Launch launch(cuda);
      for (const Tensor& tensor : {factor, bias, out}) launch.writes(view_of(tensor));
      EXPECT_TRUE(blas_gemm(launch, {view_of(out), view_of(factor), view_of(factor), view_of(bias)})) << dtype;
    }
    EXPECT_TRUE(all(out == 65).item<bool>()) << dtype;
  }
}

TEST_F(VendorLibraries, BatchesMayOutnumberTheBlocksOfAGrid) {
  constexpr int64_t batch = 70'000;
  for (const DType dtype : {float16, float32}) {
    const Tensor numbers = remainder(arange(batch, cuda), 31).to(dtype).view({batch, 1, 1});
    const Tensor matrices = numbers.expand({batch, 32, 32}).contiguous();
    EXPECT_TRUE(all(matmul(matrices, ones({batch, 32, 32}, {dtype, cuda})) == 32 * numbers).item<bool>()) << dtype;
    const Tensor images =
        conv2d(matrices.view({batch, 16, 8, 8}), ones({16, 8, 1, 1}, {dtype, cuda}), {}, {.groups = 2});
    EXPECT_TRUE(all(images.view({batch, 32, 32}) == 8 * numbers).item<bool>()) << dtype;
  }
}

}  // namespace
}  // namespace wick::test
