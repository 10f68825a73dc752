#pragma once

// Describes how a file holds its tensors, in the same terms for every format. The reader of a format only produces an
// `Entry` for each tensor, so nothing here needs a `Tensor`.

#include <bit>
#include <map>
#include <optional>

#include <wick/dtype.h>
#include <wick/metadata.h>
#include <wick/ops/quantized.h>
#include <wick/shape.h>

#include "src/io/content.h"

namespace wick::io {

static_assert(std::endian::native == std::endian::little, "the readers and writers assume a little-endian host");

using Metadata = std::map<std::string, std::string>;
using Fields = std::map<std::string, MetadataField>;

/// An element type that some dtype holds exactly.
struct StoredType {
  std::string_view name, safetensors_name, npy_name;
  size_t bits;  ///< Of one element, or of one block.
  DType dtype;
  /// Null if the bytes are the dtype's already. Returns whether all the values fit.
  bool (*widen)(const std::byte* from, std::byte* to, size_t count) = nullptr;
  size_t block_elements = 1;  ///< More for a quantised type, whose elements are read in whole blocks.
  std::optional<Quantization> quantization = {};
};

/// Null if no type has that name in that column.
const StoredType* find_type(std::string_view StoredType::*column, std::string_view name);
const StoredType& stored_type(DType dtype);

/// NumPy's name for an array that was given none.
inline constexpr const char* unnamed = "arr_0";

/// One tensor in a file.
struct Entry {
  std::string name = unnamed;
  Shape shape;
  const StoredType* type = nullptr;
  std::string foreign_type;      ///< The type's name, if `type` is null. The entry can then be listed, but not loaded.
  const char* remedy = nullptr;  ///< What to do about such an entry, if it takes more than another dtype.
  Extent extent;
  Shape strides;  ///< In elements, from the start of the extent. Empty unless it is a view with gaps or another order.
  std::shared_ptr<const std::string> bytes_in_memory;  ///< In place of the extent, for an array inside a pickle.
  uint32_t key_start = 0;     ///< The length of the name's prefix that leads to its state dict in a PyTorch checkpoint.
  uint32_t header_bytes = 0;  ///< What precedes the elements in the extent's content.
  uint32_t file = 0;          ///< Which of a model's shards has it.
  bool is_big_endian = false;
  bool is_column_major = false;

  /// How many elements it has, if `data_bytes` gives a number.
  int64_t count() const;
  /// The bytes of its elements in the file; nothing if its sizes, leaving out zeros, multiply past 63 bits.
  std::optional<uint64_t> data_bytes() const;
  /// Whether the bytes in the file are those of its dtype.
  bool is_native() const { return type->widen == nullptr && !is_big_endian; }
};

/// The bytes of a quantised entry, as a uint8 one of the shape [..., blocks in a row, bytes of a block].
Entry as_blocks(const InputFile& file, Entry entry);

/// Whether any part of the elements can be read alone, with no unpacking or checksum.
inline bool is_seekable(const Entry& entry) { return entry.extent.packing == Packing::none && !entry.extent.crc; }

/// Whether the extent holds the elements one after another, and nothing else.
inline bool fills_extent(const Entry& entry) { return entry.strides.empty() && !entry.bytes_in_memory; }

inline bool needs_reordering(const Entry& entry) { return entry.is_column_major && entry.shape.size() > 1; }

/// Whether `read_piece` gives any part of the tensor alone, in row-major order.
inline bool is_plain(const Entry& entry) { return is_seekable(entry) && !needs_reordering(entry); }

/// The tensors of a file, in the order of their bytes.
struct Listing {
  std::vector<Entry> entries;
  Metadata metadata = {};
  std::shared_ptr<const Fields> fields = {};  ///< Only a GGUF file has them.
};

/// Adds a dimension, unless that would be too many.
void add_size(const InputFile& file, Entry& entry, int64_t size);
void check_tensor_count(const InputFile& file, uint64_t count);
void check_expansion(const InputFile& file, uint64_t unpacked_bytes);
/// For an entry that should end its extent. `content_bytes` is the unpacked size of that, if it is known.
void check_length(const InputFile& file, const Entry& entry, std::optional<uint64_t> content_bytes);
void check_loadable(const InputFile& file, const Entry& entry);

/// Fills `piece` from byte `offset` on of the loaded elements, of an entry that is not packed. A piece may begin and
/// end inside an element, and several threads may read at once.
void read_piece(const InputFile& file, const Entry& entry, size_t offset, std::span<std::byte> piece);

/// Reads any entry's elements in the order of the file, or in row-major order if it has strides.
class ElementReader {
 public:
  ElementReader(const InputFile& file, const Entry& entry);
  /// For a quantised entry, `count` is a multiple of its blocks' size.
  void read(std::byte* to, size_t count);
  /// Checks that the content ends here, and its checksum.
  void finish();

 private:
  void read_stored(std::span<std::byte> bytes);

  const InputFile& file_;
  const Entry& entry_;
  Content content_;
  uint64_t position_;
};

}  // namespace wick::io
