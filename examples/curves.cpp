#include "examples/curves.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <stdexcept>

namespace example {
namespace {

constexpr int panel_width = 320, panel_height = 250;
constexpr double left = 56, right = 300, top = 36, bottom = 204;

/// The smallest step of 1, 2 or 5 times a power of ten that cuts `range` into at most five parts.
double tick_step(double range) {
  const double power = std::pow(10, std::floor(std::log10(range / 5)));
  for (const double step : {power, 2 * power, 5 * power}) {
    if (5 * step >= range) return step;
  }
  return 10 * power;
}

template <class Text>
void label(std::ostream& svg, double x, double y, const char* anchor, const Text& text) {
  svg << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "'>" << text << "</text>\n";
}

/// Values that are not finite are left out.
void plot(std::ostream& svg, const Curve& curve) {
  std::vector<double> finite = curve.values;
  std::erase_if(finite, [](double value) { return !std::isfinite(value); });
  label(svg, (left + right) / 2, top - 16, "middle", curve.name);
  if (finite.empty()) return;

  const auto [least, most] = std::minmax_element(finite.begin(), finite.end());
  const double step = tick_step(std::max({*most - *least, std::abs(*most) / 100, 1e-6}));
  const double lowest = std::floor(*least / step) * step, ticks = std::max(1.0, std::ceil((*most - lowest) / step));
  const size_t epochs = curve.values.size();
  const auto x_of = [&](size_t epoch) { return left + (right - left) * (epoch - 0.5) / epochs; };
  const auto y_of = [&](double value) { return bottom - (bottom - top) * (value - lowest) / (ticks * step); };

  for (int tick = 0; tick <= ticks; ++tick) {
    const double value = lowest + tick * step;
    svg << "<path d='M" << left << ' ' << y_of(value) << 'H' << right << "' stroke='#ddd'/>\n";
    label(svg, left - 6, y_of(value) + 4, "end", value);
  }
  const auto stride = static_cast<size_t>(std::lround(tick_step(std::max<double>(epochs, 5))));
  for (size_t epoch = stride; epoch <= epochs; epoch += stride) label(svg, x_of(epoch), bottom + 16, "middle", epoch);
  label(svg, (left + right) / 2, bottom + 34, "middle", "epoch");

  svg << "<polyline fill='none' stroke='#1f77b4' stroke-width='2' marker-start='url(#dot)' marker-mid='url(#dot)' "
         "marker-end='url(#dot)' points='";
  for (size_t i = 0; i < epochs; ++i) {
    if (std::isfinite(curve.values[i])) svg << x_of(i + 1) << ',' << y_of(curve.values[i]) << ' ';
  }
  svg << "'/>\n";
}

void write_svg(std::ostream& svg, const std::vector<Curve>& curves) {
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << panel_width * curves.size() << "' height='"
      << panel_height
      << "' font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n"
         "<marker id='dot' refX='1.5' refY='1.5'><circle cx='1.5' cy='1.5' r='1.5' fill='#1f77b4'/></marker>\n";
  for (size_t i = 0; i < curves.size(); ++i) {
    svg << "<g transform='translate(" << panel_width * i << ")'>\n";
    plot(svg, curves[i]);
    svg << "</g>\n";
  }
  svg << "</svg>\n";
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
