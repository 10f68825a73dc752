#pragma once

#include "src/backend/problems/sorting.h"

namespace wick::detail::host {

void solve_on_cpu(const RankSelection& problem);
void solve_on_cpu(const SortedSearch& problem);
void solve_on_cpu(const Histogram& problem);
void solve_on_cpu(const MaskedMove& problem);

}  // namespace wick::detail::host
