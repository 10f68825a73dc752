// Views. The gradient of each is the inverse view, or a slice of the source's.

#include "src/ops/views.h"

#include <algorithm>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

/// Makes `inverse`, which maps a gradient to one of the source's shape, the gradient function of `result`.
template <class Inverse>
Tensor undone_by(Tensor result, const Tensor& source, const Inverse& inverse) {
  if (tracks(source)) {
    attach_view(result, source, [inverse](const Tensor& g, InputGradients in) {
      in[0].value = inverse(g);
    }).is_differentiable = true;
  }
  return result;
}

Tensor undone_by_reshape(Tensor result, const Tensor& source) {
  return undone_by(std::move(result), source, [shape = source.shape()](const Tensor& g) { return g.reshape(shape); });
}

/// `shape` with its -1, if it has one, worked out.
Shape resolved(const Shape& shape, const TensorImpl& self) {
  Shape result = shape;
  int64_t* unknown = std::find(result.begin(), result.end(), -1);
  if (unknown != result.end()) *unknown = 1;
  WICK_CHECK(std::all_of(result.begin(), result.end(), [](int64_t size) { return size >= 0; }), shape, "shape ", shape,
             " has a negative size; only one size may be -1, and the others must be 0 or more");
  checked_bytes(result, self.dtype);
  if (unknown != result.end()) {
    const int64_t known = product(result);
    WICK_CHECK(known != 0, shape, "the -1 in shape ", shape, " could be any size, since another is 0; write it out");
    *unknown = self.numel / known;
  }
  WICK_CHECK(product(result) == self.numel, shape, "shape ", shape, " does not fit the ", self.numel,
             " elements of shape ", self.shape);
  return result;
}

/// `length` positions along `dim`, all in range. With `drop`, the one position's dimension is left out.
Tensor part_of(const Tensor& source, int dim, int64_t start, int64_t length, int64_t step, bool drop = false) {
  const TensorImpl& self = impl(source);
  Shape shape = self.shape, strides = self.strides;
  shape[dim] = length;
  if (length > 1) strides[dim] *= step;
  // An empty view stays where its source starts, so that no address lies outside the storage.
  const int64_t offset = self.offset + (product(shape) == 0 ? 0 : start * self.strides[dim]);
  if (drop) {
    shape.erase(dim);
    strides.erase(dim);
  }
  Tensor part = make_view(source, shape, strides, offset);
  if (!tracks(source)) return part;
  Node& node = attach_view(part, source, [=](const Tensor& g, InputGradients in) {
    in[0].value = drop ? g.unsqueeze(dim) : g;
    in[0].slice = {dim, start, step};
  });
  node.is_differentiable = true;
  return part;
}

Dims in_order(int rank) {
  Dims dims;
  for (int dim = 0; dim < rank; ++dim) dims.push_back(dim);
  return dims;
}

}  // namespace

Tensor Tensor::view(const Shape& shape) const {
  const Call call("view");
  const TensorImpl& self = impl(*this);
  const Shape sizes = resolved(shape, self);
  const std::optional<Shape> strides = reshaped_strides(self.shape, self.strides, sizes);
  if (!strides) {
    fail(ErrorKind::shape, "shape ", self.shape, " with strides ", self.strides, " cannot be viewed as ", sizes,
         "; use reshape(), which copies where it must");
  }
  return undone_by_reshape(make_view(*this, sizes, *strides, self.offset), *this);
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Call call("reshape");
  const TensorImpl& self = impl(*this);
  const Shape sizes = resolved(shape, self);
  if (const std::optional<Shape> strides = reshaped_strides(self.shape, self.strides, sizes)) {
    return undone_by_reshape(make_view(*this, sizes, *strides, self.offset), *this);
  }
  const Tensor copy = copied(*this, self.dtype);
  return undone_by_reshape(make_tensor(impl(copy).storage, self.dtype, sizes, contiguous_strides(sizes)), *this);
}

