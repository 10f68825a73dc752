// Scans by any operator of kernels/scan.h. Floats are combined in double. A task takes whole lines.

#include "kernels/scan.h"

#include <algorithm>

#include "kernels/order.h"
#include "src/core/parallel.h"
#include "src/cpu/cpu_backend.h"

namespace wick::detail::host {
namespace {

/// Going through all the memory backward reverses each line, and only changes the order in which the lines are met.
template <class Op, class In, class Out = In>
void scan_lines(const View& out, const View& in, bool reversed, const kernels::KeyRule& rule = {}) {
  constexpr int64_t width = 256;
  const int64_t length = in.shape[1], inner = in.shape[2], groups = divide_up(inner, width);
  const int64_t direction = reversed ? -1 : 1, origin = reversed ? in.numel() - 1 : 0;
  const In* from = static_cast<const In*>(in.data) + origin;
  Out* to = static_cast<Out*>(out.data) + origin;
  const auto advance = [=](typename Op::Value& total, int64_t offset, int64_t position) {
    typename Op::Term term = from[offset * direction];
    if constexpr (kernels::finds_positions<Op>) term = rule.key_with_nan_highest(term);
    total = Op::merge(total, Op::of(term, position));
    to[offset * direction] = static_cast<Out>(Op::result(total));
  };
  const int64_t grain = items_per_task(costly_grain, length * std::min(inner, width));
  parallel_for(in.shape[0] * groups, grain, [&](int64_t task, int64_t end) {
    for (; task < end; ++task) {
      const int64_t left = task % groups * width, first = task / groups * length * inner + left;
      if (inner == 1) {
        typename Op::Value total = Op::none();
        for (int64_t row = 0; row < length; ++row) advance(total, first + row, row);
        continue;
      }
      const int64_t count = std::min(width, inner - left);
      typename Op::Value totals[width];
      std::fill_n(totals, count, Op::none());
      for (int64_t row = 0; row < length; ++row) {
        for (int64_t i = 0; i < count; ++i) advance(totals[i], first + row * inner + i, row);
      }
    }
  });
}

template <template <class> class Op>
void scan_floats(const View& out, const View& in, bool reversed) {
  if (in.dtype == float64) return scan_lines<Op<double>, double>(out, in, reversed);
  const Widened terms(in, Access::read), results(out, Access::write);
  scan_lines<Op<double>, float>(results.view(), terms.view(), reversed);
  results.write_back();
}

}  // namespace

void scan_by_operator(const View& out, const View& in, ScanOp op, bool reversed) {
  switch (op) {
    case ScanOp::sum:
      return scan_floats<kernels::RunningSum>(out, in, reversed);
    case ScanOp::product:
      if (in.dtype == int64) return scan_lines<kernels::RunningProduct<uint64_t>, uint64_t>(out, in, reversed);
      return scan_floats<kernels::RunningProduct>(out, in, reversed);
    case ScanOp::log_sum_exp:
      return scan_floats<kernels::RunningLogSum>(out, in, reversed);
    default:
      kernels::with_unsigned(element_size(in.dtype), [&]<class Item>() {
        const auto rule = kernels::KeyRule::of(in.dtype, /*descending=*/op == ScanOp::argmin);
        scan_lines<kernels::RunningExtreme<uint64_t>, Item, int64_t>(out, in, reversed, rule);
      });
  }
}

}  // namespace wick::detail::host
