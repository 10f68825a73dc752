#pragma once

// An adapter lives in its layer's node, as two branches and their settings. So every copy of the layer runs it, and it
// is listed, moved, cloned and kept in checkpoints as any other parameter is.

#include "src/nn/module_node.h"

namespace wick::detail {

inline bool has_adapter(const nn::Module& layer) { return ModuleAccess::node(layer).adapter.has_value(); }

/// Whether a parameter of that name in a tree is one of an adapter's two.
bool is_adapter_matrix(std::string_view name);

/// `output`, which is the layer's own result for `input`, with what its adapter adds.
Tensor adapted(const nn::Module& layer, const Tensor& input, const Tensor& output);

}  // namespace wick::detail
