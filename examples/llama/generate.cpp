// The commands that write text.

#include <unistd.h>

#include <cstdio>
#include <iostream>

#include "examples/generation.h"
#include "examples/llama/chat_template.h"
#include "examples/llama/commands.h"
#include "examples/llama/generator.h"

using namespace wick;

namespace llama {
namespace {

void report_speed(const Generator::Work& work, Device device) {
  const auto read = static_cast<double>(work.read), made = static_cast<double>(work.made);
  std::fprintf(stderr, "On %s: read %.0f tokens at %.1f tokens/s, and made %.0f", to_string(device).c_str(), read,
               read / work.reading_seconds, made);
  if (work.made > 1) std::fprintf(stderr, " at %.1f tokens/s", (made - 1) / work.making_seconds);
  std::fputs("\n", stderr);
}

/// Prints up to `count` new tokens as they come, and returns their text.
std::string continue_text(const Setup& setup, Generator& generator, const std::vector<int64_t>& prompt, int64_t count,
                          text::DecodeStream& stream) {
  std::string text;
  const auto show = [&](const std::string& piece) {
    example::print_text(piece);
    text += piece;
  };
  const Generator::Work work = generator.run(prompt, count, [&](int64_t token) {
    if (setup.source.stop_tokens.contains(token)) return false;
    // A model may have more outputs than there are tokens.
    if (setup.tokenizer.id_to_token(token)) show(stream.step(token));
    return true;
  });
  show(stream.finish());
  example::print_text("\n");
  report_speed(work, setup.settings.device);
  return text;
}

void generate(const example::Flags& flags) {
  const example::Sampling sampling = example::choose_sampling(flags);
  const int64_t wanted = flags.integer("tokens", 50, 1, INT32_MAX);
  const std::string text = example::read_prompt(flags);
  const Setup setup(flags);
  std::vector<int64_t> prompt = setup.tokenizer.encode(text);
  if (prompt.empty() && !setup.tokenizer.bos_id()) throw example::UsageError("this model needs a prompt.");
  if (prompt.empty()) prompt = {*setup.tokenizer.bos_id()};
  const int64_t length = std::ssize(prompt),
                count = example::room_for_tokens(wanted, length, setup.source.config.positions);

  const Model model = setup.load_model(length + count, std::min(length, prompt_rows));
  Generator generator(model, length + count, sampling);
  if (flags.has("ids")) {
    const auto print_id = [&](int64_t token) {
      example::print_text(std::to_string(token) + "\n");
      return !setup.source.stop_tokens.contains(token);
    };
    return report_speed(generator.run(prompt, count, print_id), setup.settings.device);
  }
  // Whether the first new word gets a space depends on what precedes it.
  text::DecodeStream stream(setup.tokenizer, {.skip_special_tokens = true});
  for (const int64_t token : prompt) example::print_text(stream.step(token));
  continue_text(setup, generator, prompt, count, stream);
}

/// The next line that is not empty, or nothing at the end of the input.
std::optional<std::string> read_message() {
  for (std::string line;;) {
    if (isatty(STDIN_FILENO) == 1) std::fputs("> ", stderr);
    if (!std::getline(std::cin, line)) return std::nullopt;
    if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) return line;
  }
}

void chat(const example::Flags& flags) {
  const example::Sampling sampling = example::choose_sampling(flags);
  const int64_t wanted = flags.integer("tokens", 1024, 1, INT32_MAX);
  Setup setup(flags);
  const text::Tokenizer& tokenizer = setup.tokenizer;
  const auto spelling = [&](std::optional<int64_t> id) { return id ? tokenizer.id_to_token(*id).value_or("") : ""; };
  const ChatTemplate form(setup.source.chat_template, setup.source.path, spelling(tokenizer.bos_id()),
                          spelling(tokenizer.eos_id()));
  if (const auto end = tokenizer.token_to_id(form.end_of_turn())) setup.source.stop_tokens.insert(*end);
  const int64_t context = setup.context(flags, 4096);
  const Model model = setup.load_model(context, std::min(context, prompt_rows));
  Generator generator(model, context, sampling);

  std::vector<Message> messages;
  if (flags.has("system")) messages.push_back({"system", flags.text("system", "")});
  while (const std::optional<std::string> message = read_message()) {
    messages.push_back({"user", *message});
    const std::string text = form.render(messages);
    const std::vector<int64_t> prompt = tokenizer.encode(text, {.add_special_tokens = false});
    const int64_t room = context - std::ssize(prompt);
    if (room < 1) {
      throw std::runtime_error("the conversation has " + std::to_string(prompt.size()) +
                               " tokens, which leaves no room " + "in the context of " + std::to_string(context) +
                               "; start a new one, or raise --context.");
    }
    if (flags.has("show-prompt")) example::print_text(text);
    text::DecodeStream stream(tokenizer, {.skip_special_tokens = true});
    messages.push_back({"assistant", continue_text(setup, generator, prompt, std::min(wanted, room), stream)});
  }
}

}  // namespace

example::Program generate_command() {
  return {
      "generate", "Continues a prompt, with the likeliest tokens unless a sampling flag is given.",
      example::with_sampling_flags(with_model_flags({example::prompt_flag,
                                                     {"tokens", "N", "The most new tokens. Default: 50."},
                                                     {"ids", nullptr, "Print the new tokens' ids in place of text."}})),
      generate, "[PROMPT]"};
}

example::Program chat_command() {
  return {"chat", "Answers each line of the input, as one conversation.",
          example::with_sampling_flags(with_model_flags(
              {{"system", "TEXT", "The system prompt. Default: that of the model's chat template."},
               {"tokens", "N", "The most tokens in an answer. Default: 1024."},
               {"context", "N", "The most tokens in the conversation. Default: 4096."},
               {"show-prompt", nullptr, "Before each answer, print the text that the model continues."}})),
          chat};
}

}  // namespace llama
