#pragma once

#include "examples/llama/model.h"

namespace llama {

/// Trains the parameters of a model that are not frozen. The model must outlive it.
class Trainer {
 public:
  /// The learning rate rises to `lr` in the first twentieth of the steps, and falls to a tenth of that along a cosine.
  Trainer(const Model& model, double lr, int64_t steps)
      : model_(model),
        optimizer_(model.parameters(), {.lr = lr, .weight_decay = 0}),
        schedule_(optimizer_, wick::optim::warm_up(steps / 20, wick::optim::cosine(steps - steps / 20, 0.1))),
        scaler_({.enabled = model.model.norm.weight.dtype() == wick::float16}) {
    model.train();
  }

  /// Learns to predict each token of `windows` [batch, length + 1] from those before it, and returns the loss.
  Tensor step(const Tensor& windows) {
    optimizer_.zero_grad();
    const Tensor loss = model_.loss(windows.slice(1, 0, -1), windows.slice(1, 1));
    scaler_.scale(loss).backward();
    scaler_.unscale_(optimizer_);
    wick::optim::clip_grad_norm_(model_.parameters(), 1);
    scaler_.step(optimizer_);
    scaler_.update();
    schedule_.step();
    return loss.detach();
  }

 private:
  const Model& model_;
  wick::optim::AdamW optimizer_;
  wick::optim::Schedule schedule_;
  wick::optim::GradScaler scaler_;
};

}  // namespace llama
