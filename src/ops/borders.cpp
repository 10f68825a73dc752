// Padding with a tensor's own elements. The inside is copied once, and each border is then made from the result itself.

#include <algorithm>

#include <wick/ops/arrange.h>
#include <wick/ops/reduce.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// Borders around a tensor of the shape `inside`. No amount is negative.
class Borders {
 public:
  Borders(PadMode mode, const Shape& inside, const Shape& before, const Shape& after)
      : mode_(mode), inside_(inside), before_(before), after_(after) {}

  Tensor added_to(const Tensor& input) const {
    Shape shape = inside_;
    for (int dim = 0; dim < shape.size(); ++dim) shape[dim] += before_[dim] + after_[dim];
    Tensor result = allocate(shape, input.dtype(), input.device());
    write_elements(inside_up_to(result, shape.size()), input);
    for (int dim = shape.size() - 1; dim >= 0; --dim) {
      for (const auto& [border, source] : sides(result, dim)) {
        write_elements(border, mode_ == PadMode::reflect ? flip(source, dim) : source);
      }
    }
    if (!tracks(input)) return result;
    attach_differentiable(result, {&input},
                          [*this](const Tensor& g, InputGradients in) { in[0].value = folded_into_inside(g); });
    return result;
  }

 private:
  struct Side {
    Tensor border;
    Tensor source;  ///< The elements that the border repeats.
  };

  /// Adds each border to the elements that it repeats. This and `added_to` are each other's gradients.
  Tensor folded_into_inside(const Tensor& padded) const {
    const Tensor whole = copied(padded, padded.dtype());
    for (int dim = 0; dim < inside_.size(); ++dim) {
      for (const auto& [border, source] : sides(whole, dim)) {
        source.add_(mode_ == PadMode::reflect     ? flip(border, dim)
                    : mode_ == PadMode::replicate ? sum(border, dim, true)
                                                  : border);
      }
    }
    Tensor result = inside_up_to(whole, inside_.size()).detach();
    if (!tracks(padded)) return result;
    attach_differentiable(result, {&padded},
                          [*this](const Tensor& g, InputGradients in) { in[0].value = added_to(g); });
    return result;
  }

  /// `padded` without the borders of the dimensions before `end`.
  Tensor inside_up_to(Tensor padded, int end) const {
    for (int dim = 0; dim < end; ++dim) {
      if (padded.size(dim) != inside_[dim]) padded = padded.narrow(dim, before_[dim], inside_[dim]);
    }
    return padded;
  }

  /// The borders along `dim`, which include their corners with the borders of later dimensions.
  std::vector<Side> sides(const Tensor& padded, int dim) const {
    std::vector<Side> found;
    for (const bool is_after : {false, true}) {
      const int64_t width = is_after ? after_[dim] : before_[dim];
      if (width == 0) continue;
      const int64_t length = mode_ == PadMode::replicate ? 1 : width, skipped = mode_ == PadMode::reflect ? 1 : 0;
      const bool reads_end = is_after != (mode_ == PadMode::circular);
      const Tensor slab = inside_up_to(padded, dim);
      found.push_back(
          {slab.narrow(dim, is_after ? before_[dim] + inside_[dim] : 0, width),
           slab.narrow(dim, before_[dim] + (reads_end ? inside_[dim] - skipped - length : skipped), length)});
    }
    return found;
  }

  PadMode mode_;
  Shape inside_, before_, after_;
};

}  // namespace

Tensor pad(const Tensor& input, const Integers& amounts, PadMode mode, Scalar value) {
  const Call call("pad");
  if (mode == PadMode::constant) return pad(input, amounts, value);
  WICK_CHECK(value.as<double>() == 0, value, "the value is ", value,
             ", but only PadMode::constant takes one; leave it out");
  const Shape shape = input.shape();
  WICK_CHECK(amounts.size() % 2 == 0 && std::ssize(amounts) / 2 <= shape.size(), shape, "got ", amounts.size(),
             " amounts for shape ", shape, "; give a pair for each of its last dimensions");

  // As in PyTorch, a circle closes over what is left after cropping, while the other modes may repeat what is cropped.
  const bool crops_first = mode == PadMode::circular;
  Shape before = zero_per_dim(shape), after = before;
  std::vector<int64_t> crops(amounts.size());
  std::ranges::transform(amounts, crops.begin(), [](int64_t amount) { return std::min<int64_t>(amount, 0); });
  const bool has_crops = std::ranges::any_of(crops, [](int64_t amount) { return amount < 0; });
  const Tensor source = has_crops && crops_first ? pad(input, crops) : input;
  for (int i = 0, dim = shape.size() - 1; i < std::ssize(amounts); i += 2, --dim) {
    before[dim] = amounts[i] - crops[i];
    after[dim] = amounts[i + 1] - crops[i + 1];
    const int64_t size = source.size(dim);
    const int64_t widest = size == 0                  ? 0
                           : mode == PadMode::reflect ? size - 1
                           : crops_first              ? size
                                                      : (INT64_MAX - size) / 2;
    WICK_CHECK(before[dim] <= widest && after[dim] <= widest, shape, "cannot pad dim ", dim, " of shape ", shape,
               " by ", amounts[i], " and ", amounts[i + 1], "; in this mode each amount can be at most ", widest);
  }
  const Tensor padded = Borders(mode, source.shape(), before, after).added_to(source);
  return has_crops && !crops_first ? pad(padded, crops) : padded;
}

}  // namespace wick
