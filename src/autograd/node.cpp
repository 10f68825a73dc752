#include "src/autograd/node.h"

#include <algorithm>
#include <set>

#include <wick/create.h>
#include <wick/ops.h>

#include "src/autograd/higher_order.h"
#include "src/autograd/recompute.h"
#include "src/core/layout.h"
#include "src/tensor/paging.h"
#include "src/tensor/saved_elements.h"
#include "src/tensor/weight_cache.h"
#include "src/tensor/write.h"

namespace wick {
namespace detail {
namespace {

AutogradState& state_of(TensorImpl& self) {
  if (!self.autograd) self.autograd.reset(new AutogradState());
  return *self.autograd;
}

Leaf& leaf_of(TensorImpl& self) {
  AutogradState& state = state_of(self);
  if (!state.leaf) state.leaf = Ref<Leaf>(new Leaf);
  return *state.leaf;
}

/// Null if `self` is no view, or if `move_to` has left it behind.
const Tensor* base_of(const TensorImpl& self) {
  if (!self.autograd || !self.autograd->base.defined()) return nullptr;
  const Tensor& base = self.autograd->base;
  return impl(base).storage.get() == self.storage.get() ? &base : nullptr;
}

uint64_t sequence_of(const Tensor& base) {
  const TensorImpl& self = impl(base);
  return self.autograd && self.autograd->node ? self.autograd->node->sequence : 0;
}

Ref<Node> make_node(const TensorImpl& value, std::span<const Tensor* const> inputs, Backward backward) {
  // Taking an input's node may create it, and it must come earlier in the sequence.
  std::vector<Ref<Node>> edges;
  edges.reserve(inputs.size());
  for (const Tensor* input : inputs) {
    edges.push_back(node_of(input) != nullptr ? impl(*input).autograd->node : Ref<Node>());
  }
  Ref<Node> node(new Node(value));
  node->inputs = std::move(edges);
  node->backward = std::move(backward);
  return node;
}

[[gnu::noinline]] void follow_base(TensorImpl& view, const Tensor& base) {
  Ref<Node> node;
  if (sequence_of(base) != 0) {
    const Call call(Call::Nested{}, "view");
    const Tensor* inputs[] = {&base};
    node = make_node(view, inputs, nullptr);
    node->base = node->inputs[0].get();
    node->placement = std::make_unique<Placement>(view, impl(base));
    node->reusable = true;
  }
  view.autograd->node = std::move(node);
  view.autograd->base_sequence = sequence_of(base);
}

/// A copy of `name` that lasts as long as any graph, error or profile that quotes it.
const char* interned(const char* name) {
  static std::mutex mutex;
  static auto& names = *new std::set<std::string, std::less<>>;
  const std::lock_guard lock(mutex);
  const auto known = names.find(name);
  return (known != names.end() ? known : names.emplace(name).first)->c_str();
}

/// Whether the user could write `tensor` through a pointer with no further call to wick.
///
/// A pointer from `data()` into a GPU's memory is good only until the tensor's next use, so a program has to ask again.
/// We rely on that only for parameters, of which a loop would otherwise keep a copy for each of its steps.
bool may_change_unannounced(const Tensor& tensor) {
  const TensorImpl& self = impl(tensor);
  if (!self.storage->has_escaped()) return false;
  if (self.device().is_cpu() || self.storage->is_shared()) return true;
  return !is_parameter(tensor);
}

uint64_t next_sequence() {
  static std::atomic<uint64_t> count{0};
  return count.fetch_add(1, std::memory_order_relaxed) + 1;
}

void record_custom(Tensor& output, const std::vector<Tensor>& inputs, GradientFunction gradients, const char* name,
                   bool is_differentiable) {
  const TensorImpl& self = impl(output);
  WICK_CHECK(gradients != nullptr, value, "the gradient function is empty");
  if (std::none_of(inputs.begin(), inputs.end(), [](const Tensor& input) { return tracks(input); })) return;
  check_floating_point(self);

  const bool is_input = std::any_of(inputs.begin(), inputs.end(), [&](const Tensor& t) { return t.is_same(output); });
  Tensor result = is_input || (output.requires_grad() && output.is_leaf()) ? output.detach() : output;
  std::vector<const Tensor*> edges;
  edges.reserve(inputs.size());
  for (const Tensor& input : inputs) edges.push_back(&input);
  const Call named(Call::Nested{}, interned(name != nullptr ? name : "custom op"));
  Node& node = attach(result, edges, [gradients = std::move(gradients)](const Tensor& g, InputGradients in) {
    std::vector<Tensor> values = gradients(g);
    WICK_CHECK(values.size() == in.size(), autograd, "its gradient function returned ", values.size(),
               " gradients for ", in.size(), " inputs; return one for each, undefined where there is none");
    for (size_t i = 0; i < in.size(); ++i) in[i].value = std::move(values[i]);
  });
  node.is_differentiable = is_differentiable;
  impl(result).autograd->base = Tensor();
  output = std::move(result);
}

}  // namespace

Placement::Placement(const TensorImpl& view, const TensorImpl& base)
    : base_shape_(base.shape),
      base_strides_(base.strides),
      shape_(view.shape),
      strides_(view.strides),
      offset_(view.offset - base.offset) {}

Tensor Placement::zeros(DType dtype, Device device) const {
  Tensor whole = allocate_like_base(dtype, device);
  fill_elements(whole, 0);
  return whole;
}

Tensor Placement::writable(const Tensor& gradient) const {
  if (same_strides(base_shape_, gradient.strides(), base_strides_) && is_sole_owner(gradient)) return gradient;
  Tensor whole = allocate_like_base(gradient.dtype(), gradient.device());
  whole.copy_(gradient);
  return whole;
}

void Placement::add(const Tensor& whole, Tensor gradient) const {
  if (gradient.numel() == 0) return;
  for (int dim = 0; dim < shape_.size(); ++dim) {
    if (strides_[dim] == 0 && shape_[dim] > 1) gradient = sum(gradient, dim, true);
  }
  const Shape shape = gradient.shape();
  if (!overlaps_itself(shape, strides_)) {
    part(whole, shape).add_(gradient.to(whole.device()));
    return;
  }
  // The windows of `unfold` share elements, so their gradients are scattered into the stretch of memory that they span.
  Placement stretch = *this;
  stretch.shape_ = extent(shape, strides_);
  stretch.strides_ = 1;
  const Tensor offsets = arange(stretch.shape_[0], whole.device());
  const Tensor positions = make_tensor(impl(offsets).storage, int64, shape, strides_).flatten();
  stretch.part(whole).index_add_(0, positions, gradient.to(whole.device(), whole.dtype()).flatten());
}

Tensor Placement::allocate_like_base(DType dtype, Device device) const {
  WICK_CHECK(!overlaps_itself(base_shape_, base_strides_), autograd, "cannot find the gradient through a view of ",
             base_shape_, " with strides ", base_strides_, ", whose elements share memory; clone() it first");
  const Tensor memory = allocate(extent(base_shape_, base_strides_), dtype, device);
  return make_tensor(impl(memory).storage, dtype, base_shape_, base_strides_);
}

Tensor Placement::part(const Tensor& whole, const Shape& shape) const {
  const TensorImpl& self = impl(whole);
  const int64_t offset = self.offset + (product(shape) == 0 ? 0 : offset_);
  if (!thread_modes.grad_enabled) return make_tensor(self.storage, self.dtype, shape, strides_, offset);
  Tensor view = make_view(whole, shape, strides_, offset);
  follow_base(impl(view), whole);
  return view;
}

Node::Node(const TensorImpl& value) noexcept
    : name(thread_modes.call.name),
      sequence(next_sequence()),
      shape(value.shape),
      dtype(value.dtype),
      device(value.device()),
      storage(value.storage.get()) {}

AutogradState::~AutogradState() {
  if (!leaf) return;
  Tensor gradient;  // It is freed after the lock is.
  const std::lock_guard lock(leaf->mutex);
  leaf->is_abandoned = true;
  std::swap(leaf->gradient, gradient);
}

void Node::operator delete(Node* node, std::destroying_delete_t) noexcept {
  static constinit thread_local Node* waiting = nullptr;
  static constinit thread_local bool deleting = false;
  node->next_to_delete = std::exchange(waiting, node);
  if (std::exchange(deleting, true)) return;
  while (waiting != nullptr) {
    Node* next = std::exchange(waiting, waiting->next_to_delete);
    next->~Node();
    ::operator delete(next);
  }
  deleting = false;
}

Node* current_node(TensorImpl& self) {
  if (!self.autograd) return nullptr;
  const AutogradState& state = *self.autograd;
  const Tensor* base = base_of(self);
  if (base != nullptr && !state.cut_off && sequence_of(*base) != state.base_sequence) follow_base(self, *base);
  return state.node.get();
}

Node& attach(const Tensor& output, std::span<const Tensor* const> inputs, Backward backward) {
  TensorImpl& self = impl(output);
  Ref<Node> node = make_node(self, inputs, std::move(backward));
  return *(state_of(self).node = std::move(node));
}

bool is_parameter(const Tensor& tensor) {
  const Tensor* base = base_of(impl(tensor));
  const AutogradState* state = impl(base != nullptr ? *base : tensor).autograd.get();
  // What a recorded gradient function reads from a `Saved` has only the node of the parameter or of its view.
  const Node* node = state != nullptr ? state->node.get() : nullptr;
  if (node != nullptr && (node->base != nullptr ? node->base : node)->leaf) return true;
  return (state != nullptr && state->leaf) || is_cached_result(tensor);
}

void AutogradStateDeleter::operator()(AutogradState* state) const noexcept { delete state; }

void check_write_is_seen(const Tensor& target) {
  const TensorImpl& self = impl(target);
  const bool owns_base = self.autograd && self.autograd->base.defined() && impl(self.autograd->base).is_unique();
  WICK_CHECK(!self.is_unique() || self.storage->owners() > (owns_base ? 2 : 1) || self.storage->is_borrowed(), value,
             "the target is a temporary ", self.dtype, self.shape,
             " that is no view of a lasting tensor, so the write would be lost; assign to a name or to its view");
}

void pass_through(const Tensor& gradient, InputGradients inputs) {
  for (InputGradient& input : inputs) {
    if (input.wanted) input.value = gradient;
  }
}

Tensor make_view(const Tensor& source, const Shape& shape, const Shape& strides, int64_t offset) {
  const TensorImpl& from = impl(source);
  Tensor view = make_tensor(from.storage, from.dtype, shape, strides, offset);
  AutogradState& state = state_of(impl(view));
  const Tensor* base = base_of(from);
  state.base = base != nullptr ? *base : source;
  state.base_sequence = sequence_of(state.base);
  state.cut_off =
      (base != nullptr && from.autograd->cut_off) || (!thread_modes.grad_enabled && state.base_sequence != 0);
  return view;
}

Node& attach_view(const Tensor& view, const Tensor& source, Backward backward) {
  Node& node = attach(view, {&source}, std::move(backward));
  node.reusable = true;
  const Tensor* base = base_of(impl(view));
  Node* base_node = node_of(base);
  const Node& parent = *node.inputs[0];
  if (base_node == nullptr || (&parent != base_node && parent.base != base_node)) return node;
  // A gradient that is laid out like a base with gaps could take far more memory than its elements need.
  const TensorImpl& whole = impl(*base);
  if (!is_dense(whole.shape, whole.strides)) return node;
  node.base = base_node;
  node.placement = std::make_unique<Placement>(impl(view), whole);
  return node;
}

bool tracks_write(const Tensor& target, bool source_is_tracked) {
  const TensorImpl& self = impl(target);
  if (!thread_modes.grad_enabled || !is_floating_point(self.dtype)) return false;
  const Tensor* base = base_of(self);
  const Node* node = node_of(base != nullptr ? *base : target);
  if (node == nullptr && !source_is_tracked) return false;
  WICK_CHECK(node == nullptr || !node->leaf, autograd, "cannot write in place to ", base != nullptr ? "a view of " : "",
             "a leaf that requires a gradient, ", node->dtype, node->shape,
             "; update it under a NoGrad guard, or write to a clone()");
  if (base == nullptr) return true;
  WICK_CHECK(!self.autograd->cut_off, autograd, "the view ", self.dtype, self.shape,
             " was taken under NoGrad from a tensor that requires a gradient, so a write to it cannot be recorded; "
             "take the view and write to it on the same side of the guard");
  const TensorImpl& whole = impl(*base);
  WICK_CHECK(!overlaps_itself(whole.shape, whole.strides), autograd, "cannot record a write to a view of ", whole.shape,
             " with strides ", whole.strides, ", whose elements share memory; clone() it first");
  return true;
}

void record_write(const Tensor& target, const Tensor* source, bool source_covers_old_value) {
  if (base_of(impl(target)) != nullptr) {
    const auto undo = [](const Tensor& g, InputGradient& written) {
      if (written.wanted) written.value = g.clone();
      g.zero_();
    };
    record_partial_write(target, source, undo).is_differentiable = true;
    return;
  }
  attach_differentiable(target, {source_covers_old_value ? nullptr : &target, source},
                        [](const Tensor& g, InputGradients in) {
                          if (in[0].wanted) in[0].value = filled(g.shape(), 0, g.dtype(), g.device());
                          if (in[1].wanted) in[1].value = g;
                        });
}

Node& record_partial_write(const Tensor& target, const Tensor* source, UndoWrite undo) {
  const Tensor* base = base_of(impl(target));
  const Tensor& whole = base != nullptr ? *base : target;
  return attach(
      whole, {&whole, source},
      [placement = Placement(impl(target), impl(whole)), undo = std::move(undo)](const Tensor& g, InputGradients in) {
        in[0].value = placement.writable(g);
        undo(placement.part(in[0].value), in[1]);
      });
}

void note_moved(TensorImpl& self) noexcept {
  if (!self.autograd) return;
  self.autograd->base = Tensor();
  if (!self.autograd->node) return;
  self.autograd->node->device = self.device();
  self.autograd->node->dtype = self.dtype;
}

}  // namespace detail

using namespace detail;

NoGrad::NoGrad() : was_enabled_(std::exchange(thread_modes.grad_enabled, false)) {}
NoGrad::~NoGrad() { thread_modes.grad_enabled = was_enabled_; }

bool is_grad_enabled() { return thread_modes.grad_enabled; }

Saved::Saved(const Tensor& tensor) {
  if (!tensor.defined()) return;
  if (const Node* node = node_of(tensor)) sequence_ = node->sequence;
  storage_ = impl(tensor).storage.get();
  elements_ = SavedElements::save(tensor, /*copy_now=*/thread_modes.grad_enabled && may_change_unannounced(tensor));
  if (thread_modes.recomputation != nullptr) dropped_ = thread_modes.recomputation->note_saved(tensor, *this);
  if (dropped_) {
    elements_.reset();
  } else if (Storage::is_any_paged() && !is_parameter(tensor)) {
    page_transient(tensor, PageKind::activation);
  }
}

const Tensor& Saved::operator*() const {
  static const Tensor undefined;
  if (!elements_ && !dropped_) return undefined;
  const Tensor& values = dropped_ ? dropped_->read() : elements_->read();
  SavedLinks* links = thread_modes.grad_enabled ? thread_modes.saved_links : nullptr;
  return links != nullptr ? links->link(values, sequence_, storage_) : values;
}

void mark_modified(const Tensor& tensor) {
  const Call call("mark_modified");
  check_writable(tensor);
  WICK_CHECK(!tracks_write(tensor, false), autograd, "the ", tensor.dtype(), tensor.shape(),
             " tensor requires a gradient, which a write through a pointer would make wrong; write to a new tensor and "
             "record() that");
  note_host_access(*impl(tensor).storage, Access::write);
  note_written(tensor);
}

bool needs_grad(std::initializer_list<Tensor> inputs) {
  return std::any_of(inputs.begin(), inputs.end(), [](const Tensor& input) { return tracks(input); });
}

void record(Tensor& output, const std::vector<Tensor>& inputs, GradientFunction gradients, const char* name) {
  const Call call("record");
  record_custom(output, inputs, std::move(gradients), name, /*is_differentiable=*/false);
}

void record_differentiable(Tensor& output, const std::vector<Tensor>& inputs, GradientFunction gradients,
                           const char* name) {
  const Call call("record_differentiable");
  record_custom(output, inputs, std::move(gradients), name, /*is_differentiable=*/true);
}

bool Tensor::requires_grad() const {
  const Call call("requires_grad");
  return current_node(impl(*this)) != nullptr;
}

bool Tensor::is_leaf() const {
  const Call call("is_leaf");
  const Node* node = current_node(impl(*this));
  return node == nullptr || node->leaf;
}

std::string Tensor::grad_fn() const {
  const Call call("grad_fn");
  const Node* node = current_node(impl(*this));
  return node != nullptr && !node->leaf && node->name != nullptr ? node->name : "";
}

Tensor Tensor::requires_grad_(bool required) const {
  const Call call("requires_grad_");
  TensorImpl& self = impl(*this);
  if (required == requires_grad()) return *this;
  WICK_CHECK(is_leaf(), autograd, "the ", self.dtype, self.shape,
             " tensor is the result of a recorded op, and only a leaf can be frozen; use detach()");
  if (required) check_floating_point(self);
  self.storage->note_named();  // A leaf is meant to be updated, even one that indexing made.
  leaf_of(self).frozen = !required;
  AutogradState& state = *self.autograd;
  state.node = Ref<Node>(required ? new Node(self) : nullptr);
  if (required) state.node->leaf = state.leaf;
  state.base = Tensor();  // A leaf is its own base.
  return *this;
}

Tensor Tensor::grad() const {
  const Call call("grad");
  const TensorImpl& self = impl(*this);
  if (!self.autograd || !self.autograd->leaf) return {};
  Leaf& leaf = *self.autograd->leaf;
  const std::lock_guard lock(leaf.mutex);
  return leaf.gradient;
}

void Tensor::set_grad(const Tensor& gradient) const {
  const Call call("set_grad");
  TensorImpl& self = impl(*this);
  Tensor replacement;
  if (gradient.defined()) {
    const TensorImpl& given = impl(gradient);
    WICK_CHECK(given.shape == self.shape, shape, "the gradient has shape ", given.shape, ", but the tensor has shape ",
               self.shape);
    check_same_dtype(self, given);
    check_same_device(self, given);
    // A link to the graph or to this tensor would be a cycle.
    replacement = given.autograd || &given == &self ? gradient.detach() : gradient;
  }
  Leaf& leaf = leaf_of(self);
  const std::lock_guard lock(leaf.mutex);
  std::swap(leaf.gradient, replacement);
}

Tensor Tensor::detach() const {
  const Call call("detach");
  const TensorImpl& self = impl(*this);
  return make_tensor(self.storage, self.dtype, self.shape, self.strides, self.offset);
}

}  // namespace wick
