#pragma once

// What is behind a weight that was quantised in place; see <wick/ops/quantized.h>.

#include <wick/ops/quantized.h>

#include "src/tensor/tensor_impl.h"

namespace wick::detail {

/// The most bytes of a matrix that a product on a GPU unpacks at a time. The CPU takes an eighth of that, which stays
/// in its cache. Tests lower it.
inline constinit std::atomic<int64_t> unpacked_tile_bytes{32 << 20};

/// It has no bytes of its own, so every op that does not know of it asks it for memory, and gets an error.
class QuantizedStorage final : public Storage {
 public:
  QuantizedStorage(QuantizedTensor matrix, DType dtype, Device device);

  /// Null unless `is_quantized(tensor)`.
  static const QuantizedTensor* matrix_of(const Tensor& tensor);

  void provide_memory(Purpose /*purpose*/) override { refuse(); }
  void prepare_for_user(Access /*access*/) override { refuse(); }

 private:
  [[noreturn]] void refuse() const;

  QuantizedTensor matrix_;
};

/// The same for the weight of `linear` or `embedding`. It throws if that is quantised and is to get a gradient.
const QuantizedTensor* quantized_operand(const char* op, const Tensor& weight);

/// A new tensor that stands for the same blocks as the quantised `weight`. They are to be on `device` too.
Tensor quantized_like(const Tensor& weight, DType dtype, Device device);

/// The shape of the blocks of a matrix. It throws if there are none such, and calls the matrix `what`.
Shape shape_of_blocks(const Tensor& matrix, Quantization format, const std::string& what);
/// Throws unless wick can make blocks of `format`.
void check_can_pack(Quantization format);

}  // namespace wick::detail
