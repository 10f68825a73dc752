// A GPU's solver, which chooses among the routines of cuSOLVER and cuBLAS. Most come in two forms. One gives a single
// matrix the whole GPU, and is called in a loop. The other gives each matrix of a batch a few threads.

#include <algorithm>
#include <climits>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/linalg/gpu_work.h"
#include "src/linalg/matrices.h"
#include "src/linalg/solver.h"
#include "src/linalg/solver_session.h"

namespace wick::linalg {
namespace {

using Session = vendor::SolverSession;
using vendor::Workspace;

/// Batched routines put the batch into a dimension of the grid that has this limit.
constexpr int64_t largest_batch = 65535;

/// Work on the packed matrices of `a`, and on operands with the same batch.
class SolverWork : public GpuWork {
 public:
  explicit SolverWork(const Tensor& a)
      : GpuWork(a.device(), count_matrices(a)),
        m(static_cast<int>(a.size(-2))),
        n(static_cast<int>(a.size(-1))),
        dtype_(a.dtype()) {
    if (a.size(-2) * a.size(-1) > INT_MAX) {
      refuse_call(ErrorKind::shape, "cuSOLVER cannot take the matrices of " + describe(a) +
                                        ", which have over 2^31 elements each; use the CPU");
    }
  }

  void run(detail::FunctionRef<void(const Session&)> calls) const {
    launch([&](VendorLaunch& launch) { calls(Session(*this, launch, dtype_)); });
  }

  const int m, n;

