#pragma once

// The hooks that modules and files use for weights that are quantised in place. They are not part of the API.

#include <cstddef>

#include <wick/ops/quantized.h>

namespace wick::detail {

/// Whether `tensor` is a weight that was quantised in place. A view of one is not, unless it shows all of it as it is.
bool is_quantized(const Tensor& tensor);
/// The tensor that has the elements of `tensor`: its blocks if it is quantised, and else itself.
Tensor stored_form(const Tensor& tensor);

/// The format in which `blocks` would hold a matrix of that `shape`, if their own dtype and shape fit any.
std::optional<Quantization> format_of_blocks(const Tensor& blocks, const Shape& shape);

/// `quantize`, with errors that call the matrix `what`, such as "the weight".
Tensor packed_blocks(const Tensor& matrix, Quantization format, const std::string& what, Place place);
/// The blocks that `quantize_` would give `weight`. They are unloaded or paged if it is. Nothing changes yet.
Tensor blocks_for(const Tensor& weight, Quantization format, const std::string& what, Place place);
/// Unloaded blocks to load `weight` into, on its device. They will be paged if it is.
Tensor unloaded_blocks(const Tensor& weight, Quantization format);
/// Makes `weight` stand for `blocks`, which are contiguous and on its device, and freezes it.
void give_blocks(const Tensor& weight, const Tensor& blocks);
/// A new tensor with the values of `weight`, unpacked if it is quantised. It is unloaded or paged if `weight` is.
Tensor copy_in_floats(const Tensor& weight);

/// Unpacks `count` blocks in host memory, on the calling thread.
void unpack_blocks(float* to, const std::byte* blocks, Quantization format, size_t count);

}  // namespace wick::detail
