// Reductions and running sums. Both gather in double or int64, so a long sum never stalls.

#include <cmath>

#include "kernels/element.h"
#include "src/tensor/cpu/cpu_backend.h"
#include "src/tensor/cpu/tiles.h"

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

/// The outputs are cut into groups of neighbours. If that gives few tasks, the elements behind each group are cut into
/// parts too, whose results are then folded in order.
class Reduction {
 public:
  Reduction(ReduceOp op, const View& out, const View& in)
      : op_(op), out_(out), in_(in), wide_(is_floating_point(in.dtype) ? float64 : int64) {
    Shape reduced_shape = in.shape;
    for (int dim = 0; dim < in.shape.size(); ++dim) {
      if (out.shape[dim] != 1) reduced_shape[dim] = 1;
    }
    kept_ = plan_loop<2>(out.shape, {&in.strides, &out.strides});
    reduced_ = plan_loop<1>(reduced_shape, {&in.strides}, finds_positions() ? LoopOrder::row_major : LoopOrder::memory);

    // Vectors run along whichever of the two innermost dimensions is closer in memory, unless that one is very short.
    const int64_t outputs = kept_.sizes[0], run = reduced_.sizes[0];
    across_outputs_ = run < 8 ? outputs > run : outputs >= 8 && kept_.strides[0][0] < reduced_.strides[0][0];
    const int64_t stride = across_outputs_ ? kept_.strides[0][0] : reduced_.strides[0][0];
    staged_ = stride != 1 || in.dtype != compute_dtype(in.dtype);
    if (staged_) {
      width_ = items_per_task(Block::capacity, across_outputs_ ? std::min<int64_t>(run, 16) : run);
    } else {
      width_ = across_outputs_ ? Block::capacity : items_per_task(cheap_grain, reduced_.count());
    }
    width_ = std::min({width_, outputs, Block::capacity});
    groups_ = in_steps_of(width_, 0, kept_);
  }

  void run() const {
    constexpr int64_t enough_tasks = 128;
    const int64_t groups = groups_.count(), length = reduced_.count();
    const int64_t parts = std::min(ceil_div(enough_tasks, groups), width_ * length / cheap_grain);
    if (parts > 1) return run_in_parts(ceil_div(length, parts));
    parallel_for(groups, items_per_task(cheap_grain, width_ * length), [&](int64_t begin, int64_t end) {
      Results results;
      for (Cursor group(groups_, begin); begin < end; ++begin, group.advance()) {
        fold(partials(results), group, 0, length);
        finish(results, group);
      }
    });
  }

 private:
  bool finds_positions() const { return op_ == ReduceOp::argmax || op_ == ReduceOp::argmin; }
  int64_t width_of(const Cursor<2>& group) const { return std::min(width_, kept_.sizes[0] - group.index[0] * width_); }
  const simd::ReduceKernels& kernels_for(DType dtype) const { return table().reduce[static_cast<int>(op_)][dtype]; }

  simd::Partials partials(Results& results) const {
    return {results.reals, finds_positions() ? results.positions : nullptr};
  }

  void run_in_parts(int64_t part_length) const {
    const int64_t groups = groups_.count(), length = reduced_.count(), parts = ceil_div(length, part_length);
    // Each task has cache lines of its own.
    const int64_t pitch = round_up(width_, simd::line_bytes / sizeof(double));
    const Temporary scratch({2, groups, parts, pitch}, int64);
    auto *values = scratch.data<int64_t>(), *positions = values + groups * parts * pitch;
    parallel_for(groups * parts, 1, [&](int64_t task, int64_t /*end*/) {
      const int64_t begin = task % parts * part_length;
      fold({values + task * pitch, finds_positions() ? positions + task * pitch : nullptr},
           Cursor(groups_, task / parts), begin, std::min(length, begin + part_length));
    });

    Results results;
    Cursor group(groups_, 0);
    for (int64_t first = 0; first < groups * parts * pitch; first += parts * pitch, group.advance()) {
      const int64_t width = width_of(group);
      reset(partials(results), width);
      kernels_for(wide_).each_column(partials(results), {values + first, pitch, 1}, {parts, width}, 0);
      for (int64_t i = 0; finds_positions() && i < width; ++i) {
        results.positions[i] = positions[first + results.positions[i] * pitch + i];
      }
      finish(results, group);
    }
  }