 private:
  DType dtype_;
};

vendor::Operation operation(bool transposed) {
  return transposed ? vendor::Operation::transposed : vendor::Operation::plain;
}
vendor::Job job_of(bool with_vectors) { return with_vectors ? vendor::Job::vectors : vendor::Job::values; }

bool suits_batched_lu(int64_t count, int64_t n) { return count > 1 && n < std::min<int64_t>(512, 128 * count); }

/// Replaces the packed `b` by the solution. `factors` may be one matrix for the whole batch.
void substitute_lu(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool transposed) {
  SolverWork work(b);
  const int n = work.m, k = work.n;
  Arrays lu = work.reads(factors);
  if (factors.dim() == 2) lu.step = 0;
  const Arrays swaps = work.reads(pivots), sides = work.writes(b);
  if (work.count() == 1 || (work.count() == 2 && n >= 64)) {
    return work.run([&](const Session& s) {
      int* const info = s.unread_info();
      s.run_solver("getrs", 1, [&](int64_t i, int) {
        return s.api().getrs(s.dense(), operation(transposed), n, k, lu[i], n, swaps.integers(i), sides[i], n, info);
      });
    });
  }
  const Arrays lu_table = work.addresses_of(lu), side_table = work.addresses_of(sides);
  work.run([&](const Session& s) {
    s.run_blas("getrsBatched", largest_batch, [&](int64_t i, int count) {
      int info = 0;
      return s.api().getrsBatched(s.blas(), operation(transposed), n, k, lu_table[i], n, swaps.integers(i),
                                  side_table[i], n, &info, count);
    });
  });
}

/// To solve with the identity for the factors is only to make the swaps.
Tensor find_row_order(const LU& lu) {
  const int64_t n = lu.factors.size(-1);
  const Options options{.dtype = lu.factors.dtype(), .device = lu.factors.device()};
  const Tensor rows = packed_copy(arange(n, options).unsqueeze(-1).expand(batch_of(lu.factors, {n, 1})));
  substitute_lu(eye(n, options), lu.pivots, rows, /*transposed=*/false);
  return rows.to(int64);
}

/// The order that undoes `order`.
Tensor reversed_order(const Tensor& order) {
  return scatter(order, -2, order, arange(order.size(-2), order.device()).unsqueeze(-1).expand(order.shape()));
}

/// A packed copy of `b` with its rows in that order.
Tensor reordered(const Tensor& b, const Tensor& order) {
  return transposed(gather(transposed(b), -1, transposed(order.expand(b.shape()))).contiguous());
}

/// The number of matrices for each call of `XsyevBatched`. It refuses a batch of about 32768, and its workspace is far
/// larger than small matrices are.
int64_t eigen_batch(const Session& s, int64_t count, int64_t n,
                    detail::FunctionRef<vendor::Status(int64_t, size_t*, size_t*)> size) {
  constexpr size_t most_bytes = size_t{512} << 20;
  int64_t step = std::clamp<int64_t>((int64_t{1} << 26) / (n * n), 1, std::min<int64_t>(count, 16384));
  for (size_t bytes = 0, host_bytes = 0; step > 1; step = (step + 1) / 2) {
    s.ask([&] { return size(step, &bytes, &host_bytes); });
    if (bytes <= most_bytes) break;
  }
  return step;
}

/// Jacobi's method, which is the faster one. It overwrites `a`.
Tensor svd_by_rotations(const Tensor& a, const Tensor& u, const Tensor& values, const Tensor& v) {
  SolverWork work(a);
  const int m = work.m, n = work.n;
  const vendor::Job job = job_of(u.defined());
  const bool is_batched = work.count() > 1 && m <= 32;
  // Both routines need room for vectors even if they compute none, and the batched one computes a square U.
  const bool fills_u = u.defined() && (!is_batched || m == n);
  const Tensor own_u = fills_u ? u : packed_like(a, m, is_batched ? m : n),
               own_v = v.defined() ? v : packed_like(a, n, n);
  Tensor failures = empty_items(a, {}, int32);
  const Arrays in = work.writes(a), left = work.writes(own_u), right = work.writes(own_v);
  const Arrays spectra = work.writes(values), info = work.writes(failures);
  work.run([&](const Session& s) {
    vendor::Jacobi* const settings = s.jacobi();
    const auto step = static_cast<int>(is_batched ? std::min<int64_t>(work.count(), 16384) : 1);
    const Workspace room = s.workspace([&](int* elements) {
      return is_batched ? s.api().gesvdjBatched_bufferSize(s.dense(), job, m, n, in[0], m, spectra[0], left[0], m,
                                                           right[0], n, elements, settings, step)
                        : s.api().gesvdj_bufferSize(s.dense(), job, /*is_reduced=*/1, m, n, in[0], m, spectra[0],
                                                    left[0], m, right[0], n, elements, settings);
    });
    s.run_iterations(is_batched ? "gesvdjBatched" : "gesvdj", step, [&](int64_t i, int count) {
      return is_batched ? s.api().gesvdjBatched(s.dense(), job, m, n, in[i], m, spectra[i], left[i], m, right[i], n,
                                                room.data, room.elements, info.integers(i), settings, count)
                        : s.api().gesvdj(s.dense(), job, /*is_reduced=*/1, m, n, in[i], m, spectra[i], left[i], m,
                                         right[i], n, room.data, room.elements, info.integers(i), settings);
    });
  });
  if (u.defined() && !fills_u) u.copy_(own_u.narrow(-1, 0, n));
  return failures;
}

/// The QR algorithm, which is the surer method. It overwrites `a`.
Tensor svd_by_bidiagonal(const Tensor& a, const Tensor& u, const Tensor& values, const Tensor& v) {
  SolverWork work(a);
  const int m = work.m, n = work.n;
  const signed char job = u.defined() ? 'S' : 'N';
  const Tensor vt = v.defined() ? packed_like(a, n, n) : Tensor();
  Tensor failures = empty_items(a, {}, int32);
  const Arrays in = work.writes(a), left = work.writes(u), right = work.writes(vt);
  const Arrays spectra = work.writes(values), info = work.writes(failures);
  work.run([&](const Session& s) {
    const vendor::Type type = s.type();
    Workspace room = s.workspace([&](size_t* bytes, size_t* host_bytes) {
      return s.api().Xgesvd_bufferSize(s.dense(), s.params(), job, job, m, n, type, in[0], m, type, spectra[0], type,
                                       left[0], m, type, right[0], n, type, bytes, host_bytes);
    });
    s.run_iterations("gesvd", 1, [&](int64_t i, int) {
      return s.api().Xgesvd(s.dense(), s.params(), job, job, m, n, type, in[i], m, type, spectra[i], type, left[i], m,
                            type, right[i], n, type, room.data, room.bytes, room.on_host.data(), room.on_host.size(),
                            info.integers(i));
    });
  });
  if (v.defined()) v.copy_(transposed(vt));
  return failures;
}

class GpuSolver final : public Solver {
 public:
  Tensor factor_lu(const LU& lu) override {
    SolverWork work(lu.factors);
    const int n = work.n;
    Tensor failures = empty_items(lu.factors, {}, int32);
    const Arrays a = work.writes(lu.factors), pivots = work.writes(lu.pivots), info = work.writes(failures);
    if (suits_batched_lu(work.count(), n)) {
      const Arrays table = work.addresses_of(a);
      work.run([&](const Session& s) {
        s.run_blas("getrfBatched", largest_batch, [&](int64_t i, int count) {
          return s.api().getrfBatched(s.blas(), n, table[i], n, pivots.integers(i), info.integers(i), count);
        });
      });
      return failures;
    }
    work.run([&](const Session& s) {
      const Workspace room =
          s.workspace([&](int* elements) { return s.api().getrf_bufferSize(s.dense(), n, n, a[0], n, elements); });
      s.run_solver("getrf", 1, [&](int64_t i, int) {
        return s.api().getrf(s.dense(), n, n, a[i], n, room.data, pivots.integers(i), info.integers(i));
      });
    });
    return failures;
  }

