#pragma once

#include <cstddef>

#include "bench/cases.h"

namespace bench {

/// How often this thread has called `malloc` or one of its kin, from any library.
size_t heap_allocations();

/// The heap allocations in one row of small ops.
template <class Work, class Wait>
Figures count_heap_allocations(const Work& work, const Wait& wait) {
  const auto in_a_row = [&] {
    const size_t before = heap_allocations();
    for (int i = 0; i < small_ops_in_a_row; ++i) work();
    const size_t count = heap_allocations() - before;
    wait();
    return static_cast<double>(count);
  };
  return {{"allocations", median_of(in_a_row)}};
}

}  // namespace bench
