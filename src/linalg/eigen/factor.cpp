// The routines that Eigen has ready.

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <vector>

#include "src/linalg/eigen/matrix.h"
#include "src/linalg/eigen/routines.h"

namespace wick::linalg::eigen {
namespace {

void substitute(const double* a, Matrix& b, Triangle triangle) {
  Matrix system = load(a, b.rows(), b.rows());
  if (triangle.transposed) system.transposeInPlace();
  if (triangle.unit) system.diagonal().setOnes();
  if (triangle.upper != triangle.transposed) {
    system.triangularView<Eigen::Upper>().solveInPlace(b);
  } else {
    system.triangularView<Eigen::Lower>().solveInPlace(b);
  }
}

void swap_rows(Matrix& b, const int32_t* pivots, bool backwards) {
  const int64_t n = b.rows();
  for (int64_t column = 0; column < b.cols(); ++column) {
    for (int64_t step = 0; step < n; ++step) {
      const int64_t row = backwards ? n - 1 - step : step;
      std::swap(b(row, column), b(pivots[row] - 1, column));
    }
  }
}

}  // namespace

void reflect(Matrix& target, const Matrix& reflectors, const Vector& tau) {
  Eigen::HouseholderSequence<Matrix, Vector>(reflectors, tau).setLength(tau.size()).applyThisOnTheLeft(target);
}

bool factor_lu(double* a, int32_t* pivots, int64_t n) {
  const Eigen::PartialPivLU<Matrix> lu(load(a, n, n));
  store(a, lu.matrixLU());

  // Eigen tells where each row has ended, from which the swaps follow.
  std::vector<int32_t> wanted(n), row_at(n), place_of(n);
  for (int32_t row = 0; row < n; ++row) wanted[lu.permutationP().indices()[row]] = row_at[row] = place_of[row] = row;
  for (int32_t step = 0; step < n; ++step) {
    const int32_t place = place_of[wanted[step]];
    pivots[step] = place + 1;
    place_of[row_at[place] = row_at[step]] = place;
  }
  return (lu.matrixLU().diagonal().array() != 0).all();
}

void solve_lu(const double* lu, const int32_t* pivots, double* b, int64_t n, int64_t k, bool transposed) {
  const Triangle lower{.unit = true, .transposed = transposed}, upper{.upper = true, .transposed = transposed};
  Matrix x = load(b, n, k);
  if (!transposed) swap_rows(x, pivots, /*backwards=*/false);
  substitute(lu, x, transposed ? upper : lower);
  substitute(lu, x, transposed ? lower : upper);
  if (transposed) swap_rows(x, pivots, /*backwards=*/true);
  store(b, x);
}

void solve_triangular(const double* a, double* b, int64_t n, int64_t k, Triangle triangle) {
  Matrix x = load(b, n, k);
  substitute(a, x, triangle);
  store(b, x);
}

bool factor_cholesky(double* a, int64_t n) {
  const Eigen::LLT<Matrix> cholesky(load(a, n, n));
  store(a, cholesky.matrixLLT());
  return cholesky.info() == Eigen::Success;
}

void factor_qr(double* a, double* tau, int64_t m, int64_t n) {
  Matrix scaled = load(a, m, n);
  // Scaling a column changes no reflector, so each column can have its own scale.
  Vector scales(n);
  for (int64_t column = 0; column < n; ++column) scaled.col(column) /= scales[column] = scale_of(scaled.col(column));
  const Eigen::HouseholderQR<Matrix> qr(scaled);
  store(a, qr.matrixQR());
  std::copy_n(qr.hCoeffs().data(), std::min(m, n), tau);
  for (int64_t column = 0; column < n; ++column) {
    for (int64_t row = 0; row <= std::min(column, m - 1); ++row) a[column * m + row] *= scales[column];
  }
}

void expand_reflectors(double* a, const double* tau, int64_t m, int64_t n, int64_t k) {
  Matrix q = Matrix::Identity(m, n);
  reflect(q, load(a, m, k), Eigen::Map<const Vector>(tau, k));
  store(a, q);
}

bool eigh(double* a, double* values, int64_t n, bool vectors) {
  const Eigen::SelfAdjointEigenSolver<Matrix> solver(load(a, n, n),
                                                     vectors ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  std::copy_n(solver.eigenvalues().data(), n, values);
  if (vectors) store(a, solver.eigenvectors());
  return solver.info() == Eigen::Success;
}

}  // namespace wick::linalg::eigen
