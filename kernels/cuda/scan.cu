// Scans by the operators of kernels/scan.h. An operator on 32 bits has one kernel for all the dtypes that fit in those,
// and is told the dtype at run time.

#include "kernels/scan.h"

#include "kernels/cuda/block.cuh"
#include "kernels/cuda/lookups.cuh"
#include "kernels/cuda/reduce.h"

namespace wick::kernels::WICK_TARGET {
namespace {

/// How the value of a long stretch is kept. Only a sum of floats needs more bits for that than for a short one.
template <class Op>
struct Carried {
  using Value = typename Op::Value;
  WICK_DEVICE static Value of(Value value) { return value; }
  WICK_DEVICE static Value merge(Value a, Value b) { return Op::merge(a, b); }
  WICK_DEVICE static Value tidied(Value value) { return value; }
};

template <>
struct Carried<RunningSum<float>> {
  using Value = FloatSum;
  WICK_DEVICE static Value of(float value) { return FloatSum::of(value); }
  WICK_DEVICE static Value merge(Value a, Value b) { return a + b; }
  WICK_DEVICE static Value tidied(Value value) { return value.tidied(); }
};

/// Calls `body` with a zero of the type in which the input is stored.
template <class Op, class Body>
WICK_DEVICE void with_stored(const ScanArrays& arrays, const Body& body) {
  using Term = typename Op::Term;
  if constexpr (std::is_same_v<Term, float>) {
    if (arrays.dtype == float16) return body(Float16{});
    if (arrays.dtype == bfloat16) return body(BFloat16{});
  } else if constexpr (std::is_same_v<Term, uint32_t>) {
    if (element_size(arrays.dtype) == 1) return body(uint8_t{});
    if (element_size(arrays.dtype) == 2) return body(uint16_t{});
  }
  body(Term{});
}

template <class Op, class Stored>
using Written = std::conditional_t<finds_positions<Op>, int64_t, Stored>;

template <class Op, class Stored>
WICK_DEVICE typename Op::Term term_of(const ScanArrays& arrays, Stored element) {
  if constexpr (finds_positions<Op>) {
    return arrays.rule.key_with_nan_highest<typename Op::Term>(element);
  } else {
    return widen(element);
  }
}

/// A thread runs along one segment of one column. Neighbouring threads take neighbouring columns.
template <class Op>
struct Scan {
  using Arguments = ScanArguments;
  static constexpr const char* name = "scan";
  static constexpr int max_threads = block_size;
  using Long = Carried<Op>;
  using Total = typename Long::Value;

  /// Goes through `count` elements that are `step` apart, and returns `total` merged with them all.
  template <class In, class Out, class Read, class Write>
  WICK_DEVICE static Total walk(Total total, const In* in, Out* out, int64_t offset, int64_t step, uint64_t count,
                                const Read& read, const Write& written) {
    WICK_NO_UNROLL
    for (uint64_t done = 0; done < count; done += reduce_batch, offset += reduce_batch * step) {
      In elements[reduce_batch];
      WICK_UNROLL
      for (int i = 0; i < reduce_batch; ++i) elements[i] = done + i < count ? in[offset + i * step] : In{};
      WICK_UNROLL
      for (int i = 0; i < reduce_batch; ++i) {
        if (done + i >= count) break;
        total = Long::merge(total, read(elements[i], done + i));
        if (out != nullptr) out[offset + i * step] = written(total);
      }
      total = Long::tidied(total);
    }
    return total;
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const uint64_t job = global_thread(), inner = args.inner.value;
    if (job >= args.jobs) return;
    const uint64_t line = args.inner.divide(job), outer = args.segments.divide(line);
    const uint64_t first = (line - outer * args.segments.value) * args.segment_length;
    const uint64_t count = lesser(args.segment_length, args.length - first);
    const ScanArrays& arrays = args.arrays;
    const auto offset = static_cast<int64_t>((outer * args.length + first) * inner + (job - line * inner));
    const auto step = static_cast<int64_t>(inner);
    auto* totals = static_cast<Total*>(args.totals);

    Total total = arrays.out != nullptr && first > 0 ? totals[job - inner] : Long::of(Op::none());
    if (args.scans_totals) {
      const auto same = [](Total each, uint64_t /*done*/ = 0) { return each; };
      total = walk(total, static_cast<const Total*>(arrays.in), static_cast<Total*>(arrays.out), offset, step, count,
                   same, same);
    } else {
      with_stored<Op>(arrays, [&]<class Stored>(Stored /*zero*/) {
        using Out = Written<Op, Stored>;
        total = walk(
            total, static_cast<const Stored*>(arrays.in), static_cast<Out*>(arrays.out), offset * arrays.direction,
            step * arrays.direction, count,
            [&](Stored element, uint64_t done) { return Long::of(Op::of(term_of<Op>(arrays, element), first + done)); },
            [](Total each) { return convert<Out>(Op::result(static_cast<typename Op::Value>(each))); });
      });
    }
    if (arrays.out == nullptr) totals[job] = total;
  }
};

/// A block copies its elements to shared memory, where each lane then runs along `scan_items` of them. So rows of any
/// length and alignment are read once, in order.
///
/// The tiles of a long row publish their totals. Each `block_size`th publishes the total of all up to its end instead,
/// so a tile needs at most one total for each thread, and always the same ones: results do not depend on timing.
template <class Op>
struct RowScan {
  using Arguments = RowScanArguments;
  static constexpr const char* name = "row_scan";
  static constexpr int max_threads = block_size;
  using Term = typename Op::Term;
  using Value = typename Op::Value;
  using Long = Carried<Op>;
  using Total = typename Long::Value;

