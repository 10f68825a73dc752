#pragma once

// Limits on the sizes that a file may declare. Each is checked before any memory is allocated for it, and docs/files.md
// lists them.

#include <cstddef>
#include <cstdint>

namespace wick::io {

inline constexpr uint64_t max_json_bytes = 100'000'000;  ///< The safetensors format's own limit.
inline constexpr uint64_t max_npy_header_bytes = 1 << 20;
inline constexpr size_t max_json_depth = 64;
inline constexpr size_t max_tensors = 1'000'000;

inline constexpr uint64_t max_gguf_header_bytes = 100'000'000;
inline constexpr uint64_t max_gguf_values = 10'000'000;  ///< A large vocabulary with its merges has about a million.
inline constexpr size_t max_gguf_depth = 8;

/// A compressed file may unpack to whichever of these is more. A small one cannot then fill the memory, while a mask of
/// zeros, which shrinks a thousandfold, still loads.
inline constexpr uint64_t max_expansion = 200;
inline constexpr uint64_t max_bytes_at_any_expansion = uint64_t{2} << 30;

/// A PyTorch file's pickle describes the tensors, but does not hold their elements.
inline constexpr uint64_t max_pickle_bytes = 1 << 30;
inline constexpr uint64_t max_pickle_instructions = 10'000'000;
inline constexpr size_t max_pickle_depth = 200;
/// Naming its tensors may take this many steps, and one more for each of its bytes. A step is an item of a container or
/// a byte of a name.
inline constexpr uint64_t min_pickle_steps = 4'000'000, pickle_steps_per_instruction = 16;
/// Its tensors may add up to this, or to `max_expansion` times its size.
inline constexpr uint64_t max_view_bytes_at_any_expansion = 256 << 20;

}  // namespace wick::io
