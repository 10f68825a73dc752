// Packing and unpacking quantised weights, and products of a few rows straight from their blocks.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/cuda/tensor_cores.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

/// Some of the eight words that hold a span's integers, with the operators that the layouts use.
template <int Count>
struct Words {
  uint32_t at[Count];

  template <class Make>
  WICK_HD static Words each(const Make& make) {
    Words words;
    WICK_UNROLL
    for (int i = 0; i < Count; ++i) words.at[i] = make(i);
    return words;
  }
  WICK_HD Words operator>>(int bits) const {
    return each([&](int i) { return at[i] >> bits; });
  }
  WICK_HD Words operator<<(int bits) const {
    return each([&](int i) { return at[i] << bits; });
  }
  WICK_HD Words operator&(uint32_t mask) const {
    return each([&](int i) { return at[i] & mask; });
  }
  WICK_HD Words operator^(uint32_t mask) const {
    return each([&](int i) { return at[i] ^ mask; });
  }
  WICK_HD Words operator+(uint32_t term) const {
    return each([&](int i) { return at[i] + term; });
  }
  WICK_HD Words operator|(const Words& other) const {
    return each([&](int i) { return at[i] | other.at[i]; });
  }
};

/// Gives each of the four lowest bits a byte.
WICK_HD uint32_t spread_bits(uint32_t bits) { return (bits & 15) * 0x00204081 & 0x01010101; }

/// A `Block` of kernels/quantized.h in global memory, which gives only the eight weights from `first` on.
struct BlockPart {
  const uint8_t* start;
  int first;

  WICK_HD uint32_t two_bytes(int offset) const { return *reinterpret_cast<const uint16_t*>(start + offset); }
  WICK_HD Words<2> eight_bytes(int offset) const {
    return Words<2>::each([&](int i) { return two_bytes(offset + 4 * i) | two_bytes(offset + 4 * i + 2) << 16; });
  }

  WICK_HD float half(int offset) const { return Float16{static_cast<uint16_t>(two_bytes(offset))}.widen(); }
  WICK_HD static float real(int integer) { return static_cast<float>(integer); }
  WICK_HD int byte(int offset) const { return start[offset]; }
  WICK_HD Words<2> bytes(int offset) const { return eight_bytes(offset + first); }
  WICK_HD Words<2> nibbles(int offset) const { return eight_bytes(offset + first % 16) >> first / 16 * 4 & 0x0f0f0f0f; }
  WICK_HD Words<2> bits(int offset) const {
    const uint32_t eight = start[offset + first / 8];
    return {{spread_bits(eight), spread_bits(eight >> 4)}};
  }
};

/// A `Block` in shared memory, which gives whole spans. It reads the widest words that `Alignment` allows. A block that
/// starts in the middle of a word takes one load more, and a shift for each word.
template <int Alignment>
struct SharedBlock {
  const uint8_t* memory;  ///< Aligned to a vector. With an offset from it, all arithmetic has 32 bits.
  uint32_t start;

  template <int Count>
  WICK_HD Words<Count> words(int offset) const {
    const uint32_t lead = Alignment >= 4 ? 0 : (start + offset % 4) & 2;
    const auto* whole = reinterpret_cast<const uint32_t*>(memory + (start + offset - lead));
    if constexpr (Alignment == vector_bytes) {
      return bits_as<Words<Count>>(*reinterpret_cast<const VectorBits<4 * Count>*>(whole));
    } else if constexpr (Alignment >= 4) {
      return Words<Count>::each([&](int i) { return whole[i]; });
    } else {
      return Words<Count>::each(
          [&](int i) { return static_cast<uint32_t>((uint64_t{whole[i + 1]} << 32 | whole[i]) >> 8 * lead); });
    }
  }

  WICK_HD float half(int offset) const { return reinterpret_cast<const Float16*>(memory + (start + offset))->widen(); }
  WICK_HD static float real(int integer) { return static_cast<float>(integer); }
  WICK_HD int byte(int offset) const { return memory[start + offset]; }
  WICK_HD Words<8> bytes(int offset) const { return words<8>(offset); }
  WICK_HD Words<8> nibbles(int offset) const {
    const Words<4> both = words<4>(offset);
    return Words<8>::each([&](int i) { return both.at[i % 4] >> i / 4 * 4 & 0x0f0f0f0f; });
  }
  WICK_HD Words<8> bits(int offset) const {
    const uint32_t all = words<1>(offset).at[0];
    return Words<8>::each([&](int i) { return spread_bits(all >> 4 * i); });
  }
};

/// Calls `body.template operator()<T>()` with the element type of a float of at most 32 bits.
template <class Body>
WICK_DEVICE auto with_narrow_float(DType dtype, const Body& body) {
  if (dtype == float32) return body.template operator()<float>();
  return dtype == float16 ? body.template operator()<Float16>() : body.template operator()<BFloat16>();
}