  Tensor solve_lu(LU& lu, const Tensor& b, bool transposed) override {
    const int64_t n = lu.factors.size(-1), k = b.defined() ? b.size(-1) : n;
    const Device device = lu.factors.device();
    const auto sides = [&] {
      return packed_copy(
          b.defined() ? b : eye(n, {.dtype = lu.factors.dtype(), .device = device}).expand(lu.factors.shape()));
    };
    if (k <= (n <= 16 ? 16 : 8)) {
      Tensor x = sides();
      substitute_lu(lu.factors, lu.pivots, x, transposed);
      return x;
    }
    // The libraries make their swaps one after another, which is slow for many columns. One gather makes them all.
    if (!lu.row_order.defined()) lu.row_order = find_row_order(lu);
    const Tensor& order = lu.row_order;
    const Tensor x = transposed ? sides() : b.defined() ? reordered(b, order) : permutation(order, lu.factors.dtype());
    const Triangle lower{.unit = true, .transposed = transposed}, upper{.upper = true, .transposed = transposed};
    solve_triangular(lu.factors, x, transposed ? upper : lower);
    solve_triangular(lu.factors, x, transposed ? lower : upper);
    return transposed ? reordered(x, reversed_order(order)) : x;
  }

  void solve_triangular(const Tensor& a, const Tensor& b, Triangle triangle) override {
    const int64_t n = b.size(-2), columns = b.size(-1);
    // cuBLAS fails on more than 524280 columns.
    const int64_t most_columns = std::min<int64_t>(262144, INT_MAX / n);
    for (int64_t first = 0; first < columns; first += most_columns) {
      substitute_columns(a, b, triangle, first, static_cast<int>(std::min(most_columns, columns - first)));
    }
  }

  Tensor factor_cholesky(const Tensor& a) override {
    SolverWork work(a);
    const int n = work.n;
    constexpr vendor::Fill lower = vendor::Fill::lower;
    Tensor failures = empty_items(a, {}, int32);
    const Arrays factors = work.writes(a), info = work.writes(failures);
    if (work.count() > 1) {
      const Arrays table = work.addresses_of(factors);
      work.run([&](const Session& s) {
        s.run_solver("potrfBatched", largest_batch, [&](int64_t i, int count) {
          return s.api().potrfBatched(s.dense(), lower, n, table[i], n, info.integers(i), count);
        });
      });
      return failures;
    }
    work.run([&](const Session& s) {
      const vendor::Type type = s.type();
      Workspace room = s.workspace([&](size_t* bytes, size_t* host_bytes) {
        return s.api().Xpotrf_bufferSize(s.dense(), s.params(), lower, n, type, factors[0], n, type, bytes, host_bytes);
      });
      s.run_solver("potrf", 1, [&](int64_t i, int) {
        return s.api().Xpotrf(s.dense(), s.params(), lower, n, type, factors[i], n, type, room.data, room.bytes,
                              room.on_host.data(), room.on_host.size(), info.integers(i));
      });
    });
    return failures;
  }

