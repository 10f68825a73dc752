// Optimizer steps, norms and scaling, with as many tensors to a launch as its arguments hold.

#include "kernels/cuda/update.h"

#include "kernels/update.h"
#include "src/backend/problems/paging.h"
#include "src/backend/temporary.h"
#include "src/core/holds.h"
#include "src/cuda/cuda_backend.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"

namespace wick::detail {
namespace {

void* advanced(void* array, int64_t bytes) {
  return array != nullptr ? static_cast<std::byte*>(array) + bytes : nullptr;
}

template <int Slots, class Rule>
void run_slots(Launch& launch, DType dtype, std::span<const UpdateSlot> slots, const UpdateSettings& settings,
               const View& found_inf) {
  const Kernel& kernel = launch.kernels().update().update(settings.rule, dtype, Slots);
  const int64_t limit = index_limit.load(std::memory_order_relaxed);
  const int64_t longest = limit - (limit > kernels::vector_bytes ? limit % kernels::vector_bytes : 0);
  const size_t moment_size = std::max<size_t>(element_size(dtype), sizeof(float));
  const int width = kernels::width_of(Variant::vector, element_size(dtype));
  kernels::UpdateArguments<Rule, Slots> arguments{.rule = Rule::from(settings),
                                                  .lr = settings.lr,
                                                  .step = static_cast<double>(settings.step),
                                                  .found_inf = static_cast<float*>(found_inf.data),
                                                  .used = 0,
                                                  .slots = {}};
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
        piece.data[i] = advanced(slot.data[i], first * (i < kernels::first_moment ? element_size(dtype) : moment_size));
      }
      piece.copy = advanced(slot.copy.data, first * element_size(slot.copy_dtype));
      piece.skipped = static_cast<int64_t*>(slot.skipped.data);
      piece.count = std::min(longest, slot.count - first);
      piece.first_block = blocks;
      piece.copy_is_float16 = slot.copy_dtype == float16;
      piece.is_first_piece = first == 0;
      blocks += grid_for(divide_up(piece.count, width)).blocks_x;
      if (arguments.used == Slots) flush();
    }
  }
  flush();
}

template <class Rule>
auto* runner_for(size_t slots) {
  constexpr int few = kernels::few_update_slots, many = kernels::many_update_slots;
  return slots <= few ? &run_slots<few, Rule> : &run_slots<many, Rule>;
}

template <template <class> class Rule>
auto* runner_for(size_t slots, DType dtype) {
  return dtype == float64 ? runner_for<Rule<double>>(slots) : runner_for<Rule<float>>(slots);
}

/// Small arrays are spread thin. Large ones get a few waves of blocks, and no more, since one block adds up their sums.
kernels::ArrayList list_for(std::span<const FlatArray> arrays) {
  constexpr int64_t blocks = 2000, granule = 8 * kernels::block_size, longest = int64_t{1} << 30;
  int64_t elements = 0;
  for (const FlatArray& array : arrays) elements += array.count;
  return {static_cast<uint32_t>(std::min(divide_up(elements, blocks * granule) * granule, longest)), 0, {}};
}

/// The operands of one launch over arrays, which are held for as long as this lives.
class ArrayBatch {
 public:
  /// Moves as many of `arrays` into `list` as it holds, or as paging allows.
  ArrayBatch(kernels::ArrayList& list, std::span<const FlatArray>& arrays) {
    const size_t most_bytes = cuda_backend().paging(arrays[0].storage->device()).batch_bytes();
    size_t bytes = 0;
    list.used = 0;
    for (const FlatArray& array : arrays) {
      bytes += array.storage->bytes();
      if (list.used == kernels::ArrayList::capacity || (list.used > 0 && bytes > most_bytes)) break;
      list.slots[list.used++] = {array.held_data(), static_cast<uint64_t>(array.count), blocks_, array.dtype};
      blocks_ += divide_up(array.count, list.share);
    }
    taken_ = arrays.first(list.used);
    arrays = arrays.subspan(list.used);
  }

  Grid grid() const { return {.blocks_x = blocks_, .threads = kernels::block_size}; }
  void name_operands(Launch& launch, Access access) const {
    for (const FlatArray& array : taken_) launch.uses(array.storage, access);
  }

 private:
  HoldScope scope_;
  std::span<const FlatArray> taken_;
  uint32_t blocks_ = 0;
};

}  // namespace

void CudaBackend::update(Device device, DType dtype, std::span<const UpdateSlot> slots, const UpdateSettings& settings,
                         const View& found_inf) {
  constexpr int gradient = 1;
  Launch launch(device);
  launch.reads(found_inf);
  for (const UpdateSlot& slot : slots) {
    for (int i = 0; i < UpdateSlot::arrays; ++i) {
      launch.uses(slot.storage[i], i == gradient ? Access::read : Access::write);
    }
    launch.uses(slot.copy.storage, Access::write);
    launch.uses(slot.skipped.storage, Access::write);
  }
  const auto run = kernels::with_rule(
      settings.rule, [&]<template <class> class Rule>() { return runner_for<Rule>(slots.size(), dtype); });
  run(launch, dtype, slots, settings, found_inf);
}

void CudaBackend::total_norm(const View& out, std::span<const FlatArray> arrays) {
  const kernels::ArrayList list = list_for(arrays);
  int64_t blocks = 0;
  for (const FlatArray& array : arrays) blocks += divide_up(array.count, list.share);
  const Temporary partials({blocks}, float64, out.device());
  kernels::TotalNormArguments arguments{out.data, partials.data<double>(), nullptr, 0,
                                        false,    out.dtype == float64,    list};
  while (!arrays.empty()) {
    const ArrayBatch batch(arguments.arrays, arrays);
    Launch launch(out.device());
    batch.name_operands(launch, Access::read);
    launch.writes(partials.view());
    launch.writes(out);
    arguments.counter = launch.counters();
    arguments.is_last = arrays.empty();
    launch.run(launch.kernels().update().total_norm(), batch.grid(), arguments);
    arguments.earlier_blocks += batch.grid().blocks_x;
  }
}

void CudaBackend::rescale(const Rescaling& problem) {
  kernels::RescaleArguments arguments{problem.number.data, problem.max_norm,
                                      static_cast<float*>(problem.found_inf.data), problem.number.dtype == float64,
                                      list_for(problem.arrays)};
  for (std::span<const FlatArray> arrays = problem.arrays; !arrays.empty();) {
    const ArrayBatch batch(arguments.arrays, arrays);
    Launch launch(problem.number.device());
    launch.reads(problem.number);
    launch.writes(problem.found_inf);
    batch.name_operands(launch, Access::write);
    launch.run(launch.kernels().update().rescale(), batch.grid(), arguments);
  }
}

}  // namespace wick::detail
