// Cross-entropy from logits, in one launch each way.

#include "kernels/cuda/row.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

// For the arrays that have the loss's dtype.
template <class T>
WICK_DEVICE Compute<T> get(const CrossEntropyArguments& args, const void* array, uint64_t i) {
  return is_half<T> && args.float32_loss ? static_cast<const float*>(array)[i] : widen(static_cast<const T*>(array)[i]);
}

template <class T>
WICK_DEVICE void put_loss(const CrossEntropyArguments& args, uint64_t i, Compute<T> loss) {
  if (is_half<T> && args.float32_loss) {
    static_cast<float*>(args.out)[i] = static_cast<float>(loss);
  } else {
    static_cast<T*>(args.out)[i] = convert<T>(loss);
  }
}

/// A thread's row and its label.
template <class T, Variant variant>
struct Example {
  uint64_t index;
  bool exists;
  uint64_t start;
  int64_t label;
  Row<T, variant> row;

  WICK_DEVICE explicit Example(const CrossEntropyArguments& args)
      : index(own_job(args.lanes)),
        exists(index < args.rows),
        start(exists ? index * args.classes : 0),
        label(exists ? args.labels[index] : args.ignore_index),
        row({{static_cast<const T*>(args.logits) + start}}, exists ? args.classes : 0, 1, args.lanes) {}

  WICK_DEVICE bool counts(const CrossEntropyArguments& args) const {
    return label != args.ignore_index && label >= 0 && label < args.classes;
  }
  WICK_DEVICE Compute<T> weight(const CrossEntropyArguments& args) const {
    return args.weight != nullptr ? get<T>(args, args.weight, label) : 1;
  }
};

template <class T, Variant variant>
struct CrossEntropy {
  using Arguments = CrossEntropyArguments;
  static constexpr const char* name = "cross_entropy";
  static constexpr int max_threads = row_block_limit;

  WICK_DEVICE static void run(const Arguments& args) {
    Example<T, variant> example(args);
    const auto all = example.row.exponentials();
    const auto largest = all.largest, log_sum = log(all.sum);
    auto* saved = static_cast<Compute<T>*>(args.saved);

    using Totals = LossTotals<T>;
    Totals totals{};
    if (example.exists && args.lanes.lane_of(thread_index()) == 0) {
      saved[example.index] = largest;
      saved[args.rows + 1 + example.index] = log_sum;
      if (example.counts(args)) {
        const auto chosen = widen(static_cast<const T*>(args.logits)[example.start + example.label]);
        const auto weight = example.weight(args);
        if (weight != 0) totals = {long_sum_of(weight * (largest - chosen + log_sum)), long_sum_of(weight)};
      } else if (example.label != args.ignore_index) {
        report_bad_index(args.fault, args.op, example.label, args.classes);
      }
      if (!args.reduce) put_loss<T>(args, example.index, static_cast<Compute<T>>(totals.loss));
    }
    if (!args.reduce) {
      if (global_thread() == 0) saved[args.rows] = 1;
      return;
    }

    const auto add = [](Totals a, Totals b) { return Totals{a.loss + b.loss, a.weight + b.weight}; };
    if (!combine_grid<max_threads>(totals, static_cast<Totals*>(args.partials), args.counter, add)) return;
    const double divisor = args.mean ? static_cast<double>(totals.weight) : 1;
    saved[args.rows] = static_cast<Compute<T>>(divisor);
    put_loss<T>(args, 0, static_cast<Compute<T>>(static_cast<double>(totals.loss) / divisor));
  }
};

template <class T, Variant variant>
struct CrossEntropyBackward {
  using Arguments = CrossEntropyArguments;
  static constexpr const char* name = "cross_entropy_backward";
  static constexpr int max_threads = row_block_limit;

  WICK_DEVICE static void run(const Arguments& args) {
    Example<T, variant> example(args);
    if (!example.exists) return;
    const auto* saved = static_cast<const Compute<T>*>(args.saved);
    const auto largest = saved[example.index], log_sum = saved[args.rows + 1 + example.index];
    const Compute<T> incoming = get<T>(args, args.gradient, args.reduce ? 0 : example.index);
    const Compute<T> weight = example.counts(args) ? example.weight(args) : 0;
    const auto scale = incoming / saved[args.rows] * weight;
    const bool counts = weight != 0 && incoming != 0;
    example.row.write(static_cast<T*>(args.out) + example.start, [&](auto x, uint64_t position) {
      const auto probability = exp_for<T>(x.at[0] - largest - log_sum);
      return counts ? scale * (position == static_cast<uint64_t>(example.label) ? probability - 1 : probability) : 0;
    });
  }
};

}  // namespace

const Kernel& cross_entropy_kernel(DType dtype, Variant variant) { return row_kernel<CrossEntropy>(dtype, variant); }
const Kernel& cross_entropy_backward_kernel(DType dtype, Variant variant) {
  return row_kernel<CrossEntropyBackward>(dtype, variant);
}

}  // namespace wick::kernels::WICK_TARGET
