#include "src/fusion/policy.h"

#include <algorithm>
#include <bit>
#include <span>

namespace wick::detail::fusion {
namespace {

using Coverage = Lowering::Coverage;
using Visit = Lowering::Visit;

/// How many of the newest expressions are looked at as siblings.
constexpr int sibling_window = 48;

/// An expression that the kernel computes, however many visits it has.
struct Value {
  Expression* expression;
  const Visit* storable = nullptr;  ///< A visit from which it can be stored, if it has one.
  int inner_readers = 0;
  uint64_t sources = 0;  ///< The storages that computing it again would read, as bits.
  bool is_stored = false;
  bool survives = false;

  bool is_needed() const { return expression->is_held() || expression->storage().readers() > inner_readers; }
};

class Chooser {
 public:
  Chooser(const Lowering& lowering, bool is_frugal) : lowering_(lowering), is_frugal_(is_frugal) {
    values_.reserve(lowering.visits().size());
    for (const Visit& visit : lowering.visits()) {
      Value* value = find(visit.expression);
      if (value == nullptr) value = &values_.emplace_back(Value{visit.expression});
      if (value->storable == nullptr && can_store(visit)) value->storable = &visit;
    }
    for (const Value& value : values_) {
      for (const Term& term : value.expression->operands()) {
        if (Value* source = find(expression_of(term))) ++source->inner_readers;
      }
    }
    for (const Value& value : values_) {
      if (value.expression->home && value.storable != nullptr && (is_root(value) || value.is_needed())) {
        overwritten_ |= bit_of(*value.expression->home);
      }
    }
    for (Value& value : values_) decide(value);
  }

  /// Whether the newest value, which is a sibling, is worth storing.
  bool stores_last() const { return values_.back().is_stored; }

  Stores finish(const PendingList& list) {
    Stores stores{std::pmr::vector<Visit>(lowering_.memory()), std::pmr::vector<Expression*>(lowering_.memory())};
    // An operand may come after its reader here, if an earlier visit of that reader did not reach it.
    for (Value& value : values_) {
      if (value.is_needed()) keep_alive(value);
    }
    for (const Value& value : values_) {
      if (value.survives) stores.left_pending.push_back(value.expression);
      if (!value.is_stored) continue;
      stores.visits.push_back(*value.storable);
      const Storage* home = value.expression->home.get();
      if (home != nullptr && stores.obstacle == nullptr) stores.obstacle = surviving_reader(list, *home);
    }
    return stores;
  }

 private:
  bool is_root(const Value& value) const { return value.expression == lowering_.root_visit().expression; }

  Value* find(const Expression* expression) {
    const auto found = std::ranges::find(values_, expression, &Value::expression);
    return found != values_.end() ? &*found : nullptr;
  }

  bool can_store(const Visit& visit) const {
    const Coverage coverage = lowering_.coverage(visit);
    if (&visit == &lowering_.root_visit()) return true;
    if (!visit.expression->home) return coverage != Coverage::partial;
    return coverage == Coverage::each_once && !lowering_.would_race(visit);
  }

  uint64_t bit_of(const Storage& storage) {
    const auto position = std::ranges::find(storages_, &storage) - storages_.begin();
    if (position == std::ssize(storages_)) storages_.push_back(&storage);
    return position < 64 ? uint64_t{1} << position : 0;
  }

  /// Whether a value that is still needed had better be computed again then.
  bool stays_pending(const Value& value) const {
    const Expression& expression = *value.expression;
    if (expression.is_wanted || expression.home || (value.sources & overwritten_) != 0) return false;
    if (lowering_.has_reduction(*value.storable) && lowering_.coverage(*value.storable) == Coverage::once_per_row) {
      return false;
    }
    const auto own = static_cast<double>(expression.storage().bytes());
    const auto as_floats = static_cast<double>(product(expression.result.shape) * sizeof(float));
    double read = 0, kept_alive = 0;
    for (uint64_t rest = value.sources; rest != 0; rest &= rest - 1) {
      const Storage& source = *storages_[std::countr_zero(rest)];
      read += std::min(static_cast<double>(source.bytes()), std::max(own, as_floats));
      if (source.owners() == 0) kept_alive += static_cast<double>(source.bytes());
    }
    // Storing costs one write and one read. The small excess allowed here is for operands that are broadcast.
    constexpr double one_array = 1.25, two_arrays = 2.25;
    if (kept_alive > own) return false;
    if (read <= one_array * own || (kept_alive == 0 && read <= two_arrays * std::max(own, as_floats))) {
      return expression.recomputations < Expression::most_recomputations;
    }
    // The temporaries of a statement are held until it ends, so a first use does not show that a value is needed.
    const bool is_sibling = value.inner_readers == 0;
    return kept_alive == 0 && expression.recomputations == 0 && !is_sibling;
  }

