// Answers to the names of cuSOLVER, cuBLAS and cuFFT on a fake GPU, with the results of the CPU's routines. Its work
// waits in the fake's streams as a kernel does. It ends the process at a use that the libraries' rules forbid, and it
// spoils whatever they are allowed to overwrite.

#include "tests/linalg/stand_in.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "src/linalg/eigen/routines.h"
#include "src/linalg/vendor_api.h"

namespace wick::linalg::vendor {

struct Dense {
  void* stream = nullptr;
};
struct Params {};
struct Jacobi {
  double tolerance = 0;
};
struct Blas {
  void* stream = nullptr;
  bool has_workspace = false;
};

}  // namespace wick::linalg::vendor

namespace {

using namespace wick::linalg::vendor;
namespace eigen = wick::linalg::eigen;
using Numbers = std::vector<double>;

wick::test::LinalgStandIn state;

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "the stand-in for cuSOLVER, cuBLAS and cuFFT: %s\n", rule);
  std::abort();
}

void require_on_gpu(const void* data, int64_t bytes) {
  require(bytes > 0 && state.is_on_gpu(data) && state.is_on_gpu(static_cast<const char*>(data) + bytes - 1),
          "an array must be on the current GPU");
}

void require_dense(int64_t rows, int64_t leading) { require(rows > 0 && leading == rows, "wick's matrices are dense"); }
void require_batch(int64_t count) { require(count > 0 && count <= 65535, "a batch must fit the grid"); }

Type type_of(std::initializer_list<Type> types) {
  for (const Type type : types)
    require(type == *types.begin() && type <= Type::real64, "the types must be one real type");
  return *types.begin();
}

/// `count` numbers on the GPU.
struct Array {
  Type type;
  void* data;
  int64_t count;

  int64_t bytes() const { return count * (type == Type::real32 || type == Type::complex32 ? 4 : 8); }
  Array next(int64_t items) const { return {type, static_cast<char*>(data) + items * bytes(), count}; }
  Numbers read() const {
    if (bytes() == count * 8) return {static_cast<double*>(data), static_cast<double*>(data) + count};
    return {static_cast<float*>(data), static_cast<float*>(data) + count};
  }
  void write(const Numbers& numbers) const {
    if (bytes() == count * 8) {
      std::copy_n(numbers.data(), count, static_cast<double*>(data));
    } else {
      std::copy_n(numbers.data(), count, static_cast<float*>(data));
    }
  }
  void spoil() const { std::memset(data, 0xff, bytes()); }
};

/// The first of `items` such arrays.
Array array(Type type, const void* data, int64_t count, int64_t items = 1) {
  const Array first{type, const_cast<void*>(data), count};
  require_on_gpu(data, first.bytes() * items);
  return first;
}

/// A batched routine's table of addresses, which can be read only when the work runs.
struct Table {
  Table(Type type, const void* addresses, int64_t each, int count) : type(type), addresses(addresses), each(each) {
    require_batch(count);
    require_on_gpu(addresses, count * int64_t{8});
  }
  Array operator[](int i) const { return {type, static_cast<void* const*>(addresses)[i], each}; }

  Type type;
  const void* addresses;
  int64_t each;
};

int* integers(const int* data, int64_t count) {
  require_on_gpu(data, count * 4);
  return const_cast<int*>(data);
}

constexpr size_t host_bytes_needed = 24;

/// Sizes that depend on the problem, so that a workspace for another one is noticed.
int elements_for(int64_t size, int64_t count = 1) { return static_cast<int>((size + 3) * count); }

Status tell_size(int64_t size, size_t* bytes, size_t* host_bytes) {
  *bytes = size_t{4} * elements_for(size);
  *host_bytes = host_bytes_needed;
  return 0;
}

Array workspace(Type type, void* data, int elements, int64_t size, int count = 1) {
  require(elements >= elements_for(size, count), "the workspace is too small");
  return array(type, data, elements);
}

