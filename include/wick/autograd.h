#pragma once

// Automatic differentiation. Ops record how each result was made in an autograd graph, and `backward()` follows that
// record in reverse to compute gradients.
//
//     Tensor w = ones({3}, {.requires_grad = true});
//     sum(w * w).backward();  // w.grad() is now [2, 2, 2].
//
// A gradient is a constant, unless it is taken with `create_graph`; docs/derivatives.md explains that. `backward()`
// runs on the calling thread and on that thread's current stream. Nothing here waits for the GPU.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <wick/tensor.h>

namespace WICK_API wick {

namespace detail {
struct DroppedTensor;
class SavedElements;
}  // namespace detail

/// While this guard exists, this thread's ops record no autograd graph, and leaves can be written in place.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool was_enabled_;
};

/// Whether this thread records an autograd graph.
bool is_grad_enabled();

struct GradOptions {
  std::vector<Tensor> grad_outputs = {};  ///< One per output; may be left out for outputs of one element.
  bool retain_graph = false;
  bool create_graph = false;  ///< The gradients can then be differentiated in turn. It implies `retain_graph`.
  bool allow_unused = false;  ///< An input that no output depends on then gets an undefined tensor, not an error.
};

/// The gradient of the outputs with respect to each input. No tensor's `grad()` changes.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

/// A tensor that is kept for a gradient function. It shares the tensor's elements but not its autograd graph, so an op
/// can save its own output without making a reference cycle. If the elements could be written through a pointer, it
/// keeps a copy of them, so save an output after you have computed it.
class Saved {
 public:
  Saved() = default;
  explicit Saved(const Tensor& tensor);

  /// The tensor as it was saved, undefined if it was. Throws if it has been written in place since. While a
  /// gradient function is being recorded, its op's inputs and output come back with their graphs, until it returns.
  const Tensor& operator*() const;

 private:
  std::shared_ptr<detail::SavedElements> elements_;
  std::shared_ptr<detail::DroppedTensor> dropped_;  ///< Stands for the tensor under `recompute`.
  // These two say which tensor it was, without keeping that alive.
  uint64_t sequence_ = 0;
  const void* storage_ = nullptr;
};

/// Makes a write through a pointer count as an in-place op, if you call it first. A `Saved` of the old elements then
/// throws, where it would otherwise keep a copy. It refuses what an in-place op would, and outside `NoGrad` any tensor
/// that requires a gradient. It does not wait.
void mark_modified(const Tensor& tensor);

/// Given the output's gradient, returns one gradient per input; an undefined one counts as zero. They may keep the
/// output's broadcast shape and promoted dtype, which the engine undoes. It runs under `NoGrad`, unless it was given
/// to `record_differentiable` and the pass has `create_graph`.
using GradientFunction = std::function<std::vector<Tensor>(const Tensor& gradient)>;

/// Whether `record` would keep a gradient function for these inputs. Undefined tensors count as needing none.
bool needs_grad(std::initializer_list<Tensor> inputs);

/// Makes `output` a function of `inputs`, replacing any history that it has: this is how every op, yours included,
/// gets its gradient. Does nothing if no input needs one. `name` appears in errors and profiles. Differentiating that
/// gradient again throws.
///
///     Tensor y = x.detach() * x.detach();
///     record(y, {x}, [x = Saved(x)](const Tensor& g) { return std::vector{2 * *x * g}; });
void record(Tensor& output, const std::vector<Tensor>& inputs, GradientFunction gradients,
            const char* name = "custom op");

/// As `record`, for an op with derivatives of any order. `gradients` must compute its results with differentiable ops,
/// from its argument and from `Saved`s of the inputs and the output. All else that it uses counts as a constant.
void record_differentiable(Tensor& output, const std::vector<Tensor>& inputs, GradientFunction gradients,
                           const char* name = "custom op");

}  // namespace wick
