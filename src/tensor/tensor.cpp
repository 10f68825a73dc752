// The handle: ownership, properties, and reading on the host.

#include <algorithm>
#include <cstring>

#include <wick/create.h>
#include <wick/detail/member.h>
#include <wick/detail/update.h>

#include "kernels/element.h"
#include "src/core/layout.h"
#include "src/tensor/paging.h"
#include "src/tensor/saved_elements.h"
#include "src/tensor/transfer.h"
#include "src/tensor/write.h"

namespace wick {

using namespace detail;

namespace {

[[gnu::cold, gnu::noinline]] const TensorImpl& refuse_undefined(const char* name) {
  const Call call(name);
  return impl(Tensor());
}

/// `impl`, for calls so short that they name themselves only if they fail.
[[gnu::always_inline]] inline const TensorImpl& impl_in(const char* name, const Tensor& tensor) {
  const TensorImpl* self = TensorAccess::pointer(tensor);
  return self != nullptr ? *self : refuse_undefined(name);
}

/// `wait()` and `ready()` are how a program asks to use a pointer that it has kept.
Storage& before_pointer_is_reused(const Tensor& tensor) {
  Storage& storage = *impl(tensor).storage;
  fusion::settle(storage, Access::read);
  if (storage.has_escaped()) SavedElements::copy_all(storage);
  return storage;
}

// Copying, assigning and destroying a handle save no registers, since all else that they do is in calls of these.

[[gnu::noinline]] void destroy(TensorImpl* self) noexcept { delete self; }
[[gnu::noinline]] void drop_handle(const Tensor& handle) noexcept { Link::of(handle).drop_handle(handle); }

/// Lets go of what a direct handle held.
[[gnu::always_inline]] inline void let_go(TensorImpl* self) {
  if (self != nullptr && self->release()) destroy(self);
}

[[gnu::always_inline]] inline bool may_be_intercepted() {
  return intercepting_threads.load(std::memory_order_relaxed) != 0;
}

}  // namespace

Tensor::Tensor(const Tensor& other) noexcept : impl_(other.impl_) {
  if (is_linked() || may_be_intercepted()) [[unlikely]] {
    impl_ = nullptr;
    copy_linked(other, /*is_assignment=*/false);
  } else if (impl_ != nullptr) {
    impl_->retain();
  }
}

Tensor& Tensor::operator=(const Tensor& other) & noexcept {
  if (is_linked() || other.is_linked() || may_be_intercepted()) [[unlikely]] {
    if (this != &other) copy_linked(other, /*is_assignment=*/true);
  } else {
    if (other.impl_ != nullptr) other.impl_->retain();
    let_go(std::exchange(impl_, other.impl_));
  }
  return *this;
}

Tensor& Tensor::operator=(Tensor&& other) & noexcept {
  if (is_linked() || other.is_linked()) [[unlikely]] {
    if (this != &other) take_linked(other, /*is_assignment=*/true);
  } else {
    let_go(std::exchange(impl_, std::exchange(other.impl_, nullptr)));
  }
  return *this;
}

[[gnu::noinline]] void Tensor::copy_linked(const Tensor& other, bool is_assignment) noexcept {
  if (may_be_intercepted() && copy_interceptor != nullptr && copy_interceptor->intercept(*this, other)) return;
  Link* member = Link::member_of(other);
  if (!is_assignment && other.is_linked() && (member == nullptr || !is_copying_modules)) {
    Link& link = member != nullptr ? member->copies() : Link::of(other);
    impl_ = link.new_handle();
    return link.note_place(*this, {.is_move = false, .is_assignment = false});
  }
  if (member == nullptr) member = Link::member_of(*this);
  if (member == nullptr) return Link::set_directly(*this, other);
  member->transfer(*this, other, {.is_move = false, .is_assignment = is_assignment});
}

[[gnu::noinline]] void Tensor::take_linked(Tensor& other, bool is_assignment) noexcept {
  const Link::Transfer how{.is_move = true, .is_assignment = is_assignment};
  // A member stays one when it is moved from, so that what is then assigned to it reaches its module.
  if (Link* member = Link::member_of(other)) return member->transfer(*this, other, how);
  if (Link* member = Link::member_of(*this)) {
    member->transfer(*this, other, how);
    return Link::set_directly(other, Tensor());
  }
  Tensor old;
  old.impl_ = std::exchange(impl_, std::exchange(other.impl_, nullptr));
  if (is_linked()) Link::of(*this).note_place(*this, how);
}

void Tensor::release() noexcept {
  if (is_linked()) [[unlikely]]
    return drop_handle(*this);
  if (impl_->release()) destroy(impl_);
}

Shape Tensor::shape() const { return impl_in("shape", *this).shape; }
const Shape& Tensor::sizes() const { return impl_in("sizes", *this).shape; }
Shape Tensor::strides() const { return impl_in("strides", *this).strides; }
int Tensor::dim() const { return impl_in("dim", *this).shape.size(); }
int64_t Tensor::numel() const { return impl_in("numel", *this).numel; }
DType Tensor::dtype() const { return impl_in("dtype", *this).dtype; }
Device Tensor::device() const { return impl_in("device", *this).device(); }
bool Tensor::is_pinned() const { return impl_in("is_pinned", *this).storage->is_pinned(); }

bool Tensor::is_contiguous() const {
  const TensorImpl& self = impl_in("is_contiguous", *this);
  return detail::is_contiguous(self.shape, self.strides);
}

int64_t Tensor::size(Integer dim) const {
  // Ops ask this all the time, and only an error needs the call's name.
  const int rank = defined() ? impl(*this).shape.size() : 0;
  if (dim >= -rank && dim < rank) return impl(*this).shape[static_cast<int>(dim) + (dim < 0 ? rank : 0)];
  const Call call("size");
  const TensorImpl& self = impl(*this);
  return self.shape[existing_dim(dim, self.shape)];
}

int64_t Tensor::stride(Integer dim) const {
  const Call call("stride");
  const TensorImpl& self = impl(*this);
  return self.strides[existing_dim(dim, self.shape)];
}

Scalar Tensor::read_item(Place place) const {
  const Call call("item", place);
  const TensorImpl& self = impl(*this);
  WICK_CHECK(self.numel == 1, shape, "the tensor has shape ", self.shape, ", which is ", self.numel,
             " elements and not one; reduce or index it first, or use to_vector()");
  const Tensor landed = self.device().is_cpu() ? Tensor() : transfer(*this, wick::cpu, self.dtype);
  const TensorImpl& host = landed.defined() ? impl(landed) : self;
  note_host_access(*host.storage, Access::read);
  host.storage->wait(Access::read);
  return kernels::with_element(host.dtype, [&]<class T>() {
    T value;
    std::memcpy(&value, host.data(), sizeof value);
    return Scalar(kernels::widen(value));
  });
}

void Tensor::refuse_vector(DType dtype) const {
  const Call call("to_vector");
  fail(ErrorKind::out_of_memory, "there is not enough memory for a vector of the ", numel(), " ", dtype,
       " elements of shape ", shape(), "; read a slice at a time");
}

void Tensor::read_all(void* destination, DType dtype, Place place) const {
  const Call call("to_vector", place);
  const Tensor target = from_blob(destination, shape(), dtype);
  write_elements(target, *this);
}

void* Tensor::address(std::optional<DType> expected, bool writable, Place place) const {
  const Call call("data", place);
  const TensorImpl& self = impl(*this);
  const DType asked = expected.value_or(self.dtype);
  WICK_CHECK(asked == self.dtype, dtype, "asked for a pointer to ", asked, ", but the tensor is ", self.dtype,
             self.shape, "; convert it with to(dtype), or ask for data<void>()");
  if (writable) {
    check_not_read_only(*this);
    hand_out_for_writing(*this);
  }
  expose(*self.storage, writable ? Access::write : Access::read);
  return self.data();
}

void Tensor::wait(Place place) const {
  const Call call("wait", place);
  before_pointer_is_reused(*this).wait(Access::write);
}

bool Tensor::ready(Place place) const {
  const Call call("ready", place);
  return before_pointer_is_reused(*this).ready();
}

void detail::move_together(const Tensor& tensor, const Tensor& follower) {
  const Call call("move_together");
  TensorImpl& self = impl(tensor);
  WICK_CHECK(&impl(follower) != &self, value, "a tensor cannot follow itself");
  page_like(follower, tensor, PageKind::optimizer_state);
  self.moved_together.push_back(follower);
}

void detail::stop_moving_together(const Tensor& tensor, const Tensor& follower) noexcept {
  if (!tensor.defined()) return;
  std::vector<Tensor>& all = impl(tensor).moved_together;
  const auto found = std::find_if(all.begin(), all.end(), [&](const Tensor& t) { return t.is_same(follower); });
  if (found != all.end()) all.erase(found);
}

}  // namespace wick
