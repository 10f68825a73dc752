#pragma once

// The lookups and arguments of the kernels that sample images, suppress boxes and align sequences.

#include "kernels/alignment.h"
#include "kernels/cuda/arguments.h"
#include "kernels/sampling.h"
#include "kernels/suppression.h"

namespace wick::kernels {

struct SamplingArguments {
  SamplingTask task;
  uint64_t jobs;
  uint64_t run_length;  ///< The jobs that one thread takes.
  Divisor<uint64_t> inner, rows, columns;
};

/// Boxes are settled in bands of this many, which is the most threads that a block can have.
inline constexpr int suppression_band = 1024;
inline constexpr int suppression_words = suppression_band / warp_size;

struct SuppressionArguments {
  SuppressionTask task;
  /// [suppression_words, count]. Bit b of word w says that the box clashes with box `32 * w + b` of its own band, and
  /// that this is an earlier one.
  uint32_t* clashes;
  int64_t first;  ///< The first box of the band that is being settled.
};

struct AlignmentArguments {
  AlignmentTask task;
  void* rows;  ///< Two rows of states for each block. Null if they are in its dynamic shared memory.
};

inline constexpr int alignment_threads = 1024;  ///< The most in a block.

struct SamplingKernels {
  const Kernel& (*sample)(const SamplingTask&, DType);  ///< `SamplingArguments`

  // These take `SuppressionArguments`.
  const Kernel& (*find_clashes)(DType);
  const Kernel& (*settle_band)();
  const Kernel& (*drop_later)(DType);

  const Kernel& (*align)(DType);  ///< `AlignmentArguments`
};

}  // namespace wick::kernels
