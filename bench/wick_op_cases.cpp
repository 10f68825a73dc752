#include "bench/further/all.h"
#include "bench/op_workloads.h"
#include "bench/wick_cases.h"
#include "bench/wick_ops.h"

void bench::add_wick_op_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings) {
  add_op_workloads(cases, WickOps(runtime.device), settings);
  further::add_all(cases, WickOps(runtime.device), settings);
}
