#pragma once

// The values that go between a tensor's brackets. Python's `a[0, 1:3, ...]` is written `a[{0, range(1, 3), ellipsis}]`.
// Tensors may stand among them too; see selection.h.

#include <cstdint>
#include <optional>

#include <wick/arguments.h>

namespace WICK_API wick {

/// Python's `start:end:step`. Negative bounds count from the end, and bounds past the end are clamped.
struct Range {
  std::optional<Integer> start = {};
  std::optional<Integer> end = {};
  Integer step = 1;
};

/// `range()` is `:`, `range(1, 3)` is `1:3`, `range(1, {})` is `1:` and `range({}, {}, 2)` is `::2`.
constexpr Range range() { return {}; }
constexpr Range range(std::optional<Integer> start, std::optional<Integer> end, Integer step = 1) {
  return {start, end, step};
}

/// One entry between a tensor's brackets: a position, a `range`, `new_axis` or `ellipsis`.
class Index {
 public:
  enum class Kind : uint8_t { position, range, new_axis, ellipsis };

  template <detail::SameKind<int64_t> T>
  constexpr Index(T position) : kind_(Kind::position), range_{.start = static_cast<int64_t>(position)} {}
  constexpr Index(Range range) : kind_(Kind::range), range_(range) {}
  constexpr explicit Index(Kind kind) : kind_(kind) {}

  constexpr Kind kind() const { return kind_; }
  constexpr int64_t position() const { return range_.start.value_or(0); }
  constexpr const Range& range() const { return range_; }

 private:
  Kind kind_;
  Range range_;
};

inline constexpr Index new_axis{Index::Kind::new_axis};  ///< Python's `None`: a new dimension of size 1.
inline constexpr Index ellipsis{Index::Kind::ellipsis};  ///< Python's `...`: all dimensions not otherwise named.

}  // namespace wick
