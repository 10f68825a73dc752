#pragma once

// What the component asks of a device. The ops check their arguments, deal with empty tensors and broadcasting, and
// record the gradients. So here all operands have the same batch and the `working_dtype`, and none is empty or tracked.
//
// A *packed* tensor is a batch of dense column-major matrices, as `packed_copy` makes it.

#include <wick/tensor.h>

#include "src/linalg/eigen/routines.h"

namespace wick::linalg {

using eigen::Fourier;
using eigen::Triangle;

/// The LU decomposition with row swaps, in LAPACK's form.
struct LU {
  Tensor factors;  ///< Packed.
  Tensor pivots;   ///< [..., n], int32, counted from 1.
  /// [..., n, 1], int64: the row from which the swaps bring each one. A solver that works it out keeps it here.
  Tensor row_order = {};
};

/// The functions that can fail return an int32 for each matrix, which is 0 unless it has.
class Solver {
 public:
  /// Decomposes `lu.factors` in place. It fails for a singular matrix, whose decomposition is complete even so. It may
  /// also fail for one that is not finite.
  virtual Tensor factor_lu(const LU& lu) = 0;
  /// Solves for `b`, which has any layout and dtype. Undefined, it stands for the identity.
  virtual Tensor solve_lu(LU& lu, const Tensor& b, bool transposed) = 0;
  /// Replaces `b` by the solution. Both are packed.
  virtual void solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle) = 0;
  /// Replaces the lower triangle of the packed `a`, and may overwrite the rest.
  virtual Tensor factor_cholesky(const Tensor& a) = 0;

  /// Replaces the packed `a` by R and the reflectors, whose weights go into `tau`.
  virtual void factor_qr(const Tensor& a, const Tensor& tau) = 0;
  /// The first `columns` of the product of those reflectors. There are at least as many columns as reflectors.
  virtual Tensor expand_reflectors(const Tensor& a, const Tensor& tau, int64_t columns) = 0;

  /// Reads the lower triangle of the packed `a`, and overwrites it all: with the eigenvectors, if they are asked for.
  virtual Tensor eigh(const Tensor& a, const Tensor& values, bool vectors) = 0;
  /// The reduced SVD of a packed `a` that is not wide. `u` and `v` are packed, or both undefined.
  virtual Tensor svd(const Tensor& a, const Tensor& u, const Tensor& values, const Tensor& v) = 0;

 protected:
  ~Solver() = default;
};

Solver& cpu_solver();
Solver& gpu_solver();
inline Solver& solver_for(const Tensor& operand) { return operand.device().is_cpu() ? cpu_solver() : gpu_solver(); }

/// Unscaled transforms of length `n`. Both tensors are contiguous, with a signal in each of `rows`, and have the dtype
/// that the user gave. One from complex to real may overwrite `in`, whose terms that must be real are so.
struct Transform {
  Fourier kind;
  Tensor in, out;
  int64_t n;
  int64_t rows;
};
void transform_on_cpu(const Transform& problem);
void transform_on_gpu(const Transform& problem);

}  // namespace wick::linalg
