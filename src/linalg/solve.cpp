// Square systems: by LU decomposition, by substitution in a triangle, and by Cholesky's method.
//
// A gradient function here reuses the decomposition of the forward pass. That has no history, so under `create_graph`,
// which is when gradients are enabled in it, the function calls the recorded op again.

#include <cmath>

#include <wick/autograd.h>
#include <wick/linalg.h>

#include "src/linalg/matrices.h"
#include "src/linalg/solver.h"

namespace wick::linalg {
namespace {

using Tensors = std::vector<Tensor>;

/// The LU decomposition of a batch, which may be empty.
class Decomposed {
 public:
  explicit Decomposed(const Tensor& a) : dtype_(a.dtype()), lu_{packed_copy(a), empty_items(a, a.size(-1), int32)} {
    has_failed_ = a.numel() == 0 ? empty_items(a, {}, boolean).zero_() : solver_for(a).factor_lu(lu_) != 0;
    is_finite_ = all(isfinite(a.detach()), {-2, -1});
  }

  /// Rounding seldom leaves the exact zero that a solver looks for. So a pivot also counts as zero if it is smaller
  /// than the rounding of the terms that were subtracted from it. Scaling a row or a column scales both alike.
  void refuse_if_singular(const Tensor& a) const {
    const Tensor& factors = lu_.factors;
    const Tensor subtracted = sum(abs(tril(transposed(factors) * factors, -1)), -1);
    const Tensor is_noise = abs(diagonals(factors)) < subtracted * epsilon(factors.dtype());
    refuse_matrices(logical_and(is_finite_, logical_or(has_failed_, any(is_noise, -1))), a, factors,
                    "is singular, or too nearly so for its dtype. If that is expected, use pinv");
  }

  Tensor solve(const Tensor& b, bool transposed = false) {
    if (b.numel() == 0) return empty_like(b);
    return as_result(solver_for(b).solve_lu(lu_, b.detach(), transposed), dtype_);
  }

  Tensor inverse() const { return as_result(wide_inverse(lu_), dtype_); }
  Tensor determinant() const { return as_result(product_of(pivot_values()), dtype_); }

  SignAndLog sign_and_log() const {
    const Tensor values = pivot_values();
    // NaN has no sign, and must not pass for a singular matrix.
    const Tensor signs = where(isnan(values), values, sign(values));
    return {as_result(product_of(signs), dtype_), as_result(sum(log(abs(values)), -1), dtype_)};
  }

  /// The determinant times the inverse. A singular matrix has one too, which is the limit of those near it.
  Tensor adjugate() const {
    if (lu_.factors.numel() == 0) return inverse();
    const Tensor values = diagonals(lu_.factors);
    const Tensor least = amin(where(values == 0, INFINITY, abs(values)), -1, /*keepdim=*/true);
    const Tensor nudged = where(values == 0, where(isinf(least), 1, least) * epsilon(values.dtype()), values);
    const LU near{packed_copy(lu_.factors), lu_.pivots};
    diagonals(near.factors).copy_(nudged);
    return as_result(product_of(nudged).unsqueeze(-1).unsqueeze(-1) * wide_inverse(near), dtype_);
  }

 private:
  static Tensor wide_inverse(LU lu) {
    return lu.factors.numel() == 0 ? lu.factors.clone() : solver_for(lu.factors).solve_lu(lu, {}, false);
  }

  /// The diagonal of U. After a zero there, cuSOLVER may leave NaN.
  Tensor pivot_values() const {
    const Tensor of_failure = where(is_finite_, 0.0, NAN).to(lu_.factors.dtype());
    return where(has_failed_.unsqueeze(-1), of_failure.unsqueeze(-1), diagonals(lu_.factors));
  }

  /// The product along the last dim, with a change of sign for each swap of rows. Adding 0 turns -0 into 0.
  Tensor product_of(const Tensor& values) const {
    const Tensor unswapped = arange(1, values.size(-1) + 1, {.dtype = int32, .device = values.device()});
    return prod(where(lu_.pivots == unswapped, values, -values), -1) + 0;
  }

