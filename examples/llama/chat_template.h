#pragma once

// A chat template is a program in Jinja that writes a conversation as the text which its model was trained on. This
// file runs no Jinja. It knows some published templates by their exact text, and writes what each of those would.

#include <string>
#include <vector>

namespace llama {

struct Message {
  std::string role;  ///< "user" or "assistant", or "system" for the first message.
  std::string content;
};

class ChatTemplate {
 public:
  /// Throws, naming the model at `path`, for a template that it does not know. `begin` and `end` are the tokenizer's
  /// tokens for the start and the end of a text.
  ChatTemplate(const std::string& jinja, const std::string& path, std::string begin, std::string end);

  /// What `apply_chat_template(messages, add_generation_prompt=True)` gives in `transformers`.
  std::string render(std::vector<Message> messages) const;
  /// The token with which the model ends its answer.
  std::string end_of_turn() const;

  enum class Style { chatml, llama3, llama3_fixed_date, llama3_dated, zephyr };

 private:
  Style style_ = Style::chatml;
  std::string default_system_;  ///< The system prompt of a conversation that has none, if that is not empty.
  std::string begin_, end_;
};

}  // namespace llama
