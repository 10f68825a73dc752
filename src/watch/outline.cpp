#include "src/watch/outline.h"

#include <algorithm>
#include <cmath>

namespace wick::watch {

void Outline::Bucket::add(const Sample& sample) {
  if (std::isfinite(sample.value)) {
    if (!lowest || sample.value < lowest->value) lowest = sample;
    if (!highest || sample.value > highest->value) highest = sample;
  } else if (!not_finite) {
    not_finite = sample;
  }
}

void Outline::add(int64_t step, double value) {
  constexpr int64_t most_buckets = 1024;
  if (count_ == most_buckets * bucket_size_) {
    for (int64_t i = 0; i < most_buckets / 2; ++i) {
      const Bucket later = buckets_[2 * i + 1];
      buckets_[i] = buckets_[2 * i];
      for (const std::optional<Sample>& sample : {later.lowest, later.highest, later.not_finite}) {
        if (sample) buckets_[i].add(*sample);
      }
    }
    buckets_.resize(most_buckets / 2);
    bucket_size_ *= 2;
  }
  if (count_ % bucket_size_ == 0) buckets_.emplace_back();
  last_ = Sample{count_++, step, value};
  buckets_.back().add(*last_);
}

std::vector<plot::Svg::Point> Outline::points() const {
  std::vector<Sample> kept;
  for (const Bucket& bucket : buckets_) {
    for (const std::optional<Sample>& sample : {bucket.lowest, bucket.highest, bucket.not_finite}) {
      if (sample) kept.push_back(*sample);
    }
  }
  if (last_) kept.push_back(*last_);
  std::ranges::sort(kept, {}, &Sample::number);

  std::vector<plot::Svg::Point> points;
  for (size_t i = 0; i < kept.size(); ++i) {
    if (i > 0 && kept[i].number == kept[i - 1].number) continue;
    if (i > 0 && kept[i].step < kept[i - 1].step) points.push_back({NAN, NAN});
    points.push_back({static_cast<double>(kept[i].step), kept[i].value});
  }
  return points;
}

}  // namespace wick::watch
