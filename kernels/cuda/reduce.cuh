#pragma once

// The kernel behind reductions over any dimensions.
//
// A reducer has two levels. `take` adds an element to a cheap `Batch`, which holds one round of a thread's loads; the
// element's slot is its place in that round. `finish` makes that a `Result`, and `merge` joins two of those.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/reduce.h"

namespace wick::kernels::WICK_TARGET {

template <class Reducer, class T, ReduceVariant variant>
struct Reduce {
  using Arguments = ReduceArguments;
  static constexpr const char* name = Reducer::name;
  static constexpr int max_threads = block_size;
  static constexpr int width = width_of(variant, sizeof(T));
  /// A load holds `across` results, or `along` elements of one.
  static constexpr int across = variant == ReduceVariant::columns ? width : 1;
  static constexpr int along = width / across;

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

  /// Reduces the loads at `first`, `first + stride` and so on, as far as one batch and `end` allow.
  WICK_DEVICE static Results reduce_batch_at(const Arguments& args, const T* in, uint64_t first, uint64_t stride,
                                             uint64_t end) {
    Pack<T, width> packs[reduce_batch] = {};
    WICK_UNROLL
    for (int i = 0; i < reduce_batch; ++i) {
      if (first + i * stride < end) packs[i] = load<width>(in + args.reduced.at(first + i * stride).of[0]);
    }
    typename Reducer::Batch batches[across] = {};
    WICK_UNROLL
    for (int i = 0; i < reduce_batch; ++i) {
      if (i > 0 && first + i * stride >= end) break;
      WICK_UNROLL
      for (int j = 0; j < width; ++j) Reducer::take(args, batches[j % across], packs[i].at[j], i * along + j % along);
    }
    Results results;
    WICK_UNROLL
    for (int j = 0; j < across; ++j) {
      results.at[j] =
          Reducer::finish(batches[j], [&](uint32_t slot) { return first + slot / along * stride + slot % along; });
    }
    return results;
  }

  /// This thread's share of a job, whose lanes in all splits take its loads in turn.
  WICK_DEVICE static Results reduce_share(const Arguments& args, const T* in, uint32_t lane, uint32_t lanes) {
    Results results = nothing();
    uint64_t begin = 0, end = args.length;
    if constexpr (along > 1) {
      // A row may start and end between vectors; those few elements go one by one.
      begin = lesser<uint64_t>((0 - reinterpret_cast<uintptr_t>(in)) % vector_bytes / sizeof(T), end);
      end -= (end - begin) % along;
      WICK_NO_UNROLL
      for (uint64_t edge = lane; edge < args.length - (end - begin); edge += lanes) {
        const uint64_t position = edge < begin ? edge : edge + (end - begin);
        typename Reducer::Batch batch{};
        Reducer::take(args, batch, in[position], 0);
        results.at[0] = Reducer::merge(results.at[0], Reducer::finish(batch, [&](uint32_t) { return position; }));
      }
    }
    const uint64_t stride = uint64_t{lanes} * along;
    WICK_NO_UNROLL
    for (uint64_t first = begin + lane * along; first < end; first += stride * reduce_batch) {
      results = Merge{}(results, reduce_batch_at(args, in, first, stride, end));
    }
    return results;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = own_job(args.lanes);
    const uint32_t lane = args.lanes.lane_of(thread_index()), lanes = args.lanes.count(), splits = blocks_y();
    const bool active = job < args.jobs;
    const auto offsets = args.kept.at(job * across);

    Results results = nothing();
    if (active)
      results =
          reduce_share(args, static_cast<const T*>(args.in) + offsets.of[0], block_y() * lanes + lane, splits * lanes);
    results = combine<max_threads>(results, args.lanes, Merge{});

    if (splits > 1) {
      Results* partials = static_cast<Results*>(args.partials) + job * splits;
      if (active && lane == 0) partials[block_y()] = results;
      if (!is_last_block(args.counters + block_x(), splits)) return;
      results = nothing();
      WICK_NO_UNROLL
      for (uint32_t split = lane; active && split < splits; split += lanes) results = Merge{}(results, partials[split]);
      results = combine<max_threads>(results, args.lanes, Merge{});
    }

    if (!active || lane != 0) return;
    WICK_UNROLL
    for (int j = 0; j < across; ++j) Reducer::write(args, offsets.of[1] + j * args.kept.strides[0][1], results.at[j]);
  }
};

template <template <class> class Reducer>
const Kernel& reduce_kernel(DType dtype, ReduceVariant variant) {
  return *with_element(dtype, [variant]<class Element>() {
    using T = NonBoolean<Element>;
    if (variant == ReduceVariant::rows) return &kernel<Reduce<Reducer<T>, T, ReduceVariant::rows>>();
    if (variant == ReduceVariant::columns) return &kernel<Reduce<Reducer<T>, T, ReduceVariant::columns>>();
    return &kernel<Reduce<Reducer<T>, T, ReduceVariant::strided>>();
  });
}

}  // namespace wick::kernels::WICK_TARGET
