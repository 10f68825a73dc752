#pragma once

// Derivatives of gradients. With `create_graph`, the engine runs each gradient function with recording on, so the
// gradients get a graph of their own, and a later pass walks it like any other.
//
// - A node that `is_differentiable` has a gradient function that is made of recorded ops. What it reads from a `Saved`
//   is linked to the graph again. A `Saved` holds no node, so an op that saves its own output makes no cycle.
// - Any other gradient function runs with recording off, and its results get a node that throws. So a missing second
//   derivative is an error, and never counts as zero.

#include <forward_list>

#include "src/autograd/node.h"

namespace wick::detail {

/// The tensors that one call of a differentiable gradient function has read from `Saved`s.
class SavedLinks {
 public:
  explicit SavedLinks(Node& node) : node_(node) {}

  /// `values` as the node's input or output that they were saved from. `sequence` and `storage` are those that the
  /// tensor had then. The result lives as long as this object.
  const Tensor& link(const Tensor& values, uint64_t sequence, const void* storage);

 private:
  Node& node_;
  std::forward_list<Tensor> tensors_;
};

/// Calls the node's gradient function in a pass that records.
void run_recorded(Node& node, const Tensor& gradient, InputGradients inputs);

}  // namespace wick::detail
