// Copies with the elements in other places.

#include <algorithm>
#include <numeric>

#include <wick/create.h>
#include <wick/ops/arrange.h>
#include <wick/ops/elementwise.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/tensor/deferred.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// Copies `source`, read from the far end of the marked dimensions, in one pass. Only `gather` takes negative strides,
/// so this is a gather of every position, in order, along the shortest dimension.
void write_reversed(const Tensor& target, const Tensor& source, unsigned marked) {
  View out = writing(target), in = reading(source);
  for (int dim = 0; dim < in.shape.size(); ++dim) {
    if ((marked >> dim & 1) == 0) continue;
    in.data = static_cast<std::byte*>(in.data) + (in.shape[dim] - 1) * in.strides[dim] * element_size(in.dtype);
    in.strides[dim] = -in.strides[dim];
  }
  if (in.shape.size() < max_rank) {
    for (View* view : {&out, &in}) {
      view->shape.push_back(1);
      view->strides.push_back(0);
    }
  }
  const auto shortest = static_cast<int>(std::min_element(in.shape.begin(), in.shape.end()) - in.shape.begin());
  const Tensor positions = arange(in.shape[shortest], target.device());
  View index = reading(positions);
  index.shape = in.shape;
  index.strides = zero_per_dim(in.shape);
  index.strides[shortest] = 1;
  backend(target.device()).gather(out, in, shortest, index);
}

/// `shifts` has one for each dimension, from 0 to its size. Each that is not 0 cuts the copy in two.
void write_rolled(const Tensor& target, const Tensor& source, const Shape& shifts, int dim = 0) {
  if (dim == shifts.size()) return write_elements(target, source);
  const int64_t shift = shifts[dim], rest = source.size(dim) - shift;
  write_rolled(target.slice(dim, shift), source.slice(dim, 0, rest), shifts, dim + 1);
  if (shift != 0) write_rolled(target.slice(dim, 0, shift), source.slice(dim, rest), shifts, dim + 1);
}

Tensor rolled(const Tensor& input, const Shape& shifts) {
  Tensor result = allocate(input.shape(), input.dtype(), input.device());
  if (result.numel() != 0) write_rolled(result, input.detach(), shifts);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [shifts](const Tensor& g, InputGradients in) {
    Shape back = shifts;
    for (int dim = 0; dim < back.size(); ++dim) back[dim] = shifts[dim] == 0 ? 0 : g.size(dim) - shifts[dim];
    in[0].value = rolled(g, back);
  });
  return result;
}

enum class Triangle { lower, upper };

/// A mask of what lies outside the triangle, which broadcasts over the matrices.
Tensor outside(Triangle kept, const Tensor& input, int64_t diagonal) {
  WICK_CHECK(input.dim() >= 2, shape, "shape ", input.shape(), " is no matrix; it needs at least two dimensions");
  if (input.numel() == 0) return allocate(input.shape(), boolean, input.device());
  const int64_t rows = input.size(-2), columns = input.size(-1), first = std::clamp(diagonal, -rows, columns);
  const Options options{.dtype = rows + columns < INT32_MAX ? int32 : int64, .device = input.device()};
  const Tensor edge = arange(first, first + rows, options).unsqueeze(1), column = arange(columns, options);
  return kept == Triangle::lower ? column > edge : column < edge;
}

}  // namespace

Tensor flip(const Tensor& input, const Dims& dims) {
  const Call call("flip");
  const unsigned marked = dim_mask(dims, input.shape());
  if (marked == 0 || input.numel() <= 1) return input.clone();
  Tensor result = allocate(input.shape(), input.dtype(), input.device());
  write_reversed(result, input, marked);
  if (!tracks(input)) return result;
  attach_differentiable(result, {&input}, [dims](const Tensor& g, InputGradients in) { in[0].value = flip(g, dims); });
  return result;
}

Tensor roll(const Tensor& input, const Shape& shifts, const Dims& dims) {
  const Call call("roll");
  WICK_CHECK(shifts.size() == std::max(dims.size(), 1), shape, "got shifts ", shifts, " for dims ", dims,
             "; give one for each, or one alone to roll the flattened elements");
  const Shape shape = input.shape();
  if (dims.empty()) return roll(input.flatten(), shifts, 0).view(shape);
  Shape totals = zero_per_dim(shape);
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = existing_dim(dims[i], shape);
    if (input.numel() != 0) totals[dim] = (totals[dim] + shifts[i] % shape[dim] + shape[dim]) % shape[dim];
  }
  return rolled(input, totals);
}

