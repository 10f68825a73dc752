// The pass that follows a convolution whose kernel cannot apply the bias and the epilogue itself.

#include <algorithm>

#include "src/backend/problems/conv.h"
#include "src/backend/problems/program.h"

namespace wick::detail {
namespace {

/// An elementwise op on the result, and its other operands.
struct Stage {
  MapOp op;
  std::vector<Input> others;
};

/// The same elements as [batch, channels, pixels] or [batch, pixels, channels], less the sizes of 1.
View in_memory_order(View image, bool channels_last) {
  const Shape shape = std::exchange(image.shape, {}), strides = std::exchange(image.strides, {});
  for (const int dim : {0, channels_last ? 2 : 1, channels_last ? 3 : 2, channels_last ? 1 : 3}) {
    if (shape[dim] == 1) continue;
    image.shape.push_back(shape[dim]);
    image.strides.push_back(strides[dim]);
  }
  return image;
}

bool run_as_one(const View& result, std::span<const Stage> stages, bool channels_last) {
  if (result.numel() > INT32_MAX || (result.dtype == float64 && result.device().is_cuda())) return false;
  using Action = Program::Action;
  const DType computed = wide_dtype(result.dtype);
  Program program;
  const auto add = [&](const Program::Step& step) {
    program.steps.push_back(step);
    return static_cast<int16_t>(program.steps.size() - 1);
  };
  const auto add_array = [&](const View& image) {
    program.arrays.push_back(in_memory_order(image, channels_last));
    return static_cast<int16_t>(program.arrays.size() - 1);
  };
  const auto read = [&](const Input& input) {
    if (!input.view) return add({.action = Action::number, .dtype = computed, .number = input.scalar});
    return add({.action = Action::load, .dtype = input.view.dtype, .array = add_array(input.view)});
  };
  int16_t value = read({result});
  for (const auto& [op, others] : stages) {
    Program::Step step{.action = Action::map, .dtype = result.dtype, .op = op, .computed = computed};
    step.name = thread_modes.call.name;
    step.operands[0] = value;
    std::ranges::transform(others, step.operands + 1, read);
    value = add(step);
  }
  Program::Step store{.action = Action::store, .dtype = result.dtype, .array = add_array(result)};
  store.operands[0] = value;
  add(store);
  program.shape = program.arrays[0].shape;
  return backend(result.device()).evaluate(program);
}

}  // namespace

void apply_epilogue(const Convolution& problem, const View& bias) {
  using namespace kernels;
  const auto& [centre, scale, shift, residual, activation] = problem.epilogue;
  const View& result = problem.result();
  const auto by_channel = [&](const View& numbers) {
    return Input{{numbers.data, numbers.storage, numbers.dtype, result.shape, {0, 1, 0, 0}}};
  };
  std::vector<Stage> stages;
  if (bias) stages.push_back({map_op<Add>, {by_channel(bias)}});
  if (centre) stages.push_back({map_op<ScaleAbout>, {by_channel(centre), by_channel(scale), by_channel(shift)}});
  if (residual) stages.push_back({map_op<Add>, {{residual}}});
  if (activation.kind == ConvActivation::Kind::relu) stages.push_back({map_op<Relu>, {}});
  if (activation.kind == ConvActivation::Kind::clamp) {
    stages.push_back({map_op<Clamp>, {{.scalar = activation.low}, {.scalar = activation.high}}});
  }
  if (stages.size() > 1 && run_as_one(result, stages, problem.channels_last)) return;
  for (auto& [op, inputs] : stages) {
    inputs.insert(inputs.begin(), {result});
    backend(result.device()).map(op, result, inputs);
  }
}

}  // namespace wick::detail
