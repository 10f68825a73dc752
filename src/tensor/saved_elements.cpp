#include "src/tensor/saved_elements.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "src/tensor/write.h"

namespace wick::detail {
namespace {

/// How many of a storage's latest copies are searched for one that can be shared. A loop saves the same few views again
/// and again, and the limit keeps a loop over ever new views linear.
constexpr int copies_searched = 64;

/// Kernels read rows that start at a multiple of this many bytes as vectors.
constexpr int64_t row_alignment = 16;

/// `source` with a size of 1 in each dimension that only repeats its elements.
Tensor without_repeats(const TensorImpl& source) {
  Shape shape = source.shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (source.strides[dim] == 0) shape[dim] = std::min<int64_t>(shape[dim], 1);
  }
  return make_tensor(source.storage, source.dtype, shape, source.strides, source.offset);
}

/// Strides for a copy of `source`, which does not overlap itself. A gradient function may rely on the layout that its
/// op saw, so only the gaps shrink: the dimensions keep their order, aligned rows stay aligned, and dimensions that
/// could be merged still can be.
Shape with_narrow_gaps(const TensorImpl& source) {
  Dims order;
  for (int dim = 0; dim < source.shape.size(); ++dim) {
    if (source.shape[dim] > 1) order.push_back(dim);
  }
  std::ranges::sort(order, {}, [&](int64_t dim) { return source.strides[static_cast<int>(dim)]; });
  const int64_t unit = row_alignment / static_cast<int64_t>(element_size(source.dtype));
  Shape strides = source.strides;
  int64_t old_span = 1, new_span = 1;
  for (const int64_t position : order) {
    const auto dim = static_cast<int>(position);
    const bool needs_no_gap = strides[dim] == old_span || new_span == 1;
    strides[dim] = needs_no_gap ? new_span : std::min(strides[dim], (new_span + unit - 1) / unit * unit);
    old_span = source.strides[dim] * source.shape[dim];
    new_span = strides[dim] * source.shape[dim];
  }
  return strides;
}

/// A copy that is laid out like `tensor`. It fills a storage of its own, and any gaps that it is given hold zeros.
Tensor copied_with_layout(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  const Tensor distinct = without_repeats(self);
  const TensorImpl& source = impl(distinct);
  if (is_dense(source.shape, source.strides) || overlaps_itself(source.shape, source.strides)) {
    const Tensor range = make_tensor(self.storage, self.dtype, extent(self.shape, self.strides), 1, self.offset);
    return make_tensor(impl(copied(range, self.dtype)).storage, self.dtype, self.shape, self.strides);
  }
  const Shape strides = with_narrow_gaps(source);
  const Tensor memory = filled(extent(source.shape, strides), 0, self.dtype, self.device());
  write_elements(make_tensor(impl(memory).storage, self.dtype, source.shape, strides), distinct);
  return make_tensor(impl(memory).storage, self.dtype, self.shape, strides);
}

bool is_same_view(const TensorImpl& a, const TensorImpl& b) {
  return a.offset == b.offset && a.dtype == b.dtype && a.shape == b.shape && a.strides == b.strides;
}

/// Whether `copy`, which `copied_with_layout` once made of the CPU tensor `tensor`, is what it would make now.
bool is_current(const Tensor& copy, const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  const Tensor now = is_dense(self.shape, self.strides) ? tensor : copied_with_layout(tensor);
  return std::memcmp(reading(now).data, impl(copy).data(), impl(copy).storage->bytes()) == 0;
}

}  // namespace

SavedElements::SavedElements(const Tensor& tensor)
    : alias_(tensor.detach()), storage_(impl(alias_).storage.get()), version_(storage_->version()) {}

SavedElements::~SavedElements() {
  const std::lock_guard lock(storage_->saved().lock);
  unlist();
}

