#include "src/io/safetensors.h"

#include <algorithm>
#include <deque>

#include <wick/create.h>

namespace wick::io {
namespace {

/// Below this size, queuing a copy costs more than its bytes do, so such tensors cross the bus in groups.
constexpr size_t small_tensor_bytes = 64 << 10;
constexpr size_t group_bytes = 8 << 20;

/// Saving holds two pieces of this size: one is downloaded while the other is written.
constexpr size_t piece_bytes = 8 << 20;

size_t bytes_of(const Tensor& tensor) { return static_cast<size_t>(tensor.numel()) * element_size(tensor.dtype()); }

/// Fills `piece` from byte `offset` on of the int32 form of the narrow integers at `start`. A piece may begin and end
/// inside an element.
void read_widened(const InputFile& file, uint64_t start, size_t stored_size, size_t offset,
                  std::span<std::byte> piece) {
  constexpr size_t block = 4096;
  std::byte narrow[block * sizeof(int16_t)];
  int32_t wide[block];
  while (!piece.empty()) {
    const size_t lead = offset % sizeof(int32_t);
    const size_t length = std::min(piece.size(), sizeof wide - lead);
    const size_t count = (lead + length + sizeof(int32_t) - 1) / sizeof(int32_t);
    file.read(start + offset / sizeof(int32_t) * stored_size, {narrow, count * stored_size});
    for (size_t i = 0; i < count; ++i) wide[i] = widen(narrow + i * stored_size, stored_size);
    std::memcpy(piece.data(), reinterpret_cast<const std::byte*>(wide) + lead, length);
    offset += length;
    piece = piece.subspan(length);
  }
}

Tensor load_entry(const InputFile& file, uint64_t start, const SafetensorsEntry& entry, Device device) {
  const auto read = [&](size_t offset, std::span<std::byte> piece) {
    if (entry.type.is_widened()) return read_widened(file, start, entry.type.size, offset, piece);
    file.read(start + offset, piece);
    if (entry.type.dtype != boolean) return;
    // Kernels rely on a boolean being 0 or 1.
    for (std::byte& flag : piece) flag = std::byte{flag != std::byte{0}};
  };
  return from_reader(entry.shape, read, {.dtype = entry.type.dtype, .device = device});
}

/// Writes tensors' elements in row-major order, a piece at a time, with the downloads running ahead of the writes.
class ElementWriter {
 public:
  ElementWriter(OutputFile& file, Place place) : file_(file), place_(place) {}

  void add(const Tensor& tensor) {
    const size_t bytes = bytes_of(tensor);
    if (bytes == 0) return;
    if (bytes <= piece_bytes) {
      pending_.push_back(tensor.contiguous().to(cpu, place_));
      pending_bytes_ += bytes;
      return write_until(piece_bytes);
    }
    const int64_t rows = tensor.size(0);
    const auto step = static_cast<int64_t>(piece_bytes / (bytes / static_cast<size_t>(rows)));
    for (int64_t row = 0; row < rows; row += std::max<int64_t>(step, 1)) {
      add(step == 0 ? tensor.select(0, row) : tensor.slice(0, row, row + step));
    }
  }

  void finish() { write_until(0); }

 private:
  void write_until(size_t bytes_left) {
    for (; pending_bytes_ > bytes_left; pending_.pop_front()) {
      const size_t bytes = bytes_of(pending_.front());
      file_.write(pending_.front().data<const void>(place_), bytes);
      pending_bytes_ -= bytes;
    }
  }

  OutputFile& file_;
  Place place_;
  std::deque<Tensor> pending_;
  size_t pending_bytes_ = 0;
};

/// Wider types go first, which aligns every tensor to its element size.
std::vector<SafetensorsEntry> lay_out(const std::map<std::string, Tensor>& tensors) {
  std::vector<SafetensorsEntry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.defined()) {
      throw Error(ErrorKind::value, "save_tensors: " + quoted_text(name) + " is an undefined tensor.");
    }
    entries.push_back({name, {tensor.dtype()}, tensor.shape(), 0, bytes_of(tensor)});
  }
  std::stable_sort(entries.begin(), entries.end(),
                   [](const auto& a, const auto& b) { return a.type.size > b.type.size; });
  uint64_t offset = 0;
  for (SafetensorsEntry& entry : entries) {
    entry.begin = offset;
    offset = entry.end += offset;
  }
  return entries;
}

}  // namespace

std::map<std::string, Tensor> load_safetensors(const InputFile& file, const SafetensorsHeader& header, Device device) {
  std::map<std::string, Tensor> tensors;
  std::vector<Tensor> group;
  size_t grouped_bytes = 0;
  for (const SafetensorsEntry& entry : header.entries) {
    const bool joins_group = !device.is_cpu() && entry.end - entry.begin < small_tensor_bytes;
    const Tensor tensor = load_entry(file, header.data_start + entry.begin, entry, joins_group ? cpu : device);
    tensors.emplace(entry.name, tensor);
    if (!joins_group) continue;
    group.push_back(tensor);
    grouped_bytes += bytes_of(tensor);
    if (grouped_bytes < group_bytes) continue;
    move_to(group, device);
    group.clear();
    grouped_bytes = 0;
  }
  if (!group.empty()) move_to(group, device);
  return tensors;
}

void save_safetensors(const std::string& path, const std::map<std::string, Tensor>& tensors, Place place) {
  const std::vector<SafetensorsEntry> entries = lay_out(tensors);
  const std::string header = safetensors_header_bytes(entries);
  OutputFile file("save_tensors", path);
  file.write(header.data(), header.size());
  ElementWriter writer(file, place);
  for (const SafetensorsEntry& entry : entries) writer.add(tensors.at(entry.name).detach());
  writer.finish();
  file.commit();
}

}  // namespace wick::io
