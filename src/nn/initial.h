#pragma once

// What the layers' constructors share.

#include <cmath>
#include <string>

#include <wick/nn/module.h>

namespace wick::detail {

/// Values are drawn where they will live, so that a model built on a GPU uploads nothing.
inline Options drawn_for(const nn::Module& module) {
  const nn::Placement placement = module.placement();
  return {.dtype = placement.dtype == float64 ? float64 : float32, .device = placement.device};
}

/// A new parameter of `module`, uniform within ±1/sqrt(fan).
inline Tensor uniform_param(const nn::Module& module, const std::string& name, const Shape& shape, double fan) {
  const double bound = fan == 0 ? 0 : 1 / std::sqrt(fan);
  return module.param(name, rand(shape, drawn_for(module)).sub_(0.5).mul_(2 * bound));
}

inline Tensor constant_param(const nn::Module& module, const std::string& name, const Shape& shape, double value) {
  return module.param(name, full(shape, value, drawn_for(module)));
}

/// Returns `size`, or throws "LAYER: NAME is SIZE, but must be at least LEAST."
int64_t checked_size(const char* layer, const char* name, int64_t size, int64_t least = 1);

/// Has `summary` show `module` as "LAYER(SIZES...)".
void describe_layer(const nn::Module& module, const char* layer, const Shape& sizes);

}  // namespace wick::detail
