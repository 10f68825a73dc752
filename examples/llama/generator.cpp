#include "examples/llama/generator.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "examples/stopwatch.h"

using namespace wick;

namespace llama {

Generator::Generator(const Model& model, int64_t capacity, const example::Sampling& sampling)
    : model_(model),
      sampling_(sampling),
      cache_(model.make_cache(capacity)),
      token_(zeros({1, 1}, {.dtype = int64, .device = cache_[0].device()})),
      chosen_logits_(zeros({1, 1}, token_.device())) {}

void Generator::read(const Tensor& tokens) {
  const Tensor logits = model_.next(tokens, position_, cache_);
  token_.copy_(example::sample(logits, sampling_));
  chosen_logits_.add_(gather(logits, 1, token_));
  position_ += tokens.size(1);
}

Generator::Work Generator::run(const std::vector<int64_t>& prompt, int64_t count,
                               const std::function<bool(int64_t)>& take) {
  const NoGrad no_grad;
  const example::Stopwatch clock;
  // The last token is always read, since its logits are needed.
  const auto unread = std::mismatch(prompt.begin(), prompt.end() - 1, cached_.begin(), cached_.end()).first;
  position_ = unread - prompt.begin();
  cached_.resize(position_);
  chosen_logits_.zero_();
  read(tensor(std::vector(unread, prompt.end()), token_.device()).unsqueeze(0));
  cached_ = prompt;

  Work work{.read = prompt.end() - unread};
  // A GPU starts on the next token before the host reads this one.
  const bool runs_ahead = token_.device().is_cuda();
  while (true) {
    const Tensor newest = token_.clone().to(cpu);
    const bool is_last = ++work.made == count;
    if (runs_ahead && !is_last) advance_();
    const auto token = newest.item<int64_t>();
    if (work.made == 1) work.reading_seconds = clock.seconds();
    work.making_seconds = clock.seconds() - work.reading_seconds;
    if (!take(token) || is_last) break;
    if (!runs_ahead) advance_();
    cached_.push_back(token);
  }
  if (std::isfinite(chosen_logits_.item<double>())) return work;
  throw std::runtime_error(
      "the model's results are not finite, so its text means nothing. With --dtype float16, choose another; otherwise "
      "its weights or adapters are damaged, so get them again.");
}

}  // namespace llama
