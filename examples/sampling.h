#pragma once

// How the language models choose their next token.

#include <algorithm>

#include <wick/ops.h>

namespace example {

struct Sampling {
  double temperature = 0;  ///< 0 takes the likeliest token.
  int64_t top_k = 0;       ///< Only this many tokens stand to be drawn; 0 for all.
  double top_p = 1;        ///< Of those, only the fewest that hold this much of the probability.
};

/// Draws one token [batch, 1] from each row of logits. Does not wait.
inline wick::Tensor sample(const wick::Tensor& logits, const Sampling& sampling) {
  using namespace wick;
  if (sampling.temperature == 0) return argmax(logits, 1, /*keepdim=*/true);
  const auto probabilities_of = [&](const Tensor& scores) {
    constexpr double coldest = 1e-20;  // Below it, the quotient could overflow.
    return softmax(scores.to(float32) / std::max(sampling.temperature, coldest), 1);
  };
  if (sampling.top_k == 0 && sampling.top_p == 1) return multinomial(probabilities_of(logits), 1);

  const auto [scores, tokens] = sampling.top_k > 0 ? topk(logits, std::min(sampling.top_k, logits.size(1)))
                                                   : sort(logits, 1, /*descending=*/true);
  const Tensor probabilities = probabilities_of(scores);
  if (sampling.top_p < 1) probabilities.masked_fill_(cumsum(probabilities, 1) - probabilities >= sampling.top_p, 0);
  return gather(tokens, 1, multinomial(probabilities, 1));
}

}  // namespace example
