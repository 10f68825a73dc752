#include "src/fusion/pending_list.h"

#include <algorithm>

namespace wick::detail::fusion {
namespace {

constinit std::atomic<PendingList*> first_list{nullptr};

int reads_of(const Expression& expression, const Storage& storage) {
  const auto is_read = [&](const Term& term) { return term.array.storage == &storage; };
  return static_cast<int>(std::ranges::count_if(expression.operands(), is_read));
}

}  // namespace

PendingList& PendingList::own() {
  if (own_ != nullptr) return *own_;
  for_each([](PendingList& list) {
    if (!list.has_thread_.exchange(true)) own_ = &list;
    return own_ == nullptr;
  });
  if (own_ == nullptr) {
    own_ = new PendingList;
    own_->next_list_ = first_list.load();
    while (!first_list.compare_exchange_weak(own_->next_list_, own_)) {
    }
  }
  // Destructors that run after this one may go on using the list, since its lock makes sharing it safe.
  struct Lease {
    ~Lease() { own_->has_thread_ = false; }
  };
  thread_local const Lease lease;
  return *own_;
}

void PendingList::for_each(FunctionRef<bool(PendingList&)> visit) {
  for (PendingList* list = first_list.load(); list != nullptr && visit(*list); list = list->next_list_) {
  }
}

void PendingList::add(std::unique_ptr<Expression> expression) noexcept {
  Expression& added = *expression.release();
  for (const Term& term : added.operands()) {
    if (term.array.storage != nullptr) term.array.storage->retain_as_reader();
  }
  added.older = newest_;
  (newest_ != nullptr ? newest_->newer : oldest_) = &added;
  newest_ = &added;
  ++size_;
  added.storage().pending().expression = &added;
  added.storage().pending().list.store(this, std::memory_order_release);
}

void PendingList::remove(std::span<Expression* const> expressions) noexcept {
  for (Expression* expression : expressions) {
    (expression->older != nullptr ? expression->older->newer : oldest_) = expression->newer;
    (expression->newer != nullptr ? expression->newer->older : newest_) = expression->older;
    --size_;
    Storage::Pending& pending = expression->storage().pending();
    pending.expression = nullptr;
    pending.list.store(nullptr, std::memory_order_release);  // From here on, another thread may free the storage.
  }
  for (const Expression* expression : expressions) {
    for (const Term& term : expression->operands()) {
      if (term.array.storage != nullptr && term.array.storage->release_as_reader()) delete term.array.storage;
    }
    delete expression;
  }
}

void PendingList::move(Expression& expression, Storage& to) noexcept {
  expression.result.storage = &to;
  to.pending().expression = &expression;
  to.pending().list.store(this, std::memory_order_release);
}

Expression& PendingList::put_below(Expression& write, std::unique_ptr<Expression> value) noexcept {
  Expression& added = *value.release();
  std::ranges::copy(write.operands(), added.terms);
  added.arity = std::exchange(write.arity, 1);
  write.kind = Kind::copy;
  write.terms[0] = {added.result};
  added.storage().retain_as_reader();
  added.older = std::exchange(write.older, &added);
  added.newer = &write;
  (added.older != nullptr ? added.older->newer : oldest_) = &added;
  ++size_;
  move(added, added.storage());
  return added;
}

Expression* PendingList::find_request(uint64_t request) const {
  Expression* found = newest_;
  while (found != nullptr && found->request != request) found = found->older;
  return found;
}

Expression* PendingList::find_reader(const Storage& storage, FunctionRef<bool(const Expression&)> is_skipped) const {
  Expression* reader = newest_;
  while (reader != nullptr && (reads_of(*reader, storage) == 0 || is_skipped(*reader))) reader = reader->older;
  return reader;
}

int PendingList::count_readers(const Storage& storage) const {
  int count = 0;
  for (const Expression* each = newest_; each != nullptr && count < storage.readers(); each = each->older) {
    count += reads_of(*each, storage);
  }
  return count;
}

void PendingList::redirect_readers(Storage& from, Storage& to) noexcept {
  for (Expression* each = newest_; each != nullptr && from.readers() != 0; each = each->older) {
    for (Term& term : each->operands()) {
      if (term.array.storage != &from) continue;
      term.array.storage = &to;
      to.retain_as_reader();
      from.release_as_reader();
    }
  }
}

}  // namespace wick::detail::fusion
