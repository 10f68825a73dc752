#pragma once

// A picture of line charts, whose axes and layout follow from the numbers. `save_plots` and `ScalarLog` draw with it.

#include <string>
#include <vector>

#include "src/watch/svg.h"

namespace wick::plot {

/// A point whose `y` cannot be drawn leaves a gap and a mark. One whose `x` cannot be drawn leaves only the gap.
struct Line {
  std::string name = {};
  std::vector<Svg::Point> points = {};
  bool is_dashed = false;
};

struct Panel {
  std::string title;
  std::string x_label;
  std::vector<Line> lines;
  bool is_logarithmic = false;
};

/// Replaces the file as a whole. An error names `op`.
void save_panels(const char* op, const std::string& path, std::vector<Panel> panels);

}  // namespace wick::plot
