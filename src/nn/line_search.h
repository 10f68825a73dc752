#pragma once

// The search for how far to move along a direction. It knows only numbers, and no tensors.

#include <cstdint>
#include <functional>

namespace wick::detail {

/// The loss at some distance along the line, and its derivative by that distance.
struct LinePoint {
  double distance = 0;
  double loss = 0;
  double slope = 0;
};

struct LineLimits {
  int64_t trials;     ///< How many points may be tried after the first.
  double resolution;  ///< Points that are closer than this count as one.
};

/// Looks for a point that meets the strong Wolfe conditions: its loss is low enough, and its slope has flattened. This
/// is algorithms 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization", with the constants that PyTorch uses.
///
/// `start` is at distance 0 and slopes down, `first` has been tried already, and `try_at` tries another distance. At a
/// limit it returns the best point so far, which may be `start`. A point that is not finite counts as too far.
LinePoint search_strong_wolfe(const LinePoint& start, const LinePoint& first,
                              const std::function<LinePoint(double distance)>& try_at, LineLimits limits);

}  // namespace wick::detail
