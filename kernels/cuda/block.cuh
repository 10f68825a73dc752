#pragma once

// Helpers that many kernels use, built on device.cuh. They load and store vectors, and combine results within a block
// and across blocks.

#include "kernels/cuda/device.cuh"

namespace wick::kernels::WICK_TARGET {

WICK_DEVICE uint64_t global_thread() { return uint64_t{block_x()} * thread_count() + thread_index(); }
WICK_DEVICE uint64_t global_threads() { return uint64_t{blocks_x()} * thread_count(); }

/// For a kernel that usually follows a product. That wrote its result from the start on, so the end is what the cache
/// still holds. The next product in turn finds the start of this kernel's result there.
WICK_DEVICE uint32_t block_x_from_end() { return blocks_x() - 1 - block_x(); }
WICK_DEVICE uint32_t block_y_from_end() { return blocks_y() - 1 - block_y(); }

template <class T>
WICK_DEVICE T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T, int Width>
struct Pack {
  T at[Width];
};

template <size_t Bytes>
struct alignas(vector_bytes) VectorBits {
  uint32_t at[Bytes / 4];
};

/// The type that moves that many bytes in the fewest accesses.
template <size_t Bytes>
using Bits = std::conditional_t<
    Bytes == 1, uint8_t,
    std::conditional_t<
        Bytes == 2, uint16_t,
        std::conditional_t<Bytes == 4, uint32_t, std::conditional_t<Bytes == 8, uint64_t, VectorBits<Bytes>>>>>;

/// Calls `body.template operator()<Bits<bytes>>()`, for a power of two up to `Most`.
template <size_t Most, class Body>
const Kernel& with_bits(size_t bytes, Body body) {
  if constexpr (Most > 1) {
    if (bytes < Most) return with_bits<Most / 2>(bytes, body);
  }
  return body.template operator()<Bits<Most>>();
}

/// `from` is aligned to the whole pack, as `to` is below.
template <int Width, class T>
WICK_DEVICE Bits<sizeof(T) * Width> load_bits(const T* from) {
  using Whole = Bits<sizeof(T) * Width>;
  expect_aligned(from, alignof(Whole));
  return *reinterpret_cast<const Whole*>(from);
}

template <int Width, class T>
WICK_DEVICE Pack<T, Width> load(const T* from) {
  return bits_as<Pack<T, Width>>(load_bits<Width>(from));
}

/// Zeros unless `wanted`.
template <int Width, class T>
WICK_DEVICE Pack<T, Width> load_if(bool wanted, const T* from) {
  Bits<sizeof(T) * Width> bits{};
  if (wanted) bits = load_bits<Width>(from);
  return bits_as<Pack<T, Width>>(bits);
}

template <int Width, class T>
WICK_DEVICE void store(T* to, const Pack<T, Width>& pack) {
  using Whole = Bits<sizeof(T) * Width>;
  expect_aligned(to, alignof(Whole));
  *reinterpret_cast<Whole*>(to) = bits_as<Whole>(pack);
}

WICK_DEVICE bool is_aligned(const void* address, size_t bytes) {
  return reinterpret_cast<uintptr_t>(address) % bytes == 0;
}

/// The job that this thread is a lane of.
WICK_DEVICE uint64_t own_job(Lanes lanes) {
  return uint64_t{block_x()} * (thread_count() >> lanes.count_log2) + lanes.job_of(thread_index());
}

WICK_DEVICE Lanes whole_block() {
  uint8_t count_log2 = 5;
  while ((1u << count_log2) < thread_count()) ++count_log2;
  return {count_log2, 0};
}

struct Plus {
  template <class T>
  WICK_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
  template <class T, int Width>
  WICK_DEVICE Pack<T, Width> operator()(Pack<T, Width> a, Pack<T, Width> b) const {
    WICK_UNROLL
    for (int i = 0; i < Width; ++i) a.at[i] += b.at[i];
    return a;
  }
};

/// Gives every lane of a job the merge of all their values, in a fixed order. `merge` is commutative. All threads of
/// the block call it.
template <int MaxThreads, class T, class Merge>
WICK_DEVICE T combine(T value, Lanes lanes, Merge merge) {
  const uint32_t span = lanes.stride() * lanes.count();
  WICK_NO_UNROLL
  for (uint32_t distance = lanes.stride(); distance < lesser<uint32_t>(span, warp_size); distance *= 2) {
    value = merge(value, shuffle_xor(value, distance));
  }
  const uint32_t step = lanes.stride() > warp_size ? lanes.stride() : warp_size;
  if (span <= step) return value;

  T* values = shared_array<T, MaxThreads>();
  values[thread_index()] = value;
  barrier();
  const uint32_t first = (thread_index() & ~(span - 1)) | (thread_index() & (step - 1));
  // The job's lanes within a warp share the reading of the warps' values, and shuffle again.
  const uint32_t parts = span >> (lanes.stride_log2 > 5 ? lanes.stride_log2 : 5),
                 readers = lesser(parts, step >> lanes.stride_log2);
  const uint32_t reader = lanes.lane_of(thread_index()) & (readers - 1);
  value = values[first + reader * step];
  WICK_NO_UNROLL
  for (uint32_t part = reader + readers; part < parts; part += readers) {
    value = merge(value, values[first + part * step]);
  }
  barrier();
  WICK_NO_UNROLL
  for (uint32_t distance = 1; distance < readers; distance *= 2) {
    value = merge(value, shuffle_xor(value, distance << lanes.stride_log2));
  }
  return value;
}

/// Whether this is the last of `blocks` to get here, and so can read what all of them wrote before. Leaves `counter` at
/// 0 again. All threads of the block call it.
WICK_DEVICE bool is_last_block(uint32_t* counter, uint32_t blocks) {
  barrier();
  bool last = false;
  if (thread_index() == 0) {
    fence();
    last = atomic_increment(counter) == blocks - 1;
    if (last) {
      *counter = 0;
      fence();
    }
  }
  return barrier_any(last);
}

/// Merges every thread's `value` over the grid's x blocks, in a fixed order. True in the one thread that then holds the
/// result. `T{}` is the identity, and `partials` has room for one per block.
template <int MaxThreads, class T, class Merge>
WICK_DEVICE bool combine_grid(T& value, T* partials, uint32_t* counter, Merge merge) {
  value = combine<MaxThreads>(value, whole_block(), merge);
  if (blocks_x() > 1) {
    if (thread_index() == 0) partials[block_x()] = value;
    if (!is_last_block(counter, blocks_x())) return false;
    value = {};
    WICK_NO_UNROLL
    for (uint32_t block = thread_index(); block < blocks_x(); block += thread_count()) {
      value = merge(value, partials[block]);
    }
    value = combine<MaxThreads>(value, whole_block(), merge);
  }
  return thread_index() == 0;
}

WICK_DEVICE void report_bad_index(volatile IndexFault* fault, const char* op, int64_t index, int64_t size) {
  if (fault->raised != 0) return;
  fault->op = op;
  fault->index = index;
  fault->size = size;
  fence_to_host();
  fault->raised = 1;
}

}  // namespace wick::kernels::WICK_TARGET