  DType dtype_;
  LU lu_;
  Tensor has_failed_;
  Tensor is_finite_;  ///< cuSOLVER takes NaN for a zero, but a matrix that holds it must give NaN.
};

Tensor solve_square(const Tensor& a, const Tensor& b) {
  Decomposed lu(a);
  lu.refuse_if_singular(a);
  Tensor x = lu.solve(b);
  if (!needs_grad({a, b})) return x;
  const auto gradients = [lu, wants_a = a.requires_grad(), a = Saved(a), x = Saved(x)](const Tensor& g) {
    const Tensor of_b =
        is_grad_enabled() ? solve_square(transposed(*a), g) : Decomposed(lu).solve(g, /*transposed=*/true);
    return Tensors{wants_a ? matmul(-of_b, transposed(*x)) : Tensor(), of_b};
  };
  record_differentiable(x, {a, b}, gradients, "solve");
  return x;
}

/// It exists for a singular matrix too, so only its own gradient needs the inverse.
Tensor recorded_adjugate(const Decomposed& lu, const Tensor& a) {
  Tensor adjugate = lu.adjugate();
  if (!needs_grad({a})) return adjugate;
  const auto gradients = [a = Saved(a)](const Tensor& g) {
    const Tensor inverse = inv(*a), turned = transposed(inverse);
    const Tensor along = sum(g * inverse, {-2, -1}, /*keepdim=*/true);
    return Tensors{det(*a).unsqueeze(-1).unsqueeze(-1) * (along * turned - matmul(turned, matmul(g, turned)))};
  };
  record_differentiable(adjugate, {a}, gradients, "det");
  return adjugate;
}

Tensor substituted(const Tensor& a, const Tensor& b, Triangle triangle) {
  const Tensor x = packed_copy(b);
  if (x.numel() == 0) return x;
  Tensor system = a.detach();
  // A row-major matrix is the packed form of its transpose.
  if (system.is_contiguous()) {
    system = transposed(system);
    triangle = {.upper = !triangle.upper, .unit = triangle.unit, .transposed = true};
  }
  if (system.dtype() != x.dtype() || !transposed(system).is_contiguous()) system = packed_copy(system);
  solver_for(x).solve_triangular(system, x, triangle);
  return x;
}

/// With P the lower triangle of L' g, it is L^-T S L^-1, where S is half of P mirrored in its diagonal.
Tensor cholesky_gradient(const Tensor& lower, const Tensor& g) {
  const Tensor upper = transposed(lower), product = matmul(upper, g);
  const Tensor mirrored = (tril(product) + transposed(tril(product, -1))) * 0.5;
  return solve_triangle(upper, transposed(solve_triangle(upper, mirrored, true)), true);
}

}  // namespace

Tensor solve_triangle(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  Tensor x = as_result(substituted(a, b, {.upper = upper, .unit = unit}), b.dtype());
  if (!needs_grad({a, b})) return x;
  const auto gradients = [upper, unit, wants_a = a.requires_grad(), a = Saved(a), x = Saved(x)](const Tensor& g) {
    const Tensor of_b = solve_triangle(transposed(*a), g, !upper, unit);
    if (!wants_a) return Tensors{{}, of_b};
    const Tensor whole = matmul(-of_b, transposed(*x));
    return Tensors{upper ? triu(whole, unit ? 1 : 0) : tril(whole, unit ? -1 : 0), of_b};
  };
  record_differentiable(x, {a, b}, gradients, "solve_triangular");
  return x;
}

Tensor inv(const Tensor& input) {
  const ComponentCall call("inv");
  const Tensor a = square_matrices(input);
  const Decomposed lu(a);
  lu.refuse_if_singular(a);
  Tensor inverse = lu.inverse();
  if (!needs_grad({a})) return inverse;
  const auto gradients = [inverse = Saved(inverse)](const Tensor& g) {
    return Tensors{-matmul(transposed(*inverse), matmul(g, transposed(*inverse)))};
  };
  record_differentiable(inverse, {a}, gradients, "inv");
  return inverse;
}

Tensor det(const Tensor& input) {
  const ComponentCall call("det");
  const Tensor a = square_matrices(input);
  const Decomposed lu(a);
  Tensor result = lu.determinant();
  if (!needs_grad({a})) return result;
  const auto gradients = [lu, a = Saved(a)](const Tensor& g) {
    const Tensor adjugate = is_grad_enabled() ? recorded_adjugate(lu, *a) : lu.adjugate();
    return Tensors{g.unsqueeze(-1).unsqueeze(-1) * transposed(adjugate)};
  };
  record_differentiable(result, {a}, gradients, "det");
  return result;
}

SignAndLog slogdet(const Tensor& input) {
  const ComponentCall call("slogdet");
  const Tensor a = square_matrices(input);
  const Decomposed lu(a);
  SignAndLog result = lu.sign_and_log();
  if (!needs_grad({a})) return result;
  const auto gradients = [lu, a = Saved(a)](const Tensor& g) {
    return Tensors{g.unsqueeze(-1).unsqueeze(-1) * transposed(is_grad_enabled() ? inv(*a) : lu.inverse())};
  };
  record_differentiable(result.logabsdet, {a}, gradients, "slogdet");
  return result;
}

Tensor solve(const Tensor& input, const Tensor& other) {
  const ComponentCall call("solve");
  return solve_vectors_or_matrices(square_matrices(input), wide_floats(other), &solve_square);
}

Tensor solve_triangular(const Tensor& input, const Tensor& other, Flag upper, Flag left, Flag unitriangular) {
  const ComponentCall call("solve_triangular");
  const Tensor system = square_matrices(input), sides = matrices(other);
  const auto solve = [&](const Tensor& a, const Tensor& b) {
    Tensor x = solve_triangle(a, b, upper == left, unitriangular);
    if (unitriangular || x.numel() == 0) return x;
    refuse_matrices(any(diagonals(a) == 0, -1), system, x, "is singular, since its diagonal holds a zero");
    return x;
  };
  if (left) return solve_broadcast(system, sides, solve);
  if (system.size(-1) != sides.size(-1)) {
    refuse_call(ErrorKind::shape, "from the right, the shapes " + to_string(system.shape()) + " and " +
                                      to_string(sides.shape()) + " must have the same number of columns");
  }
  return transposed(solve_broadcast(transposed(system), transposed(sides), solve));
}

Tensor cholesky(const Tensor& input, Flag upper) {
  const ComponentCall call("cholesky");
  const Tensor a = upper ? transposed(square_matrices(input)) : square_matrices(input);
  const Tensor factor = packed_copy(a);
  if (a.numel() != 0) {
    const Tensor failures = solver_for(a).factor_cholesky(factor);
    // Not every solver stops at NaN.
    refuse_matrices(logical_or(failures != 0, any(isnan(diagonals(factor)), -1)), a, factor,
                    "is not positive definite. If only rounding made it so, add a little to its diagonal");
  }
  Tensor lower = as_result(lower_part(factor), a.dtype());
  if (needs_grad({a})) {
    const auto gradients = [lower = Saved(lower)](const Tensor& g) { return Tensors{cholesky_gradient(*lower, g)}; };
    record_differentiable(lower, {a}, gradients, "cholesky");
  }
  return upper ? transposed(lower) : lower;
}

Tensor cholesky_solve(const Tensor& input, const Tensor& factor, Flag upper) {
  const ComponentCall call("cholesky_solve");
  const Tensor lower = upper ? transposed(square_matrices(factor)) : square_matrices(factor);
  return solve_triangular(transposed(lower), solve_triangular(lower, input, /*upper=*/false), /*upper=*/true);
}

}  // namespace wick::linalg
