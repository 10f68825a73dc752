#include "src/io/gguf.h"

#include <algorithm>

#include "src/io/file_limits.h"

namespace wick {
namespace io {
namespace {

/// The element types of tensors, by their numbers in the file. Those that have no `StoredType` can only be listed, and
/// their sizes are here so that a cut-off file is still noticed.
struct GgufType {
  const char* name = nullptr;
  uint16_t block_elements = 0, block_bytes = 0;
};

constexpr GgufType gguf_types[] = {{"float32"},
                                   {"float16"},
                                   {"Q4_0"},
                                   {"Q4_1"},
                                   {"Q4_2"},
                                   {"Q4_3"},
                                   {"Q5_0"},
                                   {"Q5_1"},
                                   {"Q8_0"},
                                   {"Q8_1", 32, 36},
                                   {"Q2_K", 256, 84},
                                   {"Q3_K", 256, 110},
                                   {"Q4_K"},
                                   {"Q5_K"},
                                   {"Q6_K"},
                                   {"Q8_K", 256, 292},
                                   {"IQ2_XXS", 256, 66},
                                   {"IQ2_XS", 256, 74},
                                   {"IQ3_XXS", 256, 98},
                                   {"IQ1_S", 256, 50},
                                   {"IQ4_NL", 32, 18},
                                   {"IQ3_S", 256, 110},
                                   {"IQ2_S", 256, 82},
                                   {"IQ4_XS", 256, 136},
                                   {"int8"},
                                   {"int16"},
                                   {"int32"},
                                   {"int64"},
                                   {"float64"},
                                   {"IQ1_M", 256, 56},
                                   {"bfloat16"},
                                   {"Q4_0_4_4"},
                                   {"Q4_0_4_8"},
                                   {"Q4_0_8_8"},
                                   {"TQ1_0", 256, 54},
                                   {"TQ2_0", 256, 66},
                                   {},
                                   {},
                                   {},
                                   {"MXFP4", 32, 17},
                                   {"NVFP4", 64, 36},
                                   {"Q1_0", 128, 18}};

/// Gives `entry`, which has its shape, the type of that number and the size of its extent.
void set_gguf_type(const InputFile& file, Entry& entry, uint32_t number) {
  const GgufType known = number < std::size(gguf_types) ? gguf_types[number] : GgufType{};
  entry.type = known.name != nullptr ? find_type(&StoredType::name, known.name) : nullptr;
  if (entry.type == nullptr) {
    entry.foreign_type = known.name != nullptr ? known.name : "GGUF type " + std::to_string(number);
    entry.remedy = "choose a file in Q8_0, Q6_K, Q5_K, Q5_1, Q5_0, Q4_K, Q4_1, Q4_0 or floats";
  }
  int64_t room = 8;  // For the widest element.
  for (const int64_t size : entry.shape) {
    if (size >= 0 && !__builtin_mul_overflow(room, std::max<int64_t>(size, 1), &room)) continue;
    file.refuse_as_corrupt("the shape of " + quoted_text(entry.name) + " is too large for any file");
  }
  const auto elements = static_cast<int64_t>(entry.type != nullptr ? entry.type->block_elements : known.block_elements);
  if (elements == 0) return;
  if (const int64_t row = entry.shape.empty() ? 1 : entry.shape[entry.shape.size() - 1]; row % elements != 0) {
    file.refuse_as_corrupt("the rows of " + quoted_text(entry.name) + " have " + std::to_string(row) +
                           " elements, but blocks of " + known.name + " have " + std::to_string(elements));
  }
  entry.extent.size = entry.count() / elements * (entry.type != nullptr ? entry.type->bits / 8 : known.block_bytes);
}

uint64_t gguf_alignment(const InputFile& file, const Fields& fields) {
  const auto field = fields.find("general.alignment");
  if (field == fields.end()) return 32;
  const bool is_number = field->second.stored_type() == "uint32" && !field->second.is_array();
  const auto alignment = static_cast<uint64_t>(is_number ? field->second.integer() : 0);
  if (std::has_single_bit(alignment)) return alignment;
  file.refuse("is malformed: its general.alignment is " +
              (is_number ? std::to_string(alignment) + ", which is no power of two" : "not one uint32"));
}

/// Makes the entries' offsets count from the start of the file, and puts the entries in that order.
void place_gguf_tensors(const InputFile& file, std::vector<Entry>& entries, uint64_t header_end, uint64_t alignment) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.extent.offset; });
  const uint64_t start = (header_end + alignment - 1) / alignment * alignment;
  const uint64_t room = file.size() - std::min(start, file.size());
  const Entry* previous = nullptr;
  for (Entry& entry : entries) {
    Extent& extent = entry.extent;
    if (extent.offset % alignment != 0) {
      file.refuse_as_corrupt(quoted_text(entry.name) + " starts at offset " + std::to_string(extent.offset) +
                             ", which is no multiple of the alignment of " + std::to_string(alignment));
    }
    if (extent.offset > room || extent.size > room - extent.offset) {
      file.refuse_as_cut_off(quoted_text(entry.name) + " needs " + std::to_string(extent.size) + " bytes from offset " +
                             std::to_string(extent.offset) + ", but the data has only " + std::to_string(room));
    }
    extent.offset += start;
    if (extent.size == 0) continue;
    if (previous != nullptr && previous->extent.offset + previous->extent.size > extent.offset) {
      file.refuse_as_corrupt(quoted_text(previous->name) + " and " + quoted_text(entry.name) + " overlap");
    }
    previous = &entry;
  }
}

}  // namespace
}  // namespace io

