// Fourier transforms on cuFFT. A plan takes milliseconds to make, so the latest are kept. Their workspaces are not:
// each transform takes its own from wick's allocator.

#include <algorithm>
#include <list>
#include <map>
#include <mutex>

#include "src/linalg/gpu_work.h"
#include "src/linalg/solver.h"

namespace wick::linalg::vendor {
namespace {

/// Throws if the library is missing, or lacks one of the functions.
struct FftApi {
#define WICK_FUNCTION(prefix, name, ...) \
  Status (*name)(__VA_ARGS__) =          \
      reinterpret_cast<Status (*)(__VA_ARGS__)>(detail::vendor_function(detail::Vendor::cufft, #prefix #name));
  WICK_FFT_FUNCTIONS(WICK_FUNCTION)
#undef WICK_FUNCTION
};

const FftApi& fft_api() {
  static const FftApi functions;
  return functions;
}

void check_fft(VendorLaunch& launch, Status status) { check_status(launch, "cuFFT", status, fft_out_of_memory); }

struct FftProblem {
  Type in, out, computed;
  long long length, count;

  bool operator==(const FftProblem&) const = default;
};

struct FftPlan {
  FftProblem problem;
  int handle = 0;
  size_t workspace_bytes = 0;
  bool has_run = false;
};

/// A plan that one thread has taken out of its GPU's cache, or made. It goes back in as the latest.
class BorrowedPlan {
 public:
  BorrowedPlan(VendorLaunch& launch, Device device, const FftProblem& problem) : cache_(Cache::of(device)) {
    std::unique_lock lock(cache_.mutex);
    const auto found = std::ranges::find(cache_.plans, problem, &FftPlan::problem);
    if (found != cache_.plans.end()) held_.splice(held_.end(), cache_.plans, found);
    lock.unlock();
    if (held_.empty()) launch.prepare("cuFFT to make a plan", [&] { make(launch, problem); });
  }
  ~BorrowedPlan() {
    const std::lock_guard lock(cache_.mutex);
    cache_.plans.splice(cache_.plans.begin(), held_);
  }
  BorrowedPlan(const BorrowedPlan&) = delete;
  BorrowedPlan& operator=(const BorrowedPlan&) = delete;

  FftPlan* operator->() { return &held_.front(); }

 private:
  struct Cache {
    static constexpr size_t capacity = 64;

    /// It is never destroyed, since the driver may be gone by the program's exit.
    static Cache& of(Device device) {
      static auto& all = *new std::pair<std::mutex, std::map<int, Cache>>;
      const std::lock_guard lock(all.first);
      return all.second[device.index()];
    }

    std::mutex mutex;
    std::list<FftPlan> plans;  ///< The latest first.
  };

  /// Destroys all but the latest `kept`. The driver waits for their kernels before it frees their tables.
  void evict(size_t kept) {
    std::list<FftPlan> old;
    std::unique_lock lock(cache_.mutex);
    while (cache_.plans.size() > kept) old.splice(old.end(), cache_.plans, std::prev(cache_.plans.end()));
    lock.unlock();
    for (const FftPlan& plan : old) fft_api().Destroy(plan.handle);
  }

  void make(VendorLaunch& launch, FftProblem problem) {
    const FftApi& api = fft_api();
    evict(Cache::capacity - 1);
    std::list<FftPlan> made{FftPlan{problem}};
    FftPlan& plan = made.front();
    check_fft(launch, api.Create(&plan.handle));
    Status status = api.SetAutoAllocation(plan.handle, 0);
    // With no layouts given, the signals are dense and the strides are ignored.
    if (status == 0) {
      status = api.XtMakePlanMany(plan.handle, /*rank=*/1, &problem.length, nullptr, 1, 1, problem.in, nullptr, 1, 1,
                                  problem.out, problem.count, &plan.workspace_bytes, problem.computed);
    }
    if (status != 0) api.Destroy(plan.handle);
    if (status == fft_out_of_memory) evict(0);
    check_fft(launch, status);
    held_.swap(made);
  }

  Cache& cache_;
  std::list<FftPlan> held_;
};

void execute(VendorLaunch& launch, Device device, const FftProblem& problem, void* in, void* out, Direction direction) {
  BorrowedPlan plan(launch, device, problem);
  void* const workspace = plan->workspace_bytes > 0 ? launch.scratch(plan->workspace_bytes) : nullptr;
  const auto calls = [&](void* stream) {
    check_fft(launch, fft_api().SetStream(plan->handle, stream));
    if (workspace != nullptr) check_fft(launch, fft_api().SetWorkArea(plan->handle, workspace));
    check_fft(launch, fft_api().XtExec(plan->handle, in, out, direction));
  };
  plan->has_run ? launch.run(calls) : launch.run_first_time("cuFFT to load a plan's kernels", calls);
  plan->has_run = true;
}

}  // namespace
}  // namespace wick::linalg::vendor

namespace wick::linalg {

void transform_on_gpu(const Transform& problem) {
  using vendor::Type;
  const bool is_wide = problem.in.dtype() == float64;
  const Type real = is_wide ? Type::real64 : Type::real32, complex = is_wide ? Type::complex64 : Type::complex32;
  const bool takes_real = problem.kind == Fourier::real_to_complex,
             gives_real = problem.kind == Fourier::complex_to_real;
  const bool is_inverse = gives_real || problem.kind == Fourier::inverse;

  // Even real signals must start where a complex value could.
  const auto address = reinterpret_cast<uintptr_t>(detail::memory_of(problem.in, detail::Access::read).data);
  const Tensor in = address % (2 * element_size(problem.in.dtype())) == 0 ? problem.in : problem.in.clone();
  // cuFFT has further limits past 2^31 elements. An even number of rows keeps the next ones aligned.
  const int64_t step = (int64_t{1} << 28) / problem.n * 2;
  for (int64_t first = 0; first < problem.rows; first += step) {
    GpuWork work(in.device(), problem.rows);
    const Arrays from = gives_real ? work.writes(in) : work.reads(in), to = work.writes(problem.out);
    const vendor::FftProblem part{takes_real ? real : complex, gives_real ? real : complex, complex, problem.n,
                                  std::min(step, problem.rows - first)};
    work.launch([&](VendorLaunch& launch) {
      vendor::execute(launch, in.device(), part, from[first], to[first],
                      is_inverse ? vendor::Direction::inverse : vendor::Direction::forward);
    });
  }
}

}  // namespace wick::linalg
