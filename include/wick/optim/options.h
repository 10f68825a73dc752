#pragma once

// The settings of the built-in optimizers, with PyTorch's defaults.

#include <optional>

#include <wick/arguments.h>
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

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;  ///< How much of its running mean of the squared gradients it keeps at each step.
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;  ///< Divides by the gradients' standard deviation in place of their root mean square.
};

struct AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;  ///< The rate of step `t` is `lr / (1 + (t - 1) * lr_decay)`.
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
};

/// How L-BFGS chooses the length of a move. With `none` it is `lr`, and else that is only the first guess.
enum class LineSearch { none, strong_wolfe };

struct LBFGSOptions {
  double lr = 1;
  Integer max_iter = 20;                 ///< The most moves in one `step`.
  std::optional<Integer> max_eval = {};  ///< The number of losses after which a `step` ends. Unset: 1.25 * `max_iter`.
  double tolerance_grad = 1e-7;          ///< A `step` ends once no element of the gradient is larger than this.
  double tolerance_change = 1e-9;        ///< It also ends once a move changes the loss or the parameters by less.
  Integer history_size = 100;            ///< How many moves it remembers. Each takes twice the parameters' memory.
  LineSearch line_search_fn = LineSearch::none;
};

}  // namespace optim
}  // namespace wick
