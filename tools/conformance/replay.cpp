#include "tools/conformance/replay.h"

#include <wick/autograd.h>
#include <wick/gpu.h>
#include <wick/ops.h>

#include "tools/conformance/compare.h"

namespace wick::conformance {
namespace {

/// A GPU reports a bad index only here.
void finish(Device device) {
  if (device.is_cuda()) gpu::synchronize(device);
}

std::string check(const std::string& name, const Tensor& actual, const Tensor& expected, Tolerance tolerance,
                  Device device) {
  if (actual.defined() && actual.device() != device) return name + " is on " + to_string(actual.device());
  const std::string text = difference(actual, expected, tolerance);
  return text.empty() ? "" : name + ": " + text;
}

std::string check_outputs(const std::vector<Tensor>& outputs, const Case& source, Device device) {
  if (outputs.size() != source.outputs.size()) {
    return std::to_string(outputs.size()) + " outputs, expected " + std::to_string(source.outputs.size());
  }
  std::string failure;
  for (size_t i = 0; i < outputs.size() && failure.empty(); ++i) {
    failure = check("output " + std::to_string(i), outputs[i], source.outputs[i], source.tolerance, device);
  }
  return failure;
}

std::string check_refusal(const Call& call, const Case& source, Device device) {
  const Arguments arguments(source, device);
  try {
    call(arguments);
    finish(device);
  } catch (const Error& error) {
    // A machine that fails has not refused the input.
    const ErrorKind kind = error.kind();
    if (kind == ErrorKind::gpu || kind == ErrorKind::gpu_unavailable || kind == ErrorKind::out_of_memory) throw;
    return "";
  }
  return "no error, expected one";
}

using NamedTensors = std::map<std::string, Tensor>;

/// The gradient of `outputs` for each of the `leaves`, which is zeros for one that they do not depend on.
NamedTensors gradients_of(const std::vector<Tensor>& outputs, const NamedTensors& leaves, GradOptions options) {
  std::vector<Tensor> inputs;
  inputs.reserve(leaves.size());
  for (const auto& entry : leaves) inputs.push_back(entry.second);
  options.allow_unused = true;
  const std::vector<Tensor> gradients = grad(outputs, inputs, options);
  NamedTensors named;
  for (const auto& [name, leaf] : leaves) {
    const Tensor& gradient = gradients[named.size()];
    named.emplace(name, gradient.defined() ? gradient : zeros_like(leaf));
  }
  return named;
}

void check_same_names(const char* field, const NamedTensors& given, const NamedTensors& needed) {
  for (const auto& entry : needed) {
    if (!given.contains(entry.first)) throw BadCase(std::string(field) + " lacks " + entry.first);
  }
  for (const auto& entry : given) {
    if (!needed.contains(entry.first)) throw BadCase(std::string(field) + " has the unknown name " + entry.first);
  }
}

std::string check_each(const std::string& kind, const NamedTensors& actual, const NamedTensors& expected,
                       Tolerance tolerance, Device device) {
  for (const auto& [name, values] : expected) {
    std::string failure = check(kind + " of " + name, actual.at(name), values, tolerance, device);
    if (!failure.empty()) return failure;
  }
  return "";
}

/// `leaves` are those of the first `gradients`, and the gradients of the outputs.
std::string check_second_gradients(const NamedTensors& gradients, const NamedTensors& leaves, const Case& source,
                                   Device device) {
  check_same_names("grad2_out", source.gradient_weights, gradients);
  check_same_names("grad2_in", source.second_gradients, leaves);
  std::vector<Tensor> terms;
  for (const auto& [name, gradient] : gradients) {
    const Tensor term = sum(gradient * lay_out(source.gradient_weights.at(name), source.layout, device));
    if (term.requires_grad()) terms.push_back(term);
  }
  return check_each("second gradient", gradients_of(terms, leaves, {}), source.second_gradients,
                    source.second_tolerance, device);
}

std::string check_gradients(const Call& call, const Case& source, Device device, bool twice) {
  const Arguments arguments(source, device);
  NamedTensors leaves, seeds;
  for (const auto& entry : source.input_gradients) leaves[entry.first] = arguments.tensor(entry.first).requires_grad_();
  const std::vector<Tensor> outputs = call(arguments).tensors;
  std::string failure = check_outputs(outputs, source, device);
  if (!failure.empty()) return "with a graph, " + failure;

  std::vector<Tensor> used;
  GradOptions options{.create_graph = twice};
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!source.output_gradients[i].defined()) continue;
    used.push_back(outputs[i]);
    options.grad_outputs.push_back(lay_out(source.output_gradients[i], source.layout, device));
    if (twice) seeds["grad_out." + std::to_string(i)] = options.grad_outputs.back().requires_grad_();
  }
  const NamedTensors gradients = gradients_of(used, leaves, options);
  failure = check_each(twice ? "with create_graph, gradient" : "gradient", gradients, source.input_gradients,
                       source.gradient_tolerance, device);
  if (!failure.empty() || !twice) return failure;
  leaves.merge(seeds);
  return check_second_gradients(gradients, leaves, source, device);
}

std::string check_values(const Call& call, const Case& source, Device device) {
  const Arguments arguments(source, device);
  const std::vector<Tensor> outputs = call(arguments).tensors;
  arguments.check_all_read();
  return check_outputs(outputs, source, device);
}

std::string run(const Call& call, const Case& source, Device device) {
  if (source.raises) return check_refusal(call, source, device);
  std::string failure = check_values(call, source, device);
  if (failure.empty() && !source.input_gradients.empty())
    failure = check_gradients(call, source, device, /*twice=*/false);
  if (failure.empty() && !source.second_gradients.empty())
    failure = check_gradients(call, source, device, /*twice=*/true);
  finish(device);
  return failure;
}

/// Takes a late error that a case left behind, which the next would get the blame or the credit for.
std::string late_error(Device device) {
  try {
    finish(device);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::string replay(const Call& call, const Case& source, Device device) {
  if (!source.defect.empty()) return "cannot be run: " + source.defect;
  std::string failure;
  try {
    failure = run(call, source, device);
  } catch (const Error& error) {
    failure = std::string("threw: ") + error.what();
  } catch (const std::exception& error) {
    failure = std::string("cannot be run: ") + error.what();
  }
  const std::string late = late_error(device);
  return failure.empty() || late.empty() ? failure : failure + "; then " + late;
}

}  // namespace wick::conformance