  void reset(const simd::Partials& results, int64_t width) const {
    const bool sums = op_ == ReduceOp::sum || op_ == ReduceOp::mean;
    const bool largest = op_ == ReduceOp::max || op_ == ReduceOp::argmax;
    if (wide_ == float64) {
      std::fill_n(static_cast<double*>(results.values), width, sums ? 0 : largest ? -HUGE_VAL : HUGE_VAL);
    } else {
      std::fill_n(static_cast<int64_t*>(results.values), width, sums ? 0 : largest ? INT64_MIN : INT64_MAX);
    }
    if (results.positions != nullptr) std::fill_n(results.positions, width, 0);
  }

  /// The results of a group over the reduced positions from `begin` to `end`.
  void fold(const simd::Partials& results, const Cursor<2>& group, int64_t begin, int64_t end) const {
    const int64_t width = width_of(group), longest = staged_ ? Block::capacity / width : INT64_MAX;
    const DType computed = compute_dtype(in_.dtype);
    const auto kernel = across_outputs_ ? kernels_for(computed).each_column : kernels_for(computed).each_row;
    reset(results, width);
    Block block;
    for (Cursor at(reduced_, begin); begin < end;) {
      const int64_t run = std::min({longest, end - begin, reduced_.sizes[0] - at.index[0]});
      Plane tile{element_at(in_.data, in_.dtype, group.offsets[0] + at.offsets[0]), kept_.strides[0][0],
                 reduced_.strides[0][0]};
      Extent extent{width, run};
      if (across_outputs_) {
        std::swap(tile.row_stride, tile.column_stride);
        std::swap(extent.rows, extent.columns);
      }
      if (staged_) tile = {const_cast<void*>(block.read(tile, extent, in_.dtype, computed)), extent.columns, 1};
      kernel(results, tile, extent, begin);
      begin += run;
      at.advance(run);
    }
  }

  void finish(Results& results, const Cursor<2>& group) const {
    const int64_t width = width_of(group);
    if (op_ == ReduceOp::mean) {
      const auto count = static_cast<double>(reduced_.count());
      for (int64_t i = 0; i < width; ++i) results.reals[i] /= count;
    }
    const Plane tile{element_at(out_.data, out_.dtype, group.offsets[1]), 0, kept_.strides[1][0]};
    if (finds_positions()) return Block::write(tile, {1, width}, int64, results.positions, int64);
    Block::write(tile, {1, width}, out_.dtype, results.reals, wide_);
  }

  ReduceOp op_;
  const View& out_;
  const View& in_;
  DType wide_;
  Loop<2> kept_, groups_;  ///< Over `in` and `out`.
  Loop<1> reduced_;
  bool across_outputs_;
  bool staged_;    ///< The input passes through a block.
  int64_t width_;  ///< Outputs in a group.
};

/// `Total` is unsigned for integers, whose sums wrap.
template <class T, class Total>
void running_sums(const View& out, const View& in) {
  constexpr int64_t width = 256;
  const int64_t length = in.shape[1], inner = in.shape[2], groups = ceil_div(inner, width);
  const int64_t grain = items_per_task(cheap_grain, length * std::min(inner, width));
  parallel_for(in.shape[0] * groups, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t left = task % groups * width, first = task / groups * length * inner + left;
      const auto scan_columns = [&](Total* totals, int64_t columns) {
        const T* from = static_cast<const T*>(in.data) + first;
        T* to = static_cast<T*>(out.data) + first;
        for (int64_t row = 0; row < length * inner; row += inner) {
          for (int64_t i = 0; i < columns; ++i) {
            to[row + i] = kernels::convert<T>(totals[i] += kernels::convert<Total>(from[row + i]));
          }
        }
      };
      if (inner == 1) {
        Total total = 0;  // Stays in a register.
        scan_columns(&total, 1);
      } else {
        Total totals[width];
        std::fill_n(totals, std::min(width, inner), 0);
        scan_columns(totals, std::min(width, inner - left));
      }
    }
  });
}

}  // namespace

void CpuBackend::reduce(ReduceOp op, const View& out, const View& in) {
  wait_for(out, {&in});
  Reduction(op, out, in).run();
}

void CpuBackend::scan(const View& out, const View& in) {
  wait_for(out, {&in});
  if (in.dtype == int64) return running_sums<int64_t, uint64_t>(out, in);
  kernels::with_float(in.dtype, [&]<class T>() { running_sums<T, double>(out, in); });
}

}  // namespace wick::detail::host
