#pragma once

// What the tables in this folder share. Their ops are spelled differently in the two libraries, so each table is
// compiled once for wick and once for libtorch, and a row gives both spellings side by side:
//
//     table.add("tan", {floats({8192, 8192})}, [](In x) { return tan(x[0]); });
//     table.add("cummax", {floats({8192, 8192})},
//               [](In x) { return EITHER(cummax(x[0], 1).values, std::get<0>(cummax(x[0], 1))); });
//
// further_targets.py finds the rows by reading these files, so a row's name must be written out as a string. A case
// that is no single op goes straight into the list of cases, under a name that starts with "further/".

#include "bench/op_case.h"

// The macro gives its first argument to wick and its second to libtorch. Put an argument in parentheses if it has a
// comma that only braces enclose.
#ifdef BENCH_LIBTORCH
#include "bench/peers/libtorch_ops.h"
#define EITHER(in_wick, in_libtorch) in_libtorch
#else
#include "bench/wick_ops.h"
#define EITHER(in_wick, in_libtorch) in_wick
#endif

namespace bench::further {

using Runtime = EITHER(WickOps, LibtorchOps);
using Tensor = Runtime::Tensor;
using Table = OpTable<Runtime>;
using In = Table::Inputs;

}  // namespace bench::further
