#include "examples/detect/drawing.h"

#include <stb_easy_font.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include <wick/create.h>

namespace example {
namespace {

using namespace wick;

/// Light colours, on which black text is easy to read.
constexpr uint8_t palette[][3] = {{255, 214, 0}, {0, 229, 255},   {118, 255, 3},   {255, 128, 171},
                                  {255, 145, 0}, {179, 136, 255}, {100, 255, 218}, {130, 177, 255}};
constexpr int64_t font_height = 12;

/// The part of the rectangle that lies outside the image is left out.
void fill(const Tensor& image, int64_t left, int64_t top, int64_t right, int64_t bottom, const Tensor& colour) {
  const auto inside = [](int64_t position) { return std::max<int64_t>(position, 0); };
  image.slice(1, inside(top), inside(bottom)).slice(2, inside(left), inside(right)).copy_(colour);
}

std::string in_ascii(const std::string& text) {
  constexpr size_t longest = 100;
  std::string ascii;
  for (const char byte : text.substr(0, longest)) {
    const bool continues_character = (byte & 0xc0) == 0x80;
    if (!continues_character) ascii += byte >= ' ' && byte <= '~' ? byte : '?';
  }
  return ascii;
}

/// The font makes each letter of rectangles, and gives their corners clockwise from the top left.
void write(const Tensor& image, std::string text, int64_t left, int64_t top, int64_t scale) {
  struct Corner {
    float x, y, z, colour;
  };
  constexpr size_t most_corners_per_letter = 64;
  std::vector<Corner> corners(most_corners_per_letter * text.size());
  const int count = stb_easy_font_print(0, 0, text.data(), nullptr, corners.data(), corners.size() * sizeof(Corner));
  const Tensor black = zeros({3, 1, 1}, uint8);
  for (int i = 0; i < count; ++i) {
    const Corner &first = corners[4 * i], &opposite = corners[4 * i + 2];
    fill(image, left + scale * std::lround(first.x), top + scale * std::lround(first.y),
         left + scale * std::lround(opposite.x), top + scale * std::lround(opposite.y), black);
  }
}

}  // namespace

void draw(const Tensor& image, const Detection& found, const std::string& caption) {
  const Tensor colour =
      tensor(std::span(palette[static_cast<size_t>(found.label) % std::size(palette)])).view({3, 1, 1});
  const int64_t scale = 1 + std::min(image.size(1), image.size(2)) / 400, line = 1 + scale;
  const int64_t left = std::lround(found.left), top = std::lround(found.top);
  const int64_t right = std::lround(found.right), bottom = std::lround(found.bottom);
  fill(image, left, top, right, top + line, colour);
  fill(image, left, bottom - line, right, bottom, colour);
  fill(image, left, top, left + line, bottom, colour);
  fill(image, right - line, top, right, bottom, colour);

  std::string text = in_ascii(caption);
  const int64_t width = scale * (stb_easy_font_width(text.data()) + 3), height = scale * font_height;
  const int64_t x = std::max<int64_t>(0, std::min(left, image.size(2) - width)), y = top < height ? top : top - height;
  fill(image, x, y, x + width, y + height, colour);
  write(image, text, x + 2 * scale, y + 2 * scale, scale);
}

}  // namespace example
