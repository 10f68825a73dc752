#pragma once

#include "src/backend/problems/sorting.h"
#include "src/cuda/launch.h"

namespace wick::detail {

/// Queues the sort. Long rows are ordered by the low `key_bits` of their keys alone, which saves passes where the
/// others are known to be equal.
void sort_on_gpu(const RowSort& problem, int key_bits);

// These are in search.cpp.
void solve_on_gpu(const RankSelection& problem);
void solve_on_gpu(const SortedSearch& problem);
void solve_on_gpu(const Histogram& problem);
void solve_on_gpu(const MaskedMove& problem);

/// As `Launch::scratch`, but filled with zeros.
void* zeroed_scratch(Launch& launch, size_t bytes);

}  // namespace wick::detail
