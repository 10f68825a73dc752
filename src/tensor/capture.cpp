#include <wick/capture.h>
#include <wick/create.h>

#include "src/tensor/tensor_impl.h"

namespace wick {
namespace detail {

void note_captured_host_access(Storage&, Access) {}

StepGraphs::StepGraphs(const CaptureOptions&) {}
int StepGraphs::count() const { return 0; }

std::vector<Tensor> StepGraphs::call(std::initializer_list<StepArgument> arguments, const Body& body, Place) const {
  std::vector<Tensor> tensors;
  Device device = cpu;
  for (const StepArgument& given : arguments) {
    if (given.value.tensor() != nullptr && given.value.tensor()->defined()) device = given.value.tensor()->device();
  }
  for (const StepArgument& given : arguments) {
    const Tensor* tensor = given.value.tensor();
    tensors.push_back(tensor != nullptr ? *tensor : full({}, given.value.scalar(), {.device = device}));
  }
  return body(tensors);
}

}  // namespace detail

bool is_capturing() { return detail::capture_serial != 0; }
void repeat_on_replay(std::function<void()> action) { action(); }
void replay_only_while(std::function<bool()>) {}

Tensor values_on_replay(Device device, int64_t count, std::function<void(std::span<double>)> read) {
  std::vector<double> values(count);
  read(values);
  return tensor(values, {.dtype = float64, .device = device});
}

}  // namespace wick
