#include "examples/curves.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "tools/plot/chart.h"

namespace example {
namespace {

constexpr double panel_width = 320, panel_height = 250;

/// Values that are not finite are left out.
void draw(plot::Svg& svg, const plot::Box& box, const Curve& curve) {
  std::vector<plot::Svg::Point> points;
  for (size_t i = 0; i < curve.values.size(); ++i) {
    if (std::isfinite(curve.values[i])) points.push_back({static_cast<double>(i + 1), curve.values[i]});
  }
  plot::Axis up;
  if (!points.empty()) {
    const auto [least, most] = std::ranges::minmax(points, {}, &plot::Svg::Point::y);
    // Even a flat curve needs an axis of some height.
    up = plot::Axis::around(least.y, std::max(most.y, least.y + std::max(std::abs(most.y) / 100, 1e-6)));
  }
  const plot::Axis epochs = plot::Axis::around(0, std::max(static_cast<double>(curve.values.size()), 5.0));
  plot::Chart chart(svg, box, curve.name, epochs, up);
  svg.text(box.left + box.width / 2, box.top + box.height + 36, "epoch", "text-anchor='middle'");
  chart.line(points, plot::colours[0], plot::Svg::solid);
  for (const plot::Svg::Point& point : points) chart.dot(point, plot::colours[0]);
}

void write_svg(std::ostream& file, const std::vector<Curve>& curves) {
  plot::Svg svg(panel_width * static_cast<double>(curves.size()), panel_height);
  plot::Box box{.left = 56, .top = 36, .width = 244, .height = 168};
  for (const Curve& curve : curves) {
    draw(svg, box, curve);
    box.left += panel_width;
  }
  file << svg.str();
}

void write_csv(std::ostream& csv, const std::vector<Curve>& curves) {
  csv << "epoch";
  for (const Curve& curve : curves) csv << ',' << curve.name;
  for (size_t i = 0; i < curves.front().values.size(); ++i) {
    csv << '\n' << i + 1;
    for (const Curve& curve : curves) csv << ',' << curve.values[i];
  }
  csv << '\n';
}

}  // namespace

void write_curves(const std::string& stem, const std::vector<Curve>& curves) {
  for (const auto& [path, write] : {std::pair(stem + ".csv", &write_csv), std::pair(stem + ".svg", &write_svg)}) {
    std::ofstream file(path);
    write(file, curves);
    file.close();
    if (!file) throw std::runtime_error("cannot write \"" + path + "\": " + std::strerror(errno) + ".");
  }
}

}  // namespace example
