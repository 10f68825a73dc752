// Data-parallel training: the wrapper's cost at one rank, and two ranks under mpirun. Traces go into --files.

#include <wick/distributed.h>

#include "bench/cases.h"
#include "examples/gpt2/model.h"
#include "tools/measure/wick_runtime.h"

namespace bench {
namespace {

using namespace wick;
using distributed::DataParallel;
using distributed::GpuTransport;
using distributed::ProcessGroup;

class Gpt2Training {
 public:
  Gpt2Training(const gpt2::Config& config, int64_t batch, Device device)
      : model(nn::root(device), config), batch_(randint(config.vocabulary, {2, batch, config.positions}, device)) {}

  /// With a path, the backward pass is traced there.
  void step(const std::string& trace = "") {
    optimizer_.zero_grad();
    const Autocast autocast(bfloat16);
    const Tensor loss = model.loss(batch_[0], batch_[1]);
    std::optional<Profile> profile;
    if (!trace.empty()) profile.emplace(ProfileOptions{.print = false, .trace = trace});
    loss.backward();
    profile.reset();
    optimizer_.step();
    evaluate({loss});
  }

  double seconds_each(int count) {
    const auto in_a_row = [&] {
      for (int i = 0; i < count; ++i) step();
      gpu::synchronize(batch_.device());
    };
    return seconds_of(in_a_row) / count;
  }

  const gpt2::Model model;

 private:
  optim::AdamW optimizer_{model.parameters(), {.lr = 3e-4}};
  Tensor batch_;
};

/// GPT-2's step with NCCL called at one rank, in turns with the same step and no reduction.
Figures overhead(const Settings& settings) {
  const ProcessGroup group({.device = cuda, .gpu_transport = GpuTransport::nccl});
  Gpt2Training training({.vocabulary = 50304}, settings.quick ? 1 : 16, group.device());
  const auto reserved = [&] { return static_cast<double>(gpu::memory_stats(group.device()).device.reserved()); };
  std::vector<double> plain, wrapped;
  double plain_memory = 0;
  Wick{group.device()}.warm_up([&] { training.step(); });
  for (int round = 0; round < settings.repeats(9); ++round) {
    training.seconds_each(2);
    plain.push_back(training.seconds_each(4));
    if (round == 0) plain_memory = reserved();
    const DataParallel parallel(training.model, group);
    training.seconds_each(2);
    wrapped.push_back(training.seconds_each(4));
  }
  const double extra_memory = reserved() - plain_memory;

  const DataParallel parallel(training.model, group);
  training.step();
  training.step(settings.files + "/overhead.json");
  double bytes = 0;
  for (const Tensor& parameter : training.model.parameters()) bytes += 4.0 * parameter.numel();
  return {{"seconds", percentile(wrapped, 0.5)},
          {"plain_seconds", percentile(plain, 0.5)},
          {"extra_memory", extra_memory},
          {"gradient_bytes", bytes},
          {"last_bucket_bytes", 4.0 * training.model.wte.weight.numel()}};
}

/// A narrow model on a long batch, whose gradients MPI can carry in the time that they take to make.
Figures overlap(const Settings& settings) {
  const ProcessGroup group({.device = cuda, .gpu_transport = GpuTransport::mpi});
  Gpt2Training training({.vocabulary = 1024, .width = 256, .heads = 4}, settings.quick ? 1 : 128, group.device());
  const DataParallel parallel(training.model, group, {.bucket_bytes = size_t{3} << 20});
  training.seconds_each(3);
  const double seconds = training.seconds_each(3);
  training.step(group.rank() == 0 ? settings.files + "/overlap.json" : "");
  return {{"seconds", seconds}};
}

/// The CNN's step on a joined batch of 128, with one thread for each rank.
Figures cnn(const Settings& settings) {
  const ProcessGroup group({.device = cpu});
  set_num_threads(1);
  nn::Sequential net{nn::root()};
  for (const auto& [in, out] : {std::pair{1, 32}, std::pair{32, 64}}) {
    net.add<nn::Conv2d>(in, out, 3, {.padding = 1}).add<nn::BatchNorm>(out).add(relu).add<nn::MaxPool2d>(2);
  }
  net.add<nn::Flatten>().add<nn::Linear>(3136, 128).add(relu).add<nn::Linear>(128, 10);
  const DataParallel parallel(net, group);
  optim::AdamW optimizer(net.parameters());
  const int64_t rows = (settings.quick ? 8 : 128) / group.size();
  const Tensor images = randn({rows, 1, 28, 28}), labels = randint(10, {rows});
  std::vector<double> samples(settings.repeats(15));
  for (double& sample : samples) {
    sample = seconds_of([&] {
      optimizer.zero_grad();
      const Tensor loss = cross_entropy(net(images), labels);
      loss.backward();
      optimizer.step();
      evaluate({loss});
    });
  }
  return {{"seconds", percentile(samples, 0.5)}};
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  // Every rank measures the same, so one reports.
  const wick::distributed::ProcessGroup everyone({.device = wick::cpu});
  if (everyone.rank() != 0 && std::freopen("/dev/null", "w", stdout) == nullptr) return 1;
  const bench::Settings settings(argc, argv);
  return bench::run_cases({{"overhead", [&] { return bench::overhead(settings); }},
                           {"overlap", [&] { return bench::overlap(settings); }},
                           {"cnn", [&] { return bench::cnn(settings); }}},
                          settings);
}
