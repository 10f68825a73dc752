#include "src/io/stored.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include <wick/detail/quantized.h>

#include "src/io/file_limits.h"
#include "src/io/gather.h"

namespace wick::io {
namespace {

/// Elements are decoded this many at a time, from a buffer that stays in the cache.
constexpr size_t block = 4096;
constexpr size_t widest = 8;

template <class From, class To>
bool widen_integers(const std::byte* from, std::byte* to, size_t count) {
  bool all_fit = true;
  for (size_t i = 0; i < count; ++i) {
    From stored;
    std::memcpy(&stored, from + i * sizeof stored, sizeof stored);
    const auto value = static_cast<To>(stored);
    if constexpr (std::is_same_v<From, uint64_t>) all_fit &= value >= 0;
    std::memcpy(to + i * sizeof value, &value, sizeof value);
  }
  return all_fit;
}

/// The value of a sign bit, an exponent and a mantissa, with no pattern set aside for infinity or NaN.
float small_float(int pattern, int exponent_bits, int mantissa_bits, int bias) {
  const int exponent = pattern >> mantissa_bits & ((1 << exponent_bits) - 1);
  const int mantissa = (pattern & ((1 << mantissa_bits) - 1)) + (exponent == 0 ? 0 : 1 << mantissa_bits);
  const float size = std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
  return (pattern >> (exponent_bits + mantissa_bits) & 1) != 0 ? -size : size;
}

float e4m3(int pattern) { return (pattern & 0x7f) == 0x7f ? NAN : small_float(pattern, 4, 3, 7); }
float e4m3_fnuz(int pattern) { return pattern == 0x80 ? NAN : small_float(pattern, 4, 3, 8); }
float e5m2_fnuz(int pattern) { return pattern == 0x80 ? NAN : small_float(pattern, 5, 2, 16); }
float e8m0(int pattern) { return pattern == 0xff ? NAN : std::ldexp(1.f, pattern - 127); }
float e2m1(int pattern) { return small_float(pattern, 2, 1, 1); }
float e5m2(int pattern) {
  const int size = pattern & 0x7f;
  return size > 0x7c ? NAN : small_float(pattern, 5, 2, 15) * (size == 0x7c ? INFINITY : 1);
}

/// To bfloat16, the upper half of a float, which holds them all. Of two elements in a byte, the lower is the first.
template <float (*value_of)(int), size_t bits = 8>
bool widen_floats(const std::byte* from, std::byte* to, size_t count) {
  static const auto table = [] {
    std::array<uint16_t, 1 << bits> values{};
    for (int pattern = 0; pattern < 1 << bits; ++pattern) {
      values[pattern] = static_cast<uint16_t>(std::bit_cast<uint32_t>(value_of(pattern)) >> 16);
    }
    return values;
  }();
  for (size_t i = 0; i < count; ++i) {
    const size_t pattern = (std::to_integer<size_t>(from[i * bits / 8]) >> (i * bits % 8)) % table.size();
    std::memcpy(to + i * sizeof(uint16_t), &table[pattern], sizeof(uint16_t));
  }
  return true;
}

template <Quantization format, size_t elements, size_t bytes>
constexpr StoredType block_type(std::string_view name) {
  const auto unpack = [](const std::byte* from, std::byte* to, size_t count) {
    detail::unpack_blocks(reinterpret_cast<float*>(to), from, format, count / elements);
    return true;
  };
  return {name, "", "", 8 * bytes, float32, unpack, elements, format};
}

/// wick's dtypes come first, in their order. Kernels rely on a boolean being 0 or 1, which a file's need not be.
constexpr StoredType types[] = {
    {"bool", "BOOL", "b1", 8, boolean, widen_integers<uint8_t, bool>},
    {"uint8", "U8", "u1", 8, uint8},
    {"int8", "I8", "i1", 8, int8},
    {"int16", "I16", "i2", 16, int16},
    {"int32", "I32", "i4", 32, int32},
    {"int64", "I64", "i8", 64, int64},
    {"float16", "F16", "f2", 16, float16},
    {"bfloat16", "BF16", "", 16, bfloat16},
    {"float32", "F32", "f4", 32, float32},
    {"float64", "F64", "f8", 64, float64},
    {"uint16", "U16", "u2", 16, int32, widen_integers<uint16_t, int32_t>},
    {"uint32", "U32", "u4", 32, int64, widen_integers<uint32_t, int64_t>},
    {"uint64", "U64", "u8", 64, int64, widen_integers<uint64_t, int64_t>},
    {"float8_e4m3fn", "F8_E4M3", "", 8, bfloat16, widen_floats<e4m3>},
    {"float8_e5m2", "F8_E5M2", "", 8, bfloat16, widen_floats<e5m2>},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", "", 8, bfloat16, widen_floats<e4m3_fnuz>},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", "", 8, bfloat16, widen_floats<e5m2_fnuz>},
    {"float8_e8m0fnu", "F8_E8M0", "", 8, bfloat16, widen_floats<e8m0>},
    {"float4_e2m1fn", "F4", "", 4, bfloat16, widen_floats<e2m1, 4>},
    block_type<Quantization::q8_0, 32, 34>("Q8_0"),
    block_type<Quantization::q4_0, 32, 18>("Q4_0"),
    block_type<Quantization::q4_1, 32, 20>("Q4_1"),
    block_type<Quantization::q5_0, 32, 22>("Q5_0"),
    block_type<Quantization::q5_1, 32, 24>("Q5_1"),
    block_type<Quantization::q4_k, 256, 144>("Q4_K"),
    block_type<Quantization::q5_k, 256, 176>("Q5_K"),
    block_type<Quantization::q6_k, 256, 210>("Q6_K"),
};

uint64_t bytes_for(uint64_t count, const StoredType& type) {
  return type.bits < 8 ? (count + 1) / 2 : count / type.block_elements * (type.bits / 8);
}

template <class Word>
void swap_bytes(const std::byte* from, std::byte* to, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    Word word;
    std::memcpy(&word, from + i * sizeof word, sizeof word);
    word = static_cast<Word>(__builtin_bswap64(word) >> (64 - 8 * sizeof word));
    std::memcpy(to + i * sizeof word, &word, sizeof word);
  }
}

