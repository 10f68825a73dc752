// Attention a tile of scores at a time, none of which reaches memory (Dao and others, FlashAttention, 2022).
//
// A block owns 64 rows, and sweeps over the tiles of the other side. Forward, and for the queries' gradient, the rows
// are queries; for the gradients of keys and values they are keys. Backward so computes the scores twice, but every sum
// has one owner: there are no atomics, and results repeat.

#include "kernels/cuda/attention/head.cuh"
#include "kernels/cuda/attention/tiles.cuh"

namespace wick::kernels::WICK_TARGET {
namespace {

#ifdef WICK_TENSOR_CORES

WICK_DEVICE uint32_t scramble(uint32_t word) {
  word = (word ^ word >> 16) * 0x85EBCA6B;
  word = (word ^ word >> 13) * 0xC2B2AE35;
  return word ^ word >> 16;
}

/// What the passes share: where a block's rows are, the tiles that pass by them, and the masks.
template <class T, int Panels, TiledPass Pass>
struct Sweep {
  static constexpr bool owns_keys = Pass == TiledPass::key_gradients;
  static constexpr int tile_bytes = Panels * panel_bytes;
  static constexpr int own_tiles = Pass == TiledPass::forward ? 1 : 2, slots = passing_tiles(Pass, Panels);
  static constexpr bool fetches_pairs = slots == 4;

  const AttentionArguments& args;
  const uint32_t head_index, first_row;
  const Head head{args, head_index};
  /// The columns to sweep over.
  const uint32_t begin = owns_keys && args.is_causal ? first_row : 0;
  const uint32_t end =
      !owns_keys && args.is_causal ? lesser(args.key.rows, first_row + attention_tile) : operand_of(!owns_keys, 0).rows;
  const TileCopier<T, Panels> passing_copiers[2] = {copier_of(!owns_keys, 0), copier_of(!owns_keys, 1)};

  WICK_DEVICE Sweep(const AttentionArguments& args, uint32_t head_index, uint32_t turn)
      : args(args), head_index(head_index), first_row(attention_tile * (owns_keys ? turn : last_query_tile() - turn)) {
    const uint32_t hidden = has_mask() ? hidden_rows(owns_keys, first_row) : 0;
    WICK_UNROLL
    for (int side = 0; side < own_tiles; ++side) copier_of(owns_keys, side).start(own(side), first_row, hidden);
    if constexpr (fetches_pairs) {
      fetch(begin, 0, 2);
    } else {
      fetch(begin, 0, 1);
      fetch(begin, 1, 1);
    }
  }

  WICK_DEVICE uint32_t last_query_tile() const { return (args.query.rows - 1) / attention_tile; }

  /// Side 0 makes the scores, and side 1 their gradients.
  WICK_DEVICE const AttentionOperand& operand_of(bool keys, int side) const {
    return side == 0 ? (keys ? args.key : args.query) : keys ? args.value : args.out_gradient;
  }
  WICK_DEVICE TileCopier<T, Panels> copier_of(bool keys, int side) const {
    return {head.row<const T>(operand_of(keys, side), 0), operand_of(keys, side)};
  }

  /// A row that the mask hides altogether is read as zeros, since a weight of 0 would not cancel a NaN in it.
  WICK_DEVICE uint32_t hidden_rows(bool keys, uint32_t first) const {
    const AttentionOperand& bias = keys ? args.key_bias : args.query_bias;
    return TileCopier<T, Panels>::hidden_rows(head.row<const float>(bias, 0), bias, first);
  }

  WICK_DEVICE static uint32_t stage_of(uint32_t column) { return column / attention_tile % 2; }
  WICK_DEVICE static std::byte* own(int side) { return panel_memory() + side * tile_bytes; }
  WICK_DEVICE static std::byte* passing(uint32_t column, int side) {
    return own(own_tiles) + (column / attention_tile * 2 + side) % slots * tile_bytes;
  }
  WICK_DEVICE static float* passing_statistic(uint32_t column, int which) {
    return reinterpret_cast<float*>(own(own_tiles + slots)) + (2 * stage_of(column) + which) * attention_tile;
  }
  WICK_DEVICE float* statistic(int which) const {
    return args.statistics +
           (uint64_t{head_index} * statistic_count + which) * (last_query_tile() + 1) * attention_tile;
  }