Array workspace(Params* params, void* data, size_t bytes, void* on_host, size_t host_bytes, int64_t size) {
  require(params != nullptr && host_bytes >= host_bytes_needed && !state.is_on_gpu(on_host), "the host's workspace");
  std::memset(on_host, 0xff, host_bytes);
  return workspace(Type::real32, data, static_cast<int>(bytes / 4), size);
}

Status note(const char* name) {
  const std::lock_guard lock(state.mutex);
  ++state.calls[name];
  return state.next_status.exchange(0);
}

Status queue(const char* name, void* stream, std::function<void()> work) {
  require(stream != nullptr, "wick never uses the null stream");
  const Status status = note(name);
  if (status == 0) state.enqueue(stream, std::move(work));
  return status;
}

Status queue(const char* name, Dense* handle, Array room, std::function<void()> work) {
  return queue(name, handle->stream, [room, work = std::move(work)] {
    room.spoil();
    work();
  });
}

Status queue(const char* name, Blas* handle, std::function<void()> work) {
  require(handle->has_workspace, "cuBLAS must get its workspace after its stream");
  return queue(name, handle->stream, std::move(work));
}

// The work on one matrix. A function that can fail returns the `info`.

int factor_lu(Array a, int* pivots, int n) {
  Numbers values = a.read();
  eigen::factor_lu(values.data(), pivots, n);
  a.write(values);
  for (int i = 0; i < n; ++i) {
    if (!(std::abs(values[i * (n + 1)]) > 0)) return i + 1;  // cuSOLVER takes NaN for a zero too.
  }
  return 0;
}

void solve_lu(Array a, const int* pivots, Array b, int n, int k, Operation operation) {
  Numbers values = b.read();
  eigen::solve_lu(a.read().data(), pivots, values.data(), n, k, operation == Operation::transposed);
  b.write(values);
}

eigen::Triangle triangle_of(Side side, Fill fill, Operation operation, Diagonal diagonal, int k, Type type,
                            const void* alpha) {
  require(side == Side::left && k > 0 && k <= 524280, "cuBLAS fails on so many columns");
  require(!state.is_on_gpu(alpha) && Array{type, const_cast<void*>(alpha), 1}.read()[0] == 1,
          "alpha is 1, on the host");
  return {.upper = fill == Fill::upper,
          .unit = diagonal == Diagonal::unit,
          .transposed = operation == Operation::transposed};
}

void solve_triangular(Array a, Array b, int n, int k, eigen::Triangle triangle) {
  Numbers values = b.read();
  eigen::solve_triangular(a.read().data(), values.data(), n, k, triangle);
  b.write(values);
}

int factor_cholesky(Array a, int64_t n) {
  Numbers values = a.read();
  const bool is_positive = eigen::factor_cholesky(values.data(), n);
  for (int64_t column = 0; column < n; ++column) std::fill_n(&values[column * n], column, NAN);
  a.write(values);
  return is_positive ? 0 : 1;
}

void factor_qr(Array a, Array tau, int64_t m, int64_t n) {
  Numbers values = a.read(), weights(tau.count);
  eigen::factor_qr(values.data(), weights.data(), m, n);
  a.write(values);
  tau.write(weights);
}

Numbers finite_numbers(Array a) {
  Numbers values = a.read();
  require(std::ranges::all_of(values, [](double x) { return std::isfinite(x); }), "an iteration may never end on NaN");
  return values;
}

int eigh(Array a, Array w, Job job) {
  Numbers values = finite_numbers(a), spectrum(w.count);
  eigen::eigh(values.data(), spectrum.data(), w.count, job == Job::vectors);
  job == Job::vectors ? a.write(values) : a.spoil();
  w.write(spectrum);
  return state.all_stall ? 1 : 0;
}

enum class Method { jacobi, bidiagonal };

