// Moving tensors to another device in place.

#include <unordered_set>

#include "src/tensor/gpu_memory.h"
#include "src/tensor/graph.h"
#include "src/tensor/transfer.h"

namespace wick {
namespace {

using namespace detail;

/// The tensors with their gradients and companions, each once, less those that are on `device` already.
std::vector<Tensor> travellers(std::span<const Tensor> tensors, Device device) {
  std::vector<Tensor> found(tensors.begin(), tensors.end()), moving;
  std::unordered_set<const TensorImpl*> seen;
  for (size_t i = 0; i < found.size(); ++i) {
    const Tensor tensor = found[i];
    const TensorImpl& self = impl(tensor);
    if (!seen.insert(&self).second) continue;
    WICK_CHECK(tensor.is_leaf(), autograd, "a ", self.dtype, self.shape,
               " tensor is the result of a recorded op, and cannot move in place; use to(device), or detach() it");
    if (self.device() != device) moving.push_back(tensor);
    if (Tensor gradient = tensor.grad(); gradient.defined()) found.push_back(std::move(gradient));
    found.insert(found.end(), self.companions.begin(), self.companions.end());
  }
  return moving;
}

}  // namespace

void move_to(std::span<const Tensor> tensors, Device device, Place place) {
  const Call call("move_to", place);
  const std::vector<Tensor> moving = travellers(tensors, device);

  std::vector<Tensor> copies(moving.size());
  std::vector<Region> gathered;
  for (size_t i = 0; i < moving.size(); ++i) {
    const TensorImpl& self = impl(moving[i]);
    if (self.device().is_cpu() && self.numel != 0 && is_dense(self.shape, self.strides)) {
      gathered.push_back({self.storage.get(), self.data(), self.numel * element_size(self.dtype)});
    } else {
      copies[i] = transfer(moving[i], device, self.dtype);
    }
  }
  const std::vector<Ref<Storage>> landed = upload_together(device, gathered);

  // Nothing below can fail, so either all move or none does.
  auto next_landed = landed.begin();
  for (size_t i = 0; i < moving.size(); ++i) {
    TensorImpl& self = impl(moving[i]);
    self.offset = 0;
    if (copies[i].defined()) {
      self.storage = impl(copies[i]).storage;
      self.strides = impl(copies[i]).strides;
    } else {
      self.storage = *next_landed++;
    }
    note_moved(self);
  }
}

}  // namespace wick
