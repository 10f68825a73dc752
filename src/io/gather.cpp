#include "src/io/gather.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace wick::io {
namespace {

/// One dimension of a block of elements. Its strides count bytes.
struct GatherAxis {
  uint64_t size = 1, file_stride = 0, stride = 1;

  uint64_t reach() const { return (size - 1) * file_stride; }
};

/// The bytes of an element form the last dimension, so that a piece may begin and end inside an element.
using GatherBlock = std::array<GatherAxis, max_rank + 1>;

/// Copies `run` bytes for each index of `axes`.
void copy_runs(std::span<const GatherAxis> axes, size_t run, const std::byte* from, std::byte* to) {
  const GatherAxis& axis = axes[0];
  for (uint64_t i = 0; i < axis.size; ++i) {
    if (axes.size() == 1) {
      std::memcpy(to + i * axis.stride, from + i * axis.file_stride, run);
    } else {
      copy_runs(axes.subspan(1), run, from + i * axis.file_stride, to + i * axis.stride);
    }
  }
}

/// Halves the block until one read of the file covers it without much waste. So the time is linear in the number of
/// elements, whatever the strides.
void gather_block(const InputFile& file, GatherBlock block, uint64_t from, std::byte* to,
                  std::vector<std::byte>& buffer) {
  constexpr uint64_t cheap_read = 4 << 10, largest_read = 256 << 10, most_waste = 8;
  uint64_t span = 1, bytes = 1;
  GatherAxis* widest = block.data();
  for (GatherAxis& axis : block) {
    span += axis.reach();
    bytes *= axis.size;
    if (axis.reach() > widest->reach()) widest = &axis;
  }
  if (span > std::clamp(most_waste * bytes, cheap_read, largest_read)) {
    const uint64_t size = widest->size, half = size / 2;
    widest->size = half;
    gather_block(file, block, from, to, buffer);
    widest->size = size - half;
    return gather_block(file, block, from + half * widest->file_stride, to + half * widest->stride, buffer);
  }
  if (buffer.size() < span) buffer.resize(span);
  file.read(from, std::span(buffer).first(span));
  // The last dimensions that are contiguous on both sides are copied at once.
  size_t rank = block.size(), run = 1;
  for (; rank > 1; run *= block[--rank].size) {
    const GatherAxis& axis = block[rank - 1];
    if (axis.size > 1 && (axis.stride != run || axis.file_stride != run)) break;
  }
  copy_runs(std::span(block).first(rank), run, buffer.data(), to);
}

}  // namespace

void gather_piece(const InputFile& file, const Entry& entry, uint64_t offset, std::span<std::byte> piece) {
  const uint64_t element_bytes = entry.type->bits / 8;
  GatherBlock whole;
  whole[entry.shape.size()] = {element_bytes, 1, 1};
  for (int dim = entry.shape.size() - 1; dim >= 0; --dim) {
    const auto size = static_cast<uint64_t>(entry.shape[dim]);
    whole[dim] = {size, size == 1 ? 0 : entry.strides[dim] * element_bytes,
                  whole[dim + 1].size * whole[dim + 1].stride};
  }
  std::vector<std::byte> buffer;
  while (!piece.empty()) {
    // The largest block that starts at `offset` and ends within the piece.
    GatherBlock block = whole;
    uint64_t from = entry.extent.offset, bytes = 0;
    for (size_t dim = 0; bytes == 0; ++dim) {
      GatherAxis& axis = block[dim];
      const uint64_t index = offset / axis.stride % axis.size;
      from += index * axis.file_stride;
      const uint64_t count = offset % axis.stride == 0 ? std::min(axis.size - index, piece.size() / axis.stride) : 0;
      axis.size = std::max<uint64_t>(count, 1);
      bytes = count * axis.stride;
    }
    gather_block(file, block, from, piece.data(), buffer);
    offset += bytes;
    piece = piece.subspan(bytes);
  }
}

}  // namespace wick::io