  /// Each 32 bits of a published total carry a mark beside them, so that it needs no fence.
  static constexpr int words = sizeof(Total) / 4;
  static constexpr uint64_t mark = uint64_t{1} << 32;
  static_assert(sizeof(Total) <= scan_total_bytes);

  /// Keeps lanes that are `scan_items` apart in different banks.
  WICK_HD static constexpr uint32_t padded(uint32_t i) { return i + i / warp_size; }

  WICK_DEVICE static void publish(volatile uint64_t* slot, Total total) {
    const auto parts = bits_as<Pack<uint32_t, words>>(total);
    WICK_UNROLL
    for (int i = 0; i < words; ++i) slot[i] = mark | parts.at[i];
  }

  WICK_DEVICE static Total await(const volatile uint64_t* slot) {
    while (true) {
      Pack<uint32_t, words> parts;
      uint64_t marks = mark;
      WICK_UNROLL
      for (int i = 0; i < words; ++i) {
        const uint64_t word = slot[i];
        parts.at[i] = static_cast<uint32_t>(word);
        marks &= word;
      }
      if (marks != 0) return bits_as<Total>(parts);
    }
  }

  /// The total of a row's tiles before `tile`, whose own is `total` and is published at `slot`.
  WICK_DEVICE static Total total_before(uint64_t* slot, uint32_t tile, Total total) {
    const bool closes_group = tile % block_size == block_size - 1;
    if (thread_index() == 0 && !closes_group) publish(slot, total);
    const bool waits = thread_index() < lesser(tile, tile % block_size + 1);
    const Total earlier = waits ? await(slot - words * (thread_index() + 1)) : Long::of(Op::none());
    const Total before =
        combine<max_threads>(earlier, whole_block(), [](Total a, Total b) { return Long::merge(a, b); });
    if (thread_index() == 0 && closes_group) publish(slot, Long::merge(before, total));
    return before;
  }

  /// The merge of `total` over the lanes before this one. `total` becomes that over all of them.
  WICK_DEVICE static Value earlier_lanes(Value& total, Lanes lanes) {
    Value before = Op::none();
    WICK_NO_UNROLL
    for (uint32_t distance = 1; distance < lesser<uint32_t>(lanes.count(), warp_size); distance *= 2) {
      const Value other = shuffle_xor(total, distance);
      if ((thread_index() & distance) != 0) before = Op::merge(before, other);
      total = Op::merge(total, other);
    }
    if (lanes.count() <= warp_size) return before;

    Value* totals = shared_array<Value, block_size / warp_size>();
    const uint32_t own = thread_index() / warp_size, warps = lanes.count() / warp_size, first = own & ~(warps - 1);
    if (thread_index() % warp_size == 0) totals[own] = total;
    barrier();
    total = Op::none();
    WICK_NO_UNROLL
    for (uint32_t warp = first; warp < first + warps; ++warp) {
      if (warp == own) before = Op::merge(before, total);
      total = Op::merge(total, totals[warp]);
    }
    return before;
  }

  /// Blocks need not start in the order of their indices, and a tile must wait only for ones that have started.
  WICK_DEVICE static uint32_t take_ticket(uint32_t* counter) {
    uint32_t* ticket = shared_array<uint32_t, 1>();
    if (thread_index() == 0) *ticket = atomic_increment(counter);
    barrier();
    return *ticket;
  }

