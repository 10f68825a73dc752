#pragma once

// All cases of single ops, the CNN's step, and the CPU's cases on one thread and on all.

#include "bench/cnn.h"
#include "bench/op_cases.h"

namespace bench {

template <class Runtime>
Figures cnn_step(const Runtime& runtime, const Settings& settings) {
  CnnTraining<Runtime> training(runtime, cnn_batch(settings));
  const float first_loss = training.step().template item<float>();
  const auto step = [&] { Runtime::evaluate(training.step()); };
  runtime.warm_up(step);
  const double seconds = seconds_per_call(
      step, [&] { runtime.synchronize(); }, settings.quick);
  // A loss that falls slowly or overshoots at first is still a sound step to time.
  for (int steps = 0; !(training.step().template item<float>() < first_loss); ++steps) {
    if (steps == 20) throw std::runtime_error("the loss did not fall");
  }
  return {{"seconds", seconds}};
}

/// compare.py times the whole process.
template <class Runtime>
Figures two_cnn_steps(const Runtime& runtime, const Settings& settings) {
  CnnTraining<Runtime> training(runtime, cnn_batch(settings));
  Runtime::evaluate(training.step());
  return {{"loss", training.step().template item<float>()}};
}

/// Adds to the cases of workloads.h. "All threads" are as many as the library uses when left alone.
template <class Runtime>
void add_op_workloads(std::vector<Case>& cases, const Runtime& runtime, const Settings& settings) {
  cases.push_back({"cnn_step", [=] { return cnn_step(runtime, settings); }});
  cases.push_back({"two_cnn_steps", [=] { return two_cnn_steps(runtime, settings); }});
  OpCases<Runtime>::add_all(cases, runtime, settings);
  if (!settings.cpu) return;

  std::vector<Case> on_cpu;
  for (const Case& each : cases) {
    if (each.name == "small_op" || each.name == "mlp_step" || each.name == "cnn_step") on_cpu.push_back(each);
  }
  OpCases<Runtime>::add_cpu({on_cpu, runtime, settings, ""});
  for (const Case& each : on_cpu) {
    for (const bool alone : {true, false}) {
      cases.push_back({(alone ? "one_thread/" : "all_threads/") + each.name, [alone, measure = each.measure] {
                         const int all = Runtime::threads();
                         if (alone) Runtime::use_threads(1);
                         Figures figures = measure();
                         figures["threads"] = Runtime::threads();
                         if (alone) Runtime::use_threads(all);
                         return figures;
                       }});
    }
  }
}

}  // namespace bench
