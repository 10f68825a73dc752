#pragma once

// What a `ScalarLog` and a `ProgressBar` take in.

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <wick/detail/spoiled.h>
#include <wick/tensor.h>

#include "src/core/check.h"
#include "src/io/text.h"

namespace wick::watch {

/// One logged value.
struct Record {
  std::string name;
  int64_t step = 0;
  double value = 0;
  double time = 0;  ///< Seconds since 1970.
};

inline void check_one_value(std::string_view name, const Operand& value) {
  const Tensor* tensor = value.tensor();
  if (tensor == nullptr) return;
  WICK_CHECK(tensor->defined(), value, "the tensor for ", io::quoted_text(name),
             " is undefined; check defined() first");
  WICK_CHECK(tensor->numel() == 1, shape, "the tensor for ", io::quoted_text(name), " has shape ", tensor->shape(),
             ", but must have one element; reduce it first, as with mean()");
}

/// A value that has just been written goes to the host behind the work on its own stream. An older one would take the
/// stream for downloads, whose first use is a wait. So this sends a new copy.
inline Tensor start_download(const Tensor& value) { return value.detach().clone().to(cpu); }

/// Waits for the value. It is NaN if it was computed from bad input to a kernel, for which the CPU would give no value.
inline double downloaded_value(const Tensor& download) {
  const auto value = download.item<double>();
  return detail::is_spoiled(download) ? std::numeric_limits<double>::quiet_NaN() : value;
}

}  // namespace wick::watch