/// For an entry that is not native. It may overwrite `stored`, which is `to` or lies apart from it.
void decode(const InputFile& file, const Entry& entry, std::byte* stored, std::byte* to, size_t count) {
  const StoredType& type = *entry.type;
  if (entry.is_big_endian) {
    const auto swap = type.bits == 16   ? swap_bytes<uint16_t>
                      : type.bits == 32 ? swap_bytes<uint32_t>
                                        : swap_bytes<uint64_t>;
    swap(stored, type.widen != nullptr ? stored : to, count);
  }
  if (type.widen == nullptr || type.widen(stored, to, count)) return;
  file.refuse("holds " + quoted_text(entry.name) +
              " with dtype uint64 and a value of 2^63 or more, which int64 cannot hold; save it in another dtype");
}

/// Fills `bytes` from byte `offset` on of the elements as they are stored, for an entry that is not packed.
void read_undecoded(const InputFile& file, const Entry& entry, uint64_t offset, std::span<std::byte> bytes) {
  if (!entry.strides.empty()) return gather_piece(file, entry, offset, bytes);
  if (!entry.bytes_in_memory) return file.read(entry.extent.offset + entry.header_bytes + offset, bytes);
  entry.bytes_in_memory->copy(reinterpret_cast<char*>(bytes.data()), bytes.size(), offset);
}

}  // namespace

const StoredType* find_type(std::string_view StoredType::*column, std::string_view name) {
  for (const StoredType& type : types) {
    if (type.*column == name && !name.empty()) return &type;
  }
  return nullptr;
}

const StoredType& stored_type(DType dtype) { return types[static_cast<int>(dtype)]; }

int64_t Entry::count() const {
  int64_t count = 1;
  for (const int64_t length : shape) count *= length;
  return count;
}

std::optional<uint64_t> Entry::data_bytes() const {
  const auto size = static_cast<int64_t>(element_size(type->dtype));
  int64_t loaded = size;
  for (const int64_t length : shape) {
    if (__builtin_mul_overflow(loaded, std::max<int64_t>(length, 1), &loaded)) return std::nullopt;
  }
  const bool is_empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  return is_empty ? 0 : bytes_for(static_cast<uint64_t>(loaded / size), *type);
}

void add_size(const InputFile& file, Entry& entry, int64_t size) {
  if (entry.shape.size() == max_rank) {
    file.refuse("holds " + quoted_text(entry.name) + " with more than the 8 dimensions that a tensor can have");
  }
  entry.shape.push_back(size);
}

Entry as_blocks(const InputFile& file, Entry entry) {
  check_loadable(file, entry);
  if (!entry.type->quantization) {
    file.refuse("holds " + quoted_text(entry.name) + " as " + std::string(entry.type->name) +
                ", which has no quantised blocks; use load()");
  }
  entry.shape[entry.shape.size() - 1] /= static_cast<int64_t>(entry.type->block_elements);
  add_size(file, entry, static_cast<int64_t>(entry.type->bits / 8));
  entry.type = &stored_type(uint8);
  return entry;
}

void check_tensor_count(const InputFile& file, uint64_t count) {
  if (count > max_tensors) file.refuse("has more entries than the limit of " + std::to_string(max_tensors));
}

void check_expansion(const InputFile& file, uint64_t unpacked_bytes) {
  constexpr uint64_t best_deflate_ratio = 1032;
  const bool is_allowed = unpacked_bytes <= max_bytes_at_any_expansion || unpacked_bytes / max_expansion <= file.size();
  if (is_allowed && unpacked_bytes / best_deflate_ratio <= file.size()) return;
  const std::string claim =
      "unpack from " + std::to_string(file.size()) + " bytes to " + std::to_string(unpacked_bytes);
  if (is_allowed) file.refuse_as_cut_off("it claims to " + claim + ", which no compression can");
  file.refuse("would " + claim + " or more, past the limit of 2 GiB or " + std::to_string(max_expansion) +
              " times its size; if you trust it, unpack it first");
}

