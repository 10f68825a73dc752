// The SVG of `wick bench`: latency and bandwidth side by side, over a logarithmic axis of sizes.

#include <algorithm>
#include <cmath>

#include "src/watch/chart.h"
#include "tools/wick/bench_report.h"

namespace wick::cli {
namespace {

using plot::Axis;
using plot::colours;
using plot::Svg;

constexpr double panel_width = 400;
constexpr double panel_height = 300;
constexpr double panel_top = 100;
constexpr double panel_bottom = panel_top + panel_height;
constexpr double margin = 70;
constexpr double width = 2 * panel_width + 3 * margin;
constexpr double height = panel_bottom + 100;

/// One panel's vertical quantity.
struct Quantity {
  const char* title;
  double (*value)(size_t bytes, double seconds);
  bool is_logarithmic;
};

constexpr Quantity latency = {"Latency, microseconds", [](size_t, double seconds) { return std::log10(seconds * 1e6); },
                              true};
constexpr Quantity bandwidth = {
    "Bandwidth, GB/s", [](size_t bytes, double seconds) { return static_cast<double>(bytes) / 1e9 / seconds; }, false};

Axis vertical_axis(const BenchReport& report, const Quantity& quantity) {
  std::vector<double> values;
  for (const Curve& curve : report.curves) {
    for (const auto& [bytes, seconds] : curve.transfers) {
      values.push_back(quantity.value(bytes, seconds.wick));
      values.push_back(quantity.value(bytes, seconds.bare));
    }
  }
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  if (!quantity.is_logarithmic) return Axis::around(0, *most);
  const auto label = [](double exponent) { return plot::number_text(std::pow(10, exponent)); };
  return {std::floor(*least), std::floor(*most) + 1, 1, label};
}

Axis size_axis(const BenchReport& report) {
  const auto label = [](double log2_bytes) { return size_name(size_t{1} << std::lround(log2_bytes)); };
  Axis axis = {.low = 2, .high = 6, .step = 4, .label = label};
  for (const Curve& curve : report.curves) {
    for (const Transfer& transfer : curve.transfers) {
      while (axis.high < std::log2(transfer.bytes)) axis.high += axis.step;
    }
  }
  return axis;
}

class Plot {
 public:
  explicit Plot(const BenchReport& report) : report_(report) {
    svg_.text(margin, 30, "Transfers on " + report.gpu, "font-size='18'");
    const std::string link = describe(report.link);
    svg_.text(margin, 52, link.substr(0, link.find(". ")));
    panel(margin, latency);
    panel(2 * margin + panel_width, bandwidth);
    legend();
  }

  std::string str() const { return svg_.str(); }

 private:
  void panel(double left, const Quantity& quantity) {
    plot::Chart chart(svg_, {left, panel_top, panel_width, panel_height}, quantity.title, size_axis(report_),
                      vertical_axis(report_, quantity));
    for (size_t i = 0; i < report_.curves.size(); ++i) {
      std::vector<Svg::Point> wick;
      std::vector<Svg::Point> bare;
      for (const auto& [bytes, seconds] : report_.curves[i].transfers) {
        wick.push_back({std::log2(bytes), quantity.value(bytes, seconds.wick)});
        bare.push_back({std::log2(bytes), quantity.value(bytes, seconds.bare)});
      }
      chart.line(wick, colours[i % std::size(colours)], Svg::solid);
      chart.line(bare, colours[i % std::size(colours)], Svg::dashed, 1.25);
    }
  }

  void legend() {
    const auto entry = [&](size_t column, int row, const std::string& name, const char* colour, const char* dashes) {
      const double x = margin + 225 * static_cast<double>(column);
      const double y = panel_bottom + 50 + 24 * row;
      svg_.line({{x, y}, {x + 23, y}}, colour, dashes);
      svg_.text(x + 30, y + 4, name);
    };
    for (size_t i = 0; i < report_.curves.size(); ++i) {
      entry(i, 0, report_.curves[i].title, colours[i % std::size(colours)], Svg::solid);
    }
    entry(0, 1, "wick", "#444", Svg::solid);
    entry(1, 1, "bare CUDA", "#444", Svg::dashed);
  }

  const BenchReport& report_;
  Svg svg_{width, height};
};

}  // namespace

std::string as_svg(const BenchReport& report) { return Plot(report).str(); }

}  // namespace wick::cli
