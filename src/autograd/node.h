#pragma once

// The autograd graph, which ops record and engine.cpp walks. An op that has computed its result records it like this:
//
//     if (tracks(input)) {
//       attach(result, {&input}, [y = Saved(result)](const Tensor& g, InputGradients in) { in[0].value = g * *y; });
//     }
//
// - A node stands for one value. Its edges go to other nodes and never to tensors, so an activation stays alive only if
//   a gradient function has saved it.
// - A node's sequence number is higher than those of its inputs. So the engine can simply take nodes in falling order.
// - A view remembers its base, which is never itself a view. A recorded write gives the base a new node, and each view
//   of that base then gets a new node of its own when it is next used.
// - Reading or writing a part of a tensor costs the backward pass only that part, because such nodes change the whole
//   tensor's gradient in place. So a loop over N rows takes time in proportion to N.
// - Recording only reads the nodes of an op's inputs, so threads can share parameters.
// - A gradient can be differentiated again only if its node has opted in; see `attach_differentiable`.

#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <span>
#include <vector>

#include <wick/autograd.h>

#include "src/core/function_ref.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

struct Node;

/// Where a node puts the gradient of one input. It may keep the output's shape, dtype and device.
struct InputGradient {
  /// The positions `start`, `start + step` and so on along `dim`.
  struct Slice {
    int dim;
    int64_t start;
    int64_t step;
  };

  Node* node = nullptr;  ///< That of the input; null if it requires no gradient.
  bool wanted = false;
  bool is_last_use = false;  ///< The node is freed after this call, which may so overwrite what it alone holds.
  /// For an input that the node `adds_to`, this may arrive holding the gradient so far, which is contiguous and has the
  /// input's shape, dtype and device. The node must then add to it in place.
  Tensor value;
  /// Says that `value` is the gradient of this slice alone, and that the rest is 0. The slices of one tensor then cost
  /// their own sizes, however many there are.
  std::optional<Slice> slice;
};
using InputGradients = std::span<InputGradient>;
using Backward = std::function<void(const Tensor& gradient, InputGradients inputs)>;

/// A leaf's gradient, shared by the tensor and the graphs that lead to it.
struct Leaf final : Counted {
  std::mutex mutex;
  Tensor gradient;
  bool frozen = false;
  bool is_abandoned = false;  ///< The tensor is gone, so nobody could read a gradient.
};

/// Where a view lies in its base. A gradient that is laid out like the base has the view's part at the same place.
class Placement {
 public:
  Placement(const TensorImpl& view, const TensorImpl& base);

  /// A gradient of zeros for the base, laid out like it.
  Tensor zeros(DType dtype, Device device) const;
  /// The base's `gradient` laid out like the base and free to be overwritten: itself if it can be, and else a copy.
  Tensor writable(const Tensor& gradient) const;
  /// The view's part of a tensor from `zeros` or `writable`.
  Tensor part(const Tensor& whole) const { return part(whole, shape_); }
  /// Adds the view's `gradient` to that part.
  void add(const Tensor& whole, Tensor gradient) const;
  /// Whether the view shows an element more than once, as after `expand`.
  bool repeats() const { return overlaps_itself(shape_, strides_); }

 private:
  Tensor allocate_like_base(DType dtype, Device device) const;
  Tensor part(const Tensor& whole, const Shape& shape) const;

  Shape base_shape_, base_strides_, shape_, strides_;
  int64_t offset_;
};

struct Node final : Counted {
  explicit Node(const TensorImpl& value) noexcept;
  /// Queues the node if another is being deleted, so that freeing a graph of any depth takes constant stack.
  void operator delete(Node* node, std::destroying_delete_t) noexcept;
  static void* operator new(size_t bytes) { return ::operator new(bytes); }
  static void operator delete(void* memory) noexcept { ::operator delete(memory); }

  const char* name;
  uint64_t sequence;
  Shape shape;
  DType dtype;
  Device device;
  const void* storage;            ///< That of the value, which may be gone. It is only for comparing.
  std::vector<Ref<Node>> inputs;  ///< Null for one that needs no gradient.
  Backward backward;              ///< Empty for a leaf, once the graph is freed, and for a view that needs only `base`.
  Ref<Leaf> leaf;
  /// For a view: the node of its base, which the edges lead to and keep alive. The view's gradient can be added
  /// straight to the base's, past the views between them.
  Node* base = nullptr;
  std::unique_ptr<const Placement> placement;  ///< Set together with `base`.
  bool reusable = false;                       ///< A view or a copy: it saves nothing, and outlasts a backward pass.
  int8_t adds_to = -1;                         ///< An input, or none; see `InputGradient::value`.
  /// The node reads few elements of its one input. `InputGradient::value` always arrives holding the gradient so far,
  /// in any layout, and `backward` adds to it in place.
  bool is_sparse = false;
  bool is_differentiable = false;  ///< See `attach_differentiable`.
  Node* next_to_delete = nullptr;
};

