#pragma once

// The kernel behind reductions over any dimensions.
//
// A reducer has two levels. `take` adds an element to a cheap `Batch`, which holds one round of a thread's loads; the
// element's slot is its place in that round. `finish` makes that a `Result`, and `merge` joins two of those.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/reduce.h"

namespace wick::kernels::WICK_TARGET {

/// What a reducer has unless it says otherwise. There is one object for each result.
struct ReducerBase {
  using Arguments = ReduceArguments;
  static constexpr bool has_gradient = false;  ///< `take` is also given the element of `args.gradient`, and a note.

  /// Given a result's first element and its offset in the output.
  template <class T>
  WICK_DEVICE void start(const ReduceArguments& /*args*/, const T* /*first*/, uint64_t /*offset*/) {}
  /// What is loaded along with the elements at a position.
  WICK_DEVICE static bool note(const ReduceArguments& /*args*/, uint64_t /*position*/) { return false; }
};

template <class Reducer, class T, ReduceVariant variant>
struct Reduce {
  using Arguments = typename Reducer::Arguments;
  static constexpr const char* name = Reducer::name;
  /// Blocks have at most `block_size`. This bound keeps the registers few enough for a whole wave to be resident.
  static constexpr int max_threads = 4 * block_size;
  static constexpr int width = width_of(variant, sizeof(T));
  /// A load holds `across` results, or `along` elements of one.
  static constexpr int across = variant == ReduceVariant::columns ? width : 1;
  static constexpr int along = width / across;
  static constexpr int batch = reduce_batch / (Reducer::has_gradient ? 2 : 1);

  using Reducers = Pack<Reducer, across>;
  using Results = Pack<typename Reducer::Result, across>;
  static_assert(sizeof(typename Reducer::Result) <= reduce_partial_bytes);

  WICK_DEVICE static Results nothing() {
    Results results;
    WICK_UNROLL
    for (auto& result : results.at) result = Reducer::nothing();
    return results;
  }

  struct Merge {
    WICK_DEVICE Results operator()(Results a, const Results& b) const {
      WICK_UNROLL
      for (int i = 0; i < across; ++i) a.at[i] = Reducer::merge(a.at[i], b.at[i]);
      return a;
    }
  };

  /// Reduces `Count` loads of `Width` at the positions `first`, `first + stride` and so on, as far as `end` allows.
  template <int Count, int Width>
  WICK_DEVICE static Results reduce_loads(const Arguments& args, const Reducers& reducers, uint64_t start,
                                          uint64_t first, uint64_t stride, uint64_t end) {
    constexpr int run = Width / across;
    // Loads past the end repeat the first, so that no branch comes between them.
    uint64_t positions[Count], offsets[Count];
    WICK_UNROLL
    for (int i = 0; i < Count; ++i) {
      positions[i] = first + i * stride < end ? first + i * stride : first;
      offsets[i] = start + args.reduced.at(positions[i]).of[0];
    }
    Pack<T, Width> packs[Count];
    [[maybe_unused]] Pack<T, Width> gradients[Count];
    [[maybe_unused]] decltype(Reducer::note(args, 0)) notes[Count];
    WICK_UNROLL
    for (int i = 0; i < Count; ++i) {
      packs[i] = load<Width>(static_cast<const T*>(args.in) + offsets[i]);
      if constexpr (Reducer::has_gradient) {
        gradients[i] = load<Width>(static_cast<const T*>(args.gradient) + offsets[i]);
        notes[i] = Reducer::note(args, positions[i]);
      }
    }
    typename Reducer::Batch batches[across] = {};
    WICK_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (i > 0 && first + i * stride >= end) break;
      WICK_UNROLL
      for (int j = 0; j < Width; ++j) {
        if constexpr (Reducer::has_gradient) {
          reducers.at[j % across].take(args, batches[j % across], packs[i].at[j], gradients[i].at[j], notes[i]);
        } else {
          reducers.at[j % across].take(args, batches[j % across], packs[i].at[j], i * run + j % run);
        }
      }
    }
    Results results;
    WICK_UNROLL
    for (int j = 0; j < across; ++j) {
      results.at[j] =
          reducers.at[j].finish(batches[j], [&](uint32_t slot) { return first + slot / run * stride + slot % run; });
    }
    return results;
  }

