#pragma once

// Low-rank adapters (LoRA), which fine-tune a model by training two small matrices beside each frozen weight.
//
//     nn::add_adapters(net, {.rank = 16});    // Freezes all else.
//     optim::AdamW optimizer(net.parameters());
//     ...
//     nn::save_adapters("tuned", net);        // A folder that Hugging Face's PEFT library reads.
//
// A `Linear` with an adapter adds `alpha / rank * linear(linear(dropout(x), A), B)` to its result. The matrices are the
// layer's parameters "lora_A.weight" and "lora_B.weight". docs/adapters.md has the details.

#include <string>
#include <vector>

#include <wick/nn/module.h>

namespace WICK_API wick {
namespace nn {

struct AdapterOptions {
  Integer rank = 8;
  double alpha = 8;
  double dropout = 0;  ///< On the adapter's input, in training mode.
  /// The layers, each by its name or by the end of it, such as "q_proj". If it is empty, every `Linear` gets one.
  std::vector<std::string> targets = {};
};

/// Gives `Linear` layers at and below `module` an adapter, whether or not their weights are quantised, and freezes all
/// parameters but the adapters. The results stay the same until those are trained. It throws, and changes nothing, if a
/// target names no `Linear` or a layer has an adapter already.
void add_adapters(const Module& module, const AdapterOptions& options = {});

/// Adds each adapter into its layer's weight, and removes it. A quantised weight becomes floats, since rounding it
/// again would lose most of what was learned. A tied weight is untied. The weights stay frozen.
void merge_adapters(const Module& module);

/// Removes the adapters, so that the module gives its first results again. The weights stay frozen.
void remove_adapters(const Module& module);

/// Writes adapter_model.safetensors and adapter_config.json into `folder`, which it makes if need be. It waits.
/// `base_model` tells other programs which model the adapters belong to, as its folder or its name on the hub.
void save_adapters(const std::string& folder, const Module& module, const std::string& base_model = {},
                   Place place = Place::here());

/// As `add_adapters`, with the layers, settings and values that wick or PEFT has saved in `folder`. It throws, and
/// changes nothing, if they do not fit the module or are another kind of adapter, such as DoRA.
void load_adapters(const std::string& folder, const Module& module);

}  // namespace nn
}  // namespace wick
