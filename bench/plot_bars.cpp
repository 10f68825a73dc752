// Prints an SVG with a bar for each ratio, over a logarithmic axis. plot.py chooses the ratios and runs this.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "src/watch/svg.h"

namespace {

using wick::plot::Svg;

constexpr double width = 900, left = 400, right = 840, top = 10, row_height = 28, bar_height = 18;

struct Bar {
  std::string title;
  double ratio;
};

std::string printed(const char* format, double number) {
  char text[32];
  std::snprintf(text, sizeof text, format, number);
  return text;
}

/// Each bar starts at 1, so a ratio below 1 points to the left.
std::string draw(const std::string& caption, const std::vector<Bar>& bars) {
  double least = 1, most = 2;
  for (const Bar& bar : bars) {
    least = std::min(least, bar.ratio);
    most = std::max(most, bar.ratio);
  }
  const auto x_of = [&](double ratio) {
    return left + (right - left) * std::log(ratio / least) / std::log(most / least);
  };
  const double bottom = top + row_height * static_cast<double>(bars.size());

  Svg svg(width, bottom + 50);
  for (const double tick : {0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0}) {
    if (tick < least || tick > most) continue;
    svg.line({{x_of(tick), top}, {x_of(tick), bottom}}, tick == 1 ? "#444" : "#ddd", Svg::solid, 1);
    svg.text(x_of(tick), bottom + 16, printed("%g", tick), "text-anchor='middle'");
  }
  double y = top + row_height / 2;
  for (const auto& [title, ratio] : bars) {
    svg.text(left - 8, y + 4, title, "text-anchor='end'");
    svg.line({{x_of(1), y}, {x_of(ratio), y}}, "#d9730d", Svg::solid, bar_height);
    svg.text(x_of(std::max(ratio, 1.0)) + 5, y + 4, printed(ratio < 2 ? "%.2fx" : "%.1fx", ratio));
    y += row_height;
  }
  svg.text(right, bottom + 38, caption, "text-anchor='end'");
  return svg.str();
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<Bar> bars;
  for (int i = 2; i + 1 < argc; i += 2) bars.push_back({argv[i], std::strtod(argv[i + 1], nullptr)});
  const auto is_drawable = [](const Bar& bar) { return std::isfinite(bar.ratio) && bar.ratio > 0; };
  if (bars.empty() || argc % 2 != 0 || !std::all_of(bars.begin(), bars.end(), is_drawable)) {
    std::fputs("Usage: plot_bars CAPTION TITLE RATIO [TITLE RATIO]..., where each ratio is above 0.\n", stderr);
    return 2;
  }
  std::fputs(draw(argv[1], bars).c_str(), stdout);
}
