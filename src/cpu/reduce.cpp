// Reductions and running sums. Both gather in double or int64, so a long sum never stalls.

#include <cmath>

#include "kernels/element.h"
#include "src/backend/view.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/reduction_groups.h"

namespace wick::detail::host {
namespace {

/// The running results of up to a block of outputs.
struct Results {
  union {
    double reals[Block::capacity];
    int64_t integers[Block::capacity];
  };
  int64_t positions[Block::capacity];
};

class Reduction {
 public:
  /// A sum of floats may also be written as float64.
  Reduction(ReduceOp op, const View& out, const View& in)
      : op_(op),
        out_(out),
        in_(in),
        accumulation_(op, in.dtype),
        plan_(out, in, finds_positions() ? LoopOrder::row_major : LoopOrder::memory) {}

  void run() const {
    if (plan_.part_length < plan_.length) return run_in_parts();
    parallel_for(plan_.groups.count(), items_per_task(cheap_grain, plan_.width * plan_.length),
                 [&](int64_t begin, int64_t end) {
                   Results results;
                   for (Cursor group(plan_.groups, begin); begin < end; ++begin, group.advance()) {
                     fold(partials(results), group, 0);
                     finish(results, group);
                   }
                 });
  }

 private:
  bool finds_positions() const { return op_ == ReduceOp::argmax || op_ == ReduceOp::argmin; }

  simd::Partials partials(Results& results) const {
    return {results.reals, finds_positions() ? results.positions : nullptr};
  }

  void run_in_parts() const {
    const int64_t groups = plan_.groups.count(), parts = plan_.parts();
    // Each task has cache lines of its own.
    const int64_t pitch = round_up(plan_.width, simd::line_bytes / sizeof(double));
    const Temporary scratch({2, groups, parts, pitch}, int64);
    auto *values = scratch.data<int64_t>(), *positions = values + groups * parts * pitch;
    parallel_for(groups * parts, 1, [&](int64_t task, int64_t /*end*/) {
      fold({values + task * pitch, finds_positions() ? positions + task * pitch : nullptr},
           Cursor(plan_.groups, task / parts), task % parts);
    });

    Results results;
    Cursor group(plan_.groups, 0);
    for (int64_t first = 0; first < groups * parts * pitch; first += parts * pitch, group.advance()) {
      const int64_t width = plan_.width_of(group);
      accumulation_.merge(partials(results), {values + first, pitch, 1}, {parts, width});
      for (int64_t i = 0; finds_positions() && i < width; ++i) {
        results.positions[i] = positions[first + results.positions[i] * pitch + i];
      }
      finish(results, group);
    }
  }

  void fold(const simd::Partials& results, const Cursor<2>& group, int64_t part) const {
    const auto kernel = accumulation_.kernel(plan_.across_outputs);
    accumulation_.reset(results, plan_.width_of(group));
    Block block;
    plan_.for_each_tile(group, part, [&](int64_t offset, Extent extent, int64_t position) {
      kernel(results, plan_.read(block, in_, offset, extent), extent, position);
    });
  }

  void finish(Results& results, const Cursor<2>& group) const {
    const int64_t width = plan_.width_of(group);
    accumulation_.finish(results.reals, width, plan_.length);
    const Plane tile{element_at(out_.data, out_.dtype, group.offsets[1]), 0, plan_.kept.strides[1][0]};
    if (finds_positions()) return Block::write(tile, {1, width}, int64, results.positions, int64);
    Block::write(tile, {1, width}, out_.dtype, results.reals, accumulation_.wide_dtype());
  }

