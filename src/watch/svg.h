#pragma once

// An SVG picture made of lines, dots and text. Everything here and in chart.h is inline, because the `wick` program and
// the benchmarks use it too.

#include <cmath>
#include <locale>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "src/io/text.h"

namespace wick::plot {

/// Coordinates are in pixels from the top left corner.
class Svg {
 public:
  struct Point {
    double x;
    double y;
  };

  static constexpr const char* solid = "none";
  static constexpr const char* dashed = "5 4";

  Svg(double width, double height) {
    svg_.imbue(std::locale::classic());
    svg_.precision(8);
    svg_ << "<svg xmlns='http://www.w3.org/2000/svg' width='" << width << "' height='" << height << "' viewBox='0 0 "
         << width << ' ' << height << "' font-family='sans-serif' font-size='12'>\n"
         << "<rect width='100%' height='100%' fill='white'/>\n";
  }

  /// `words` may hold anything, and is never read as markup.
  void text(double x, double y, const std::string& words, const char* attributes = "") {
    svg_ << "<text x='" << x << "' y='" << y << "' " << attributes << '>' << escaped(words) << "</text>\n";
  }

  void line(const std::vector<Point>& points, const char* colour, const char* dashes, double thickness = 2) {
    svg_ << "<polyline fill='none' stroke='" << colour << "' stroke-width='" << thickness << "' stroke-dasharray='"
         << dashes << "' points='";
    for (const Point& point : points) svg_ << rounded(point.x) << ',' << rounded(point.y) << ' ';
    svg_ << "'/>\n";
  }

  void dot(Point center, const char* colour) {
    svg_ << "<circle cx='" << rounded(center.x) << "' cy='" << rounded(center.y) << "' r='3' fill='" << colour
         << "'/>\n";
  }

  std::string str() const { return svg_.str() + "</svg>\n"; }

 private:
  /// A tenth of a pixel is fine enough for a curve to look smooth.
  static double rounded(double pixels) { return std::round(10 * pixels) / 10; }

  /// XML takes neither control characters nor bytes that are not UTF-8, so each of those becomes a question mark.
  static std::string escaped(std::string_view text) {
    std::string result;
    while (!text.empty()) {
      const auto [code, bytes] = io::first_letter(text);
      if (code == '&' || code == '<' || code == '>') {
        result += "&#" + std::to_string(code) + ";";
      } else if (code < ' ' || code == 0xfffe || code == 0xffff) {
        result += '?';
      } else {
        result += text.substr(0, bytes);
      }
      text.remove_prefix(bytes == 0 ? 1 : bytes);
    }
    return result;
  }

  std::ostringstream svg_;
};

}  // namespace wick::plot
