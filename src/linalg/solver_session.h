#pragma once

// One use of cuSOLVER, or of the cuBLAS that it depends on: their functions, their handles and their workspaces.

#include <memory>
#include <vector>

#include "src/linalg/gpu_work.h"
#include "src/linalg/vendor_api.h"

namespace wick::linalg::vendor {

/// The functions for one dtype.
struct SolverApi {
  /// Throws if the library is missing.
  explicit SolverApi(DType dtype);

#define WICK_FUNCTION(prefix, name, ...) Status (*name)(__VA_ARGS__);
  WICK_SOLVER_FUNCTIONS(WICK_FUNCTION)
  WICK_TYPED_SOLVER_FUNCTIONS(WICK_FUNCTION)
  WICK_NEWER_SOLVER_FUNCTIONS(WICK_FUNCTION)  // These are null if the library is too old.
#undef WICK_FUNCTION
};

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
  int elements = 0;  ///< For a routine that counts in those.
  std::vector<std::byte> on_host = {};
};

/// Borrows a set of handles for its GPU. So there are only as many sets as threads that have used them at one time.
class SolverSession {
 public:
  /// Calls a routine for `count` matrices, starting at `first`.
  using Routine = detail::FunctionRef<Status(int64_t first, int count)>;

  SolverSession(const GpuWork& work, VendorLaunch& launch, DType dtype);

  const SolverApi& api() const { return *api_; }
  Dense* dense() const;
  Params* params() const;
  Blas* blas() const;
  /// The settings of Jacobi's method, for this dtype.
  Jacobi* jacobi() const;
  Type type() const { return dtype_ == float64 ? Type::real64 : Type::real32; }
  /// The number 1 on the host.
  const void* one() const;

  /// Calls one of cuSOLVER's functions that queue nothing.
  void ask(detail::FunctionRef<Status()> question) const;
  /// As much as a routine's `bufferSize` function asks for, in the two forms that those have.
  Workspace workspace(detail::FunctionRef<Status(size_t* bytes, size_t* host_bytes)> size) const;
  Workspace workspace(detail::FunctionRef<Status(int* elements)> size) const;
  /// For a routine whose `info` can only repeat what its status says.
  int* unread_info() const { return static_cast<int*>(launch_.scratch(sizeof(int))); }

  // These run a routine over the whole batch, giving it at most `step` matrices at a time. The library loads a
  // routine's kernels at its first use, which its `name` serves to recognise.

  void run_solver(const char* name, int64_t step, Routine routine) const;
  /// For a routine that looks at its progress from the host.
  void run_iterations(const char* name, int64_t step, Routine routine) const;
  void run_blas(const char* name, int64_t step, Routine routine) const;

 private:
  struct Handles;
  struct Pool;

  void start();
  void check(bool is_blas, Status status) const;
  void run(const char* name, const char* waits_for, VendorLaunch::Calls calls) const;
  void run_steps(bool is_blas, int64_t step, Routine routine) const;

  int64_t count_;
  VendorLaunch& launch_;
  DType dtype_;
  const SolverApi* api_ = nullptr;
  std::unique_ptr<Handles, void (*)(Handles*)> handles_;
};

}  // namespace wick::linalg::vendor
