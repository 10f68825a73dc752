#pragma once

// The settings of the built-in optimizers, with PyTorch's defaults.

#include <wick/export.h>

namespace WICK_API wick {
namespace optim {

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

/// How much of its running mean of the gradients, and of their squares, Adam keeps at each step.
struct Betas {
  double first = 0.9;
  double second = 0.999;
};

struct AdamOptions {
  double lr = 1e-3;
  Betas betas = {};
  double eps = 1e-8;
  double weight_decay = 0;  ///< Added to the gradient, where AdamW shrinks the parameter.
};

struct AdamWOptions {
  double lr = 1e-3;
  Betas betas = {};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

}  // namespace optim
}  // namespace wick
