#pragma once

// Pageable memory for CPU tensors. Freed blocks are kept for reuse, so that a loop neither calls `malloc` nor faults
// its pages in again. What is kept is bounded by twice the peak use and by an eighth of the machine's memory.

#include <cstddef>

#include "src/tensor/backend.h"

namespace wick::detail::host {

/// Aligned to 64 bytes. Throws `out_of_memory`, after giving back the idle blocks and trying again.
Ref<Storage> allocate(size_t bytes, Purpose purpose);

struct MemoryUse {
  size_t in_use = 0;
  size_t idle = 0;
};
MemoryUse memory_use();

/// Contiguous working memory for the length of an op.
class Temporary {
 public:
  Temporary() = default;
  Temporary(const Shape& shape, DType dtype);

  const View& view() const { return view_; }
  template <class T>
  T* data() const {
    return static_cast<T*>(view_.data);
  }

 private:
  Ref<Storage> storage_;
  View view_;
};

}  // namespace wick::detail::host
