#pragma once

// Activation checkpointing, which saves memory by running a function again during the backward pass.
//
// The first run records its autograd graph as usual, but each `Saved` tensor in it gets a place in a list, and the list
// is emptied when the function returns. When the backward pass first reads one of them, the function runs again, and
// the nth tensor that it saves fills the nth place. The graph of that second run is thrown away. So gradients flow
// through the first graph, to whatever tensors the function used.

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include <wick/autograd.h>
#include <wick/recompute.h>

#include "src/core/function_ref.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

struct DroppedTensor {
  /// The elements, with no history. The function runs again first if it has to.
  const Tensor& read() const;

  std::shared_ptr<Recomputation> source;
  Saved value;  ///< Empty between the two runs.
};

class Recomputation : public std::enable_shared_from_this<Recomputation> {
 public:
  Recomputation(const std::vector<Tensor>& inputs, std::function<void(const Tensor*)> function);

  /// To be told of every tensor that is saved. Gives its stand-in, or null if `saved` is to keep it.
  std::shared_ptr<DroppedTensor> note_saved(const Tensor& tensor, const Saved& saved);
  /// `fresh()` in the first run, and the same again in the second.
  Draw draw(FunctionRef<Draw()> fresh);
  /// Fills the stand-ins that are still alive, unless they are full.
  void run_again();

 private:
  friend class RecomputeScope;
  friend bool wick::is_recomputing();

  struct Input {
    Saved value;
    bool requires_grad;
    size_t first_position;  ///< Of the same handle among the inputs: self-attention, for one, tells by that.
  };
  struct Place {
    std::weak_ptr<DroppedTensor> dropped;
    Shape shape;
    DType dtype;
  };

  std::function<void(const Tensor*)> function_;  ///< Empty once it has run again.
  std::vector<Input> inputs_;
  std::optional<DType> autocast_;
  std::vector<Place> places_;
  std::vector<Draw> draws_;
  Recomputation* outer_ = nullptr;  ///< The one that the first run is inside.
  bool has_returned_ = false, is_second_run_ = false;
  size_t next_place_ = 0, next_draw_ = 0;
  std::mutex mutex_;
};

}  // namespace wick::detail
