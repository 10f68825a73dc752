#include "src/linalg/solver_session.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "src/linalg/matrices.h"

namespace wick::linalg::vendor {
namespace {

const SolverApi& solver_api(DType dtype) {
  static const SolverApi for_float32(float32), for_float64(float64);
  return dtype == float64 ? for_float64 : for_float32;
}

}  // namespace

SolverApi::SolverApi(DType dtype) {
  // Looking cuBLAS's functions up through cuSOLVER finds the very copy that cuSOLVER uses.
  std::string letter;
  bool is_optional = false;
#define WICK_FUNCTION(prefix, name, ...)   \
  name = reinterpret_cast<decltype(name)>( \
      detail::vendor_function(detail::Vendor::cusolver, (#prefix + letter + #name).c_str(), is_optional));
  WICK_SOLVER_FUNCTIONS(WICK_FUNCTION)
  letter = dtype == float64 ? "D" : "S";
  WICK_TYPED_SOLVER_FUNCTIONS(WICK_FUNCTION)
  letter = "";
  is_optional = true;
  WICK_NEWER_SOLVER_FUNCTIONS(WICK_FUNCTION)
#undef WICK_FUNCTION
}

struct SolverSession::Handles {
  int device = 0;
  Dense* dense = nullptr;
  Params* params = nullptr;
  Jacobi* jacobi = nullptr;
  Blas* blas = nullptr;  ///< It is made last.
  std::set<std::pair<std::string_view, DType>> routines_run = {};
  Handles* next_idle = nullptr;
};

/// The handles that no session has. They are never destroyed, since the driver may be gone by the program's exit.
struct SolverSession::Pool {
  std::mutex mutex;
  std::map<int, Handles*> idle;

  static Pool& get() {
    static Pool& pool = *new Pool;
    return pool;
  }

  static Handles* take(int device) {
    const std::lock_guard lock(get().mutex);
    Handles*& first = get().idle[device];
    return first != nullptr ? std::exchange(first, first->next_idle) : new Handles{.device = device};
  }

  static void give_back(Handles* handles) {
    const std::lock_guard lock(get().mutex);
    handles->next_idle = std::exchange(get().idle[handles->device], handles);
  }
};

SolverSession::SolverSession(const GpuWork& work, VendorLaunch& launch, DType dtype)
    : count_(work.count()),
      launch_(launch),
      dtype_(dtype),
      handles_(Pool::take(work.device().index()), Pool::give_back) {
  if (handles_->blas == nullptr) launch.prepare("cuSOLVER to open and start", [&] { start(); });
  api_ = &solver_api(dtype);
}

/// An earlier try may have made some of the handles.
void SolverSession::start() {
  const SolverApi& functions = solver_api(dtype_);
  const auto make = [&]<class Handle>(Handle*& handle, Status (*create)(Handle**)) {
    if (handle != nullptr) return;
    Handle* made = nullptr;
    check(std::is_same_v<Handle, Blas>, create(&made));
    handle = made;
  };
  make(handles_->dense, functions.Create);
  make(handles_->params, functions.CreateParams);
  make(handles_->jacobi, functions.CreateGesvdjInfo);
  make(handles_->blas, functions.Create_v2);
}

Dense* SolverSession::dense() const { return handles_->dense; }
Params* SolverSession::params() const { return handles_->params; }
Blas* SolverSession::blas() const { return handles_->blas; }

Jacobi* SolverSession::jacobi() const {
  check(/*is_blas=*/false, api().XgesvdjSetTolerance(handles_->jacobi, epsilon(dtype_)));
  return handles_->jacobi;
}

const void* SolverSession::one() const {
  static constexpr float narrow = 1;
  static constexpr double wide = 1;
  return dtype_ == float64 ? static_cast<const void*>(&wide) : &narrow;
}

void SolverSession::check(bool is_blas, Status status) const {
  check_status(launch_, is_blas ? "cuBLAS" : "cuSOLVER", status, is_blas ? blas_out_of_memory : solver_out_of_memory);
}

void SolverSession::ask(detail::FunctionRef<Status()> question) const {
  launch_.ask([&] { check(/*is_blas=*/false, question()); });
}

Workspace SolverSession::workspace(detail::FunctionRef<Status(size_t*, size_t*)> size) const {
  size_t bytes = 0, host_bytes = 0;
  ask([&] { return size(&bytes, &host_bytes); });
  return {.data = launch_.scratch(std::max<size_t>(bytes, 1)),
          .bytes = bytes,
          .on_host = std::vector<std::byte>(host_bytes)};
}

Workspace SolverSession::workspace(detail::FunctionRef<Status(int*)> size) const {
  int elements = 0;
  ask([&] { return size(&elements); });
  if (elements < 0) refuse_call(ErrorKind::shape, "the matrix is too large for cuSOLVER, whose workspace overflows");
  return {.data = launch_.scratch(std::max(elements, 1) * element_size(dtype_)), .elements = elements};
}

void SolverSession::run(const char* name, const char* waits_for, VendorLaunch::Calls calls) const {
  if (!handles_->routines_run.contains({name, dtype_})) {
    launch_.run_first_time("cuSOLVER to load a routine and start it", calls);
    handles_->routines_run.emplace(name, dtype_);
  } else if (waits_for != nullptr) {
    launch_.run_and_wait(waits_for, calls);
  } else {
    launch_.run(calls);
  }
}

void SolverSession::run_steps(bool is_blas, int64_t step, Routine routine) const {
  for (int64_t first = 0; first < count_; first += step) {
    check(is_blas, routine(first, static_cast<int>(std::min(step, count_ - first))));
  }
}

void SolverSession::run_solver(const char* name, int64_t step, Routine routine) const {
  run(name, nullptr, [&](void* stream) {
    check(/*is_blas=*/false, api().SetStream(dense(), stream));
    run_steps(/*is_blas=*/false, step, routine);
  });
}

void SolverSession::run_iterations(const char* name, int64_t step, Routine routine) const {
  run(name, "cuSOLVER to converge", [&](void* stream) {
    check(/*is_blas=*/false, api().SetStream(dense(), stream));
    run_steps(/*is_blas=*/false, step, routine);
  });
}

void SolverSession::run_blas(const char* name, int64_t step, Routine routine) const {
  constexpr size_t bytes = size_t{32} << 20;  // What NVIDIA advises for the newest cards.
  void* const memory = launch_.scratch(bytes);
  run(name, nullptr, [&](void* stream) {
    check(/*is_blas=*/true, api().SetStream_v2(blas(), stream));
    // A new stream makes cuBLAS forget its workspace.
    check(/*is_blas=*/true, api().SetWorkspace_v2(blas(), memory, bytes));
    run_steps(/*is_blas=*/true, step, routine);
  });
}

}  // namespace wick::linalg::vendor
