#pragma once

// What the files of losses share.

#include <wick/ops/loss.h>
#include <wick/ops/reduce.h>

namespace wick::detail {

inline Tensor reduced(const Tensor& losses, Reduction reduction) {
  return reduction == Reduction::none ? losses : reduction == Reduction::mean ? mean(losses) : sum(losses);
}

/// Throws unless one of the two broadcasts to the shape of the other.
void check_loss_shapes(const Tensor& input, const Tensor& target);

}  // namespace wick::detail
