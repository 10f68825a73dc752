// Finds the pending values that keep more memory alive than their results would take.

#include "src/fusion/sweep.h"

#include <algorithm>

#include "src/core/override.h"
#include "src/fusion/evaluation.h"

namespace wick::detail::fusion {
namespace {

constexpr size_t bytes_between_sweeps = size_t{1} << 20;
/// A gradient often waits for a product or two before the rest of its formula comes. It is given that long.
constexpr int usual_patience = 4;

constinit thread_local bool is_sweeping = false;

/// The bytes that live only for the sake of `expression`. What several expressions read is shared out among them.
double bytes_kept_by(const Expression& expression) {
  double bytes = expression.home && !expression.is_held() ? static_cast<double>(expression.home->bytes()) : 0;
  for (const Term& term : expression.operands()) {
    const Storage* storage = term.array.storage;
    if (storage == nullptr || storage->owners() > 0) continue;
    const Expression* source = expression_of(term);
    bytes += (source != nullptr ? source->kept_bytes : static_cast<double>(storage->bytes())) / storage->readers();
  }
  return bytes;
}

bool hoards(const Expression& expression) {
  const size_t needed = expression.home ? 0 : expression.storage().bytes();
  return expression.is_held() && expression.kept_bytes > static_cast<double>(needed);
}

/// Whether it is a tiny result that nothing builds on, such as a total. Evaluating that early costs no fusion.
bool is_finished(const Expression& expression) {
  constexpr double far_more = 64;
  return expression.storage().readers() == 0 && !expression.follows_product &&
         expression.kept_bytes >= far_more * static_cast<double>(expression.storage().bytes());
}

bool reads(const Expression& reader, const Expression& source) {
  return std::ranges::any_of(reader.operands(), [&](const Term& term) { return expression_of(term) == &source; });
}

/// The end of the formula that `expression` is a part of so far. Its kernel can store `expression` on the way.
Expression& end_of_formula(Expression& expression) {
  Expression* end = &expression;
  for (Expression* each = end->newer; each != nullptr; each = each->newer) {
    if (each->kind != Kind::product && reads(*each, *end)) end = each;
  }
  return *end;
}

Expression* find_hoarder(PendingList& list, int patience, bool counts) {
  Expression* found = nullptr;
  for (Expression* each = list.oldest(); each != nullptr; each = each->newer) {
    each->kept_bytes = bytes_kept_by(*each);
    if (!hoards(*each)) continue;
    each->sweeps_in_excess += counts ? 1 : 0;
    if (each->sweeps_in_excess > patience || is_finished(*each)) found = each;
  }
  return found;
}

/// Evaluates the values that have now been found hoarding more than `patience` times. Returns whether there were any.
bool sweep(PendingList& list, int patience) {
  if (is_sweeping) return false;
  const Override sweeping(is_sweeping, true);
  const std::lock_guard lock(list.mutex);
  bool has_evaluated = false;
  try {
    while (Expression* hoarder = find_hoarder(list, patience, /*counts=*/!has_evaluated)) {
      evaluate(list, end_of_formula(*hoarder));
      has_evaluated = true;
    }
  } catch (const Error&) {
    // Nobody has asked for the value yet. Whoever does will get this error, if it is still so then.
  }
  return has_evaluated;
}

}  // namespace

Expression& first_held_above(Expression& expression) {
  Expression* found = &expression;
  for (Expression* each = found->newer; each != nullptr && !found->is_held(); each = each->newer) {
    if (reads(*each, *found)) found = each;
  }
  return *found;
}

bool sweep_all(PendingList* own) {
  bool has_evaluated = own != nullptr && sweep(*own, /*patience=*/0);
  PendingList::for_each([&](PendingList& list) {
    // This thread may have the lock of `own`, so it must not wait for another.
    const std::unique_lock lock(list.mutex, std::try_to_lock);
    if (lock && &list != own) has_evaluated |= sweep(list, /*patience=*/0);
    return true;
  });
  return has_evaluated;
}

void take_memory(size_t bytes, FunctionRef<void()> take) {
  if (thread_modes.is_evaluating) return take();
  PendingList* own = PendingList::own_if_any();
  if (own != nullptr) sweep_now_and_then(*own, bytes);
  try {
    return take();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::out_of_memory || !sweep_all(own)) throw;
  }
  take();
}

void sweep_now_and_then(PendingList& list, size_t bytes) {
  const size_t total = list.bytes_since_sweep.load(std::memory_order_relaxed) + bytes;
  list.bytes_since_sweep.store(total < bytes_between_sweeps ? total : 0, std::memory_order_relaxed);
  if (total >= bytes_between_sweeps) sweep(list, usual_patience);
}

}  // namespace wick::detail::fusion
