// The backward pass. All its state is its own, so threads can run passes that end in the same leaves.
//
// Under `create_graph` it runs with recording on (see higher_order.h), so its own sums and writes are recorded too.

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include <wick/ops.h>

#include "src/autograd/gradient_sink.h"
#include "src/autograd/higher_order.h"
#include "src/autograd/node.h"
#include "src/core/layout.h"
#include "src/core/override.h"
#include "src/tensor/deferred.h"
#include "src/tensor/paging.h"
#include "src/tensor/write.h"

namespace wick {
namespace {

using namespace detail;
using NodeSet = std::unordered_set<const Node*>;

Tensor owned(Tensor gradient) { return is_sole_owner(gradient) ? std::move(gradient) : gradient.clone(); }

/// A leaf's gradient as an optimizer reads it.
Tensor kept(Tensor gradient) {
  gradient = gradient.contiguous();
  gradient = owned(std::move(gradient));
  page_transient(gradient, PageKind::gradient);
  return gradient;
}

/// Undoes what the op did to its input: broadcasting, promotion and a change of device.
Tensor fitted(Tensor gradient, const Node& input) {
  if (const Shape shape = gradient.shape(); shape != input.shape) {
    WICK_CHECK(broadcasts_to(input.shape, shape), autograd, "its gradient function returned shape ", shape,
               " for an input of shape ", input.shape);
    Dims repeated;
    for (int dim = 0, own = input.shape.size() - shape.size(); dim < shape.size(); ++dim, ++own) {
      if (shape[dim] != (own < 0 ? 1 : input.shape[own])) repeated.push_back(dim);
    }
    gradient = (repeated.empty() ? gradient : sum(gradient, repeated)).reshape(input.shape);
  }
  return gradient.to(input.device, input.dtype);
}

const Ref<Node>& required_node(const Tensor& tensor, const char* role) {
  WICK_CHECK(current_node(impl(tensor)) != nullptr, autograd, "the ", role, " ", tensor.dtype(), tensor.shape(),
             " does not require a gradient; call requires_grad_() on the leaves, and compute it outside NoGrad. ",
             "A gradient requires one only if it was taken with create_graph");
  return impl(tensor).autograd->node;
}

/// The gradient that a pass starts from: `given`, or else 1.
Tensor seed(const Tensor& output, const Tensor& given) {
  const TensorImpl& self = impl(output);
  if (!given.defined()) {
    WICK_CHECK(self.numel == 1, autograd, "the output has shape ", self.shape,
               ", and only a single element has an implicit gradient; reduce it with sum(), or pass a gradient");
    return filled(self.shape, 1, self.dtype, self.device());
  }
  WICK_CHECK(given.shape() == self.shape, shape, "the gradient has shape ", given.shape(),
             ", but the output has shape ", self.shape);
  if (!self.shape.empty()) check_same_device(self, impl(given));
  return given.to(self.device(), self.dtype);
}

/// The gradient of one slice of a tensor.
struct Piece {
  Tensor gradient;
  InputGradient::Slice slice;
};

/// The whole gradient as a view, if the `pieces`, which share a storage, lie side by side as their slices do.
Tensor viewed_as_one(std::vector<Piece> pieces, const Node& node) {
  std::sort(pieces.begin(), pieces.end(), [](const Piece& a, const Piece& b) { return a.slice.start < b.slice.start; });
  const TensorImpl& first = impl(pieces[0].gradient);
  const int along = pieces[0].slice.dim;
  Shape strides = first.strides;
  if (first.shape[along] == 1 && pieces.size() > 1) strides[along] = impl(pieces[1].gradient).offset - first.offset;
  int64_t covered = 0;
  for (const auto& [gradient, slice] : pieces) {
    const TensorImpl& self = impl(gradient);
    if (slice.dim != along || slice.step != 1 || slice.start != covered || self.dtype != node.dtype ||
        self.offset != first.offset + covered * strides[along]) {
      return {};
    }
    for (int dim = 0; dim < strides.size(); ++dim) {
      if (self.shape[dim] > 1 && self.strides[dim] != strides[dim]) return {};
    }
    covered += self.shape[along];
  }
  if (covered != node.shape[along] || strides[along] < 0 || first.device() != node.device) return {};
  return make_tensor(first.storage, node.dtype, node.shape, strides, first.offset);
}

/// Whether the piece is so much of the whole that it is best padded and added out of place, which fuses with the ops
/// around it. That is so for the halves of a rotary embedding.
bool is_large(const Piece& piece, const Node& node) {
  const TensorImpl& self = impl(piece.gradient);
  return piece.slice.step == 1 && self.numel != 0 && 4 * self.numel >= product(node.shape) &&
         self.dtype == node.dtype && self.device() == node.device;
}

Tensor padded(const Piece& piece, const Node& node, double padding) {
  const Part part{piece.gradient, piece.slice.start * contiguous_strides(node.shape)[piece.slice.dim]};
  Tensor whole = joined(node.shape, node.dtype, node.device, {&part, 1}, padding);
  if (!tracks(piece.gradient)) return whole;
  attach_differentiable(
      whole, {&piece.gradient},
      [slice = piece.slice, length = piece.gradient.size(piece.slice.dim)](const Tensor& g, InputGradients in) {
        in[0].value = g.narrow(slice.dim, slice.start, length);
      });
  return whole;
}

class Pass {
 public:
  struct Arrival {
    Node* node = nullptr;
    Tensor gradient;
    std::vector<Piece> held = {};  ///< In place of `gradient`: the first to arrive, while they share a storage.
  };

