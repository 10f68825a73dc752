#include "examples/seq2seq/model.h"

#include <cstdlib>
#include <stdexcept>

#include <wick/io.h>

namespace seq2seq {

using namespace wick;

Encoded Network::encode(const Tensor& source) const {
  const Tensor is_padding = source.t() == Vocabulary::padding;
  const LSTMResult encoded = encoder(source_embedding(source), {.lengths = sum(logical_not(is_padding), 1)});
  const auto both_directions = [&](const Tensor& state) {
    return state.reshape({config.layers, 2, -1, width / 2}).transpose(1, 2).flatten(2);
  };
  return {encoded.output, is_padding, both_directions(encoded.h_n), both_directions(encoded.c_n)};
}

Tensor Network::predict(const Tensor& decoded, const Encoded& memory) const {
  const Tensor context = attention(decoded, memory.values, memory.values, {.key_padding_mask = memory.is_padding});
  return output(drop(tanh(mix(drop(cat({decoded, context}, -1))))));
}

Tensor Network::loss(const Tensor& source, const Tensor& target) const {
  const Encoded encoded = encode(source);
  const Tensor decoded = decoder(target_embedding(target.slice(0, 0, -1)), {encoded.h, encoded.c}).output;
  const Tensor logits = predict(decoded, encoded);
  return cross_entropy(logits.flatten(0, 1), target.slice(0, 1).flatten(),
                       {.ignore_index = Vocabulary::padding, .reduction = Reduction::sum});
}

void Translator::save(const std::string& path) const {
  save_tensors(path, network.state_dict(),
               {.metadata = {{"source_vocabulary", source.saved()},
                             {"target_vocabulary", target.saved()},
                             {"longest_target", std::to_string(longest_target)}}});
}

Translator Translator::load(const std::string& path, Device device) {
  const TensorFile file(path);
  const std::map<std::string, Tensor> state = file.load_all();
  const auto need = [&](bool holds) {
    if (!holds) throw std::runtime_error("\"" + path + "\" is not a model that seq2seq train has saved.");
  };
  const auto entry = [&](const std::string& name) {
    need(file.metadata().contains(name));
    return file.metadata().at(name);
  };
  const Vocabulary source(entry("source_vocabulary")), target(entry("target_vocabulary"));
  const int64_t longest_target = std::strtoll(entry("longest_target").c_str(), nullptr, 10);
  need(longest_target > 0 && longest_target <= longest_line && state.contains("mix.weight"));
  const Shape mix = state.at("mix.weight").shape();
  need(mix == Shape{mix[0], 2 * mix[0]});
  int64_t layers = 1;
  while (state.contains("decoder.weight_hh_l" + std::to_string(layers))) ++layers;

  const Network network{nn::root(device), {source.size(), target.size(), mix[0], layers}};
  network.load_state_dict(state);
  network.eval();
  return {source, target, longest_target, network};
}

}  // namespace seq2seq
