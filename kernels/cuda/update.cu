// Optimizer steps over many parameters at once.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/update.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// A block finds its parameter among the slots, and each thread takes one vector of it.
template <class T, template <class> class Rule, int Slots>
struct Update {
  using Value = Compute<T>;
  using Arguments = UpdateArguments<Rule<Value>, Slots>;
  static constexpr int moments = std::is_same_v<Rule<Value>, AdamWRule<Value>> ? 2 : 1;
  static constexpr const char* name = moments == 2 ? "adamw" : "sgd";
  static constexpr int max_threads = block_size;
  static constexpr int width = width_of(Variant::vector, sizeof(T));
  static constexpr int arrays = 2 + moments, gradient = 1;

  template <int Width>
  WICK_DEVICE static void step(const Rule<Value>& rule, T* const (&data)[arrays], uint32_t first) {
    Pack<T, Width> packs[arrays] = {};
    WICK_UNROLL
    for (int array = 0; array < arrays; ++array) {
      if (data[array] != nullptr) packs[array] = load<Width>(data[array] + first);
    }
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) {
      Value values[arrays];
      WICK_UNROLL
      for (int array = 0; array < arrays; ++array) values[array] = widen(packs[array].at[i]);
      if constexpr (moments == 2) {
        rule.apply(values[0], values[gradient], values[2], values[3]);
      } else {
        rule.apply(values[0], values[gradient], values[2]);
      }
      WICK_UNROLL
      for (int array = 0; array < arrays; ++array) packs[array].at[i] = convert<T>(values[array]);
    }
    WICK_UNROLL
    for (int array = 0; array < arrays; ++array) {
      if (array != gradient && data[array] != nullptr) store(data[array] + first, packs[array]);
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    int slot = 0;
    for (int end = args.used; end - slot > 1;) {
      const int middle = (slot + end) / 2;
      if (args.slots[middle].first_block <= block_x())
        slot = middle;
      else
        end = middle;
    }
    T* data[arrays];
    bool aligned = true;
    WICK_UNROLL
    for (int array = 0; array < arrays; ++array) {
      data[array] = static_cast<T*>(args.slots[slot].data[array]);
      aligned &= is_aligned(data[array], vector_bytes);
    }
    const uint32_t count = args.slots[slot].count;
    const uint32_t first = ((block_x() - args.slots[slot].first_block) * block_size + thread_index()) * width;
    if (aligned && first + width <= count) return step<width>(args.rule, data, first);
    WICK_NO_UNROLL
    for (uint32_t i = first; i < lesser(first + width, count); ++i) step<1>(args.rule, data, i);
  }
};

template <int Slots>
const Kernel* update_with(UpdateRule rule, DType dtype) {
  return with_float(dtype, [rule]<class T>() {
    return rule == UpdateRule::sgd ? &kernel<Update<T, SgdRule, Slots>>() : &kernel<Update<T, AdamWRule, Slots>>();
  });
}

}  // namespace

const Kernel& update_kernel(UpdateRule rule, DType dtype, int slots) {
  return *(slots == few_update_slots ? update_with<few_update_slots>(rule, dtype)
                                     : update_with<many_update_slots>(rule, dtype));
}

}  // namespace wick::kernels::WICK_TARGET
