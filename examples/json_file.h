#pragma once

#include <algorithm>
#include <stdexcept>
#include <string>

#include <nlohmann/json.hpp>

#include "examples/text_file.h"

namespace example {

/// Gives `use` the content of a JSON file. Bad syntax, and a field that `use` finds missing or of another type, throw
/// with the path.
template <class Use>
void read_json(const std::string& path, const Use& use) {
  try {
    use(nlohmann::json::parse(read_text(path)));
  } catch (const nlohmann::json::exception& error) {
    const std::string cause = error.what();  // It starts with an id in brackets, and may end with the file's bytes.
    const size_t start = cause.find("] ") + 2;
    throw std::runtime_error("\"" + path + "\" is damaged or is another kind of file (" +
                             cause.substr(start, cause.find("; last read") - start) + "); get it again.");
  }
}

/// Text in quotes that is safe to print.
inline std::string quoted(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

/// `text` itself, unless a terminal would act on some of it.
inline std::string printable(const std::string& text) {
  const auto is_control = [](unsigned char c) { return c < ' ' || c == 0x7f; };
  const bool has_c1 = std::adjacent_find(text.begin(), text.end(), [](unsigned char a, unsigned char b) {
                        return a == 0xc2 && b < 0xa0;
                      }) != text.end();
  return has_c1 || std::any_of(text.begin(), text.end(), is_control) ? example::quoted(text) : text;
}

}  // namespace example
