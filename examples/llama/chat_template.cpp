#include "examples/llama/chat_template.h"

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "examples/json_file.h"

namespace llama {
namespace {

using Style = ChatTemplate::Style;

struct KnownTemplate {
  uint64_t fingerprint;
  Style style;
  const char* default_system = "";
};

constexpr const char* qwen_system = "You are Qwen, created by Alibaba Cloud. You are a helpful assistant.";

/// Most of these are pages long, since they also describe tools. The error for any other gives its fingerprint.
constexpr KnownTemplate known_templates[] = {
    {0xe642ce246d7f2e3d, Style::chatml, qwen_system},                     // Qwen2.5 Instruct
    {0xadaa2a0bbac0305f, Style::chatml, qwen_system},                     // The same, as it was first published
    {0x16bc91fc7006a16d, Style::chatml, "You are a helpful assistant."},  // Qwen2.5
    {0x0e60067a5537498e, Style::llama3},                                  // Llama 3
    {0x74891e390e614ae2, Style::llama3},                                  // Llama 3.1, as it was first published
    {0xcc0368e1ffb6b958, Style::llama3_fixed_date},                       // Llama 3.1
    {0x368f4c34b8554414, Style::llama3_dated},                            // Llama 3.2
    {0xcd8b49000db02c2c, Style::zephyr},                                  // TinyLlama
};

/// The hash FNV-1a.
uint64_t fingerprint_of(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t at = text.find(from); at != text.npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

/// Many models, such as SmolLM2 and Qwen2, share one short template, and differ only in its default system prompt. This
/// returns that prompt, which is empty if there is none, or nothing for another template.
std::optional<std::string> chatml_system_prompt(const std::string& jinja) {
  const std::string loop = "{% for message in messages %}";
  const std::string before = loop + "{% if loop.first and messages[0]['role'] != 'system' %}{{ '<|im_start|>system\n";
  const std::string turns =
      "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}{% endfor %}"
      "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";
  const std::string after = "<|im_end|>\n' }}{% endif %}" + turns;
  const std::string text = replaced(jinja, "\\n", "\n");  // Both spell a line end inside quotes.
  if (text == loop + turns) return "";
  if (text.size() <= before.size() + after.size() || !text.starts_with(before) || !text.ends_with(after)) return {};
  std::string prompt = text.substr(before.size(), text.size() - before.size() - after.size());
  if (prompt.find_first_of("'\\") != prompt.npos) return {};
  return prompt;
}

/// As Jinja's `trim`, which takes off all that Python counts as space.
std::string trimmed(std::string_view text) {
  constexpr std::string_view spaces[] = {
      "\t",       "\n",     "\v",     "\f",     "\r",     "\x1c",   "\x1d",   "\x1e",   "\x1f",   " ",
      "\xc2\x85", "\u00a0", "\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006",
      "\u2007",   "\u2008", "\u2009", "\u200a", "\u2028", "\u2029", "\u202f", "\u205f", "\u3000"};
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

std::string today() {
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  char text[32];
  return {text, std::strftime(text, sizeof text, "%d %b %Y", localtime_r(&now, &local))};
}

}  // namespace

ChatTemplate::ChatTemplate(const std::string& jinja, const std::string& path, std::string begin, std::string end)
    : begin_(std::move(begin)), end_(std::move(end)) {
  if (jinja.empty()) throw std::runtime_error("\"" + path + "\" has no chat template; use `llama generate` instead.");
  // Jinja reads every line end alike, and drops the last one.
  std::string text = replaced(jinja, "\r\n", "\n");
  if (text.ends_with('\n')) text.pop_back();
  if (std::optional<std::string> system = chatml_system_prompt(text)) {
    default_system_ = std::move(*system);
    return;
  }
  const uint64_t fingerprint = fingerprint_of(text);
  const auto* known = std::ranges::find(known_templates, fingerprint, &KnownTemplate::fingerprint);
  if (known == std::end(known_templates)) {
    char hex[20];
    std::snprintf(hex, sizeof hex, "0x%016llx", static_cast<unsigned long long>(fingerprint));
    throw std::runtime_error("\"" + path + "\" has an unknown chat template, which starts with " +
                             example::quoted(text.substr(0, 80)) + " and has the fingerprint " + hex +
                             ". This program knows those of SmolLM2, Qwen2, Qwen2.5, Llama 3 to 3.2 and TinyLlama. "
                             "Write the prompt in the model's own form, and pass it to `llama generate`.");
  }
  style_ = known->style;
  default_system_ = known->default_system;
}

std::string ChatTemplate::render(std::vector<Message> messages) const {
  const bool is_dated = style_ == Style::llama3_fixed_date || style_ == Style::llama3_dated;
  if (messages.front().role != "system" && (is_dated || !default_system_.empty())) {
    messages.insert(messages.begin(), {"system", default_system_});
  }
  const bool is_llama3 = is_dated || style_ == Style::llama3;
  const auto header = [&](const std::string& role) {
    if (is_llama3) return "<|start_header_id|>" + role + "<|end_header_id|>\n\n";
    return style_ == Style::chatml ? "<|im_start|>" + role + "\n" : "<|" + role + "|>\n";
  };
  std::string text = is_llama3 ? begin_ : "";
  for (const auto& [role, content] : messages) {
    text += header(role);
    if (is_dated && role == "system") {
      const std::string date = style_ == Style::llama3_dated ? today() : "26 Jul 2024";
      text += "Cutting Knowledge Date: December 2023\nToday Date: " + date + "\n\n";
    }
    text += is_llama3 ? trimmed(content) + end_of_turn() : content + end_of_turn() + "\n";
  }
  return text + header("assistant");
}

std::string ChatTemplate::end_of_turn() const {
  return style_ == Style::chatml ? "<|im_end|>" : style_ == Style::zephyr ? end_ : "<|eot_id|>";
}

}  // namespace llama
