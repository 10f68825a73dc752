#pragma once

// Quantised weights, in the block formats of GGUF files. Each row of a matrix is cut into blocks, and a block holds
// small integers and the scales that turn them back into numbers.
//
//     net.quantize(Quantization::q4_0);                    // Every Linear and Embedding, in place.
//     QuantizedTensor packed = quantize(w, Quantization::q8_0);  // One matrix.
//     Tensor y = linear(x, packed);
//
// A format is not a dtype: only `linear` and `embedding` take such weights. docs/quantization.md has the details.

#include <wick/ops/activation.h>
#include <wick/tensor.h>

namespace WICK_API wick {

/// The first five have blocks of 32 weights, and the last three of 256. The number is the bits of each integer.
enum class Quantization : uint8_t { q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k };

/// GGUF's name for it, such as "Q4_0".
std::string to_string(Quantization format);
std::ostream& operator<<(std::ostream& stream, Quantization format);

int64_t block_elements(Quantization format);  ///< How many weights a block holds.
int64_t block_bytes(Quantization format);     ///< How many bytes it takes. No two formats have the same number.

/// A matrix as packed blocks. Copies alias, as those of a `Tensor` do.
struct QuantizedTensor {
  Tensor blocks;  ///< uint8 [rows, blocks in a row, `block_bytes(format)`], with the bytes that a GGUF file has.
  Quantization format;

  Shape shape() const;                                    ///< [rows, columns] of the matrix that it stands for.
  [[nodiscard]] QuantizedTensor to(Device device) const;  ///< As `Tensor::to`.
};

/// Packs a floating-point matrix, on its device, whose rows are a whole number of blocks. The formats with blocks of
/// 256 can only be loaded. It waits, and throws if a weight is not finite or is too large for a block's scale.
[[nodiscard]] QuantizedTensor quantize(const Tensor& weight, Quantization format, Place place = Place::here());
/// The numbers that the blocks stand for.
[[nodiscard]] Tensor dequantize(const QuantizedTensor& weight, DType dtype = float32);

/// As for a float weight. The result has the dtype of `input`, which is not float64. `input` and `bias` get gradients.
[[nodiscard]] Tensor linear(const Tensor& input, const QuantizedTensor& weight, const Tensor& bias = {},
                            Activation activation = Activation::none);
/// The rows of `weight` that `input` names. Only those are unpacked.
[[nodiscard]] Tensor embedding(const Tensor& input, const QuantizedTensor& weight, DType dtype = float32);

// A layer's `weight` is quantised in place, so that every handle to it follows. It keeps its shape, dtype and device,
// and `linear` and `embedding` still take it. Any other use of its elements throws.

/// Quantises the leaf `weight` in place, as `Module::quantize` does, and freezes it. Its earlier views keep the floats.
void quantize_(const Tensor& weight, Quantization format, Place place = Place::here());
/// Gives a quantised `weight` float elements again, in place. It stays frozen. Any other tensor is left as it is.
void dequantize_(const Tensor& weight);
/// An alias of the blocks of a weight that was quantised in place, or nothing for any other tensor.
std::optional<QuantizedTensor> as_quantized(const Tensor& weight);

}  // namespace wick
