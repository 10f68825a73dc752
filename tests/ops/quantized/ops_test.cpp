// The ops on quantised matrices. interop_test.py ties the CPU's packing and unpacking to the gguf package's, and these
// tests tie everything else to those two.

#include "src/cpu/instruction_set.h"
#include "src/ops/quantized_storage.h"
#include "tests/ops/quantized/blocks.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(Quantized);

void expect_right_products(Device device, std::initializer_list<int64_t> row_counts, int64_t n, int64_t k) {
  for (const Quantization format : all_formats) {
    if (k % block_elements(format) != 0) continue;
    const QuantizedTensor weight = random_blocks(format, n, k);
    for (const int64_t m : row_counts) {
      const Tensor input = whole_inputs(m, k), bias = randn({n}) * 100;
      const Tensor result = linear(input.to(device), weight.to(device), bias.to(device));
      EXPECT_LT(relative_error(result, reference_product(input, weight) + bias), 1e-4)
          << format << ", " << m << " by " << n << " by " << k;
    }
  }
}

TEST(QuantizedOnTheCpu, EachInstructionSetGivesTheSameBlocksAndRightProducts) {
  const detail::host::InstructionSet& usual = detail::host::instruction_set();
  for (const Quantization format : all_formats) {
    const QuantizedTensor weight = random_blocks(format, 5, 512);
    const Tensor floats = dequantize(weight);
    const Tensor blocks = block_elements(format) == 32 ? quantize(floats, format).blocks : Tensor();
    for (const auto& set : detail::host::usable_instruction_sets()) {
      detail::host::use_instruction_set(set);
      EXPECT_TRUE(matches(dequantize(weight), floats)) << set.name << format;
      EXPECT_TRUE(!blocks.defined() || matches(quantize(floats, format).blocks, blocks)) << set.name << format;
    }
  }
  for (const auto& set : detail::host::usable_instruction_sets()) {
    SCOPED_TRACE(set.name);
    detail::host::use_instruction_set(set);
    expect_right_products(cpu, {1, 2, 3, 9}, 37, 1024);
    expect_right_products(cpu, {1, 4, 261}, 3, 96);
  }
  detail::host::use_instruction_set(usual);
}

TEST(QuantizedOnTheCpu, ProductsDoNotDependOnTheNumberOfThreads) {
  const int usual = get_num_threads();
  const QuantizedTensor weight = random_blocks(q4_0, 700, 512);
  for (const int64_t m : {1, 40}) {
    const Tensor input = randn({m, 512});
    set_num_threads(1);
    const Tensor alone = linear(input, weight);
    set_num_threads(3);
    EXPECT_TRUE(matches(linear(input, weight), alone));
  }
  set_num_threads(usual);
}

TEST_P(Quantized, PacksAndUnpacksAsTheCpuDoes) {
  for (const DType dtype : float_dtypes) {
    const Tensor weight = (randn({9, 64}) * exp(randn({9, 1}) * 3)).clamp(-6e4, 6e4).to(dtype);
    weight[0].zero_();
    for (const Quantization format : packable_formats) {
      const Tensor transposed = weight.t().contiguous().to(here());
      EXPECT_TRUE(matches(quantize(transposed.t(), format).blocks, quantize(weight.to(float32), format).blocks));
    }
    for (const Quantization format : all_formats) {
      const QuantizedTensor blocks = random_blocks(format, 3, 512);
      EXPECT_TRUE(matches(dequantize(blocks.to(here()), dtype), dequantize(blocks).to(dtype))) << format << dtype;
    }
  }
}

TEST_P(Quantized, AWeightComesBackWithinOneStep) {
  const Tensor weight = rand({4, 96}, here()) * 2 - 1;
  for (const auto& [format, steps] : {std::pair{q8_0, 254}, {q4_0, 8}, {q4_1, 15}, {q5_0, 16}, {q5_1, 31}}) {
    const QuantizedTensor packed = quantize(weight, format);
    EXPECT_EQ(packed.shape(), Shape(4, 96));
    EXPECT_LT(relative_error(dequantize(packed), weight), 1.15 / steps) << format;
    for (const double tiny : {0.0, 1e-40, 1e-30}) {
      EXPECT_TRUE(matches(dequantize(quantize(weight * tiny, format)), zeros({4, 96}))) << format << " " << tiny;
    }
  }
}

TEST_P(Quantized, RefusesWhatItCannotPack) {
  for (const Quantization format : packable_formats) {
    for (const double bad : {nan, inf, -inf, 1e7, -3e38}) {
      for (const int column : {0, 37, 63}) {
        const Tensor weight = ones({2, 64}, here());
        weight[1][column] = bad;
        EXPECT_REFUSED(quantize(weight, format), value, "quantize", "the weight has an element", "float16");
      }
    }
  }
  EXPECT_REFUSED(quantize(full({1, 32}, 1e5, here()), q4_1), value, "100000");
  EXPECT_REFUSED(quantize(ones({2, 48}, here()), q4_0), shape, "[2, 48]", "multiple of the 32", "Q4_0");
  EXPECT_REFUSED(quantize(ones({32}, here()), q4_0), shape, "[32]", "matrix");
  EXPECT_REFUSED(quantize(counting({1, 32}, int32), q4_0), dtype, "int32");
  EXPECT_REFUSED(quantize(ones({1, 256}, here()), q4_k), value, "Q4_K", "does not make", "Q4_0");
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange)
  EXPECT_REFUSED(quantize(ones({1, 256}, here()), static_cast<Quantization>(9)), value, "9");
}

