#pragma once

// What tools/gdb/wick_gdb.py needs from a library that was built with no debug information. The script finds
// `debugger_interface` by its name, and reads it as a row of 64-bit words.

#include <cstddef>

#include <wick/tensor.h>

namespace WICK_API wick {
namespace detail {

struct DebuggerInterface {
  /// Where a member lies in its `TensorImpl` or `Storage`.
  struct Offset {
    const char* name;
    size_t bytes;
  };

  /// Returns what `to_string` does, or why it cannot. The text is good until the next call.
  const char* (*text_of)(TensorImpl* tensor) noexcept;
  const Offset* offsets;  ///< The last one has a null name.

  static const Offset all_offsets[];
};

extern const DebuggerInterface debugger_interface;

}  // namespace detail
}  // namespace wick
