#pragma once

// An ONNX file as protobuf's bytes. Only the parser includes this, since it is sealed with protozero.

#include <algorithm>
#include <cstdlib>
#include <memory>

#include <protozero/pbf_reader.hpp>

#include "src/io/file.h"

namespace wick::onnx::wire {

using Message = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// The keys that fields start with.
constexpr uint32_t varint(uint32_t field) { return protozero::tag_and_type(field, Wire::varint); }
constexpr uint32_t nested(uint32_t field) { return protozero::tag_and_type(field, Wire::length_delimited); }
constexpr uint32_t fixed32(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed32); }
constexpr uint32_t fixed64(uint32_t field) { return protozero::tag_and_type(field, Wire::fixed64); }

/// A file's bytes in memory, with holes where its large initializers are. Those later go straight to their tensors,
/// and a hole takes no memory. Mapping the file would be simpler, but kills the process if the file shrinks meanwhile.
class SparseImage {
 public:
  explicit SparseImage(const io::InputFile& file)
      : file_(file), bytes_(static_cast<char*>(std::calloc(file.size() + 1, 1)), std::free) {
    if (!bytes_) throw std::bad_alloc();
  }

  const char* data() const { return bytes_.get(); }

  /// It throws `end_of_buffer_exception` if a field reaches past the end of the file.
  void fill() {
    walk(Message(data(), file_.size()), 0);
    read_up_to(data() + file_.size());
  }

 private:
  static constexpr size_t block_bytes = 16 << 10;
  static constexpr size_t longest_field_head = 20;  // Two varints.

  void walk(Message message, size_t level) {
    constexpr uint32_t route[] = {nested(7), nested(5), nested(9)};  // graph, initializer, raw_data
    while (read_up_to(message.data().data(), longest_field_head), message.next()) {
      if (message.tag_and_type() != route[level]) {
        message.skip();
        continue;
      }
      const protozero::data_view content = message.get_view();
      if (content.size() < block_bytes) continue;
      if (level + 1 < std::size(route)) {
        walk(Message(content), level + 1);
      } else {
        done_ = std::max<size_t>(done_, content.data() + content.size() - data());
      }
    }
  }

  void read_up_to(const char* position, size_t further = 0) {
    const size_t wanted = static_cast<size_t>(position - data()) + further;
    if (wanted <= done_) return;
    const size_t end = std::min<size_t>(wanted + block_bytes, file_.size());
    file_.read(done_, std::as_writable_bytes(std::span(bytes_.get() + done_, end - done_)));
    done_ = end;
  }

  const io::InputFile& file_;
  std::unique_ptr<char, void (*)(void*)> bytes_;
  size_t done_ = 0;  ///< All before this has been read, or is a hole.
};

}  // namespace wick::onnx::wire
