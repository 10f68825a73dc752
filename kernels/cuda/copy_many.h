#pragma once

// One launch for all that goes into a captured graph, or comes out of it.

#include <cstddef>
#include <cstdint>

namespace wick::kernels {

struct ByteCopy {
  std::byte* to;
  const std::byte* from;
  uint64_t bytes;
};

struct CopyManyArguments {
  static constexpr size_t max_copies = 16;
  static constexpr size_t max_words = 64;

  ByteCopy copies[max_copies];
  uint64_t* words_to;
  uint32_t word_count;
  uint64_t words[max_words];
};

}  // namespace wick::kernels