  WICK_DEVICE uint32_t row(int half) const { return first_row + own_row() + 8 * half; }

  WICK_DEVICE void fetch(uint32_t column, int first_side, int sides) const {
    if (column < end) {
      const auto start = [&](uint32_t hidden) {
        WICK_UNROLL
        for (int side = first_side; side < first_side + sides; ++side) {
          passing_copiers[side].start(passing(column, side), column, hidden);
        }
      };
      // Two calls, so that the one with no mask tests no bits.
      has_mask() ? start(hidden_rows(!owns_keys, column)) : start(0);
      if (owns_keys && thread_index() < warp_size) {
        const uint32_t which = lane() / 16, at = lane() % 16 * 4;
        start_copy(passing_statistic(column, which) + at, statistic(which) + column + at, true);
      }
    }
    end_copy_batch();
  }

  /// Waits until the tiles that were fetched are there, and all warps are done with the others.
  WICK_DEVICE static void arrive() {
    wait_for_copies<0>();
    barrier();
  }

  /// Waits for a passing tile, and fetches the same side of the next one into a slot that all warps are done with.
  /// Where the sides are fetched as a pair, they arrive with the first.
  WICK_DEVICE void reach(uint32_t column, int side) const {
    if (fetches_pairs && side == 1) return;
    wait_for_copies<fetches_pairs ? 0 : 1>();
    barrier();
    fetch(column + attention_tile, side, fetches_pairs ? 2 : 1);
  }

  /// Starts on the dot products of the block's rows with those of the passing tile.
  WICK_DEVICE static void start_dots(Tile& dots, uint32_t column, int side) {
    WICK_UNROLL
    for (int panel = 0; panel < Panels; ++panel) {
      start_product<T>(dots, own(side) + panel * panel_bytes, passing(column, side) + panel * panel_bytes, panel > 0);
    }
  }

  /// Starts to add the passing tile's rows, so weighted, to `sums`.
  WICK_DEVICE static void start_blend(Tile (&sums)[Panels], Factor& weights, uint32_t column, int side) {
    WICK_UNROLL
    for (int panel = 0; panel < Panels; ++panel) {
      settle(sums[panel]);
      start_product<T, true>(sums[panel], weights, passing(column, side) + panel * panel_bytes, true);
    }
  }

  WICK_DEVICE bool has_mask() const { return args.mask.data != nullptr; }
  /// What takes the result of `mask` to base 2. Where it can, the scale waits to share an instruction with the peak.
  WICK_DEVICE float unit() const { return has_mask() ? 1 : args.scale * log2_e; }

  /// Adds the mask, and hides the keys that are in the future or past the end.
  WICK_DEVICE void mask(Tile& scores, uint32_t first_column) const {
    const uint32_t column = first_column + own_column();
    if (has_mask()) {
      const float* mask = head.row<const float>(args.mask, 0);
      WICK_UNROLL
      for (int i = 0; i < tile_share; ++i) {
        const uint32_t query = lesser(owns_keys ? column + column_step(i) : row(half_of(i)), args.query.rows - 1);
        const uint32_t key = lesser(owns_keys ? row(half_of(i)) : column + column_step(i), args.key.rows - 1);
        const float bias = mask[uint64_t{query} * args.mask.row_stride + uint64_t{key} * args.mask_key_stride];
        // The lowest float is a usual way to mask, and must stay finite.
        scores.at[i] = fmaf(bias, bias < -0x1p127f ? 1 : log2_e, scores.at[i] * (args.scale * log2_e));
      }
    }
    const bool is_edge =
        (args.is_causal && first_column == first_row) || (!owns_keys && first_column + attention_tile > args.key.rows);
    if (!is_edge) return;
    WICK_UNROLL
    for (int i = 0; i < tile_share; ++i) {
      const uint32_t own = row(half_of(i));
      const uint32_t keys_seen = args.is_causal ? lesser(own + 1, args.key.rows) : args.key.rows;
      const auto bound = static_cast<int32_t>((owns_keys ? own : keys_seen) - column);
      if (owns_keys ? column_step(i) < bound : column_step(i) >= bound) scores.at[i] = -INFINITY;
    }
  }

