#pragma once

// The tables that a tokenizer looks tokens up in. Each lies in one or two arrays, since a standard map with a node for
// each token would take several times as long to fill and to search.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "src/text/unicode.h"

namespace wick::text::detail {

using Id = int32_t;
inline constexpr Id no_id = -1;
inline constexpr int64_t most_ids = int64_t{1} << 22;

/// The spelling of each id, and the id of each spelling.
class Vocabulary {
 public:
  /// Throws if the id is taken or out of range. If two ids have one spelling, `find` gives the one added last.
  void add(std::string_view token, int64_t id);

  /// `no_id` if there is no such token.
  Id find(std::string_view token) const { return slots_[slot_of(token)]; }
  /// Throws if there is none. `role` says what the token is needed for.
  Id require(std::string_view token, std::string_view role) const;

  bool has(int64_t id) const { return id >= 0 && id < end() && spans_[id].start != absent; }
  std::string_view operator[](Id id) const { return {letters_.data() + spans_[id].start, spans_[id].length}; }

  Id count() const { return count_; }
  /// One more than the largest id.
  Id end() const { return static_cast<Id>(spans_.size()); }

 private:
  static constexpr uint32_t absent = UINT32_MAX;

  struct Span {
    uint32_t start = absent, length = 0;
  };

  size_t slot_of(std::string_view token) const;

  std::string letters_;
  std::vector<Span> spans_;
  std::vector<Id> slots_ = std::vector<Id>(16, no_id);  ///< A hash table that is at most half full.
  Id count_ = 0;
};

/// A map from two numbers that are not negative to a number and an id.
class PairMap {
 public:
  struct Entry {
    int32_t first = -1, second = -1;
    int32_t number = -1;
    Id id = no_id;
  };

  /// A missing entry has the number -1.
  const Entry& find(int32_t first, int32_t second) const { return slots_[slot_of(first, second)]; }
  /// Adds the entry if it is missing. The reference is good until the next call.
  Entry& at(int32_t first, int32_t second);
  void reserve(size_t count);

 private:
  size_t slot_of(int32_t first, int32_t second) const {
    const uint64_t key = static_cast<uint64_t>(first) << 32 | static_cast<uint32_t>(second);
    size_t slot = key * 0x9e3779b97f4a7c15 >> shift_;
    while (slots_[slot].first >= 0 && (slots_[slot].first != first || slots_[slot].second != second)) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  std::vector<Entry> slots_ = std::vector<Entry>(16);  ///< A hash table that is at most two thirds full.
  int shift_ = 60;
  size_t count_ = 0;
};

/// Finds the tokens that a text starts with.
class Trie {
 public:
  /// An empty token is never found.
  void add(std::string_view token, Id id);

  /// Calls `take(end, id)` for each token at `position` in `text`, from the shortest to the longest.
  template <class Take>
  void for_each_token(std::string_view text, size_t position, const Take& take) const {
    for (int32_t node = 0; position < text.size();) {
      const PairMap::Entry& edge = edges_.find(node, static_cast<int32_t>(next_character(text, position)));
      if (edge.number < 0) return;
      if (edge.id != no_id) take(position, edge.id);
      node = edge.number;
    }
  }

  struct Match {
    size_t end = 0;
    Id id = no_id;
  };
  Match longest_token(std::string_view text, size_t position) const {
    Match longest;
    for_each_token(text, position, [&](size_t end, Id id) { longest = {end, id}; });
    return longest;
  }

 private:
  PairMap edges_;  ///< From a node and a character to the next node, and the token that ends there.
  int32_t nodes_ = 1;
};

}  // namespace wick::text::detail
