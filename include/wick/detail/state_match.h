#pragma once

// The checks that `load_state_dict` makes, whether its elements are in memory or in a file. They are not part of the
// API.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <wick/nn/module.h>

namespace wick::detail {

struct StateMatch {
  struct Pair {
    Tensor target, source;
    std::string name;   ///< The target's.
    bool takes_blocks;  ///< Whether the target is or can become quantised. Only then may the source be its blocks.
  };

  std::vector<Pair> pairs;  ///< One for each distinct parameter or buffer that the state has an entry for.
  nn::LoadResult result;
};

/// The weight of each `Linear` and `Embedding` at or below `module`, a tied one once.
std::vector<nn::NamedTensor> quantizable_weights(const nn::Module& module);

/// The blocks to load `weight` into: its own if they have that format, and else new unloaded ones.
Tensor blocks_to_load(const Tensor& weight, Quantization format);

/// Whether two tensors of one shape hold the same values, NaN counting as equal to NaN.
bool have_same_values(const Tensor& a, const Tensor& b, Place place);

/// Finds each entry's place in `module`, or throws an error that lists every mismatch. It reads no elements itself, so
/// the entries may be unloaded tensors that stand for those of a file. `agree` compares two entries for a tied tensor.
/// After a match, the parameters that are added to `module` are no longer built unloaded.
StateMatch match_state(const nn::Module& module, const std::map<std::string, Tensor>& state,
                       const nn::LoadOptions& options, const std::function<bool(const Tensor&, const Tensor&)>& agree);

}  // namespace wick::detail
