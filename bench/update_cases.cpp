// The passes over all of a model's parameters, at GPT-2's sizes.

#include "bench/wick_cases.h"

namespace bench {
namespace {

using namespace wick;

std::vector<Tensor> gpt2_parameters(Device device, bool quick) {
  const int64_t width = quick ? 8 : 768, vocabulary = quick ? 64 : 50304, positions = 1024, layers = 12;
  std::vector<Shape> shapes{{vocabulary, width}, {positions, width}, {width}, {width}};
  for (int64_t layer = 0; layer < layers; ++layer) {
    shapes.insert(shapes.end(), 4, {width});
    for (const auto& [out, in] : {std::pair{3, 1}, {1, 1}, {4, 1}, {1, 4}}) {
      shapes.insert(shapes.end(), {{out * width, in * width}, {out * width}});
    }
  }
  std::vector<Tensor> parameters;
  for (const Shape& shape : shapes) {
    parameters.emplace_back(randn(shape, device).requires_grad_()).set_grad(randn(shape, device));
  }
  return parameters;
}

Figures measure(const Wick& runtime, bool quick, const std::vector<Tensor>& parameters, double bytes_per_element,
                const std::function<void()>& pass) {
  double elements = 0;
  for (const Tensor& parameter : parameters) elements += static_cast<double>(parameter.numel());
  const auto computed_pass = [&] {
    pass();
    for (const Tensor& parameter : parameters) evaluate({parameter, parameter.grad()});
  };
  const auto wait = [&] { runtime.synchronize(); };
  runtime.warm_up(computed_pass);
  return with_bandwidth(seconds_per_call(computed_pass, wait, quick), elements * bytes_per_element);
}

Figures adamw(const Wick& runtime, bool quick, bool with_copies) {
  const std::vector<Tensor> parameters = gpt2_parameters(runtime.device, quick);
  if (with_copies) {
    const Autocast autocast(bfloat16);
    for (const Tensor& parameter : parameters)
      evaluate({matmul(parameter, ones({parameter.size(-1)}, runtime.device))});
  }
  optim::AdamW optimizer(parameters);
  return measure(runtime, quick, parameters, with_copies ? 30 : 28, [&] { optimizer.step(); });
}

/// A limit of 0 is never met, so every call scales.
Figures clip(const Wick& runtime, bool quick, bool scales) {
  const std::vector<Tensor> parameters = gpt2_parameters(runtime.device, quick);
  return measure(runtime, quick, parameters, scales ? 12 : 4,
                 [&] { evaluate({optim::clip_grad_norm_(parameters, scales ? 0 : 1e9)}); });
}

}  // namespace

void add_update_cases(std::vector<Case>& cases, const Wick& runtime, const Settings& settings) {
  const bool quick = settings.quick;
  cases.push_back({"update/adamw", [=] { return adamw(runtime, quick, /*with_copies=*/false); }});
  cases.push_back({"update/adamw_with_copies", [=] { return adamw(runtime, quick, /*with_copies=*/true); }});
  cases.push_back({"update/gradient_norm", [=] { return clip(runtime, quick, /*scales=*/false); }});
  cases.push_back({"update/clipping", [=] { return clip(runtime, quick, /*scales=*/true); }});
}

}  // namespace bench