  void factor_qr(const Tensor& a, const Tensor& tau) override {
    SolverWork work(a);
    const int m = work.m, n = work.n;
    const Arrays factors = work.writes(a), weights = work.writes(tau);
    if (m <= 256 && work.count() >= std::max(2, m / 16)) {
      const Arrays table = work.addresses_of(factors), weight_table = work.addresses_of(weights);
      return work.run([&](const Session& s) {
        s.run_blas("geqrfBatched", largest_batch, [&](int64_t i, int count) {
          int info = 0;
          return s.api().geqrfBatched(s.blas(), m, n, table[i], m, weight_table[i], &info, count);
        });
      });
    }
    work.run([&](const Session& s) {
      const vendor::Type type = s.type();
      int* const info = s.unread_info();
      Workspace room = s.workspace([&](size_t* bytes, size_t* host_bytes) {
        return s.api().Xgeqrf_bufferSize(s.dense(), s.params(), m, n, type, factors[0], m, type, weights[0], type,
                                         bytes, host_bytes);
      });
      s.run_solver("geqrf", 1, [&](int64_t i, int) {
        return s.api().Xgeqrf(s.dense(), s.params(), m, n, type, factors[i], m, type, weights[i], type, room.data,
                              room.bytes, room.on_host.data(), room.on_host.size(), info);
      });
    });
  }

  Tensor expand_reflectors(const Tensor& a, const Tensor& tau, int64_t columns) override {
    const auto k = static_cast<int>(tau.size(-1));
    const Tensor reflectors = a.narrow(-1, 0, k);
    if (count_matrices(a) >= 4 && k <= 256) return multiply_reflectors(reflectors, tau, columns);
    Tensor q = packed_copy(columns == k ? reflectors : pad(reflectors, {0, columns - k}));
    SolverWork work(q);
    const int m = work.m, n = work.n;
    const Arrays products = work.writes(q), weights = work.reads(tau);
    work.run([&](const Session& s) {
      int* const info = s.unread_info();
      const Workspace room = s.workspace([&](int* elements) {
        return s.api().orgqr_bufferSize(s.dense(), m, n, k, products[0], m, weights[0], elements);
      });
      s.run_solver("orgqr", 1, [&](int64_t i, int) {
        return s.api().orgqr(s.dense(), m, n, k, products[i], m, weights[i], room.data, room.elements, info);
      });
    });
    return q;
  }

  Tensor eigh(const Tensor& a, const Tensor& values, bool vectors) override {
    SolverWork work(a);
    const int n = work.n;
    const vendor::Job job = job_of(vectors);
    constexpr vendor::Fill lower = vendor::Fill::lower;
    Tensor failures = empty_items(a, {}, int32);
    const Arrays in = work.writes(a), spectra = work.writes(values), info = work.writes(failures);
    work.run([&](const Session& s) {
      const vendor::Type type = s.type();
      const bool is_batched = s.api().XsyevBatched != nullptr && n <= (work.count() > 1 ? 4096 : 512);
      const auto size = [&](int64_t count, size_t* bytes, size_t* host_bytes) {
        return is_batched ? s.api().XsyevBatched_bufferSize(s.dense(), s.params(), job, lower, n, type, in[0], n, type,
                                                            spectra[0], type, bytes, host_bytes, count)
                          : s.api().Xsyevd_bufferSize(s.dense(), s.params(), job, lower, n, type, in[0], n, type,
                                                      spectra[0], type, bytes, host_bytes);
      };
      const int64_t step = is_batched ? eigen_batch(s, work.count(), n, size) : 1;
      Workspace room = s.workspace([&](size_t* bytes, size_t* host_bytes) { return size(step, bytes, host_bytes); });
      s.run_iterations(is_batched ? "syevBatched" : "syevd", step, [&](int64_t i, int count) {
        return is_batched
                   ? s.api().XsyevBatched(s.dense(), s.params(), job, lower, n, type, in[i], n, type, spectra[i], type,
                                          room.data, room.bytes, room.on_host.data(), room.on_host.size(),
                                          info.integers(i), count)
                   : s.api().Xsyevd(s.dense(), s.params(), job, lower, n, type, in[i], n, type, spectra[i], type,
                                    room.data, room.bytes, room.on_host.data(), room.on_host.size(), info.integers(i));
      });
    });
    return failures;
  }

