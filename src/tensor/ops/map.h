#pragma once

// What elementwise ops share: PyTorch's type promotion, broadcasting, and the launch. Nothing here records a gradient.

#include <initializer_list>

#include "kernels/ops.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

using Operands = std::initializer_list<Operand>;
using BinaryFunction = Tensor (*)(const Operand&, const Operand&);

struct Kernel {
  MapOp op;
  kernels::Traits traits;
};

template <class Op>
inline constexpr Kernel kernel_of{kernels::map_op<Op>, Op::traits};

/// Booleans are below integers, which are below floats.
constexpr int category(DType dtype) { return is_floating_point(dtype) ? 2 : dtype == boolean ? 0 : 1; }

/// Whether the tensor may be an operand on any device.
inline bool stands_for_number(const TensorImpl& tensor) { return tensor.shape.empty() && tensor.device().is_cpu(); }

/// Tensors with dimensions decide; those with none, and then numbers, count only if their category is higher.
DType result_type(Operands operands);
/// The dtype in which `kernel` runs on these operands.
DType compute_dtype(const Kernel& kernel, Operands operands);

/// An uninitialised tensor of the operands' broadcast shape, on their device.
Tensor allocate_result(Operands operands, DType dtype);

/// Runs `kernel` in `dtype` on one or two operands, which broadcast to `out` and are apart from it or exactly it.
void map_into(const Tensor& out, const Kernel& kernel, DType dtype, Operands operands);
void where_into(const Tensor& out, const Tensor& condition, const Operand& if_true, const Operand& if_false);

Tensor map(const Kernel& kernel, const Tensor& input);
Tensor map(const Kernel& kernel, const Operand& a, const Operand& b);

}  // namespace wick::detail
