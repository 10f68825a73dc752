// The QR decomposition, and least squares by means of it.

#include <wick/autograd.h>
#include <wick/linalg.h>

#include "src/linalg/matrices.h"
#include "src/linalg/solver.h"

namespace wick::linalg {
namespace {

/// The QR decomposition as a solver leaves it. The batch may be empty.
class Reflected {
 public:
  explicit Reflected(const Tensor& a)
      : packed_(packed_copy(a)), tau_(empty_items(a, std::min(a.size(-2), a.size(-1)), packed_.dtype())) {
    if (a.numel() != 0) solver_for(a).factor_qr(packed_, tau_);
  }

  Tensor q(int64_t columns) const {
    if (packed_.numel() != 0) return solver_for(packed_).expand_reflectors(packed_, tau_, columns);
    const int64_t m = packed_.size(-2);
    const Tensor identity = eye(m, columns, {.dtype = packed_.dtype(), .device = packed_.device()});
    return identity.expand(batch_of(packed_, {m, columns})).clone();
  }
  Tensor r(int64_t rows) const { return upper_part(packed_.narrow(-2, 0, rows)); }

 private:
  Tensor packed_, tau_;
};

/// `x` times the inverse of the transpose of the upper triangle `r`.
Tensor divided_by_transpose(const Tensor& x, const Tensor& r) {
  return transposed(solve_triangle(r, transposed(x), /*upper=*/true));
}

/// The gradient of the input, given that of Q or of R. Walter and Lehmann derived the case of a tall matrix, and
/// Roberts and Roberts that of a wide one.
Tensor qr_gradient(const QR& factors, const Tensor& g, bool is_of_q) {
  const auto& [q, r] = factors;
  const int64_t m = q.size(-2), n = r.size(-1);
  const Tensor mixed = is_of_q ? -matmul(transposed(g), q) : matmul(r, transposed(g));
  if (m >= n) {
    const Tensor along_q = matmul(q, tril(mixed) + transposed(tril(mixed, -1)));
    return divided_by_transpose(is_of_q ? g + along_q : along_q, r);
  }
  const Tensor of_square = divided_by_transpose(matmul(q, tril(mixed - transposed(mixed))), r.narrow(-1, 0, m));
  const Tensor padded = pad(of_square, {0, n - m});
  return is_of_q ? padded : padded + matmul(q, g);
}

/// Under `create_graph` the factors need their history, which only a new decomposition has.
void record_qr(const Tensor& a, QR& factors) {
  const auto gradients = [a = Saved(a), q = Saved(factors.q), r = Saved(factors.r)](const Tensor& g, bool is_of_q) {
    if ((*q).size(-1) > (*r).size(-1)) {
      refuse_call(ErrorKind::autograd, "a complete Q of shape " + to_string((*q).shape()) +
                                           " is not unique, and so has no gradient; use QRMode::reduced");
    }
    return std::vector{qr_gradient(is_grad_enabled() ? qr(*a) : QR{*q, *r}, g, is_of_q)};
  };
  record_differentiable(
      factors.q, {a}, [=](const Tensor& g) { return gradients(g, true); }, "qr");
  record_differentiable(
      factors.r, {a}, [=](const Tensor& g) { return gradients(g, false); }, "qr");
}

/// A column that depends on those before it leaves only rounding errors on the diagonal of `r`.
void refuse_low_rank(const Tensor& a, const Tensor& r, const Tensor& result) {
  const Tensor rounding = amax(abs(r), -2) * (16 * epsilon(a.dtype()));
  refuse_matrices(any(abs(diagonals(r)) <= rounding, -1), a, result,
                  "does not have full rank. For such a system, multiply by pinv(input)");
}

/// For operands that are not empty, in the working dtype.
Tensor least_squares(const Tensor& a, const Tensor& b) {
  const int64_t m = a.size(-2), n = a.size(-1), k = b.size(-1);
  const DType working = working_dtype(a);
  Tensor r, x;
  if (m < n) {
    const Reflected of_transpose(transposed(a));
    r = of_transpose.r(m);
    x = matmul(of_transpose.q(m), solve_triangle(transposed(r), b.to(working), /*upper=*/false));
  } else if (k <= n) {
    // The reflectors turn further columns into Q'b, which saves forming Q.
    const Tensor both = Reflected(cat({a, b}, -1)).r(n);
    r = both.narrow(-1, 0, n);
    x = solve_triangle(r, both.narrow(-1, n, k), /*upper=*/true);
  } else {
    const Reflected factors(a);
    r = factors.r(n);
    x = solve_triangle(r, matmul(transposed(factors.q(n)), b.to(working)), /*upper=*/true);
  }
  refuse_low_rank(a, r, x);
  return x;
}

Tensor fit(const Tensor& a, const Tensor& b) {
  Tensor x = a.numel() == 0 || b.numel() == 0 ? empty_items(a, {a.size(-1), b.size(-1)}, a.dtype()).zero_()
                                              : as_result(least_squares(a.detach(), b.detach()), a.dtype());
  if (!needs_grad({a, b})) return x;
  // x is pinv(a) b, and each product with that pseudo-inverse or its transpose is again such a fit.
  const auto gradients = [wants_a = a.requires_grad(), a = Saved(a), b = Saved(b), x = Saved(x)](const Tensor& g) {
    const Tensor of_b = fit(transposed(*a), g);
    if (!wants_a) return std::vector{Tensor(), of_b};
    const Tensor off_range = (*a).size(-2) >= (*a).size(-1)
                                 ? matmul(*b - matmul(*a, *x), transposed(fit(*a, of_b)))
                                 : matmul(fit(transposed(*a), *x), transposed(g - matmul(transposed(*a), of_b)));
    return std::vector{off_range - matmul(of_b, transposed(*x)), of_b};
  };
  record_differentiable(x, {a, b}, gradients, "lstsq");
  return x;
}

}  // namespace

QR qr(const Tensor& input, QRMode mode) {
  const ComponentCall call("qr");
  const Tensor a = matrices(input);
  const int64_t inner = mode == QRMode::complete ? a.size(-2) : std::min(a.size(-2), a.size(-1));
  const Reflected reflected(a);
  QR factors{.q = {}, .r = as_result(reflected.r(inner), a.dtype())};
  if (mode == QRMode::r && !needs_grad({a})) return factors;
  factors.q = as_result(reflected.q(inner), a.dtype());
  if (needs_grad({a})) record_qr(a, factors);
  return {mode == QRMode::r ? Tensor() : factors.q, factors.r};
}

Tensor lstsq(const Tensor& input, const Tensor& other) {
  const ComponentCall call("lstsq");
  return solve_vectors_or_matrices(matrices(input), wide_floats(other), &fit);
}

}  // namespace wick::linalg