  Tensor svd(const Tensor& a, const Tensor& u, const Tensor& values, const Tensor& v) override {
    Tensor failures = svd_by_rotations(packed_copy(a), u, values, v);
    // Jacobi's method can stall on a matrix whose singular values lie far apart.
    const std::vector<int32_t> stalled = failures.to_vector<int32_t>();
    for (int64_t i = 0; i < std::ssize(stalled); ++i) {
      if (stalled[i] == 0) continue;
      const auto item = [&](const Tensor& t) { return t.defined() ? t.view({-1, t.size(-2), t.size(-1)})[i] : t; };
      failures.view(-1)[i] = svd_by_bidiagonal(item(a), item(u), values.view({-1, a.size(-1)})[i], item(v));
    }
    return failures;
  }

 private:
  /// The packed matrices that put rows into that order.
  static Tensor permutation(const Tensor& order, DType dtype) {
    const Tensor columns = arange(order.size(-2), order.device()).unsqueeze(-1);
    return transposed((transposed(order) == columns).to(dtype).contiguous());
  }

  static void substitute_columns(const Tensor& a, const Tensor& b, Triangle triangle, int64_t first, int k) {
    SolverWork work(a);
    const int n = work.n;
    const Arrays systems = work.reads(a);
    const Arrays sides = work.writes(b).skipping(first * n * static_cast<int64_t>(element_size(b.dtype())));
    constexpr vendor::Side left = vendor::Side::left;
    const vendor::Fill fill = triangle.upper ? vendor::Fill::upper : vendor::Fill::lower;
    const vendor::Diagonal diagonal = triangle.unit ? vendor::Diagonal::unit : vendor::Diagonal::stored;
    const vendor::Operation how = operation(triangle.transposed);
    if (work.count() == 1 || (work.count() <= 8 && n >= 64)) {
      return work.run([&](const Session& s) {
        s.run_blas("trsm", 1, [&](int64_t i, int) {
          return s.api().trsm_v2(s.blas(), left, fill, how, diagonal, n, k, s.one(), systems[i], n, sides[i], n);
        });
      });
    }
    const Arrays system_table = work.addresses_of(systems), side_table = work.addresses_of(sides);
    work.run([&](const Session& s) {
      s.run_blas("trsmBatched", largest_batch, [&](int64_t i, int count) {
        return s.api().trsmBatched(s.blas(), left, fill, how, diagonal, n, k, s.one(), system_table[i], n,
                                   side_table[i], n, count);
      });
    });
  }

  /// The libraries have no batched routine for this. But with the reflectors as the columns of V, and their weights on
  /// the diagonal of D, their product is I - V T V', where T = (I + D N)^-1 D and N is V'V above its diagonal.
  static Tensor multiply_reflectors(const Tensor& reflectors, const Tensor& tau, int64_t columns) {
    const int64_t m = reflectors.size(-2);
    const Options options{.dtype = tau.dtype(), .device = tau.device()};
    const Tensor vt = triu(transposed(reflectors), 1) + eye(tau.size(-1), m, options), weights = tau.unsqueeze(-1);
    const Tensor t_vt = solve_triangle(weights * matmul(vt, transposed(vt)), weights * vt.narrow(-1, 0, columns),
                                       /*upper=*/true, /*unit=*/true);
    return eye(m, columns, options) - matmul(transposed(vt), t_vt);
  }
};

}  // namespace

Solver& gpu_solver() {
  static constinit GpuSolver solver;
  return solver;
}

}  // namespace wick::linalg