void check_length(const InputFile& file, const Entry& entry, std::optional<uint64_t> content_bytes) {
  if (entry.type == nullptr) return;
  const std::optional<uint64_t> needed = entry.data_bytes();
  if (needed && content_bytes == entry.header_bytes + *needed) return;
  const std::string subject = "the shape " + to_string(entry.shape) + " of " + quoted_text(entry.name);
  if (!needed) file.refuse_as_corrupt(subject + " is too large for any file");
  if (!content_bytes) return check_expansion(file, *needed);
  const std::string promise = subject + " needs " + std::to_string(*needed) + " bytes of data, but it holds ";
  if (*content_bytes > entry.header_bytes + *needed) file.refuse_as_corrupt(promise + "more");
  file.refuse_as_cut_off(promise +
                         std::to_string(std::max<uint64_t>(*content_bytes, entry.header_bytes) - entry.header_bytes));
}

void check_loadable(const InputFile& file, const Entry& entry) {
  if (entry.type != nullptr) return;
  if (entry.remedy != nullptr) {
    file.refuse("holds " + quoted_text(entry.name) + " as a " + entry.foreign_type +
                " tensor, which wick cannot load; " + entry.remedy + ", or load the other tensors by name");
  }
  const std::string subject = "holds " + quoted_text(entry.name) + " with dtype " + quoted_text(entry.foreign_type);
  if (entry.foreign_type != "object") {
    file.refuse(subject + ", which no dtype of wick's holds exactly; convert it, or load the other tensors by name");
  }
  const std::string array = "numpy.load(" + quoted_path(file.path()) + ", allow_pickle=True)" +
                            (entry.extent.crc ? "[" + quoted_path(entry.name) + "]" : "");
  // An object with no dimensions is nearly always a dict of arrays.
  const std::string save = entry.shape.empty() ? "numpy.savez(\"converted.npz\", **" + array + ".item())"
                                               : "numpy.savez(\"converted.npz\", *" + array + ".tolist())";
  file.refuse(subject + ", a pickle, which wick never unpickles since that can run code. If you trust it, convert it " +
              "in Python: `import numpy; " + save + "`");
}

void read_piece(const InputFile& file, const Entry& entry, size_t offset, std::span<std::byte> piece) {
  if (entry.is_native()) return read_undecoded(file, entry, offset, piece);
  const size_t size = element_size(entry.type->dtype);
  if (entry.type->bits == 8 * size && offset % size == 0 && piece.size() % size == 0) {
    read_undecoded(file, entry, offset, piece);
    return decode(file, entry, piece.data(), piece.data(), piece.size() / size);
  }
  alignas(widest) std::byte stored[block * widest], loaded[block * widest];
  const size_t whole = entry.type->block_elements;
  while (!piece.empty()) {
    // From an even element, since two may share a byte, and from the start of a quantised block.
    const size_t lead = offset % (std::max<size_t>(whole, 2) * size);
    const size_t length = std::min(piece.size(), block * size - lead);
    const size_t count = ((lead + length - 1) / (whole * size) + 1) * whole;
    read_undecoded(file, entry, bytes_for((offset - lead) / size, *entry.type),
                   {stored, bytes_for(count, *entry.type)});
    decode(file, entry, stored, loaded, count);
    std::memcpy(piece.data(), loaded + lead, length);
    offset += length;
    piece = piece.subspan(length);
  }
}

ElementReader::ElementReader(const InputFile& file, const Entry& entry)
    : file_(file),
      entry_(entry),
      content_(file, entry.extent),
      position_(content_.read_text(entry.header_bytes).size()) {}

void ElementReader::read(std::byte* to, size_t count) {
  if (entry_.is_native()) return read_stored({to, bytes_for(count, *entry_.type)});
  alignas(widest) std::byte stored[block * widest];
  for (size_t done = 0; done < count; done += block) {
    const size_t now = std::min(block, count - done);
    read_stored({stored, bytes_for(now, *entry_.type)});
    decode(file_, entry_, stored, to + done * element_size(entry_.type->dtype), now);
  }
}

void ElementReader::read_stored(std::span<std::byte> bytes) {
  if (!fills_extent(entry_)) {
    read_undecoded(file_, entry_, position_, bytes);
    position_ += bytes.size();
    return;
  }
  const size_t got = content_.read(bytes);
  position_ += got;
  if (got < bytes.size()) check_length(file_, entry_, position_);
}

void ElementReader::finish() {
  if (fills_extent(entry_)) check_length(file_, entry_, position_ + (content_.is_at_end() ? 0 : 1));
}

}  // namespace wick::io