  /// With `route`, gradients go only to those nodes. Unless the pass `skips_views`, every view gets its whole gradient.
  /// While the pass exists, the thread records only if `create_graph` is set.
  Pass(bool retain_graph, bool create_graph, const NodeSet* route = nullptr, bool skips_views = true)
      : recording_(thread_modes.grad_enabled, create_graph),
        records_(create_graph),
        retain_graph_(retain_graph || create_graph),
        skips_views_(skips_views),
        route_(route) {}

  void send(Node& node, Tensor gradient) {
    Arrival& sum = pending_[node.sequence];
    if (sum.node == nullptr) {
      sum = {&node, std::move(gradient)};
      return;
    }
    settle(sum);
    if (!records_ && is_sole_owner(sum.gradient)) {
      sum.gradient += gradient;
    } else {
      sum.gradient = sum.gradient + gradient;
    }
  }

  /// Runs the graph, and returns the whole gradient of each node that `is_goal` picks and no sink has taken.
  template <class Predicate>
  std::vector<Arrival> run(const Predicate& is_goal, Deliveries* deliveries = nullptr) {
    std::vector<Arrival> reached;
    while (true) {
      if (deliveries != nullptr) {
        deliveries->deliver_above(pending_.empty() ? 0 : pending_.begin()->first,
                                  [&](const Node& leaf) { return withdraw_whole(leaf); });
      }
      if (pending_.empty()) break;
      Arrival next = std::move(pending_.extract(pending_.begin()).mapped());
      settle(next);
      if (is_goal(*next.node)) reached.push_back(next);
      const Node& node = *next.node;
      propagate(std::move(next));
      if (Storage::is_any_paged()) page_gradients_of_leaves(node);
    }
    return reached;
  }

 private:
  /// Pieces of one storage are held back, since an op may have written the gradients of adjacent views side by side.
  void send_slice(Node& node, Piece piece) {
    Arrival& sum = pending_[node.sequence];
    sum.node = &node;
    const auto storage_of = [](const Piece& each) { return impl(each.gradient).storage.get(); };
    if (!records_ && !sum.gradient.defined() && piece.gradient.numel() != 0 &&
        (sum.held.empty() || storage_of(sum.held[0]) == storage_of(piece))) {
      return sum.held.push_back(std::move(piece));
    }
    settle(sum);
    add_piece(sum, piece);
  }

  static void settle(Arrival& sum) {
    const std::vector<Piece> pieces = std::exchange(sum.held, {});
    if (pieces.empty()) return;
    sum.gradient = viewed_as_one(pieces, *sum.node);
    if (sum.gradient.defined()) return;
    for (const Piece& piece : pieces) add_piece(sum, piece);
  }

