#pragma once

// The two ways to queue a matrix product. Each carries out everything that a `Gemm` describes.

#include "kernels/cuda/arguments.h"
#include "src/backend/backend.h"
#include "src/backend/view.h"

namespace wick::detail {

inline kernels::Addend addend_of(const Gemm& product) { return {product.addend.data, product.addend.strides[1]}; }

/// On wick's own kernel.
void run_own_product(const Gemm& product);

/// Of floats: on cuBLASLt if that is there, with further passes for what it does not do as fast.
void run_large_product(const Gemm& product);

}  // namespace wick::detail
