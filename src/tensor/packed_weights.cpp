#include "src/tensor/packed_weights.h"

#include "src/tensor/deferred.h"
#include "src/tensor/weight_cache.h"

namespace wick::detail {
namespace {

Tensor pack_weight(std::span<const Tensor> from, const RecipeSettings& settings) {
  const Tensor& weight = from[0];
  Ref<Storage> packed = backend(weight.device()).pack(reading(weight), static_cast<Packing>(settings.variant));
  const Shape length = static_cast<int64_t>(packed->bytes() / element_size(weight.dtype()));
  return make_tensor(std::move(packed), weight.dtype(), length, contiguous_strides(length));
}

/// Its result says only that the weight has been used with its present values.
Tensor note_first_use(std::span<const Tensor> /*from*/, const RecipeSettings& /*settings*/) {
  return allocate(Shape{}, boolean, cpu);
}

}  // namespace

Tensor kept_packed(const Tensor& weight, Packing packing) {
  const TensorImpl& self = impl(weight);
  // A storage could have any number of parts, and would keep a copy of each.
  if (packing == Packing::none || self.storage->has_escaped() || !array_of(self).is_whole()) return {};
  if (!find_cached(pack_weight, weight).defined()) {
    if (!find_cached(note_first_use, weight).defined()) {
      (void)cached_from_weights(note_first_use, {weight}, {});
      return {};
    }
    if (!backend(self.device()).has_spare_memory(2 * self.storage->bytes())) return {};
  }
  return cached_from_weights(pack_weight, {weight}, {.variant = static_cast<int>(packing)});
}

}  // namespace wick::detail