  /// Leaves `sum` with a gradient, of zeros if it had none, that can be added to in place.
  static void make_writable(Arrival& sum) {
    const Node& node = *sum.node;
    sum.gradient =
        sum.gradient.defined() ? owned(std::move(sum.gradient)) : filled(node.shape, 0, node.dtype, node.device);
  }

  static void add_piece(Arrival& sum, const Piece& piece) {
    const auto& [gradient, slice] = piece;
    const bool is_first = !sum.gradient.defined();
    if (is_large(piece, *sum.node)) {
      // Adding -0 changes nothing, not even the sign of a zero.
      const Tensor whole = padded(piece, *sum.node, is_first ? 0.0 : -0.0);
      sum.gradient = is_first ? whole : sum.gradient + whole;
      return;
    }
    make_writable(sum);
    if (gradient.numel() == 0) return;
    const int64_t last = slice.start + (gradient.size(slice.dim) - 1) * slice.step;
    const Tensor part = sum.gradient.slice(slice.dim, slice.start, last + 1, slice.step);
    is_first ? part.copy_(gradient) : part.add_(gradient.to(sum.node->device));
  }

  Arrival& settled(Node& node) {
    Arrival& sum = pending_[node.sequence];
    sum.node = &node;
    settle(sum);
    return sum;
  }

  /// What the base of `view` has been sent so far, laid out like it, to be added to in place.
  const Tensor& total_of_base(const Node& view) {
    Node& base = *view.base;
    Arrival& sum = settled(base);
    sum.gradient = sum.gradient.defined() ? view.placement->writable(sum.gradient)
                                          : view.placement->zeros(base.dtype, base.device);
    return sum.gradient;
  }

  /// Where a gradient for `node` can be added in place.
  Tensor total_of(Node& node) {
    if (skips_views_ && node.base != nullptr && !node.placement->repeats()) {
      return node.placement->part(total_of_base(node));
    }
    Arrival& sum = settled(node);
    make_writable(sum);
    return sum.gradient;
  }

  /// Whether the node is a view whose gradient is best added straight to its base's. Otherwise `x.t()[i]` would cost a
  /// whole gradient for `x.t()`. A large view takes the usual way, on which its gradient often needs no copy at all.
  bool goes_straight_to_base(const Node& node) const {
    constexpr int64_t small_share = 8;
    if (node.base == nullptr) return false;
    if (node.backward == nullptr) return true;
    const Node& source = *node.inputs[0];
    return skips_views_ && &source != node.base &&
           product(node.shape) <= std::max(product(source.shape), product(node.base->shape)) / small_share;
  }

  /// Takes back what `node` has been sent so far, if that can be added to in place.
  Tensor withdraw(const Node& node) {
    const auto sent = pending_.find(node.sequence);
    if (sent == pending_.end() || !sent->second.gradient.defined()) return {};
    if (!sent->second.gradient.is_contiguous() || !is_sole_owner(sent->second.gradient)) return {};
    return std::move(pending_.extract(sent).mapped().gradient);
  }

  /// These wait until the pass ends, and together they are as large as the model.
  void page_gradients_of_leaves(const Node& sender) {
    const auto page = [&](const Node* node) {
      const auto sent = node != nullptr && node->leaf ? pending_.find(node->sequence) : pending_.end();
      if (sent != pending_.end()) page_transient(sent->second.gradient, PageKind::gradient);
    };
    page(sender.base);
    for (const Ref<Node>& input : sender.inputs) page(input.get());
  }

  Tensor withdraw_whole(const Node& leaf) {
    auto sent = pending_.extract(leaf.sequence);
    if (!sent) return {};
    settle(sent.mapped());
    return kept(std::move(sent.mapped().gradient));
  }

