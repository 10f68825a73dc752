#pragma once

// The arithmetic of fused formulas. The interpreter in program.cu calls these functions, and formulas.cuh turns the
// same ones into PTX for compiled kernels to call. That is why both give the same bits.

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/narrow_gelu.cuh"
#include "kernels/cuda/program.h"
#include "kernels/cuda/reduce.h"

namespace wick::kernels::WICK_TARGET {

/// `is_narrow` says that the result will be rounded to 16 bits.
template <class Op>
WICK_DEVICE float formula(bool is_narrow, float a, float b, float c, float d) {
  const auto apply = [&]<class Form>(Form) {
    if constexpr (Op::traits.arity == 1) return static_cast<float>(Form::value(a));
    if constexpr (Op::traits.arity == 2) return static_cast<float>(Form::value(a, b));
    if constexpr (Op::traits.arity == 3) return static_cast<float>(Form::value(a, b, c));
    if constexpr (Op::traits.arity == 4) return static_cast<float>(Form::value(a, b, c, d));
  };
  if constexpr (has_narrow_form<Op>) {
    if (is_narrow) return apply(Narrow<Op>{});
  }
  return apply(Op{});
}

/// A row's elements so far. An extreme is kept in `rounded`.
WICK_DEVICE float nothing_yet(bool is_extreme) { return is_extreme ? -INFINITY : 0; }

WICK_DEVICE float take_element(bool is_extreme, float batch, float element, float scale) {
  if (!is_extreme) return multiply_add(element, scale, batch);
  return is_larger(element * scale, batch) ? element * scale : batch;
}

WICK_DEVICE FloatSum merge_totals(bool is_extreme, FloatSum a, FloatSum b) {
  return !is_extreme ? a + b : is_larger(b.rounded, a.rounded) ? b : a;
}

/// What the end of a reduction needs to know. It is all words, so that PTX can pass it.
struct RowEnd {
  uint32_t is_extreme, is_split;
  uint32_t lanes_log2, lane_stride_log2;
  uint32_t job, jobs, is_active;
  uint32_t partials[2], counters[2];
  RowTerms terms;
};

template <int Across>
struct RowResults {
  float at[Across];
  uint32_t are_complete;  ///< False in all but the last of the blocks that share a row.
};

/// Merges the totals of a job's lanes, as `Reduce` does. All threads of the block call it.
template <int Across>
WICK_DEVICE RowResults<Across> finish_rows(Pack<FloatSum, Across> totals, const RowEnd& end) {
  using Totals = Pack<FloatSum, Across>;
  const bool is_extreme = end.is_extreme != 0;
  const auto merge = [is_extreme](Totals a, const Totals& b) {
    WICK_UNROLL
    for (int i = 0; i < Across; ++i) a.at[i] = merge_totals(is_extreme, a.at[i], b.at[i]);
    return a;
  };
  const Lanes lanes{static_cast<uint8_t>(end.lanes_log2), static_cast<uint8_t>(end.lane_stride_log2)};
  RowResults<Across> results;
  results.are_complete = 0;
  WICK_UNROLL
  for (float& result : results.at) result = 0;
  totals = combine<block_size>(totals, lanes, merge);
  if (end.is_split != 0) {
    const auto address = [](const uint32_t* words) { return uint64_t{words[1]} << 32 | words[0]; };
    const uint32_t lane = lanes.lane_of(thread_index()), splits = blocks_y();
    // Neighbouring jobs lie side by side, so that a warp of them reads whole lines.
    using Partial = Bits<sizeof(Totals)>;
    Partial* partials = reinterpret_cast<Partial*>(address(end.partials)) + end.job;
    if (end.is_active != 0 && lane == 0) partials[uint64_t{block_y()} * end.jobs] = bits_as<Partial>(totals);
    if (!is_last_block(reinterpret_cast<uint32_t*>(address(end.counters)) + block_x(), splits)) return results;
    WICK_UNROLL
    for (FloatSum& total : totals.at) total = FloatSum::of(nothing_yet(is_extreme));
    constexpr uint32_t in_flight = 4;
    WICK_NO_UNROLL
    for (uint32_t first = lane; end.is_active != 0 && first < splits; first += in_flight * lanes.count()) {
      Partial loaded[in_flight];
      WICK_UNROLL
      for (uint32_t i = 0; i < in_flight; ++i) {
        loaded[i] = partials[uint64_t{lesser(first + i * lanes.count(), splits - 1)} * end.jobs];
      }
      WICK_UNROLL
      for (uint32_t i = 0; i < in_flight; ++i) {
        if (first + i * lanes.count() < splits) totals = merge(totals, bits_as<Totals>(loaded[i]));
      }
    }
    totals = combine<block_size>(totals, lanes, merge);
  }
  const RowTerms& terms = end.terms;
  const SumDivisor divisor{0, {terms.divisor, terms.divisor_error}, terms.inverse, terms.is_one != 0};
  results.are_complete = 1;
  WICK_UNROLL
  for (int i = 0; i < Across; ++i) {
    results.at[i] = is_extreme ? totals.at[i].rounded * terms.scale : divisor.divide(totals.at[i]);
  }
  return results;
}

}  // namespace wick::kernels::WICK_TARGET
