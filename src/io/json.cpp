// The only file that includes the JSON library, which is slow to compile.

#include "src/io/json.h"

#include <nlohmann/json.hpp>

#include "src/io/file_limits.h"

namespace wick::io {
namespace {

/// What the library's parser calls.
struct Walker {
  const InputFile& file;
  const std::string& what;
  const std::function<void(const JsonEvent&)>& visit;
  std::vector<std::string> keys = {};

  bool null() const { return tell({JsonEvent::null, keys}); }
  bool boolean(bool value) const { return other(value ? "true" : "false"); }
  bool number_integer(int64_t number) const { return other(std::to_string(number)); }  // Only negative ones come here.
  bool number_float(double, const std::string& text) const { return other(text); }
  bool binary(nlohmann::json::binary_t&) const { return other(); }
  bool string(const std::string& text) const { return tell({JsonEvent::string, keys, text}); }
  bool start_object(size_t) { return enter(JsonEvent::object); }
  bool start_array(size_t) { return enter(JsonEvent::array); }
  bool end_array() { return end_object(); }

  bool number_unsigned(uint64_t number) const {
    return number > INT64_MAX ? other(std::to_string(number))
                              : tell({JsonEvent::size, keys, {}, static_cast<int64_t>(number)});
  }

  bool key(const std::string& text) {
    keys.back() = text;
    return true;
  }

  bool end_object() {
    keys.pop_back();
    return tell({JsonEvent::end, keys});
  }

  bool parse_error(size_t position, const std::string&, const std::exception&) const {
    malformed("it is not valid UTF-8 JSON, near its byte " + std::to_string(position));
  }

  bool enter(JsonEvent::Kind kind) {
    if (keys.size() == max_json_depth) {
      malformed("it is nested past the limit of " + std::to_string(max_json_depth) + " levels");
    }
    tell({kind, keys});
    keys.emplace_back();
    return true;
  }

  bool other(std::string_view text = {}) const { return tell({JsonEvent::other, keys, text}); }

  bool tell(const JsonEvent& event) const {
    visit(event);
    return true;
  }

  [[noreturn]] void malformed(const std::string& problem) const {
    file.refuse("has a malformed " + what + ": " + problem);
  }
};

}  // namespace

void walk_json(const InputFile& file, const std::string& what, const std::string& text,
               const std::function<void(const JsonEvent&)>& visit) {
  Walker walker{file, what, visit};
  // The parser would take a zero byte for the end, and ignore the rest.
  if (text.find('\0') != text.npos) walker.malformed("it holds a zero byte");
  nlohmann::json::sax_parse(text, &walker);
}

std::string json_string(const std::string& text) { return nlohmann::json(text).dump(); }

}  // namespace wick::io