Tensor repeat(const Tensor& input, const Shape& repeats) {
  const Call call("repeat");
  Shape shape = input.shape(), whole = repeats;
  WICK_CHECK(repeats.size() >= shape.size(), shape, "got repeats ", repeats, " for shape ", shape,
             "; give at least one for each dimension");
  while (shape.size() < repeats.size()) shape.insert(0, 1);
  for (int dim = 0; dim < shape.size(); ++dim) {
    WICK_CHECK(repeats[dim] >= 0 && !__builtin_mul_overflow(shape[dim], repeats[dim], &whole[dim]), shape,
               "cannot repeat shape ", input.shape(), " by ", repeats,
               "; each count must be 0 or more, and each size must fit in 64 bits");
  }
  if (checked_bytes(whole, input.dtype()) == 0) return input.flatten().slice(0, 0, 0).clone().view(whole);
  if (whole == shape) return input.view(shape).clone();

  // One dimension at a time keeps the rank low. Each step at least doubles the size, so all cost under twice the last.
  Tensor result = input;
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    if (repeats[dim] == 1) continue;
    result = result.reshape({product(sub_shape(shape, 0, dim)), 1, -1}).expand({-1, repeats[dim], -1}).clone();
  }
  return result.view(whole);
}

Tensor tril(const Tensor& input, Integer diagonal) {
  const Call call("tril");
  return masked_fill(input, outside(Triangle::lower, input, diagonal), 0);
}

Tensor triu(const Tensor& input, Integer diagonal) {
  const Call call("triu");
  return masked_fill(input, outside(Triangle::upper, input, diagonal), 0);
}

const Tensor& Tensor::tril_(Integer diagonal) const {
  const Call call("tril_");
  return masked_fill_(outside(Triangle::lower, *this, diagonal), 0);
}

const Tensor& Tensor::triu_(Integer diagonal) const {
  const Call call("triu_");
  return masked_fill_(outside(Triangle::upper, *this, diagonal), 0);
}

Tensor pad(const Tensor& input, const Integers& amounts, Scalar value) {
  const Call call("pad");
  Shape shape = input.shape();
  WICK_CHECK(amounts.size() % 2 == 0 && std::ssize(amounts) / 2 <= shape.size(), shape, "got ", amounts.size(),
             " amounts for shape ", shape, "; give a pair for each of its last dimensions");
  check_fits(value, input.dtype());
  Tensor kept = input;
  Shape starts = zero_per_dim(shape);
  for (int i = 0, dim = shape.size() - 1; i < std::ssize(amounts); i += 2, --dim) {
    const int64_t before = amounts[i], after = amounts[i + 1], size = shape[dim];
    const int64_t left = size + std::min<int64_t>(before, 0);
    WICK_CHECK(left >= 0 && after >= -left && !__builtin_add_overflow(size, before, &shape[dim]) &&
                   !__builtin_add_overflow(shape[dim], after, &shape[dim]),
               shape, "cannot pad dim ", dim, " of shape ", input.shape(), " by ", before, " and ", after,
               "; at most its size can be cropped, and the new size must fit in 64 bits");
    if (before < 0 || after < 0) kept = kept.slice(dim, size - left, size + std::min<int64_t>(after, 0));
    starts[dim] = std::max<int64_t>(before, 0);
  }

  const auto inside = [starts, sizes = kept.shape()](Tensor padded) {
    for (int dim = 0; dim < sizes.size(); ++dim) padded = padded.narrow(dim, starts[dim], sizes[dim]);
    return padded;
  };
  if (shape == kept.shape()) return kept.clone();
  checked_bytes(shape, input.dtype());
  const Shape strides = contiguous_strides(shape);
  const Part part{kept, std::inner_product(starts.begin(), starts.end(), strides.begin(), int64_t{0})};
  Tensor result = joined(shape, input.dtype(), input.device(), {&part, kept.numel() != 0 ? 1U : 0U}, value);
  if (!tracks(kept)) return result;
  attach_differentiable(result, {&kept}, [inside](const Tensor& g, InputGradients in) { in[0].value = inside(g); });
  return result;
}

}  // namespace wick
