#pragma once

// Finds the memory that a struct's containers own, so that `nn::clone` can search it for pointers to the original.
//
// C++ cannot list a struct's fields. But libstdc++ lays out each container in a fixed way, and a copy of one has the
// same size and lies elsewhere. So a container shows where the bytes of a struct and of its copy both fit its layout.

#include <cstddef>
#include <cstdint>
#include <vector>

namespace wick::detail {

/// Something of the original and the same of its copy: two addresses, or the two words that were read there.
struct Twins {
  uintptr_t original, copy;

  Twins operator+(size_t bytes) const { return {original + bytes, copy + bytes}; }
  Twins operator-(const Twins& other) const { return {original - other.original, copy - other.copy}; }
  bool operator==(const Twins&) const = default;
  bool are_equal() const { return original == copy; }
  /// The words that lie `index` words after these addresses.
  Twins word(size_t index) const;
};

struct CopiedBytes {
  Twins start;
  size_t size;
};

/// If a container or a `std::function` that owns memory starts `place`, appends that memory to `owned` and returns the
/// size of the container itself. Otherwise it returns 0.
size_t find_container(const CopiedBytes& place, std::vector<CopiedBytes>& owned);

}  // namespace wick::detail
