// Attention for one query at a time, as in generating text: bound by memory, and mostly by its latency.
//
// A few neighbouring threads share a key, a vector of it each, and keep a softmax of their own over the keys that they
// take. Those are merged within a warp, then within the block, and then by the last of the blocks that share the query.

#include "kernels/cuda/attention/head.cuh"
#include "kernels/cuda/cache.cuh"
#include "kernels/cuda/lookups.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

template <class T>
struct Decode {
  using Arguments = AttentionArguments;
  static constexpr const char* name = "attention_decode";
  static constexpr int max_threads = decode_threads;
  static constexpr int width = width_of(Variant::vector, sizeof(T));
  static constexpr int partial_size = decode_partial(sizeof(T));
  static constexpr int total_at = partial_size - 2, peak_at = partial_size - 1;

  /// What to add to the scores of keys `step` apart, or anything from `end` on.
  template <class Mask>
  WICK_DEVICE static void read_mask(float* biases, const Arguments& args, int64_t row, uint32_t key, uint32_t step,
                                    uint32_t end) {
    WICK_UNROLL
    for (int i = 0; i < decode_batch; ++i, key += step) {
      const Mask value =
          static_cast<const Mask*>(args.mask.data)[row + int64_t{lesser(key, end - 1)} * args.mask_key_stride];
      biases[i] = is_float<Mask> ? convert<float>(value) : convert<bool>(value) ? 0 : -INFINITY;
    }
  }

  /// The sum of this thread's column, the total weight and the top score, over the first `count` of `decode_parts`
  /// partial results. A whole warp calls it, and its threads each work out the weight of one part.
  WICK_DEVICE static Pack<float, 3> merge(const float* partials, uint32_t count) {
    const uint32_t part = thread_index() % decode_parts;
    const float part_peak = partials[part * partial_size + peak_at],
                part_total = partials[part * partial_size + total_at];
    float sums[decode_parts];
    WICK_UNROLL
    for (int i = 0; i < decode_parts; ++i) sums[i] = partials[i * partial_size + thread_index()];
    float peak = part < count ? part_peak : -INFINITY;
    WICK_UNROLL
    for (uint32_t distance = 1; distance < decode_parts; distance *= 2) peak = fmaxf(peak, shuffle_xor(peak, distance));
    const float weight = fast_exp2((part_peak - finite_peak(peak)) * log2_e);
    float sum = 0, total = part < count ? weight * part_total : 0;
    WICK_UNROLL
    for (uint32_t distance = 1; distance < decode_parts; distance *= 2) total += shuffle_xor(total, distance);
    auto* weights = shared_array<float, max_threads>() + thread_index() / warp_size * warp_size;
    weights[thread_index() % warp_size] = weight;
    warp_barrier();
    WICK_UNROLL
    for (uint32_t i = 0; i < decode_parts; ++i) {
      const float term = weights[i] * sums[i];
      sum += i < count ? term : 0;
    }
    return {{sum, total, peak}};
  }

