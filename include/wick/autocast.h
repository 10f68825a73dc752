#pragma once

// Mixed precision. docs/mixed-precision.md lists which op runs in which dtype. Nothing here waits for the GPU.

#include <optional>

#include <wick/dtype.h>

namespace WICK_API wick {

/// While one lives, this thread's products, convolutions, attention and recurrent layers take their floating-point
/// operands as `dtype`, and ops that need the range, such as losses and sums, take theirs as float32. That holds on
/// every device. Float64, in-place ops, `backward()` and optimizers are left alone.
///
/// A parameter stays float32, and gets a float32 gradient. Its 16-bit copy is made once and kept for as long as the
/// parameter's memory lives; the built-in optimizers update both, and any other write is noticed at the next use.
class Autocast {
 public:
  /// `bfloat16`, `float16`, or `std::nullopt` to turn it off inside another guard.
  explicit Autocast(std::optional<DType> dtype);
  ~Autocast();
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;

 private:
  std::optional<DType> outer_dtype_;
  const char* outer_call_;
};

/// The dtype of this thread's innermost guard; empty outside any.
std::optional<DType> get_autocast_dtype();

}  // namespace wick
