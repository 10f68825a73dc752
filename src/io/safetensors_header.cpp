// The only file that includes the JSON library, which is slow to compile.

#include <algorithm>
#include <tuple>
#include <unordered_set>

#include <nlohmann/json.hpp>

#include "src/io/safetensors.h"

namespace wick::io {
namespace {

constexpr std::string_view metadata_key = "__metadata__";

constexpr std::pair<std::string_view, StoredType> types[] = {
    {"BOOL", {boolean}},  {"U8", {uint8}},    {"I32", {int32}},   {"I64", {int64}},   {"F16", {float16}},
    {"BF16", {bfloat16}}, {"F32", {float32}}, {"F64", {float64}}, {"I8", {int32, 1}}, {"I16", {int32, 2}}};

/// Builds the entries from the parser's events. A document tree would hide repeated keys, and take many times the
/// header's size in memory. Fields that an entry does not need are skipped, as the reference reader skips them.
class HeaderReader {
 public:
  explicit HeaderReader(const InputFile& file) : file_(file) {}

  std::vector<SafetensorsEntry> entries;

  bool null() { return (depth_ == header && name_ == metadata_key) || other_value(); }
  bool boolean(bool) { return other_value(); }
  bool number_integer(int64_t) { return other_value(); }  // Only negative ones come here.
  bool number_float(double, const std::string&) { return other_value(); }
  bool binary(nlohmann::json::binary_t&) { return other_value(); }

  bool number_unsigned(uint64_t number) {
    if (depth_ != list || is_skipped() || number > INT64_MAX) return other_value();
    if (field_ == "shape") {
      if (entry_.shape.size() == max_rank) refuse_tensor("more than the 8 dimensions that a tensor can have");
      entry_.shape.push_back(static_cast<int64_t>(number));
    } else {
      (offsets_++ == 0 ? entry_.begin : entry_.end) = number;
    }
    return true;
  }

  bool string(std::string& text) {
    if (depth_ == record && name_ == metadata_key) return true;
    if (depth_ != record || field_ != "dtype") return other_value();
    for (const auto& [name, type] : types) {
      if (name != text) continue;
      entry_.type = type;
      return true;
    }
    refuse_tensor("dtype " + quoted_text(text) +
                  ", which wick does not read; convert it to BOOL, U8, I8, I16, I32, I64, F16, BF16, F32 or F64");
  }

  bool start_object(size_t) {
    if (depth_ >= record) other_value();
    if (depth_ == header) {
      entry_ = {};
      offsets_ = 0;
      fields_ = {};
    }
    ++depth_;
    return true;
  }

  bool end_object() {
    if (--depth_ != header || name_ == metadata_key) return true;
    for (const char* field : {"dtype", "shape", "data_offsets"}) {
      if (!fields_.contains(field)) malformed(quoted_text(name_) + " has no \"" + field + "\"");
    }
    if (offsets_ != 2) malformed("the \"data_offsets\" of " + quoted_text(name_) + " are not two numbers");
    entry_.name = name_;
    entries.push_back(std::move(entry_));
    return true;
  }

  bool start_array(size_t) {
    if (depth_ != record || name_ == metadata_key || field_ == "dtype") other_value();
    ++depth_;
    return true;
  }

  bool end_array() {
    --depth_;
    return true;
  }

  bool key(std::string& text) {
    if (depth_ > record) return true;
    if (!(depth_ == header ? names_ : fields_).insert(text).second) {
      malformed("the key " + quoted_text(text) + " comes twice");
    }
    (depth_ == header ? name_ : field_) = text;
    return true;
  }

  bool parse_error(size_t position, const std::string&, const std::exception&) const {
    malformed("it is not valid UTF-8 JSON, near its byte " + std::to_string(position));
  }

  [[noreturn]] void malformed(const std::string& problem) const {
    file_.refuse("has a malformed safetensors header: " + problem);
  }

 private:
  /// What the parser is inside of, by depth: the header, a tensor's record or the metadata, a list of numbers.
  static constexpr int header = 1, record = 2, list = 3;

  bool is_skipped() const {
    return depth_ >= record && name_ != metadata_key && field_ != "dtype" && field_ != "shape" &&
           field_ != "data_offsets";
  }

  /// For a value of a kind that has no meaning where it stands.
  bool other_value() const {
    if (is_skipped()) return true;
    if (depth_ < header) malformed("it is not a JSON object");
    if (depth_ == header) malformed(quoted_text(name_) + " is not an object");
    const bool is_text = name_ == metadata_key || field_ == "dtype";
    malformed("the " + quoted_text(field_) + " of " + quoted_text(name_) + " is not " +
              (is_text ? "a string" : "a list of whole numbers from 0 to 2^63 - 1"));
  }

