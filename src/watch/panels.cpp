#include "src/watch/panels.h"

#include <algorithm>
#include <cmath>

#include "src/io/file.h"
#include "src/watch/chart.h"

namespace wick::plot {
namespace {

// The sizes are in pixels. The margins hold the title and the axes' labels, and the legend goes below them.
constexpr double grid_width = 320, grid_height = 200;
constexpr double left_margin = 84, right_margin = 34, top_margin = 36, bottom_margin = 50, legend_row_height = 18;
constexpr double panel_width = left_margin + grid_width + right_margin;
constexpr size_t panels_in_a_row = 3;
constexpr size_t most_dots = 40;  // On a line of more points, dots would run together.

/// False for NaN and the infinities too. Beyond this bound, the arithmetic of an axis could overflow.
bool is_drawable(double value) { return std::abs(value) <= 1e300; }

/// An axis that holds one coordinate of all the points.
Axis axis_for(const std::vector<Line>& lines, double Svg::Point::*coordinate) {
  double least = INFINITY, most = -INFINITY;
  bool are_whole = true;
  for (const Line& line : lines) {
    for (const Svg::Point& point : line.points) {
      const double value = point.*coordinate;
      if (!is_drawable(point.x) || !is_drawable(value)) continue;
      least = std::min(least, value);
      most = std::max(most, value);
      are_whole = are_whole && value == std::trunc(value);
    }
  }
  if (least > most) return {};
  // A flat line needs an axis of some length too, and so does one that varies less than the labels could show.
  const double size = std::max(std::abs(least), std::abs(most));
  if (most - least <= std::max(size * 1e-6, 1e-300)) {
    const double margin = are_whole && size < 100 ? 1 : std::max(size / 100, 1e-300);
    least -= margin;
    most += margin;
  }
  const Axis axis = Axis::around(least, most);
  return are_whole && axis.step < 1 ? Axis{.low = least, .high = most, .step = 1} : axis;
}

/// Turns each `y` into its exponent, and returns an axis whose labels are powers of ten.
Axis make_logarithmic(std::vector<Line>& lines) {
  for (Line& line : lines) {
    for (Svg::Point& point : line.points) point.y = is_drawable(point.y) ? std::log10(point.y) : point.y;
  }
  const Axis exponents = axis_for(lines, &Svg::Point::y);
  return {.low = std::floor(exponents.low),
          .high = std::ceil(exponents.high),
          .step = std::max(exponents.step, 1.0),
          .label = [](double exponent) { return "1e" + number_text(exponent); }};
}

const char* dashes_of(const Line& line) { return line.is_dashed ? Svg::dashed : Svg::solid; }

void draw_line(Chart& chart, const Line& line, const char* colour) {
  std::vector<Svg::Point> unbroken;
  const auto finish = [&] {
    if (unbroken.size() > 1) chart.line(unbroken, colour, dashes_of(line));
    if (unbroken.size() == 1 || (line.points.size() <= most_dots && !line.is_dashed)) {
      for (const Svg::Point& point : unbroken) chart.dot(point, colour);
    }
    unbroken.clear();
  };
  for (const Svg::Point& point : line.points) {
    if (is_drawable(point.x) && is_drawable(point.y)) {
      unbroken.push_back(point);
    } else {
      finish();
      if (is_drawable(point.x)) chart.cross(point.x);
    }
  }
  finish();
}

void draw_panel(Svg& svg, const Box& box, Panel& panel) {
  Axis up = panel.is_logarithmic ? make_logarithmic(panel.lines) : axis_for(panel.lines, &Svg::Point::y);
  Chart chart(svg, box, panel.title, axis_for(panel.lines, &Svg::Point::x), std::move(up));
  svg.text(box.left + box.width / 2, box.top + box.height + 36, panel.x_label, "text-anchor='middle'");
  double legend_y = box.top + box.height + bottom_margin;
  for (size_t i = 0; i < panel.lines.size(); ++i) {
    const Line& line = panel.lines[i];
    const char* colour = colours[i % std::size(colours)];
    draw_line(chart, line, colour);
    if (line.name.empty()) continue;
    svg.line({{box.left, legend_y}, {box.left + 23, legend_y}}, colour, dashes_of(line));
    svg.text(box.left + 30, legend_y + 4, line.name);
    legend_y += legend_row_height;
  }
}

}  // namespace

void save_panels(const char* op, const std::string& path, std::vector<Panel> panels) {
  double legend_height = 0;
  for (const Panel& panel : panels) {
    const auto named = std::ranges::count_if(panel.lines, [](const Line& line) { return !line.name.empty(); });
    legend_height = std::max(legend_height, legend_row_height * named);
  }
  const double panel_height = top_margin + grid_height + bottom_margin + legend_height;
  const size_t places = std::max<size_t>(panels.size(), 1);
  const size_t columns = std::min(places, panels_in_a_row), rows = (places + columns - 1) / columns;

  Svg svg(panel_width * columns, panel_height * rows);
  for (size_t i = 0; i < panels.size(); ++i) {
    const size_t row = i / columns, column = i % columns;
    draw_panel(svg, {panel_width * column + left_margin, panel_height * row + top_margin, grid_width, grid_height},
               panels[i]);
  }
  const std::string text = svg.str();
  io::OutputFile file(op, path);
  file.write(text.data(), text.size());
  file.commit();
}

}  // namespace wick::plot
