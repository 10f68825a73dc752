// Optimizer steps, norms and scaling over many tensors at once.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/long_sum.h"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/update.h"
#include "kernels/update.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// The slot that this block works on.
template <class List>
WICK_DEVICE const auto& own_slot(const List& list) {
  int slot = 0;
  for (int end = list.used; end - slot > 1;) {
    const int middle = (slot + end) / 2;
    if (list.slots[middle].first_block <= block_x())
      slot = middle;
    else
      end = middle;
  }
  return list.slots[slot];
}

template <class To, int Width>
WICK_DEVICE void store_as(void* array, uint32_t first, const Pack<float, Width>& values) {
  Pack<To, Width> converted;
  WICK_UNROLL
  for (int i = 0; i < Width; ++i) converted.at[i] = convert<To>(values.at[i]);
  store(static_cast<To*>(array) + first, converted);
}

/// Each thread takes one vector of a parameter. It also finds the step's factors itself, which memory hides, since only
/// the GPU knows how many steps have been skipped.
template <class T, template <class> class Rule, int Slots>
struct Update {
  using Value = Compute<T>;
  using Arguments = UpdateArguments<Rule<Value>, Slots>;
  static constexpr int moments = Rule<Value>::moments;
  static constexpr const char* name = Rule<Value>::name;
  static constexpr int max_threads = block_size;
  static constexpr int width = width_of(Variant::vector, sizeof(T));
  static constexpr int arrays = first_moment + moments;

  template <int Width>
  WICK_DEVICE static void step(const Arguments& args, const UpdateArrays& slot, uint32_t first) {
    T* const param_address = static_cast<T*>(slot.data[0]) + first;
    Pack<T, Width> params = load<Width>(param_address);
    const Pack<T, Width> gradients = load<Width>(static_cast<T*>(slot.data[1]) + first);
    Pack<Value, Width> state[moments] = {};
    WICK_UNROLL
    for (int i = 0; i < moments; ++i) {
      if (void* data = slot.data[first_moment + i]) state[i] = load<Width>(static_cast<Value*>(data) + first);
    }
    double steps = args.step;
    if (slot.skipped != nullptr) steps -= static_cast<double>(*slot.skipped);
    const Rule<Value> rule = args.rule.at(args.lr, static_cast<Value>(steps));
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) {
      Value param = widen(params.at[i]), own_state[moments];
      WICK_UNROLL
      for (int moment = 0; moment < moments; ++moment) own_state[moment] = state[moment].at[i];
      rule.apply(param, widen(gradients.at[i]), own_state);
      WICK_UNROLL
      for (int moment = 0; moment < moments; ++moment) state[moment].at[i] = own_state[moment];
      params.at[i] = convert<T>(param);
    }
    store(param_address, params);
    WICK_UNROLL
    for (int i = 0; i < moments; ++i) {
      if (void* data = slot.data[first_moment + i]) store(static_cast<Value*>(data) + first, state[i]);
    }
    if constexpr (std::is_same_v<T, float>) {
      if (slot.copy == nullptr) return;
      if (slot.copy_is_float16) return store_as<Float16>(slot.copy, first, params);
      store_as<BFloat16>(slot.copy, first, params);
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const UpdateArrays& slot = own_slot(args);
    const uint32_t first = ((block_x() - slot.first_block) * block_size + thread_index()) * width;
    if (args.found_inf != nullptr && *args.found_inf != 0) {
      if (first == 0 && slot.is_first_piece && slot.skipped != nullptr) ++*slot.skipped;
      return;
    }
    bool aligned = is_aligned(slot.copy, vector_bytes / 2);
    WICK_UNROLL
    for (int array = 0; array < arrays; ++array) aligned &= is_aligned(slot.data[array], vector_bytes);
    if (aligned && first + width <= slot.count) return step<width>(args, slot, first);
    WICK_NO_UNROLL
    for (uint32_t i = first; i < lesser(first + width, slot.count); ++i) step<1>(args, slot, i);
  }
};

