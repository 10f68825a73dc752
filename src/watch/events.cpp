// The only file here that calls protozero. cmake/file_libraries.cmake hides that library's names.

#include "src/watch/events.h"

#ifdef WICK_HAS_PROTOZERO

#include <protozero/pbf_writer.hpp>

#include <array>
#include <bit>

namespace wick::watch {
namespace {

// The numbers of the fields in TensorBoard's event.proto and summary.proto.
constexpr protozero::pbf_tag_type event_wall_time = 1, event_step = 2, event_file_version = 3, event_summary = 5;
constexpr protozero::pbf_tag_type summary_value = 1;
constexpr protozero::pbf_tag_type value_tag = 1, value_simple_value = 2;

/// The CRC-32C, rotated and offset as the format asks. zlib has only the CRC-32, whose polynomial is another.
uint32_t masked_checksum(std::string_view bytes) {
  static constexpr auto remainders = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = (table[byte] >> 1) ^ ((table[byte] & 1) * 0x82f63b78);
    }
    return table;
  }();
  uint32_t crc = UINT32_MAX;
  for (const char byte : bytes) crc = remainders[static_cast<uint8_t>(crc ^ byte)] ^ (crc >> 8);
  return std::rotr(~crc, 15) + 0xa282ead8;
}

template <class T>
std::string bytes_of(T number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string framed(const std::string& event) {
  const std::string length = bytes_of<uint64_t>(event.size());
  return length + bytes_of(masked_checksum(length)) + event + bytes_of(masked_checksum(event));
}

}  // namespace

bool can_write_events() { return true; }

std::string first_event(double time) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(event_wall_time, time);
  event.add_string(event_file_version, "brain.Event:2");
  return framed(bytes);
}

std::string scalar_event(std::string_view name, int64_t step, float value, double time) {
  std::string bytes;
  {
    // A nested message gets its length when its writer is destroyed.
    protozero::pbf_writer event(bytes);
    event.add_double(event_wall_time, time);
    event.add_int64(event_step, step);
    protozero::pbf_writer summary(event, event_summary);
    protozero::pbf_writer entry(summary, summary_value);
    entry.add_string(value_tag, name.data(), name.size());
    entry.add_float(value_simple_value, value);
  }
  return framed(bytes);
}

}  // namespace wick::watch

#else

namespace wick::watch {

bool can_write_events() { return false; }
std::string first_event(double /*time*/) { return {}; }
std::string scalar_event(std::string_view /*name*/, int64_t /*step*/, float /*value*/, double /*time*/) { return {}; }

}  // namespace wick::watch

#endif
