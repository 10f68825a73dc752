// imported_benchmarks [--cpu] [--quick] --files=FOLDER [CASE...] measures the ONNX files that peers/imported.py has
// written into FOLDER:
//
//     float32/NAME             one call of a model, as the file has it
//     imported/NAME, own/NAME  a model in float16 on channels-last images, from its file and as written in wick
//     retinanet/DTYPE          from pixels on the host to boxes on the host, with TF32 or under autocast
//     load                     loading ResNet-50 and reading its first result; true only for a process's first case

#include <wick/onnx.h>

#include "bench/cases.h"
#include "bench/plain/workload.h"
#include "examples/classify/resnet.h"
#include "tools/measure/wick_runtime.h"

namespace bench {
namespace {

using namespace wick;
using Call = std::function<void()>;
using Tensors = std::map<std::string, Tensor>;

class Imported {
 public:
  explicit Imported(const Settings& settings) : settings_(settings), runtime_{settings.cpu ? cpu : cuda} {}

  Figures as_it_is(const std::string& name) const {
    const onnx::Model model = load(name);
    const Tensors inputs = inputs_of(name);
    return {{"seconds", typical_seconds([&] { evaluate({model(inputs).begin()->second}); })}};
  }

  Figures imported(const std::string& name, int64_t batch) const {
    const onnx::Model model = load(name);
    model.to(float16);
    const Tensor input = images(batch);
    return at_its_best([&] { evaluate({model({{"images", input}}).begin()->second}); });
  }

  Figures own_resnet(int64_t batch) const {
    const example::ResNet net{nn::root({.dtype = float16, .device = runtime_.device}), {{3, 4, 6, 3}, true}};
    net.eval();
    const Tensor input = images(batch);
    return at_its_best([&] { evaluate({net(input)}); });
  }

  Figures own_vit() const {
    const plain::Workload vit = plain::vit(runtime_.device, settings_.quick);
    return at_its_best([&] { evaluate({vit.step()[0]}); });
  }

  Figures detect(std::optional<DType> autocast_dtype) const {
    set_allow_tf32(true);  // As PyTorch's convolutions do by default.
    const onnx::Model model = load("retinanet");
    const Tensor pixels = inputs_of("retinanet").at("pixels");
    int64_t boxes = 0;
    Figures figures = at_its_best([&] {
      const Autocast autocast(autocast_dtype);
      Tensors found = model({{"pixels", pixels}});
      for (auto& [name, tensor] : found) tensor = tensor.to(cpu);
      for (const auto& [name, tensor] : found) tensor.wait();
      boxes = found.at("boxes").size(0);
    });
    set_allow_tf32(false);
    figures["boxes"] = static_cast<double>(boxes);
    return figures;
  }

  Figures first_result() const {
    const Tensors inputs = inputs_of("resnet50");
    (void)ones({1}, runtime_.device).item<float>();  // Starts the GPU.
    std::optional<onnx::Model> model;
    const double loading = seconds_of([&] { model.emplace(load("resnet50")); });
    const double first = seconds_of([&] { (void)(*model)(inputs).begin()->second.to_vector<float>(); });
    return {{"seconds", loading + first}, {"load_seconds", loading}};
  }

 private:
  onnx::Model load(const std::string& name) const {
    return onnx::load(settings_.files + "/" + name + ".onnx", runtime_.device);
  }

  Tensors inputs_of(const std::string& name) const {
    return load_tensors(settings_.files + "/" + name + ".safetensors");
  }

  Tensor images(int64_t batch) const {
    const int64_t side = settings_.quick ? 32 : 224;
    return to_channels_last(runtime_.randn({settings_.quick ? 2 : batch, 3, side, side}).to(float16));
  }

  /// The better of a plain and a captured call.
  Figures at_its_best(const Call& call) const {
    Figures figures{{"kernels", runtime_.warm_up(call)}};
    figures["seconds"] = figures["plain_seconds"] = typical_seconds(call);
    if (settings_.cpu) return figures;
    const Call captured = capture(call);
    runtime_.warm_up(captured);
    figures["seconds"] = std::min(figures["seconds"], typical_seconds(captured));
    return figures;
  }

  /// The median of seven rows of calls, after a warm-up, as in peers/model_timing.py.
  double typical_seconds(const Call& call) const {
    const auto seconds_each = [&](int count) {
      const auto in_a_row = [&] {
        for (int i = 0; i < count; ++i) call();
        runtime_.synchronize();
      };
      return seconds_of(in_a_row) / count;
    };
    if (settings_.quick) return seconds_each(1);
    seconds_each(4);
    const int count = std::max(1, static_cast<int>(0.1 / seconds_each(2)));
    std::vector<double> samples(7);
    for (double& sample : samples) sample = seconds_each(count);
    return percentile(samples, 0.5);
  }

  Settings settings_;
  Wick runtime_;
};

std::vector<Case> cases_for(const Imported& models) {
  std::vector<Case> cases = {{"load", [&] { return models.first_result(); }},
                             {"imported/vit", [&] { return models.imported("vit", 64); }},
                             {"own/vit", [&] { return models.own_vit(); }},
                             {"retinanet/float32", [&] { return models.detect(std::nullopt); }},
                             {"retinanet/float16", [&] { return models.detect(float16); }}};
  for (const int64_t batch : {1, 128}) {
    const std::string name = "resnet50/" + std::to_string(batch);
    cases.push_back({"imported/" + name, [&models, batch] { return models.imported("resnet50", batch); }});
    cases.push_back({"own/" + name, [&models, batch] { return models.own_resnet(batch); }});
  }
  for (const std::string name : {"resnet50", "mobilenet_v2", "vit", "minilm"}) {
    cases.push_back({"float32/" + name, [&models, name] { return models.as_it_is(name); }});
  }
  return cases;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  const wick::NoGrad no_grad;
  const bench::Imported models(settings);
  return bench::run_cases(bench::cases_for(models), settings);
}