WICK_DEVICE float float_at(const void* values, DType dtype, uint64_t index) {
  return with_narrow_float(dtype, [&]<class T>() { return widen(static_cast<const T*>(values)[index]); });
}

/// A thread makes one block. This runs once for a model, so it is written to be small rather than fast.
struct PackBlocks {
  using Arguments = PackingArguments;
  static constexpr const char* name = "quantize";
  static constexpr int max_threads = block_size;

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t block = global_thread();
    if (block >= args.threads) return;
    constexpr int pitch = span_elements + 1;  // The padding spreads threads over the banks.
    float* weights = shared_array<float, block_size * pitch>() + thread_index() * pitch;
    WICK_NO_UNROLL
    for (int i = 0; i < span_elements; ++i) weights[i] = float_at(args.values, args.dtype, block * span_elements + i);
    with_layout(args.format, [&]<class Layout>() {
      if constexpr (can_pack<Layout>) Layout::pack(args.blocks + block * Layout::bytes, weights);
    });
  }
};

/// Neighbouring threads write neighbouring vectors. The writes are most of the bytes, so the narrow reads do no harm.
struct UnpackBlocks {
  using Arguments = PackingArguments;
  static constexpr const char* name = "dequantize";
  static constexpr int max_threads = block_size, width = unpacked_per_thread;

  WICK_DEVICE static void run(const Arguments& args) {
    if (global_thread() >= args.threads) return;
    const uint64_t first = global_thread() * width;
    Pack<float, width> weights;
    with_layout(args.format, [&]<class Layout>() {
      const auto within = static_cast<int>(first % Layout::elements), span = within / span_elements;
      const BlockPart block{args.blocks + first / Layout::elements * Layout::bytes, within % span_elements};
      const Words<2> integers = Layout::integers(block, span);
      const SpanScales<float> scales = Layout::scales(block, span);
      WICK_UNROLL
      for (int i = 0; i < width; ++i) {
        const auto integer = static_cast<int8_t>(integers.at[i / 4] >> i % 4 * 8);
        weights.at[i] = weight_of<Layout>(integer, block.first < 16 ? scales.first : scales.second, scales.minimum);
      }
    });
    with_narrow_float(args.dtype, [&]<class T>() {
      Pack<T, width> rounded;
      WICK_UNROLL
      for (int i = 0; i < width; ++i) rounded.at[i] = convert<T>(weights.at[i]);
      store<width>(static_cast<T*>(args.values) + first, rounded);
    });
  }
};

/// `sum`, plus the products of the four signed bytes of `weights` with the 16-bit halves of `low` and `high`.
WICK_HD int32_t add_four_products(uint32_t weights, uint32_t low, uint32_t high, int32_t sum) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 610
  const auto bytes = static_cast<int32_t>(weights);
  return __dp2a_hi(static_cast<int32_t>(high), bytes, __dp2a_lo(static_cast<int32_t>(low), bytes, sum));
#else
  WICK_UNROLL
  for (int i = 0; i < 4; ++i) {
    sum += static_cast<int8_t>(weights >> 8 * i) * static_cast<int16_t>((i < 2 ? low : high) >> i % 2 * 16);
  }
  return sum;
#endif
}

/// The larger of `size` and the size of `value`, or NaN if either is.
WICK_DEVICE float larger_size(float size, float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(size) : "f"(fabsf(value)));
  return size;
#else
  const uint32_t before = bits_as<uint32_t>(size), own = BlockRange::size_of(value);
  return bits_as<float>(own > before ? own : before);
#endif
}

/// The low 16 bits of both numbers in one word.
WICK_DEVICE uint32_t low_halves(float first, float second) {
#ifdef __CUDA_ARCH__
  return __byte_perm(bits_as<uint32_t>(first), bits_as<uint32_t>(second), 0x5410);
#else
  return (bits_as<uint32_t>(first) & 0xffff) | bits_as<uint32_t>(second) << 16;
#endif
}

/// A span of the input as 16-bit integers, each of which stands for itself times `scale`. One instruction multiplies
/// two of them by two weights. In floats that takes four, which a fast GPU has no time for.
struct InputSpan {
  uint32_t pairs[span_elements / 2];
  int32_t sum;
  float scale;

