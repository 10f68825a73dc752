// Optimizer steps, norms and scaling, with as many tensors to a launch as its arguments hold.

#include "kernels/cuda/update.h"

#include "kernels/update.h"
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
      piece.copy_dtype = slot.copy_dtype;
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
kernels::ArrayList list_for(std::span<const View> arrays) {
  constexpr int64_t blocks = 2000, granule = 8 * kernels::block_size, longest = int64_t{1} << 30;
  int64_t elements = 0;
  for (const View& array : arrays) elements += array.numel();
  return {static_cast<uint32_t>(std::min(divide_up(elements, blocks * granule) * granule, longest)), 0, {}};
}

/// Moves as many of `arrays` into `list` as it holds, and returns their grid.
Grid take_arrays(kernels::ArrayList& list, std::span<const View>& arrays) {
  uint32_t blocks = 0;
  for (list.used = 0; list.used < kernels::ArrayList::capacity && !arrays.empty(); arrays = arrays.subspan(1)) {
    const View& array = arrays.front();
    list.slots[list.used++] = {array.data, static_cast<uint64_t>(array.numel()), blocks, array.dtype};
    blocks += divide_up(array.numel(), list.share);
  }
  return {.blocks_x = blocks, .threads = kernels::block_size};
}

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
  const auto run = settings.rule == kernels::UpdateRule::sgd ? runner_for<kernels::SgdRule>(slots.size(), dtype)
                                                             : runner_for<kernels::AdamWRule>(slots.size(), dtype);
  run(launch, dtype, slots, settings, found_inf);
}

void CudaBackend::total_norm(const View& out, std::span<const View> arrays) {
  Launch launch(out.device());
  launch.writes(out);
  const kernels::ArrayList list = list_for(arrays);
  int64_t blocks = 0;
  for (const View& array : arrays) {
    launch.reads(array);
    blocks += divide_up(array.numel(), list.share);
  }
  auto* sums = static_cast<double*>(launch.scratch((1 + blocks) * sizeof(double)));
  kernels::TotalNormArguments arguments{out.data, sums, sums + 1, launch.counters(), true, out.dtype == float64, list};
  for (; !arrays.empty(); arguments.is_first = false) {
    const Grid grid = take_arrays(arguments.arrays, arrays);
    launch.run(launch.kernels().update().total_norm(), grid, arguments);
  }
}

void CudaBackend::rescale(const Rescaling& problem) {
  Launch launch(problem.number.device());
  launch.reads(problem.number);
  launch.writes(problem.found_inf);
  for (const View& array : problem.arrays) launch.writes(array);
  kernels::RescaleArguments arguments{problem.number.data, problem.max_norm,
                                      static_cast<float*>(problem.found_inf.data), problem.number.dtype == float64,
                                      list_for(problem.arrays)};
  for (std::span<const View> arrays = problem.arrays; !arrays.empty();) {
    const Grid grid = take_arrays(arguments.arrays, arrays);
    launch.run(launch.kernels().update().rescale(), grid, arguments);
  }
}

}  // namespace wick::detail
