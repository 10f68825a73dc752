#pragma once

#include "src/tensor/tensor_impl.h"

namespace wick::detail {

/// Takes the next serial number from the generator that all threads and devices share.
Draw next_draw(kernels::Distribution distribution);

/// Fills a contiguous tensor, which may be empty.
void draw_into(const Tensor& target, const Draw& draw);

}  // namespace wick::detail
