#include "src/text/decoder.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "src/text/pre_tokenizer.h"

namespace wick::text::detail {
namespace {

constexpr std::string_view replacement_character = "\uFFFD";

template <class Step, class... Settings>
Decoder::MakeStep making(const Settings&... settings) {
  return [=] { return std::make_unique<Step>(settings...); };
}

using RewriteToken = std::function<std::string(std::string_view token, bool is_first)>;

/// Rewrites each token by itself.
class RewritingStep final : public DecodingStep {
 public:
  explicit RewritingStep(RewriteToken rewrite) : rewrite_(std::move(rewrite)) {}
  void push(std::string_view token, TakeToken pass_on) override {
    pass_on(rewrite_(token, std::exchange(is_first_, false)));
  }

 private:
  RewriteToken rewrite_;
  bool is_first_ = true;
};

Decoder::MakeStep rewriting(const RewriteToken& rewrite) { return making<RewritingStep>(rewrite); }

std::string replace_all(std::string_view text, std::string_view old, std::string_view replacement) {
  return old.empty() ? std::string(text) : Pattern::literal(old).replace(text, replacement);
}

/// Removes the spaces that a split into words leaves in English.
std::string tidy_spaces(std::string token) {
  static constexpr std::pair<std::string_view, std::string_view> rules[] = {
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [old, tidy] : rules) {
    if (token.find(old) != std::string::npos) token = replace_all(token, old, tidy);
  }
  return token;
}

/// How many bytes at the start of `bytes` could begin a character, though they are not one.
size_t broken_length(std::string_view bytes) {
  for (size_t length = std::min<size_t>(bytes.size(), 3); length > 0; --length) {
    // Some character begins with these bytes if filling them up with the lowest or the highest byte makes one.
    for (const char filler : {'\x80', '\xbf'}) {
      if (valid_length(std::string(bytes.substr(0, length)).append(3, filler)) > length) return length;
    }
  }
  return 0;
}

/// Reads tokens as spelled bytes, and passes on the characters that they complete.
class ByteLevelStep final : public DecodingStep {
 public:
  void push(std::string_view token, TakeToken pass_on) override {
    held_ += bytes_of_spelling(token);
    std::string_view rest = held_;
    while (true) {
      const size_t valid = valid_length(rest);
      pass_on(rest.substr(0, valid));
      rest.remove_prefix(valid);
      const size_t broken = broken_length(rest);
      if (broken == rest.size()) break;
      pass_on(replacement_character);
      rest.remove_prefix(std::max<size_t>(broken, 1));
    }
    held_.erase(0, held_.size() - rest.size());
  }

  void finish(TakeToken pass_on) override {
    if (!held_.empty()) pass_on(replacement_character);
  }

 private:
  std::string held_;
};

/// Joins each run of tokens such as "<0xE2>". If the run is not UTF-8, every byte of it becomes U+FFFD.
class ByteFallbackStep final : public DecodingStep {
 public:
  void push(std::string_view token, TakeToken pass_on) override {
    unsigned char byte = 0;
    if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
        std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      return run_.push_back(static_cast<char>(byte));
    }
    finish(pass_on);
    pass_on(token);
  }

  void hurry(TakeToken pass_on) override {
    if (is_valid_text(run_)) finish(pass_on);
  }

  void finish(TakeToken pass_on) override {
    if (run_.empty()) return;
    if (is_valid_text(run_)) {
      pass_on(run_);
    } else {
      for (size_t i = 0; i < run_.size(); ++i) pass_on(replacement_character);
    }
    run_.clear();
  }

 private:
  std::string run_;
};

/// Turns the suffix that ends a word into a space, except in the last token.
class WordSuffixStep final : public DecodingStep {
 public:
  explicit WordSuffixStep(std::string suffix) : suffix_(std::move(suffix)) {}

  void push(std::string_view token, TakeToken pass_on) override {
    if (last_) pass_on(replace_all(*last_, suffix_, " "));
    last_ = token;
  }

  void finish(TakeToken pass_on) override {
    if (last_) pass_on(replace_all(*last_, suffix_, ""));
  }

 private:
  std::string suffix_;
  std::optional<std::string> last_;
};

/// For speech models, which repeat a token for as long as it is heard.
class CtcStep final : public DecodingStep {
 public:
  CtcStep(std::string blank, std::string delimiter, bool tidies)
      : blank_(std::move(blank)), delimiter_(std::move(delimiter)), tidies_(tidies) {}

  void push(std::string_view token, TakeToken pass_on) override {
    if (last_ == token) return;
    last_ = token;
    std::string text = replace_all(token, blank_, "");
    if (tidies_) text = replace_all(tidy_spaces(text), delimiter_, " ");
    if (!text.empty()) pass_on(text);
  }

 private:
  std::string blank_, delimiter_;
  bool tidies_;
  std::optional<std::string> last_;
};

/// Passes on all tokens as one, at the end.
class FusingStep final : public DecodingStep {
 public:
  void push(std::string_view token, TakeToken) override { text_ += token; }
  void finish(TakeToken pass_on) override { pass_on(text_); }