/// Calls `work.take<Width>(address)` on this thread's parts of the block's share: vectors, and then what is left over.
template <class T, class Work>
WICK_DEVICE void walk_share(const ArrayList::Slot& slot, uint32_t share, Work& work) {
  constexpr int width = width_of(Variant::vector, sizeof(T));
  const uint64_t begin = uint64_t{block_x() - slot.first_block} * share;
  T* data = static_cast<T*>(slot.data) + begin;
  const auto count = static_cast<uint32_t>(lesser<uint64_t>(slot.count - begin, share));
  const uint32_t whole = is_aligned(data, vector_bytes) ? count - count % width : 0;
  WICK_NO_UNROLL
  for (uint32_t i = thread_index() * width; i < whole; i += block_size * width) work.template take<width>(data + i);
  WICK_NO_UNROLL
  for (uint32_t i = whole + thread_index(); i < count; i += block_size) work.template take<1>(data + i);
}

template <class Work>
WICK_DEVICE void walk_share(const ArrayList& list, Work& work) {
  const ArrayList::Slot& slot = own_slot(list);
  if (slot.dtype == float32) return walk_share<float>(slot, list.share, work);
  if (slot.dtype == float16) return walk_share<Float16>(slot, list.share, work);
  if (slot.dtype == bfloat16) return walk_share<BFloat16>(slot, list.share, work);
  walk_share<double>(slot, list.share, work);
}

/// A thread adds one vector's squares in its own type, and keeps a long sum for each such type.
struct TotalNorm {
  using Arguments = TotalNormArguments;
  static constexpr const char* name = "total_norm";
  static constexpr int max_threads = block_size;

  FloatSum of_floats{};
  double sum = 0;

  template <int Width, class T>
  WICK_DEVICE void take(const T* address) {
    const Pack<T, Width> pack = load<Width>(address);
    Compute<T> squares = 0;
    WICK_UNROLL
    for (const T value : pack.at) squares += widen(value) * widen(value);
    if constexpr (std::is_same_v<T, double>) {
      sum += squares;
    } else {
      of_floats += FloatSum::of(squares);
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    TotalNorm own;
    walk_share(args.arrays, own);
    own.sum += static_cast<double>(own.of_floats);
    own.sum = combine<max_threads>(own.sum, whole_block(), Plus{});
    if (thread_index() == 0) args.partials[args.earlier_blocks + block_x()] = own.sum;
    if (!args.is_last || !is_last_block(args.counter, blocks_x())) return;
    double squares = 0;
    WICK_NO_UNROLL
    for (uint32_t block = thread_index(); block < args.earlier_blocks + blocks_x(); block += block_size) {
      squares += args.partials[block];
    }
    squares = combine<max_threads>(squares, whole_block(), Plus{});
    if (thread_index() != 0) return;
    const double norm = sqrt(squares);
    if (args.out_is_double) {
      *static_cast<double*>(args.out) = norm;
    } else {
      *static_cast<float*>(args.out) = static_cast<float>(norm);
    }
  }
};

struct Rescale {
  using Arguments = RescaleArguments;
  static constexpr const char* name = "rescale";
  static constexpr int max_threads = block_size;

  double factor;
  bool is_finite = true;

  template <int Width, class T>
  WICK_DEVICE void take(T* address) {
    Pack<T, Width> pack = load<Width>(address);
    WICK_UNROLL
    for (T& value : pack.at) is_finite &= rescale(value, static_cast<Compute<T>>(factor));
    store(address, pack);
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const double number =
        args.number_is_double ? *static_cast<const double*>(args.number) : *static_cast<const float*>(args.number);
    const bool clips = args.found_inf == nullptr;
    if (clips && is_within(number, args.max_norm)) return;
    Rescale own{rescaling_factor(number, args.max_norm, clips)};
    walk_share(args.arrays, own);
    if (!clips && !own.is_finite) *args.found_inf = 1;
  }
};

template <int Slots>
const Kernel* update_with(UpdateRule rule, DType dtype) {
  return with_float(dtype, [rule]<class T>() {
    return with_rule(rule, []<template <class> class Rule>() { return &kernel<Update<T, Rule, Slots>>(); });
  });
}

const Kernel& update_kernel(UpdateRule rule, DType dtype, int slots) {
  return *(slots == few_update_slots ? update_with<few_update_slots>(rule, dtype)
                                     : update_with<many_update_slots>(rule, dtype));
}

}  // namespace

const UpdateKernels& update_kernels() {
  static constexpr UpdateKernels lookups{update_kernel, kernel<TotalNorm>, kernel<Rescale>};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
