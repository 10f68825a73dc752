#pragma once

// What the operators of networks share. Each family has a file, and adds its rows to the table.

#include "src/onnx/operators/tensor_operators.h"

namespace wick::onnx::network {

void add_convolutions(std::vector<Operator>& table);
void add_pools(std::vector<Operator>& table);
void add_normalizations(std::vector<Operator>& table);
void add_resizing(std::vector<Operator>& table);
void add_box_operators(std::vector<Operator>& table);
void add_quantization(std::vector<Operator>& table);
void add_integer_products(std::vector<Operator>& table);
void add_grid_operators(std::vector<Operator>& table);
void add_recurrent_layers(std::vector<Operator>& table);
void add_attention(std::vector<Operator>& table);
void add_losses(std::vector<Operator>& table);
void add_signal_operators(std::vector<Operator>& table);
void add_microsoft_operators(std::vector<Operator>& table);
void add_microsoft_attention(std::vector<Operator>& table);

using tensor_operators::along_axis;

inline constexpr double infinity = std::numeric_limits<double>::infinity();

/// The position of `axis`, which counts from the end if it is negative. It throws if `tensor` has no such dimension.
inline int dim_for(int64_t axis, const Tensor& tensor) { return tensor_operators::axis_in(axis, tensor.dim()); }

/// Throws unless `tensor` has `rank` dimensions. `layout` names them, as "[batch, length]" does.
void require_rank(const Tensor& tensor, int rank, const char* name, const char* layout);

/// Throws unless `tensor` is undefined or has this shape.
void require_shape(const Tensor& tensor, const Shape& shape, const char* name);

/// An integer attribute that must be from `least` to the largest int32.
int64_t read_count(Setup& node, const char* name, std::optional<int64_t> fallback = {}, int64_t least = 1);

/// The dtype that ops compute in: float64 for float64, and float32 for all others.
inline DType computing_dtype(const Tensor& tensor) { return tensor.dtype() == float64 ? float64 : float32; }
inline Tensor in_computing_dtype(const Tensor& tensor) { return tensor.to(computing_dtype(tensor)); }

/// A weight or a statistic, which may be undefined, in a dtype that wick's norms take beside `input`.
Tensor suited_to(const Tensor& input, const Tensor& parameter);

/// Rounds floats to the nearest values of `dtype`, and clamps them to its range if it is an integer type.
Tensor saturated(const Tensor& values, DType dtype);

/// 0 to `count - 1` as int64, on the device of `neighbour`.
inline Tensor positions_up_to(int64_t count, const Tensor& neighbour) { return arange(count, neighbour.device()); }

/// Whether it is a batch of images in which the channels of a pixel are next to each other in memory.
bool has_channels_last(const Tensor& tensor);
/// `result`, with its channels last in memory if those of `source` are.
Tensor in_layout_of(const Tensor& source, const Tensor& result);

}  // namespace wick::onnx::network
