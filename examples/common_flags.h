#pragma once

// Flags that several examples share.

#include <string>

#include <wick/device.h>

#include "examples/command_line.h"

namespace example {

inline constexpr Flag device_flag{"device", "D", "cpu, cuda or cuda:N. Default: a GPU where there is one."};

/// The device of `device_flag`. A GPU starts in the background; the lack of one is explained on standard error.
wick::Device choose_device(const Flags& flags);
/// Its two halves.
wick::Device requested_device(const Flags& flags);
void start_device(const Flags& flags, wick::Device device);

/// `model` if that is a folder, and else where scripts/get_weights.sh keeps the model of that name. Throws, with the
/// remedy, if neither exists.
std::string find_model(const std::string& model);

}  // namespace example
