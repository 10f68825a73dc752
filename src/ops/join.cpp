// Joining tensors, and cutting them into views.

#include <algorithm>

#include <wick/ops.h>

#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/tensor/deferred.h"

namespace wick {

using namespace detail;

namespace {

/// As in PyTorch, shape [0] joins with anything, so that a loop can start from an empty tensor.
bool is_placeholder(const Tensor& tensor) { return tensor.shape() == Shape(0); }

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, Integer dim) {
  const Call call("cat");
  WICK_CHECK(!tensors.empty(), value, "the list of tensors is empty; give at least one");
  const auto real = std::find_if_not(tensors.begin(), tensors.end(), is_placeholder);
  const TensorImpl& model = impl(real != tensors.end() ? *real : tensors.front());
  const int along = existing_dim(dim, model.shape);

  Shape shape = model.shape;
  DType dtype = model.dtype;
  std::vector<int64_t> starts;
  starts.reserve(tensors.size() + 1);
  starts.push_back(0);
  for (const Tensor& tensor : tensors) {
    const TensorImpl& part = impl(tensor);
    check_same_device(model, part);
    dtype = promote_types(dtype, part.dtype);
    shape[along] = along < part.shape.size() ? part.shape[along] : 0;
    WICK_CHECK(part.shape == shape || is_placeholder(tensor), shape, "tensor ", starts.size() - 1, " has shape ",
               part.shape, ", which does not fit ", model.shape, "; all sizes but that of dim ", along,
               " must be equal");
    int64_t end = 0;
    WICK_CHECK(!__builtin_add_overflow(starts.back(), shape[along], &end), shape, "the sizes of dim ", along,
               " add up to more than 64 bits hold");
    starts.push_back(end);
  }
  shape[along] = starts.back();

  checked_bytes(shape, dtype);
  const int64_t stride = contiguous_strides(shape)[along];
  std::vector<Part> parts;
  parts.reserve(tensors.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i].numel() != 0) parts.push_back({tensors[i], starts[i] * stride});
  }
  Tensor result = joined(shape, dtype, model.device(), parts);
  if (std::none_of(tensors.begin(), tensors.end(), [](const Tensor& tensor) { return tracks(tensor); })) return result;

  std::vector<const Tensor*> inputs;
  std::vector<bool> placeholders;
  for (const Tensor& tensor : tensors) {
    inputs.push_back(&tensor);
    placeholders.push_back(is_placeholder(tensor));
  }
  Node& node = attach(result, inputs, [along, starts, placeholders](const Tensor& g, InputGradients in) {
    for (size_t i = 0; i < in.size(); ++i) {
      if (!in[i].wanted) continue;
      const Tensor part = g.slice(along, starts[i], starts[i + 1]);
      in[i].value = placeholders[i] ? part.flatten() : part;
    }
  });
  node.is_differentiable = true;
  return result;
}

Tensor stack(const std::vector<Tensor>& tensors, Integer dim) {
  const Call call("stack");
  std::vector<Tensor> layers;
  layers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    WICK_CHECK(tensor.shape() == tensors[0].shape(), shape, "tensor ", layers.size(), " has shape ", tensor.shape(),
               ", but tensor 0 has shape ", tensors[0].shape(), "; they must be equal");
    layers.push_back(tensor.unsqueeze(dim));
  }
  return cat(layers, dim);
}

std::vector<Tensor> split_with_sizes(const Tensor& input, const Integers& split_sizes, Integer dim) {
  const Call call("split_with_sizes");
  const int along = existing_dim(dim, input.shape());
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t size : split_sizes) {
    WICK_CHECK(size >= 0 && size <= input.size(along) - start, shape, "part ", parts.size(), " has size ", size,
               ", but it must be from 0 to the ", input.size(along) - start, " left of dim ", along, " of shape ",
               input.shape());
    parts.push_back(input.narrow(along, start, size));
    start += size;
  }
  WICK_CHECK(start == input.size(along), shape, "the sizes add up to ", start, ", but they must cover dim ", along,
             " of shape ", input.shape());
  return parts;
}

std::vector<Tensor> split(const Tensor& input, Integer split_size, Integer dim) {
  const Call call("split");
  const int64_t size = input.size(existing_dim(dim, input.shape()));
  WICK_CHECK(split_size > 0 || (split_size == 0 && size == 0), value, "split_size is ", split_size, " for dim ", dim,
             " of shape ", input.shape(), ", but it must be positive");
  std::vector<int64_t> sizes(size == 0 ? 0 : (size - 1) / split_size, split_size);
  sizes.push_back(size - std::ssize(sizes) * split_size);
  return split_with_sizes(input, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& input, Integer chunks, Integer dim) {
  const Call call("chunk");
  const int64_t size = input.size(existing_dim(dim, input.shape()));
  WICK_CHECK(chunks > 0 && chunks <= (size == 0 ? INT32_MAX : INT64_MAX), value, "cannot cut shape ", input.shape(),
             " into ", chunks, " chunks; the count must be positive, and below 2^31 for an empty dimension");
  if (size == 0) return split_with_sizes(input, std::vector<int64_t>(chunks, 0), dim);
  return split(input, (size - 1) / chunks + 1, dim);
}

std::vector<Tensor> unbind(const Tensor& input, Integer dim) {
  const Call call("unbind");
  const int along = existing_dim(dim, input.shape());
  std::vector<Tensor> parts;
  parts.reserve(input.size(along));
  for (int64_t i = 0; i < input.size(along); ++i) parts.push_back(input.select(along, i));
  return parts;
}

}  // namespace wick
