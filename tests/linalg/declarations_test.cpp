// wick's declarations of NVIDIA's functions and constants, against the toolkit's own headers.

#include <gtest/gtest.h>

#include <type_traits>

#include "src/linalg/vendor_api.h"

#if __has_include(<cusolverDn.h>) && __has_include(<cufftXt.h>)
#include <cublas_v2.h>
#include <cufftXt.h>
#include <cusolverDn.h>

namespace wick::linalg::vendor {
namespace {

/// What NVIDIA calls one of wick's types.
template <class T>
struct Theirs : std::type_identity<T> {};
template <class T>
struct Theirs<T*> : std::type_identity<typename Theirs<T>::type*> {};
#define WICK_SAME_TYPE(ours, theirs) \
  template <>                        \
  struct Theirs<ours> : std::type_identity<theirs> {}
WICK_SAME_TYPE(Dense*, cusolverDnHandle_t);
WICK_SAME_TYPE(Dense**, cusolverDnHandle_t*);
WICK_SAME_TYPE(Params*, cusolverDnParams_t);
WICK_SAME_TYPE(Params**, cusolverDnParams_t*);
WICK_SAME_TYPE(Jacobi*, gesvdjInfo_t);
WICK_SAME_TYPE(Jacobi**, gesvdjInfo_t*);
WICK_SAME_TYPE(Blas*, cublasHandle_t);
WICK_SAME_TYPE(Blas**, cublasHandle_t*);
WICK_SAME_TYPE(Type, cudaDataType);
WICK_SAME_TYPE(Operation, cublasOperation_t);
WICK_SAME_TYPE(Fill, cublasFillMode_t);
WICK_SAME_TYPE(Diagonal, cublasDiagType_t);
WICK_SAME_TYPE(Side, cublasSideMode_t);
WICK_SAME_TYPE(Job, cusolverEigMode_t);
WICK_SAME_TYPE(Direction, int);

/// A `void*` stands for any pointer, as long as it does not hide a write.
template <class Ours, class Real>
constexpr bool is_same_parameter = std::is_same_v<typename Theirs<Ours>::type, Real> ||
                                   (std::is_void_v<std::remove_pointer_t<Ours>> && std::is_pointer_v<Real> &&
                                    std::is_convertible_v<Real, Ours> &&
                                    std::is_const_v<std::remove_pointer_t<Ours>> ==
                                        std::is_const_v<std::remove_pointer_t<Real>>);

template <class Ours, class Real>
constexpr bool is_same_function = false;
template <class... Ours, class Result, class... Real>
requires(sizeof...(Ours) == sizeof...(Real)) constexpr bool is_same_function<Status(Ours...), Result(Real...)> =
    sizeof(Result) == sizeof(Status) && (is_same_parameter<Ours, Real> && ...);

#define WICK_COMPARE(prefix, name, ...) \
  EXPECT_TRUE((is_same_function<Status(__VA_ARGS__), decltype(::prefix##name)>)) << #prefix #name;
#define WICK_COMPARE_TYPED(prefix, name, ...) \
  WICK_COMPARE(prefix##S, name, __VA_ARGS__) WICK_COMPARE(prefix##D, name, __VA_ARGS__)

TEST(LinalgOnTheCpu, TheFunctionsAreNvidias) {
  WICK_SOLVER_FUNCTIONS(WICK_COMPARE)
  WICK_TYPED_SOLVER_FUNCTIONS(WICK_COMPARE_TYPED)
  WICK_FFT_FUNCTIONS(WICK_COMPARE)
#if CUSOLVER_VERSION >= 11701
  WICK_NEWER_SOLVER_FUNCTIONS(WICK_COMPARE)
#endif
  EXPECT_FALSE((is_same_function<Status(Dense*, int), decltype(cusolverDnSetStream)>));
}

#define WICK_EXPECT_SAME(ours, theirs) EXPECT_EQ(static_cast<int>(ours), static_cast<int>(theirs))

TEST(LinalgOnTheCpu, TheConstantsAreNvidias) {
  WICK_EXPECT_SAME(solver_out_of_memory, CUSOLVER_STATUS_ALLOC_FAILED);
  WICK_EXPECT_SAME(blas_out_of_memory, CUBLAS_STATUS_ALLOC_FAILED);
  WICK_EXPECT_SAME(fft_out_of_memory, CUFFT_ALLOC_FAILED);
  WICK_EXPECT_SAME(Type::real32, CUDA_R_32F);
  WICK_EXPECT_SAME(Type::real64, CUDA_R_64F);
  WICK_EXPECT_SAME(Type::complex32, CUDA_C_32F);
  WICK_EXPECT_SAME(Type::complex64, CUDA_C_64F);
  WICK_EXPECT_SAME(Operation::plain, CUBLAS_OP_N);
  WICK_EXPECT_SAME(Operation::transposed, CUBLAS_OP_T);
  WICK_EXPECT_SAME(Fill::lower, CUBLAS_FILL_MODE_LOWER);
  WICK_EXPECT_SAME(Fill::upper, CUBLAS_FILL_MODE_UPPER);
  WICK_EXPECT_SAME(Diagonal::stored, CUBLAS_DIAG_NON_UNIT);
  WICK_EXPECT_SAME(Diagonal::unit, CUBLAS_DIAG_UNIT);
  WICK_EXPECT_SAME(Side::left, CUBLAS_SIDE_LEFT);
  WICK_EXPECT_SAME(Job::values, CUSOLVER_EIG_MODE_NOVECTOR);
  WICK_EXPECT_SAME(Job::vectors, CUSOLVER_EIG_MODE_VECTOR);
  WICK_EXPECT_SAME(Direction::forward, CUFFT_FORWARD);
  WICK_EXPECT_SAME(Direction::inverse, CUFFT_INVERSE);
  // The search for the libraries counts on this.
  WICK_EXPECT_SAME(CUSOLVER_VER_MAJOR, CUBLAS_VER_MAJOR - 1);
  WICK_EXPECT_SAME(CUFFT_VER_MAJOR, CUBLAS_VER_MAJOR - 1);
}

}  // namespace
}  // namespace wick::linalg::vendor
#else
TEST(LinalgOnTheCpu, TheFunctionsAreNvidias) { GTEST_SKIP() << "needs the headers of cuSOLVER and cuFFT"; }
#endif
