#pragma once

#include <functional>
#include <vector>

#include "examples/llama/model.h"
#include "examples/sampling.h"

namespace llama {

/// Continues prompts, one at a time. Where a prompt starts as the last text did, as in a chat, it reads only the rest.
class Generator {
 public:
  /// What one call did, and how long it took.
  struct Work {
    int64_t read = 0, made = 0;  ///< The tokens of the prompt that it had to read, and the new ones.
    double reading_seconds = 0;  ///< Up to the first new token.
    double making_seconds = 0;   ///< For all after that one.
  };

  /// `capacity` bounds a prompt and its new tokens together. `model` must outlive the generator.
  Generator(const Model& model, int64_t capacity, const example::Sampling& sampling = {});
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  /// Passes up to `count` new tokens to `take`, until that returns false. `prompt` is not empty. At the end it
  /// throws if the model's results were not finite.
  Work run(const std::vector<int64_t>& prompt, int64_t count, const std::function<bool(int64_t)>& take);

 private:
  /// Adds `tokens` to the cache, and draws the one after them.
  void read(const Tensor& tokens);

  const Model& model_;
  example::Sampling sampling_;
  Cache cache_;
  std::vector<int64_t> cached_;  ///< The tokens that the cache is known to start with.
  int64_t position_ = 0;         ///< Where the next token goes in the cache.
  Tensor token_;                 ///< The newest token, on the model's device.
  Tensor chosen_logits_;         ///< Their sum in this run. A logit that is NaN or infinite counts as the likeliest.
  std::function<void()> advance_ = wick::capture([this] { read(token_); });
};

}  // namespace llama
