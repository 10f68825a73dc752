#pragma once

// Quantised matrices for tests, and a measure of how far a result is from its reference.

#include "tests/support/tensors.h"

namespace wick::test {

using enum Quantization;

inline constexpr Quantization all_formats[] = {q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k};
inline constexpr Quantization packable_formats[] = {q8_0, q4_0, q4_1, q5_0, q5_1};

/// On the CPU. Every bit is random, except that the float16 scales are kept near 1/64.
inline QuantizedTensor random_blocks(Quantization format, int64_t rows, int64_t columns) {
  const Tensor blocks = randint(0, 256, {rows, columns / block_elements(format), block_bytes(format)}).to(uint8);
  std::vector<int> scales{format == q6_k ? 208 : 0};
  if (format == q4_1 || format == q5_1 || format == q4_k || format == q5_k) scales.push_back(2);
  for (const int offset : scales) blocks.select(2, offset + 1) = (blocks.select(2, offset + 1) & 0x87) | 0x20;
  return {blocks, format};
}

/// The largest difference, as a share of the reference's largest element.
inline double relative_error(const Tensor& actual, const Tensor& reference) {
  EXPECT_EQ(actual.shape(), reference.shape());
  const Tensor wanted = reference.detach().to(cpu, float64);
  return (amax(abs(actual.detach().to(cpu, float64) - wanted)) / amax(abs(wanted))).item<double>();
}

/// Inputs that no back end's rounding changes: whole numbers of which each span's largest is 127.
inline Tensor whole_inputs(int64_t rows, int64_t columns) {
  const Tensor input = randint(-127, 128, {rows, columns / 32, 32}).to(float32);
  input.select(2, 5).fill_(-127);
  return input.flatten(1);
}

inline Tensor reference_product(const Tensor& input, const QuantizedTensor& weight) {
  return linear(input.to(cpu, float64), dequantize(weight.to(cpu), float64));
}

}  // namespace wick::test