/// `u` may have room for more columns than the reduced form has. Jacobi's method gives V, and the other its transpose.
int svd(Method method, bool with_vectors, Array a, Array s, Array u, Array v) {
  const int64_t n = s.count, m = a.count / n;
  Numbers left(m * m, NAN), spectrum(n), right(n * n);
  eigen::svd(finite_numbers(a).data(), left.data(), spectrum.data(), right.data(), m, n);
  for (int64_t i = 0; i < n && method == Method::bidiagonal; ++i) {
    for (int64_t j = 0; j < i; ++j) std::swap(right[i * n + j], right[j * n + i]);
  }
  a.spoil();
  const bool stalls = state.all_stall || (method == Method::jacobi && state.jacobi_stalls);
  stalls ? s.spoil() : s.write(spectrum);
  if (with_vectors && !stalls) {
    u.write(left);
    v.write(right);
  } else if (method == Method::jacobi) {
    u.spoil();
    v.spoil();
  }
  return stalls ? static_cast<int>(n) + 1 : 0;
}

// The typed routines.

template <Type type>
Status getrf_bufferSize(Dense*, int m, int, void*, int, int* elements) {
  *elements = elements_for(m);
  return 0;
}

template <Type type>
Status getrf(Dense* handle, int m, int n, void* a, int lda, void* work, int* pivots, int* info) {
  require_dense(m, lda);
  require_dense(n, lda);
  return queue("getrf", handle, array(type, work, elements_for(m)),
               [=, a = array(type, a, m * n), pivots = integers(pivots, n), info = integers(info, 1)] {
                 *info = factor_lu(a, pivots, n);
               });
}

template <Type type>
Status getrs(Dense* handle, Operation how, int n, int k, const void* a, int lda, const int* pivots, void* b, int ldb,
             int* info) {
  require_dense(n, lda);
  require_dense(n, ldb);
  return queue("getrs", handle->stream,
               [=, a = array(type, a, n * n), pivots = integers(pivots, n), b = array(type, b, n * k),
                info = integers(info, 1)] {
                 solve_lu(a, pivots, b, n, k, how);
                 *info = 0;
               });
}

template <Type type>
Status potrfBatched(Dense* handle, Fill fill, int n, void* addresses, int lda, int* info, int count) {
  require_dense(n, lda);
  require(fill == Fill::lower, "the batched routine takes the lower triangle");
  return queue("potrfBatched", handle->stream,
               [=, a = Table(type, addresses, n * n, count), info = integers(info, count)] {
                 for (int i = 0; i < count; ++i) info[i] = factor_cholesky(a[i], n);
               });
}

template <Type type>
Status orgqr_bufferSize(Dense*, int m, int, int, const void*, int, const void*, int* elements) {
  *elements = elements_for(m);
  return 0;
}

template <Type type>
Status orgqr(Dense* handle, int m, int n, int k, void* a, int lda, const void* tau, void* work, int elements,
             int* info) {
  require_dense(m, lda);
  require(m >= n && n >= k && k > 0, "orgqr needs m >= n >= k > 0");
  return queue("orgqr", handle, workspace(type, work, elements, m),
               [=, a = array(type, a, m * n), tau = array(type, tau, k), info = integers(info, 1)] {
                 Numbers values = a.read();
                 eigen::expand_reflectors(values.data(), tau.read().data(), m, n, k);
                 a.write(values);
                 *info = 0;
               });
}

template <Type type>
Status gesvdjBatched_bufferSize(Dense*, Job, int m, int, const void*, int, const void*, const void*, int, const void*,
                                int, int* elements, Jacobi*, int count) {
  *elements = elements_for(m, count);
  return 0;
}

template <Type type>
Status gesvdj_bufferSize(Dense*, Job, int, int m, int, const void*, int, const void*, const void*, int, const void*,
                         int, int* elements, Jacobi*) {
  *elements = elements_for(m);
  return 0;
}

/// The matrices of a batch follow each other. `u` and `v` are needed even for the values alone.
Status queue_jacobi(const char* name, Dense* handle, Job job, Array a, Array s, Array u, Array v, Array room, int* info,
                    Jacobi* settings, int count) {
  require((settings->tolerance < 1e-10) == (a.type == Type::real64), "the tolerance must suit the type");
  return queue(name, handle, room, [=, info = integers(info, count)] {
    for (int i = 0; i < count; ++i)
      info[i] = svd(Method::jacobi, job == Job::vectors, a.next(i), s.next(i), u.next(i), v.next(i));
  });
}

