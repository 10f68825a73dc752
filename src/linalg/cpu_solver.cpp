// The CPU's solver, which shares a batch among the threads and gives each matrix or signal to Eigen.

#include <new>
#include <vector>

#include <wick/create.h>

#include "src/linalg/matrices.h"
#include "src/linalg/solver.h"

namespace wick::linalg {
namespace {

using detail::Access;

/// A dense operand as one array for each of `count` matrices or signals. All are null for an undefined one.
template <class T>
class HostArrays {
 public:
  HostArrays(const Tensor& tensor, int64_t count) {
    if (!tensor.defined()) return;
    first_ = reinterpret_cast<T*>(detail::memory_of(tensor, std::is_const_v<T> ? Access::read : Access::write).data);
    step_ = tensor.numel() / count;
  }

  T* operator[](int64_t i) const { return first_ + i * step_; }

 private:
  T* first_ = nullptr;
  int64_t step_ = 0;
};

void share(int64_t count, int64_t grain, const Tensor& operand, detail::FunctionRef<void(int64_t, int64_t)> body) {
  try {
    detail::share_work(count, grain, body);
  } catch (const std::bad_alloc&) {
    refuse_call(ErrorKind::out_of_memory, "out of memory on cpu, for a working copy of part of " + describe(operand));
  }
}

/// Calls `work` with the position of each matrix of `a`. A task takes about as long as one matrix of 32 by 32.
void for_each_matrix(const Tensor& a, detail::FunctionRef<void(int64_t)> work) {
  const int64_t grain = std::max<int64_t>(1, 1024 / (a.size(-2) * a.size(-1) + 16));
  share(count_matrices(a), grain, a, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) work(i);
  });
}

/// The same for work that says whether it has succeeded.
Tensor try_each_matrix(const Tensor& a, detail::FunctionRef<bool(int64_t)> work) {
  Tensor failures = empty_items(a, {}, int32);
  const HostArrays<int32_t> failure(failures, failures.numel());
  for_each_matrix(a, [&](int64_t i) { *failure[i] = work(i) ? 0 : 1; });
  return failures;
}

class CpuSolver final : public Solver {
 public:
  Tensor factor_lu(const LU& lu) override {
    const int64_t count = count_matrices(lu.factors), n = lu.factors.size(-1);
    const HostArrays<double> factors(lu.factors, count);
    const HostArrays<int32_t> pivots(lu.pivots, count);
    return try_each_matrix(lu.factors, [&](int64_t i) { return eigen::factor_lu(factors[i], pivots[i], n); });
  }

  Tensor solve_lu(LU& lu, const Tensor& b, bool transposed) override {
    const int64_t count = count_matrices(lu.factors), n = lu.factors.size(-1);
    Tensor x = packed_copy(b.defined() ? b : eye(n).expand(lu.factors.shape()));
    const int64_t k = x.size(-1);
    const HostArrays<const double> factors(lu.factors, count);
    const HostArrays<const int32_t> pivots(lu.pivots, count);
    const HostArrays<double> sides(x, count);
    for_each_matrix(x, [&](int64_t i) { eigen::solve_lu(factors[i], pivots[i], sides[i], n, k, transposed); });
    return x;
  }

  void solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle) override {
    const int64_t count = count_matrices(a), n = b.size(-2), k = b.size(-1);
    const HostArrays<const double> systems(a, count);
    const HostArrays<double> sides(b, count);
    for_each_matrix(b, [&](int64_t i) { eigen::solve_triangular(systems[i], sides[i], n, k, triangle); });
  }

  Tensor factor_cholesky(const Tensor& a) override {
    const HostArrays<double> factors(a, count_matrices(a));
    return try_each_matrix(a, [&, n = a.size(-1)](int64_t i) { return eigen::factor_cholesky(factors[i], n); });
  }

  void factor_qr(const Tensor& a, const Tensor& tau) override {
    const int64_t count = count_matrices(a), m = a.size(-2), n = a.size(-1);
    const HostArrays<double> factors(a, count), weights(tau, count);
    for_each_matrix(a, [&](int64_t i) { eigen::factor_qr(factors[i], weights[i], m, n); });
  }

  Tensor expand_reflectors(const Tensor& a, const Tensor& tau, int64_t columns) override {
    const int64_t count = count_matrices(a), m = a.size(-2), k = tau.size(-1);
    Tensor q = packed_like(a, m, columns);
    q.narrow(-1, 0, k).copy_(a.narrow(-1, 0, k));
    const HostArrays<double> products(q, count);
    const HostArrays<const double> weights(tau, count);
    for_each_matrix(q, [&](int64_t i) { eigen::expand_reflectors(products[i], weights[i], m, columns, k); });
    return q;
  }

  Tensor eigh(const Tensor& a, const Tensor& values, bool vectors) override {
    const int64_t count = count_matrices(a), n = a.size(-1);
    const HostArrays<double> systems(a, count), spectra(values, count);
    return try_each_matrix(a, [&](int64_t i) { return eigen::eigh(systems[i], spectra[i], n, vectors); });
  }

  Tensor svd(const Tensor& a, const Tensor& u, const Tensor& values, const Tensor& v) override {
    const int64_t count = count_matrices(a), m = a.size(-2), n = a.size(-1);
    const HostArrays<const double> systems(a, count);
    const HostArrays<double> left(u, count), spectra(values, count), right(v, count);
    return try_each_matrix(a, [&](int64_t i) { return eigen::svd(systems[i], left[i], spectra[i], right[i], m, n); });
  }
};

}  // namespace

Solver& cpu_solver() {
  static constinit CpuSolver solver;
  return solver;
}

void transform_on_cpu(const Transform& problem) {
  const auto& [kind, in, out, n, rows] = problem;
  // Each task computes its own table of sines, which costs about as much as two signals.
  const int64_t grain = std::max<int64_t>(16, 32768 / n);
  if (in.dtype() == float64) {
    const HostArrays<const double> from(in, rows);
    const HostArrays<double> to(out, rows);
    return share(rows, grain, in, [&](int64_t begin, int64_t end) {
      eigen::transform(problem.kind, from[begin], to[begin], problem.n, end - begin);
    });
  }
  const HostArrays<const float> from(in, rows);
  const HostArrays<float> to(out, rows);
  share(rows, grain, in, [&](int64_t begin, int64_t end) {
    const std::vector<double> signals(from[begin], from[end]);
    std::vector<double> results(to[end] - to[begin]);
    eigen::transform(problem.kind, signals.data(), results.data(), problem.n, end - begin);
    std::copy(results.begin(), results.end(), to[begin]);
  });
}

}  // namespace wick::linalg
