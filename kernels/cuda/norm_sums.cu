// The reductions behind variances and the gradients of normalisations.

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/reduce.cuh"
#include "kernels/ops.h"

namespace wick::kernels::WICK_TARGET {
namespace {

struct TwoSums : ReducerBase {
  struct Result {
    double plain;
    double products;
  };
  WICK_DEVICE static Result nothing() { return {}; }
  WICK_DEVICE static Result merge(Result a, Result b) { return {a.plain + b.plain, a.products + b.products}; }
};

/// The sums of the deviations from a result's first element, and of their squares. A batch takes them from its own
/// first element, so that an outlier at the front costs floats no accuracy.
template <class T>
struct Deviations : TwoSums {
  using Arguments = MomentsArguments;
  static constexpr const char* name = "moments";
  using Value = Compute<T>;

  struct Batch {
    Value pivot, sum, squares, count;
  };

  double pivot;

  WICK_DEVICE void start(const Arguments& args, const T* first, uint64_t /*offset*/) {
    pivot = args.spreads.centred ? widen(*first) : 0;
  }

  WICK_DEVICE static void take(const Arguments& args, Batch& batch, T element, uint32_t slot) {
    if (slot == 0 && args.spreads.centred) batch.pivot = widen(element);
    const Value deviation = widen(element) - batch.pivot;
    batch.sum += deviation;
    batch.squares += deviation * deviation;
    batch.count = static_cast<Value>(slot + 1);
  }

  template <class PositionOf>
  WICK_DEVICE Result finish(const Batch& batch, PositionOf) const {
    const double offset = batch.pivot - pivot, own = batch.sum, sum = own + batch.count * offset;
    return {sum, batch.squares + (offset == 0 ? 0 : offset * (own + sum))};
  }

  WICK_DEVICE void write(const Arguments& args, uint64_t offset, Result sums) const {
    args.spreads.write(offset, pivot, sums.plain, sums.products);
  }
};

template <class T, bool WithRelu>
struct GradientSums : TwoSums {
  using Arguments = GradientSumsArguments;
  static constexpr const char* name = "gradient_sums";
  static constexpr bool has_gradient = true;
  using Value = Compute<T>;
  using Note = Standard<Value>;

  struct Batch {
    Value plain, products;
  };

  Affine<Value> forward;  ///< With no ReLU, only its centre.

  /// The result's `Standard` is applied after the position's, and one of them changes nothing.
  WICK_DEVICE static Note of_result(const Arguments& args, uint64_t offset) {
    return args.by_position ? Note{0, 0, 1} : static_cast<const Note*>(args.saved)[args.group_size.divide(offset)];
  }
  WICK_DEVICE void start(const Arguments& args, const T* /*first*/, uint64_t offset) {
    forward = WithRelu ? static_cast<const Affine<Value>*>(args.relu_affines)[offset]
                       : Affine<Value>{of_result(args, offset).centre, 0, 0, 0};
  }
  WICK_DEVICE static Note note(const Arguments& args, uint64_t position) {
    return args.by_position ? static_cast<const Note*>(args.saved)[position] : Note{0, 0, 1};
  }

  WICK_DEVICE void take(const Arguments&, Batch& batch, T element, T gradient, const Note& note) const {
    const Value passed = WithRelu ? Relu::grad(widen(gradient), forward(widen(element))) : widen(gradient);
    batch.plain += passed;
    batch.products += passed * (note(widen(element)) - forward.centre);
  }

  template <class PositionOf>
  WICK_DEVICE static Result finish(Batch batch, PositionOf) {
    return {batch.plain, batch.products};
  }

  WICK_DEVICE static void write(const Arguments& args, uint64_t offset, Result sums) {
    const Note own = of_result(args, offset);
    args.gradient_sum.set(offset, sums.plain);
    args.product_sum.set(offset, (sums.products - own.residual * sums.plain) * own.scale);
  }
};

template <class T>
using PlainSums = GradientSums<T, false>;
template <class T>
using SumsWithRelu = GradientSums<T, true>;

}  // namespace

const Kernel& moments_kernel(DType dtype, ReduceVariant variant) {
  return *with_float(dtype, [variant]<class T>() { return &reduce_kernel<Deviations, T>(variant); });
}

const Kernel& gradient_sums_kernel(DType dtype, ReduceVariant variant, bool with_relu) {
  return *with_float(dtype, [=]<class T>() {
    return with_relu ? &reduce_kernel<SumsWithRelu, T>(variant) : &reduce_kernel<PlainSums, T>(variant);
  });
}

}  // namespace wick::kernels::WICK_TARGET
