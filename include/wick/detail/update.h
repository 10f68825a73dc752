#pragma once

// The ops behind the built-in optimizers. They are not part of the API.
//
// Most of them update many tensors in one kernel. They record no autograd graph and do not wait for the GPU. Each
// parameter is passed as an entry, together with its gradient and its optimizer state. The arrays of one entry have the
// same shape and device. The gradient has the parameter's floating-point dtype, and the state has `state_dtype` of
// that. Different entries may have different shapes, devices and dtypes.

#include <span>

#include <wick/optim/options.h>
#include <wick/tensor.h>

namespace wick::detail {

/// The dtype of a parameter's optimizer state. In 16 bits, squares of gradients would round to 0 and averages stall.
constexpr DType state_dtype(DType parameter) { return parameter == float64 ? float64 : float32; }

/// Makes `move_to` take `follower` wherever `tensor` goes, as an optimizer's state follows its parameter.
void move_together(const Tensor& tensor, const Tensor& follower);
void stop_moving_together(const Tensor& tensor, const Tensor& follower) noexcept;

// `found_inf` is undefined, or one float32 on the device of all entries. Unless it is 0, each entry's `skipped` rises
// by 1 and nothing else changes.

struct SGDEntry {
  Tensor param;
  Tensor grad;
  Tensor momentum_buffer = {};  ///< Zeros at first. Unused, and may be undefined, when `momentum` is 0.
  Tensor skipped = {};          ///< One int64, or undefined: how many steps `found_inf` has skipped.
};

void sgd_update(std::span<const SGDEntry> entries, const optim::SGDOptions& options, const Tensor& found_inf = {});

struct AdamWEntry {
  Tensor param;
  Tensor grad;
  Tensor exp_avg;       ///< Zeros at first.
  Tensor exp_avg_sq;    ///< Zeros at first.
  int64_t step = 1;     ///< Which step of this parameter this is, from 1.
  Tensor skipped = {};  ///< One int64, or undefined: how many steps `found_inf` has skipped. They are taken off `step`.
};

void adamw_update(std::span<const AdamWEntry> entries, const optim::AdamWOptions& options,
                  const Tensor& found_inf = {});

void adam_update(std::span<const AdamWEntry> entries, const optim::AdamOptions& options, const Tensor& found_inf = {});

struct RMSpropEntry {
  Tensor param;
  Tensor grad;
  Tensor square_avg;
  Tensor momentum_buffer = {};  ///< Unused, and may be undefined, when `momentum` is 0.
  Tensor grad_avg = {};         ///< Likewise unless `centered` is set.
  Tensor skipped = {};
};

void rmsprop_update(std::span<const RMSpropEntry> entries, const optim::RMSpropOptions& options,
                    const Tensor& found_inf = {});

struct AdagradEntry {
  Tensor param;
  Tensor grad;
  Tensor sum;
  int64_t step = 1;
  Tensor skipped = {};  ///< As for `AdamWEntry`.
};

void adagrad_update(std::span<const AdagradEntry> entries, const optim::AdagradOptions& options,
                    const Tensor& found_inf = {});

// These take floating-point tensors of any dtypes, shapes and devices.

/// The norm of all their elements as one vector, on the first one's device: float64 if any is, and else float32.
Tensor get_total_norm(std::span<const Tensor> tensors, double norm_type = 2);
/// If `total_norm`, which is one number, is above `max_norm`, multiplies each by `max_norm / (total_norm + 1e-6)`.
void clip_with_norm_(std::span<const Tensor> tensors, double max_norm, const Tensor& total_norm);
/// Multiplies each by `1 / scale`, and sets `found_inf` to 1 if any result is not finite. Both are one float32.
void unscale_(std::span<const Tensor> tensors, const Tensor& scale, const Tensor& found_inf);

}  // namespace wick::detail
