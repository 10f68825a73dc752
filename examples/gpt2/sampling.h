#pragma once

#include <functional>
#include <vector>

#include "examples/gpt2/model.h"

namespace gpt2 {

struct Sampling {
  double temperature = 0;  ///< 0 takes the likeliest token.
  int64_t top_k = 0;       ///< Only this many tokens stand to be drawn; 0 for all.
  double top_p = 1;        ///< Of those, only the fewest that hold this much of the probability.
};

/// Draws one token [batch, 1] from each row of logits. Does not wait.
Tensor sample(const Tensor& logits, const Sampling& sampling);

/// Continues prompts, one at a time. `model` must outlive it.
class Generator {
 public:
  /// `capacity` bounds a prompt and its new tokens together.
  Generator(const Model& model, int64_t capacity, const Sampling& sampling = {});

  /// Passes up to `count` new tokens to `take`, until that returns false. `prompt` is not empty.
  void run(const std::vector<int64_t>& prompt, int64_t count, const std::function<bool(int64_t)>& take);

 private:
  const Model& model_;
  Sampling sampling_;
  Cache cache_;
  Tensor token_, position_;  ///< The newest token and where it stands, on the model's device.
  std::function<void()> advance_;
};

}  // namespace gpt2
