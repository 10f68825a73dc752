#pragma once

// The CPU's routines, which are all that is sealed with Eigen. They know no `Tensor`, and each runs on the calling
// thread. They take only doubles, which halves their time to compile. A matrix is dense and column-major, and no size
// is 0. Results have the form that LAPACK gives them.

#include <cstdint>

namespace wick::linalg::eigen {

/// Replaces the square `a` by L and U. Step i swaps row i with row `pivots[i] - 1`. False if `a` is singular.
bool factor_lu(double* a, int32_t* pivots, int64_t n);
/// Replaces the n by k `b` by the solution for the matrix that `factor_lu` was given, or for its transpose.
void solve_lu(const double* lu, const int32_t* pivots, double* b, int64_t n, int64_t k, bool transposed);

/// Which part of a square array a routine reads, and how.
struct Triangle {
  bool upper = false;
  bool unit = false;        ///< The diagonal counts as ones.
  bool transposed = false;  ///< The system is that of the triangle's transpose.
};
void solve_triangular(const double* a, double* b, int64_t n, int64_t k, Triangle triangle);

/// Replaces the lower triangle of `a` by its Cholesky factor. False if `a` is not positive definite.
bool factor_cholesky(double* a, int64_t n);

/// Replaces the m by n `a` by R, with Householder reflectors below it. `tau` gets their min(m, n) weights.
void factor_qr(double* a, double* tau, int64_t m, int64_t n);
/// Replaces the m by n `a`, which starts with k such reflectors, by the first n columns of their product.
void expand_reflectors(double* a, const double* tau, int64_t m, int64_t n, int64_t k);

/// Reads the lower triangle of `a`, and with `vectors` replaces `a` by the eigenvectors. False if it did not converge.
bool eigh(double* a, double* values, int64_t n, bool vectors);

/// The reduced SVD of a finite matrix with m >= n. `u` and `v` may both be null. False if it did not converge.
bool svd(const double* a, double* u, double* values, double* v, int64_t m, int64_t n);

/// A real signal has the first n / 2 + 1 terms of its spectrum, since the others are their conjugates.
enum class Fourier { real_to_complex, complex_to_real, forward, inverse };

/// Transforms `rows` signals of length `n`, with no scaling. `n` is at most `longest_signal`.
void transform(Fourier kind, const double* in, double* out, int64_t n, int64_t rows);
inline constexpr int64_t longest_signal = int64_t{1} << 28;

}  // namespace wick::linalg::eigen
