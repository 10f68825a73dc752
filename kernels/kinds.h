#pragma once

// The enums and plain structs that tell a kernel family what to compute, such as which reduction. Both back ends pass
// them on to their kernels.

#include <cstdint>

namespace wick::kernels {

/// An elementwise op's position in `MapOps`; get one from `map_op<Add>`.
enum class MapOp : uint8_t {};

enum class ReduceOp : uint8_t { sum, mean, max, min, argmax, argmin, prod };

/// What a scan keeps as it goes along a line. The last two find the last position of the extreme so far.
enum class ScanOp : uint8_t { sum, product, log_sum_exp, argmax, argmin };

enum class ScatterOp : uint8_t { assign, add, multiply, max, min };

enum class Distribution : uint8_t {
  uniform,      ///< Floats in [0, 1).
  normal,       ///< Floats.
  bernoulli,    ///< Floats: `value` with `probability`, else 0.
  integer,      ///< int64 in [low, low + count).
  permutation,  ///< int64: each of 0 to `count - 1` once.
};

/// One random tensor. Element i is a pure function of these fields and i; see philox.h.
struct Draw {
  Distribution distribution;
  uint64_t seed;
  uint64_t serial;  ///< How many draws came before it since the seed was set.
  int64_t low = 0;
  uint64_t count = 0;
  double probability = 0;
  double value = 0;
};

enum class UpdateRule : uint8_t { sgd, adamw, rmsprop };

/// One optimizer step's settings. A momentum is `beta1`, and RMSprop's `alpha` is `beta2`.
struct UpdateSettings {
  UpdateRule rule;
  bool nesterov = false;
  bool decays_gradient = false;  ///< Adam's weight decay rather than AdamW's.
  double lr = 0;
  double weight_decay = 0;
  double beta1 = 0;
  double beta2 = 0;
  double eps = 0;
  int64_t step = 1;
  bool centered = false;
  bool sums_squares = false;  ///< Adagrad's sum of squares rather than RMSprop's running mean.
  double lr_decay = 0;
};

}  // namespace wick::kernels
