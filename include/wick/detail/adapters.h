#pragma once

// The hooks with which files save and load low-rank adapters. They are not part of the API.

#include <string_view>
#include <vector>

#include <wick/nn/module.h>

namespace wick::detail {

struct AdapterSettings {
  double alpha, dropout;
};

struct Adapter {
  nn::NamedModule layer;
  Tensor down;  ///< [rank, in_features], which PEFT calls A.
  Tensor up;    ///< [out_features, rank], which PEFT calls B.
  AdapterSettings settings;
};

/// Those at and below `module`.
std::vector<Adapter> adapters_of(const nn::Module& module);

/// Puts each into its layer, and freezes the other parameters of `module`. It checks them all first.
void attach_adapters(const char* op, const nn::Module& module, const std::vector<Adapter>& adapters);

/// Whether `name` is `target`, or ends in a dot and `target`.
bool is_adapter_target(std::string_view name, std::string_view target);

}  // namespace wick::detail
