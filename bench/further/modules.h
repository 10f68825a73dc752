#pragma once

// Optimizers' steps.

#include "bench/further/table.h"

namespace bench::further {

/// Times a step over 32 matrices of a million elements each. `arrays` counts what it reads and writes for each one.
template <class Optimizer, class Options>
Case optimizer_step(const char* name, const Runtime& runtime, bool quick, const Options& options, int arrays) {
  return {name, [=] {
            std::vector<Tensor> parameters;
            double bytes = 0;
            for (int i = 0; i < 32; ++i) {
              Tensor& parameter = parameters.emplace_back(make_input(runtime, floats({1024, 1024}), quick));
              const Tensor gradient = make_input(runtime, floats({1024, 1024}), quick);
              parameter.requires_grad_();
              EITHER(parameter.set_grad(gradient), parameter.mutable_grad() = gradient);
              bytes += 4.0 * arrays * static_cast<double>(parameter.numel());
            }
            Optimizer optimizer(parameters, options);
            const auto step = [&] { optimizer.step(); };
            const auto wait = [&] { runtime.synchronize(); };
            runtime.warm_up(step);
            return with_bandwidth(seconds_per_call(step, wait, quick), bytes);
          }};
}

inline void add_modules(std::vector<Case>& cases, const Runtime& runtime, const Settings& settings) {
  namespace optim = EITHER(wick, torch)::optim;
  const auto centered = EITHER((optim::RMSpropOptions{.momentum = 0.9, .centered = true}),
                               optim::RMSpropOptions().momentum(0.9).centered(true));
  const bool quick = settings.quick;
  cases.push_back(optimizer_step<optim::RMSprop>("further/rmsprop", runtime, quick, optim::RMSpropOptions(), 5));
  cases.push_back(optimizer_step<optim::RMSprop>("further/rmsprop_centered", runtime, quick, centered, 9));
  cases.push_back(optimizer_step<optim::Adagrad>("further/adagrad", runtime, quick, optim::AdagradOptions(), 5));
}

}  // namespace bench::further
