// Sorting and searching. Threads take whole rows where there are many, and else pieces of each row.

#include <array>
#include <cstring>
#include <vector>

#include "kernels/order.h"
#include "src/backend/problems/sorting.h"
#include "src/core/check.h"
#include "src/core/parallel.h"
#include "src/cpu/cpu_backend.h"
#include "src/cpu/search.h"

namespace wick::detail::host {
namespace {

using kernels::digit_bits;
using kernels::digit_values;

/// The position breaks ties, so any sort of these is stable.
template <class Key>
struct Keyed {
  Key position;
  Key key;

  bool operator<(const Keyed& other) const {
    using Both = std::conditional_t<sizeof(Key) == 4, uint64_t, __uint128_t>;
    return (Both{key} << 8 * sizeof(Key) | position) < (Both{other.key} << 8 * sizeof(Key) | other.position);
  }
};

/// Sorts one row after another. `Item` has the size of an element, and `Key` holds its key or any position.
template <class Item, class Key>
class RowSorter {
 public:
  explicit RowSorter(const RowSort& problem)
      : problem_(problem),
        rule_(kernels::KeyRule::of(problem.in.dtype, problem.descending)),
        length_(problem.in.shape[1]),
        count_(problem.values.shape[1]),
        selects_(16 * count_ <= length_),
        piece_(selects_ ? std::max(piece_length, 16 * count_) : piece_length),
        room_(selects_ ? divide_up(length_, piece_) * 2 * count_ : length_),
        memory_({2 * room_, sizeof(Entry)}, uint8) {}

  void operator()(int64_t row) {
    const Item* in = static_cast<const Item*>(problem_.in.data) + row * length_;
    const Entry* sorted = selects_ ? select(in) : sort(in);
    Item* values = static_cast<Item*>(problem_.values.data) + row * count_;
    int64_t* indices = problem_.indices ? static_cast<int64_t*>(problem_.indices.data) + row * count_ : nullptr;
    parallel_for(count_, piece_length, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        values[i] = in[sorted[i].position];
        if (indices != nullptr) indices[i] = sorted[i].position;
      }
    });
  }

 private:
  using Entry = Keyed<Key>;
  static constexpr int64_t piece_length = 65536;

  const Entry* sort(const Item* in) {
    Entry *entries = memory_.data<Entry>(), *spare = entries + room_;
    parallel_for(length_, piece_length, [=, rule = rule_](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) entries[i] = {static_cast<Key>(i), rule.key<Key>(in[i])};
    });
    if (length_ <= 16 * int64_t{sizeof(Item)}) {
      // Counting what comes before each entry has no branch to mispredict.
      for (int64_t i = 0; i < length_; ++i) {
        int64_t rank = 0;
        for (int64_t other = 0; other < length_; ++other) rank += entries[other] < entries[i];
        spare[rank] = entries[i];
      }
      return spare;
    }
    for (size_t shift = 0; shift < 8 * sizeof(Item); shift += digit_bits) {
      if (order_by_digit(spare, entries, shift)) std::swap(entries, spare);
    }
    return entries;
  }

  /// One pass of a radix sort. Does nothing, and returns false, if all entries have the same digit.
  bool order_by_digit(Entry* to, const Entry* from, size_t shift) {
    const auto digit = [shift](const Entry& entry) { return entry.key >> shift & (digit_values - 1); };
    places_.assign(divide_up(length_, piece_length), {});
    parallel_for(length_, piece_length, [=, this](int64_t begin, int64_t end) {
      Key* counts = places_[begin / piece_length].data();
      for (int64_t i = begin; i < end; ++i) ++counts[digit(from[i])];
    });
    Key next = 0;
    for (int value = 0; value < digit_values; ++value) {
      const Key first = next;
      for (auto& piece : places_) next += std::exchange(piece[value], next);
      if (next - first == static_cast<Key>(length_)) return false;
    }
    parallel_for(length_, piece_length, [=, this](int64_t begin, int64_t end) {
      Key* places = places_[begin / piece_length].data();
      for (int64_t i = begin; i < end; ++i) to[places[digit(from[i])]++] = from[i];
    });
    return true;
  }

  /// Each piece keeps what beats its `count`th best so far, and drops the worse half whenever it has twice `count`.
  const Entry* select(const Item* in) {
    Entry* entries = memory_.data<Entry>();
    parallel_for(length_, piece_, [=, this, rule = rule_, count = count_](int64_t begin, int64_t end) {
      Entry* kept = entries + begin / piece_ * 2 * count;
      int64_t held = 0;
      for (; held < count && begin < end; ++begin) kept[held++] = {static_cast<Key>(begin), rule.key<Key>(in[begin])};
      Key bound = std::max_element(kept, kept + held)->key;
      for (int64_t i = begin; i < end; ++i) {
        const Key key = rule.key<Key>(in[i]);
        if (key >= bound) continue;
        kept[held++] = {static_cast<Key>(i), key};
        if (held < 2 * count) continue;
        std::nth_element(kept, kept + count - 1, kept + held);
        held = count;
        bound = kept[count - 1].key;
      }
      std::fill(kept + held, kept + 2 * count, Entry{~Key{0}, ~Key{0}});
    });
    std::nth_element(entries, entries + count_ - 1, entries + room_);
    std::sort(entries, entries + count_);
    return entries;
  }

  const RowSort& problem_;
  kernels::KeyRule rule_;
  int64_t length_, count_;
  bool selects_;
  int64_t piece_, room_;
  Temporary memory_;
  std::vector<std::array<Key, digit_values>> places_;
};

