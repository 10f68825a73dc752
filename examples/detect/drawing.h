#pragma once

#include <string>

#include <wick/tensor.h>

#include "examples/detect/detector.h"

namespace example {

/// Outlines what was found in its class's colour, with `caption` above it. `image` is uint8 [3, height, width] on the
/// CPU. The font has only ASCII, so any other character is drawn as a question mark.
void draw(const wick::Tensor& image, const Detection& found, const std::string& caption);

}  // namespace example