std::shared_ptr<SavedElements> SavedElements::save(const Tensor& tensor, bool copy_now) {
  auto saved = std::make_shared<SavedElements>(tensor);
  if (impl(tensor).numel == 0) return saved;
  if (copy_now) {
    // A loop would otherwise keep a copy of a weight for each of its steps. A GPU could not compare without a wait.
    const Tensor earlier = impl(tensor).device().is_cpu() ? saved->earlier_copy() : Tensor();
    saved->keep(earlier.defined() && is_current(earlier, tensor) ? earlier : copied_with_layout(tensor));
  } else {
    Storage::SavedLists& lists = saved->storage_->saved();
    const std::lock_guard lock(lists.lock);
    saved->list_in(lists.in_place);
  }
  return saved;
}

void SavedElements::copy_all(Storage& storage) {
  std::vector<std::shared_ptr<SavedElements>> all;
  {
    const std::lock_guard lock(storage.saved().lock);
    for (SavedElements* saved = storage.saved().in_place; saved != nullptr; saved = saved->next_) {
      if (auto alive = saved->weak_from_this().lock()) all.push_back(std::move(alive));
    }
  }
  if (all.empty()) return;
  static std::mutex mutex;  // Two threads may ask for a pointer at once.
  const std::lock_guard copying(mutex);
  std::vector<const SavedElements*> copied_here;
  for (const std::shared_ptr<SavedElements>& saved : all) {
    if (saved->has_copy_) continue;
    if (saved->version_ != storage.version()) {  // It will throw, and so needs no copy.
      const std::lock_guard lock(storage.saved().lock);
      saved->unlist();
      continue;
    }
    const auto latest = std::span(copied_here).last(std::min<size_t>(copied_here.size(), copies_searched));
    const auto same = std::ranges::find_if(
        latest, [&](const SavedElements* other) { return is_same_view(impl(other->alias_), impl(saved->alias_)); });
    const bool is_new = same == latest.end();
    saved->keep(is_new ? copied_with_layout(saved->alias_) : (*same)->copy_.detach());
    if (is_new) copied_here.push_back(saved.get());
  }
}

const Tensor& SavedElements::read() const {
  const TensorImpl& self = impl(alias_);
  const bool has_copy = has_copy_.load(std::memory_order_acquire);
  // A gradient function may write to what it reads, and so to the copy.
  const uint64_t version = storage_->version() + (has_copy ? impl(copy_).storage->version() : 0);
  WICK_CHECK(version == version_, autograd, "the ", self.dtype, self.shape,
             " tensor that it saved for backward() has since been modified in place (version ", version_, ", now ",
             version, "); write to a clone(), or call backward() before the write");
  return has_copy ? copy_ : alias_;
}

void SavedElements::keep(Tensor copy) {
  copy_ = std::move(copy);
  has_copy_.store(true, std::memory_order_release);
  const std::lock_guard lock(storage_->saved().lock);
  unlist();
  list_in(storage_->saved().copied);
}

Tensor SavedElements::earlier_copy() const {
  const std::lock_guard lock(storage_->saved().lock);
  const SavedElements* other = storage_->saved().copied;
  for (int seen = 0; other != nullptr && seen < copies_searched; other = other->next_, ++seen) {
    if (!is_same_view(impl(other->alias_), impl(alias_))) continue;
    return impl(other->copy_).storage->version() == 0 ? other->copy_.detach() : Tensor();
  }
  return {};
}

void SavedElements::list_in(SavedElements*& head) {
  next_ = std::exchange(head, this);
  link_ = &head;
  if (next_ != nullptr) next_->link_ = &next_;
}

void SavedElements::unlist() {
  if (link_ == nullptr) return;
  *link_ = next_;
  if (next_ != nullptr) next_->link_ = link_;
  link_ = nullptr;
}

void hand_out_for_writing(const Tensor& tensor) {
  TensorImpl& self = impl(tensor);
  SavedElements::copy_all(*self.storage);
  self.note_handed_out();
}

}  // namespace wick::detail
