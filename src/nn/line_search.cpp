#include "src/nn/line_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace wick::detail {
namespace {

/// Where the cubic through two points has its minimum, kept from `least` to `most`. With no minimum, it is the middle.
double cubic_minimum(LinePoint a, LinePoint b, double least, double most) {
  if (a.distance > b.distance) std::swap(a, b);
  const double width = b.distance - a.distance;
  const double bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width;
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double minimum = b.distance - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
  return std::isnan(minimum) ? (least + most) / 2 : std::clamp(minimum, least, most);
}

class WolfeSearch {
 public:
  WolfeSearch(const LinePoint& start, const std::function<LinePoint(double)>& try_at, LineLimits limits)
      : start_(start), try_at_(try_at), limits_(limits) {}

  /// Goes farther and farther, until a good point is found or is known to lie between two others.
  LinePoint widen(LinePoint point) {
    for (LinePoint previous = start_; trials_ < limits_.trials;) {
      if (!is_low_enough(point) || (trials_ > 1 && point.loss >= previous.loss)) return narrow(previous, point);
      if (is_flat_enough(point)) return point;
      if (point.slope >= 0) return narrow(previous, point);
      const double least = point.distance + 0.01 * (point.distance - previous.distance);
      const double next = cubic_minimum(previous, point, least, 10 * point.distance);
      previous = std::exchange(point, trial(next));
    }
    return is_lower(point, start_) ? point : start_;
  }

 private:
  /// Closes in on a good point between the two.
  LinePoint narrow(LinePoint best, LinePoint other) {
    if (is_lower(other, best)) std::swap(best, other);
    bool was_at_edge = false;
    while (trials_ < limits_.trials && std::abs(other.distance - best.distance) >= limits_.resolution) {
      const double least = std::min(best.distance, other.distance), most = std::max(best.distance, other.distance);
      double next = cubic_minimum(best, other, least, most);
      // Trials beside an end would hardly shrink the interval, so two in a row are not allowed.
      const double margin = 0.1 * (most - least), inner = std::clamp(next, least + margin, most - margin);
      const bool is_moved_in = next != inner && (was_at_edge || next == least || next == most);
      was_at_edge = next != inner && !is_moved_in;
      if (is_moved_in) next = inner;

      const LinePoint point = trial(next);
      if (!is_low_enough(point) || point.loss >= best.loss) {
        other = point;
        if (is_lower(other, best)) std::swap(best, other);
        continue;
      }
      if (is_flat_enough(point)) return point;
      if (point.slope * (other.distance - best.distance) >= 0) other = best;
      best = point;
    }
    return best;
  }

  LinePoint trial(double distance) {
    ++trials_;
    return try_at_(distance);
  }

  static bool is_finite(const LinePoint& point) { return std::isfinite(point.loss) && std::isfinite(point.slope); }
  static bool is_lower(const LinePoint& a, const LinePoint& b) { return is_finite(a) && a.loss < b.loss; }
  bool is_low_enough(const LinePoint& point) const {
    return is_finite(point) && point.loss <= start_.loss + 1e-4 * point.distance * start_.slope;
  }
  bool is_flat_enough(const LinePoint& point) const { return std::abs(point.slope) <= -0.9 * start_.slope; }

  const LinePoint start_;
  const std::function<LinePoint(double)>& try_at_;
  const LineLimits limits_;
  int64_t trials_ = 0;
};

}  // namespace

LinePoint search_strong_wolfe(const LinePoint& start, const LinePoint& first,
                              const std::function<LinePoint(double distance)>& try_at, LineLimits limits) {
  return WolfeSearch(start, try_at, limits).widen(first);
}

}  // namespace wick::detail