  WICK_DEVICE InputSpan(const void* input, DType dtype, uint64_t span) {
    using Floats = Pack<float, span_elements>;
    const Floats values = with_narrow_float(dtype, [&]<class T>() {
      const Pack<T, span_elements> loaded = load<span_elements>(static_cast<const T*>(input) + span * span_elements);
      Floats wide;
      WICK_UNROLL
      for (int i = 0; i < span_elements; ++i) wide.at[i] = widen(loaded.at[i]);
      return wide;
    });
    float size = 0;
    WICK_UNROLL
    for (const float value : values.at) size = larger_size(size, value);
    // Below that size the inverse would overflow.
    const float inverse = size >= 0x1p-110f ? INT16_MAX * 0.25f * fast_reciprocal(size * 0.25f) : 0;
    scale = size * (1.0f / INT16_MAX) + size * 0;  // It is NaN if a value is not finite.
    sum = 0;
    WICK_UNROLL
    for (int i = 0; i < span_elements / 2; ++i) {
      constexpr float rounder = 0x1.8p23f;  // A sum with it has the nearest integer in its low bits.
      pairs[i] = low_halves(fmaf(values.at[2 * i], inverse, rounder), fmaf(values.at[2 * i + 1], inverse, rounder));
    }
    WICK_UNROLL
    for (int i = 0; i < span_elements / 2; i += 2) sum = add_four_products(0x01010101, pairs[i], pairs[i + 1], sum);
  }

  /// The product with span `span` of the row of blocks that starts at `row` in dynamic shared memory.
  template <class Layout>
  WICK_DEVICE float times(uint32_t row, uint32_t span) const {
    constexpr uint32_t per_block = Layout::elements / span_elements;
    const SharedBlock<block_alignment(Layout::bytes)> block{static_cast<const uint8_t*>(dynamic_shared()),
                                                            row + span / per_block * Layout::bytes};
    const Words<8> integers = Layout::integers(block, static_cast<int>(span % per_block));
    const SpanScales<float> scales = Layout::scales(block, static_cast<int>(span % per_block));
    int32_t first = -Layout::zero * sum, second = 0;
    WICK_UNROLL
    for (int i = 0; i < 8; ++i) {
      int32_t& total = Layout::has_two_scales && i >= 4 ? second : first;
      total = add_four_products(integers.at[i], pairs[2 * i], pairs[2 * i + 1], total);
    }
    float product = scales.first * static_cast<float>(first);
    if constexpr (Layout::has_two_scales) product = fmaf(scales.second, static_cast<float>(second), product);
    if constexpr (Layout::has_minimum) product = fmaf(scales.minimum, static_cast<float>(sum), product);
    return product * scale;
  }
};

/// Blocks have odd sizes, so no thread could load its own with vectors. But the rows that a thread block takes are one
/// run of memory. It copies that run to shared memory as aligned vectors, all in flight at once, and works from there.
/// A multiprocessor holds several thread blocks, so some compute while the others wait.
template <int MaxThreads>
struct QuantizedGemv {
  using Arguments = QuantizedProductArguments;
  static constexpr const char* name = "gemv_quantized";
  static constexpr int max_threads = MaxThreads, min_blocks = 3, at_once = quantized_rows_at_once;

  /// This thread block's rows of weights.
  struct Tile {
    WICK_DEVICE explicit Tile(const Arguments& args)
        : first_row(block_x() * args.block_rows),
          rows(lesser(args.block_rows, args.n - first_row)),
          start(args.weight + uint64_t{first_row} * args.row_bytes),
          head(-static_cast<uint32_t>(reinterpret_cast<uintptr_t>(start)) % vector_bytes),
          bytes(rows * args.row_bytes),
          tail(bytes - (bytes - head) % vector_bytes) {}

    uint32_t first_row, rows;
    const uint8_t* start;
    uint32_t head, bytes, tail;  ///< The bytes from `head` up to `tail` are whole vectors.
  };

  WICK_DEVICE static void prepare(const Arguments& args) {
    const Tile tile(args);
    if (args.prefetches && thread_index() == 0 && tile.tail > tile.head)
      prefetch_run(tile.start + tile.head, tile.tail - tile.head);
  }

  /// Starts to copy the tile, and returns where it will start in shared memory.
  WICK_DEVICE static uint32_t start_loading(const Tile& tile) {
    const uint32_t place = (vector_bytes - tile.head) % vector_bytes;
    uint8_t* to = static_cast<uint8_t*>(dynamic_shared()) + place;
    const uint32_t step = thread_count() * vector_bytes;
#ifdef WICK_TENSOR_CORES
    WICK_NO_UNROLL
    for (uint32_t at = tile.head + thread_index() * vector_bytes; at < tile.tail; at += step) {
      start_copy(to + at, tile.start + at, true);
    }
    end_copy_batch();
#else
    constexpr uint32_t in_flight = 5;
    WICK_NO_UNROLL
    for (uint32_t at = tile.head + thread_index() * vector_bytes; at < tile.tail; at += in_flight * step) {
      Pack<uint8_t, vector_bytes> loaded[in_flight];
      WICK_UNROLL
      for (uint32_t i = 0; i < in_flight; ++i)
        loaded[i] = load_if<vector_bytes>(at + i * step < tile.tail, tile.start + at + i * step);
      WICK_UNROLL
      for (uint32_t i = 0; i < in_flight; ++i) {
        if (at + i * step < tile.tail) store(to + at + i * step, loaded[i]);
      }
    }
#endif
    const bool takes_head = thread_index() < vector_bytes;
    const uint32_t odd = takes_head ? thread_index() : tile.tail + thread_index() - vector_bytes;
    if (odd < (takes_head ? tile.head : tile.bytes)) to[odd] = tile.start[odd];
    return place;
  }

