#include "src/text/lookup.h"

#include <utility>

#include "src/text/errors.h"

namespace wick::text::detail {

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(token) & mask;
  while (slots_[slot] != no_id && (*this)[slots_[slot]] != token) slot = (slot + 1) & mask;
  return slot;
}

void Vocabulary::add(std::string_view token, int64_t id) {
  if (id < 0 || id >= most_ids) {
    refuse_file("its token " + quoted_text(token) + " has the id " + std::to_string(id) + ", but ids go from 0 to " +
                std::to_string(most_ids - 1));
  }
  if (has(id)) {
    refuse_file("its tokens " + quoted_text((*this)[id]) + " and " + quoted_text(token) + " both have the id " +
                std::to_string(id));
  }
  if (letters_.size() + token.size() >= absent) refuse_file("its tokens take more than 4 GiB");
  if (id >= end()) spans_.resize(id + 1);
  spans_[id] = {static_cast<uint32_t>(letters_.size()), static_cast<uint32_t>(token.size())};
  letters_ += token;

  if (2 * static_cast<size_t>(++count_) > slots_.size()) {
    for (const Id old : std::exchange(slots_, std::vector<Id>(4 * slots_.size(), no_id))) {
      if (old != no_id) slots_[slot_of((*this)[old])] = old;
    }
  }
  slots_[slot_of(token)] = static_cast<Id>(id);
}

Id Vocabulary::require(std::string_view token, std::string_view role) const {
  const Id id = find(token);
  if (id == no_id) refuse_file("its vocabulary lacks " + quoted_text(token) + ", which is " + std::string(role));
  return id;
}

void PairMap::reserve(size_t count) {
  size_t size = slots_.size();
  for (; 2 * size < 3 * count; size *= 2) --shift_;
  if (size == slots_.size()) return;
  for (const Entry& old : std::exchange(slots_, std::vector<Entry>(size))) {
    if (old.first >= 0) slots_[slot_of(old.first, old.second)] = old;
  }
}

PairMap::Entry& PairMap::at(int32_t first, int32_t second) {
  reserve(count_ + 1);
  Entry& entry = slots_[slot_of(first, second)];
  if (entry.first < 0) {
    entry = {.first = first, .second = second};
    ++count_;
  }
  return entry;
}

void Trie::add(std::string_view token, Id id) {
  int32_t node = 0;
  for (size_t position = 0; position < token.size();) {
    PairMap::Entry& edge = edges_.at(node, static_cast<int32_t>(next_character(token, position)));
    if (edge.number < 0) edge.number = nodes_++;
    if (position == token.size()) edge.id = id;
    node = edge.number;
  }
}

}  // namespace wick::text::detail
