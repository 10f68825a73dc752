#pragma once

// A pending value can hoard memory: `big[0] + 1` keeps all of `big` alive after its last tensor has gone. A destructor
// never evaluates, so such values are looked for, or *swept* for, when more memory is taken.

#include <cstddef>

#include "src/core/function_ref.h"

namespace wick::detail::fusion {

class PendingList;

/// Calls `take`, which gets `bytes` for a tensor. Now and then it sweeps first. If memory runs out, it sweeps the lists
/// of all threads, and calls `take` again.
void take_memory(size_t bytes, FunctionRef<void()> take);

/// Evaluates all hoarding values in `own`, which may be null, and in the lists that no other thread is using. Returns
/// whether there were any.
bool sweep_all(PendingList* own);
/// Counts an allocation, and sweeps when they add up.
void sweep_now_and_then(PendingList& list, size_t bytes);

}  // namespace wick::detail::fusion
