// The distances between all pairs of points. They are formulas over the differences, taken a block of pairs at a time
// so that the memory stays small even where nothing fuses. Large Euclidean problems go through a matrix product.

#include <algorithm>
#include <cmath>

#include <wick/ops/elementwise.h>
#include <wick/ops/matmul.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/function_ref.h"
#include "src/core/layout.h"
#include "src/ops/autocast.h"
#include "src/ops/matmul.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// Points with up to this many coordinates have a formula that spells out each one, and needs no reduction.
constexpr int64_t few_coordinates = 8;

/// Points [batch, n, d] and [batch, m, d] in float32 or float64, with no history and none empty.
class PointPairs {
 public:
  PointPairs(Tensor first, Tensor second, double p, bool allow_mm)
      : a_(std::move(first)), b_(std::move(second)), p_(p) {
    constexpr int64_t fewest_points = 26;
    constexpr double least_work = 0x1p22;
    uses_mm_ = allow_mm && p == 2 && std::max(a_.size(1), b_.size(1)) >= fewest_points &&
               static_cast<double>(a_.numel()) * static_cast<double>(b_.size(1)) >= least_work;
  }

  /// [batch, n, m]
  Tensor distances() const {
    const int64_t coordinates = a_.size(2);
    if (coordinates <= few_coordinates) {
      Tensor total;
      for (int64_t i = 0; i < coordinates; ++i) {
        const Tensor part = term(a_.select(2, i).unsqueeze(2) - b_.select(2, i).unsqueeze(1));
        total = i == 0 ? part : std::isinf(p_) ? maximum(total, part) : total + part;
      }
      return root(total);
    }
    if (uses_mm_) {
      const auto [a, b] = centred();
      const Tensor squares = sum(square(a), 2, true), products = matmul(a, b.transpose(1, 2));
      return sqrt(clamp(squares + sum(square(b), 2).unsqueeze(1) - 2 * products, 0));
    }
    Tensor result = allocate({a_.size(0), a_.size(1), b_.size(1)}, a_.dtype(), a_.device());
    for_each_block([&](const Block& block) {
      const Tensor terms = term(differences(block));
      write_elements(block.rows_of(result), root(std::isinf(p_) ? amax(terms, 3) : sum(terms, 3)));
    });
    return result;
  }

  /// Sets the gradients that are wanted, in the shapes of the points.
  void gradients(const Tensor& g, const Tensor& distances, InputGradients in) const {
    if (uses_mm_) {
      const auto [a, b] = centred();
      const Tensor weights = where(distances == 0, 0, g / distances);
      if (in[0].wanted) in[0].value = -matmul(weights, b) + a * sum(weights, 2, true);
      if (in[1].wanted) in[1].value = -matmul(weights.transpose(1, 2), a) + b * sum(weights, 1).unsqueeze(2);
      return;
    }
    if (in[0].wanted) in[0].value = filled(a_.shape(), 0, a_.dtype(), a_.device());
    if (in[1].wanted) in[1].value = filled(b_.shape(), 0, b_.dtype(), b_.device());
    if (p_ == 0) return;
    for_each_block([&](const Block& block) {
      const Tensor pulls =
          slope(differences(block), block.rows_of(distances).unsqueeze(3)) * block.rows_of(g).unsqueeze(3);
      if (in[0].wanted) write_elements(block.rows_of(in[0].value), sum(pulls, 2));
      if (in[1].wanted) block.entries_of(in[1].value).sub_(sum(pulls, 1));
    });
  }

 private:
  /// Some entries of the batch, and in those some of the first points.
  struct Block {
    int64_t entry, entries, row, rows;

    Tensor entries_of(const Tensor& tensor) const { return tensor.slice(0, entry, entry + entries); }
    Tensor rows_of(const Tensor& tensor) const { return entries_of(tensor).slice(1, row, row + rows); }
  };

