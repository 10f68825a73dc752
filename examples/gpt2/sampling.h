#pragma once

#include <functional>
#include <vector>

#include "examples/gpt2/model.h"
#include "examples/sampling.h"

namespace gpt2 {

/// Continues prompts, one at a time. `model` must outlive it.
class Generator {
 public:
  /// `capacity` bounds a prompt and its new tokens together.
  Generator(const Model& model, int64_t capacity, const example::Sampling& sampling = {});

  /// Passes up to `count` new tokens to `take`, until that returns false. `prompt` is not empty.
  void run(const std::vector<int64_t>& prompt, int64_t count, const std::function<bool(int64_t)>& take);

 private:
  const Model& model_;
  example::Sampling sampling_;
  Cache cache_;
  Tensor token_, position_;  ///< The newest token and where it stands, on the model's device.
  std::function<void()> advance_;
};

}  // namespace gpt2