  void propagate(Arrival arrival) {
    Node& node = *arrival.node;
    const bool is_last_use = !retain_graph_ && !node.reusable;
    inputs_.assign(node.inputs.size(), {});
    bool any_wanted = false;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      inputs_[i].node = node.inputs[i].get();
      inputs_[i].wanted = node.inputs[i] && (route_ == nullptr || route_->contains(node.inputs[i].get()));
      inputs_[i].is_last_use = is_last_use;
      any_wanted |= inputs_[i].wanted;
    }
    if (!any_wanted) return;
    WICK_CHECK(
        node.backward != nullptr || node.base != nullptr, autograd, "the graph through ", node.name, " (", node.dtype,
        node.shape,
        ") was freed by an earlier backward pass; set retain_graph in that pass, or create_graph if its gradients "
        "are part of this loss; or run the forward pass again, and detach() what is carried between steps");

    const Call call(Call::Nested{}, node.name);
    if (goes_straight_to_base(node)) return node.placement->add(total_of_base(node), std::move(arrival.gradient));
    // A write that is not recorded must not change a total that has a graph.
    const bool adds_to_total = node.is_sparse && (!records_ || node.is_differentiable);
    if (node.is_sparse) {
      Node& input = *node.inputs[0];
      inputs_[0].value = adds_to_total ? total_of(input) : filled(input.shape, 0, input.dtype, input.device);
    }
    if (!records_ && node.adds_to >= 0 && inputs_[node.adds_to].wanted) {
      inputs_[node.adds_to].value = withdraw(*node.inputs[node.adds_to]);
    }
    records_ ? run_recorded(node, arrival.gradient, inputs_) : node.backward(arrival.gradient, inputs_);
    if (adds_to_total) inputs_[0].value = Tensor();
    arrival = {};
    if (is_last_use) node.backward = nullptr;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i].wanted || !inputs_[i].value.defined()) continue;
      if (inputs_[i].slice) {
        send_slice(*node.inputs[i], {std::exchange(inputs_[i].value, {}), *inputs_[i].slice});
        continue;
      }
      Tensor value = fitted(std::move(inputs_[i].value), *node.inputs[i]);
      send(*node.inputs[i], std::move(value));
    }
  }

  Override<bool> recording_;
  bool records_, retain_graph_, skips_views_;
  const NodeSet* route_;
  std::map<uint64_t, Arrival, std::greater<>> pending_;
  std::vector<InputGradient> inputs_;
};

/// The nodes on any path from a root to a goal.
NodeSet route_between(const std::vector<Ref<Node>>& roots, const NodeSet& goals) {
  std::vector<const Node*> found;
  NodeSet seen;
  // No node that is older than every goal leads to one, so the graph of a loop's earlier steps is never walked.
  uint64_t oldest = UINT64_MAX;
  for (const Node* goal : goals) oldest = std::min(oldest, goal->sequence);
  const auto visit = [&](const Ref<Node>& node) {
    if (node && node->sequence >= oldest && seen.insert(node.get()).second) found.push_back(node.get());
  };
  std::for_each(roots.begin(), roots.end(), visit);
  for (size_t done = 0; done < found.size();) {
    const Node& node = *found[done++];
    std::for_each(node.inputs.begin(), node.inputs.end(), visit);
  }

  std::sort(found.begin(), found.end(), [](const Node* a, const Node* b) { return a->sequence < b->sequence; });
  NodeSet route;
  const auto is_on_route = [&](const Ref<Node>& node) { return route.contains(node.get()); };
  for (const Node* node : found) {
    if (goals.contains(node) || std::any_of(node->inputs.begin(), node->inputs.end(), is_on_route)) route.insert(node);
  }
  return route;
}

/// Gives a gradient an edge to its input that carries nothing. If the gradient happens not to depend on the input, as
/// that of ReLU does not, its own gradient is then zeros rather than an error.
void note_function_of(const Tensor& gradient, const Tensor& input) {
  const auto pass_on = [](const Tensor& g, InputGradients in) { in[0].value = g; };
  attach_differentiable(gradient, {&gradient, &input}, pass_on).reusable = true;
}

