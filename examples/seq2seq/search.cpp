#include "examples/seq2seq/search.h"

#include <algorithm>
#include <cstdio>
#include <limits>
#include <stdexcept>

#include <wick/autograd.h>
#include <wick/watch.h>

namespace seq2seq {
namespace {

using namespace wick;

constexpr double impossible = -std::numeric_limits<double>::infinity();

/// The best translation of each column of `source`, as [batch, steps]. Hypotheses are laid out as [beams, batch].
Tensor beam_search(const Translator& translator, const Tensor& source, int64_t beams) {
  const Network& network = translator.network;
  const Device device = source.device();
  const int64_t batch = source.size(1), symbols = translator.target.size();
  const Encoded encoded = network.encode(source);
  Tensor h = repeat(encoded.h, {1, beams, 1}), c = repeat(encoded.c, {1, beams, 1});

  const Tensor line = arange(batch, device), symbol = arange(symbols, device);
  // A hypothesis that has ended repeats its end at no cost.
  const Tensor after_end = where(symbol == Vocabulary::boundary, 0, impossible);
  Tensor scores = where(arange(beams, device) == 0, 0, impossible).unsqueeze(1).expand({beams, batch});
  Tensor last = full({1, beams * batch}, Vocabulary::boundary, device), history = last.slice(0, 0, 0);
  for (int64_t step = 0; step < translator.longest_target; ++step) {
    const LSTMResult decoded = network.decoder(network.target_embedding(last), {h, c});
    const Tensor logits = network.predict(decoded.output.view({beams, batch, -1}), encoded);
    Tensor next = log_softmax(masked_fill(logits, symbol == Vocabulary::padding, impossible), -1);
    if (step > 0) next = where(last.view({beams, batch, 1}) == Vocabulary::boundary, after_end, next);

    const ValuesAndIndices best = topk((scores.unsqueeze(2) + next).transpose(0, 1).flatten(1), beams);
    const Tensor parents = (floor_divide(best.indices.t(), symbols) * batch + line).flatten();
    scores = best.values.t();
    last = remainder(best.indices.t(), symbols).flatten().unsqueeze(0);
    h = index_select(decoded.h_n, 1, parents);
    c = index_select(decoded.c_n, 1, parents);
    history = cat({index_select(history, 1, parents), last});
    // Scores only fall, so nothing can overtake a leader that has ended.
    if (all(last.slice(1, 0, batch) == Vocabulary::boundary).item<bool>()) break;
  }
  return history.slice(1, 0, batch).t();
}

std::vector<Ids> encode_all(const Vocabulary& vocabulary, const Lines& lines) {
  std::vector<Ids> encoded;
  size_t with_unknown = 0;
  std::string first_unknown;
  for (const std::string& line : lines) {
    const Ids& ids = encoded.emplace_back(vocabulary.encode(line));
    if (std::ssize(ids) > longest_line) {
      throw std::runtime_error("line " + std::to_string(encoded.size()) + " has " + std::to_string(ids.size()) +
                               " symbols, but the most is " + std::to_string(longest_line) + "; split it.");
    }
    const auto unknown = std::ranges::find(ids, Vocabulary::unknown);
    if (unknown != ids.end() && with_unknown++ == 0) first_unknown = vocabulary.split(line)[unknown - ids.begin()];
  }
  if (with_unknown > 0) {
    std::fprintf(stderr, "Lines with a symbol that the model does not know, such as \"%s\": %zu.\n",
                 first_unknown.c_str(), with_unknown);
  }
  return encoded;
}

}  // namespace

Lines translate(const Translator& translator, const Lines& lines, int64_t beams) {
  const NoGrad no_grad;
  const std::vector<Ids> sources = encode_all(translator.source, lines);
  // Longest first, so that a batch has little padding.
  std::vector<size_t> order;
  for (size_t i = 0; i < sources.size(); ++i) {
    if (!sources[i].empty()) order.push_back(i);
  }
  std::ranges::stable_sort(order, [&](size_t a, size_t b) { return sources[a].size() > sources[b].size(); });

  Lines translations(lines.size());
  ProgressBar bar("translating", std::ssize(order));
  for (std::span<const size_t> left = order; !left.empty();) {
    constexpr int64_t positions_per_batch = 8192, scores_per_batch = 1 << 22;
    const int64_t steps = std::ssize(sources[left.front()]);
    const int64_t room = std::min(positions_per_batch / steps, scores_per_batch / (beams * translator.target.size()));
    const int64_t batch = std::clamp<int64_t>(room, 1, std::ssize(left));
    Ids padded(batch * steps, Vocabulary::padding);
    for (int64_t row = 0; row < batch; ++row) std::ranges::copy(sources[left[row]], padded.begin() + row * steps);
    const Tensor source = tensor(padded, translator.network.placement().device).view({batch, steps}).t();

    const Tensor best = beam_search(translator, source, beams).to(cpu);
    for (int64_t row = 0; row < batch; ++row) {
      Ids ids = best[row].to_vector<int64_t>();
      ids.erase(std::ranges::find(ids, Vocabulary::boundary), ids.end());
      translations[left[row]] = translator.target.decode(ids);
      bar.advance();
    }
    left = left.subspan(batch);
  }
  return translations;
}

}  // namespace seq2seq
