#pragma once

#include <cstdint>
#include <span>

namespace wick::image {

/// The orientation tag, from 1 to 8, of EXIF data that starts at its TIFF header. It is 1, upright, if the tag is
/// absent or the data is damaged, since viewers show such a picture too.
int exif_orientation(std::span<const uint8_t> exif);

}  // namespace wick::image