void accumulate(Leaf& leaf, Tensor gradient) {
  const std::lock_guard lock(leaf.mutex);
  if (leaf.is_abandoned) return;
  if (!leaf.gradient.defined()) {
    leaf.gradient = std::move(gradient);
  } else if (thread_modes.grad_enabled || node_of(leaf.gradient) != nullptr ||
             overlaps_itself(leaf.gradient.shape(), leaf.gradient.strides())) {
    leaf.gradient = leaf.gradient + gradient;
  } else {
    leaf.gradient += gradient;
  }
}

}  // namespace

bool detail::is_sole_owner(const Tensor& tensor) {
  TensorImpl& self = impl(tensor);
  if (!self.is_unique()) return false;
  if (!thread_modes.grad_enabled) {
    self.autograd.reset();  // A view lets go of its base, which may have been the storage's only other user.
  } else if (self.autograd && (self.autograd->base.defined() || (self.autograd->node && self.autograd->node->leaf))) {
    return false;  // The write would be recorded, and must not reach a base or a leaf.
  }
  const Storage& storage = *self.storage;
  if (storage.stands_for_view() || storage.unnamed_on() != nullptr) return false;  // In-place ops refuse those.
  return storage.is_unique() && !storage.is_borrowed() && !overlaps_itself(self.shape, self.strides);
}

void Tensor::backward(const Tensor& gradient, Flag retain_graph, Flag create_graph) const {
  const Call call("backward");
  const Ref<Node> root = required_node(*this, "output");
  Pass pass(retain_graph, create_graph);
  pass.send(*root, seed(*this, gradient));
  // The leaves come last, so a pass that throws changes none of them.
  Deliveries deliveries(*root, create_graph);
  auto leaves = pass.run([](const Node& node) { return node.leaf && !node.leaf->frozen; }, &deliveries);
  for (Pass::Arrival& arrival : leaves) arrival.gradient = kept(std::move(arrival.gradient));
  deliveries.finish();
  for (Pass::Arrival& arrival : leaves) accumulate(*arrival.node->leaf, std::move(arrival.gradient));
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
  const Call call("grad");
  const std::vector<Tensor>& given = options.grad_outputs;
  WICK_CHECK(given.empty() || given.size() == outputs.size(), value, "got ", given.size(), " grad_outputs for ",
             outputs.size(), " outputs; give one for each, or none");
  std::vector<Ref<Node>> roots;
  roots.reserve(outputs.size());
  for (const Tensor& output : outputs) roots.push_back(required_node(output, "output"));
  std::vector<const Node*> wanted;
  wanted.reserve(inputs.size());
  for (const Tensor& input : inputs) wanted.push_back(required_node(input, "input").get());
  const NodeSet goals(wanted.begin(), wanted.end());
  const NodeSet route = route_between(roots, goals);
  for (size_t i = 0; i < inputs.size(); ++i) {
    WICK_CHECK(options.allow_unused || route.contains(wanted[i]), autograd, "no output depends on input ", i, ", ",
               wanted[i]->dtype, wanted[i]->shape, "; leave it out, or set allow_unused");
  }

  const bool wants_a_view = std::ranges::any_of(wanted, [](const Node* node) { return node->base != nullptr; });
  Pass pass(options.retain_graph, options.create_graph, &route, /*skips_views=*/!wants_a_view);
  for (size_t i = 0; i < outputs.size(); ++i)
    pass.send(*roots[i], seed(outputs[i], given.empty() ? Tensor() : given[i]));
  std::unordered_map<const Node*, Tensor> reached;
  for (Pass::Arrival& arrival : pass.run([&](const Node& node) { return goals.contains(&node); })) {
    Tensor& gradient = arrival.gradient;
    reached[arrival.node] =
        is_dense(gradient.shape(), gradient.strides()) ? owned(std::move(gradient)) : gradient.clone();
  }

  std::vector<Tensor> gradients;
  for (const Node* node : wanted) {
    Tensor& gradient = reached[node];
    if (!gradient.defined() && route.contains(node)) gradient = filled(node->shape, 0, node->dtype, node->device);
    if (options.create_graph && gradient.defined()) note_function_of(gradient, inputs[gradients.size()]);
    gradients.push_back(gradient);
  }
  return gradients;
}

}  // namespace wick
