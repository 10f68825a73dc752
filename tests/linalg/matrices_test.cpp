// Systems and decompositions. Most results are checked by what defines them, such as A x = b or Q R = A. The shapes are
// chosen so that a GPU takes each of its routes.

#include "tests/linalg/checks.h"

namespace wick::test {
namespace {

using namespace linalg;
using In = const std::vector<Tensor>&;

WICK_LINALG_SUITE(Linalg);

Tensor mt(const Tensor& matrices) { return matrices.transpose(-1, -2); }
Tensor matrix(int64_t rows, const std::vector<double>& elements, DType dtype = float32) {
  return values(elements, dtype).view({rows, -1});
}
Tensor identity_like(const Tensor& a) {
  return eye(a.size(-1), {.dtype = a.dtype(), .device = a.device()}).expand(a.shape());
}
Tensor positive_definite(const Tensor& a) { return matmul(a, mt(a)) + identity_like(a); }
/// Far from singular, with the large elements off the diagonal, so that rows must be swapped.
Tensor regular(const Shape& shape, DType dtype = float64) {
  const Tensor a = noise(shape, 1, dtype);
  return a + roll(identity_like(a), 1, -1) * (2 + std::sqrt(shape.back()));
}
testing::AssertionResult has_orthonormal_columns(const Tensor& q, Tolerance tolerance = tight) {
  const Tensor products = matmul(mt(q), q);
  return matches(products, identity_like(products), tolerance);
}
Tolerance tolerance_for(DType dtype) { return dtype == float64 ? tight : Tolerance{2e-3, 2e-3}; }

/// With larger ones where they are quick.
std::vector<Shape> with_large(std::vector<Shape> shapes, std::initializer_list<Shape> large) {
  if (here().is_cuda() && !gpu_is_fake()) shapes.insert(shapes.end(), large);
  return shapes;
}
std::vector<Shape> squares() {
  return with_large({{1, 1}, {5, 5}, {3, 2, 4, 4}, {20, 20}, {9, 18, 18}, {2, 64, 64}, {0, 3, 3}, {2, 0, 0}},
                    {{600, 600}, {2, 300, 300}, {20, 100, 100}, {70000, 2, 2}});
}
std::vector<Shape> rectangles() {
  return with_large(
      {{1, 1}, {6, 3}, {3, 6}, {5, 4, 4}, {4, 7, 2}, {2, 2, 3, 5}, {2, 50, 3}, {0, 3, 2}, {2, 0, 3}, {2, 3, 0}},
      {{700, 520}, {20, 100, 60}, {5, 300, 20}, {70000, 3, 2}});
}

TEST_P(Linalg, KnownAnswers) {
  const Tensor a = matrix(2, {0, 2, 4, 1});
  EXPECT_HOLDS(inv(a), -0.125, 0.25, 0.5, 0);
  EXPECT_HOLDS(det(a), -8);
  EXPECT_HOLDS(det(matrix(3, {0, 0, 2, 3, 0, 0, 0, 4, 0})), 24);
  EXPECT_HOLDS(slogdet(a).sign, -1);
  EXPECT_TRUE(holds(slogdet(a).logabsdet, {std::log(8)}, {1e-6}));
  EXPECT_HOLDS(solve(a, values({2, 9})), 2, 1);
  EXPECT_TRUE(holds(cholesky(matrix(2, {4, nan, 2, 10})), {2, 0, 1, 3}, {1e-6}));
  EXPECT_TRUE(holds(cholesky(matrix(2, {4, 2, nan, 10}), true), {2, 1, 0, 3}, {1e-6}));
  EXPECT_TRUE(holds(eigvalsh(matrix(2, {2, nan, 1, 2})), {1, 3}, {1e-5}));
  EXPECT_TRUE(holds(eigvalsh(matrix(2, {2, 1, nan, 2}), true), {1, 3}, {1e-5}));
  EXPECT_TRUE(holds(svdvals(matrix(2, {0, -3, 0, 0, 0, 4})), {4, 3}, {1e-5}));
  EXPECT_TRUE(holds(lstsq(matrix(3, {1, 0, 1, 1, 1, 2}), values({0, 2, 1})), {0.5, 0.5}, {1e-5}));
  EXPECT_TRUE(holds(lstsq(matrix(1, {3, 4}), values({25})), {3, 4}, {1e-5}));
  EXPECT_HOLDS(det(empty({2, 0, 0}, here())), 1, 1);
  EXPECT_HOLDS(slogdet(empty({0, 0}, here())).sign, 1);
  EXPECT_TRUE(holds(slogdet(eye(40, here()) * 1e30).logabsdet, {1200 * std::log(10)}, {1e-5}));
}

TEST_P(Linalg, SquareSystems) {
  for (const DType dtype : {float32, float64}) {
    for (const Shape& shape : squares()) {
      SCOPED_TRACE(to_string(dtype) + to_string(shape));
      const Tolerance tolerance = tolerance_for(dtype);
      const Tensor a = regular(shape, dtype), before = a.clone();
      EXPECT_TRUE(matches(matmul(a, inv(a)), identity_like(a), tolerance));
      for (const int64_t k : {1, 19}) {
        Shape sides = shape;
        sides[sides.size() - 1] = k;
        const Tensor b = noise(sides, 2, dtype).requires_grad_(), x = solve(a, b);
        EXPECT_TRUE(matches(matmul(a, x), b, tolerance));
        // The gradient solves with the transpose.
        EXPECT_TRUE(matches(matmul(mt(a), grad({x}, {b}, {.grad_outputs = {b.detach()}})[0]), b, tolerance));
      }
      const Tensor symmetric = positive_definite(noise(shape, 3, dtype) / 4), lower = cholesky(symmetric);
      EXPECT_TRUE(matches(matmul(lower, mt(lower)), symmetric, tolerance));
      EXPECT_TRUE(matches(lower, tril(lower)));
      EXPECT_TRUE(matches(matmul(symmetric, cholesky_solve(a, lower)), a, tolerance));
      EXPECT_TRUE(matches(slogdet(symmetric).logabsdet, 2 * sum(log(diagonal(lower, 0, -2, -1)), -1), tolerance));
      EXPECT_TRUE(matches(a, before));
    }
  }
}

TEST_P(Linalg, TriangularSystemsReadOneTriangle) {
  for (const Shape& shape : {Shape{4, 4}, Shape{3, 4, 4}}) {
    const Tensor whole = noise(shape) + 3 * identity_like(noise(shape)), b = noise(shape, 2);
    for (int choice = 0; choice < 16; ++choice) {
      const bool upper = (choice & 1) != 0, left = (choice & 2) != 0, unit = (choice & 4) != 0;
      const Tensor strict = upper ? triu(whole, 1) : tril(whole, -1);
      const Tensor meant = strict + identity_like(whole) * (unit ? Operand(1) : Operand(whole));
      Tensor given = where(unit ? strict != 0 : meant != 0, whole, nan);
      if ((choice & 8) != 0) given = mt(mt(given).contiguous());
      const Tensor x = solve_triangular(given, b, upper, left, unit);
      EXPECT_TRUE(matches(left ? matmul(meant, x) : matmul(x, meant), b, tight)) << choice;
    }
  }
}

TEST_P(Linalg, BatchesBroadcast) {
  const std::pair<Shape, Shape> pairs[] = {{{3, 3}, {4, 3, 2}},          {{4, 3, 3}, {3, 2}}, {{2, 1, 3, 3}, {4, 3, 2}},
                                           {{1, 4, 3, 3}, {2, 1, 3, 2}}, {{3, 3}, {0, 3, 2}}, {{1, 3, 3}, {3, 0}}};
  for (const auto& [systems, sides] : pairs) {
    const Tensor a = regular(systems), b = noise(sides, 2), expected = matmul(inv(a), b);
    EXPECT_TRUE(matches(solve(a, b), expected, tight)) << systems << sides;
    EXPECT_TRUE(matches(lstsq(a, b), expected, tight)) << systems << sides;
  }
  const Tensor a = regular({3, 3, 3}), vectors = noise({3, 3}, 2);
  EXPECT_TRUE(matches(solve(a, vectors), matmul(inv(a), vectors.unsqueeze(-1)).squeeze(-1), tight));
  EXPECT_TRUE(matches(solve(a, vectors[0]), matmul(inv(a), vectors[0]), tight));
}

TEST_P(Linalg, MoreColumnsThanCublasTakes) {
  const Tensor x = solve_triangular(matrix(1, {2}), ones({1, 530000}, here()), false);
  EXPECT_TRUE(all(x.to(cpu) == 0.5).item<bool>());
}

TEST_P(Linalg, Decompositions) {
  for (const DType dtype : {float32, float64}) {
    for (const Shape& shape : rectangles()) {
      SCOPED_TRACE(to_string(dtype) + to_string(shape));
      const Tolerance tolerance = tolerance_for(dtype);
      const Tensor a = noise(shape, 1, dtype);
      const int64_t m = a.size(-2), n = a.size(-1), k = std::min(m, n);
      for (const bool is_full : {false, true}) {
        const auto [q, r] = qr(a, is_full ? QRMode::complete : QRMode::reduced);
        EXPECT_EQ(q.size(-1), is_full ? m : k);
        EXPECT_TRUE(matches(matmul(q, r), a, tolerance));
        EXPECT_TRUE(matches(r, triu(r)));
        EXPECT_TRUE(has_orthonormal_columns(q, tolerance));

        const auto [u, s, vh] = svd(a, is_full);
        EXPECT_EQ(u.size(-1), is_full ? m : k);
        EXPECT_EQ(vh.size(-2), is_full ? n : k);
        EXPECT_TRUE(matches(matmul(u.narrow(-1, 0, k) * s.unsqueeze(-2), vh.narrow(-2, 0, k)), a, tolerance));
        EXPECT_TRUE(has_orthonormal_columns(u, tolerance));
        EXPECT_TRUE(has_orthonormal_columns(mt(vh), tolerance));
        EXPECT_TRUE(matches(s, sort(abs(svdvals(a)), -1, true).values, tolerance));
      }
      EXPECT_FALSE(qr(a, QRMode::r).q.defined());
      EXPECT_TRUE(matches(qr(a, QRMode::r).r, qr(a).r));
    }
  }
}

TEST_P(Linalg, Eigenvectors) {
  for (const DType dtype : {float32, float64}) {
    for (const Shape& shape : squares()) {
      SCOPED_TRACE(to_string(dtype) + to_string(shape));
      const Tensor half = noise(shape, 1, dtype), a = half + mt(half);
      const auto [w, v] = eigh(a);
      EXPECT_TRUE(matches(matmul(v * w.unsqueeze(-2), mt(v)), a, tolerance_for(dtype)));
      EXPECT_TRUE(has_orthonormal_columns(v, tolerance_for(dtype)));
      EXPECT_TRUE(matches(w, sort(eigvalsh(a)).values, tolerance_for(dtype)));
    }
  }
}

TEST_P(Linalg, LeastSquaresAgreeWithThePseudoInverse) {
  for (const Shape& shape : rectangles()) {
    const Tensor a = noise(shape);
    for (const int64_t k : {1, 8}) {
      Shape sides = shape;
      sides[sides.size() - 1] = k;
      const Tensor b = noise(sides, 2);
      EXPECT_TRUE(matches(lstsq(a, b), matmul(pinv(a), b), {1e-7, 1e-7})) << shape << k;
    }
  }
}

// Many equal singular values, and many zeros among them, are what goes wrong in an SVD.
TEST_P(Linalg, TheSvdOfMatricesOfZerosAndOnes) {
  const int64_t count = here().is_cpu() ? 60 : 3;
  for (const int64_t n : {19, 34}) {
    const Tensor a = (noise({count, n + 3, n}) > 0.9).to(float64);
    const auto [u, s, vh] = svd(a, false);
    EXPECT_TRUE(matches(matmul(u * s.unsqueeze(-2), vh), a, tight));
    EXPECT_TRUE(has_orthonormal_columns(u));
    EXPECT_TRUE(has_orthonormal_columns(mt(vh)));
  }
}

TEST_P(Linalg, LowRank) {
  const Tensor a = matmul(noise({2, 6, 2}), noise({2, 2, 5}, 2)), p = pinv(a, {.rtol = 1e-10});
  EXPECT_HOLDS(matrix_rank(a, {.rtol = 1e-10}), 2, 2);
  EXPECT_TRUE(matches(matmul(a, matmul(p, a)), a, tight));
  EXPECT_TRUE(matches(matmul(p, matmul(a, p)), p, tight));
  const Tensor graded = diag(values({1, 1e-3, 1e-9}));
  EXPECT_HOLDS(matrix_rank(graded), 2);
  EXPECT_HOLDS(matrix_rank(graded, {.atol = 1e-12}), 3);
  EXPECT_HOLDS(matrix_rank(graded, {.atol = 0.1}), 1);
  EXPECT_HOLDS(pinv(zeros({1, 2}, here())), 0, 0);
  EXPECT_REFUSED(pinv(a, {.atol = -1}), value, "pinv", "atol");
}

TEST_P(Linalg, ExtremeMagnitudes) {
  for (const auto& [dtype, scale] : {std::pair{float32, 1e30}, {float32, 1e-30}, {float64, 1e250}, {float64, 1e-250}}) {
    const Tensor a = matrix(2, {2, 1, 1, 2}, dtype) * scale;
    EXPECT_TRUE(holds(svdvals(a) / scale, {3, 1}, {1e-5})) << scale;
    EXPECT_TRUE(holds(eigvalsh(a) / scale, {1, 3}, {1e-5})) << scale;
    if (here().is_cpu()) {
      EXPECT_TRUE(holds(abs(qr(a).r[0]) / scale, {std::sqrt(5), 4 / std::sqrt(5)}, {1e-5})) << scale;
    }
  }
}

TEST_P(Linalg, AnyLayout) {
  const Tensor a = regular({2, 4, 4}), expected = inv(a), b = noise({2, 4, 3});
  const Tensor offset = cat({values({0}, float64), a.flatten()}).slice(0, 1).view(a.shape());
  for (const Tensor& same : {mt(mt(a).contiguous()), stack({a, a}, -1).select(-1, 1), offset}) {
    EXPECT_TRUE(matches(inv(same), expected));
    EXPECT_TRUE(matches(solve_triangular(same, b, true, true, true), solve_triangular(a, b, true, true, true), tight));
  }
  EXPECT_TRUE(matches(inv(a[0].expand({2, 4, 4}))[1], expected[0], tight));
}

TEST_P(Linalg, Derivatives) {
  const auto symmetric = [](const Tensor& a) { return a + mt(a); };
  // Squares do not depend on the signs of the vectors.
  const std::pair<const char*, Function> of_square[] = {
      {"inv", [](In x) { return inv(x[0]); }},
      {"det", [](In x) { return det(x[0]) / 50; }},
      {"slogdet", [](In x) { return slogdet(x[0]).logabsdet; }},
      {"cholesky", [](In x) { return cholesky(positive_definite(x[0])); }},
      {"upper cholesky", [](In x) { return cholesky(positive_definite(x[0]), true); }},
      {"eigvalsh", [&](In x) { return eigvalsh(symmetric(x[0])); }},
      {"eigh", [&](In x) { return square(eigh(symmetric(x[0])).eigenvectors); }},
  };
  for (const auto& [name, function] : of_square)
    EXPECT_TRUE(has_right_derivatives(function, {regular({2, 3, 3})})) << name;

  const std::pair<const char*, Function> of_any[] = {
      {"q", [](In x) { return square(qr(x[0]).q); }},
      {"r", [](In x) { return square(qr(x[0], QRMode::r).r); }},
      {"svdvals", [](In x) { return svdvals(x[0]); }},
      {"u", [](In x) { return square(svd(x[0], false).u); }},
      {"vh", [](In x) { return square(svd(x[0], false).vh); }},
      {"pinv", [](In x) { return pinv(x[0]); }},
  };
  for (const Shape& shape : {Shape{2, 4, 2}, Shape{2, 4}, Shape{3, 3}}) {
    for (const auto& [name, function] : of_any)
      EXPECT_TRUE(has_right_derivatives(function, {noise(shape)})) << name << shape;
    const Tensor b = noise({shape[shape.size() - 2], 3}, 2);
    EXPECT_TRUE(has_right_derivatives([](In x) { return lstsq(x[0], x[1]); }, {noise(shape), b})) << shape;
  }

  const std::vector<Tensor> system{regular({2, 1, 3, 3}), noise({2, 3, 3}, 2)};
  const std::vector<Tensor> triangle{positive_definite(system[0]), system[1]};
  EXPECT_TRUE(has_right_derivatives([](In x) { return solve(x[0], x[1]); }, system));
  EXPECT_TRUE(has_right_derivatives([](In x) { return solve_triangular(x[0], x[1], true, false); }, triangle));
  EXPECT_TRUE(has_right_derivatives([](In x) { return solve_triangular(x[0], x[1], false, true, true); }, system));
  EXPECT_TRUE(has_right_derivatives([](In x) { return cholesky_solve(x[1], x[0]); }, triangle));
}

TEST_P(Linalg, GradientsAtSingularAndDegenerateMatrices) {
  const auto gradient = [](const Tensor& input, Tensor (*function)(const Tensor&)) {
    const Tensor a = input.detach().requires_grad_();
    return grad({sum(function(a))}, {a})[0];
  };
  EXPECT_TRUE(holds(gradient(matrix(2, {1, 2, 2, 4}), det), {4, -2, -2, 1}, {1e-5}));
  EXPECT_TRUE(holds(gradient(matrix(1, {0}), det), {1}, {1e-5}));
  EXPECT_TRUE(holds(gradient(matrix(2, {0, 2, 0, 4}), det), {4, 0, -2, 0}, {1e-5, 1e-5}));
  EXPECT_TRUE(holds(gradient(diag(values({1e6, 1, 0})), det), {0, 0, 0, 0, 0, 0, 0, 0, 1e6}, {1e-5, 0.5}));
  for (const int64_t batch : {1, 9}) {
    for (const int64_t size : {5, 40, 600}) {
      const Tensor first = (arange(size, device()) == 0).to(float32), others = diag(1 - first).repeat({batch, 1, 1});
      EXPECT_TRUE(matches(gradient(others, det), diag(first).expand(others.shape()), {1e-5, 1e-5}))
          << batch << " of " << size;
    }
  }
  const Tensor singular = matrix(2, {1, 2, 2, 4}).detach().requires_grad_();
  const Tensor slopes = grad({det(singular)}, {singular}, {.create_graph = true})[0];
  EXPECT_TRUE(holds(slopes, {4, -2, -2, 1}, {1e-5}));
  EXPECT_REFUSED(grad({sum(slopes)}, {singular})[0].to_vector<float>(), value, "singular");
  const Tensor identity = eye(2, here());
  EXPECT_TRUE(matches(gradient(identity, svdvals), identity, {0, 1e-5}));
  EXPECT_TRUE(matches(gradient(identity, [](const Tensor& a) { return eigh(a).eigenvalues; }), identity, {0, 1e-5}));
  EXPECT_TRUE(holds(gradient(identity, [](const Tensor& a) { return pinv(a); }), {-1, -1, -1, -1}, {1e-5}));
  EXPECT_REFUSED(gradient(noise({3, 2}), [](const Tensor& a) { return qr(a, QRMode::complete).q; }), autograd,
                 "reduced");
}

TEST_P(Linalg, BadMatricesAreErrors) {
  const Tensor singular = matrix(2, {1, 2, 2, 4}), good = eye(2, here()), b = ones({2, 1}, here());
  for (const Tensor& a : {singular, stack({good, singular})}) {
    EXPECT_REFUSED(inv(a).to_vector<float>(), value, "inv", "singular", "pinv");
    EXPECT_REFUSED(solve(a, b).to_vector<float>(), value, "solve", "singular");
    EXPECT_REFUSED(lstsq(a, b).to_vector<float>(), value, "lstsq", "full rank", "pinv");
    EXPECT_REFUSED(cholesky(a).to_vector<float>(), value, "cholesky", "not positive definite");
    EXPECT_REFUSED(solve_triangular(a - 1, b, true).to_vector<float>(), value, "solve_triangular", "singular");
    const Tensor spoiled = where(a == 4, nan, a);
    EXPECT_REFUSED(cholesky(spoiled).to_vector<float>(), value, "not positive definite");
    EXPECT_REFUSED(eigh(spoiled).eigenvectors.to_vector<float>(), value, "eigh", "NaN");
    EXPECT_REFUSED(svdvals(where(a == 4, inf, a)).to_vector<float>(), value, "svdvals", "infinity");
    finish();
  }
  if (here().is_cpu()) {
    EXPECT_REFUSED(inv(stack({good, good, singular})), value, "matrix 2 of float32[3, 2, 2]");
  }
  EXPECT_HOLDS(det(singular), 0);
  EXPECT_HOLDS(slogdet(singular).sign, 0);
  EXPECT_HOLDS(slogdet(singular).logabsdet, -inf);
  EXPECT_HOLDS(det(matrix(1, {nan})), nan);
  EXPECT_HOLDS(slogdet(stack({singular, singular * nan})).sign, 0, nan);
  EXPECT_TRUE(any(logical_not(isfinite(inv(singular * nan)))).item<bool>());
}

TEST_P(Linalg, RoundingDoesNotHideASingularMatrix) {
  for (const DType dtype : {float32, float64}) {
    EXPECT_REFUSED(inv(counting({3, 3}, dtype) + 1).to_vector<float>(), value, "singular");
    // A matrix whose rows and columns only differ in scale is not one.
    const Tensor scaled = matrix(2, {2e-9, 1e-18, 1e9, 1}, dtype);
    EXPECT_TRUE(holds(inv(scaled), {1e9, -1e-9, -1e18, 2}, {1e-5}));
  }
}

TEST_P(Linalg, BadArgumentsAreErrors) {
  const Tensor a = eye(2, here());
  EXPECT_REFUSED(inv(ones({2, 3}, here())), shape, "inv", "square", "[2, 3]");
  EXPECT_REFUSED(qr(ones({3}, here())), shape, "qr", "[3]");
  EXPECT_REFUSED(det(Tensor()), value, "det", "undefined");
  EXPECT_REFUSED(det(a.to(int64)), dtype, "det", "to(float32)");
  EXPECT_REFUSED(svd(a.to(bfloat16)), dtype, "svd", "bfloat16");
  EXPECT_REFUSED(solve(a, a.to(float64)), dtype, "solve", "float64");
  EXPECT_REFUSED(solve(a, ones({3, 1}, here())), shape, "solve", "rows");
  EXPECT_REFUSED(solve(a, ones({}, here())), shape, "solve");
  EXPECT_REFUSED(solve(a.expand({3, 2, 2}), ones({4, 2, 1}, here())), shape, "broadcast");
  EXPECT_REFUSED(solve_triangular(a, ones({2, 3}, here()), true, false), shape, "columns");
  if (here().is_cuda()) {
    EXPECT_REFUSED(solve(a, a.to(cpu)), device, "solve", "cpu");
  }
}

TEST_P(Linalg, AutocastKeepsFloat32) {
  const Tensor a = regular({3, 3}, float32), expected = pinv(a), narrow = a.to(bfloat16);
  const Tensor of_narrow = inv(narrow.to(float32));
  const Autocast autocast(bfloat16);
  EXPECT_TRUE(matches(pinv(a), expected));
  EXPECT_TRUE(matches(inv(narrow), of_narrow));
}

TEST_P(Linalg, CapturedOrWithoutFusionTheResultIsTheSame) {
  const auto step = [](const Tensor& a) { return solve(a * 2, fft::irfft(fft::rfft(a), 3)) + 1; };
  auto captured = capture(step);
  for (int round = 1; round <= 5; ++round) {
    const Tensor a = regular({4, 3, 3}, float32) * round, result = captured(a);
    set_fusion(false);
    EXPECT_TRUE(matches(result, step(a)));
    set_fusion(true);
  }
}

}  // namespace
}  // namespace wick::test
