// Conversions between dtypes.

#include "kernels/cuda/elementwise.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// The elementwise kernels convert whatever a formula gives.
struct Cast {
  static constexpr const char* name = "cast";
  template <class T>
  WICK_DEVICE static T value(T x) {
    return x;
  }
};

template <class To>
const Kernel* cast_to(DType from, Variant variant) {
  return with_element(from, [variant]<class From>() {
    if constexpr (std::is_same_v<To, NonBoolean<From>>) {
      return &copy_kernel(sizeof(To), variant);
    } else {
      return &elementwise_kernel<Cast, To, NonBoolean<From>>(variant);
    }
  });
}

}  // namespace

const Kernel& cast_kernel(DType to, DType from, Variant variant) {
  return *with_element(to, [from, variant]<class To>() { return cast_to<To>(from, variant); });
}

}  // namespace wick::kernels::WICK_TARGET