Tensor Tensor::flatten(Integer start_dim, Integer end_dim) const {
  const Call call("flatten");
  const Shape& old = impl(*this).shape;
  const int first = wrap_dim(start_dim, old), last = wrap_dim(end_dim, old);
  WICK_CHECK(first <= last, dim, "start_dim ", start_dim, " comes after end_dim ", end_dim, " in shape ", old);
  if (old.empty()) return reshape(1);
  if (first == last) return *this;
  Shape sizes = sub_shape(old, 0, first);
  sizes.push_back(product(sub_shape(old, first, last + 1)));
  return reshape(concatenated(sizes, sub_shape(old, last + 1, old.size())));
}

Tensor Tensor::view_as(const Tensor& other) const {
  const Call call("view_as");
  return view(other.sizes());
}

Tensor Tensor::reshape_as(const Tensor& other) const {
  const Call call("reshape_as");
  return reshape(other.sizes());
}

Tensor Tensor::expand_as(const Tensor& other) const {
  const Call call("expand_as");
  return expand(other.sizes());
}

Tensor Tensor::permute(const Dims& dims) const {
  const Call call("permute");
  const TensorImpl& self = impl(*this);
  WICK_CHECK(dims.size() == self.shape.size(), dim, "dims ", dims, " must name each dimension of shape ", self.shape,
             " once");
  Shape sizes = dims, steps = dims, inverse = dims;
  std::fill(inverse.begin(), inverse.end(), -1);
  for (int i = 0; i < dims.size(); ++i) {
    const int dim = wrap_dim(dims[i], self.shape);
    WICK_CHECK(inverse[dim] == -1, dim, "dims ", dims, " name dim ", dim, " of shape ", self.shape, " twice");
    inverse[dim] = i;
    sizes[i] = self.shape[dim];
    steps[i] = self.strides[dim];
  }
  return undone_by(make_view(*this, sizes, steps, self.offset), *this,
                   [inverse](const Tensor& g) { return g.permute(inverse); });
}

Tensor Tensor::transpose(Integer dim0, Integer dim1) const {
  const Call call("transpose");
  const Shape& sizes = impl(*this).shape;
  Dims dims = in_order(sizes.size());
  const int first = wrap_dim(dim0, sizes), second = wrap_dim(dim1, sizes);
  std::swap(dims[first], dims[second]);
  return permute(dims);
}

Tensor Tensor::t() const {
  const Call call("t");
  WICK_CHECK(dim() <= 2, dim, "shape ", shape(), " has more than two dimensions; use transpose(dim0, dim1)");
  return transpose(0, -1);
}

Tensor Tensor::mT() const {
  const Call call("mT");
  WICK_CHECK(dim() >= 2, dim, "shape ", shape(), " holds no matrices; it needs at least two dimensions");
  return transpose(-2, -1);
}

Tensor Tensor::slice(Integer dim, std::optional<Integer> start, std::optional<Integer> end, Integer step) const {
  const Call call("slice");
  const Shape& sizes = impl(*this).shape;
  const int along = existing_dim(dim, sizes);
  WICK_CHECK(step > 0, value, "the step is ", step, ", but it must be positive");
  const int64_t size = sizes[along];
  const auto clamped = [&](int64_t bound) { return std::clamp<int64_t>(bound < 0 ? bound + size : bound, 0, size); };
  const int64_t first = clamped(start.value_or(0)), stop = clamped(end.value_or(size));
  return part_of(*this, along, first, stop > first ? (stop - first - 1) / step + 1 : 0, step);
}

Tensor Tensor::narrow(Integer dim, Integer start, Integer length) const {
  const Call call("narrow");
  const Shape& sizes = impl(*this).shape;
  const int along = existing_dim(dim, sizes);
  const int64_t size = sizes[along], first = start < 0 ? start + size : int64_t{start};
  WICK_CHECK(length >= 0, shape, "the length is ", length, ", but it must be 0 or more");
  WICK_CHECK(first >= 0 && first <= size && length <= size - first, index, "start ", start, " with length ", length,
             " is out of range for dim ", along, " of shape ", sizes);
  return part_of(*this, along, first, length, 1);
}

