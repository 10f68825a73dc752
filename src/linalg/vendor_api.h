#pragma once

// The little of cusolverDn.h, cublas_api.h and cufftXt.h that wick uses, which is the same in CUDA 12 and 13. With it,
// a build needs no copy of those libraries. A test compares it with NVIDIA's headers.

#include <cstddef>
#include <cstdint>

namespace wick::linalg::vendor {

/// Every function returns one. 0 is success.
using Status = int;
inline constexpr Status solver_out_of_memory = 2, blas_out_of_memory = 3, fft_out_of_memory = 2;

enum class Type : int { real32 = 0, real64 = 1, complex32 = 4, complex64 = 5 };
enum class Operation : int { plain = 0, transposed = 1 };
enum class Fill : int { lower = 0, upper = 1 };
enum class Diagonal : int { stored = 0, unit = 1 };
enum class Side : int { left = 0 };
enum class Job : int { values = 0, vectors = 1 };
enum class Direction : int { forward = -1, inverse = 1 };

// The handles are pointers to these.
struct Dense;
struct Params;
struct Jacobi;
struct Blas;

// Each list calls `X(prefix, name, parameters...)` for its functions. In the list of typed ones, the prefix is followed
// by S for float32 or D for float64, and a `void*` points to such numbers. All arrays are on the GPU, unless their name
// says that they are on the host.

#define WICK_SOLVER_FUNCTIONS(X)                                                                                       \
  X(cusolverDn, Create, Dense**)                                                                                       \
  X(cusolverDn, SetStream, Dense*, void* stream)                                                                       \
  X(cusolverDn, CreateParams, Params**)                                                                                \
  X(cusolverDn, CreateGesvdjInfo, Jacobi**)                                                                            \
  X(cusolverDn, XgesvdjSetTolerance, Jacobi*, double tolerance)                                                        \
  X(cusolverDn, Xpotrf_bufferSize, Dense*, Params*, Fill, int64_t n, Type, const void* a, int64_t lda, Type,           \
    size_t* bytes, size_t* host_bytes)                                                                                 \
  X(cusolverDn, Xpotrf, Dense*, Params*, Fill, int64_t n, Type, void* a, int64_t lda, Type, void* work, size_t bytes,  \
    void* host_work, size_t host_bytes, int* info)                                                                     \
  X(cusolverDn, Xgeqrf_bufferSize, Dense*, Params*, int64_t m, int64_t n, Type, const void* a, int64_t lda, Type,      \
    const void* tau, Type, size_t* bytes, size_t* host_bytes)                                                          \
  X(cusolverDn, Xgeqrf, Dense*, Params*, int64_t m, int64_t n, Type, void* a, int64_t lda, Type, void* tau, Type,      \
    void* work, size_t bytes, void* host_work, size_t host_bytes, int* info)                                           \
  X(cusolverDn, Xsyevd_bufferSize, Dense*, Params*, Job, Fill, int64_t n, Type, const void* a, int64_t lda, Type,      \
    const void* w, Type, size_t* bytes, size_t* host_bytes)                                                            \
  X(cusolverDn, Xsyevd, Dense*, Params*, Job, Fill, int64_t n, Type, void* a, int64_t lda, Type, void* w, Type,        \
    void* work, size_t bytes, void* host_work, size_t host_bytes, int* info)                                           \
  X(cusolverDn, Xgesvd_bufferSize, Dense*, Params*, signed char job_u, signed char job_vt, int64_t m, int64_t n, Type, \
    const void* a, int64_t lda, Type, const void* s, Type, const void* u, int64_t ldu, Type, const void* vt,           \
    int64_t ldvt, Type, size_t* bytes, size_t* host_bytes)                                                             \
  X(cusolverDn, Xgesvd, Dense*, Params*, signed char job_u, signed char job_vt, int64_t m, int64_t n, Type, void* a,   \
    int64_t lda, Type, void* s, Type, void* u, int64_t ldu, Type, void* vt, int64_t ldvt, Type, void* work,            \
    size_t bytes, void* host_work, size_t host_bytes, int* info)                                                       \
  X(cublas, Create_v2, Blas**)                                                                                         \
  X(cublas, SetStream_v2, Blas*, void* stream)                                                                         \
  X(cublas, SetWorkspace_v2, Blas*, void* work, size_t bytes)

/// These are new in CUDA 12.6.2.
#define WICK_NEWER_SOLVER_FUNCTIONS(X)                                                                                \
  X(cusolverDn, XsyevBatched_bufferSize, Dense*, Params*, Job, Fill, int64_t n, Type, const void* a, int64_t lda,     \
    Type, const void* w, Type, size_t* bytes, size_t* host_bytes, int64_t count)                                      \
  X(cusolverDn, XsyevBatched, Dense*, Params*, Job, Fill, int64_t n, Type, void* a, int64_t lda, Type, void* w, Type, \
    void* work, size_t bytes, void* host_work, size_t host_bytes, int* info, int64_t count)

#define WICK_TYPED_SOLVER_FUNCTIONS(X)                                                                                 \
  X(cusolverDn, getrf_bufferSize, Dense*, int m, int n, void* a, int lda, int* elements)                               \
  X(cusolverDn, getrf, Dense*, int m, int n, void* a, int lda, void* work, int* pivots, int* info)                     \
  X(cusolverDn, getrs, Dense*, Operation, int n, int k, const void* a, int lda, const int* pivots, void* b, int ldb,   \
    int* info)                                                                                                         \
  X(cusolverDn, potrfBatched, Dense*, Fill, int n, void* addresses, int lda, int* info, int count)                     \
  X(cusolverDn, orgqr_bufferSize, Dense*, int m, int n, int k, const void* a, int lda, const void* tau, int* elements) \
  X(cusolverDn, orgqr, Dense*, int m, int n, int k, void* a, int lda, const void* tau, void* work, int elements,       \
    int* info)                                                                                                         \
  X(cusolverDn, gesvdj_bufferSize, Dense*, Job, int is_reduced, int m, int n, const void* a, int lda, const void* s,   \
    const void* u, int ldu, const void* v, int ldv, int* elements, Jacobi*)                                            \
  X(cusolverDn, gesvdj, Dense*, Job, int is_reduced, int m, int n, void* a, int lda, void* s, void* u, int ldu,        \
    void* v, int ldv, void* work, int elements, int* info, Jacobi*)                                                    \
  X(cusolverDn, gesvdjBatched_bufferSize, Dense*, Job, int m, int n, const void* a, int lda, const void* s,            \
    const void* u, int ldu, const void* v, int ldv, int* elements, Jacobi*, int count)                                 \
  X(cusolverDn, gesvdjBatched, Dense*, Job, int m, int n, void* a, int lda, void* s, void* u, int ldu, void* v,        \
    int ldv, void* work, int elements, int* info, Jacobi*, int count)                                                  \
  X(cublas, getrfBatched, Blas*, int n, const void* addresses, int lda, int* pivots, int* info, int count)             \
  X(cublas, getrsBatched, Blas*, Operation, int n, int k, const void* a_addresses, int lda, const int* pivots,         \
    const void* b_addresses, int ldb, int* host_info, int count)                                                       \
  X(cublas, geqrfBatched, Blas*, int m, int n, const void* addresses, int lda, const void* tau_addresses,              \
    int* host_info, int count)                                                                                         \
  X(cublas, trsm_v2, Blas*, Side, Fill, Operation, Diagonal, int n, int k, const void* host_alpha, const void* a,      \
    int lda, void* b, int ldb)                                                                                         \
  X(cublas, trsmBatched, Blas*, Side, Fill, Operation, Diagonal, int n, int k, const void* host_alpha,                 \
    const void* a_addresses, int lda, const void* b_addresses, int ldb, int count)

/// A plan is an `int`.
#define WICK_FFT_FUNCTIONS(X)                                                                                      \
  X(cufft, Create, int* plan)                                                                                      \
  X(cufft, Destroy, int plan)                                                                                      \
  X(cufft, SetAutoAllocation, int plan, int allocates)                                                             \
  X(cufft, XtMakePlanMany, int plan, int rank, long long* lengths, long long* in_layout, long long in_stride,      \
    long long in_distance, Type in, long long* out_layout, long long out_stride, long long out_distance, Type out, \
    long long count, size_t* bytes, Type computed)                                                                 \
  X(cufft, SetWorkArea, int plan, void* work)                                                                      \
  X(cufft, SetStream, int plan, void* stream)                                                                      \
  X(cufft, XtExec, int plan, void* in, void* out, Direction)

}  // namespace wick::linalg::vendor
