// The ways in: each takes the right list's lock, and hands the work to evaluation.h.

#include "src/fusion/pending.h"

#include <algorithm>

#include "src/fusion/evaluation.h"
#include "src/fusion/sweep.h"

namespace wick::detail::fusion {
namespace {

/// Calls `use(list, expression)` under the lock, unless another thread evaluates the storage first.
template <class Use>
void with_expression(Storage& storage, const Use& use) {
  PendingList* list = storage.pending().list.load(std::memory_order_acquire);
  if (list == nullptr) return;
  const std::lock_guard lock(list->mutex);
  if (storage.pending().list.load(std::memory_order_acquire) == list) use(*list, *storage.pending().expression);
}

/// Evaluates the expressions that `is_wanted` picks. The newest go first, since they take the older ones in. But a
/// loss goes before its gradient, which the loss's kernel can store on the way.
template <class Predicate>
void evaluate_together(PendingList& list, const Predicate& is_wanted) {
  struct Wishes {
    PendingList& list;
    ~Wishes() {
      for (Expression* each = list.oldest(); each != nullptr; each = each->newer) each->is_wanted = false;
    }
  };
  const auto is_last_reduction = [](const Expression& expression) {
    return expression.kind == Kind::reduce && expression.storage().readers() == 0;
  };
  const std::lock_guard lock(list.mutex);
  const Wishes wishes{list};
  for (Expression* each = list.oldest(); each != nullptr; each = each->newer) each->is_wanted = is_wanted(*each);
  while (true) {
    Expression* next = nullptr;
    for (Expression* each = list.oldest(); each != nullptr; each = each->newer) {
      if (each->is_wanted && (next == nullptr || !is_last_reduction(*next) || is_last_reduction(*each))) next = each;
    }
    if (next == nullptr) return;
    evaluate(list, *next);
  }
}

}  // namespace

void evaluate(Storage& storage) {
  with_expression(storage, [](PendingList& list, Expression& expression) { evaluate(list, expression); });
}

void evaluate(std::span<Storage* const> storages) {
  const auto is_given = [&](const Expression& expression) {
    return std::ranges::find(storages, &expression.storage()) != storages.end();
  };
  if (PendingList* list = PendingList::own_if_any(); list != nullptr && storages.size() > 1) {
    evaluate_together(*list, is_given);
  }
  for (Storage* storage : storages) evaluate(*storage);
}

void evaluate_all() {
  PendingList* list = PendingList::own_if_any();
  if (list == nullptr || thread_modes.is_evaluating) return;
  evaluate_together(*list, [](const Expression& expression) { return expression.is_held(); });
}

void evaluate_all_on_cpu() {
  PendingList::for_each([](PendingList& list) {
    evaluate_together(list, [](const Expression& each) { return each.is_held() && each.storage().device().is_cpu(); });
    return true;
  });
}

void evaluate_readers(Storage& storage) {
  const auto empty_of_readers = [&](PendingList& list) {
    const std::lock_guard lock(list.mutex);
    while (Expression* reader = list.find_reader(storage, [](const Expression&) { return false; })) {
      evaluate(list, first_held_above(*reader));
      if (storage.readers() == 0) break;
    }
    return storage.readers() != 0;
  };
  PendingList* own = PendingList::own_if_any();
  if (own == nullptr || empty_of_readers(*own)) PendingList::for_each(empty_of_readers);
}

Ref<Storage> source_of_copy(Storage& storage, Array& source) {
  Ref<Storage> owner;
  with_expression(storage, [&](PendingList&, const Expression& copy) {
    const Array& from = copy.terms[0].array;
    if (copy.kind != Kind::copy || copy.home || !is_contiguous(copy.result.shape, copy.result.strides) ||
        from.storage->pending().is_overwritten) {
      return;
    }
    source = from;
    owner = Ref<Storage>::share(*from.storage);
  });
  return owner;
}

void visit_sources(const Array& array, FunctionRef<bool(const Array&)> visit) {
  bool is_visited = false;
  with_expression(*array.storage, [&](PendingList& list, Expression& root) {
    is_visited = true;
    std::vector<const Expression*> unvisited;
    if (visit(array)) unvisited.push_back(&root);
    for (const uint64_t mark = list.new_mark(); !unvisited.empty();) {
      const Expression& expression = *unvisited.back();
      unvisited.pop_back();
      for (const Term& term : expression.operands()) {
        Expression* source = expression_of(term);
        if (term.array.storage == nullptr || !visit(term.array) || source == nullptr) continue;
        if (std::exchange(source->mark, mark) != mark) unvisited.push_back(source);
      }
    }
  });
  if (!is_visited) visit(array);
}

Ref<Storage> allocate(Device device, size_t bytes, Purpose purpose) {
  Ref<Storage> storage;
  take_memory(bytes, [&] { storage = backend(device).allocate(device, bytes, purpose); });
  return storage;
}

void release_hoarded_memory() {
  if (!thread_modes.is_evaluating) sweep_all(PendingList::own_if_any());
}

void drop_expression(Storage& storage) noexcept {
  with_expression(storage, [](PendingList& list, Expression& expression) {
    Expression* const dropped[] = {&expression};
    list.remove(dropped);
  });
}

}  // namespace wick::detail::fusion