TEST_P(Quantized, RefusesOperandsThatDoNotFit) {
  const QuantizedTensor weight = random_blocks(q4_0, 3, 64).to(here());
  EXPECT_REFUSED(linear(ones({2, 32}, here()), weight), shape, "linear", "[2, 32]", "[3, 64]");
  EXPECT_REFUSED(linear(ones({64}, here()), weight, ones({4}, here())), shape, "bias [4]");
  EXPECT_REFUSED(linear(counting({64}, float64), weight), dtype, "float64", "to(float32)");
  EXPECT_REFUSED(linear(ones({64}, here()), weight, counting({3}, float16)), dtype, "float16");
  EXPECT_REFUSED(linear(ones({64}, here()), QuantizedTensor{weight.blocks, q8_0}), shape, "Q8_0", "34]");
  EXPECT_REFUSED(dequantize(weight, int32), dtype, "int32");
  EXPECT_REFUSED(dequantize({Tensor(), q4_0}), value, "undefined");
  if (here().is_cpu()) return;
  EXPECT_REFUSED(linear(ones({64}), weight), device, "cpu", "cuda");
}

TEST_P(Quantized, MultipliesFewRowsAndMany) {
  expect_right_products(here(), {1, 3, 9}, 13, 512);
  expect_right_products(here(), {1, 2}, 6, 32);
  expect_right_products(here(), {1, 8}, 7, 96);
  expect_right_products(here(), {2}, 5, 8192 + 256);
}

TEST_P(Quantized, MultipliesMatricesThatFillAGpu) {
  for (const auto& [format, n, k] : {std::tuple{q4_0, 17001, 32}, {q8_0, 2203, 1056}}) {
    const QuantizedTensor weight = random_blocks(format, is_emulated() ? n / 8 : n, k);
    const Tensor input = whole_inputs(1, k);
    EXPECT_LT(relative_error(linear(input.to(here()), weight.to(here())), reference_product(input, weight)), 1e-4);
  }
}

TEST_P(Quantized, MultipliesRowsTooLongForAGpusSharedMemory) {
  for (const int64_t k : {14336, 45056, 46080}) {
    const QuantizedTensor weight = random_blocks(q8_0, 4, k);
    const Tensor input = whole_inputs(1, k);
    EXPECT_LT(relative_error(linear(input.to(here()), weight.to(here())), reference_product(input, weight)), 1e-4);
  }
}

TEST_P(Quantized, RoundsItsInputByLessThanOnePerCent) {
  const QuantizedTensor weight = random_blocks(q4_0, 40, 256);
  for (const DType dtype : {float32, float16, bfloat16}) {
    for (const int64_t m : {1, 12}) {
      const Tensor input = randn({m, 256}).to(dtype), result = linear(input.to(here()), weight.to(here()));
      EXPECT_EQ(result.dtype(), dtype);
      EXPECT_LT(relative_error(result, reference_product(input, weight)), dtype == bfloat16 ? 0.02 : 0.015);
    }
  }
}

TEST_P(Quantized, TakesInputsOfAnySize) {
  for (const Quantization format : packable_formats) {
    const QuantizedTensor weight = quantize(ones({1, 32}, here()), format);
    for (const int64_t m : {1, 9}) {
      for (const double each : {4000.0, 0.0, 1e-25, -1e35}) {
        EXPECT_TRUE(matches(linear(full({m, 32}, each, here()), weight), full({m, 1}, 32 * each), {.relative = 1e-3}));
      }
      for (const double bad : {nan, inf}) {
        const Tensor input = ones({m + 1, 32}, here());
        input[0][17] = bad;
        EXPECT_EQ(isfinite(linear(input, weight)).sum().item<int64_t>(), m) << format;
      }
    }
  }
}

TEST_P(Quantized, TakesAnyLayout) {
  for (const Quantization format : all_formats) {
    const QuantizedTensor weight = random_blocks(format, 6, 256).to(here());
    const Tensor input = whole_inputs(2, 256).to(here()), expected = reference_product(input, weight);
    const auto shifted = [](const Tensor& tensor, int by) {
      return empty({tensor.numel() + by}, {.dtype = tensor.dtype(), .device = here()})
          .narrow(0, by, tensor.numel())
          .view(tensor.shape())
          .copy_(tensor);
    };
    for (const int by : {1, 2, 4}) {
      EXPECT_LT(relative_error(linear(input, QuantizedTensor{shifted(weight.blocks, by), format}), expected), 1e-4);
    }
    EXPECT_LT(relative_error(linear(shifted(input, 1), weight), expected), 1e-4);
    EXPECT_LT(relative_error(linear(input.t().contiguous().t(), weight), expected), 1e-4);
    const QuantizedTensor odd_rows{weight.blocks.view({3, 2, -1, block_bytes(format)}).select(1, 1), format};
    EXPECT_LT(relative_error(linear(input, odd_rows), expected.view({2, 3, 2}).select(2, 1)), 1e-4);
  }
}