 private:
  std::string text_;
};

/// Removes up to `count` of a character from the start of the whole text.
class TextStartStep final : public DecodingStep {
 public:
  TextStartStep(std::string character, int32_t count) : character_(std::move(character)), count_(count) {}

  void push(std::string_view token, TakeToken pass_on) override {
    for (; count_ > 0 && token.starts_with(character_); --count_) token.remove_prefix(character_.size());
    if (!token.empty()) count_ = 0;
    pass_on(token);
  }

 private:
  std::string character_;
  int32_t count_;
};

Decoder::MakeStep word_piece_step(const Part& part) {
  const std::string prefix = part["prefix"].text_or("##");
  const bool tidies = part["cleanup"].flag_or(true);
  return rewriting([=](std::string_view token, bool is_first) {
    std::string text(token);
    if (!is_first) text = token.starts_with(prefix) ? text.substr(prefix.size()) : " " + text;
    return tidies ? tidy_spaces(text) : text;
  });
}

Decoder::MakeStep metaspace_step(const Part& part) {
  const Pattern mark = Pattern::literal(part["replacement"].character());
  const bool was_prepended = prepend_scheme_of(part) != PrependScheme::never;
  return rewriting(
      [=](std::string_view token, bool is_first) { return mark.replace(token, is_first && was_prepended ? "" : " "); });
}

Decoder::MakeStep strip_step(const Part& part) {
  const std::string& character = part["content"].character();
  const int32_t start = part["start"].count(), stop = part["stop"].count();
  return rewriting([=](std::string_view token, bool) {
    for (int32_t i = 0; i < start && token.starts_with(character); ++i) token.remove_prefix(character.size());
    for (int32_t i = 0; i < stop && token.ends_with(character); ++i) token.remove_suffix(character.size());
    return std::string(token);
  });
}

Decoder::MakeStep decoding_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "ByteLevel") return making<ByteLevelStep>();
  if (type == "ByteFallback") return making<ByteFallbackStep>();
  if (type == "WordPiece") return word_piece_step(part);
  if (type == "Metaspace") return metaspace_step(part);
  if (type == "Strip") return strip_step(part);
  if (type == "BPEDecoder") return making<WordSuffixStep>(part["suffix"].text());
  if (type == "CTC") {
    return making<CtcStep>(part["pad_token"].text(), part["word_delimiter_token"].text(),
                           part["cleanup"].flag_or(true));
  }
  if (type != "Replace") part.refuse_type();
  return rewriting([pattern = part["pattern"].pattern(), content = part["content"].text()](
                       std::string_view token, bool) { return pattern.replace(token, content); });
}

/// Steps that each lengthen the text could fill all memory between them.
void check_growth(const Part& decoder, const std::vector<Part>& steps) {
  size_t growth = 1;
  for (const Part& step : steps) {
    if (step.type() == "Replace") growth *= 1 + step["content"].text().size();
    if (step.type() == "ByteLevel") growth *= 2;
    if (growth > 65536) decoder.refuse("could make a text over 65536 times as long");
  }
}

}  // namespace

Decoder::Decoder(const Part& part) {
  if (!part) {
    makers_.push_back(
        rewriting([](std::string_view token, bool is_first) { return (is_first ? "" : " ") + std::string(token); }));
  }
  const std::vector<Part> steps = part.steps("decoders");
  check_growth(part, steps);
  // After "Fuse" or "ByteLevel" the whole text counts as one token. Waiting for all of it would stall a stream, so that
  // is put off until a step needs it.
  bool is_one_token = false;
  for (const Part& step : steps) {
    if (step.type() == "Fuse") {
      is_one_token = true;
    } else if (is_one_token && step.type() == "Strip" && step["stop"].count() == 0) {
      makers_.push_back(making<TextStartStep>(step["content"].character(), step["start"].count()));
    } else {
      if (is_one_token) makers_.push_back(making<FusingStep>());
      makers_.push_back(decoding_step(step));
      is_one_token = step.type() == "ByteLevel";
    }
  }
}

DecodingChain Decoder::start() const {
  std::vector<std::unique_ptr<DecodingStep>> steps;
  steps.reserve(makers_.size());
  for (const MakeStep& make : makers_) steps.push_back(make());
  return DecodingChain(std::move(steps));
}

void DecodingChain::push_from(size_t step, std::string_view token, std::string& text) {
  if (step == steps_.size()) {
    text += token;
  } else {
    steps_[step]->push(token, [&](std::string_view result) { push_from(step + 1, result, text); });
  }
}

void DecodingChain::call_each(void (DecodingStep::*method)(TakeToken), std::string& text) {
  for (size_t step = 0; step < steps_.size(); ++step) {
    (*steps_[step].*method)([&](std::string_view result) { push_from(step + 1, result, text); });
  }
}

}  // namespace wick::text::detail
