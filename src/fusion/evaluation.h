#pragma once

// Computes pending values. Unless it says otherwise, a function here needs the list's lock, and may evaluate and so
// destroy any expression in that list.

#include "src/fusion/pending_list.h"

namespace wick::detail::fusion {

/// Runs as many kernels as it takes to compute `root`, which it destroys.
void evaluate(PendingList& list, Expression& root);

/// `expression` if a tensor holds it. Otherwise the nearest held one that reads it, whose kernel would take it in.
Expression& first_held_above(Expression& expression);

// A pending value can hoard memory: `big[0] + 1` keeps all of `big` alive after its last tensor has gone. A destructor
// never evaluates, so such values are looked for when more memory is taken. These two take the lock themselves.

/// Evaluates the values that have now been found hoarding more than `patience` times. Returns whether there were any.
bool sweep(PendingList& list, int patience);
/// Counts an allocation, and sweeps when they add up.
void sweep_now_and_then(PendingList& list, size_t bytes);

}  // namespace wick::detail::fusion