template <Type type>
Status gesvdj(Dense* handle, Job job, int is_reduced, int m, int n, void* a, int lda, void* s, void* u, int ldu,
              void* v, int ldv, void* work, int elements, int* info, Jacobi* settings) {
  require(is_reduced == 1 && m >= n && lda == m && ldu == m && ldv == n,
          "wick asks for the reduced SVD of a tall matrix");
  return queue_jacobi("gesvdj", handle, job, array(type, a, m * n), array(type, s, n), array(type, u, m * n),
                      array(type, v, n * n), workspace(type, work, elements, m), info, settings, 1);
}

template <Type type>
Status gesvdjBatched(Dense* handle, Job job, int m, int n, void* a, int lda, void* s, void* u, int ldu, void* v,
                     int ldv, void* work, int elements, int* info, Jacobi* settings, int count) {
  require(m <= 32 && m >= n && lda == m && ldu == m && ldv == n, "the batched SVD takes up to 32 rows");
  return queue_jacobi("gesvdjBatched", handle, job, array(type, a, m * n, count), array(type, s, n, count),
                      array(type, u, m * m, count), array(type, v, n * n, count),
                      workspace(type, work, elements, m, count), info, settings, count);
}

template <Type type>
Status getrfBatched(Blas* handle, int n, const void* addresses, int lda, int* pivots, int* info, int count) {
  require_dense(n, lda);
  return queue("getrfBatched", handle,
               [=, a = Table(type, addresses, n * n, count), pivots = integers(pivots, n * count),
                info = integers(info, count)] {
                 for (int i = 0; i < count; ++i) info[i] = factor_lu(a[i], pivots + i * n, n);
               });
}

void answer_on_host(int* info) {
  require(!state.is_on_gpu(info), "this info is on the host");
  *info = 0;
}

template <Type type>
Status getrsBatched(Blas* handle, Operation how, int n, int k, const void* a, int lda, const int* pivots, const void* b,
                    int ldb, int* info, int count) {
  require_dense(n, lda);
  require_dense(n, ldb);
  answer_on_host(info);
  return queue(
      "getrsBatched", handle,
      [=, a = Table(type, a, n * n, count), pivots = integers(pivots, n * count), b = Table(type, b, n * k, count)] {
        for (int i = 0; i < count; ++i) solve_lu(a[i], pivots + i * n, b[i], n, k, how);
      });
}

template <Type type>
Status geqrfBatched(Blas* handle, int m, int n, const void* a, int lda, const void* tau, int* info, int count) {
  require_dense(m, lda);
  answer_on_host(info);
  return queue("geqrfBatched", handle,
               [=, a = Table(type, a, m * n, count), tau = Table(type, tau, std::min(m, n), count)] {
                 for (int i = 0; i < count; ++i) factor_qr(a[i], tau[i], m, n);
               });
}

template <Type type>
Status trsm_v2(Blas* handle, Side side, Fill fill, Operation how, Diagonal diagonal, int n, int k, const void* alpha,
               const void* a, int lda, void* b, int ldb) {
  require_dense(n, lda);
  require_dense(n, ldb);
  const eigen::Triangle triangle = triangle_of(side, fill, how, diagonal, k, type, alpha);
  return queue("trsm", handle,
               [=, a = array(type, a, n * n), b = array(type, b, n * k)] { solve_triangular(a, b, n, k, triangle); });
}

template <Type type>
Status trsmBatched(Blas* handle, Side side, Fill fill, Operation how, Diagonal diagonal, int n, int k,
                   const void* alpha, const void* a, int lda, const void* b, int ldb, int count) {
  require_dense(n, lda);
  require_dense(n, ldb);
  const eigen::Triangle triangle = triangle_of(side, fill, how, diagonal, k, type, alpha);
  return queue("trsmBatched", handle, [=, a = Table(type, a, n * n, count), b = Table(type, b, n * k, count)] {
    for (int i = 0; i < count; ++i) solve_triangular(a[i], b[i], n, k, triangle);
  });
}

