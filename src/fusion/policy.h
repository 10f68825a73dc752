#pragma once

// Decides which values a kernel stores beside its root. It only reads the graph.
//
// A value that nothing else needs is never stored. One that a tensor or another expression still needs is stored if
// computing it again would cost more than that. Otherwise it stays pending, so that, say, a backward pass computes a
// sigmoid again rather than keeping it in memory.

#include <vector>

#include "src/fusion/lowering.h"
#include "src/fusion/pending_list.h"

namespace wick::detail::fusion {

struct Stores {
  std::pmr::vector<Lowering::Visit> visits;    ///< The root is among them.
  std::pmr::vector<Expression*> left_pending;  ///< Values that the kernel computes and that are still needed after it.
  /// If not null: a value that reads elements which the kernel would overwrite, and so must be evaluated first.
  Expression* obstacle = nullptr;
};

/// First adds to `lowering` the newest values that are worth computing in the same kernel. With `is_frugal`, it stores
/// nothing that takes new memory but the root.
Stores choose_stores(PendingList& list, Lowering& lowering, bool is_frugal);

}  // namespace wick::detail::fusion
