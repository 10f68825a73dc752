#pragma once

// The checks and the changes of layout that the component's ops share.

#include <string>

#include <wick/tensor.h>

#include "src/core/function_ref.h"
#include "src/ops/for_components.h"

namespace wick::linalg {

using detail::ComponentCall;
using detail::refuse_call;

/// As in "float32[2, 3]".
std::string describe(const Tensor& tensor);

/// `input` if it is float32 or float64, and as float32 if it has 16 bits under autocast. Throws for any other.
Tensor wide_floats(const Tensor& input);
/// The same for an input that must hold matrices.
Tensor matrices(const Tensor& input);
Tensor square_matrices(const Tensor& input);
/// Throws unless both have one dtype and one device.
void check_alike(const Tensor& a, const Tensor& b);

/// Throws if `is_bad`, which has a boolean for each matrix of `input`, holds a true. A GPU's error goes with `result`.
/// `complaint` completes "the matrix ...".
void refuse_matrices(const Tensor& is_bad, const Tensor& input, const Tensor& result, const std::string& complaint);

inline Tensor transposed(const Tensor& matrices) { return matrices.transpose(-1, -2); }
/// A view of the diagonals.
Tensor diagonals(const Tensor& matrices);
/// The shape of a batch like that of `matrices`, whose items have the shape `item`.
Shape batch_of(const Tensor& matrices, const Shape& item = {});
int64_t count_matrices(const Tensor& matrices);
/// The gap between 1 and the next number.
double epsilon(DType dtype);

/// What a device's solver computes in. The CPU's has only float64.
inline DType working_dtype(const Tensor& input) { return input.device().is_cpu() ? float64 : input.dtype(); }
/// An uninitialised contiguous batch like that of `matrices`, on its device.
Tensor empty_items(const Tensor& matrices, const Shape& item, DType dtype);
/// Uninitialised packed matrices of the working dtype, with the batch of `matrices`.
Tensor packed_like(const Tensor& matrices, int64_t rows, int64_t columns);
/// A packed copy in the working dtype, for a solver to overwrite.
Tensor packed_copy(const Tensor& matrices);
/// A copy of the lower or the upper triangle that keeps the packed layout, which is faster than changing it.
Tensor lower_part(const Tensor& packed);
Tensor upper_part(const Tensor& packed);
/// A solver's result as the user gets it, which is a view of nothing.
inline Tensor as_result(const Tensor& computed, DType dtype) { return computed.to(dtype).detach(); }

/// Solves the systems `a` for `b`, whose batches are the same.
using SolveBatch = detail::FunctionRef<Tensor(const Tensor& a, const Tensor& b)>;
/// Solves for matrices `b` whose batch broadcasts with that of `a`. Those that share a system are solved together, as
/// further columns, so that no system is copied or decomposed twice.
Tensor solve_broadcast(const Tensor& a, const Tensor& b, SolveBatch solve);
/// The same for a `b` that may hold vectors, by PyTorch's rule.
Tensor solve_vectors_or_matrices(const Tensor& a, const Tensor& b, SolveBatch solve);

/// `solve_triangular` from the left, for equal batches and with no checks.
Tensor solve_triangle(const Tensor& a, const Tensor& b, bool upper, bool unit = false);

}  // namespace wick::linalg