  /// For backward: whether any query of this warp's scores has a `peak`.
  WICK_DEVICE bool has_peaks() const {
    const float* peaks = statistic(peak);
    if constexpr (!owns_keys) return ballot(peaks[row(0)] != 0 || peaks[row(1)] != 0) != 0;
    uint32_t bits = 0;
    for (uint32_t query = begin + 4 * lane(); query < end; query += 4 * warp_size) {
      for (const float each : load<4>(peaks + query).at) bits |= bits_as<uint32_t>(each);
    }
    return ballot(bits != 0) != 0;
  }

  WICK_DEVICE void take_off_peaks(Tile& scores, uint32_t first_column) const {
    WICK_UNROLL
    for (int i = 0; i < tile_share; ++i) {
      scores.at[i] -= statistic(peak)[owns_keys ? first_column + own_column() + column_step(i) : row(half_of(i))];
    }
  }

  WICK_DEVICE bool has_dropout() const { return args.dropout_keys != nullptr; }

  /// Bit i says whether dropout keeps element i. A hash of the place, unlike Philox, is as cheap by rows as by columns.
  WICK_DEVICE uint32_t kept(uint32_t first_column) const {
    if (!has_dropout()) return ~0u;
    const uint64_t secret = args.dropout_keys[head_index];
    uint32_t bits = 0;
    WICK_NO_UNROLL
    for (int part = 0; part < tile_share; part += 4) {
      WICK_UNROLL
      for (int i = 0; i < 4; ++i) {
        const uint32_t own = row(half_of(i)), other = first_column + own_column() + 2 * part + column_step(i);
        const uint32_t of_query = scramble((owns_keys ? other : own) + static_cast<uint32_t>(secret));
        const uint32_t of_key = ((owns_keys ? own : other) ^ static_cast<uint32_t>(secret >> 32)) * 0x9E3779B9;
        bits |= uint32_t{scramble(of_query + of_key) >= args.drop_below} << (part + i);
      }
    }
    return bits;
  }

  /// The probabilities as a factor, less those that dropout takes.
  WICK_DEVICE Factor weights_of(const Tile& probabilities, uint32_t kept) const {
    Factor weights = rounded<T>(probabilities);
    if (!has_dropout()) return weights;
    WICK_UNROLL
    for (int i = 0; i < tile_share; i += 2) {
      weights.at[i / 2] &= ((kept >> i & 1) != 0 ? 0xffff : 0) | ((kept >> i & 2) != 0 ? 0xffff0000 : 0);
    }
    return weights;
  }