/// Reads the header from its start. Each count is checked against the rest of the file before memory is taken for it.
class detail::GgufHeader {
 public:
  explicit GgufHeader(const io::InputFile& file) : file_(file) {}

  io::Listing read() {
    check_version();
    const auto tensor_count = number<uint64_t>();
    const auto field_count = number<uint64_t>();
    io::check_tensor_count(file_, tensor_count);
    io::check_tensor_count(file_, entries_ = field_count);
    io::Listing listing;
    const auto fields = std::make_shared<io::Fields>();
    for (uint64_t i = 0; i < field_count; ++i) add_field(*fields, listing.metadata);
    for (uint64_t i = 0; i < tensor_count; ++i) listing.entries.push_back(tensor());
    io::place_gguf_tensors(file_, listing.entries, position_, io::gguf_alignment(file_, *fields));
    listing.fields = fields;
    return listing;
  }

 private:
  using Kind = MetadataField::Kind;

  struct ValueType {
    const char* name;
    Kind kind;
    uint64_t least_bytes;
  };
  /// By their numbers in the file.
  static constexpr ValueType value_types[] = {
      {"uint8", Kind::integer, 1}, {"int8", Kind::integer, 1},   {"uint16", Kind::integer, 2},
      {"int16", Kind::integer, 2}, {"uint32", Kind::integer, 4}, {"int32", Kind::integer, 4},
      {"float32", Kind::real, 4},  {"bool", Kind::boolean, 1},   {"string", Kind::text, 8},
      {"array", Kind::array, 12},  {"uint64", Kind::integer, 8}, {"int64", Kind::integer, 8},
      {"float64", Kind::real, 8}};

  void check_room(uint64_t bytes) const {
    if (bytes > file_.size() - position_) {
      file_.refuse_as_cut_off("its GGUF header needs " + std::to_string(bytes) + " more bytes at byte " +
                              std::to_string(position_) + " of " + std::to_string(file_.size()));
    }
    if (position_ + bytes <= io::max_gguf_header_bytes) return;
    file_.refuse("has a GGUF header past the limit of " + std::to_string(io::max_gguf_header_bytes) + " bytes");
  }

  /// The next bytes, which are good until the next call.
  std::string_view take(uint64_t bytes) {
    check_room(bytes);
    if (position_ + bytes > window_start_ + window_.size()) {
      constexpr uint64_t window_bytes = 256 << 10;
      window_start_ = position_;
      window_ = file_.read_text(position_, std::max(bytes, std::min(window_bytes, file_.size() - position_)));
    }
    return std::string_view(window_).substr(std::exchange(position_, position_ + bytes) - window_start_, bytes);
  }

