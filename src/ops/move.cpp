// Moving tensors to another device or dtype in place.

#include "src/ops/move.h"

#include <unordered_set>

#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/detail/update.h>

#include "src/autograd/node.h"
#include "src/backend/backend.h"
#include "src/fusion/sweep.h"
#include "src/ops/quantized_storage.h"
#include "src/tensor/paging.h"
#include "src/tensor/transfer.h"

namespace wick {

using namespace detail;

std::vector<Dependant> detail::with_dependants(std::span<const Tensor> tensors, const char* remedy) {
  std::vector<Dependant> found, distinct;
  found.reserve(tensors.size());
  for (const Tensor& tensor : tensors) found.push_back({tensor, PageKind::weight});
  std::unordered_set<const TensorImpl*> seen;
  for (size_t i = 0; i < found.size(); ++i) {
    const Tensor tensor = found[i].tensor;
    const TensorImpl& self = impl(tensor);
    if (!seen.insert(&self).second) continue;
    WICK_CHECK(tensor.is_leaf(), autograd, "a ", self.dtype, self.shape,
               " tensor is the result of a recorded op, and cannot move in place; use ", remedy, ", or detach() it");
    if (const Tensor blocks = stored_form(tensor); seen.insert(&impl(blocks)).second)
      distinct.push_back({blocks, PageKind::weight});
    distinct.push_back(found[i]);
    if (Tensor gradient = tensor.grad(); gradient.defined()) found.push_back({std::move(gradient), PageKind::gradient});
    for (const Tensor& follower : self.moved_together) found.push_back({follower, PageKind::optimizer_state});
  }
  return distinct;
}

void detail::rehouse(TensorImpl& self, Ref<Storage> storage, const Shape& strides, int64_t offset) noexcept {
  self.storage = std::move(storage);
  self.own_version = self.storage->possible_writes();
  self.strides = strides;
  self.offset = offset;
  note_moved(self);
}

void move_to(std::span<const Tensor> tensors, Device device, Place place) {
  const Call call("move_to", place);
  std::vector<Tensor> moving;
  for (const auto& [tensor, kind] : with_dependants(tensors, "to(device)")) {
    if (tensor.device() != device) moving.push_back(tensor);
  }

  std::vector<Tensor> copies(moving.size());
  std::vector<Region> gathered;
  size_t bytes = 0;
  for (size_t i = 0; i < moving.size(); ++i) {
    const TensorImpl& self = impl(moving[i]);
    if (is_unloaded(moving[i])) {
      copies[i] = unloaded_like(moving[i], self.dtype, device);
    } else if (is_quantized(moving[i])) {
      copies[i] = quantized_like(moving[i], self.dtype, device);
    } else if (self.device().is_cpu() && self.numel != 0 && is_dense(self.shape, self.strides)) {
      gathered.push_back({self.storage.get(), self.data(), self.numel * element_size(self.dtype)});
      bytes += gathered.back().bytes;
    } else {
      copies[i] = transfer(moving[i], device, self.dtype);
    }
  }
  std::vector<Ref<Storage>> landed;
  fusion::take_memory(bytes, [&] { landed = cuda_backend().upload_together(device, gathered); });

  // Nothing below can fail, so either all move or none does.
  auto next_landed = landed.begin();
  for (size_t i = 0; i < moving.size(); ++i) {
    TensorImpl& self = impl(moving[i]);
    if (copies[i].defined()) {
      rehouse(self, impl(copies[i]).storage, impl(copies[i]).strides);
    } else {
      rehouse(self, *next_landed++, self.strides);
    }
  }
}

void convert_to(std::span<const Tensor> tensors, DType dtype) {
  const Call call("convert_to");
  WICK_CHECK(is_floating_point(dtype), dtype, "the dtype must be floating-point, not ", dtype);
  std::vector<Tensor> changing, copies;
  for (const auto& [tensor, kind] : with_dependants(tensors, "to(dtype)")) {
    const DType wanted = kind == PageKind::optimizer_state ? state_dtype(dtype) : dtype;
    if (tensor.dtype() == wanted || !is_floating_point(tensor.dtype())) continue;
    changing.push_back(tensor);
    copies.push_back(is_unloaded(tensor)    ? unloaded_like(tensor, wanted, tensor.device())
                     : is_quantized(tensor) ? quantized_like(tensor, wanted, tensor.device())
                                            : tensor.detach().to(wanted));
    page_like(copies.back(), tensor, std::nullopt);
  }
  for (size_t i = 0; i < changing.size(); ++i) {
    impl(changing[i]).dtype = copies[i].dtype();
    rehouse(impl(changing[i]), impl(copies[i]).storage, impl(copies[i]).strides);
  }
}

}  // namespace wick
