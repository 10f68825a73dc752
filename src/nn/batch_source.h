#pragma once

#include <memory>
#include <span>
#include <vector>

#include <wick/data.h>

namespace wick::detail {

/// Turns sample indices into a batch. Several threads may use one at once.
class BatchSource {
 public:
  virtual ~BatchSource() = default;
  virtual int64_t samples() const = 0;
  /// One new tensor per field, on `device`. `indices` is not empty.
  virtual std::vector<Tensor> gather(std::span<const int64_t> indices, Device device) const = 0;
};

std::shared_ptr<const BatchSource> rows_of(std::span<const Tensor> tensors);
std::shared_ptr<const BatchSource> samples_of(int64_t samples, size_t fields, SampleReader read);

}  // namespace wick::detail
