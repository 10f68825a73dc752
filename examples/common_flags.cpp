#include "examples/common_flags.h"

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <stdexcept>

#include <wick/gpu.h>

namespace example {

wick::Device requested_device(const Flags& flags) {
  const wick::Device device = flags.has("device") ? wick::Device::parse(flags.text("device", "")) : wick::best_device();
  if (device.is_cpu()) return device;
  const wick::gpu::Diagnosis diagnosis = wick::gpu::diagnose(device);
  if (!diagnosis.usable()) throw std::runtime_error("cannot use " + to_string(device) + ". " + diagnosis.summary());
  return device;
}

void start_device(const Flags& flags, wick::Device device) {
  if (device.is_cuda()) {
    wick::gpu::warm_up({.device = device});
  } else if (!flags.has("device")) {
    std::fprintf(stderr, "No GPU: %s\n", wick::gpu::diagnose().summary().c_str());
  }
}

wick::Device choose_device(const Flags& flags) {
  const wick::Device device = requested_device(flags);
  start_device(flags, device);
  return device;
}

std::string find_model(const std::string& model) {
  const auto variable = [](const char* name, const std::string& fallback) {
    const char* value = std::getenv(name);
    return value != nullptr && *value != '\0' ? value : fallback;
  };
  const std::string cached = variable("XDG_CACHE_HOME", variable("HOME", ".") + "/.cache") + "/wick/models/" + model;
  for (const std::string& folder : {model, cached}) {
    std::error_code ignored;
    if (!model.empty() && std::filesystem::is_directory(folder, ignored)) return folder;
  }
  throw std::runtime_error("there is no model folder \"" + model + "\"; name one with --model, or get a published " +
                           "one with scripts/get_weights.sh.");
}

}  // namespace example
