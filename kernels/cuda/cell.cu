// The recurrent cells of kernels/cell.h.

#include "kernels/cell.h"
#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <class T>
struct OneLane {
  using Element = T;
  using Value = T;

  WICK_HD T load(const T* from) const { return *from; }
  WICK_HD void store(T* to, T value) const { *to = value; }
};

/// A thread takes one hidden unit of one sequence. A step is small, so many threads hide more latency than wide loads.
template <class T>
struct RecurrentCell {
  using Arguments = CellStep;
  static constexpr const char* name = "recurrent cell";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& step) {
    const auto i = static_cast<int64_t>(global_thread());
    if (i < step.batch * step.hidden) Cell<OneLane<T>>::run(step, i / step.hidden, i % step.hidden, {});
  }
};

}  // namespace

const Kernel& cell_kernel(DType dtype) {
  return dtype == float64 ? kernel<RecurrentCell<double>>() : kernel<RecurrentCell<float>>();
}

}  // namespace wick::kernels::WICK_TARGET
