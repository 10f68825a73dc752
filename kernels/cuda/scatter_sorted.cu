// Scattering by indices that have been sorted, so that equal ones form runs. Each place is written once, by one thread,
// and nothing depends on timing. Neighbouring threads take neighbouring lines.

#include "kernels/cuda/sort.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// Reports a bad index.
WICK_DEVICE bool is_in_range(const SortedScatterArguments& args, int64_t index) {
  if (index >= 0 && index < args.size) return true;
  report_bad_index(args.fault, args.op, index, args.size);
  return false;
}

/// A thread sums the runs in one chunk of a line. The first and the last may go on in other chunks, so it leaves those
/// to the next level.
template <class T>
struct AddRuns {
  using Arguments = SortedScatterArguments;
  static constexpr const char* name = "scatter_add";
  static constexpr int max_threads = block_size;
  static constexpr int batch = 4;
  using Sum = Compute<T>;

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() >= args.jobs) return;
    const uint64_t lines = args.lines.value, chunk = args.lines.divide(global_thread());
    const uint64_t line = global_thread() - chunk * lines, end = lesser(args.length, (chunk + 1) * run_chunk);
    const auto offsets = args.walk.at(line);
    const bool is_first_level = args.given.keys == nullptr, is_last_level = args.left.keys == nullptr;
    const auto key_at = [&](uint64_t i) {
      return is_first_level ? args.keys[offsets.of[2] + i] : args.given.keys[i * lines + line];
    };
    const auto term_at = [&](uint64_t i) -> Sum {
      if (!is_first_level) return static_cast<const Sum*>(args.given.sums)[i * lines + line];
      return widen(static_cast<const T*>(args.in)[offsets.of[0] + args.order[offsets.of[2] + i] * args.in_stride]);
    };
    const auto leave = [&](uint64_t which, int64_t key, Sum sum) {
      args.left.keys[(2 * chunk + which) * lines + line] = key;
      static_cast<Sum*>(args.left.sums)[(2 * chunk + which) * lines + line] = sum;
    };

    T* out = static_cast<T*>(args.out) + offsets.of[1];
    const Sum none = args.multiplies ? 1 : 0;
    const auto merge = [&](Sum a, Sum b) -> Sum { return args.multiplies ? a * b : a + b; };
    Sum sum = none;
    bool is_first_run = true;
    WICK_NO_UNROLL
    for (uint64_t first = chunk * run_chunk; first < end; first += batch) {
      int64_t keys[batch + 1];
      Sum terms[batch];
      T olds[batch];
      WICK_UNROLL
      for (int i = 0; i <= batch; ++i) keys[i] = key_at(lesser(first + i, end - 1));
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        terms[i] = term_at(lesser(first + i, end - 1));
        olds[i] = (keys[i + 1] != keys[i] || is_last_level) && keys[i] >= 0 && keys[i] < args.size
                      ? out[keys[i] * args.out_stride]
                      : T{};
      }
      WICK_UNROLL
      for (int i = 0; i < batch; ++i) {
        if (first + i >= end) break;
        sum = merge(sum, terms[i]);
        const bool is_end = first + i + 1 == end;
        if (!is_end && keys[i + 1] == keys[i]) continue;
        if (!is_last_level && (is_first_run || is_end)) {
          if (is_first_run) leave(0, keys[i], sum);
          if (is_end) leave(1, keys[i], is_first_run ? none : sum);
        } else if (is_in_range(args, keys[i])) {
          out[keys[i] * args.out_stride] = convert<T>(merge(widen(olds[i]), sum));
        }
        sum = none, is_first_run = false;
      }
    }
  }
};

/// A thread takes an entry, and copies its element if it ends a run: the last one wins, as on the CPU.
struct KeepLast {
  using Arguments = SortedScatterArguments;
  static constexpr const char* name = "scatter";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() >= args.jobs) return;
    const uint64_t i = args.lines.divide(global_thread());
    const auto offsets = args.walk.at(global_thread() - i * args.lines.value);
    const int64_t* key = args.keys + offsets.of[2] + i;
    if ((i + 1 < args.length && key[1] == *key) || !is_in_range(args, *key)) return;
    const auto copy = [&, to = offsets.of[1] + *key * args.out_stride,
                       from = offsets.of[0] + args.order[offsets.of[2] + i] * args.in_stride](auto zero) {
      static_cast<decltype(zero)*>(args.out)[to] = static_cast<const decltype(zero)*>(args.in)[from];
    };
    args.item_bytes == 8 ? copy(uint64_t{}) : with_item<uint32_t>(args.item_bytes, copy);
  }
};

}  // namespace

const Kernel& add_runs_kernel(DType dtype) {
  if (dtype == uint8 || dtype == int8) return kernel<AddRuns<uint8_t>>();
  if (dtype == int16) return kernel<AddRuns<uint16_t>>();
  return *with_float(dtype, []<class T>() { return &kernel<AddRuns<T>>(); });
}

const Kernel& keep_last_kernel() { return kernel<KeepLast>(); }

}  // namespace wick::kernels::WICK_TARGET
