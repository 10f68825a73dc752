// Runs a program: moves each step's inputs to where it runs, calls it, and lets go of what is no longer needed.

#include <algorithm>
#include <cmath>

#include <wick/create.h>

#include "src/onnx/program.h"

namespace wick::onnx {
namespace {

/// Converts so that a finite number stays finite, and one that is not zero stays so. Exporters write masks as float32's
/// lowest number and multiply them by zero, and they guard divisions with numbers such as 1e-12.
Tensor converted_within_range(const Tensor& host, DType dtype) {
  if (host.dtype() == dtype || dtype == float64) return host.to(dtype);
  const double most = dtype == float16 ? 65504 : dtype == bfloat16 ? 0x1.fep127 : 0x1.fffffep127;
  const double least = dtype == float16 ? 0x1p-24 : 0x1p-126;
  std::vector<double> numbers = host.to_vector<double>();
  for (double& number : numbers) {
    if (std::isfinite(number) && number != 0) number = std::copysign(std::clamp(std::abs(number), least, most), number);
  }
  return tensor(numbers).to(dtype).view(host.sizes());
}

Tensor placed_host_tensor(const Tensor& host, const Conditions& conditions) {
  const DType dtype = conditions.dtype_for(host.dtype());
  if (host.requires_grad()) return host.to(conditions.device, dtype);
  Tensor converted = converted_within_range(host, dtype);
  if (converted.device() == conditions.device) return converted;
  if (converted.numel() != 1) return converted.to(conditions.device);
  // One number travels in a kernel's arguments, which is quicker than a copy and does not interrupt a captured step.
  const Scalar number = is_floating_point(dtype) ? Scalar(converted.item<double>()) : Scalar(converted.item<int64_t>());
  return full(converted.sizes(), number, {.dtype = dtype, .device = conditions.device});
}

}  // namespace

Tensor Constant::placed(const Conditions& conditions) const {
  const DType dtype = conditions.dtype_for(host_.dtype());
  if (conditions.device.is_cpu() && dtype == host_.dtype()) return host_;
  const std::lock_guard lock(mutex_);
  for (const Tensor& copy : copies_) {
    if (copy.device() == conditions.device && copy.dtype() == dtype) return copy;
  }
  return copies_.emplace_back(converted_within_range(host_, dtype).to(conditions.device));
}

Frame::Frame(const Program& program, std::span<const Tensor> weights, const Conditions& conditions)
    : program_(program),
      weights_(weights),
      conditions_(conditions),
      on_host_{.is_training = conditions.is_training},
      slots_(program.slot_count) {}

Value Frame::fetch(const Source& source) {
  switch (source.kind) {
    case Source::Kind::slot:
      if (source.is_last) return std::exchange(slots_[source.index], {});
      return slots_[source.index];
    case Source::Kind::constant: {
      const Constant& constant = *program_.constants[source.index];
      return {.tensor = constant.host(), .is_host = true, .constant = &constant};
    }
    case Source::Kind::weight:
      return {.tensor = weights_[source.index]};
    default:
      return {};
  }
}

void Frame::place(Value& value) const {
  if (!std::exchange(value.is_host, false)) return;
  if (value.constant != nullptr) {
    value.tensor = std::exchange(value.constant, nullptr)->placed(conditions_);
  } else if (value.tensor.defined()) {
    value.tensor = placed_host_tensor(value.tensor, conditions_);
  } else if (value.sequence) {
    value.sequence = std::make_shared<std::vector<Tensor>>(*value.sequence);
    for (Tensor& element : *value.sequence) element = placed_host_tensor(element, conditions_);
  }
}

std::vector<Value> Frame::run(const Block& block, std::vector<Value> inputs) {
  for (size_t i = 0; i < block.inputs.size(); ++i) {
    if (block.inputs[i] >= 0) slots_[block.inputs[i]] = std::move(inputs[i]);
  }
  std::vector<Value> operands = std::move(inputs);
  operands.clear();
  for (const Step& step : block.steps) {
    try {
      run(step, operands);
    } catch (const Error& error) {
      rethrow_in(message("in the ", step.op, " node ", Quoted{step.name}), error);
    }
  }
  for (const Source& output : block.outputs) operands.push_back(fetch(output));
  return operands;
}

// `operands` is only room to work in, which the steps of a block share so that none of them allocates.
void Frame::run(const Step& step, std::vector<Value>& operands) {
  bool is_on_host = step.placing == Placing::host || step.placing == Placing::by_inputs;
  for (const Source& source : step.inputs) {
    const Value& input = operands.emplace_back(fetch(source));
    if (source.is_data && !input.is_host && !input.is_absent()) is_on_host = false;
  }
  const size_t input_count = step.inputs.size();
  for (size_t i = 0; i < input_count && !is_on_host; ++i) {
    if (step.inputs[i].is_data) place(operands[i]);
  }
  operands.resize(input_count + step.outputs.size());
  const std::span<Value> inputs = std::span(operands).first(input_count),
                         outputs = std::span(operands).subspan(input_count);
  Run call(inputs, outputs, is_on_host ? on_host_ : conditions_, this);
  step.compute(call);

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (step.outputs[i] < 0) continue;
    if (step.placing != Placing::by_subgraphs) {
      outputs[i].is_host = is_on_host;
      outputs[i].constant = nullptr;
    }
    slots_[step.outputs[i]] = std::move(outputs[i]);
  }
  // Fusion stores every value that someone still holds, so the inputs must go before the next op looks at them.
  operands.clear();
  for (const int slot : step.released) slots_[slot] = {};
}

std::vector<Value> Run::call(const Block& body, std::vector<Value> inputs) const {
  return frame_->run(body, std::move(inputs));
}

Value Run::placed(Value value) const {
  frame_->place(value);
  return value;
}

}  // namespace wick::onnx