Tensor Tensor::select(Integer dim, Integer index) const {
  const Call call("select");
  const Shape& sizes = impl(*this).shape;
  const int along = existing_dim(dim, sizes);
  const int64_t size = sizes[along];
  WICK_CHECK(index >= -size && index < size, index, "index ", index, " is out of range for dim ", along, " of shape ",
             sizes, "; it must be in [", -size, ", ", size, ")");
  return part_of(*this, along, index < 0 ? index + size : int64_t{index}, 1, 1, /*drop=*/true);
}

Tensor Tensor::expand(const Shape& shape) const {
  const Call call("expand");
  const TensorImpl& self = impl(*this);
  Shape sizes = shape;
  for (int dim = 0, own = self.shape.size() - shape.size(); dim < shape.size(); ++dim, ++own) {
    if (sizes[dim] == -1 && own >= 0) sizes[dim] = self.shape[own];
  }
  checked_bytes(sizes, self.dtype);
  WICK_CHECK(broadcasts_to(self.shape, sizes), shape, "shape ", self.shape, " cannot expand to ", shape,
             "; only sizes of 1 can grow, and new dimensions go in front");
  return undone_by(make_view(*this, sizes, broadcast_strides(self.shape, self.strides, sizes), self.offset), *this,
                   [](const Tensor& g) { return g; });
}

Tensor Tensor::squeeze() const {
  const Call call("squeeze");
  Shape sizes;
  for (const int64_t size : impl(*this).shape) {
    if (size != 1) sizes.push_back(size);
  }
  return view(sizes);
}

Tensor Tensor::squeeze(Integer dim) const {
  const Call call("squeeze");
  Shape sizes = shape();
  const int along = wrap_dim(dim, sizes);
  if (!sizes.empty() && sizes[along] == 1) sizes.erase(along);
  return view(sizes);
}

Tensor Tensor::unsqueeze(Integer dim) const {
  const Call call("unsqueeze");
  Shape sizes = shape();
  sizes.insert(wrap_dim(dim, sizes, sizes.size() + 1), 1);
  return view(sizes);
}

Tensor Tensor::operator[](const Index& index) const& { return (*this)[std::initializer_list<Index>{index}]; }
Tensor Tensor::operator[](const Index& index) && { return std::move(*this)[std::initializer_list<Index>{index}]; }

Tensor Tensor::operator[](std::initializer_list<Index> indices) && {
  const Tensor source = std::move(*this);
  return source[indices];
}

Tensor Tensor::operator[](std::initializer_list<Index> indices) const& {
  const Call call("operator[]");
  const Tensor result = viewed_at(*this, indices);
  // A new handle, so that `a[range()].requires_grad_()` leaves `a` alone.
  return result.is_same(*this) ? expand(sizes()) : result;
}

Tensor Tensor::index(std::initializer_list<Index> indices) && {
  const Tensor source = std::move(*this);
  return source.index(indices);
}

Tensor Tensor::index(std::initializer_list<Index> indices) const& {
  const Call call("index");
  return (*this)[indices];
}

Tensor detail::viewed_at(const Tensor& source, std::span<const Index> indices) {
  const Shape& sizes = source.sizes();
  const auto count = [&](Index::Kind kind) { return std::ranges::count(indices, kind, &Index::kind); };
  const int64_t named = count(Index::Kind::position) + count(Index::Kind::range);
  WICK_CHECK(named <= sizes.size(), index, "got ", named, " indices for shape ", sizes, ", which has ", sizes.size(),
             " dimensions");
  WICK_CHECK(count(Index::Kind::ellipsis) <= 1, index, "only one index may be an ellipsis");

  Tensor result = source;
  int64_t dim = 0;
  // New axes come last, so that the rank never passes that of the result.
  Dims new_axes;
  for (const Index& index : indices) {
    const auto& [start, end, step] = index.range();
    switch (index.kind()) {
      case Index::Kind::position:
        result = result.select(dim, index.position());
        break;
      case Index::Kind::range:
        if (start || end || step != 1) result = result.slice(dim, start, end, step);
        ++dim;
        break;
      case Index::Kind::new_axis:
        new_axes.push_back(dim + new_axes.size());
        break;
      case Index::Kind::ellipsis:
        dim += sizes.size() - named;
        break;
    }
  }
  for (const int64_t axis : new_axes) result = result.unsqueeze(axis);
  return result;
}

}  // namespace wick
