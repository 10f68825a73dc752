#define BENCH_LIBTORCH

#include "bench/further/all.h"
#include "bench/op_workloads.h"
#include "bench/peers/libtorch_ops.h"

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  const bench::LibtorchOps runtime(settings.cpu ? torch::kCPU : torch::kCUDA);
  bench::LibtorchOps::allow_tf32(false);  // By default cuDNN may use it.
  // Autotuning is libtorch's best everywhere but in a cold start, which it would only delay.
  at::globalContext().setBenchmarkCuDNN(settings.names != std::vector<std::string>{"two_cnn_steps"});
  const bench::Workloads<bench::Libtorch> workloads(runtime, settings);
  std::vector<bench::Case> cases = workloads.cases();
  bench::add_op_workloads(cases, runtime, settings);
  bench::further::add_all(cases, runtime, settings);
  const bench::Workloads<bench::Libtorch> non_blocking({.device = runtime.device, .non_blocking = true}, settings);
  for (const bench::Case& each : non_blocking.cases()) {
    if (each.name.starts_with("copy/") || each.name == "upload_behind_kernels") {
      cases.push_back({"non_blocking/" + each.name, each.measure});
    }
  }
  return bench::run_cases(cases, settings);
}
