// Eigenvalues and singular values, and the ops that follow from the latter.
//
// Each result has a node of its own, so one that is not used adds no term to the gradient. That matters, since the term
// of the vectors is not finite where two values are equal. Under `create_graph` a gradient function needs the other
// results with their history, so it decomposes the input again.

#include <cmath>

#include <wick/autograd.h>
#include <wick/linalg.h>

#include "src/linalg/matrices.h"
#include "src/linalg/solver.h"

namespace wick::linalg {
namespace {

/// A packed copy on which an iterative method is safe to run.
struct Tamed {
  /// `a` is what the method reads of `input`, and is not empty.
  Tamed(const Tensor& a, const Tensor& input) {
    const Tensor wide = a.detach().to(working_dtype(a)), largest = amax(abs(wide), {-2, -1}, /*keepdim=*/true);
    // Squares must neither overflow nor vanish. Scaling by a power of two is exact.
    const int range = wide.dtype() == float64 ? 340 : 40;
    const double limit = std::ldexp(1, range), step = std::ldexp(1, 2 * range + 4);
    const Tensor one = ones_like(largest), is_finite = isfinite(largest);
    const Tensor factor = where(largest > limit, one / step, where(largest < 1 / limit, one * step, one));
    // On a GPU the error comes later, so the method runs anyway, and gets zeros in place of a bad matrix.
    matrices = packed_copy(where(is_finite, wide * factor, 0));
    scale = factor.squeeze(-1);
    refuse_matrices(logical_not(is_finite), input, matrices, "holds NaN or an infinity");
  }

