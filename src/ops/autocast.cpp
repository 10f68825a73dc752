#include "src/ops/autocast.h"

#include <wick/autocast.h>

#include "src/autograd/node.h"
#include "src/ops/map.h"

namespace wick {
namespace detail {
namespace {

bool is_eligible(const Tensor& tensor) {
  return tensor.defined() && is_floating_point(impl(tensor).dtype) && impl(tensor).dtype != float64;
}

Tensor convert_parameter(std::span<const Tensor> sources, const RecipeSettings& settings) {
  return copied_in_order(sources[0], settings.dtype);
}

/// The dense parameter, frozen or not, that `tensor` is or is a view of; else null.
const Tensor* parameter_behind(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  if (!self.autograd || self.numel == 0) return nullptr;
  const Tensor& whole = self.autograd->base.defined() ? self.autograd->base : tensor;
  const TensorImpl& base = impl(whole);
  const bool is_parameter = base.autograd && base.autograd->leaf && base.storage.get() == self.storage.get();
  return is_parameter && is_dense(base.shape, base.strides) ? &whole : nullptr;
}

}  // namespace

Tensor values_in_autocast_dtype(const Tensor& tensor) {
  if (!thread_modes.autocast || !is_eligible(tensor) || tensor.dtype() == *thread_modes.autocast) return tensor;
  const DType dtype = *thread_modes.autocast;
  const Tensor* parameter = parameter_behind(tensor);
  if (parameter == nullptr) return copied_in_order(tensor, dtype);
  const TensorImpl& self = impl(tensor);
  const Tensor copy = cached_from_weights(convert_parameter, {*parameter}, {.dtype = dtype});
  return make_tensor(impl(copy).storage, dtype, self.shape, self.strides, self.offset - impl(*parameter).offset);
}

Tensor shared_values_in_autocast_dtype(const Tensor& tensor) {
  constexpr int64_t worth_sharing = 1 << 16;
  const TensorImpl& self = impl(tensor);
  if (!thread_modes.autocast || !is_eligible(tensor) || self.dtype == *thread_modes.autocast ||
      self.numel < worth_sharing || thread_modes.recomputation != nullptr || parameter_behind(tensor) != nullptr) {
    return values_in_autocast_dtype(tensor);
  }
  // A pending tensor has no memory of its own, so keeping its copy for as long as it lives costs nothing.
  if (self.storage->is_pending())
    return cached_from_weights(convert_parameter, {tensor}, {.dtype = *thread_modes.autocast});
  const Tensor kept = cached_copy(tensor);
  return kept.defined() && kept.dtype() == *thread_modes.autocast ? kept : values_in_autocast_dtype(tensor);
}

Tensor to_autocast_dtype(const Tensor& tensor) {
  Tensor values = values_in_autocast_dtype(tensor);
  if (values.is_same(tensor) || !tracks(tensor)) return values;
  Node& node = attach_differentiable(values, {&tensor}, pass_through);
  node.reusable = true;
  node.dtype = tensor.dtype();
  return values;
}

Tensor to_float32(const Tensor& tensor) { return is_eligible(tensor) ? tensor.to(float32) : tensor; }

Tensor cached_copy(const Tensor& parameter) { return find_cached(convert_parameter, parameter); }

}  // namespace detail

using namespace detail;

Autocast::Autocast(std::optional<DType> dtype)
    : outer_dtype_(thread_modes.autocast), outer_call_(thread_modes.call.name) {
  WICK_CHECK(!dtype || *dtype == bfloat16 || *dtype == float16, dtype, "Autocast: the dtype is ", *dtype,
             ", but it must be bfloat16 or float16, or std::nullopt to turn autocast off");
  thread_modes.autocast = dtype;
  // A guard in a gradient function makes the ops there the user's own calls again.
  if (dtype) thread_modes.call.name = nullptr;
}

Autocast::~Autocast() {
  thread_modes.autocast = outer_dtype_;
  thread_modes.call.name = outer_call_;
}

std::optional<DType> get_autocast_dtype() { return thread_modes.autocast; }

}  // namespace wick
