#include "src/io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <utility>

#include "src/io/file_limits.h"
#include "src/io/foreign.h"

namespace wick::io {
namespace {

/// What NumPy calls a dtype that wick cannot load.
std::string foreign_name(std::string_view code) {
  constexpr std::pair<char, const char*> kinds[] = {{'U', "str"},        {'S', "bytes"},       {'V', "void"},
                                                    {'M', "datetime64"}, {'m', "timedelta64"}, {'O', "object"}};
  for (const auto& [letter, name] : kinds) {
    if (code.starts_with(letter)) return name;
  }
  uint16_t bytes = 0;
  if (code.size() > 1) std::from_chars(code.data() + 1, code.data() + code.size(), bytes);
  if (bytes == 0 || (code[0] != 'c' && code[0] != 'f')) return std::string(code.substr(0, 32));
  return (code[0] == 'c' ? "complex" : "float") + std::to_string(bytes * 8);
}

void set_type(Entry& entry, std::string_view code) {
  const bool is_big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  // NumPy writes a kind and a size, but also reads names and C's letters, which other writers use.
  constexpr std::string_view letters = "?bBhHiIlLqQefd", spelled = "b1i1u1i2u2i4u4i8u8i8u8f2f4f8";
  if (const size_t at = letters.find(code); code.size() == 1 && at != letters.npos) code = spelled.substr(2 * at, 2);
  entry.type = find_type(&StoredType::npy_name, code);
  if (const StoredType* named = find_type(&StoredType::name, code); named != nullptr && named->bits >= 8) {
    entry.type = named;
  }
  if (entry.type == nullptr) entry.foreign_type = foreign_name(code);
  entry.is_big_endian = is_big_endian && entry.type != nullptr && entry.type->bits > 8;
}

/// Reads the little of Python that a header has. It never recurses.
class DictReader {
 public:
  DictReader(const InputFile& file, std::string_view text, Entry& entry) : file_(file), rest_(text), entry_(entry) {}

  void read() {
    constexpr std::string_view keys[] = {"descr", "fortran_order", "shape"};
    bool has[3] = {};
    read_items("{", "}", [&] {
      const std::string_view key = read_string();
      const auto index = std::find(keys, keys + 3, key) - keys;
      if (index == 3 || std::exchange(has[index], true)) {
        malformed("the key " + quoted_text(key) + " is unknown or comes twice");
      }
      expect(":");
      index == 0 ? read_type() : index == 1 ? read_order() : read_items("(", ")", [&] { read_size(); });
    });
    if (const bool* missing = std::find(has, has + 3, false); missing != has + 3) {
      malformed("it has no " + quoted_text(keys[missing - has]));
    }
    if (!without_lead(rest_).empty()) unexpected("its end");
  }

 private:
  template <class ReadItem>
  void read_items(std::string_view open, std::string_view close, ReadItem read_item) {
    expect(open);
    while (!take(close)) {
      read_item();
      if (!take(",")) return expect(close);
    }
  }

  std::string_view read_string() {
    take("u");  // From Python 2.
    const char quote = take("'") ? '\'' : take("\"") ? '"' : '\0';
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != quote) end += rest_[end] == '\\' ? 2 : 1;
    if (quote == '\0' || end >= rest_.size()) unexpected("a string");
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  void read_type() {
    if (!take("[") && !take("(")) return set_type(entry_, read_string());
    entry_.foreign_type = "structured";
    for (size_t depth = 1; depth > 0;) {
      const size_t next = rest_.find_first_of("[]()'\"");
      if (next == rest_.npos) unexpected("the end of a list");
      rest_.remove_prefix(next);
      if (take("[") || take("(")) {
        ++depth;
      } else if (take("]") || take(")")) {
        --depth;
      } else {
        read_string();
      }
    }
  }

  void read_order() {
    entry_.is_column_major = take("True");
    if (!entry_.is_column_major && !take("False")) unexpected("True or False");
  }

  void read_size() {
    int64_t size = -1;
    const char* end = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size).ptr;
    if (size < 0) unexpected("a whole number from 0 to 2^63 - 1");
    rest_.remove_prefix(static_cast<size_t>(end - rest_.data()));
    take("L");  // From Python 2.
    add_size(file_, entry_, size);
  }