  /// Replaces a lane's terms by their results. A term's position in its row is its index plus `shift`.
  WICK_DEVICE static void finish(Term* staged, uint32_t begin, uint32_t end, uint64_t shift, Value before) {
    if constexpr (std::is_same_v<Op, RunningSum<Term>>) {
      // The terms are added among themselves first, since `before` may be so large that it would swallow each one.
      Value running = 0;
      for (uint32_t i = begin; i < end; ++i) staged[padded(i)] = before + (running += staged[padded(i)]);
    } else {
      WICK_NO_UNROLL
      for (uint32_t i = begin; i < end; ++i) {
        before = Op::merge(before, Op::of(staged[padded(i)], i + shift));
        staged[padded(i)] = Op::result(before);
      }
    }
  }

  WICK_DEVICE static void run(const Arguments& args) {
    const ScanArrays& arrays = args.arrays;
    const bool tiled = args.tiles.value > 1;
    const uint32_t block = tiled ? take_ticket(args.counter) : block_x();
    const uint32_t band = args.tiles.divide(block), tile = block - band * args.tiles.value;
    const uint32_t block_rows = block_size >> args.lanes.count_log2;
    const uint64_t first_row = uint64_t{band} * block_rows, column = uint64_t{tile} * scan_tile;
    const auto length = static_cast<uint32_t>(lesser<uint64_t>(args.length - column, scan_tile));
    const uint32_t count = static_cast<uint32_t>(lesser<uint64_t>(args.rows - first_row, block_rows)) * length;
    const int64_t offset = static_cast<int64_t>(first_row * args.length + column + thread_index()) * arrays.direction;
    const int32_t step = block_size * arrays.direction;

    Term* staged = shared_array<Term, padded(scan_tile)>();
    Term* striped = staged + padded(thread_index());
    with_stored<Op>(arrays, [&]<class Stored>(Stored zero) {
      const Stored* in = static_cast<const Stored*>(arrays.in) + offset;
      Stored loaded[scan_items];
      WICK_UNROLL
      for (int i = 0; i < scan_items; ++i) loaded[i] = thread_index() + i * block_size < count ? in[i * step] : zero;
      WICK_UNROLL
      for (int i = 0; i < scan_items; ++i) striped[padded(i * block_size)] = term_of<Op>(arrays, loaded[i]);
    });
    barrier();

    const uint32_t row_start = args.lanes.job_of(thread_index()) * length;
    const uint32_t begin = row_start + args.lanes.lane_of(thread_index()) * scan_items;
    const uint32_t end = lesser(begin + scan_items, row_start + length);
    const uint64_t shift = column - row_start;
    Value total = Op::none();
    for (uint32_t i = begin; i < end; ++i) total = Op::merge(total, Op::of(staged[padded(i)], i + shift));
    Value before = earlier_lanes(total, args.lanes);
    if (tiled) {
      const Total earlier = total_before(args.totals + uint64_t{block} * words, tile, Long::of(total));
      before = static_cast<Value>(Long::merge(Long::of(before), earlier));
    }
    finish(staged, begin, end, shift, before);
    barrier();

    with_stored<Op>(arrays, [&]<class Stored>(Stored /*zero*/) {
      auto* out = static_cast<Written<Op, Stored>*>(arrays.out) + offset;
      WICK_UNROLL
      for (int i = 0; i < scan_items; ++i) {
        if (thread_index() + i * block_size >= count) break;
        out[i * step] = convert<Written<Op, Stored>>(striped[padded(i * block_size)]);
      }
    });
  }
};

template <template <class> class Body, template <class> class Op>
const Kernel& float_scan_kernel(DType dtype) {
  return dtype == float64 ? kernel<Body<Op<double>>>() : kernel<Body<Op<float>>>();
}

template <template <class> class Body>
const Kernel& scan_kernel_of(ScanOp op, DType dtype) {
  switch (op) {
    case ScanOp::sum:
      return dtype == int64 ? kernel<Body<RunningSum<uint64_t>>>() : float_scan_kernel<Body, RunningSum>(dtype);
    case ScanOp::product:
      return dtype == int64 ? kernel<Body<RunningProduct<uint64_t>>>() : float_scan_kernel<Body, RunningProduct>(dtype);
    case ScanOp::log_sum_exp:
      return float_scan_kernel<Body, RunningLogSum>(dtype);
    default:
      return element_size(dtype) == 8 ? kernel<Body<RunningExtreme<uint64_t>>>()
                                      : kernel<Body<RunningExtreme<uint32_t>>>();
  }
}

}  // namespace

const Kernel& scan_kernel(ScanOp op, DType dtype) { return scan_kernel_of<Scan>(op, dtype); }
const Kernel& row_scan_kernel(ScanOp op, DType dtype) { return scan_kernel_of<RowScan>(op, dtype); }

}  // namespace wick::kernels::WICK_TARGET
