#include "src/text/description.h"

#include <algorithm>

#include "src/text/errors.h"

namespace wick::text::detail {

void Description::add_merge(std::string_view line) {
  if (line.starts_with("#version")) return;
  if (std::ranges::count(line, ' ') != 1) refuse_file("its merge " + quoted_text(line) + " is not a pair of tokens");
  merges.emplace_back(line.substr(0, line.find(' ')));
  merges.emplace_back(line.substr(line.find(' ') + 1));
}

void Part::refuse(const std::string& problem) const {
  refuse_file((place_.empty() ? "it " : "its " + place_ + " ") + problem);
}

void Part::refuse_as_unknown() const { refuse("is " + quoted_text(text()) + ", which wick does not support"); }

void Part::expect(bool is_right, const char* wanted) const {
  if (!is_right) refuse(*this ? std::string("must be ") + wanted : "is missing");
}

Part Part::operator[](const std::string& key) const {
  static const nlohmann::json null;
  expect(json_->is_object() || !*this, "an object");
  const auto found = json_->find(key);
  return Part(found == json_->end() ? null : *found, place_ + (place_.empty() ? "" : ".") + io::escaped(key));
}

std::vector<Part> Part::items() const {
  expect(json_->is_array(), "a list");
  std::vector<Part> all;
  all.reserve(json_->size());
  for (const nlohmann::json& item : *json_) all.emplace_back(item, place_ + "[" + std::to_string(all.size()) + "]");
  return all;
}

const std::string& Part::text() const {
  expect(is_text(), "a string");
  return json_->get_ref<const std::string&>();
}

const std::string& Part::character() const {
  expect(count_characters(text()) == 1, "one character");
  return text();
}

std::string Part::bytes() const {
  if (json_->is_binary()) return {json_->get_binary().begin(), json_->get_binary().end()};
  constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string decoded;
  uint32_t bits = 0;
  int bit_count = 0;
  for (const char letter : std::string_view(text()).substr(0, text().find_last_not_of('=') + 1)) {
    const size_t digit = alphabet.find(letter);
    expect(digit != std::string_view::npos, "in Base64");
    bits = bits << 6 | digit;
    bit_count += 6;
    if (bit_count < 8) continue;
    bit_count -= 8;
    decoded.push_back(static_cast<char>(bits >> bit_count));
  }
  return decoded;
}

bool Part::flag_or(bool fallback) const {
  if (!*this) return fallback;
  expect(json_->is_boolean(), "true or false");
  return json_->get<bool>();
}

int32_t Part::count() const {
  expect(json_->is_number_integer() && number() >= 0 && number() <= INT32_MAX, "a whole number from 0 to 2147483647");
  return static_cast<int32_t>(number());
}

double Part::number() const {
  expect(json_->is_number(), "a number");
  return json_->get<double>();
}

Pattern Part::pattern() const {
  const Part regex = (*this)["Regex"];
  return regex ? Pattern::regex(regex.text()) : Pattern::literal((*this)["String"].text());
}

int Part::choice(std::initializer_list<std::string_view> names) const {
  const auto* found = std::ranges::find(names, text());
  if (found == names.end()) refuse_as_unknown();
  return static_cast<int>(found - names.begin());
}

std::vector<Part> Part::steps(const std::string& key) const {
  if (!*this) return {};
  if (type() != "Sequence") return {*this};
  constexpr size_t most_steps = 64;
  std::vector<Part> all;
  for (const Part& item : (*this)[key].items()) {
    for (Part& step : item.steps(key)) all.push_back(std::move(step));
    if (all.size() > most_steps) refuse("has more than " + std::to_string(most_steps) + " steps");
  }
  return all;
}

}  // namespace wick::text::detail
