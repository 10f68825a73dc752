#pragma once

// onnx.h.

#include <wick/onnx.h>

#include "check.h"

namespace api {

[[gnu::used]] inline void use_onnx() {
  const onnx::Model model = onnx::load(text);
  are<onnx::Model>(onnx::load(text, cuda), nn::clone(model));
  static_assert(std::derived_from<onnx::Model, nn::Module> && std::copyable<onnx::Model>);
  are<State>(model(state), model({{"images", t}}));
  are<onnx::Description>(onnx::describe(text), model.description());

  const onnx::Dimension dimension{.size = n, .name = text};
  const onnx::ValueInfo value{
      .name = text, .type = text, .dtype = float32, .shape = {{dimension}}, .is_sequence = false, .is_optional = false};
  const onnx::Unsupported part{.op = text, .node = text, .reason = text};
  const onnx::Description description{.inputs = {value},
                                      .outputs = {value},
                                      .opset = n,
                                      .producer = text,
                                      .metadata = {{text, text}},
                                      .operators = {{text, n}},
                                      .weight_count = n,
                                      .weight_bytes = n,
                                      .unsupported = {part}};
  are<std::string>(onnx::to_string(description.inputs[0]));
}

}  // namespace api
