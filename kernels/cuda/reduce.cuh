#pragma once

// The kernel behind reductions over any dimensions. A reducer is the struct that tells it how to combine elements.
//
// A reducer works on two levels. A thread loads a round of elements and calls `take` to add each to a `Batch`, which is
// cheap to update. An element's slot is its position in that round. Then `finish` turns the batch into a `Result`, and
// `merge` combines two results.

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
  static constexpr int batch = batch_of(variant, sizeof(T), Reducer::has_gradient ? 2 : 1);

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

  /// Up to `Count` loads of `Width` elements, which are all in flight before the first is used.
  template <int Count, int Width>
  class Loads {
   public:
    /// They start at that offset and reduced position, and are `spacing` positions apart. `room` positions remain.
    WICK_DEVICE Loads(const Arguments& args, uint64_t offset, uint64_t position, uint32_t spacing, uint32_t room)
        : position_(position), spacing_(spacing), room_(room) {
      const uint64_t step = along > 1 ? spacing : spacing * args.run_stride;
      WICK_UNROLL
      for (uint32_t i = 0; i < Count; ++i, offset += step) {
        if (i * spacing >= room) continue;
        elements_[i] = load_bits<Width>(static_cast<const T*>(args.in) + offset);
        if constexpr (Reducer::has_gradient) {
          gradients_[i] = load_bits<Width>(static_cast<const T*>(args.gradient) + offset);
          notes_[i] = Reducer::note(args, position + i * spacing);
        }
      }
    }

    /// There must be at least one.
    WICK_DEVICE Results reduced(const Arguments& args, const Reducers& reducers) const {
      constexpr int each = Width / across;
      typename Reducer::Batch batches[across] = {};
      WICK_UNROLL
      for (uint32_t i = 0; i < Count; ++i) {
        if (i > 0 && i * spacing_ >= room_) break;
        const auto x = bits_as<Pack<T, Width>>(elements_[i]);
        WICK_UNROLL
        for (int j = 0; j < Width; ++j) {
          if constexpr (Reducer::has_gradient) {
            const T gradient = bits_as<Pack<T, Width>>(gradients_[i]).at[j];
            reducers.at[j % across].take(args, batches[j % across], x.at[j], gradient, notes_[i]);
          } else {
            reducers.at[j % across].take(args, batches[j % across], x.at[j], i * each + j % each);
          }
        }
      }
      const auto position_of = [&](uint32_t slot) { return position_ + (slot / each * spacing_ + slot % each); };
      Results results;
      WICK_UNROLL
      for (int j = 0; j < across; ++j) results.at[j] = reducers.at[j].finish(batches[j], position_of);
      return results;
    }

   private:
    uint64_t position_;
    uint32_t spacing_, room_;
    Bits<sizeof(T) * Width> elements_[Count] = {}, gradients_[Count] = {};
    decltype(Reducer::note({}, 0)) notes_[Count] = {};
  };

  /// This thread's share of the job at offset `start`. `lane` and `lanes` count through all the splits.
  WICK_DEVICE static Results reduce_share(const Arguments& args, const Reducers& reducers, uint64_t start,
                                          uint32_t lane, uint32_t lanes) {
    const uint32_t team = 1u << args.team_log2, member = lane & (team - 1), spacing = team * along;
    Results results = nothing();
    WICK_NO_UNROLL
    for (uint64_t tile = lane >> args.team_log2; tile < args.tiles; tile += lanes >> args.team_log2) {
      uint64_t run_start = start, run_position = 0, part = tile;
      if (args.tiles != args.run_tiles.value) {
        const uint64_t run = args.run_tiles.divide(tile);
        run_start += args.runs.at(run).of[0];
        run_position = run * args.run_length;
        part -= run * args.run_tiles.value;
      }
      // A run may start and end between vectors; those few elements go one by one, with its first tile.
      const uint32_t head = along > 1 ? elements_before_vector(static_cast<const T*>(args.in) + run_start) : 0;
      const uint32_t tail = static_cast<uint32_t>(args.run_length - head) % along;
      const uint64_t end = args.run_length - tail, first = part * (spacing * batch) + (head + member * along);
      const uint32_t room = first < end ? static_cast<uint32_t>(lesser<uint64_t>(end - first, spacing * batch)) : 0;
      const Loads<batch, width> loads(args, run_start + (along > 1 ? first : first * args.run_stride),
                                      run_position + first, spacing, room);
      if constexpr (along > 1) {
        WICK_NO_UNROLL
        for (uint32_t edge = member; part == 0 && edge < head + tail; edge += team) {
          const uint64_t at = edge < head ? edge : end + (edge - head);
          results =
              Merge{}(results, Loads<1, 1>(args, run_start + at, run_position + at, 0, 1).reduced(args, reducers));
        }
      }
      if (room > 0) results = Merge{}(results, loads.reduced(args, reducers));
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
  return *with_element(dtype, [variant]<class T>() { return &reduce_kernel<Reducer, Served<T>>(variant); });
}

}  // namespace wick::kernels::WICK_TARGET