  /// The sum over the warp of `sums.at[lane / 8]`. Each exchange halves the numbers that a lane still has to pass on.
  WICK_DEVICE static float warp_sums(const Pack<float, at_once>& sums) {
    const bool is_upper = (thread_index() & 16) != 0, is_odd = (thread_index() & 8) != 0;
    const float even = (is_upper ? sums.at[2] : sums.at[0]) + shuffle_xor(is_upper ? sums.at[0] : sums.at[2], 16);
    const float odd = (is_upper ? sums.at[3] : sums.at[1]) + shuffle_xor(is_upper ? sums.at[1] : sums.at[3], 16);
    float total = (is_odd ? odd : even) + shuffle_xor(is_odd ? even : odd, 8);
    WICK_UNROLL
    for (uint32_t distance = 4; distance > 0; distance /= 2) total += shuffle_xor(total, distance);
    return total;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const Tile tile(args);
    const uint32_t weights = start_loading(tile);
    const uint32_t last_row = weights + tile.bytes - args.row_bytes;
    const bool finishes = thread_index() < tile.rows;
    const uint32_t column = tile.first_row + thread_index();
    const float bias = finishes && args.bias != nullptr ? float_at(args.bias, args.dtype, column) : 0;

    const uint32_t lanes = 1u << args.lanes_log2, own_row = (thread_index() >> args.lanes_log2) * args.thread_rows;
    float* of_warps = shared_array<float, max_threads / warp_size * quantized_most_thread_rows>();
    float* own_sums =
        of_warps + thread_index() / warp_size * quantized_most_thread_rows + thread_index() % warp_size / 8;
    WICK_NO_UNROLL
    for (uint32_t row = 0; row < args.m; ++row) {
      const uint64_t place = uint64_t{row} * args.n + column;
      const float addend = finishes && args.addend != nullptr ? float_at(args.addend, args.dtype, place) : -0.0f;
      WICK_NO_UNROLL
      for (uint32_t first_span = 0; first_span < args.spans; first_span += lanes) {
        // Spans and rows past the end repeat the last, and are dropped later.
        const uint32_t wanted = first_span + (thread_index() & (lanes - 1)), span = lesser(wanted, args.spans - 1);
        const InputSpan input(args.input, args.dtype, uint64_t{row} * args.spans + span);
        if (first_span == 0) {  // This waits for the weights, or for the last row's sums to be read.
#ifdef WICK_TENSOR_CORES
          wait_for_copies<0>();
#endif
          barrier();
        }
        WICK_NO_UNROLL
        for (uint32_t done = 0; done < args.thread_rows; done += at_once) {
          Pack<float, at_once> sums{};
          if (wanted < args.spans) {
            with_layout(args.format, [&]<class Layout>() {
              WICK_UNROLL
              for (int i = 0; i < at_once; ++i) {
                sums.at[i] =
                    input.times<Layout>(lesser(weights + (own_row + done + i) * args.row_bytes, last_row), span);
              }
            });
          }
          const float total = warp_sums(sums);
          if (thread_index() % 8 == 0) own_sums[done] = first_span == 0 ? total : own_sums[done] + total;
        }
      }
      barrier();
      if (!finishes) continue;
      // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a thread has at least one row
      const uint32_t warps = lanes / warp_size, group = thread_index() / args.thread_rows;
      const float* parts = of_warps + group * warps * quantized_most_thread_rows + thread_index() % args.thread_rows;
      float total = 0;
      WICK_NO_UNROLL
      for (uint32_t i = 0; i < warps; ++i) total += parts[i * quantized_most_thread_rows];
      with_narrow_float(args.dtype, [&]<class T>() {
        static_cast<T*>(args.out)[place] = convert<T>(widen(convert<T>(total + bias)) + addend);
      });
    }
  }
};

}  // namespace

const QuantizedKernels& quantized_kernels() {
  static constexpr QuantizedKernels lookups{
      .pack = kernel<PackBlocks>, .unpack = kernel<UnpackBlocks>, .product = kernel<QuantizedGemv<block_size>>};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
