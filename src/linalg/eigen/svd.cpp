// The SVD by Golub and Kahan's method: reflectors make the matrix bidiagonal, and rotations then make it diagonal.
//
// Neither of Eigen's own will do. JacobiSVD is too slow for a large matrix. BDCSVD, as of 3.4.0, gives wrong factors
// with no error for about one in a hundred matrices of zeros and ones.

#include <Eigen/Householder>
#include <Eigen/Jacobi>
#include <limits>
#include <utility>

#include "src/linalg/eigen/matrix.h"
#include "src/linalg/eigen/routines.h"

namespace wick::linalg::eigen {
namespace {

/// The rotation that turns (kept, cleared) into (length, 0).
struct Rotation {
  Rotation(double kept, double cleared)
      : length(std::hypot(kept, cleared)),
        cos(length > 0 ? kept / length : 1),
        sin(length > 0 ? cleared / length : 0) {}

  /// An empty matrix stands for vectors that nobody has asked for.
  void turn_columns(Matrix& matrix, int64_t kept, int64_t cleared) const {
    if (matrix.size() != 0) matrix.applyOnTheRight(kept, cleared, Eigen::JacobiRotation<double>(cos, -sin));
  }

  double length, cos, sin;
};

/// The product u B v', where B has only a diagonal and the line above it. No step changes that product.
struct Bidiagonal {
  Vector diagonal, above;
  Matrix u, v;

  bool diagonalize();
  void clear_row(int64_t row, int64_t last);
  void clear_column(int64_t first, int64_t column);
  double shift(int64_t first, int64_t last) const;
  void sweep(int64_t first, int64_t last);
  void sort();
};

/// Works on the last block whose line above the diagonal has no zero, until there is none.
bool Bidiagonal::diagonalize() {
  const double size = std::max(diagonal.cwiseAbs().maxCoeff(), above.cwiseAbs().maxCoeff());
  const auto is_negligible = [&](double x) { return std::abs(x) <= size * std::numeric_limits<double>::epsilon(); };
  int64_t sweeps_left = 75 * diagonal.size();  // Two or three for each value are usual.
  for (int64_t last = diagonal.size() - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 && !is_negligible(above[first - 1])) --first;
    if (first > 0) above[first - 1] = 0;
    if (first == last) {
      --last;
      continue;
    }
    if (--sweeps_left < 0) return false;

    // A zero on the diagonal would stop a sweep, but it lets the block be split.
    int64_t zero = first;
    while (zero <= last && !is_negligible(diagonal[zero])) ++zero;
    if (zero > last) {
      sweep(first, last);
    } else {
      diagonal[zero] = 0;
      zero < last ? clear_row(zero, last) : clear_column(first, last);
    }
  }
  return true;
}

void Bidiagonal::clear_row(int64_t row, int64_t last) {
  double stray = std::exchange(above[row], 0);
  for (int64_t i = row + 1; i <= last; ++i) {
    const Rotation rotation(diagonal[i], stray);
    diagonal[i] = rotation.length;
    rotation.turn_columns(u, i, row);
    stray = -rotation.sin * above[i];
    above[i] *= rotation.cos;
  }
}

void Bidiagonal::clear_column(int64_t first, int64_t column) {
  double stray = std::exchange(above[column - 1], 0);
  for (int64_t i = column - 1; i >= first; --i) {
    const Rotation rotation(diagonal[i], stray);
    diagonal[i] = rotation.length;
    rotation.turn_columns(v, i, column);
    if (i == first) break;
    stray = -rotation.sin * above[i - 1];
    above[i - 1] *= rotation.cos;
  }
}

/// Wilkinson's shift: the eigenvalue of the last 2 by 2 block of B'B that is nearer to that block's last element.
double Bidiagonal::shift(int64_t first, int64_t last) const {
  const double before = last - 1 > first ? above[last - 2] : 0;
  const double top = diagonal[last - 1] * diagonal[last - 1] + before * before;
  const double bottom = diagonal[last] * diagonal[last] + above[last - 1] * above[last - 1];
  const double corner = diagonal[last - 1] * above[last - 1], half_gap = (top - bottom) / 2;
  return bottom - corner * corner / (half_gap + std::copysign(std::hypot(half_gap, corner), half_gap));
}

/// One step of the QR algorithm on B'B. Its first rotation makes a stray element, which the others push off the end.
void Bidiagonal::sweep(int64_t first, int64_t last) {
  double kept = diagonal[first] * diagonal[first] - shift(first, last), stray = diagonal[first] * above[first];
  for (int64_t i = first; i < last; ++i) {
    const Rotation right(kept, stray);
    right.turn_columns(v, i, i + 1);
    if (i > first) above[i - 1] = right.length;
    const double beside = right.cos * above[i] - right.sin * diagonal[i], next = right.cos * diagonal[i + 1];

    const Rotation left(right.cos * diagonal[i] + right.sin * above[i], right.sin * diagonal[i + 1]);
    left.turn_columns(u, i, i + 1);
    diagonal[i] = left.length;
    diagonal[i + 1] = left.cos * next - left.sin * beside;
    kept = left.cos * beside + left.sin * next;
    stray = left.sin * above[i + 1];
    above[i + 1] *= left.cos;
  }
  above[last - 1] = kept;
}

/// Makes the diagonal positive and descending.
void Bidiagonal::sort() {
  const int64_t n = diagonal.size();
  for (int64_t i = 0; i < n; ++i) {
    Eigen::Index largest = 0;
    diagonal.tail(n - i).cwiseAbs().maxCoeff(&largest);
    std::swap(diagonal[i], diagonal[i + largest]);
    if (u.size() != 0) {
      u.col(i).swap(u.col(i + largest));
      v.col(i).swap(v.col(i + largest));
      if (diagonal[i] < 0) v.col(i) *= -1;
    }
    diagonal[i] = std::abs(diagonal[i]);
  }
}

}  // namespace

