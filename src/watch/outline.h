#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "src/watch/svg.h"

namespace wick::watch {

/// What a plot needs of a curve of any length, in bounded memory.
///
/// Consecutive values share a bucket, which keeps the lowest, the highest and the first that is not finite. So a spike
/// or a NaN always shows. When there are too many buckets, neighbours are merged. A bucket is then narrower than a
/// pixel.
class Outline {
 public:
  void add(int64_t step, double value);
  /// In the order of their arrival. Where the steps go back, as in a run that was resumed, a point of NaN leaves a gap.
  std::vector<plot::Svg::Point> points() const;

 private:
  struct Sample {
    int64_t number;  ///< How many came before it.
    int64_t step;
    double value;
  };

  struct Bucket {
    void add(const Sample& sample);

    std::optional<Sample> lowest, highest, not_finite;
  };

  std::vector<Bucket> buckets_;
  int64_t bucket_size_ = 1;
  int64_t count_ = 0;
  std::optional<Sample> last_;
};

}  // namespace wick::watch
