// Optimizer steps: one job for the threads, however many parameters there are.

#include "src/tensor/cpu/cpu_backend.h"
#include "src/tensor/cpu/tiles.h"

namespace wick::detail::host {
namespace {

constexpr int gradient_array = 1;

void update_range(DType dtype, const UpdateSlot& slot, int64_t begin, int64_t end, const UpdateSettings& settings) {
  const DType computed = compute_dtype(dtype);
  const int64_t step = dtype == computed ? end - begin : Block::capacity;
  Block blocks[UpdateSlot::arrays];
  for (int64_t first = begin; first < end; first += step) {
    const Extent extent{1, std::min(step, end - first)};
    const auto tile = [&](int array) { return Plane{element_at(slot.data[array], dtype, first), 0, 1}; };
    void* arrays[UpdateSlot::arrays] = {};
    for (int i = 0; i < UpdateSlot::arrays; ++i) {
      if (slot.data[i] != nullptr) arrays[i] = const_cast<void*>(blocks[i].read(tile(i), extent, dtype, computed));
    }
    table().update[computed](arrays, extent.columns, settings);
    for (int i = 0; i < UpdateSlot::arrays; ++i) {
      if (arrays[i] != nullptr && i != gradient_array) Block::write(tile(i), extent, dtype, arrays[i], computed);
    }
  }
}

}  // namespace

void CpuBackend::update(Device /*device*/, DType dtype, std::span<const UpdateSlot> slots,
                        const UpdateSettings& settings) {
  int64_t total = 0;
  for (const UpdateSlot& slot : slots) {
    total += slot.count;
    for (int i = 0; i < UpdateSlot::arrays; ++i) {
      if (slot.storage[i] != nullptr) slot.storage[i]->wait(i == gradient_array ? Access::read : Access::write);
    }
  }
  // Ranges count through the parameters laid end to end.
  parallel_for(total, 2 * costly_grain, [&](int64_t begin, int64_t end) {
    for (auto slot = slots.begin(); end > 0; begin -= slot->count, end -= slot->count, ++slot) {
      if (begin >= slot->count) continue;
      update_range(dtype, *slot, std::max<int64_t>(begin, 0), std::min(end, slot->count), settings);
    }
  });
}

}  // namespace wick::detail::host
