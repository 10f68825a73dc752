#pragma once

// Non-maximum suppression: which box drops which.

#include "kernels/element.h"

namespace wick::kernels {

/// The boxes are in the order of falling scores.
struct SuppressionTask {
  uint8_t* kept;           ///< One for each box. They start as 1, and those of dropped boxes become 0.
  const void* boxes;       ///< Contiguous [count, 4], float32 or float64.
  const int64_t* classes;  ///< Null if all boxes have the same class.
  int64_t count;
  double threshold;  ///< At least 0.
};

template <class T>
struct ScoredBox {
  WICK_HD static ScoredBox at(const SuppressionTask& task, int64_t index) {
    const T* sides = static_cast<const T*>(task.boxes) + 4 * index;
    return {sides[0], sides[1], sides[2], sides[3], task.classes != nullptr ? task.classes[index] : 0};
  }

  /// Whether one of the two drops the other. A box with a NaN neither drops nor is dropped.
  WICK_HD bool clashes_with(const ScoredBox& other, T threshold) const {
    const T width = (right < other.right ? right : other.right) - (left > other.left ? left : other.left);
    const T height = (bottom < other.bottom ? bottom : other.bottom) - (top > other.top ? top : other.top);
    if (!(width > 0 && height > 0) || label != other.label) return false;
    const T shared = area_of(width, height);
    return shared / (area() + other.area() - shared) > threshold;
  }

  T left, top, right, bottom;
  int64_t label;

 private:
  WICK_HD T area() const { return area_of(right - left, bottom - top); }

  /// A GPU must not fuse this with the sum that follows, or it could keep other boxes than the CPU.
  WICK_HD static T area_of(T width, T height) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == 4) return __fmul_rn(width, height);
    if constexpr (sizeof(T) == 8) return __dmul_rn(width, height);
#endif
    return width * height;
  }
};

}  // namespace wick::kernels
