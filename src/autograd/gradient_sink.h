#pragma once

// A gradient sink receives each parameter's gradient as soon as the backward pass has finished it. Data-parallel
// training uses one to send the last layers' gradients to other ranks while those of the first layers are still being
// computed.

#include <memory>
#include <span>
#include <vector>

#include "src/autograd/node.h"
#include "src/core/function_ref.h"

namespace wick::detail {

class GradientSink {
 public:
  /// Its part in one pass, for which it is in charge of its parameters' `grad()`. If the pass throws, it is destroyed
  /// with no `finish`.
  class Intake {
   public:
    virtual ~Intake() = default;
    /// `gradient` is contiguous and has no other owner, or is undefined for zeros.
    virtual void take(int parameter, Tensor gradient) = 0;
    virtual void finish() = 0;
  };

  virtual ~GradientSink() = default;
  virtual std::vector<Tensor> parameters() const = 0;
  /// `order` has the positions in `parameters` of those that the pass reaches, as they will be taken. Null leaves them
  /// to the pass. `is_alone` says that no other sink takes part.
  virtual std::unique_ptr<Intake> begin(std::vector<Tensor> parameters, std::span<const int> order, bool is_alone) = 0;

  /// Every pass, on any thread, looks for the sink's parameters for as long as it lives.
  static void add(const std::shared_ptr<GradientSink>& sink);
};

/// The sinks of one pass. In a program that has none, it costs one load.
class Deliveries {
 public:
  /// Throws if a sink would take part in a pass that `creates_graph`.
  Deliveries(Node& root, bool creates_graph);

  /// Delivers the leaves that are inputs only of nodes with higher sequence numbers than this.
  void deliver_above(uint64_t sequence, FunctionRef<Tensor(const Node&)> withdraw);
  void finish();

 private:
  struct Due {
    uint64_t last_user;  ///< The sequence number of the last node to send it a gradient.
    const Node* leaf;
    GradientSink::Intake* intake;
    int parameter;
  };

  std::vector<std::unique_ptr<GradientSink::Intake>> intakes_;
  std::vector<Due> due_;  ///< The next comes last.
};

}  // namespace wick::detail
