#include "src/io/safetensors.h"

#include <algorithm>
#include <utility>

#include "src/io/file_limits.h"
#include "src/io/foreign.h"
#include "src/io/json.h"

namespace wick::io {
namespace {

constexpr size_t length_bytes = 8;
constexpr std::string_view record_fields[] = {"dtype", "shape", "data_offsets"};

[[noreturn]] void malformed_header(const InputFile& file, const std::string& problem) {
  file.refuse("has a malformed safetensors header: " + problem);
}

/// Fields that a tensor does not need are skipped, as the reference reader skips them.
class HeaderReader {
 public:
  explicit HeaderReader(const InputFile& file) : file_(file) {}

  /// The offsets of its extents count from the start of the data.
  Listing listing;

  void operator()(const JsonEvent& event) {
    if (event.keys.empty()) {
      if (event.kind != JsonEvent::object && event.kind != JsonEvent::end) malformed("it is not a JSON object");
    } else if (event.keys.size() == 1) {
      event.kind == JsonEvent::end ? end_record(event.keys[0]) : start_record(event);
    } else if (event.keys[0] == metadata_key) {
      if (event.kind != JsonEvent::string) wrong_value(event, "a string");
      if (!listing.metadata.emplace(event.keys[1], event.text).second) repeated(event.keys[1]);
      check_tensor_count(file_, listing.metadata.size());
    } else if (event.kind != JsonEvent::end) {
      read_field(event);
    }
  }

 private:
  enum Field { dtype, shape, data_offsets, unknown };

  void start_record(const JsonEvent& event) {
    const std::string& name = event.keys[0];
    if (name == metadata_key && event.kind == JsonEvent::null) return;
    if (event.kind != JsonEvent::object) malformed(quoted_text(name) + " is not an object");
    if (name == metadata_key) return;
    check_tensor_count(file_, listing.entries.size() + 1);
    listing.entries.emplace_back().name = name;
    record_ = {};
  }

  void read_field(const JsonEvent& event) {
    const auto field = std::find(record_fields, record_fields + unknown, event.keys[1]) - record_fields;
    if (field == unknown) return;
    Entry& entry = listing.entries.back();
    const bool is_in_list = event.keys.size() > 2;
    if (!is_in_list && std::exchange(record_.has[field], true)) repeated(event.keys[1]);
    if (field == dtype) {
      if (event.kind != JsonEvent::string) wrong_value(event, "a string");
      entry.type = find_type(&StoredType::safetensors_name, event.text);
      if (entry.type == nullptr) entry.foreign_type = event.text;
    } else if (event.kind != (is_in_list ? JsonEvent::size : JsonEvent::array)) {
      wrong_value(event, "a list of whole numbers from 0 to 2^63 - 1");
    } else if (is_in_list && field == shape) {
      add_size(file_, entry, event.number);
    } else if (is_in_list) {
      (record_.offsets++ == 0 ? record_.begin : record_.end) = static_cast<uint64_t>(event.number);
    }
  }

  void end_record(const std::string& name) {
    if (name == metadata_key) return;
    for (const Field field : {dtype, shape, data_offsets}) {
      if (!record_.has[field]) malformed(quoted_text(name) + " has no " + quoted_text(record_fields[field]));
    }
    if (record_.offsets != 2 || record_.end < record_.begin) {
      malformed("the \"data_offsets\" of " + quoted_text(name) + " are not two numbers in order");
    }
    listing.entries.back().extent = {record_.begin, record_.end - record_.begin};
  }

  [[noreturn]] void wrong_value(const JsonEvent& event, const char* wanted) const {
    malformed("the " + quoted_text(event.keys[1]) + " of " + quoted_text(event.keys[0]) + " is not " + wanted);
  }
  [[noreturn]] void repeated(const std::string& key) const {
    malformed("the key " + quoted_text(key) + " comes twice");
  }
  [[noreturn]] void malformed(const std::string& problem) const { malformed_header(file_, problem); }

