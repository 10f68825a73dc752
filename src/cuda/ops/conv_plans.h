#pragma once

// What the launch plans of wick's own convolution kernels share.

#include <cmath>

#include "kernels/cuda/conv.h"
#include "src/backend/problems/conv.h"
#include "src/backend/view.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {

constexpr uint32_t narrow(int64_t value) { return static_cast<uint32_t>(value); }

/// Whether offsets and coordinates fit 32 bits, with room for the kernels' marks.
inline bool is_short(const Convolution& problem) {
  const int64_t limit = std::min<int64_t>(index_limit.load(std::memory_order_relaxed), kernels::nowhere - 1);
  return std::max({problem.input.numel(), problem.weight.numel(), problem.output.numel()}) <= limit &&
         std::max(problem.rows.in + 2 * problem.rows.padding, problem.columns.in + 2 * problem.columns.padding) <
             1 << 28;
}

/// The number of terms in each element of the output.
inline int64_t depth_of(const Convolution& problem) { return problem.weight.numel() / problem.weight.shape[0]; }

inline double multiplications(const Convolution& problem) {
  return static_cast<double>(problem.output.numel()) * static_cast<double>(depth_of(problem));
}

/// The bias and the epilogue, as a kernel takes them.
inline kernels::ConvEpilogue epilogue_of(const Convolution& problem) {
  const auto& [centre, scale, shift, residual, activation] = problem.epilogue;
  const auto numbers = [](const View& view) { return static_cast<const float*>(view.data); };
  const auto bound = [&](double value) {
    return kernels::with_float(problem.output.dtype, [value]<class T>() {
      return kernels::convert<float>(kernels::convert<T>(static_cast<float>(value)));
    });
  };
  kernels::ConvEpilogue steps{problem.bias.data, {numbers(centre), numbers(scale), numbers(shift)}, residual.data};
  if (activation.kind == ConvActivation::Kind::relu) steps.low = 0;
  if (activation.kind == ConvActivation::Kind::clamp) {
    steps.low = bound(activation.low);
    steps.high = bound(activation.high);
  }
  return steps;
}

/// Whether every kernel of wick's own can apply the epilogue. Some read its arrays as vectors, if the channels fill
/// those.
inline bool kernels_can_apply_epilogue(const Convolution& problem) {
  const kernels::ConvEpilogue steps = epilogue_of(problem);
  uintptr_t addresses = address_of(steps.residual);
  for (const float* numbers : steps.norm) addresses |= address_of(numbers);
  const bool has_wrong_zero =
      (steps.low == 0 && std::signbit(steps.low)) || (steps.high == 0 && !std::signbit(steps.high));
  return !has_wrong_zero && (problem.output.shape[1] % 4 != 0 || addresses % kernels::vector_bytes == 0);
}

/// The steps that each block takes, so that there are up to `wanted` blocks, and none with fewer than `least`.
inline int64_t steps_per_block(int64_t steps, int64_t tiles, int64_t wanted, int64_t least) {
  return divide_up(steps, std::max<int64_t>(1, std::min(wanted / tiles, steps / least)));
}

/// Adds up the results of blocks that split the depth, along the first dimension of `parts`, and applies the epilogue.
inline void sum_parts(const Convolution& problem, const View& parts) {
  const View& result = problem.result();
  Shape shape = parts.shape;
  shape[0] = 1;
  cuda_backend().reduce(ReduceOp::sum, reshaped(result, shape), parts);
  apply_epilogue(problem, {});
}

}  // namespace wick::detail