  ReduceOp op_;
  const View& out_;
  const View& in_;
  Accumulation accumulation_;
  ReductionGroups plan_;
};

/// Where `Total` has bits to spare, four elements are summed among themselves, so that only one addition in four waits
/// for the one before.
template <class T, class Total>
void scan_line(T* out, const T* in, int64_t length, Total total) {
  using kernels::convert;
  int64_t i = 0;
  for (; sizeof(T) < sizeof(Total) && i + 4 <= length; i += 4) {
    const Total a = convert<Total>(in[i]), b = a + convert<Total>(in[i + 1]);
    const Total c = b + convert<Total>(in[i + 2]), d = c + convert<Total>(in[i + 3]);
    out[i] = convert<T>(total + a), out[i + 1] = convert<T>(total + b), out[i + 2] = convert<T>(total + c);
    out[i + 3] = convert<T>(total += d);
  }
  for (; i < length; ++i) out[i] = convert<T>(total += convert<Total>(in[i]));
}

/// In runs of a fixed length, which g++ vectorises even at -O2.
template <class T, class Total>
void scan_step(T* out, const T* in, Total* __restrict totals, int64_t count) {
  constexpr int run = 8;
  int64_t first = 0;
  for (; first + run <= count; first += run) {
    for (int i = 0; i < run; ++i) totals[first + i] += kernels::convert<Total>(in[first + i]);
    for (int i = 0; i < run; ++i) out[first + i] = kernels::convert<T>(totals[first + i]);
  }
  for (; first < count; ++first) out[first] = kernels::convert<T>(totals[first] += kernels::convert<Total>(in[first]));
}

/// `Total` is unsigned for integers, whose sums wrap. A few long lines are cut into segments, each of which starts from
/// the running sum of the totals before it.
template <class T, class Total>
void running_sums(const View& out, const View& in) {
  constexpr int64_t width = 1024, enough_tasks = 8;
  const int64_t outer = in.shape[0], length = in.shape[1], inner = in.shape[2], groups = divide_up(inner, width);
  const int64_t columns = std::min(inner, width);
  const int64_t segment = outer * groups < enough_tasks ? std::min(length, 8 * cheap_grain / columns) : length;
  const int64_t segments = divide_up(length, segment);
  Temporary starts;
  if (segments > 1) {
    starts = Temporary({outer, segments - 1, 1, inner}, std::is_integral_v<Total> ? int64 : float64);
    const View whole_segments{in.data,
                              in.storage,
                              in.dtype,
                              {outer, segments - 1, segment, inner},
                              {length * inner, segment * inner, inner, 1}};
    Reduction(ReduceOp::sum, starts.view(), whole_segments).run();
    const View totals = reshaped(starts.view(), {outer, segments - 1, inner});
    cpu_backend().scan(totals, totals);
  }

  parallel_for(
      outer * segments * groups, items_per_task(cheap_grain, segment * columns), [&](int64_t task, int64_t end) {
        for (; task < end; ++task) {
          const int64_t line = groups > 1 ? task / groups : task, left = (task - line * groups) * width;
          const int64_t entry = segments > 1 ? line / segments : line, top = (line - entry * segments) * segment;
          const int64_t first = (entry * length + top) * inner + left, rows = std::min(segment, length - top);
          const Total* start = top > 0 ? starts.data<Total>() + (line - entry - 1) * inner + left : nullptr;
          const T* from = static_cast<const T*>(in.data) + first;
          T* to = static_cast<T*>(out.data) + first;
          if (inner == 1) {
            scan_line<T, Total>(to, from, rows, start != nullptr ? *start : 0);
            continue;
          }
          Total totals[width];
          const int64_t count = std::min(width, inner - left);
          for (int64_t i = 0; i < count; ++i) totals[i] = start != nullptr ? start[i] : 0;
          for (int64_t row = 0; row < rows * inner; row += inner) scan_step(to + row, from + row, totals, count);
        }
      });
}

/// Dense strides for `out` that order its dimensions as those of a dense `in` are ordered.
Shape strides_in_order_of(const View& in, const View& out) {
  Shape strides = out.shape;
  for (int dim = 0; dim < strides.size(); ++dim) {
    strides[dim] = 1;
    for (int other = 0; other < strides.size(); ++other) {
      if (in.strides[other] < in.strides[dim]) strides[dim] *= out.shape[other];
    }
  }
  return strides;
}

}  // namespace

void Accumulation::reset(const simd::Partials& results, int64_t width) const {
  const bool sums = op_ == ReduceOp::sum || op_ == ReduceOp::mean;
  const bool largest = op_ == ReduceOp::max || op_ == ReduceOp::argmax;
  const double identity = sums ? 0 : op_ == ReduceOp::prod ? 1 : largest ? -HUGE_VAL : HUGE_VAL;
  if (wide_ == float64) {
    std::fill_n(static_cast<double*>(results.values), width, identity);
  } else {
    std::fill_n(static_cast<int64_t*>(results.values), width, kernels::convert<int64_t>(identity));
  }
  if (results.positions != nullptr) std::fill_n(results.positions, width, 0);
}

simd::ReduceKernels::Fold Accumulation::kernel(bool across_outputs) const {
  const simd::ReduceKernels& kernels = table().reduce[static_cast<int>(op_)][computed_];
  return across_outputs ? kernels.each_column : kernels.each_row;
}

void Accumulation::merge(const simd::Partials& results, const Plane& parts, Extent extent) const {
  reset(results, extent.columns);
  table().reduce[static_cast<int>(op_)][wide_].each_column(results, parts, extent, 0);
}

void Accumulation::finish(double* results, int64_t width, int64_t length) const {
  if (op_ != ReduceOp::mean) return;
  for (int64_t i = 0; i < width; ++i) results[i] /= static_cast<double>(length);
}

ReductionGroups::ReductionGroups(const View& out, const View& in, LoopOrder order) {
  Shape reduced_shape = in.shape;
  for (int dim = 0; dim < in.shape.size(); ++dim) {
    if (out.shape[dim] != 1) reduced_shape[dim] = 1;
  }
  kept = plan_loop<2>(out.shape, {&in.strides, &out.strides});
  reduced = plan_loop<1>(reduced_shape, {&in.strides}, order);
  length = reduced.count();

  // Vectors run along whichever of the two innermost dimensions is closer in memory, unless that one is very short.
  // Finding a position within a vector is slow, so rows need to be longer for that.
  const int64_t outputs = kept.sizes[0], run = reduced.sizes[0];
  across_outputs = run < (order == LoopOrder::row_major ? 32 : 16)
                       ? outputs > run
                       : outputs >= 8 && kept.strides[0][0] < reduced.strides[0][0];
  const int64_t stride = across_outputs ? kept.strides[0][0] : reduced.strides[0][0];
  staged = stride != 1 || in.dtype != compute_dtype(in.dtype);
  if (staged) {
    width = items_per_task(Block::capacity, across_outputs ? std::min<int64_t>(run, 16) : run);
  } else {
    width = across_outputs ? Block::capacity : items_per_task(cheap_grain, length);
  }
  width = std::min({width, outputs, Block::capacity});
  groups = in_steps_of(width, 0, kept);
  // A fused program computes a whole run before it is folded, so a run must fit in the cache.
  constexpr int64_t cached_elements = 16 * Block::capacity;
  longest_run = staged ? Block::capacity / width : across_outputs ? Block::capacity / width * 16 : cached_elements;

  constexpr int64_t enough_tasks = 128;
  const int64_t wanted = std::min(divide_up(enough_tasks, groups.count()), width * length / cheap_grain);
  part_length = wanted > 1 ? divide_up(length, wanted) : length;
}

void CpuBackend::reduce(ReduceOp op, const View& out, const View& in) {
  wait_for(out, {&in});
  if (is_contiguous(in.shape, in.strides) || !is_dense(in.shape, in.strides)) return Reduction(op, out, in).run();
  // The order of a sum must not depend on how the kept dimensions are permuted, which a fused program does not know.
  const Shape strides = strides_in_order_of(in, out);
  if (same_strides(out.shape, strides, out.strides)) return Reduction(op, out, in).run();
  const Temporary results(out.shape, out.dtype);
  View permuted = results.view();
  permuted.strides = strides;
  Reduction(op, permuted, in).run();
  copy(out, permuted);
}

void CpuBackend::scan(const View& out, const View& in, ScanOp op, bool reversed) {
  wait_for(out, {&in});
  if (op != ScanOp::sum || reversed) return scan_by_operator(out, in, op, reversed);
  if (in.dtype == int64) return running_sums<int64_t, uint64_t>(out, in);
  kernels::with_float(in.dtype, [&]<class T>() { running_sums<T, double>(out, in); });
}

}  // namespace wick::detail::host
