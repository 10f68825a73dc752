// Captured steps: the small models' training, and what it costs when a step changes from call to call.

#include <random>

#include "bench/cnn.h"
#include "bench/wick_cases.h"
#include "bench/wick_ops.h"
#include "bench/workloads.h"

namespace bench {
namespace {

using wick::Tensor;

double seconds_each(const Wick& runtime, int count, const std::function<void()>& call) {
  runtime.warm_up(call);
  return median_seconds_each(count, call, [&] { runtime.synchronize(); });
}

template <class Model>
Figures captured_step(Model& model, const Tensor& batch, const Tensor& labels, const Settings& settings) {
  const auto step = wick::capture([&](const Tensor& x, const Tensor& y) { return model.step(x, y); });
  const auto first_loss = step(batch, labels).template item<float>();
  const double seconds =
      seconds_each(Wick{batch.device()}, settings.repeats(100), [&] { Wick::evaluate(step(batch, labels)); });
  if (step.graph_count() != 1) throw std::runtime_error("the step was not captured");
  if (!(step(batch, labels).template item<float>() < first_loss)) throw std::runtime_error("the loss did not fall");
  return {{"seconds", seconds}};
}

/// The MLP's forward pass and a softmax, whose temperature is the same at every call or a new one.
Figures with_temperature(const Wick& runtime, const Settings& settings, bool changes) {
  const wick::NoGrad no_grad;
  wick::nn::Sequential net{wick::nn::root(runtime.device)};
  net.add<wick::nn::Linear>(784, 512).add(wick::relu).add<wick::nn::Linear>(512, 256).add(wick::relu);
  net.add<wick::nn::Linear>(256, 10);
  const Tensor batch = runtime.randn({128, 784});
  double temperature = 1;
  const auto step = wick::capture([&](const Tensor& x) { return softmax(net(x) / temperature, 1); });
  const auto call = [&] {
    temperature += changes ? 1e-6 : 0;
    Wick::evaluate(step(batch));
  };
  return {{"seconds", seconds_each(runtime, settings.repeats(100), call)}};
}

/// 48 small ops, each chosen at random from four that have different kernels.
Figures never_the_same(const Wick& runtime, const Settings& settings, bool is_captured) {
  const Tensor start = runtime.randn({64, 64});
  std::mt19937 dice(1);
  const auto plain = [&] {
    Tensor x = start;
    for (int op = 0; op < 48; ++op) {
      const unsigned choice = dice() % 4;
      x = choice == 0 ? softmax(x, 1) : choice == 1 ? cumsum(x, 1) : choice == 2 ? tanh(x) : x + start;
    }
    Wick::evaluate(x);
  };
  const auto captured = wick::capture(plain);
  const auto call = [&] { is_captured ? captured() : plain(); };
  return {{"seconds", seconds_each(runtime, settings.repeats(20), call)}};
}

}  // namespace

void add_captured_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings) {
  if (settings.cpu) return;
  cases.push_back({"mlp_step/captured", [=] {
                     Training<Wick> mlp(runtime);
                     return captured_step(mlp.trainer, mlp.batch, mlp.labels, settings);
                   }});
  cases.push_back({"cnn_step/captured", [=] {
                     CnnTraining<WickOps> cnn(WickOps(runtime.device), cnn_batch(settings));
                     return captured_step(cnn, cnn.images(), cnn.labels(), settings);
                   }});
  cases.push_back({"temperature/fixed", [=] { return with_temperature(runtime, settings, false); }});
  cases.push_back({"temperature/changing", [=] { return with_temperature(runtime, settings, true); }});
  cases.push_back({"random_step/plain", [=] { return never_the_same(runtime, settings, false); }});
  cases.push_back({"random_step/captured", [=] { return never_the_same(runtime, settings, true); }});
}

}  // namespace bench