  template <class T>
  T number() {
    T value;
    take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

  std::string_view text() { return take(number<uint64_t>()); }

  std::string name() {
    const std::string_view bytes = text();
    if (!io::is_utf8(bytes)) file_.refuse_as_corrupt("the name " + io::quoted_text(bytes) + " is not UTF-8");
    return std::string(bytes);
  }

  void check_version() {
    if (take(io::gguf_magic.size()) != io::gguf_magic) file_.refuse("is not a GGUF file");
    const auto version = number<uint32_t>();
    if (version == 2 || version == 3) return;
    if (version == 2 << 24 || version == 3 << 24) {
      file_.refuse("is a big-endian GGUF file, which wick cannot read; convert it with gguf-convert-endian");
    }
    file_.refuse("has version " + std::to_string(version) + " of GGUF, but wick reads only versions 2 and 3");
  }

  const ValueType& value_type(const std::string& quoted_key) {
    const auto type = number<uint32_t>();
    if (type < std::size(value_types)) return value_types[type];
    file_.refuse_as_corrupt(quoted_key + " has the unknown value type " + std::to_string(type));
  }

  void add_field(io::Fields& fields, io::Metadata& as_text) {
    const std::string key = name(), quoted_key = io::quoted_text(key);
    const auto [place, is_new] = fields.emplace(key, field(quoted_key, value_type(quoted_key), 0));
    if (!is_new) file_.refuse("is malformed: the key " + quoted_key + " comes twice");
    const MetadataField& added = place->second;
    if (added.is_array()) return;
    if (added.kind_ != Kind::text) {
      as_text[key] = added.json();
    } else {
      as_text[key] = io::is_utf8(added.text()) ? added.text() : io::escaped(added.text());
    }
  }

  MetadataField field(const std::string& quoted_key, const ValueType& outer, size_t depth) {
    MetadataField result;
    result.quoted_key_ = quoted_key;
    result.is_array_ = outer.kind == Kind::array;
    const ValueType& type = result.is_array_ ? value_type(quoted_key) : outer;
    result.type_ = type.name;
    result.kind_ = type.kind;
    const uint64_t count = result.is_array_ ? number<uint64_t>() : 1;
    if (count > io::max_gguf_values - values_) {
      file_.refuse("has " + std::to_string(count) + " values under " + quoted_key + ", past the limit of " +
                   std::to_string(io::max_gguf_values) + " for all of its metadata");
    }
    values_ += count;
    check_room(count * type.least_bytes);
    if (type.kind == Kind::array) io::check_tensor_count(file_, entries_ += count);
    if (depth == io::max_gguf_depth) {
      file_.refuse("nests " + quoted_key + " past the limit of " + std::to_string(io::max_gguf_depth) + " arrays");
    }
    for (uint64_t i = 0; i < count; ++i) {
      if (type.kind == Kind::array) {
        result.arrays_.push_back(field(quoted_key, type, depth + 1));
      } else if (type.kind == Kind::text) {
        result.texts_.emplace_back(text());
      } else if (type.kind == Kind::real) {
        result.reals_.push_back(type.least_bytes == 4 ? number<float>() : number<double>());
      } else {
        add_integer(result, type);
      }
    }
    return result;
  }

  void add_integer(MetadataField& to, const ValueType& type) {
    uint64_t bits = 0;
    take(type.least_bytes).copy(reinterpret_cast<char*>(&bits), sizeof bits);
    const bool is_signed = type.name[0] == 'i';
    const uint64_t unused = is_signed ? 64 - 8 * type.least_bytes : 0;
    const int64_t value = static_cast<int64_t>(bits << unused) >> unused;  // This extends the sign.
    to.is_too_large_ |= value < 0 && !is_signed;
    to.integers_.push_back(type.kind == Kind::boolean ? value != 0 : value);
  }

  io::Entry tensor() {
    io::Entry entry;
    entry.name = name();
    for (auto rank = number<uint32_t>(); rank > 0; --rank) io::add_size(file_, entry, number<int64_t>());
    std::reverse(entry.shape.begin(), entry.shape.end());  // GGUF lists the fastest dimension first.
    io::set_gguf_type(file_, entry, number<uint32_t>());
    entry.extent.offset = number<uint64_t>();
    return entry;
  }

  const io::InputFile& file_;
  std::string window_;
  uint64_t window_start_ = 0, position_ = 0;
  uint64_t values_ = 0, entries_ = 0;  ///< How many so far, for the limits. An array in an array is an entry too.
};

namespace io {

Listing list_gguf(const InputFile& file) { return detail::GgufHeader(file).read(); }

std::vector<std::string> later_gguf_parts(const InputFile& file, const Listing& listing) {
  const auto number_at = [&](const char* key) {
    const auto field = listing.fields->find(key);
    const bool is_number =
        field != listing.fields->end() && field->second.stored_type() == "uint16" && !field->second.is_array();
    return static_cast<int>(is_number ? field->second.integer() : 0);
  };
  const int count = number_at("split.count");
  if (count <= 1 || number_at("split.no") != 0) return {};
  const auto ending = [&](int part) {
    char text[40];
    std::snprintf(text, sizeof text, "-%05d-of-%05d.gguf", part, count);
    return std::string(text);
  };
  if (!file.path().ends_with(ending(1))) {
    file.refuse("is the first of " + std::to_string(count) + " parts, but its name does not end in " + ending(1) +
                ", so the others cannot be found; give the parts their first names again");
  }
  const std::string stem = file.path().substr(0, file.path().size() - ending(1).size());
  std::vector<std::string> paths;
  for (int part = 2; part <= count; ++part) paths.push_back(stem + ending(part));
  return paths;
}

}  // namespace io
}  // namespace wick
