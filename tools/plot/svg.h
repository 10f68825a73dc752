#pragma once

// An SVG picture made of lines, dots and text. `wick bench`, the README's plot and the examples' curves are drawn with
// it.

#include <cmath>
#include <sstream>
#include <string>
#include <vector>

namespace plot {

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
    for (const Point& point : points) svg_ << std::lround(point.x) << ',' << std::lround(point.y) << ' ';
    svg_ << "'/>\n";
  }

  void dot(Point center, const char* colour) {
    svg_ << "<circle cx='" << std::lround(center.x) << "' cy='" << std::lround(center.y) << "' r='3' fill='" << colour
         << "'/>\n";
  }

  std::string str() const { return svg_.str() + "</svg>\n"; }

 private:
  /// XML takes neither control characters nor stray bytes, so all but printable ASCII becomes a question mark.
  static std::string escaped(const std::string& text) {
    std::string result;
    for (const char letter : text) {
      if (letter == '&' || letter == '<' || letter == '>') {
        result += "&#" + std::to_string(letter) + ";";
      } else {
        result += letter >= ' ' && letter <= '~' ? letter : '?';
      }
    }
    return result;
  }

  std::ostringstream svg_;
};

}  // namespace plot