  WICK_DEVICE static void prepare(const Arguments& args) {
    if (!args.prefetches || thread_index() % warp_size != 0) return;
    const uint32_t run = decode_batch * warp_size >> args.key_lanes_log2, begin = block_y() * args.keys_per_block;
    const uint32_t first = begin + thread_index() / warp_size * run;
    const uint32_t end = lesser(lesser(begin + args.keys_per_block, args.key.rows), first + run);
    if (first >= end) return;
    const Head head(args, block_x() / args.query.rows);
    prefetch_run(head.row<const T>(args.key, first), (end - first) * args.key.width * sizeof(T));
    prefetch_run(head.row<const T>(args.value, first), (end - first) * args.value.width * sizeof(T));
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint32_t query = block_x() % args.query.rows, lanes = 1u << args.key_lanes_log2;
    const Head head(args, block_x() / args.query.rows);
    const uint32_t column = (thread_index() & (lanes - 1)) * width, step = warp_size >> args.key_lanes_log2;
    const uint32_t begin = block_y() * args.keys_per_block, slot = thread_index() % warp_size >> args.key_lanes_log2;
    const uint32_t end = lesser(lesser(begin + args.keys_per_block, args.key.rows), args.is_causal ? query + 1 : ~0u);
    const T* own_query = head.row<const T>(args.query, query) + column;
    const T *keys = head.row<const T>(args.key, 0) + column, *values = head.row<const T>(args.value, 0) + column;
    const int64_t mask_row = head.offset(args.mask, query);

    Pack<float, width + 1> running{};  // The weighted values, and then the weights.
    float peak = -INFINITY;
    // A warp takes neighbouring keys, so that most warps skip the unused end of a cache.
    const uint32_t run = decode_batch * step;
    WICK_NO_UNROLL
    for (uint32_t first = begin + thread_index() / warp_size * run; first < end;
         first += thread_count() / warp_size * run) {
      float scores[decode_batch] = {};
      if (args.mask.data != nullptr) {
        args.mask_dtype == boolean   ? read_mask<uint8_t>(scores, args, mask_row, first + slot, step, end)
        : args.mask_dtype == float32 ? read_mask<float>(scores, args, mask_row, first + slot, step, end)
                                     : read_mask<T>(scores, args, mask_row, first + slot, step, end);
      }
      bool sees_any = false;
      WICK_UNROLL
      for (int i = 0; i < decode_batch; ++i) {
        if (first + slot + i * step >= end) scores[i] = -INFINITY;
        sees_any |= scores[i] != -INFINITY;
      }
      if (ballot(sees_any) == 0) continue;

      Bits<vector_bytes> key_parts[decode_batch] = {}, value_parts[decode_batch] = {};
      const auto read = [&](Bits<vector_bytes>* parts, const T* rows, const AttentionOperand& operand) {
        rows += uint64_t{first + slot} * operand.row_stride;
        WICK_UNROLL
        for (int i = 0; i < decode_batch; ++i, rows += step * operand.row_stride) {
          if (scores[i] != -INFINITY && column < operand.width) parts[i] = load_bits<width>(rows);
        }
      };
      read(key_parts, keys, args.key);
      read(value_parts, values, args.value);
      // The query comes last. Otherwise the compiler starts on the keys, and waits for them, before it asks for values.
      warp_barrier();
      const auto own = load_if<width>(column < args.query.width, own_query);
      Pack<float, decode_batch> dots{};
      WICK_UNROLL
      for (int i = 0; i < decode_batch; ++i) {
        const auto part = bits_as<Pack<T, width>>(key_parts[i]);
        WICK_UNROLL
        for (int j = 0; j < width; ++j) dots.at[i] += widen(own.at[j]) * widen(part.at[j]);
      }
      WICK_NO_UNROLL
      for (uint32_t distance = 1; distance < lanes; distance *= 2) dots = Plus{}(dots, shuffle_xor(dots, distance));
      float highest = peak;
      WICK_UNROLL
      for (int i = 0; i < decode_batch; ++i) highest = fmaxf(highest, scores[i] += dots.at[i] * args.scale);
      WICK_NO_UNROLL
      for (uint32_t distance = lanes; distance < warp_size; distance *= 2) {
        highest = fmaxf(highest, shuffle_xor(highest, distance));
      }
      const float fading = fast_exp2((peak - finite_peak(highest)) * log2_e);
      peak = highest;
      WICK_UNROLL
      for (float& sum : running.at) sum *= fading;
      WICK_UNROLL
      for (int i = 0; i < decode_batch; ++i) {
        const float weight = fast_exp2((scores[i] - finite_peak(peak)) * log2_e);
        const auto part = bits_as<Pack<T, width>>(value_parts[i]);
        WICK_UNROLL
        for (int j = 0; j < width; ++j) running.at[j] += weight * widen(part.at[j]);
        running.at[width] += weight;
      }
    }

    WICK_NO_UNROLL
    for (uint32_t distance = lanes; distance < warp_size; distance *= 2) {
      running = Plus{}(running, shuffle_xor(running, distance));
    }
    float* of_warps = shared_array<float, decode_parts * partial_size>();
    float* of_warp = of_warps + thread_index() / warp_size * partial_size;
    if (thread_index() % warp_size < lanes) {
      WICK_UNROLL
      for (int j = 0; j < width; ++j) of_warp[column + j] = running.at[j];
      if (column == 0) of_warp[total_at] = running.at[width], of_warp[peak_at] = peak;
    }
    barrier();

    const bool has_column = thread_index() < args.value.width;
    const bool warp_has_column = thread_index() / warp_size * warp_size < args.value.width;
    Pack<float, 3> merged{};
    if (warp_has_column) merged = merge(of_warps, thread_count() / warp_size);
    if (blocks_y() > 1) {
      float* of_blocks = args.partials + uint64_t{block_x()} * decode_parts * partial_size;
      float* of_block = of_blocks + block_y() * partial_size;
      if (has_column) of_block[thread_index()] = merged.at[0];
      if (thread_index() == 0) of_block[total_at] = merged.at[1], of_block[peak_at] = merged.at[2];
      if (!is_last_block(args.counters + block_x(), blocks_y())) return;
      if (warp_has_column) merged = merge(of_blocks, blocks_y());
    }
    if (!has_column) return;
    head.row<T>(args.out, query)[thread_index()] = convert<T>(merged.at[1] == 0 ? 0 : merged.at[0] / merged.at[1]);
  }
};

const Kernel& decode_kernel(DType dtype) {
  return dtype == float32   ? kernel<Decode<float>>()
         : dtype == float16 ? kernel<Decode<Float16>>()
                            : kernel<Decode<BFloat16>>();
}

}  // namespace

const AttentionKernels& attention_kernels() {
  static constexpr AttentionKernels lookups{.tiled = tiled_attention_kernel, .decode = decode_kernel};
  return lookups;
}

}  // namespace wick::kernels::WICK_TARGET
