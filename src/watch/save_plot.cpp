#include <wick/watch.h>

#include "src/core/check.h"
#include "src/io/text.h"
#include "src/watch/panels.h"

namespace wick {
namespace {

std::vector<double> coordinates_in(const Tensor& values, const char* field, const Series& series) {
  WICK_CHECK(values.dim() <= 1 || values.shape() == Shape(values.size(0), 1), shape, field, " of the series ",
             io::quoted_text(series.name), " has shape ", values.shape(),
             ", but must be [n] or [n, 1]; give each line a series of its own");
  return values.to_vector<double>();
}

plot::Line line_of(const Series& series) {
  WICK_CHECK(series.y.defined(), value, "the series ", io::quoted_text(series.name), " has no y; set it to a tensor");
  const std::vector<double> y = coordinates_in(series.y, "y", series);
  const std::vector<double> x = series.x.defined() ? coordinates_in(series.x, "x", series) : std::vector<double>();
  WICK_CHECK(!series.x.defined() || x.size() == y.size(), shape, "the series ", io::quoted_text(series.name), " has ",
             x.size(), " values of x and ", y.size(), " of y; give one x for each y");
  plot::Line line{.name = series.name, .is_dashed = series.dashed};
  for (size_t i = 0; i < y.size(); ++i) line.points.push_back({x.empty() ? static_cast<double>(i) : x[i], y[i]});
  return line;
}

void save_plots_as(const char* op, const std::string& path, std::span<const Plot> plots, Place place) {
  const detail::Call call(op, place);
  std::vector<plot::Panel> panels;
  for (const Plot& each : plots) {
    panels.push_back({each.title, each.x_label, {}, each.log_y});
    for (const Series& series : each.series) panels.back().lines.push_back(line_of(series));
  }
  plot::save_panels(op, path, std::move(panels));
}

}  // namespace

void save_plot(const std::string& path, const Plot& plot, Place place) {
  save_plots_as("save_plot", path, {&plot, 1}, place);
}

void save_plots(const std::string& path, const std::vector<Plot>& plots, Place place) {
  save_plots_as("save_plots", path, plots, place);
}

}  // namespace wick