  void decide(Value& value) {
    for (const Term& term : value.expression->operands()) {
      if (term.array.storage == nullptr) continue;
      const Value* source = find(expression_of(term));
      value.sources |= source != nullptr && !source->is_stored ? source->sources : bit_of(*term.array.storage);
    }
    if (is_root(value)) {
      value.is_stored = true;
    } else if (value.storable != nullptr && value.is_needed() && extra_stores_ + 1 < Lowering::most_stores) {
      value.is_stored = (!is_frugal_ || value.expression->home) && !stays_pending(value);
      extra_stores_ += value.is_stored ? 1 : 0;
    }
  }

  void keep_alive(Value& value) {
    if (value.is_stored || std::exchange(value.survives, true)) return;
    for (const Term& term : value.expression->operands()) {
      if (Value* source = find(expression_of(term))) keep_alive(*source);
    }
  }

  Expression* surviving_reader(const PendingList& list, const Storage& home) {
    int ending = 0;
    for (const Value& value : values_) {
      for (const Term& term : value.expression->operands()) ending += !value.survives && term.array.storage == &home;
    }
    if (ending == home.readers()) return nullptr;
    return list.find_reader(home, [&](const Expression& reader) {
      const Value* value = find(&reader);
      return value != nullptr && !value->survives;
    });
  }

  const Lowering& lowering_;
  bool is_frugal_;
  std::pmr::vector<Value> values_{lowering_.memory()};
  std::pmr::vector<const Storage*> storages_{lowering_.memory()};
  uint64_t overwritten_ = 0;
  int extra_stores_ = 0;
};

/// Whether `expression` reads a value that has `mark`.
bool shares_value(const Expression& expression, uint64_t mark) {
  return std::ranges::any_of(expression.operands(), [&](const Term& term) {
    return expression_of(term) != nullptr && expression_of(term)->mark == mark;
  });
}

bool shares_array(const Expression& expression, const Program& program) {
  return std::ranges::any_of(expression.operands(), [&](const Term& term) {
    return std::ranges::count(program.arrays, term.array.storage, &View::storage) != 0;
  });
}

/// A sibling is the end of another formula that shares work with the root's, as a put's price does with a call's.
void add_siblings(PendingList& list, Lowering& lowering) {
  const Expression& root = *lowering.root_visit().expression;
  if (root.home && lowering.program().row_dims > 0) return;
  const uint64_t related = list.new_mark();
  for (const Visit& visit : lowering.visits()) visit.expression->mark = related;

  Expression* first = list.newest();
  for (int i = 1; i < sibling_window && first->older != nullptr; ++i) first = first->older;
  for (Expression* each = first; each != nullptr; each = each->newer) {
    if (each->mark == related || each->stream != root.stream || each->kind == Kind::product) continue;
    const bool is_close = shares_value(*each, related);
    if (!is_close && !shares_array(*each, lowering.program())) continue;
    each->mark = related;
    const bool is_end = each->is_held() && each->storage().readers() == 0;
    const size_t known = lowering.visits().size(), arrays = lowering.program().arrays.size();
    if (!is_end || each->home || !lowering.add_sibling(*each)) continue;
    const auto writes_in_place = [](const Visit& visit) { return static_cast<bool>(visit.expression->home); };
    // One that shares only arrays, and that nobody has asked for, must cost no further read.
    const bool is_welcome = is_close || root.is_wanted || lowering.program().arrays.size() == arrays;
    if (!is_welcome || std::ranges::any_of(std::span(lowering.visits()).subspan(known), writes_in_place) ||
        (root.home && lowering.would_race(lowering.root_visit())) || !Chooser(lowering, false).stores_last()) {
      lowering.drop_sibling();
    }
  }
}

}  // namespace

Stores choose_stores(PendingList& list, Lowering& lowering, bool is_frugal) {
  if (!is_frugal && list.size() > 1) add_siblings(list, lowering);
  return Chooser(lowering, is_frugal).finish(list);
}

}  // namespace wick::detail::fusion
