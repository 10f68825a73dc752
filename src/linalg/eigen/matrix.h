#pragma once

// What the routines share. They copy their operands into Eigen's own matrices, so that each of its templates is
// instantiated for one type. A copy takes little time beside a decomposition.

#include <Eigen/Core>
#include <algorithm>
#include <cmath>

namespace wick::linalg::eigen {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

inline Matrix load(const double* elements, int64_t rows, int64_t columns) {
  return Eigen::Map<const Matrix>(elements, rows, columns);
}

inline void store(double* elements, const Matrix& matrix) { std::copy_n(matrix.data(), matrix.size(), elements); }

/// A power of two near the largest magnitude. Dividing by it is exact, and keeps sums of squares within range.
inline double scale_of(const Matrix& matrix) {
  const double largest = matrix.cwiseAbs().maxCoeff();
  return std::isnormal(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
}

/// Multiplies `target` from the left by the product of reflectors. Reflector i lies in column i of `reflectors`, below
/// the diagonal.
void reflect(Matrix& target, const Matrix& reflectors, const Vector& tau);

}  // namespace wick::linalg::eigen