  [[noreturn]] void refuse_tensor(const std::string& problem) const {
    file_.refuse("holds " + quoted_text(name_) + " with " + problem);
  }

  const InputFile& file_;
  int depth_ = 0;
  std::string name_, field_;
  std::unordered_set<std::string> names_, fields_;
  SafetensorsEntry entry_;
  size_t offsets_ = 0;
};

void check_ranges(const InputFile& file, const HeaderReader& reader, uint64_t data_bytes) {
  uint64_t covered = 0;
  for (const SafetensorsEntry& entry : reader.entries) {
    const auto refuse = [&](const std::string& problem) {
      reader.malformed(quoted_text(entry.name) + " of shape " + to_string(entry.shape) + " lies at bytes " +
                       std::to_string(entry.begin) + " to " + std::to_string(entry.end) + ", " + problem);
    };
    const std::optional<uint64_t> needed = stored_bytes(entry.shape, entry.type);
    if (!needed) {
      refuse("but is too large for any file");
    } else if (entry.end < entry.begin || entry.end - entry.begin != *needed) {
      refuse("but needs " + std::to_string(*needed));
    }
    // An empty tensor overlaps nothing, wherever in the data it claims to be.
    if (entry.begin == entry.end && entry.end <= covered) continue;
    if (entry.begin < covered) refuse("which overlaps the tensor that ends at " + std::to_string(covered));
    if (entry.begin > covered) refuse("which leaves a gap from " + std::to_string(covered));
    covered = entry.end;
  }
  if (covered == data_bytes) return;
  const std::string figures = "its tensors take " + std::to_string(covered) + " bytes, but " +
                              std::to_string(data_bytes) + " follow the header";
  if (covered > data_bytes) file.refuse_as_cut_off(figures);
  file.refuse("has bytes that belong to no tensor: " + figures);
}

std::string json_name(const std::string& name) {
  const char* problem = "is kept for the file's metadata";
  try {
    if (name != metadata_key) return nlohmann::json(name).dump();
  } catch (const nlohmann::json::type_error&) {
    problem = "is not valid UTF-8";
  }
  throw Error(ErrorKind::value, "save_tensors: the name " + quoted_text(name) + " " + problem + "; choose another.");
}

std::string json_list(std::span<const int64_t> numbers) {
  std::string text;
  for (const int64_t number : numbers) text.append(text.empty() ? "" : ",").append(std::to_string(number));
  return "[" + text + "]";
}

}  // namespace

SafetensorsHeader read_safetensors_header(const InputFile& file) {
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  const std::string claim = "a header of " + std::to_string(length) + " bytes";
  if (length > max_header_bytes) {
    file.refuse("claims " + claim + ", but safetensors allows " + std::to_string(max_header_bytes));
  }
  const uint64_t data_start = sizeof length + length;
  if (data_start > file.size()) {
    file.refuse_as_cut_off("it claims " + claim + ", but has only " + std::to_string(file.size()) + " in all");
  }

  const std::string text = file.read_text(sizeof length, length);
  HeaderReader reader(file);
  // The parser would take a zero byte for the end, and ignore the rest.
  if (text.find('\0') != text.npos) reader.malformed("it holds a zero byte");
  nlohmann::json::sax_parse(text, &reader);
  std::sort(reader.entries.begin(), reader.entries.end(),
            [](const auto& a, const auto& b) { return std::tie(a.begin, a.end) < std::tie(b.begin, b.end); });
  check_ranges(file, reader, file.size() - data_start);
  return {std::move(reader.entries), data_start};
}

std::string safetensors_header_bytes(const std::vector<SafetensorsEntry>& entries) {
  std::string text = "{";
  for (const SafetensorsEntry& entry : entries) {
    const auto* type = std::find_if(std::begin(types), std::end(types),
                                    [&](const auto& known) { return known.second.dtype == entry.type.dtype; });
    const int64_t offsets[] = {static_cast<int64_t>(entry.begin), static_cast<int64_t>(entry.end)};
    text.append(text.size() > 1 ? "," : "").append(json_name(entry.name));
    text.append(R"(:{"dtype":")").append(type->first);
    text.append(R"(","shape":)").append(json_list({entry.shape.begin(), entry.shape.end()}));
    text.append(R"(,"data_offsets":)").append(json_list(offsets)).append("}");
  }
  text += '}';
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  if (length > max_header_bytes) {
    throw Error(ErrorKind::value, "save_tensors: the names need a header of " + std::to_string(length) +
                                      " bytes, but safetensors allows " + std::to_string(max_header_bytes) +
                                      "; split the tensors over several files.");
  }
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace wick::io
