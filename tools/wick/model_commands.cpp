#include "tools/wick/model_commands.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <stdexcept>

#include <wick/autograd.h>
#include <wick/capture.h>
#include <wick/gpu.h>
#include <wick/io.h>

#include "src/io/text.h"
#include "tools/measure/timing.h"
#include "tools/wick/json_output.h"
#include "tools/wick/model_inputs.h"

namespace wick::cli {
namespace {

/// A choice that falls on the CPU is explained on standard error.
Device device_for_model(const std::optional<std::string>& name) {
  const Device device = name ? Device::parse(*name) : best_device();
  if (!name && device.is_cpu()) {
    std::fprintf(stderr, "wick: running on the CPU. %s\n", gpu::diagnose().summary().c_str());
  }
  return device;
}

/// Finds the mistakes in the name of the outputs' file, so that they do not cost a whole run.
void check_destination(const RunOptions& options, const onnx::Description& model) {
  const std::string& path = options.outputs;
  if (path.ends_with(".npy") && model.outputs.size() != 1) {
    throw std::runtime_error("an npy file holds one tensor, and the model has " + std::to_string(model.outputs.size()) +
                             " outputs; name a .npz or .safetensors file");
  }
  std::error_code ignored;
  if (std::filesystem::equivalent(path, options.inputs, ignored)) {
    throw std::runtime_error("the outputs would replace the inputs in " + io::quoted_path(path) +
                             "; name another file");
  }
}

/// A line for each tensor.
std::string shapes_text(const NamedTensors& tensors) {
  std::string text;
  for (const auto& [name, tensor] : tensors) {
    text += "  " + io::escaped(name) + ": " + to_string(tensor.dtype()) + " " + to_string(tensor.shape()) + "\n";
  }
  return text;
}

Json values_json(const std::vector<onnx::ValueInfo>& values) {
  Json all = Json::array();
  for (const onnx::ValueInfo& value : values) {
    Json shape = value.shape ? Json::array() : Json();
    for (const auto& [size, name] : value.shape.value_or(std::vector<onnx::Dimension>())) {
      shape.push_back(size >= 0 ? Json(size) : name.empty() ? Json() : Json(name));
    }
    all.push_back({{"name", value.name}, {"type", value.type}, {"shape", shape}, {"optional", value.is_optional}});
  }
  return all;
}

void print_description_as_json(const std::string& path, const onnx::Description& model) {
  Json unsupported = Json::array();
  for (const auto& [op, node, reason] : model.unsupported) {
    unsupported.push_back({{"op", op}, {"node", node}, {"reason", reason}});
  }
  print({{"path", path},
         {"opset", model.opset},
         {"producer", model.producer},
         {"metadata", Json::object_t(model.metadata.begin(), model.metadata.end())},
         {"weights", model.weight_count},
         {"weight_bytes", model.weight_bytes},
         {"inputs", values_json(model.inputs)},
         {"outputs", values_json(model.outputs)},
         {"operators", Json::object_t(model.operators.begin(), model.operators.end())},
         {"unsupported", unsupported}});
}

void print_values(const char* heading, const std::vector<onnx::ValueInfo>& values) {
  std::printf("\n%s\n", heading);
  for (const onnx::ValueInfo& value : values) {
    std::printf("  %s: %s%s\n", io::escaped(value.name).c_str(), io::escaped(to_string(value)).c_str(),
                value.is_optional ? " (optional)" : "");
  }
}

void print_operators(const std::map<std::string, int64_t>& counts) {
  constexpr size_t widest_line = 100;
  std::puts("\noperators");
  std::string line;
  for (const auto& [op, count] : counts) {
    const std::string entry = io::escaped(op) + " " + std::to_string(count);
    if (!line.empty() && line.size() + entry.size() > widest_line) {
      std::printf("  %s,\n", line.c_str());
      line.clear();
    }
    line += (line.empty() ? "" : ", ") + entry;
  }
  std::printf("  %s\n", line.c_str());
}

/// A line for each operator and reason, with its first nodes.
void print_unsupported(const std::vector<onnx::Unsupported>& unsupported) {
  constexpr size_t most_named = 3;
  std::puts(unsupported.empty() ? "\nwick has all of its operators." : "\nwick cannot run it");
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> groups;
  for (const auto& [op, node, reason] : unsupported) groups[{op, reason}].push_back(node);
  for (const auto& [cause, nodes] : groups) {
    std::string names;
    for (size_t i = 0; i < std::min(nodes.size(), most_named); ++i)
      names += (i == 0 ? "" : ", ") + io::quoted_text(nodes[i]);
    if (nodes.size() > most_named) names += " and " + std::to_string(nodes.size() - most_named) + " more";
    std::printf("  %s (%s): %s\n", io::escaped(cause.first).c_str(), names.c_str(), cause.second.c_str());
  }
}

void print_description(const std::string& path, const onnx::Description& model) {
  std::printf("%s: ONNX opset %lld%s%s, %lld weights in %.1f MB\n", io::escaped(path).c_str(),
              static_cast<long long>(model.opset), model.producer.empty() ? "" : " from ",
              io::escaped(model.producer).c_str(), static_cast<long long>(model.weight_count),
              static_cast<double>(model.weight_bytes) / 1e6);
  for (const auto& [key, value] : model.metadata) {
    std::printf("  %s: %s\n", io::escaped(key).c_str(), io::quoted_text(value).c_str());
  }
  print_values("inputs", model.inputs);
  print_values("outputs", model.outputs);
  print_operators(model.operators);
  print_unsupported(model.unsupported);
}

/// The times are in milliseconds.
struct Latency {
  double load = 0, first = 0;
  std::vector<double> later;
};

/// Each call takes the inputs from the host, and ends when the outputs are there.
Latency measure_latency(const ModelBenchOptions& options, const NamedTensors& inputs, Device device) {
  constexpr int warm_up_calls = 2;  // A captured step is replayed only once it has been seen to repeat.
  constexpr size_t fewest_calls = 3;
  const auto milliseconds_of = [](const auto& work) { return 1e3 * bench::seconds_of(work); };
  zeros({1}, device).wait();  // Starting a GPU is no part of loading.

  Latency latency;
  std::optional<onnx::Model> model;
  latency.load = milliseconds_of([&] { model.emplace(onnx::load(options.model, device)); });
  const NoGrad no_grad;
  const auto step = capture([&] {
    for (const auto& [name, output] : (*model)(inputs)) output.to(cpu).wait();
  });
  try {
    latency.first = milliseconds_of(step);
  } catch (const Error& error) {
    if (options.inputs) throw;
    throw std::runtime_error(error.what() + ("\nThe inputs were made up:\n" + shapes_text(inputs)) +
                             "Choose other sizes with --dim NAME=SIZE, or give a tensor file after the model.");
  }
  for (int i = 0; i < warm_up_calls && device.is_cuda(); ++i) step();
  const bench::Clock::time_point start = bench::Clock::now();
  while (latency.later.size() < fewest_calls || bench::seconds_since(start) < options.seconds) {
    latency.later.push_back(milliseconds_of(step));
  }
  return latency;
}

void print_latency(const ModelBenchOptions& options, const NamedTensors& inputs, Device device,
                   const Latency& latency) {
  const auto at = [&](double fraction) { return bench::percentile(latency.later, fraction); };
  if (options.json) {
    Json shapes = Json::object();
    for (const auto& [name, tensor] : inputs) shapes[name] = tensor.shape().vec();
    return print({{"path", options.model},
                  {"device", to_string(device)},
                  {"threads", get_num_threads()},
                  {"inputs", shapes},
                  {"load_ms", latency.load},
                  {"first_ms", latency.first},
                  {"calls", latency.later.size()},
                  {"fastest_ms", at(0)},
                  {"median_ms", at(0.5)},
                  {"p90_ms", at(0.9)}});
  }
  const std::string threads = device.is_cpu() ? " with " + std::to_string(get_num_threads()) + " threads" : "";
  std::printf("%s on %s%s\n", io::escaped(options.model).c_str(), to_string(device).c_str(), threads.c_str());
  std::fputs(shapes_text(inputs).c_str(), stdout);
  std::printf("\nload        %10.3f ms\nfirst call  %10.3f ms\n", latency.load, latency.first);
  std::printf("latency     %10.3f ms, the median of %zu calls; the fastest took %.3f, and 90%% took at most %.3f\n",
              at(0.5), latency.later.size(), at(0), at(0.9));
}

}  // namespace

int run_model(const RunOptions& options) {
  const Device device = device_for_model(options.device);
  const onnx::Model model = onnx::load(options.model, device);
  check_destination(options, model.description());
  const NamedTensors inputs = options.image.any() || is_image_path(options.inputs)
                                  ? inputs_from_image(model.description(), options.inputs, options.image)
                                  : inputs_from_file(model.description(), options.inputs);
  const NoGrad no_grad;
  const NamedTensors outputs = model(inputs);
  save_tensors(options.outputs, outputs);
  std::printf("%s\n%s", io::escaped(options.outputs).c_str(), shapes_text(outputs).c_str());
  return 0;
}

int inspect_model(const std::string& path, bool json) {
  const onnx::Description model = onnx::describe(path);
  (json ? print_description_as_json : print_description)(path, model);
  return model.unsupported.empty() ? 0 : 1;
}

int bench_model(const ModelBenchOptions& options) {
  const onnx::Description model = onnx::describe(options.model);
  const NamedTensors inputs =
      options.inputs ? inputs_from_file(model, *options.inputs) : made_up_inputs(model, options.dimensions);
  const Device device = device_for_model(options.device);
  print_latency(options, inputs, device, measure_latency(options, inputs, device));
  return 0;
}

}  // namespace wick::cli
