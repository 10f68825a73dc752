#pragma once

// A line chart, as one panel of an SVG picture.

#include <charconv>
#include <cmath>
#include <functional>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "src/watch/svg.h"

namespace wick::plot {

/// They stay apart for colour-blind readers too.
inline constexpr const char* colours[] = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

inline std::string number_text(double number) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), number, std::chars_format::general, 8).ptr};
}

/// A range of values, with a labelled grid line at each step.
struct Axis {
  double low = 0;
  double high = 1;
  double step = 1;
  std::function<std::string(double value)> label = number_text;

  /// Holds both values, in about five steps of 1, 2 or 5 times a power of ten. `most` is above `least`.
  static Axis around(double least, double most) {
    const double fifth = (most - least) / 5, power = std::pow(10, std::floor(std::log10(fifth)));
    const double step = power * (fifth <= power ? 1 : fifth <= 2 * power ? 2 : fifth <= 5 * power ? 5 : 10);
    return {std::floor(least / step) * step, std::ceil(most / step) * step, step};
  }

  int steps() const { return static_cast<int>(std::lround((high - low) / step)); }
  double value_at(int tick) const {
    const double value = low + tick * step;
    return std::abs(value) < step / 1000 ? 0 : value;  // Rounding would otherwise label 0 as something like 5e-17.
  }
  double fraction(double value) const { return (value - low) / (high - low); }
};

/// The part of the picture that a chart's grid fills, in pixels. Its title and labels lie outside.
struct Box {
  double left;
  double top;
  double width;
  double height;
};

class Chart {
 public:
  /// Draws the title and the grid.
  Chart(Svg& svg, const Box& box, const std::string& title, Axis across, Axis up)
      : svg_(svg), box_(box), across_(std::move(across)), up_(std::move(up)) {
    const double bottom = box.top + box.height;
    svg.text(box.left, box.top - 12, title, "font-weight='bold'");
    for (int tick = 0; tick <= across_.steps(); ++tick) {
      const double value = across_.value_at(tick), x = pixel_of({value, up_.low}).x;
      svg.line({{x, box.top}, {x, bottom}}, "#ddd", Svg::solid, 1);
      svg.text(x, bottom + 18, across_.label(value), "text-anchor='middle'");
    }
    for (int tick = 0; tick <= up_.steps(); ++tick) {
      const double value = up_.value_at(tick), y = pixel_of({across_.low, value}).y;
      svg.line({{box.left, y}, {box.left + box.width, y}}, "#ddd", Svg::solid, 1);
      svg.text(box.left - 6, y + 4, up_.label(value), "text-anchor='end'");
    }
  }

  // The points are in the axes' units.
  void line(std::vector<Svg::Point> points, const char* colour, const char* dashes, double thickness = 2) {
    for (Svg::Point& point : points) point = pixel_of(point);
    svg_.line(points, colour, dashes, thickness);
  }
  void dot(Svg::Point point, const char* colour) { svg_.dot(pixel_of(point), colour); }
  /// Marks a place along the top edge.
  void cross(double across) {
    constexpr double arm = 3;
    const auto [x, y] = pixel_of({across, up_.high});
    for (const double rise : {-arm, arm}) svg_.line({{x - arm, y - rise}, {x + arm, y + rise}}, "red", Svg::solid, 1.5);
  }

 private:
  Svg::Point pixel_of(Svg::Point point) const {
    return {box_.left + box_.width * across_.fraction(point.x), box_.top + box_.height * (1 - up_.fraction(point.y))};
  }

  Svg& svg_;
  Box box_;
  Axis across_, up_;
};

}  // namespace wick::plot