bool svd(const double* a, double* u, double* values, double* v, int64_t m, int64_t n) {
  // `left` starts as the matrix, and ends as the reflectors that cleared its columns. `right` has those for its rows.
  Matrix left = load(a, m, n), right = Matrix::Zero(n, n);
  const double scale = scale_of(left);
  left /= scale;
  Vector left_tau(n), right_tau = Vector::Zero(n), spare(m);
  // `above` ends with a zero, which saves the loops a test.
  Bidiagonal core{Vector(n), Vector::Zero(n), {}, {}};
  for (int64_t i = 0; i < n; ++i) {
    const int64_t rows = m - i - 1, columns = n - i - 1;
    left.col(i).tail(rows + 1).makeHouseholderInPlace(left_tau[i], core.diagonal[i]);
    if (columns == 0) break;
    left.bottomRightCorner(rows + 1, columns)
        .applyHouseholderOnTheLeft(left.col(i).tail(rows), left_tau[i], spare.data());
    right.col(i + 1).tail(columns) = left.row(i).tail(columns).transpose();
    right.col(i + 1).tail(columns).makeHouseholderInPlace(right_tau[i + 1], core.above[i]);
    left.bottomRightCorner(rows, columns)
        .applyHouseholderOnTheRight(right.col(i + 1).tail(columns - 1), right_tau[i + 1], spare.data());
  }

  if (u != nullptr) core.u = core.v = Matrix::Identity(n, n);
  const bool has_converged = core.diagonalize();
  core.sort();
  for (int64_t i = 0; i < n; ++i) values[i] = core.diagonal[i] * scale;
  if (u == nullptr) return has_converged;

  Matrix tall = Matrix::Zero(m, n);
  tall.topRows(n) = core.u;
  reflect(tall, left, left_tau);
  reflect(core.v, right, right_tau);
  store(u, tall);
  store(v, core.v);
  return has_converged;
}

}  // namespace wick::linalg::eigen