TEST_P(Quantized, TakesAnyShapeOfInputAndBias) {
  const QuantizedTensor weight = random_blocks(q5_1, 3, 64).to(here());
  const Tensor floats = dequantize(weight), input = whole_inputs(4, 64).to(here()).view({2, 2, 64});
  const Tensor wide_bias = randn({2, 1, 3}, here());
  EXPECT_LT(relative_error(linear(input[0][0], weight), linear(input[0][0], floats)), 1e-4);
  EXPECT_LT(relative_error(linear(input, weight, wide_bias, Activation::gelu), gelu(linear(input, floats) + wide_bias)),
            1e-4);
  EXPECT_EQ(linear(input.narrow(1, 0, 0), weight).shape(), Shape(2, 0, 3));
  EXPECT_EQ(linear(input, quantize(floats.narrow(0, 0, 0), q4_0)).shape(), Shape(2, 2, 0));
  EXPECT_HOLDS(linear(ones({0}, here()), quantize(floats.narrow(1, 0, 0), q4_0), values({1, 2, 3})), 1, 2, 3);
}

TEST_P(Quantized, PassesFirstAndSecondDerivativesToTheInput) {
  const QuantizedTensor weight = random_blocks(q4_k, 5, 256).to(here());
  const Tensor input = (whole_inputs(6, 256) / 64).to(here()).view({2, 3, 256}).detach().requires_grad_();
  const Tensor bias = randn({5}, here()).requires_grad_();
  const auto derivatives = [&](const auto& matrix) {
    std::vector<Tensor> found = grad({linear(input, matrix, bias).pow(2).sum()}, {input, bias}, {.create_graph = true});
    found.push_back(grad({(found[0] * input.detach()).sum()}, {input})[0]);
    return found;
  };
  const std::vector<Tensor> found = derivatives(weight), expected = derivatives(dequantize(weight));
  for (size_t i = 0; i < found.size(); ++i) EXPECT_LT(relative_error(found[i], expected[i]), 1e-4) << i;

  const Tensor loss = linear(input, weight).sum();
  weight.blocks.zero_();
  EXPECT_REFUSED(loss.backward(), autograd, "linear");
}

TEST_P(Quantized, UnpacksALargeMatrixInTiles) {
  const int64_t usual = detail::unpacked_tile_bytes.exchange(64 * 64 * sizeof(float)), n = 150;
  const QuantizedTensor weight = random_blocks(q4_0, n, 64).to(here());
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor input = whole_inputs(9, 64).to(here(), dtype).requires_grad_(), bias = randn({n}).to(here(), dtype);
    const Tensor result = linear(input, weight, bias), gradient = randn({9, n}).to(here(), dtype);
    result.backward(gradient);
    const double bound = dtype == float32 ? 1e-4 : 1e-2;
    EXPECT_LT(relative_error(result, reference_product(input.detach(), weight) + bias.to(cpu)), bound);
    EXPECT_LT(relative_error(input.grad(), matmul(gradient.to(float32), dequantize(weight))), bound);
  }
  detail::unpacked_tile_bytes = usual;
}

TEST_P(Quantized, FollowsAutocast) {
  const QuantizedTensor weight = random_blocks(q8_0, 4, 64).to(here());
  const Tensor input = whole_inputs(10, 64).to(here()).requires_grad_(), bias = randn({4}, here()).requires_grad_();
  const Autocast guard(bfloat16);
  const Tensor result = linear(input, weight, bias);
  EXPECT_EQ(result.dtype(), bfloat16);
  result.sum().backward();
  EXPECT_EQ(input.grad().dtype(), float32);
  EXPECT_LT(relative_error(input.grad()[0], dequantize(weight).sum(0)), 1e-2);
  EXPECT_TRUE(matches(bias.grad(), full({4}, 10.0)));
}

TEST_P(Quantized, LooksUpRows) {
  for (const Quantization format : all_formats) {
    const QuantizedTensor table = random_blocks(format, 7, 256).to(here());
    const Tensor ids = integers({6, 0, 3, 3}).view({2, 2});
    EXPECT_TRUE(matches(embedding(ids, table), embedding(ids, dequantize(table)))) << format;
    EXPECT_TRUE(matches(embedding(ids[0][0].to(int32), table, float16), dequantize(table, float16)[6]));
    EXPECT_EQ(embedding(integers({}), table).shape(), Shape(0, 256));
  }
  const QuantizedTensor table = random_blocks(q4_0, 7, 32).to(here());
  EXPECT_REFUSED(embedding(integers({7}), table).sum().item<float>(), index, "embedding", "7");
  EXPECT_REFUSED(embedding(integers({-1}), table).sum().item<float>(), index, "embedding", "-1");
}

}  // namespace
}  // namespace wick::test
