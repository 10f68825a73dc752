#pragma once

// The two ways to queue a product. Each does all that `Gemm` asks.

#include "src/tensor/backend.h"

namespace wick::detail {

/// `length` of the entries along `dim`.
inline View narrowed(View view, int dim, int64_t start, int64_t length) {
  view.data = static_cast<std::byte*>(view.data) + start * view.strides[dim] * element_size(view.dtype);
  view.shape[dim] = length;
  return view;
}

/// On wick's own kernel.
void run_own_product(const Gemm& product);

/// Of floats: on cuBLASLt if that is there, with further passes for what it does not do as fast.
void run_large_product(const Gemm& product);

}  // namespace wick::detail
