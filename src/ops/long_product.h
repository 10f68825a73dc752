#pragma once

#include "kernels/element.h"
#include "src/backend/backend.h"

namespace wick::detail {

/// A product's kernels add their terms one after another in float32, which loses accuracy on a very long sum and stalls
/// at 2^24. So a product with more terms than this is made in parts.
inline constexpr int64_t longest_plain_product = int64_t{1} << 18;

/// Multiplies short stretches of the inner dimension as a batch, and adds up their results as `sum` does.
void run_long_product(const Gemm& product);

/// Multiplies int8 or int16 as int32, whose low bits are the same.
void run_widened_product(const Gemm& product);

/// `Backend::gemm`, accurate at any length, and for int8 and int16 too.
inline void run_product(const Gemm& product) {
  const DType dtype = product.a.dtype;
  if (kernels::is_short_integer(dtype)) return run_widened_product(product);
  const bool is_long = product.a.shape[2] > longest_plain_product && is_floating_point(dtype) && dtype != float64;
  is_long ? run_long_product(product) : backend(product.a.device()).gemm(product);
}

}  // namespace wick::detail
