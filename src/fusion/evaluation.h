#pragma once

// Computes pending values. Unless it says otherwise, a function here needs the list's lock, and may evaluate and so
// destroy any expression in that list.

#include "src/fusion/pending_list.h"

namespace wick::detail::fusion {

/// Runs as many kernels as it takes to compute `root`, which it destroys.
void evaluate(PendingList& list, Expression& root);

/// `expression` if a tensor holds it. Otherwise the nearest held one that reads it, whose kernel would take it in.
Expression& first_held_above(Expression& expression);

}  // namespace wick::detail::fusion
