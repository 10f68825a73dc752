// Softmax and cross-entropy. Their kernels take contiguous rows, or strips of columns, of the compute type.

#include <cstring>

#include "src/backend/problems/norm_operands.h"
#include "src/backend/view.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/tiles.h"

namespace wick::detail::host {
namespace {

/// An operand as rows along its last dimension.
class Rows {
 public:
  Rows(const View& view, Access access) : view_(view), widened_(view_, access, Widened::Layout::contiguous) {}

  int64_t length() const { return view_.shape.back(); }
  int64_t count() const { return view_.numel() / length(); }
  DType dtype() const { return widened_.view().dtype; }
  void* operator[](int64_t row) const { return element_at(widened_.data(), dtype(), row * length()); }
  void write_back() const { widened_.write_back(); }

  /// A short row costs about as much as one of 32 elements.
  template <class Body>
  void share(const Body& body) const {
    parallel_for(count(), items_per_task(costly_grain, std::max<int64_t>(length(), 32)), body);
  }

 private:
  View view_;
  Widened widened_;
};

/// Whether lines along the middle of [outer, length, inner] lie side by side in numbers that fill vectors.
bool has_wide_columns(const View& view) { return view.shape[2] >= 8; }

/// Forward if there is no `gradient`.
void softmax_of_columns(const View& out, const View& in, const View& gradient, bool log) {
  const Widened outputs(out, Access::write), inputs(in, Access::read), gradients(gradient, Access::read);
  const DType dtype = inputs.view().dtype;
  const auto kernel = gradient ? table().softmax[dtype].backward_columns : table().softmax[dtype].forward_columns;
  const int64_t length = in.shape[1], inner = in.shape[2];
  // Strips stay in the second-level cache between passes, if that leaves them a few lines wide.
  const int64_t width = std::clamp<int64_t>(round_up(2 * cheap_grain / length, 16), 64, simd::SoftmaxStrip::widest);
  const int64_t strips = divide_up(inner, width);
  parallel_for(in.shape[0] * strips, items_per_task(costly_grain, length * std::min(width, inner)),
               [&](int64_t task, int64_t end) {
                 for (; task < end; ++task) {
                   const int64_t left = task % strips * width, first = task / strips * length * inner + left;
                   kernel({element_at(outputs.data(), dtype, first),
                           element_at(inputs.data(), dtype, first),
                           gradient ? element_at(gradients.data(), dtype, first) : nullptr,
                           {length, std::min(width, inner - left)},
                           inner,
                           log});
                 }
               });
  outputs.write_back();
}

/// The labels, checked, and what they weigh.
class Labels {
 public:
  explicit Labels(const CrossEntropy& problem) : problem_(problem) {
    const int64_t classes = problem.logits.shape[1];
    for (int64_t row = 0; row < problem.logits.shape[0]; ++row) {
      const int64_t label = (*this)[row];
      if (!ignores(row) && (label < 0 || label >= classes)) refuse_index(label, classes);
    }
  }

  int64_t operator[](int64_t row) const { return static_cast<const int64_t*>(problem_.labels.data)[row]; }
  bool ignores(int64_t row) const { return (*this)[row] == problem_.ignore_index; }
  double weight(int64_t row) const { return ignores(row) ? 0 : numbers_of(problem_.weight).get((*this)[row], 1); }

 private:
  const CrossEntropy& problem_;
};

}  // namespace

void CpuBackend::softmax(const View& out, const View& in, bool log) {
  wait_for(out, {&in});
  if (has_wide_columns(in)) return softmax_of_columns(out, in, {}, log);
  const Rows outputs(transposed(out), Access::write), inputs(transposed(in), Access::read);
  const auto kernel = table().softmax[inputs.dtype()].forward;
  inputs.share([&](int64_t begin, int64_t end) {
    kernel(outputs[begin], inputs[begin], {end - begin, inputs.length()}, log);
  });
  outputs.write_back();
}

void CpuBackend::softmax_backward(const View& out, const View& gradient, const View& result, bool log) {
  wait_for(out, {&gradient, &result});
  if (has_wide_columns(result)) return softmax_of_columns(out, result, gradient, log);
  const Rows outputs(transposed(out), Access::write);
  const Rows gradients(transposed(gradient), Access::read), results(transposed(result), Access::read);
  const auto kernel = table().softmax[results.dtype()].backward;
  results.share([&](int64_t begin, int64_t end) {
    kernel(outputs[begin], gradients[begin], results[begin], {end - begin, results.length()}, log);
  });
  outputs.write_back();
}

void CpuBackend::cross_entropy(const View& loss, const CrossEntropy& problem) {
  wait_for(loss, {&problem.logits, &problem.labels, &problem.weight});
  wait_for(problem.saved);
  const Labels labels(problem);
  const Rows logits(problem.logits, Access::read);
  const int64_t rows = logits.count();
  const auto log_sum_exp = table().softmax[logits.dtype()].log_sum_exp;
  const Temporary scratch({rows}, float64);
  auto* losses = scratch.data<double>();
  logits.share([&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      double largest = 0, rest = 0;
      log_sum_exp(&largest, &rest, logits[row], logits.length());
      losses[row] = 0;
      if (labels.weight(row) == 0) continue;
      losses[row] =
          labels.weight(row) * (largest - kernels::Numbers{logits[row], logits.dtype()}.get(labels[row]) + rest);
    }
  });

  double total = 0, weight = 0;
  for (int64_t row = 0; row < rows; ++row) {
    total += losses[row];
    weight += labels.weight(row);
    if (!problem.reduce) numbers_of(loss).set(row, losses[row]);
  }
  const double divisor = problem.reduce && problem.mean ? weight : 1;
  numbers_of(problem.saved).set(rows, divisor);
  if (problem.reduce) numbers_of(loss).set(0, total / divisor);
}

void CpuBackend::cross_entropy_backward(const View& out, const View& gradient, const CrossEntropy& problem) {
  wait_for(out, {&gradient, &problem.logits, &problem.labels, &problem.weight, &problem.saved});
  const Labels labels(problem);
  const Rows outputs(out, Access::write), logits(problem.logits, Access::read);
  const auto label_gradient = table().softmax[logits.dtype()].label_gradient;
  const double divisor = numbers_of(problem.saved).get(logits.count());
  logits.share([&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const double incoming = numbers_of(gradient).get(problem.reduce ? 0 : row);
      if (labels.weight(row) == 0 || incoming == 0) {
        std::memset(outputs[row], 0, outputs.length() * element_size(outputs.dtype()));
        continue;
      }
      const double scale = incoming * labels.weight(row) / divisor;
      label_gradient(outputs[row], logits[row], logits.length(), labels[row], scale);
    }
  });
  outputs.write_back();
}

}  // namespace wick::detail::host