template <class Item, class Key>
void sort_rows(const RowSort& problem) {
  const int64_t rows = problem.in.shape[0], length = problem.in.shape[1];
  parallel_for(rows, length > (1 << 20) ? rows : items_per_task(costly_grain, length), [&](int64_t begin, int64_t end) {
    RowSorter<Item, Key> sorter(problem);
    for (int64_t row = begin; row < end; ++row) sorter(row);
  });
}

template <class Item>
void sort_small_items(const RowSort& problem) {
  problem.in.shape[1] < UINT32_MAX ? sort_rows<Item, uint32_t>(problem) : sort_rows<Item, uint64_t>(problem);
}

void solve(const RowSort& problem) {
  wait_for(problem.values, {&problem.in});
  switch (element_size(problem.in.dtype)) {
    case 1:
      return sort_small_items<uint8_t>(problem);
    case 2:
      return sort_small_items<uint16_t>(problem);
    case 4:
      return sort_small_items<uint32_t>(problem);
    default:
      return sort_rows<uint64_t, uint64_t>(problem);
  }
}

/// Writes the positions in `shape` of the true flags among `count` that start at flat position `first`.
void list_flags(int64_t* positions, const uint8_t* flags, int64_t first, int count, const Shape& shape) {
  // A false flag is noted too, and then overwritten, which spares a branch.
  int found[FlagSearch::run], total = 0;
  for (int i = 0; i < count; ++i) {
    found[total] = i;
    total += flags[first + i] != 0;
  }
  const int last = shape.size() - 1;
  const int64_t width = shape[last];
  int64_t outer[max_rank] = {}, row_begin = -width;
  for (int i = 0; i < total; ++i, positions += last + 1) {
    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the first `total` are set
    const int64_t flat = first + found[i];
    if (flat - row_begin >= width) {
      int64_t rest = flat / width;
      row_begin = rest * width;
      // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): a shape has at most `max_rank` sizes
      for (int dim = last - 1; dim >= 0; rest /= shape[dim--]) outer[dim] = rest % shape[dim];
    }
    for (int dim = 0; dim < last; ++dim) positions[dim] = outer[dim];
    positions[last] = flat - row_begin;
  }
}

void solve(const FlagSearch& problem) {
  wait_for(problem.counts, {&problem.flags});
  const Shape& shape = problem.flags.shape;
  const auto* flags = static_cast<const uint8_t*>(problem.flags.data);
  auto *counts = static_cast<int64_t*>(problem.counts.data), *positions = static_cast<int64_t*>(problem.positions.data);
  parallel_for(problem.counts.numel(), cheap_grain / FlagSearch::run, [&](int64_t run, int64_t end) {
    for (; run < end; ++run) {
      const int64_t first = run * FlagSearch::run, earlier = positions != nullptr && run > 0 ? counts[run - 1] : 0;
      const auto count = static_cast<int>(std::min(FlagSearch::run, problem.flags.numel() - first));
      if (positions == nullptr) {
        counts[run] = count - std::count(flags + first, flags + first + count, 0);
      } else if (counts[run] > earlier) {
        list_flags(positions + earlier * shape.size(), flags, first, count, shape);
      }
    }
  });
}

void solve(const IndexOffsets& problem) {
  wait_for(problem.offsets, {&problem.index});
  const auto* index = static_cast<const int64_t*>(problem.index.data);
  auto* offsets = static_cast<int64_t*>(problem.offsets.data);
  parallel_for(
      problem.index.numel(), cheap_grain, [&, size = problem.size, step = problem.step](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          if (index[i] < -size || index[i] >= size) refuse_index(index[i], size);
          offsets[i] = (problem.is_first ? 0 : offsets[i]) + (index[i] < 0 ? index[i] + size : index[i]) * step;
        }
      });
}

void solve(const FlagCheck& problem) {
  if (std::memchr(problem.flags.data, 1, problem.flags.numel()) != nullptr) throw *problem.error;
}

void solve(const WeightSearch& problem) {
  wait_for(problem.indices, {&problem.fractions, &problem.sums, &problem.lightest});
  const int64_t length = problem.sums.shape[1], count = problem.indices.shape[1];
  const auto* sums = static_cast<const double*>(problem.sums.data);
  for (int64_t row = 0; row < problem.sums.shape[0]; ++row) {
    const double lightest = static_cast<const double*>(problem.lightest.data)[row],
                 total = sums[(row + 1) * length - 1];
    if (kernels::can_draw(lightest, total)) continue;
    refuse_index(kernels::bits_as<int64_t>(kernels::offending_weight(lightest, total)), kernels::bad_weights);
  }
  parallel_for(problem.indices.numel(), costly_grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      static_cast<int64_t*>(problem.indices.data)[i] = kernels::drawn_position(
          sums + i / count * length, length, static_cast<const double*>(problem.fractions.data)[i]);
    }
  });
}

template <class Problem>
void solve(const Problem& problem) {
  solve_on_cpu(problem);
}

}  // namespace

void CpuBackend::sort(const Sorting& problem) {
  std::visit([](const auto& each) { solve(each); }, problem);
}

}  // namespace wick::detail::host