  /// This thread's share of the job at offset `start`, whose lanes in all splits take its loads in turn.
  WICK_DEVICE static Results reduce_share(const Arguments& args, const Reducers& reducers, uint64_t start,
                                          uint32_t lane, uint32_t lanes) {
    Results results = nothing();
    uint64_t begin = 0, end = args.length;
    if constexpr (along > 1) {
      // A row may start and end between vectors; those few elements go one by one.
      begin = lesser<uint64_t>(elements_before_vector(static_cast<const T*>(args.in) + start), end);
      end -= (end - begin) % along;
      WICK_NO_UNROLL
      for (uint64_t edge = lane; edge < args.length - (end - begin); edge += lanes) {
        const uint64_t position = edge < begin ? edge : edge + (end - begin);
        results = Merge{}(results, reduce_loads<1, 1>(args, reducers, start, position, 0, args.length));
      }
    }
    const uint64_t stride = uint64_t{lanes} * along;
    WICK_NO_UNROLL
    for (uint64_t first = begin + lane * along; first < end; first += stride * batch) {
      results = Merge{}(results, reduce_loads<batch, width>(args, reducers, start, first, stride, end));
    }
    return results;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = own_job(args.lanes);
    const uint32_t lane = args.lanes.lane_of(thread_index()), lanes = args.lanes.count(), splits = blocks_y();
    const bool active = job < args.jobs;
    const auto offsets = args.kept.at(job * across);
    const auto out_offset = [&](int j) { return offsets.of[1] + j * args.kept.strides[0][1]; };

    Reducers reducers{};
    Results results = nothing();
    if (active) {
      WICK_UNROLL
      for (int j = 0; j < across; ++j) {
        reducers.at[j].start(args, static_cast<const T*>(args.in) + offsets.of[0] + j, out_offset(j));
      }
      results = reduce_share(args, reducers, offsets.of[0], block_y() * lanes + lane, splits * lanes);
    }
    results = combine<block_size>(results, args.lanes, Merge{});

    if (splits > 1) {
      Results* partials = static_cast<Results*>(args.partials) + job * splits;
      if (active && lane == 0) partials[block_y()] = results;
      if (!is_last_block(args.counters + block_x(), splits)) return;
      results = nothing();
      WICK_NO_UNROLL
      for (uint32_t split = lane; active && split < splits; split += lanes) results = Merge{}(results, partials[split]);
      results = combine<block_size>(results, args.lanes, Merge{});
    }

    if (!active || lane != 0) return;
    WICK_UNROLL
    for (int j = 0; j < across; ++j) reducers.at[j].write(args, out_offset(j), results.at[j]);
  }
};

template <template <class> class Reducer, class T>
const Kernel& reduce_kernel(ReduceVariant variant) {
  if constexpr (has_vector_kernels(sizeof(T))) {
    if (variant == ReduceVariant::rows) return kernel<Reduce<Reducer<T>, T, ReduceVariant::rows>>();
    if (variant == ReduceVariant::columns) return kernel<Reduce<Reducer<T>, T, ReduceVariant::columns>>();
  }
  return kernel<Reduce<Reducer<T>, T, ReduceVariant::strided>>();
}

template <template <class> class Reducer>
const Kernel& reduce_kernel(DType dtype, ReduceVariant variant) {
  return *with_element(dtype, [variant]<class T>() { return &reduce_kernel<Reducer, NonBoolean<T>>(variant); });
}

}  // namespace wick::kernels::WICK_TARGET