  WICK_DEVICE void write(Tile (&tiles)[Panels], float upper_scale, float lower_scale, int side,
                         const AttentionOperand& operand) const {
    store_tiles(tiles, upper_scale, lower_scale, own(side), head.row<T>(operand, 0), operand, first_row);
  }
};

template <class T, int Panels>
WICK_DEVICE void run_pass(Sweep<T, Panels, TiledPass::forward>& sweep) {
  const AttentionArguments& args = sweep.args;
  const float unit = sweep.unit();
  Tile sums[Panels] = {};
  float peaks[2] = {-INFINITY, -INFINITY}, totals[2] = {};
  // A peak is taken off together with the scale, as a `shift`. A huge one goes first, since its product is rounded.
  const auto huge_peak = [&](int half) { return fabsf(finite_peak(peaks[half])) * unit > 256 ? peaks[half] : 0; };
  float shifts[2] = {};
  bool has_huge_peak = false;
  WICK_NO_UNROLL
  for (uint32_t column = 0; column < sweep.end; column += attention_tile) {
    sweep.reach(column, 0);
    Tile scores;
    sweep.start_dots(scores, column, 0);
    finish_products<0>();
    settle(scores);
    WICK_UNROLL
    for (Tile& tile : sums) settle(tile);
    sweep.mask(scores, column);

    float highest[2] = {peaks[0], peaks[1]};
    WICK_UNROLL
    for (int i = 0; i < tile_share; ++i) highest[half_of(i)] = fmaxf(highest[half_of(i)], scores.at[i]);
    // A row's peak follows only a rise of over 2^8, which even float16 has room for, so sums are seldom scaled again.
    const auto has_risen = [&](float score, int half) { return (score - peaks[half]) * unit > 8; };
    if (ballot(has_risen(highest[0], 0) || has_risen(highest[1], 1)) != 0) {
      float fading[2];
      WICK_UNROLL
      for (int half = 0; half < 2; ++half) {
        const float top = across_row(highest[half], [](float a, float b) { return fmaxf(a, b); });
        const float peak = has_risen(top, half) ? top : peaks[half];
        fading[half] = fast_exp2((peaks[half] - finite_peak(peak)) * unit);
        totals[half] *= fading[half];
        peaks[half] = peak;
        shifts[half] = (huge_peak(half) - finite_peak(peak)) * unit;
      }
      has_huge_peak = ballot(huge_peak(0) != 0 || huge_peak(1) != 0) != 0;
      WICK_UNROLL
      for (Tile& tile : sums) {
        WICK_UNROLL
        for (int i = 0; i < tile_share; ++i) tile.at[i] *= fading[half_of(i)];
      }
    }
    if (has_huge_peak) {
      WICK_UNROLL
      for (int i = 0; i < tile_share; ++i) scores.at[i] -= huge_peak(half_of(i));
    }
    WICK_UNROLL
    for (int i = 0; i < tile_share; ++i) {
      scores.at[i] = fast_exp2(fmaf(scores.at[i], unit, shifts[half_of(i)]));
      totals[half_of(i)] += scores.at[i];
    }
    Factor weights = sweep.weights_of(scores, sweep.kept(column));
    sweep.reach(column, 1);
    sweep.start_blend(sums, weights, column, 1);
    finish_products<0>();
  }
  sweep.arrive();

  float scales[2];
  WICK_UNROLL
  for (int half = 0; half < 2; ++half) {
    const float total = across_row(totals[half], Plus{});
    scales[half] = total == 0 ? 0 : args.kept_scale / total;
    if (args.statistics == nullptr || own_column() != 0) continue;
    const float logarithm = total == 0 ? 0 : fast_log(total) * log2_e;
    sweep.statistic(log_total)[sweep.row(half)] = logarithm - shifts[half];
    sweep.statistic(peak)[sweep.row(half)] = huge_peak(half);
  }
  sweep.write(sums, scales[0], scales[1], 0, args.out);
}

/// A query's `expected_gradient`, which is the dot product of its result with that result's gradient.
template <class T, int Panels>
WICK_DEVICE float expected_gradient_of(const AttentionArguments& args, const Head& head, uint32_t query) {
  const T *out = head.row<const T>(args.out, query), *gradient = head.row<const T>(args.out_gradient, query);
  float total = 0;
  WICK_UNROLL
  for (int part = 0; part < 2 * Panels; ++part) {
    const uint32_t column = (4 * part + lane() % 4) * chunk_width;
    const bool is_inside = query < args.out.rows && column < args.out.width;
    const auto a = load_if<chunk_width>(is_inside, out + column);
    const auto b = load_if<chunk_width>(is_inside, gradient + column);
    WICK_UNROLL
    for (int i = 0; i < chunk_width; ++i) total += a.at[i].widen() * b.at[i].widen();
  }
  return across_row(total, Plus{});
}

template <class T, int Panels, TiledPass Pass>
WICK_DEVICE void run_pass(Sweep<T, Panels, Pass>& sweep) {
  constexpr bool owns_keys = Pass == TiledPass::key_gradients;
  const AttentionArguments& args = sweep.args;
  const float unit = sweep.unit();
  float own_statistics[2][2] = {};
  if constexpr (!owns_keys) {
    WICK_UNROLL
    for (int half = 0; half < 2; ++half) {
      own_statistics[log_total][half] = sweep.statistic(log_total)[sweep.row(half)];
      own_statistics[expected_gradient][half] = expected_gradient_of<T, Panels>(args, sweep.head, sweep.row(half));
    }
    WICK_UNROLL
    for (int half = 0; half < 2 && own_column() == 0; ++half) {
      sweep.statistic(expected_gradient)[sweep.row(half)] = own_statistics[expected_gradient][half];
    }
  }

  const bool has_peaks = sweep.has_peaks();
  Tile gradients[Panels] = {}, value_gradients[Panels] = {};
  WICK_NO_UNROLL
  for (uint32_t column = sweep.begin; column < sweep.end; column += attention_tile) {
    sweep.reach(column, 0);
    const auto statistic = [&](Statistic which, int i) {
      if constexpr (!owns_keys) return own_statistics[which][half_of(i)];
      return load<2>(sweep.passing_statistic(column, which) + own_column() + column_step(i & ~1)).at[i % 2];
    };
    Tile scores, slopes;  // The latter are the gradients of the probabilities, and then of the scores.
    sweep.start_dots(scores, column, 0);
    sweep.start_dots(slopes, column, 1);
    finish_products<Panels>();
    settle(scores);
    sweep.mask(scores, column);
    if (has_peaks) sweep.take_off_peaks(scores, column);
    WICK_UNROLL
    for (int i = 0; i < tile_share; ++i) scores.at[i] = fast_exp2(fmaf(scores.at[i], unit, -statistic(log_total, i)));
    settle(scores);

    const uint32_t kept = sweep.kept(column);
    finish_products<0>();
    settle(slopes);
    if (sweep.has_dropout()) {
      WICK_UNROLL
      for (int i = 0; i < tile_share; ++i) slopes.at[i] = (kept >> i & 1) != 0 ? slopes.at[i] * args.kept_scale : 0;
    }
    WICK_UNROLL
    for (int i = 0; i < tile_share; ++i) slopes.at[i] = scores.at[i] * (slopes.at[i] - statistic(expected_gradient, i));
    Factor rounded_slopes = rounded<T>(slopes);
    sweep.start_blend(gradients, rounded_slopes, column, 0);
    if constexpr (owns_keys) {
      Factor weights = sweep.weights_of(scores, kept);
      sweep.start_blend(value_gradients, weights, column, 1);
    }
    finish_products<0>();
  }
  sweep.arrive();
  sweep.write(gradients, args.scale, args.scale, 0, owns_keys ? args.key_gradient : args.query_gradient);
  if constexpr (owns_keys) sweep.write(value_gradients, args.kept_scale, args.kept_scale, 1, args.value_gradient);
}

#endif

template <class T, int Panels, TiledPass Pass>
struct Tiled {
  using Arguments = AttentionArguments;
  static constexpr const char* name = Pass == TiledPass::forward          ? "attention"
                                      : Pass == TiledPass::query_gradient ? "attention_query_gradient"
                                                                          : "attention_key_gradients";
  static constexpr int max_threads = group_size;
  /// One block's powers overlap another's products, so as many as there are registers and shared memory for.
  static constexpr int min_blocks = Panels == 2                        ? (Pass == TiledPass::forward ? 3 : 2)
                                    : Pass == TiledPass::key_gradients ? 3
                                                                       : 4;
  static constexpr uint32_t shared_limit = tiled_shared_bytes(Pass, Panels);

  WICK_DEVICE static void run([[maybe_unused]] const Arguments& args) {
#ifdef WICK_TENSOR_CORES
    const uint32_t turn = args.heads_per_set.divide(block_x());
    const uint32_t head = block_x() + (block_y_from_end() - turn) * args.heads_per_set.value;
    if (head >= args.heads) return;
    Sweep<T, Panels, Pass> sweep(args, head, turn);
    run_pass(sweep);
#endif
  }
};

template <class T, int Panels>
const Kernel& lookup(TiledPass pass) {
  return pass == TiledPass::forward          ? kernel<Tiled<T, Panels, TiledPass::forward>>()
         : pass == TiledPass::query_gradient ? kernel<Tiled<T, Panels, TiledPass::query_gradient>>()
                                             : kernel<Tiled<T, Panels, TiledPass::key_gradients>>();
}

}  // namespace

const Kernel& tiled_attention_kernel(TiledPass pass, DType dtype, int panels) {
  if (dtype == float16) return panels == 1 ? lookup<Float16, 1>(pass) : lookup<Float16, 2>(pass);
  return panels == 1 ? lookup<BFloat16, 1>(pass) : lookup<BFloat16, 2>(pass);
}

}  // namespace wick::kernels::WICK_TARGET