  /// Skips blanks whether or not `token` follows them.
  bool take(std::string_view token) {
    rest_ = without_lead(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) unexpected(quoted_text(token));
  }

  [[noreturn]] void unexpected(const std::string& wanted) const {
    malformed("it has " + quoted_text(rest_, 24) + " in place of " + wanted);
  }
  [[noreturn]] void malformed(const std::string& problem) const {
    file_.refuse("has a malformed npy header for " + quoted_text(entry_.name) + ": " + problem);
  }

  const InputFile& file_;
  std::string_view rest_;
  Entry& entry_;
};

/// Nothing if the content does not start as npy does.
std::optional<Entry> read_array(const InputFile& file, const Extent& extent, std::string name) {
  Content content(file, extent);
  if (content.read_text(npy_magic.size()) != npy_magic) return std::nullopt;
  Entry entry;
  entry.name = std::move(name);
  entry.extent = extent;
  entry.header_bytes = npy_magic.size();
  const auto next = [&](uint32_t count) {
    std::string text = content.read_text(count);
    if (text.size() < count) file.refuse_as_cut_off("it ends inside the npy header of " + quoted_text(entry.name));
    entry.header_bytes += count;
    return text;
  };
  const int version = static_cast<unsigned char>(next(2)[0]);
  if (version < 1 || version > 3) file.refuse("has npy version " + std::to_string(version) + ", but wick reads 1 to 3");
  const std::string length_field = next(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  if (length > max_npy_header_bytes) {
    file.refuse("claims an npy header of " + std::to_string(length) + " bytes, past the limit of " +
                std::to_string(max_npy_header_bytes));
  }
  DictReader(file, next(length), entry).read();
  return entry;
}

}  // namespace

Listing list_npy(const InputFile& file, Extent extent) {
  Listing listing;
  const bool is_plain = extent.packing == Packing::none;
  while (std::optional<Entry> entry = read_array(file, extent, "arr_" + std::to_string(listing.entries.size()))) {
    check_tensor_count(file, listing.entries.size() + 1);
    Entry& added = listing.entries.emplace_back(std::move(*entry));
    if (!is_plain || added.type == nullptr) break;
    const uint64_t length = added.header_bytes + added.data_bytes().value_or(extent.size);
    if (length >= extent.size) break;
    added.extent.size = length;
    extent = {extent.offset + length, extent.size - length};
  }
  if (listing.entries.empty()) file.refuse("is not an npy file");
  const Entry& last = listing.entries.back();
  check_length(file, last, is_plain ? std::optional(file.size() - last.extent.offset) : std::nullopt);
  return listing;
}

Listing list_npz(const InputFile& file, const std::vector<ZipMember>& members) {
  Listing listing;
  for (const ZipMember& member : members) {
    const bool has_suffix = member.name.ends_with(npy_suffix);
    std::string name = member.name.substr(0, member.name.size() - (has_suffix ? npy_suffix.size() : 0));
    std::optional<Entry> entry = read_array(file, member.extent, std::move(name));
    if (!entry && (!has_suffix || member.name.starts_with("__MACOSX/"))) continue;
    if (!entry || entry->header_bytes > member.unpacked_bytes) {
      file.refuse_as_corrupt("its member " + quoted_text(member.name) + " is not an npy array");
    }
    check_length(file, *entry, member.unpacked_bytes);
    listing.entries.push_back(std::move(*entry));
  }
  if (listing.entries.empty() && !members.empty()) {
    file.refuse("is a zip archive with no npy array in it, but files such as " + quoted_text(members.back().name) +
                "; unpack it first");
  }
  return listing;
}

std::string npy_header(const Entry& entry) {
  std::string shape = to_string(entry.shape);
  shape = shape.substr(1, shape.size() - 2) + (entry.shape.size() == 1 ? "," : "");
  std::string dict = std::string("{'descr': '") + (entry.type->bits == 8 ? '|' : '<');
  dict.append(entry.type->npy_name).append("', 'fortran_order': False, 'shape': (").append(shape).append("), }");
  constexpr size_t lead = npy_magic.size() + 4, alignment = 64;
  dict.resize((lead + dict.size() + alignment) / alignment * alignment - lead - 1, ' ');
  dict += '\n';
  return std::string(npy_magic) +
         std::string{1, 0, static_cast<char>(dict.size()), static_cast<char>(dict.size() >> 8)} + dict;
}

}  // namespace wick::io
