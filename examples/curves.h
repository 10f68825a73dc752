#pragma once

#include <string>
#include <vector>

namespace example {

/// A figure after each epoch.
struct Curve {
  const char* name;  ///< Letters and underscores, which need no escapes in a CSV file.
  std::vector<double> values;
};

/// Writes STEM.csv, with a column for each curve, and STEM.svg, with a plot for each. They have one length.
void write_curves(const std::string& stem, const std::vector<Curve>& curves);

}  // namespace example
