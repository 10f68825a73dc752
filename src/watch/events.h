#pragma once

// TensorBoard's event files. Each is a row of protobuf messages, with a length and two checksums around every one.

#include <cstdint>
#include <string>
#include <string_view>

namespace wick::watch {

/// Whether this build has protozero. Without it, the functions below return nothing.
bool can_write_events();

/// The bytes that an event file starts with. Times are in seconds since 1970.
std::string first_event(double time);
std::string scalar_event(std::string_view name, int64_t step, float value, double time);

}  // namespace wick::watch
