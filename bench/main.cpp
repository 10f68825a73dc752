// wick's cases on Google Benchmark, whose flags work beside those in cases.h. A case does its own warm-up and takes its
// own median, exactly as the peers do, so each counts as one iteration.

#include <benchmark/benchmark.h>

#include <ostream>

#include "bench/wick_cases.h"
#include "bench/workloads.h"

namespace {

bool any_failed = false;

void run(benchmark::State& state, const bench::Case& measured, bool print_lines) {
  // compare.py goes on in a new process, since a failure may have spoiled the GPU's context.
  if (print_lines && any_failed) state.SkipWithError("follows a failure");
  while (state.KeepRunning()) {
    try {
      for (const auto& [name, value] : print_lines ? bench::measure_and_print(measured) : measured.measure()) {
        if (name == "seconds") {
          state.SetIterationTime(value);
        } else {
          state.counters[name] = value;
        }
      }
    } catch (const std::exception& error) {
      state.SkipWithError(error.what());
      any_failed = true;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const bench::Settings settings(argc, argv);
  // Asking starts the driver, which compare.py counts in the first call's cost.
  if (!settings.cpu && !settings.lines && !wick::gpu::is_available()) {
    std::fprintf(stderr, "%s To measure the CPU, pass --cpu.\n", wick::gpu::diagnose().summary().c_str());
    return 1;
  }
  const bench::Wick runtime{settings.cpu ? wick::cpu : wick::cuda};
  const bench::Workloads workloads(runtime, settings);

  std::vector<bench::Case> cases = workloads.cases();
  for (bench::Case& each : bench::wick_only_cases(runtime, settings)) cases.push_back(std::move(each));
  bench::add_wick_op_cases(cases, runtime, settings);
  bench::add_gpt2_generation_cases(cases, runtime, settings);
  bench::add_gpt2_training_cases(cases, runtime, settings);
  bench::add_update_cases(cases, runtime, settings);
  bench::add_resnet_cases(cases, runtime, settings);
  bench::add_captured_cases(cases, runtime, settings);
  bench::add_scaling_cases(cases, settings);
  for (const bench::Case& each : settings.select(cases)) {
    benchmark::RegisterBenchmark(each.name.c_str(), run, each, settings.lines)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
  // compare.py quotes the error stream after a crash, so Google Benchmark's banner stays out of it.
  std::ostream nowhere(nullptr);
  benchmark::ConsoleReporter without_banner(benchmark::ConsoleReporter::OO_None);
  without_banner.SetErrorStream(&nowhere);
  benchmark::RunSpecifiedBenchmarks(settings.lines ? &without_banner : nullptr);
  benchmark::Shutdown();
  return any_failed ? 1 : 0;
}
