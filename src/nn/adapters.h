#pragma once

// An adapter lives in its layer's node, as two branches and their settings. So every copy of the layer runs it, and it
// is listed, moved, cloned and kept in checkpoints as any other parameter is.

#include <string>
#include <vector>

#include "src/nn/module_node.h"

namespace wick::detail {

struct Adapter {
  nn::NamedModule layer;
  Tensor down;  ///< [rank, in_features], which PEFT calls A.
  Tensor up;    ///< [out_features, rank], which PEFT calls B.
  AdapterSettings settings;
};

inline bool has_adapter(const nn::Module& layer) { return ModuleAccess::node(layer).adapter.has_value(); }

/// `output`, which is the layer's own result for `input`, with what its adapter adds.
Tensor adapted(const nn::Module& layer, const Tensor& input, const Tensor& output);

/// Those at and below `module`.
std::vector<Adapter> adapters_of(const nn::Module& module);

/// Puts each into its layer, and freezes the other parameters of `module`. It checks them all first.
void attach_adapters(const char* op, const nn::Module& module, const std::vector<Adapter>& adapters);

/// Whether `name` is `target`, or ends in a dot and `target`.
bool is_adapter_target(std::string_view name, std::string_view target);

}  // namespace wick::detail
