#include "examples/gpt2/sampling.h"

#include <algorithm>

using namespace wick;

namespace gpt2 {

Tensor sample(const Tensor& logits, const Sampling& sampling) {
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

Generator::Generator(const Model& model, int64_t capacity, const Sampling& sampling)
    : model_(model),
      sampling_(sampling),
      cache_(model.make_cache(1, capacity)),
      token_(zeros({1, 1}, {.dtype = int64, .device = cache_.positions.device()})),
      position_(zeros_like(token_[0])),
      advance_(capture([&model, sampling, cache = cache_, token = token_, position = position_] {
        token.copy_(sample(model.next(token, position, cache), sampling));
        position.add_(1);
      })) {}

void Generator::run(const std::vector<int64_t>& prompt, int64_t count, const std::function<bool(int64_t)>& take) {
  const NoGrad no_grad;
  const auto length = static_cast<int64_t>(prompt.size());
  const Tensor tokens = tensor(prompt, token_.device()).unsqueeze(0);
  token_.copy_(sample(model_.next(tokens, cache_.positions.narrow(0, 0, length), cache_), sampling_));
  position_.fill_(length);
  for (int64_t made = 1; made <= count; ++made) {
    // The GPU starts on the next token before the host reads this one.
    const Tensor newest = token_.clone().to(cpu);
    if (made < count) advance_();
    if (!take(newest.item<int64_t>())) return;
  }
}

}  // namespace gpt2
