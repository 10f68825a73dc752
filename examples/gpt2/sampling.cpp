#include "examples/gpt2/sampling.h"

using namespace wick;

namespace gpt2 {

Generator::Generator(const Model& model, int64_t capacity, const example::Sampling& sampling)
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
