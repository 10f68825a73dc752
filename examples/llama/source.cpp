#include "examples/llama/source.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <stdexcept>

using namespace wick;

namespace llama {
namespace {

double bytes_per_weight(Quantization format) {
  return static_cast<double>(block_bytes(format)) / static_cast<double>(block_elements(format));
}

double weight_bytes(const Source& source, const LoadSettings& settings) {
  using enum Quantization;
  double total = 0;
  for (const TensorInfo& info : source.weights.tensors()) {
    auto bytes = static_cast<double>(element_size(settings.dtype));
    if (settings.quantization && info.shape.size() == 2) bytes = bytes_per_weight(*settings.quantization);
    for (const Quantization stored : {q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k}) {
      if (info.stored_dtype == to_string(stored)) bytes = bytes_per_weight(stored);
    }
    for (const int64_t size : info.shape) bytes *= static_cast<double>(size);
    total += bytes;
  }
  return total;
}

/// A generous estimate for the cache, each layer's input, one layer's activations and the logits.
double working_bytes(const Config& config, const LoadSettings& settings) {
  const int64_t tokens = settings.tokens_at_once;
  const int64_t cache = settings.cached_tokens * config.layers * 2 * config.key_heads * config.head_width;
  const int64_t activations = tokens * (config.layers * config.width + 16 * (config.width + config.hidden));
  const int64_t logits = 3 * std::min(tokens, logit_rows) * config.vocabulary;
  return static_cast<double>((cache + activations) * element_size(settings.dtype) + logits * sizeof(float));
}

bool fits_on_gpu(const Source& source, const LoadSettings& settings) {
  constexpr double mebibyte = 1 << 20, for_libraries = 256 * mebibyte;  // NVIDIA's, whose memory is outside the limit.
  const gpu::MemoryStats stats = gpu::memory_stats(settings.device);
  const double room = std::min(static_cast<double>(stats.free + stats.device.cached) - for_libraries,
                               static_cast<double>(stats.device.limit) - static_cast<double>(stats.device.live));
  const double needed = weight_bytes(source, settings) + working_bytes(source.config, settings);
  if (needed <= room) return true;
  std::fprintf(stderr, "The model needs about %.0f MiB and %s has room for %.0f, so its weights are offloaded.%s\n",
               needed / mebibyte, to_string(settings.device).c_str(), std::max(room, 0.0) / mebibyte,
               settings.quantization ? "" : " Quantised weights may fit.");
  return false;
}

/// Puts each head's even rows before its odd ones. A quantised row is a run of whole blocks, so it moves as bytes.
void separate_pairs(const nn::Linear& layer, int64_t head_width) {
  const NoGrad no_grad;
  const Tensor order =
      arange(layer.weight.size(0), layer.weight.device()).view({-1, head_width / 2, 2}).transpose(1, 2).flatten();
  const std::optional<QuantizedTensor> packed = as_quantized(layer.weight);
  for (const Tensor& rows : {packed ? packed->blocks : layer.weight, layer.bias}) {
    if (rows.defined()) rows.copy_(rows.index_select(0, order));
  }
}

}  // namespace

void check_sizes(const Source& source) {
  const Config& config = source.config;
  const auto expect = [&](bool holds, const std::string& problem) {
    if (!holds) throw std::runtime_error("\"" + source.path + "\" describes a model " + problem + "; get it again.");
  };
  expect(config.heads % config.key_heads == 0, "whose " + std::to_string(config.heads) + " heads cannot share " +
                                                   std::to_string(config.key_heads) + " key heads evenly");
  expect(config.head_width > 0 && config.head_width % 2 == 0,
         "with heads of " + std::to_string(config.head_width) + " features, which are no rotary pairs");
  const auto is_positive = [](double number) { return std::isfinite(number) && number > 0; };
  expect(is_positive(config.epsilon) && is_positive(config.rotary_base) &&
             std::ranges::all_of(config.rotary_divisors, is_positive),
         "whose norms' epsilon, rotary base or rotary scaling is not above 0");
  expect(config.rotary_divisors.empty() || std::ssize(config.rotary_divisors) == config.head_width / 2,
         "with " + std::to_string(config.rotary_divisors.size()) + " rotary factors for heads of " +
             std::to_string(config.head_width) + " features");
}

Model load(const Source& source, const LoadSettings& settings) {
  const Device device = settings.device;
  const bool is_resident = device.is_cpu() || fits_on_gpu(source, settings);
  Model model{nn::root({.dtype = settings.dtype, .device = device, .unloaded = true}), source.config};
  if (settings.quantization) model.quantize(*settings.quantization);
  if (!is_resident) model.offload(device);
  model.load_state_dict(source.weights, {.rename = source.rename});
  if (source.has_interleaved_heads) {
    for (const Layer& layer : model.model.layers) {
      separate_pairs(layer.self_attn.q_proj, source.config.head_width);
      separate_pairs(layer.self_attn.k_proj, source.config.head_width);
    }
  }
  model.eval();
  return model;
}

}  // namespace llama