struct AutogradState final : Recycled<AutogradState> {
  /// Drops a leaf's gradient, whose own graph may lead back to the leaf and would then never be freed.
  ~AutogradState();

  Ref<Node> node;  ///< Null if no gradient is required.
  Ref<Leaf> leaf;
  Tensor base;                 ///< Defined for a view.
  uint64_t base_sequence = 0;  ///< Of the base's node when `node` was taken; 0 for none.
  bool cut_off = false;        ///< A view taken under `NoGrad` from a tensor that requires a gradient.
};

/// The node that stands for the tensor's present value; null if it requires no gradient.
Node* current_node(TensorImpl& self);

/// Also null for a null or undefined tensor.
inline Node* node_of(const Tensor* tensor) {
  TensorImpl* self = tensor != nullptr ? TensorAccess::pointer(*tensor) : nullptr;
  return self != nullptr && self->autograd ? current_node(*self) : nullptr;
}
inline Node* node_of(const Tensor& tensor) { return node_of(&tensor); }
inline Node* node_of(const Operand& operand) { return node_of(operand.tensor()); }

/// Whether an op on these inputs is to be recorded.
template <class... Inputs>
bool tracks(const Inputs&... inputs) {
  return (... || (node_of(inputs) != nullptr)) && thread_modes.grad_enabled;
}

/// Gives `output` a new node, named for the current call. Inputs may be null or undefined.
Node& attach(const Tensor& output, std::span<const Tensor* const> inputs, Backward backward);
inline Node& attach(const Tensor& output, std::initializer_list<const Tensor*> inputs, Backward backward) {
  return attach(output, std::span(inputs.begin(), inputs.end()), std::move(backward));
}

/// As `attach`, for a gradient function that can itself be differentiated. Under `create_graph` it runs with
/// `is_grad_enabled()`, and must then get from the gradient and the `Saved` inputs and output to its results by
/// recorded ops alone. Whatever else it has kept from the forward pass counts as a constant.
inline Node& attach_differentiable(const Tensor& output, std::initializer_list<const Tensor*> inputs,
                                   Backward backward) {
  Node& node = attach(output, inputs, std::move(backward));
  node.is_differentiable = true;
  return node;
}

/// For such a function: `values`, which are a packed or converted copy of the input, with the input's graph.
Tensor linked(const InputGradient& input, const Tensor& values);

/// For such a function that is otherwise a kernel: sets the gradients of the first inputs by differentiating `formula`,
/// which computes the op's result from them with recorded ops. `values` are those inputs, or copies of them.
void differentiate_formula(const Tensor& gradient, InputGradients inputs, std::initializer_list<Tensor> values,
                           FunctionRef<Tensor(std::span<const Tensor>)> formula);

/// The gradient function of an op that only copies, converts or repeats its inputs.
void pass_through(const Tensor& gradient, InputGradients inputs);

/// Whether it is a parameter, frozen or not, or a view or a 16-bit copy of one. Those outlive a pass anyway.
bool is_parameter(const Tensor& tensor);

/// Whether a backward pass may keep or overwrite `tensor`, since nothing else can see it.
bool is_sole_owner(const Tensor& tensor);

inline Saved saved_if(bool needed, const Tensor& tensor) { return needed ? Saved(tensor) : Saved(); }

/// A view of `source` that knows its base and has no node yet.
Tensor make_view(const Tensor& source, const Shape& shape, const Shape& strides, int64_t offset);

/// As `attach`, for a view of `source`, or for a copy that stands in for one.
Node& attach_view(const Tensor& view, const Tensor& source, Backward backward);

/// Throws if `target` is a temporary whose elements nothing else can reach.
void check_write_is_seen(const Tensor& target);

/// Whether a write into `target` is to be recorded. Throws for one that would spoil a gradient.
bool tracks_write(const Tensor& target, bool source_is_tracked);
/// Records that `target` now holds `source`, which is null for a constant. `source_covers_old_value` says that the
/// source was computed from the target, whose old node so needs no edge of its own.
void record_write(const Tensor& target, const Tensor* source, bool source_covers_old_value = false);
/// Is given the gradient of a target after a write. It sets the gradient of what was written, and then turns the
/// target's, in place, into what it was before the write.
using UndoWrite = std::function<void(const Tensor& gradient, InputGradient& source)>;
/// Records that some elements of `target` have taken `source`.
Node& record_partial_write(const Tensor& target, const Tensor* source, UndoWrite undo);

/// To be called when a leaf has been given storage on another device.
void note_moved(TensorImpl& self) noexcept;

}  // namespace wick::detail
