#pragma once

// Optimizer steps as ops: one kernel updates many parameters in place. optim.h builds on these. They record no graph
// and do not wait. All tensors of an entry share one shape, floating-point dtype and device; entries may differ.

#include <span>

#include <wick/tensor.h>

namespace WICK_API wick {

struct SgdOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct SgdEntry {
  Tensor param;
  Tensor grad;
  Tensor momentum_buffer = {};  ///< Zeros at first. Unused, and may be undefined, when `momentum` is 0.
};

void sgd_update(std::span<const SgdEntry> entries, const SgdOptions& options);

struct AdamWOptions {
  double lr = 1e-3;
  struct {
    double first = 0.9;
    double second = 0.999;
  } betas = {};
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

struct AdamWEntry {
  Tensor param;
  Tensor grad;
  Tensor exp_avg;     ///< Zeros at first.
  Tensor exp_avg_sq;  ///< Zeros at first.
  int64_t step = 1;   ///< Which step of this parameter this is, from 1.
};

void adamw_update(std::span<const AdamWEntry> entries, const AdamWOptions& options);

struct AdamOptions {
  double lr = 1e-3;
  decltype(AdamWOptions::betas) betas = {};
  double eps = 1e-8;
  double weight_decay = 0;  ///< Added to the gradient, where AdamW shrinks the parameter.
};

void adam_update(std::span<const AdamWEntry> entries, const AdamOptions& options);

}  // namespace wick
