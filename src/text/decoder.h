#pragma once

// Turns tokens back into text. Tokens pass one at a time through a chain of steps, each of which holds back only what
// it cannot decide yet. So one mechanism serves both `decode` and `DecodeStream`.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "src/text/description.h"

namespace wick::text::detail {

using TakeToken = FunctionRef<void(std::string_view)>;

/// One step, with its state for one text.
class DecodingStep {
 public:
  virtual ~DecodingStep() = default;
  virtual void push(std::string_view token, TakeToken pass_on) = 0;
  /// Passes on what a later token could change only by being faulty. A stream calls this after each token.
  virtual void hurry(TakeToken /*pass_on*/) {}
  virtual void finish(TakeToken /*pass_on*/) {}
};

/// The steps for one text. Each call appends to `text`.
class DecodingChain {
 public:
  explicit DecodingChain(std::vector<std::unique_ptr<DecodingStep>> steps) : steps_(std::move(steps)) {}

  void push(std::string_view token, std::string& text) { push_from(0, token, text); }
  void hurry(std::string& text) { call_each(&DecodingStep::hurry, text); }
  void finish(std::string& text) { call_each(&DecodingStep::finish, text); }

 private:
  void push_from(size_t step, std::string_view token, std::string& text);
  void call_each(void (DecodingStep::*method)(TakeToken), std::string& text);

  std::vector<std::unique_ptr<DecodingStep>> steps_;
};

class Decoder {
 public:
  explicit Decoder(const Part& part);

  DecodingChain start() const;

  using MakeStep = std::function<std::unique_ptr<DecodingStep>()>;

 private:
  std::vector<MakeStep> makers_;
};

}  // namespace wick::text::detail