  Tensor matrices;
  Tensor scale;  ///< What the values must be divided by.
};

void refuse_unconverged(const Tensor& failures, const Tensor& input, std::initializer_list<Tensor> results) {
  for (const Tensor& result : results) {
    if (!result.defined()) continue;
    refuse_matrices(failures != 0, input, result,
                    "could not be decomposed, as the method did not converge; try float64");
  }
}

/// The part of `x` that is not symmetric, x - x', with element (i, j) divided by `values[j] - values[i]`.
Tensor skew_over_gaps(const Tensor& x, const Tensor& values) {
  const Tensor is_diagonal = eye(values.size(-1), {.dtype = boolean, .device = values.device()});
  return (x - transposed(x)) / where(is_diagonal, 1, values.unsqueeze(-2) - values.unsqueeze(-1));
}

EighResult untracked_eigh(const Tensor& a, bool with_vectors) {
  const Tensor values = empty_items(a, a.size(-1), working_dtype(a));
  if (a.numel() == 0) return {as_result(values, a.dtype()), empty_like(a)};
  const auto [vectors, scale] = Tamed(tril(a.detach()), a);
  refuse_unconverged(solver_for(a).eigh(vectors, values, with_vectors), a, {values, vectors});
  return {as_result(values / scale, a.dtype()), with_vectors ? as_result(vectors, a.dtype()) : Tensor()};
}

/// Reads the lower triangle.
EighResult symmetric_eigen(const Tensor& a, bool with_vectors) {
  if (!needs_grad({a})) return untracked_eigh(a, with_vectors);
  EighResult pairs = untracked_eigh(a, true);
  const auto of_values = [a = Saved(a), vectors = Saved(pairs.eigenvectors)](const Tensor& g) {
    const Tensor v = is_grad_enabled() ? symmetric_eigen(*a, true).eigenvectors : *vectors;
    return std::vector{matmul(v * g.unsqueeze(-2), transposed(v))};
  };
  const auto of_vectors = [a = Saved(a), values = Saved(pairs.eigenvalues),
                           vectors = Saved(pairs.eigenvectors)](const Tensor& g) {
    const auto [w, v] = is_grad_enabled() ? symmetric_eigen(*a, true) : EighResult{*values, *vectors};
    return std::vector{matmul(v, matmul(skew_over_gaps(matmul(transposed(v), g), w) * 0.5, transposed(v)))};
  };
  record_differentiable(pairs.eigenvalues, {a}, of_values, with_vectors ? "eigh" : "eigvalsh");
  record_differentiable(pairs.eigenvectors, {a}, of_vectors, "eigh");
  return pairs;
}

/// The reduced SVD.
SVD untracked_svd(const Tensor& a, bool with_vectors) {
  const bool is_wide = a.size(-2) < a.size(-1);
  const Tensor tall = is_wide ? transposed(a.detach()) : a;
  const int64_t m = tall.size(-2), n = tall.size(-1);
  const Tensor u = with_vectors ? packed_like(a, m, n) : Tensor(), v = with_vectors ? packed_like(a, n, n) : Tensor();
  Tensor values = empty_items(a, n, working_dtype(a));
  if (a.numel() != 0) {
    const Tamed tamed(tall, a);
    refuse_unconverged(solver_for(a).svd(tamed.matrices, u, values, v), a, {values, u, v});
    values = values / tamed.scale;
  }
  values = as_result(values, a.dtype());
  if (!with_vectors) return {{}, values, {}};
  return {as_result(is_wide ? v : u, a.dtype()), values, as_result(transposed(is_wide ? u : v), a.dtype())};
}

/// The gradient of the input, given that of U. With the transposes of all four, it serves for V.
Tensor svd_gradient(const Tensor& u, const Tensor& s, const Tensor& vh, const Tensor& g) {
  const Tensor along_u = matmul(transposed(u), g), row = s.unsqueeze(-2);
  // The difference of two squares is taken as a product, which is more exact and cannot overflow.
  const Tensor total = row + s.unsqueeze(-1);
  const Tensor within = matmul(u, skew_over_gaps(along_u, s) * (row / where(total == 0, 1, total)));
  if (u.size(-2) == u.size(-1)) return matmul(within, vh);
  return matmul(within + (g - matmul(u, along_u)) / row, vh);
}

SVD reduced_svd(const Tensor& a, bool with_vectors) {
  if (!needs_grad({a})) return untracked_svd(a, with_vectors);
  SVD result = untracked_svd(a, true);
  const auto factors = [a = Saved(a), u = Saved(result.u), s = Saved(result.s), vh = Saved(result.vh)](bool with_s) {
    return is_grad_enabled() ? reduced_svd(*a, true) : SVD{*u, with_s ? *s : Tensor(), *vh};
  };
  const auto of_s = [factors](const Tensor& g) {
    const SVD f = factors(/*with_s=*/false);
    return std::vector{matmul(f.u * g.unsqueeze(-2), f.vh)};
  };
  const auto of_u = [factors](const Tensor& g) {
    const SVD f = factors(/*with_s=*/true);
    return std::vector{svd_gradient(f.u, f.s, f.vh, g)};
  };
  const auto of_vh = [factors](const Tensor& g) {
    const SVD f = factors(/*with_s=*/true);
    return std::vector{transposed(svd_gradient(transposed(f.vh), f.s, transposed(f.u), transposed(g)))};
  };
  record_differentiable(result.s, {a}, of_s, with_vectors ? "svd" : "svdvals");
  record_differentiable(result.u, {a}, of_u, "svd");
  record_differentiable(result.vh, {a}, of_vh, "svd");
  return result;
}

/// Adds orthonormal columns to those of `basis` until it is square.
Tensor completed(const Tensor& basis) {
  if (basis.size(-1) == basis.size(-2)) return basis;
  return cat({basis, qr(basis.detach(), QRMode::complete).q.slice(-1, basis.size(-1))}, -1);
}

/// Which of the singular `values` of `a` do not count as zero.
Tensor is_significant(const Tensor& values, const Tensor& a, const RankOptions& options) {
  const double atol = options.atol;
  const double usual = atol > 0 ? 0 : epsilon(a.dtype()) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
  const double rtol = options.rtol.value_or(usual);
  if (!(atol >= 0 && rtol >= 0)) {
    refuse_call(ErrorKind::value, "atol is " + std::to_string(atol) + " and rtol is " + std::to_string(rtol) +
                                      ", but both must be 0 or more");
  }
  return values > maximum(values.slice(-1, 0, 1) * rtol, atol);
}

/// For a matrix `a` that is not wide, with the pseudo-inverse `p`. No product is larger than `a`.
Tensor pinv_gradient(const Tensor& a, const Tensor& p, const Tensor& g) {
  const Tensor pt = transposed(p), g_pt = matmul(g, pt);
  const Tensor off_columns = matmul(transposed(g) - matmul(a, transposed(g_pt)), matmul(p, pt));
  const Tensor off_rows = transposed(g_pt) - matmul(transposed(g_pt), matmul(p, a));
  return off_columns + matmul(pt, off_rows - g_pt);
}

}  // namespace

EighResult eigh(const Tensor& input, Flag upper) {
  const ComponentCall call("eigh");
  return symmetric_eigen(upper ? transposed(square_matrices(input)) : square_matrices(input), /*with_vectors=*/true);
}

Tensor eigvalsh(const Tensor& input, Flag upper) {
  const ComponentCall call("eigvalsh");
  const Tensor a = square_matrices(input);
  return symmetric_eigen(upper ? transposed(a) : a, /*with_vectors=*/false).eigenvalues;
}

SVD svd(const Tensor& input, Flag full_matrices) {
  const ComponentCall call("svd");
  SVD reduced = reduced_svd(matrices(input), /*with_vectors=*/true);
  if (!full_matrices) return reduced;
  if (input.size(-2) >= input.size(-1)) return {completed(reduced.u), reduced.s, reduced.vh};
  return {reduced.u, reduced.s, transposed(completed(transposed(reduced.vh)))};
}

Tensor svdvals(const Tensor& input) {
  const ComponentCall call("svdvals");
  return reduced_svd(matrices(input), /*with_vectors=*/false).s;
}

Tensor pinv(const Tensor& input, const RankOptions& options) {
  const ComponentCall call("pinv");
  const Tensor a = matrices(input);
  const auto [u, s, vh] = untracked_svd(a, /*with_vectors=*/true);
  const Tensor inverses = where(is_significant(s, a, options), reciprocal(s), 0);
  Tensor result = matmul(transposed(vh) * inverses.unsqueeze(-2), transposed(u));
  if (!needs_grad({a})) return result;
  // The gradients of U and V would not be finite for equal singular values, where this one is.
  const auto gradients = [a = Saved(a), p = Saved(result)](const Tensor& g) {
    if ((*a).size(-2) >= (*a).size(-1)) return std::vector{pinv_gradient(*a, *p, g)};
    return std::vector{transposed(pinv_gradient(transposed(*a), transposed(*p), transposed(g)))};
  };
  record_differentiable(result, {a}, gradients, "pinv");
  return result;
}

Tensor matrix_rank(const Tensor& input, const RankOptions& options) {
  const ComponentCall call("matrix_rank");
  const Tensor a = matrices(input);
  return sum(is_significant(untracked_svd(a, /*with_vectors=*/false).s, a, options), -1);
}

}  // namespace wick::linalg