struct Plan {
  bool allocates = true;
  eigen::Fourier kind = eigen::Fourier::forward;
  Type type = Type::complex32;
  int64_t n = 0, count = 0;
  void *work = nullptr, *stream = nullptr;
};

std::map<int, Plan> plans;

Plan& plan_of(int handle) {
  const std::lock_guard lock(state.mutex);
  require(plans.contains(handle), "there is no such plan");
  return plans.at(handle);
}

/// Short signals need no workspace.
size_t workspace_bytes(const Plan& plan) { return plan.n > 8 ? plan.n * 4 : 0; }

/// The handles stay reachable, for the leak checker.
template <class Handle>
Status create(Handle** handle) {
  static auto& all = *new std::vector<Handle*>;
  const std::lock_guard lock(state.mutex);
  *handle = all.emplace_back(new Handle);
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// With these declarations, a definition that differs from what wick calls does not compile.
#define WICK_DECLARE(prefix, name, ...) Status prefix##name(__VA_ARGS__);
WICK_SOLVER_FUNCTIONS(WICK_DECLARE)
WICK_NEWER_SOLVER_FUNCTIONS(WICK_DECLARE)
WICK_FFT_FUNCTIONS(WICK_DECLARE)

// The loader calls such a function's resolver for its address, so each of these names leads to a template's instance.
#define WICK_RESOLVE(symbol, instance, ...)                             \
  auto resolve_##symbol()->Status (*)(__VA_ARGS__) { return instance; } \
  [[gnu::ifunc("resolve_" #symbol)]] Status symbol(__VA_ARGS__);
#define WICK_DEFINE_TYPED(prefix, name, ...)                     \
  WICK_RESOLVE(prefix##S##name, name<Type::real32>, __VA_ARGS__) \
  WICK_RESOLVE(prefix##D##name, name<Type::real64>, __VA_ARGS__)
WICK_TYPED_SOLVER_FUNCTIONS(WICK_DEFINE_TYPED)

wick::test::LinalgStandIn* stand_in_state() { return &state; }

Status cusolverGetProperty(int property, int* value) {
  *value = property == 0 ? state.major_version : 0;
  return 0;
}
Status cufftGetProperty(int property, int* value) { return cusolverGetProperty(property, value); }

Status cusolverDnCreate(Dense** handle) { return create(handle); }
Status cusolverDnCreateParams(Params** params) { return create(params); }
Status cusolverDnCreateGesvdjInfo(Jacobi** settings) { return create(settings); }
Status cublasCreate_v2(Blas** handle) { return create(handle); }

Status cusolverDnSetStream(Dense* handle, void* stream) {
  handle->stream = stream;
  return 0;
}

Status cusolverDnXgesvdjSetTolerance(Jacobi* settings, double tolerance) {
  settings->tolerance = tolerance;
  return 0;
}

Status cublasSetStream_v2(Blas* handle, void* stream) {
  *handle = {.stream = stream};
  return 0;
}

Status cublasSetWorkspace_v2(Blas* handle, void* work, size_t bytes) {
  require_on_gpu(work, static_cast<int64_t>(bytes));
  require(reinterpret_cast<uintptr_t>(work) % 256 == 0, "a workspace is aligned to 256 bytes");
  handle->has_workspace = true;
  return 0;
}

Status cusolverDnXpotrf_bufferSize(Dense*, Params*, Fill, int64_t n, Type, const void*, int64_t, Type, size_t* bytes,
                                   size_t* host_bytes) {
  return tell_size(n, bytes, host_bytes);
}

Status cusolverDnXpotrf(Dense* handle, Params* params, Fill fill, int64_t n, Type type, void* a, int64_t lda,
                        Type computed, void* work, size_t bytes, void* host_work, size_t host_bytes, int* info) {
  require_dense(n, lda);
  require(fill == Fill::lower, "wick uses the lower triangle");
  return queue(
      "potrf", handle, workspace(params, work, bytes, host_work, host_bytes, n),
      [=, a = array(type_of({type, computed}), a, n * n), info = integers(info, 1)] { *info = factor_cholesky(a, n); });
}

Status cusolverDnXgeqrf_bufferSize(Dense*, Params*, int64_t m, int64_t, Type, const void*, int64_t, Type, const void*,
                                   Type, size_t* bytes, size_t* host_bytes) {
  return tell_size(m, bytes, host_bytes);
}

Status cusolverDnXgeqrf(Dense* handle, Params* params, int64_t m, int64_t n, Type type, void* a, int64_t lda,
                        Type tau_type, void* tau, Type computed, void* work, size_t bytes, void* host_work,
                        size_t host_bytes, int* info) {
  require_dense(m, lda);
  type_of({type, tau_type, computed});
  return queue("geqrf", handle, workspace(params, work, bytes, host_work, host_bytes, m),
               [=, a = array(type, a, m * n), tau = array(type, tau, std::min(m, n)), info = integers(info, 1)] {
                 factor_qr(a, tau, m, n);
                 *info = 0;
               });
}

Status cusolverDnXsyevd_bufferSize(Dense*, Params*, Job, Fill, int64_t n, Type, const void*, int64_t, Type, const void*,
                                   Type, size_t* bytes, size_t* host_bytes) {
  return tell_size(n, bytes, host_bytes);
}

Status cusolverDnXsyevd(Dense* handle, Params* params, Job job, Fill fill, int64_t n, Type type, void* a, int64_t lda,
                        Type w_type, void* w, Type computed, void* work, size_t bytes, void* host_work,
                        size_t host_bytes, int* info) {
  require_dense(n, lda);
  require(fill == Fill::lower, "wick uses the lower triangle");
  type_of({type, w_type, computed});
  return queue(
      "syevd", handle, workspace(params, work, bytes, host_work, host_bytes, n),
      [=, a = array(type, a, n * n), w = array(type, w, n), info = integers(info, 1)] { *info = eigh(a, w, job); });
}

Status cusolverDnXsyevBatched_bufferSize(Dense*, Params*, Job, Fill, int64_t n, Type, const void*, int64_t, Type,
                                         const void*, Type, size_t* bytes, size_t* host_bytes, int64_t count) {
  return count < 32000 ? tell_size(n * count, bytes, host_bytes) : 3;
}

Status cusolverDnXsyevBatched(Dense* handle, Params* params, Job job, Fill fill, int64_t n, Type type, void* a,
                              int64_t lda, Type w_type, void* w, Type computed, void* work, size_t bytes,
                              void* host_work, size_t host_bytes, int* info, int64_t count) {
  require_dense(n, lda);
  require(fill == Fill::lower, "wick uses the lower triangle");
  type_of({type, w_type, computed});
  return queue("syevBatched", handle, workspace(params, work, bytes, host_work, host_bytes, n * count),
               [=, a = array(type, a, n * n, count), w = array(type, w, n, count), info = integers(info, count)] {
                 for (int64_t i = 0; i < count; ++i) info[i] = eigh(a.next(i), w.next(i), job);
               });
}

Status cusolverDnXgesvd_bufferSize(Dense*, Params*, signed char, signed char, int64_t m, int64_t, Type, const void*,
                                   int64_t, Type, const void*, Type, const void*, int64_t, Type, const void*, int64_t,
                                   Type, size_t* bytes, size_t* host_bytes) {
  return tell_size(m, bytes, host_bytes);
}

Status cusolverDnXgesvd(Dense* handle, Params* params, signed char job_u, signed char job_vt, int64_t m, int64_t n,
                        Type type, void* a, int64_t lda, Type s_type, void* s, Type u_type, void* u, int64_t ldu,
                        Type vt_type, void* vt, int64_t ldvt, Type computed, void* work, size_t bytes, void* host_work,
                        size_t host_bytes, int* info) {
  require(m >= n && lda == m && ldu == m && ldvt == n, "gesvd takes no wide matrix");
  require(job_u == job_vt && (job_u == 'S' || job_u == 'N'), "wick asks for the reduced vectors or for none");
  type_of({type, s_type, u_type, vt_type, computed});
  const bool vectors = job_u == 'S';
  const Array left = vectors ? array(type, u, m * n) : Array{}, right = vectors ? array(type, vt, n * n) : Array{};
  return queue("gesvd", handle, workspace(params, work, bytes, host_work, host_bytes, m),
               [=, a = array(type, a, m * n), s = array(type, s, n), info = integers(info, 1)] {
                 *info = svd(Method::bidiagonal, vectors, a, s, left, right);
               });
}

Status cufftCreate(int* plan) {
  static int last = 0;
  const std::lock_guard lock(state.mutex);
  plans[*plan = ++last];
  ++state.live_plans;
  return 0;
}

Status cufftDestroy(int plan) {
  const std::lock_guard lock(state.mutex);
  require(plans.erase(plan) == 1, "there is no such plan");
  --state.live_plans;
  return 0;
}

Status cufftSetAutoAllocation(int plan, int allocates) {
  plan_of(plan).allocates = allocates != 0;
  return 0;
}

Status cufftXtMakePlanMany(int handle, int rank, long long* lengths, long long* in_layout, long long, long long,
                           Type in, long long* out_layout, long long, long long, Type out, long long count,
                           size_t* bytes, Type computed) {
  Plan& plan = plan_of(handle);
  const Type real = computed == Type::complex32 ? Type::real32 : Type::real64;
  require(!plan.allocates && plan.n == 0, "a plan is made once, and takes its workspace from wick");
  require(rank == 1 && *lengths > 0 && count > 0 && in_layout == nullptr && out_layout == nullptr,
          "wick's signals are dense");
  require(computed >= Type::complex32 &&
              ((in == computed && (out == computed || out == real)) || (in == real && out == computed)),
          "a transform has one precision, and a complex side");
  plan.kind = in == real    ? eigen::Fourier::real_to_complex
              : out == real ? eigen::Fourier::complex_to_real
                            : eigen::Fourier::forward;
  plan.type = computed;
  plan.n = *lengths;
  plan.count = count;
  *bytes = workspace_bytes(plan);
  return note("MakePlanMany");
}

Status cufftSetWorkArea(int plan, void* work) {
  plan_of(plan).work = work;
  return 0;
}

Status cufftSetStream(int plan, void* stream) {
  plan_of(plan).stream = stream;
  return 0;
}

Status cufftXtExec(int handle, void* in, void* out, Direction direction) {
  using enum eigen::Fourier;
  const Plan plan = plan_of(handle);
  plan_of(handle).work = nullptr;  // It lasts for one launch.
  const eigen::Fourier kind = plan.kind == forward && direction == Direction::inverse ? inverse : plan.kind;
  const int64_t n = plan.n, half = 2 * (n / 2 + 1);
  const Array from = array(plan.type, in,
                           plan.count * (kind == real_to_complex   ? n
                                         : kind == complex_to_real ? half
                                                                   : 2 * n));
  const Array to = array(plan.type, out,
                         plan.count * (kind == real_to_complex   ? half
                                       : kind == complex_to_real ? n
                                                                 : 2 * n));
  const auto alignment = static_cast<uintptr_t>(2 * from.bytes() / from.count);
  require((reinterpret_cast<uintptr_t>(in) | reinterpret_cast<uintptr_t>(out)) % alignment == 0,
          "even real signals are aligned as complex ones");
  if (workspace_bytes(plan) > 0) require_on_gpu(plan.work, static_cast<int64_t>(workspace_bytes(plan)));
  return queue("Exec", plan.stream, [=] {
    if (workspace_bytes(plan) > 0) std::memset(plan.work, 0xff, workspace_bytes(plan));
    Numbers signals = from.read(), results(to.count);
    for (int64_t row = 0; row < plan.count && kind == complex_to_real; ++row) {
      require(signals[row * half + 1] == 0 && (n % 2 == 1 || signals[row * half + n + 1] == 0),
              "the spectrum must be Hermitian");
    }
    eigen::transform(kind, signals.data(), results.data(), n, plan.count);
    if (kind == complex_to_real) from.spoil();
    to.write(results);
  });
}
}
#pragma GCC visibility pop
