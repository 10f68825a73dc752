// Sums, means and products.

#include "kernels/cuda/reduce.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// Running sums of floats are doubles, so they never stall; a batch is not, since many GPUs are slow at doubles.
/// Integers are added unsigned, and so wrap.
template <class T>
struct Sum : ReducerBase {
  static constexpr const char* name = "sum";
  using Batch = std::conditional_t<is_float<T>, Compute<T>, std::conditional_t<sizeof(T) == 1, uint32_t, uint64_t>>;
  using Result = std::conditional_t<is_float<T>, double, uint64_t>;

  WICK_DEVICE static void take(const ReduceArguments&, Batch& batch, T element, uint32_t /*slot*/) {
    batch += static_cast<Batch>(widen(element));
  }
  template <class PositionOf>
  WICK_DEVICE static Result finish(Batch batch, PositionOf) {
    return batch;
  }
  WICK_DEVICE static Result nothing() { return 0; }
  WICK_DEVICE static Result merge(Result a, Result b) { return a + b; }

  WICK_DEVICE static void write(const ReduceArguments& args, uint64_t offset, Result sum) {
    if constexpr (is_float<T>) {
      static_cast<T*>(args.out)[offset] = convert<T>(args.divisor == 1 ? sum : sum / args.divisor);
    } else {
      static_cast<uint64_t*>(args.out)[offset] = sum;
    }
  }
};

template <class T>
struct Product : Sum<T> {
  static constexpr const char* name = "product";
  using typename Sum<T>::Batch;
  using typename Sum<T>::Result;

  WICK_DEVICE static void take(const ReduceArguments&, Batch& batch, T element, uint32_t slot) {
    batch = slot == 0 ? element : batch * element;
  }
  WICK_DEVICE static Result nothing() { return 1; }
  WICK_DEVICE static Result merge(Result a, Result b) { return a * b; }
};

}  // namespace

const Kernel& sum_kernel(DType dtype, ReduceVariant variant) { return reduce_kernel<Sum>(dtype, variant); }

const Kernel& product_kernel(DType dtype, ReduceVariant variant) {
  if (dtype == float32) return reduce_kernel<Product, float>(variant);
  return dtype == float64 ? reduce_kernel<Product, double>(variant) : reduce_kernel<Product, int64_t>(variant);
}

}  // namespace wick::kernels::WICK_TARGET
