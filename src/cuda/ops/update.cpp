// Optimizer steps, with as many parameters to a launch as its arguments hold.

#include "kernels/update.h"

#include "src/cuda/launch.h"
#include "src/cuda/ops/cuda_backend.h"
#include "src/cuda/ops/loop_plans.h"

namespace wick::detail {
namespace {

template <int Slots, class Rule>
void run_slots(Launch& launch, const Kernel& kernel, const Rule& rule, size_t item_bytes,
               std::span<const UpdateSlot> slots) {
  const int64_t limit = index_limit.load(std::memory_order_relaxed);
  const int64_t longest = limit - (limit > kernels::vector_bytes ? limit % kernels::vector_bytes : 0);
  const int width = kernels::width_of(Variant::vector, item_bytes);
  kernels::UpdateArguments<Rule, Slots> arguments{};
  arguments.rule = rule;
  uint32_t blocks = 0;
  const auto flush = [&] {
    if (arguments.used > 0) launch.run(kernel, {.blocks_x = blocks, .threads = kernels::block_size}, arguments);
    arguments.used = 0;
    blocks = 0;
  };

  for (const UpdateSlot& slot : slots) {
    for (int64_t first = 0; first < slot.count; first += longest) {
      kernels::UpdateArrays& piece = arguments.slots[arguments.used++];
      for (int i = 0; i < UpdateSlot::arrays; ++i) {
        piece.data[i] = slot.data[i] != nullptr ? static_cast<std::byte*>(slot.data[i]) + first * item_bytes : nullptr;
      }
      piece.count = std::min(longest, slot.count - first);
      piece.first_block = blocks;
      blocks += grid_for(divide_up(piece.count, width)).blocks_x;
      if (arguments.used == Slots) flush();
    }
  }
  flush();
}

template <template <class> class Rule>
void run_rule(Launch& launch, DType dtype, std::span<const UpdateSlot> slots, const UpdateSettings& settings) {
  constexpr int few = kernels::few_update_slots, many = kernels::many_update_slots;
  const bool is_few = slots.size() <= few;
  const Kernel& kernel = launch.kernels().update(settings.rule, dtype, is_few ? few : many);
  const auto run = [&](const auto& rule) {
    if (is_few) return run_slots<few>(launch, kernel, rule, element_size(dtype), slots);
    run_slots<many>(launch, kernel, rule, element_size(dtype), slots);
  };
  if (dtype == float64) return run(Rule<double>::from(settings));
  run(Rule<float>::from(settings));
}

}  // namespace

void CudaBackend::update(Device device, DType dtype, std::span<const UpdateSlot> slots,
                         const UpdateSettings& settings) {
  constexpr int gradient = 1;
  Launch launch(device);
  for (const UpdateSlot& slot : slots) {
    for (int i = 0; i < UpdateSlot::arrays; ++i) {
      launch.uses(slot.storage[i], i == gradient ? Access::read : Access::write);
    }
  }
  if (settings.rule == kernels::UpdateRule::sgd) return run_rule<kernels::SgdRule>(launch, dtype, slots, settings);
  run_rule<kernels::AdamWRule>(launch, dtype, slots, settings);
}

}  // namespace wick::detail
