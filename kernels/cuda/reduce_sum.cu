// Sums, means and products.

#include "kernels/cuda/reduce.cuh"
#include "kernels/maths.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A batch is short enough for a plain sum. The batches go into a long one, which never stalls.
template <class T>
struct Sum : ReducerBase {
  static constexpr const char* name = "sum";
  using Batch = std::conditional_t<is_float<T>, Compute<T>, std::conditional_t<sizeof(T) == 1, uint32_t, uint64_t>>;
  using Result = LongSum<T>;

  WICK_DEVICE static void take(const ReduceArguments& args, Batch& batch, T element, uint32_t /*slot*/) {
    if constexpr (std::is_same_v<Batch, float>) {
      batch = multiply_add(widen(element), args.scale, batch);
    } else {
      batch += static_cast<Batch>(element);
    }
  }
  template <class PositionOf>
  WICK_DEVICE static Result finish(Batch batch, PositionOf) {
    return long_sum_of(batch);
  }
  WICK_DEVICE static Result nothing() { return {}; }
  WICK_DEVICE static Result merge(Result a, Result b) { return a + b; }

  WICK_DEVICE static void write(const ReduceArguments& args, uint64_t offset, Result sum) {
    if constexpr (is_float<T>) {
      const Batch quotient = args.divisor.divide(sum);
      if (is_half<T> && args.float32_out) {
        static_cast<Batch*>(args.out)[offset] = quotient;
      } else {
        static_cast<T*>(args.out)[offset] = convert<T>(quotient);
      }
    } else {
      static_cast<uint64_t*>(args.out)[offset] = sum;
    }
  }
};

/// A float with an exponent of its own, so that a partial product may leave the range of a float and come back.
struct ScaledFloat {
  float fraction;
  int32_t exponent;

  WICK_DEVICE ScaledFloat operator*(ScaledFloat other) const {
    constexpr int32_t limit = 1 << 29;  // No sum of two exponents overflows.
    int gained = 0;
    const float product = ::frexpf(fraction * other.fraction, &gained);
    const int32_t sum = exponent + other.exponent + gained;
    return {product, sum < -limit ? -limit : lesser(sum, limit)};
  }
};

template <class T>
struct Product : ReducerBase {
  static constexpr const char* name = "product";
  static constexpr bool is_scaled = std::is_same_v<T, float>;
  using Batch = std::conditional_t<is_float<T>, T, uint64_t>;
  using Result = std::conditional_t<is_scaled, ScaledFloat, Batch>;

  WICK_DEVICE static void take(const ReduceArguments&, Batch& batch, T element, uint32_t slot) {
    batch = slot == 0 ? element : batch * element;
  }
  WICK_DEVICE static Result result_of(Batch batch) {
    if constexpr (is_scaled) {
      int exponent = 0;
      const float fraction = ::frexpf(batch, &exponent);
      return {fraction, exponent};
    } else {
      return batch;
    }
  }
  template <class PositionOf>
  WICK_DEVICE static Result finish(Batch batch, PositionOf) {
    return result_of(batch);
  }
  WICK_DEVICE static Result nothing() { return result_of(1); }
  WICK_DEVICE static Result merge(Result a, Result b) { return a * b; }

  WICK_DEVICE static void write(const ReduceArguments& args, uint64_t offset, Result product) {
    if constexpr (is_scaled) {
      static_cast<float*>(args.out)[offset] = ::ldexpf(product.fraction, product.exponent);
    } else {
      static_cast<Batch*>(args.out)[offset] = product;
    }
  }
};

}  // namespace

const Kernel& sum_kernel(DType dtype, ReduceVariant variant) { return reduce_kernel<Sum>(dtype, variant); }

const Kernel& product_kernel(DType dtype, ReduceVariant variant) {
  if (dtype == float32) return reduce_kernel<Product, float>(variant);
  return dtype == float64 ? reduce_kernel<Product, double>(variant) : reduce_kernel<Product, int64_t>(variant);
}

}  // namespace wick::kernels::WICK_TARGET
