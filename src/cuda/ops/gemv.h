#pragma once

namespace wick::detail {

struct Gemm;

/// Queues a product whose time goes into reading `b`, since `a` has only a few rows. False for any other.
bool run_few_rows(const Gemm& product);

}  // namespace wick::detail
