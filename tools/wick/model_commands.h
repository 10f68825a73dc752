#pragma once

// `wick run`, `wick inspect` and `wick bench` for ONNX files. Each returns the exit status, and throws on any failure.
// In a build without wick::onnx, each throws with the way to get it.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace wick::cli {

/// How an image file becomes a model's input.
struct ImageSteps {
  std::optional<int64_t> resize;  ///< The shorter side. If it is set, `size` is then cut from the centre.
  std::vector<int64_t> size;      ///< A square's side, or a height and a width. If empty, the model's or the image's.
  std::vector<double> mean, stddev;
  bool bicubic = false;

  bool any() const { return resize || !size.empty() || !mean.empty() || !stddev.empty() || bicubic; }
};

struct RunOptions {
  std::string model, inputs, outputs;
  std::optional<std::string> device;
  ImageSteps image;
};

struct ModelBenchOptions {
  std::string model;
  std::optional<std::string> inputs;  ///< A tensor file. Without one, the inputs are made up.
  std::optional<std::string> device;
  std::vector<std::string> dimensions;  ///< Such as "batch=8".
  double seconds = 2;
  bool json = false;
};

int run_model(const RunOptions& options);
int inspect_model(const std::string& path, bool json);
int bench_model(const ModelBenchOptions& options);

}  // namespace wick::cli
