#pragma once

// Kernels that work on many tensors in one launch. The tensors' addresses are passed in the kernel's arguments, so a
// launch uploads nothing.

#include "kernels/cuda/arguments.h"

namespace wick::kernels {

// Big arguments make a launch slower, so a small model gets a kernel with few slots. The many fill Pascal's 4 KiB.
inline constexpr int few_update_slots = 16;
inline constexpr int many_update_slots = 60;

/// The arrays from this one on are moments. Those of a 16-bit parameter are float32.
inline constexpr int first_moment = 2;

struct UpdateArrays {
  void* data[5];     ///< The parameter, its gradient and its moments, or null.
  void* copy;        ///< Null, or for a float32 parameter its 16-bit copy.
  int64_t* skipped;  ///< Null, or how many of its steps do not count.
  uint32_t count;
  uint32_t first_block : 30;  ///< A block takes `block_size` vectors of one parameter.
  uint32_t copy_is_float16 : 1;
  uint32_t is_first_piece : 1;  ///< Of a parameter that is too long for one slot.
};
static_assert(sizeof(UpdateArrays) == 64, "the many slots must fit in a kernel's arguments");

template <class Rule, int Slots>
struct UpdateArguments {
  Rule rule;
  double lr, step;
  const float* found_inf;  ///< If not null, and not 0, the step is skipped.
  int32_t used;
  UpdateArrays slots[Slots];
};

struct ArrayList {
  static constexpr int capacity = 168;

  struct Slot {
    void* data;
    uint64_t count;
    uint32_t first_block;
    DType dtype;
  };

  uint32_t share;  ///< How many elements of one array a block takes: whole vectors of any dtype.
  int32_t used;
  Slot slots[capacity];
};

struct TotalNormArguments {
  void* out;
  /// A sum for each block of all launches. Only the last launch adds them up, so that the result does not depend on how
  /// the arrays are shared out among launches.
  double* partials;
  uint32_t* counter;
  uint32_t earlier_blocks;
  bool is_last;
  bool out_is_double;
  ArrayList arrays;
};

struct RescaleArguments {
  const void* number;
  double max_norm;
  float* found_inf;
  bool number_is_double;
  ArrayList arrays;
};

struct UpdateKernels {
  const Kernel& (*update)(UpdateRule, DType, int slots);  ///< `UpdateArguments` with that many slots
  const Kernel& (*total_norm)();                          ///< `TotalNormArguments`
  const Kernel& (*rescale)();                             ///< `RescaleArguments`
};

}  // namespace wick::kernels
