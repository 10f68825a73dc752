#include "src/nn/containers.h"

#include <malloc.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <unwind.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <unordered_map>

/// Null unless the program runs under a sanitizer.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] int __sanitizer_get_ownership(const volatile void* address);

namespace wick::detail {
namespace {

using Blocks = std::vector<CopiedBytes>;
constexpr size_t word_bytes = sizeof(uintptr_t);

/// It also reads the word before a heap block, which belongs to the allocator.
[[gnu::no_sanitize("address", "thread")]] uintptr_t read_word(uintptr_t address) {
  return *reinterpret_cast<const volatile uintptr_t*>(address);
}

/// An address may be mapped and still not readable, as a GPU's are. The kernel reads a new signal mask before it
/// refuses the request, so its reason says whether it could.
bool is_readable(uintptr_t address) {
  return syscall(SYS_rt_sigprocmask, -1, address, nullptr, sizeof(uint64_t)) == -1 && errno == EINVAL;
}

bool are_readable(const Twins& start, size_t bytes) {
  constexpr size_t smallest_page = 4096;
  if (start.are_equal() || (start.original | start.copy) % word_bytes != 0 || static_cast<ptrdiff_t>(bytes) <= 0)
    return false;
  const size_t last = (bytes - 1) / word_bytes * word_bytes;
  for (size_t offset = 0; offset < last + smallest_page; offset += smallest_page) {
    const Twins at = start + std::min(offset, last);
    if (!is_readable(at.original) || !is_readable(at.copy)) return false;
  }
  return true;
}

/// glibc keeps a block's size in the word before it, with that word counted in and with flags in the lowest bits.
size_t size_in_header(uintptr_t block) { return read_word(block - word_bytes) / word_bytes * word_bytes; }

bool is_malloc_from_glibc() {
  const std::vector<char> probe(100);
  const auto block = reinterpret_cast<uintptr_t>(probe.data());
  return is_readable(block - word_bytes) &&
         size_in_header(block) == malloc_usable_size(reinterpret_cast<void*>(block)) + word_bytes;
}

/// A block of a user's own pool would send `malloc_usable_size` astray. In glibc, that looks at the block which the
/// header says is the next.
bool is_from_malloc(uintptr_t block) {
  static const bool uses_glibc = is_malloc_from_glibc();
  if (&__sanitizer_get_ownership != nullptr) return __sanitizer_get_ownership(reinterpret_cast<void*>(block)) != 0;
  if (!uses_glibc) return true;
  const size_t size = is_readable(block - word_bytes) ? size_in_header(block) : 0;
  return size >= 4 * word_bytes && size <= UINT32_MAX && is_readable(block + size - 3 * word_bytes);
}

/// Adds a block whose size only the allocator knows, less its first `links` words.
bool add_block(const Twins& block, size_t links, Blocks& owned) {
  if (!are_readable(block, word_bytes) || !is_from_malloc(block.copy)) return false;
  const size_t size = malloc_usable_size(reinterpret_cast<void*>(block.copy));
  if (size < links * word_bytes || !are_readable(block, size)) return false;
  owned.push_back({block + links * word_bytes, size - links * word_bytes});
  return true;
}

/// The addresses of its first element, of its end and of the end of its room. A copy has no room to spare.
bool add_vector(const Twins& at, Blocks& owned) {
  const Twins first = at.word(0), length = at.word(1) - first;
  if (!length.are_equal() || at.word(2).copy != at.word(1).copy || !are_readable(first, length.copy)) return false;
  owned.push_back({first, length.copy});
  return true;
}

/// Two words for its table of chunks, and then two iterators. Each has its element, its chunk's start and end, and
/// that chunk's place in the table. The elements of a copy may start elsewhere in their chunk.
bool add_deque(const Twins& at, Blocks& owned) {
  const Twins chunk = at.word(4) - at.word(3), chunks = at.word(9) - at.word(5);
  if (!chunk.are_equal() || chunk != at.word(8) - at.word(7) || !are_readable(at.word(3), chunk.copy) ||
      !are_readable(at.word(5), chunks.copy + word_bytes) || !are_readable(at.word(9), word_bytes) ||
      at.word(5).word(0) != at.word(3) || at.word(9).word(0) != at.word(7)) {
    return false;
  }
  const size_t end = chunks.copy / word_bytes * chunk.copy + (at.word(6) - at.word(7)).copy;
  for (Twins position = at.word(2) - at.word(3); position.copy < end;) {
    const Twins inside{position.original % chunk.copy, position.copy % chunk.copy};
    const Twins start{at.word(5).word(position.original / chunk.copy).original + inside.original,
                      at.word(5).word(position.copy / chunk.copy).copy + inside.copy};
    const size_t size = std::min(chunk.copy - std::max(inside.original, inside.copy), end - position.copy);
    if (!are_readable(start, size)) return false;
    owned.push_back({start, size});
    position = position + size;
  }
  return true;
}

/// Adds `count` nodes, each of which starts with the address of the next.
bool add_chain(const Twins& first, size_t count, size_t links, Blocks& owned) {
  for (Twins node = first; count > 0 && add_block(node, links, owned); --count) {
    node = node.word(0);
    if (node == first) return false;  // It is a ring of some other kind.
  }
  return count == 0;
}

/// Its first node, its last and their count. The first node's second word leads back to the list.
bool add_list(const Twins& at, Blocks& owned) {
  return at.word(2).are_equal() && are_readable(at.word(0), 2 * word_bytes) && at.word(0).word(1) == at &&
         add_chain(at.word(0), at.word(2).copy, 2, owned);
}

/// Its buckets, their count, its first node, the count of nodes and the greatest load factor. The bucket of the first
/// node leads back to the table.
bool add_hash_table(const Twins& at, Blocks& owned) {
  const Twins buckets = at.word(0), count = at.word(1);
  if (!count.are_equal() || !at.word(3).are_equal() || count.copy > UINT32_MAX ||
      !are_readable(buckets, count.copy * word_bytes)) {
    return false;
  }
  for (size_t i = 0; i < count.copy; ++i) {
    if (buckets.word(i) == at + 2 * word_bytes) return add_chain(at.word(2), at.word(3).copy, 1, owned);
  }
  return false;
}

/// A node has its colour, its parent and its two children.
bool add_subtree(const Twins& node, const Twins& parent, Blocks& owned) {
  return node == Twins{0, 0} ||
         (are_readable(node, 4 * word_bytes) && node.word(1) == parent && add_block(node, 4, owned) &&
          add_subtree(node.word(2), node, owned) && add_subtree(node.word(3), node, owned));
}

/// A `map` or a `set` has a word for its comparison, and then a node that is the parent of the root.
bool add_tree(const Twins& at, Blocks& owned) {
  return at.word(5).are_equal() && at.word(2).copy != 0 && add_subtree(at.word(2), at + word_bytes, owned);
}

/// Two words for a small capture or the address of a large one, and then the addresses of two functions.
bool add_function(const Twins& at, Blocks& owned) {
  const auto is_function = [](const Twins& word) {
    return word.are_equal() && word.copy != 0 &&
           reinterpret_cast<uintptr_t>(_Unwind_FindEnclosingFunction(reinterpret_cast<void*>(word.copy + 1))) ==
               word.copy;
  };
  return !at.word(0).are_equal() && is_function(at.word(2)) && is_function(at.word(3)) &&
         add_block(at.word(0), 0, owned);
}

}  // namespace

Twins Twins::word(size_t index) const {
  return {read_word(original + index * word_bytes), read_word(copy + index * word_bytes)};
}

size_t find_container(const CopiedBytes& place, Blocks& owned) {
  struct Layout {
    size_t size;
    bool (*add)(const Twins&, Blocks&);
  };
  static constexpr Layout layouts[] = {
      {sizeof(std::deque<int>), add_deque},   {sizeof(std::unordered_map<int, int>), add_hash_table},
      {sizeof(std::map<int, int>), add_tree}, {sizeof(std::list<int>), add_list},
      {sizeof(std::vector<int>), add_vector}, {sizeof(std::function<void()>), add_function}};
  const size_t known = owned.size();
  for (const Layout& layout : layouts) {
    if (layout.size <= place.size && layout.add(place.start, owned)) return layout.size;
    owned.resize(known);
  }
  return 0;
}

}  // namespace wick::detail
