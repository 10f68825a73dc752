#pragma once

// One thread's pending expressions, oldest first. An expression comes after its operands.

#include <mutex>

#include "src/core/function_ref.h"
#include "src/fusion/expression.h"

namespace wick::detail::fusion {

/// Lists are never destroyed, since tensors outlive threads. A new thread takes over the list of one that has ended.
class PendingList {
 public:
  /// This thread's.
  static PendingList& own();
  /// Null if this thread has never deferred an op.
  static PendingList* own_if_any() { return own_; }
  /// Stops once `visit` returns false.
  static void for_each(FunctionRef<bool(PendingList&)> visit);

  /// It is recursive, because dropping an expression may drop its operands' too. All else here needs it.
  std::recursive_mutex mutex;

  Expression* oldest() const { return oldest_; }
  Expression* newest() const { return newest_; }
  int size() const { return size_; }

  /// Makes the expression that of its storage, and a reader of its operands.
  void add(std::unique_ptr<Expression> expression) noexcept;
  /// Leaves the storages of `expressions` not pending, and destroys the expressions.
  void remove(std::span<Expression* const> expressions) noexcept;
  /// Hands the expression to another storage, which is not pending.
  void move(Expression& expression, Storage& to) noexcept;

  /// Gives the operands of `write` to `value`, and turns `write` into a copy of that. Returns `value`.
  Expression& put_below(Expression& write, std::unique_ptr<Expression> value) noexcept;

  /// The expression with that `request`; null once it has been evaluated or dropped.
  Expression* find_request(uint64_t request) const;
  /// The newest that reads `storage` and that `is_skipped` does not pick; null if there is none.
  Expression* find_reader(const Storage& storage, FunctionRef<bool(const Expression&)> is_skipped) const;
  /// How many of the storage's readers are in this list.
  int count_readers(const Storage& storage) const;
  /// Makes all readers of `from`, which are in this list, read `to` instead. The caller owns `from`.
  void redirect_readers(Storage& from, Storage& to) noexcept;

  /// A number that no `Expression::mark` has yet.
  uint64_t new_mark() { return ++marks_; }

  /// The bytes that have been allocated since the list was last searched for hoarded memory.
  std::atomic<size_t> bytes_since_sweep{0};

 private:
  static inline constinit thread_local PendingList* own_ = nullptr;

  Expression *oldest_ = nullptr, *newest_ = nullptr;
  int size_ = 0;
  uint64_t marks_ = 0;
  PendingList* next_list_ = nullptr;
  std::atomic<bool> has_thread_{true};
};

}  // namespace wick::detail::fusion
