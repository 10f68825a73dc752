// The small models' training steps as graphs. Each call passes the batch in and takes the loss out.

#include "bench/cnn.h"
#include "bench/wick_cases.h"
#include "bench/wick_ops.h"
#include "bench/workloads.h"

namespace bench {
namespace {

using wick::Tensor;

template <class Model>
Figures captured_step(Model& model, const Tensor& batch, const Tensor& labels, const Settings& settings) {
  const auto step = wick::capture([&](const Tensor& x, const Tensor& y) { return model.step(x, y); });
  const auto first_loss = step(batch, labels).template item<float>();
  const double seconds = median_seconds_each(
      settings.repeats(100), [&] { step(batch, labels); }, [&] { wick::gpu::synchronize(batch.device()); });
  if (step.graph_count() != 1) throw std::runtime_error("the step was not captured");
  if (!(step(batch, labels).template item<float>() < first_loss)) throw std::runtime_error("the loss did not fall");
  return {{"seconds", seconds}};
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
}

}  // namespace bench
