#include "src/fusion/coordinates.h"

#include <algorithm>

namespace wick::detail::fusion {
namespace {

/// The dimension of the box that takes the longest steps along `dim`, or -1 if none moves along it.
int longest_stepper(const Coordinates& at, int dim) {
  int longest = -1;
  for (int d = 0; d < at.steps.size(); ++d) {
    if (at.steps[d] != 0 && at.dims[d] == dim && (longest < 0 || at.steps[d] > at.steps[longest])) longest = d;
  }
  return longest;
}

/// The largest coordinate along `dim`, if the box's dimension `still` stays at its start.
int64_t farthest(const Coordinates& at, const Shape& box_size, int dim, int still = -1) {
  int64_t last = at.origin[dim];
  for (int d = 0; d < at.steps.size(); ++d) {
    if (at.dims[d] == dim && d != still) last += at.steps[d] * (box_size[d] - 1);
  }
  return last;
}

/// How many of the positions 0 to `count - 1` leave `from + position * step` below `bound`.
int64_t positions_below(int64_t bound, int64_t from, int64_t step, int64_t count) {
  return bound <= from ? 0 : std::min(count, (bound - from + step - 1) / step);
}

}  // namespace

Shape coordinates_at(int64_t offset, const Shape& shape, const Shape& dense_strides) {
  Shape coordinates = shape;
  for (int dim = 0; dim < shape.size(); ++dim) {
    coordinates[dim] = offset == 0 || shape[dim] == 1 ? 0 : offset / dense_strides[dim] % shape[dim];
  }
  return coordinates;
}

std::optional<Coordinates> Coordinates::of(const Walk& walk, const Shape& box_size, const Shape& shape,
                                           const Shape& dense_strides, Split& split) {
  Coordinates at{coordinates_at(walk.offset, shape, dense_strides), zero_per_dim(box_size), zero_per_dim(box_size)};
  for (int d = 0; d < box_size.size(); ++d) {
    const int64_t stride = walk.strides[d];
    if (stride == 0) continue;
    int dim = 0;
    while (dim < shape.size() && (stride < dense_strides[dim] || stride >= dense_strides[dim] * shape[dim])) ++dim;
    if (dim == shape.size() || stride % dense_strides[dim] != 0) return std::nullopt;
    at.dims[d] = dim;
    at.steps[d] = stride / dense_strides[dim];
  }
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (farthest(at, box_size, dim) < shape[dim]) continue;
    const int d = longest_stepper(at, dim);
    const int64_t fitting = shape[dim] / at.steps[d];
    if (shape[dim] % at.steps[d] == 0 && fitting > 1 && fitting < box_size[d]) split = {d, fitting};
    return std::nullopt;
  }
  return at;
}

Walk Coordinates::in(int64_t offset, const Shape& strides, int16_t box) const {
  Walk walk{offset, steps, box};
  for (int dim = 0; dim < origin.size(); ++dim) walk.offset += origin[dim] * strides[dim];
  for (int d = 0; d < steps.size(); ++d) {
    if (steps[d] != 0) walk.strides[d] *= strides[static_cast<int>(dims[d])];
  }
  return walk;
}

Coordinates::Overlap Coordinates::restrict_to(const Shape& start, const Shape& shape, Program::Box& box) {
  for (int dim = 0; dim < origin.size(); ++dim) {
    const int64_t begin = start[dim], end = begin + shape[dim];
    const int d = longest_stepper(*this, dim);
    if (d < 0) {
      if (origin[dim] < begin || origin[dim] >= end) return Overlap::none;
    } else {
      // At each position along `d`, the other dimensions must lie wholly inside the part or wholly outside it.
      const int64_t low = origin[dim], high = farthest(*this, box.size, dim, d);
      const auto below = [&](int64_t bound, int64_t from) {
        return positions_below(bound, from, steps[d], box.size[d]);
      };
      const int64_t first = below(begin, high), stop = below(end, low);
      if (first >= stop) return Overlap::none;
      if (first != below(begin, low) || stop != below(end, high)) return Overlap::ragged;
      origin[dim] += first * steps[d];
      box.start[d] += first;
      box.size[d] = stop - first;
      if (box.size[d] == 1) steps[d] = 0;
    }
    origin[dim] -= begin;
  }
  return Overlap::box;
}

}  // namespace wick::detail::fusion
