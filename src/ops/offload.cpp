// Moving tensors to a GPU that only caches them.

#include "src/ops/offload.h"

#include <wick/detail/loading.h>
#include <wick/detail/quantized.h>
#include <wick/offload.h>

#include "src/ops/move.h"
#include "src/ops/unloaded_storage.h"
#include "src/tensor/paging.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

bool is_whole(const TensorImpl& self) {
  return checked_bytes(self.shape, self.dtype) == self.storage->bytes() && is_dense(self.shape, self.strides);
}

Ref<Storage> paged_storage(Device device, size_t bytes, PageKind kind, const std::shared_ptr<const PagingTerms>& terms,
                           PageHome home) {
  Ref<Storage> storage = cuda_backend().allocate_later(device, bytes);
  Paging& paging = cuda_backend().paging(device);
  paging.add_offloaded(*storage, kind, terms);
  paging.set_home(*storage, std::move(home));
  return storage;
}

/// Gives `tensor` a new paged storage, whose home has a copy of its elements.
void move_to_home(const Tensor& tensor, Device device, PageKind kind, const std::shared_ptr<const PagingTerms>& terms) {
  TensorImpl& self = impl(tensor);
  const size_t bytes = checked_bytes(self.shape, self.dtype);
  const Shape strides = is_dense(self.shape, self.strides) ? self.strides : contiguous_strides(self.shape);
  const Ref<Storage> home = cuda_backend().paging(device).allocate_home(bytes);
  write_elements(make_tensor(home, self.dtype, self.shape, strides), tensor);
  rehouse(self, paged_storage(device, bytes, kind, terms, {.memory = home}), strides);
}

/// Pages a tensor that is on that GPU where it lies, if it can. Its views then stay its views.
bool page_in_place(const TensorImpl& self, PageKind kind, const std::shared_ptr<const PagingTerms>& terms) {
  fusion::settle(*self.storage, Access::read);
  return is_whole(self) && cuda_backend().paging(self.device()).add_offloaded(*self.storage, kind, terms);
}

}  // namespace

void offload(std::span<const Tensor> tensors, Device device, const OffloadOptions& options, Place place) {
  const Call call("offload", place);
  WICK_CHECK(device.is_cuda(), device, "the device is ", device, ", but it must be a GPU; to leave one, use to(cpu)");
  WICK_CHECK(options.gpu_bytes.value_or(1) > 0, value, "gpu_bytes is ", *options.gpu_bytes,
             ", but it must be above 0; leave it unset to use all that is free");
  PagingTerms asked{.gpu_bytes = {}, .stays_in_file = options.from_file};
  if (options.gpu_bytes) asked.gpu_bytes = static_cast<int64_t>(*options.gpu_bytes);
  const auto terms = std::make_shared<const PagingTerms>(asked);

  for (const auto& [tensor, kind] : with_dependants(tensors, "to(device)")) {
    if (tensor.numel() == 0 || is_unloaded(tensor) || is_quantized(tensor)) {
      move_to({&tensor, 1}, device, place);
      if (UnloadedStorage* unloaded = UnloadedStorage::of(tensor)) unloaded->terms = terms;
    } else if (tensor.device() != device || !page_in_place(impl(tensor), kind, terms)) {
      move_to_home(tensor, device, kind, terms);
    }
  }
}

bool is_offloaded(const Tensor& tensor) {
  const Call call("is_offloaded");
  const Tensor stored = stored_form(tensor);
  return impl(stored).storage->is_paged() || has_home(stored);
}

std::shared_ptr<const PagingTerms> detail::paging_terms(const Tensor& tensor) {
  if (const UnloadedStorage* unloaded = UnloadedStorage::of(tensor)) return unloaded->terms;
  const Storage& storage = *impl(tensor).storage;
  return storage.is_paged() ? cuda_backend().paging(storage.device()).terms_of(storage) : nullptr;
}

bool detail::has_home(const Tensor& tensor) { return paging_terms(tensor) != nullptr && is_whole(impl(tensor)); }

Tensor detail::take_home(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  Paging& paging = cuda_backend().paging(self.device());
  fusion::settle(*self.storage, Access::write);
  Ref<Storage> home = self.storage->is_paged() ? paging.take_home(*self.storage) : Ref<Storage>();
  if (!home) home = paging.allocate_home(self.storage->bytes());
  return make_tensor(std::move(home), self.dtype, self.shape, self.strides);
}

void detail::give_home(const Tensor& tensor, PageHome home) {
  TensorImpl& self = impl(tensor);
  if (UnloadedStorage* unloaded = UnloadedStorage::of(tensor)) {
    Ref<Storage> storage =
        paged_storage(self.device(), self.storage->bytes(), PageKind::weight, unloaded->terms, std::move(home));
    unloaded->is_left_behind = true;
    unloaded->terms = nullptr;
    return rehouse(self, std::move(storage), self.strides);
  }
  fusion::settle(*self.storage, Access::write);
  cuda_backend().paging(self.device()).set_home(*self.storage, std::move(home));
  note_written(tensor);
}

bool detail::leave_in_file(const Tensor& tensor, const FileReader& read) {
  if (!paging_terms(tensor)->stays_in_file) return false;
  give_home(tensor, {.file = [read](size_t offset, std::byte* to, size_t bytes) { read(offset, {to, bytes}); }});
  return true;
}

}  // namespace wick