  void for_each_block(FunctionRef<void(const Block&)> visit) const {
    // A GPU needs large blocks to hide its launches, and the CPU small ones that stay in its cache.
    const int64_t elements = a_.device().is_cuda() ? 1 << 25 : 1 << 20;
    const int64_t rows = std::max<int64_t>(1, elements / (b_.size(1) * b_.size(2)));
    const int64_t entries = std::max<int64_t>(1, rows / a_.size(1));
    for (int64_t entry = 0; entry < a_.size(0); entry += entries) {
      for (int64_t row = 0; row < a_.size(1); row += rows) visit({entry, entries, row, rows});
    }
  }

  /// [entries, rows, m, d]
  Tensor differences(const Block& block) const {
    return block.rows_of(a_).unsqueeze(2) - block.entries_of(b_).unsqueeze(1);
  }

  Tensor term(const Tensor& difference) const {
    if (p_ == 0) return clamp(ceil(abs(difference)), std::nullopt, 1);
    if (p_ == 2) return square(difference);
    return p_ == 1 || std::isinf(p_) ? abs(difference) : pow(abs(difference), p_);
  }

  Tensor root(const Tensor& total) const { return p_ == 0 || p_ == 1 || std::isinf(p_) ? total : pow(total, 1 / p_); }

  /// The derivative of a distance by one of its differences. It is 0 where the points meet.
  Tensor slope(const Tensor& difference, const Tensor& distance) const {
    if (p_ == 1) return sign(difference);
    if (std::isinf(p_)) return sign(difference) * (abs(difference) == distance);
    const Tensor ratio = difference / distance;
    return where(difference == 0, 0,
                 where(distance == 0, 0, p_ == 2 ? ratio : sign(difference) * pow(abs(ratio), p_ - 1)));
  }

  /// The points around a common centre. The product then loses digits only to their spread, and not to their position.
  std::pair<Tensor, Tensor> centred() const {
    const Tensor middle = mean(b_, 1, true), centre = where(isfinite(middle), middle, 0);
    return {a_ - centre, b_ - centre};
  }

  Tensor a_, b_;
  double p_;
  bool uses_mm_;
};

}  // namespace

Tensor cdist(const Tensor& x1, const Tensor& x2, Real p, Flag allow_mm) {
  const Call call("cdist");
  if (autocasts(call)) return cdist(to_float32(x1), to_float32(x2), p, allow_mm);
  WICK_CHECK(x1.dim() >= 2 && x2.dim() >= 2 && x1.size(-1) == x2.size(-1), shape, "shapes ", x1.shape(), " and ",
             x2.shape(), " do not fit; they must be [..., n, d] and [..., m, d]");
  check_floating_point(impl(x1));
  check_factors(impl(x1), impl(x2));
  WICK_CHECK(p >= 0, value, "p is ", p, ", but it must be 0 or more");
  const Shape batch = broadcast_shapes(sub_shape(x1.shape(), 0, x1.dim() - 2), sub_shape(x2.shape(), 0, x2.dim() - 2));
  const Shape shape = concatenated(batch, {x1.size(-2), x2.size(-2)});
  checked_bytes(shape, x1.dtype());
  const auto as_points = [&](const Tensor& x) {
    const Shape matrix{x.size(-2), x.size(-1)};
    const Tensor wide = x.to(wide_dtype(x.dtype())).contiguous();
    return wide.expand(concatenated(batch, matrix)).reshape(concatenated(product(batch), matrix));
  };
  const Tensor a = as_points(x1), b = as_points(x2);
  if (a.numel() == 0 || b.numel() == 0) return matmul(a, b.transpose(1, 2)).to(x1.dtype()).view(shape);

  const Tensor result = PointPairs(a.detach(), b.detach(), p, allow_mm).distances();
  if (tracks(a, b)) {
    attach(result, {&a, &b},
           [first = Saved(a), second = Saved(b), distances = Saved(result), p, allow_mm](const Tensor& g,
                                                                                         InputGradients in) {
             PointPairs(*first, *second, p, allow_mm).gradients(g, *distances, in);
           });
  }
  return result.to(x1.dtype()).reshape(shape);
}

}  // namespace wick
