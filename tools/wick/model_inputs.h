#pragma once

// The ways in which the `wick` program gets the inputs of an ONNX model. All of them give tensors on the CPU.

#include <map>
#include <string>
#include <vector>

#include <wick/onnx.h>

#include "tools/wick/model_commands.h"

namespace wick::cli {

using NamedTensors = std::map<std::string, Tensor>;

/// The tensors of a file. The nameless tensor of an npy file goes to a model's only input.
NamedTensors inputs_from_file(const onnx::Description& model, const std::string& path);

/// An image file, as the only input that the model needs.
NamedTensors inputs_from_image(const onnx::Description& model, const std::string& path, const ImageSteps& steps);

/// Random floats and integer ones for each input that the model needs. Each of `dimensions` is "NAME=SIZE".
NamedTensors made_up_inputs(const onnx::Description& model, const std::vector<std::string>& dimensions);

/// Whether the path ends as an image's does.
bool is_image_path(const std::string& path);

}  // namespace wick::cli
