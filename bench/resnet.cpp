// ResNet-50 for inference, in float16 and channels last, as in peers/resnet.py.

#include "examples/classify/resnet.h"

#include "bench/wick_cases.h"

namespace bench {
namespace {

using namespace wick;

/// The first result's time is true only for a process's first case.
Figures infer(const Wick& runtime, const Settings& settings, int64_t batch) {
  const NoGrad no_grad;
  const example::ResNet net{nn::root({.dtype = float16, .device = runtime.device}), {{3, 4, 6, 3}, true}};
  net.eval();
  const int64_t side = settings.quick ? 32 : 224;
  const Tensor images = to_channels_last(runtime.randn({batch, 3, side, side}).to(float16));
  const auto step = capture([&](const Tensor& x) { return net(x); });
  const auto run = [&] { evaluate({step(images)}); };
  const auto wait = [&] { runtime.synchronize(); };
  wait();
  const double first = seconds_per_call(run, wait, /*once=*/true);
  runtime.warm_up(run);
  return {{"first_seconds", first},
          {"seconds", seconds_per_call(run, wait, settings.quick, /*row_seconds=*/0.05)},
          {"latency_seconds", median_seconds_each(1, run, wait)}};
}

}  // namespace

void add_resnet_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings) {
  if (settings.cpu) return;
  for (const int64_t batch : {1, 128}) {
    cases.push_back({"resnet/" + std::to_string(batch), [=] { return infer(runtime, settings, batch); }});
  }
}

}  // namespace bench
