// Runs and trains GPT-2 in less and less of the GPU's memory, and plots each time beside the least that the bus allows.

#include <algorithm>
#include <cstdio>
#include <vector>

#include <wick/watch.h>
#include <wick/wick.h>

#include "examples/common_flags.h"
#include "examples/gpt2/model.h"
#include "examples/stopwatch.h"

namespace {

using namespace wick;
using Step = std::function<void()>;

/// The first calls load kernels and show the pager the order of the tensors, so they are left out.
double milliseconds_of(const Step& step, Device device) {
  constexpr int first_calls = 4, timed_calls = 4;
  for (int i = 0; i < first_calls; ++i) step();
  gpu::synchronize(device);
  const example::Stopwatch stopwatch;
  for (int i = 0; i < timed_calls; ++i) step();
  gpu::synchronize(device);
  return 1e3 * stopwatch.seconds() / timed_calls;
}

double bus_megabytes_per_millisecond(Device device) {
  const Tensor source = empty({100'000'000}, uint8).pin_memory(), target = empty(source.shape(), {uint8, device});
  return 100 / milliseconds_of([&] { target.copy_(source); }, device);
}

/// What does not fit crosses the bus `crossings` times: weights only come in, but activations first go out.
Plot sweep(const char* title, const Step& step, Device device, int crossings) {
  const double bus = bus_megabytes_per_millisecond(device);
  gpu::reset_peak_memory_stats(device);
  const double resident = milliseconds_of(step, device);
  const gpu::MemoryStats memory = gpu::memory_stats(device);
  const double peak = static_cast<double>(memory.device.peak_live) / 1e6;
  std::printf("%s\n%10s %10s %10s\n%10.0f %10.2f %10.2f\n", title, "MB", "ms", "least ms", peak, resident, resident);
  std::vector<double> budgets{peak}, times{resident}, bounds{resident};
  for (const double share : {0.85, 0.7, 0.55, 0.4}) {
    const double budget = share * peak, least = std::max(resident, crossings * (peak - budget) / bus);
    gpu::set_memory_limit(static_cast<int64_t>(budget * 1e6), device);
    try {
      times.push_back(milliseconds_of(step, device));
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::out_of_memory) throw;
      std::printf("%10.0f is too little. %s\n", budget, error.what());
      break;
    }
    budgets.push_back(budget);
    bounds.push_back(least);
    std::printf("%10.0f %10.2f %10.2f\n", budget, times.back(), least);
  }
  gpu::set_memory_limit(memory.total, device);
  return {
      .title = std::string(title) + ", ms",
      .x_label = "MB of the GPU",
      .series = {{.name = "measured", .x = tensor(budgets), .y = tensor(times)},
                 {.name = "the least that the bus allows", .x = tensor(budgets), .y = tensor(bounds), .dashed = true}}};
}

void run(const example::Flags& flags) {
  const gpt2::Config config{.layers = flags.integer("layers", 12, 1, 1000)};
  const int64_t batch = flags.integer("batch", 4, 1, 1000);
  const Device device = example::choose_device(flags);
  if (device.is_cpu()) throw std::runtime_error("it pages a model in and out of a GPU, so it needs a GPU.");

  const gpt2::Model model(nn::root(), config);
  model.offload(device);  // All else is as for a model that fits.
  optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
  const Tensor tokens = randint(config.vocabulary, {batch, 513}, device);
  const auto predict = [&] {
    const NoGrad no_grad;
    evaluate({model(tokens[{range(0, 1), range(0, 16)}])});
  };
  const auto train = [&] {
    optimizer.zero_grad();
    model.loss(tokens.slice(1, 0, -1), tokens.slice(1, 1, tokens.size(1))).backward();
    optimizer.step();
  };
  const Plot running = sweep("A forward pass of 16 tokens", predict, device, 1);
  const Plot training = sweep("A training step", train, device, 2);
  const std::string path = flags.text("plot", "offload.svg");
  save_plots(path, {running, training});
  std::printf("Wrote %s\n", path.c_str());
}

}  // namespace

int main(int argc, char** argv) {
  return example::run({"offload",
                       "Runs and trains GPT-2 at several budgets of GPU memory, and plots the times.",
                       {example::device_flag,
                        {"layers", "N", "The model's depth. Default: 12."},
                        {"batch", "N", "Sequences of 512 tokens in a training step. Default: 4."},
                        {"plot", "FILE", "Where to write the SVG. Default: offload.svg."}},
                       run},
                      argc, argv);
}
