// Layer norm and RMS norm, and the gradient of their input.

#include "kernels/cuda/norm.cuh"
#include "kernels/cuda/row.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A weight or bias beside rows of `T`.
template <class T>
struct Parameter {
  using Value = Compute<T>;
  const Numbers& numbers;
  Value if_absent;

  template <int Width>
  WICK_DEVICE Pack<Value, Width> at(uint64_t first) const {
    Pack<Value, Width> values;
    if (numbers.data == nullptr) {
      WICK_UNROLL
      for (Value& value : values.at) value = if_absent;
    } else if (is_half<T> && numbers.dtype != DType::float32) {
      const auto narrow = load<Width>(static_cast<const T*>(numbers.data) + first);
      WICK_UNROLL
      for (int j = 0; j < Width; ++j) values.at[j] = widen(narrow.at[j]);
    } else {
      values = load<Width>(static_cast<const Value*>(numbers.data) + first);
    }
    return values;
  }
};

template <class T, Variant variant>
struct RowNorm {
  using Arguments = RowNormArguments;
  static constexpr const char* name = "row_norm";
  static constexpr int max_threads = row_block_limit;
  using Value = Compute<T>;

  /// Between two tokens, a model's other weights push these out of the cache.
  WICK_DEVICE static void prepare(const Arguments& args) {
    const uint32_t first = thread_index() * width_of(variant, sizeof(T));
    if (block_x() != 0 || first >= args.length) return;
    if (args.weight.data != nullptr) prefetch(static_cast<const T*>(args.weight.data) + first);
    if (args.bias.data != nullptr) prefetch(static_cast<const T*>(args.bias.data) + first);
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = own_job(args.lanes), start = job * args.length;
    const bool exists = job < args.rows;
    Row<T, variant, 1, false> row({{static_cast<const T*>(args.in) + start}}, exists ? args.length : 0, 1, args.lanes);
    const auto share = static_cast<Value>(args.reciprocal_length);

    const Value centre = args.centred ? row.sum([](auto x) { return x.at[0]; }) * share : 0;
    const auto sums = row.template sums<2>([&](auto x) {
      const Value deviation = x.at[0] - centre;
      return Pack<Value, 2>{{deviation, deviation * deviation}};
    });
    const auto standard = Standard<Value>::of(centre, args.centred ? sums.at[0] * share : 0, sums.at[1] * share,
                                              static_cast<Value>(args.eps));
    if (exists && args.saved != nullptr && args.lanes.lane_of(thread_index()) == 0) {
      static_cast<Standard<Value>*>(args.saved)[job] = standard;
    }
    row.write(
        static_cast<T*>(args.out) + start,
        [&](auto x, uint64_t, Value weight, Value bias) { return standard(x.at[0]) * weight + bias; },
        Parameter<T>{args.weight, 1}, Parameter<T>{args.bias, 0});
  }
};

template <class T, Variant variant>
struct RowNormBackward {
  using Arguments = RowNormArguments;
  static constexpr const char* name = "row_norm_backward";
  static constexpr int max_threads = row_block_limit;
  static constexpr int input = 0, gradient = 1;
  using Value = Compute<T>;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = own_job(args.lanes), start = job * args.length;
    const bool exists = job < args.rows;
    Row<T, variant, 2, false> row(
        {{static_cast<const T*>(args.in) + start, static_cast<const T*>(args.gradient) + start}},
        exists ? args.length : 0, 1, args.lanes);
    const auto standard = static_cast<const Standard<Value>*>(args.saved)[exists ? job : 0];
    const Parameter<T> weights{args.weight, 1};

    const auto sums = row.template sums<2>(
        [&](auto x, Value weight) {
          const Value weighted = x.at[gradient] * weight;
          return Pack<Value, 2>{{weighted, weighted * standard(x.at[input])}};
        },
        weights);
    const auto share = static_cast<Value>(args.reciprocal_length);
    const Value shift = args.centred ? sums.at[0] * share : 0, slope = sums.at[1] * share;
    row.write(
        static_cast<T*>(args.out) + start,
        [&](auto x, uint64_t, Value weight) {
          return (x.at[gradient] * weight - shift - standard(x.at[input]) * slope) * standard.scale;
        },
        weights);
  }
};

}  // namespace

const Kernel& row_norm_kernel(DType dtype, Variant variant) { return row_kernel<RowNorm>(dtype, variant); }
const Kernel& row_norm_backward_kernel(DType dtype, Variant variant) {
  return row_kernel<RowNormBackward>(dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
