// The recurrent cells of kernels/cell.h, along one row.

#include "kernels/cell.h"

#include "kernels/cpu/eigen_maths.h"

namespace wick::kernels::simd {
namespace {

template <class T>
struct FirstLanes {
  using Element = T;
  using Value = Vector<T>;

  Value load(const T* from) const { return Value::load(from, count); }
  void store(T* to, Value value) const { value.store(to, count); }

  int64_t count;
};

template <class T>
void run_row(const CellStep& step, int64_t row) {
  for (int64_t first = 0; first < step.hidden; first += Vector<T>::lanes) {
    Cell<FirstLanes<T>>::run(step, row, first, {std::min<int64_t>(Vector<T>::lanes, step.hidden - first)});
  }
}

}  // namespace

constinit const ByDType<CellKernel> cell_kernels = by_type<float, double>([]<class T>() { return &run_row<T>; });

}  // namespace wick::kernels::simd