  const InputFile& file_;
  struct {
    bool has[unknown] = {};
    size_t offsets = 0;
    uint64_t begin = 0, end = 0;
  } record_;
};

void check_ranges(const InputFile& file, std::span<const Entry> entries, uint64_t data_bytes) {
  uint64_t covered = 0;
  for (const Entry& entry : entries) {
    const uint64_t begin = entry.extent.offset, end = begin + entry.extent.size;
    const auto refuse = [&](const std::string& problem) {
      malformed_header(file, quoted_text(entry.name) + " of shape " + to_string(entry.shape) + " lies at bytes " +
                                 std::to_string(begin) + " to " + std::to_string(end) + ", " + problem);
    };
    const std::optional<uint64_t> needed = entry.type != nullptr ? entry.data_bytes() : end - begin;
    if (needed != end - begin) {
      refuse(needed ? "but needs " + std::to_string(*needed) : "but is too large for any file");
    }
    // An empty tensor overlaps nothing, wherever in the data it claims to be.
    if (begin == end && end <= covered) continue;
    if (begin < covered) refuse("which overlaps the tensor that ends at " + std::to_string(covered));
    if (begin > covered) refuse("which leaves a gap from " + std::to_string(covered));
    covered = end;
  }
  if (covered == data_bytes) return;
  const std::string figures = "its tensors take " + std::to_string(covered) + " bytes, but " +
                              std::to_string(data_bytes) + " follow the header";
  if (covered > data_bytes) file.refuse_as_cut_off(figures);
  file.refuse("has bytes that belong to no tensor: " + figures);
}

}  // namespace

/// A header's length can spell any other format's magic number, but then comes with four zero bytes and a brace.
bool starts_like_safetensors(std::string_view start) {
  return start.size() > length_bytes && start.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         (start[length_bytes] == '{' || blanks.find(start[length_bytes]) != blanks.npos);
}

Listing list_safetensors(const InputFile& file) {
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  const std::string claim = "a header of " + std::to_string(length) + " bytes";
  if (length > max_json_bytes) {
    file.refuse("claims " + claim + ", but safetensors allows " + std::to_string(max_json_bytes));
  }
  const uint64_t data_start = length_bytes + length;
  if (data_start > file.size()) {
    file.refuse_as_cut_off("it claims " + claim + ", but has only " + std::to_string(file.size()) + " in all");
  }

  HeaderReader reader(file);
  const std::string text = file.read_text(length_bytes, length);
  std::vector<Entry>& entries = reader.listing.entries;
  constexpr size_t shortest_record = 50;
  entries.reserve(
      std::min<size_t>(std::count(text.begin(), text.end(), '{'), std::min(length / shortest_record, max_tensors)));
  walk_json(file, "safetensors header", text, std::ref(reader));
  const auto lies_before = [](const Entry& a, const Entry& b) {
    return std::pair(a.extent.offset, a.extent.size) < std::pair(b.extent.offset, b.extent.size);
  };
  if (!std::is_sorted(entries.begin(), entries.end(), lies_before)) {
    std::sort(entries.begin(), entries.end(), lies_before);
  }
  check_ranges(file, entries, file.size() - data_start);
  for (Entry& entry : entries) entry.extent.offset += data_start;
  return std::move(reader.listing);
}

std::string safetensors_header(std::span<const Entry> entries, const Metadata& metadata) {
  std::string text(length_bytes, '\0');
  const auto add_key = [&](const std::string& key) {
    text.append(text.back() == '{' ? "" : ",").append(json_string(key)) += ':';
  };
  text += '{';
  if (!metadata.empty()) {
    add_key(std::string(metadata_key));
    text += '{';
    for (const auto& [key, value] : metadata) {
      add_key(key);
      text += json_string(value);
    }
    text += '}';
  }
  uint64_t offset = 0;
  for (const Entry& entry : entries) {
    add_key(entry.name);
    text.append(R"({"dtype":")").append(entry.type->safetensors_name).append(R"(","shape":[)");
    for (const int64_t size : entry.shape) text.append(text.back() == '[' ? "" : ",").append(std::to_string(size));
    text.append(R"(],"data_offsets":[)").append(std::to_string(offset)).append(",");
    offset += entry.extent.size;
    text.append(std::to_string(offset)).append("]}");
  }
  text += '}';
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size() - length_bytes;
  return text.replace(0, length_bytes, reinterpret_cast<const char*>(&length), length_bytes);
}

}  // namespace wick::io
