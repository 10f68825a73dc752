#pragma once

#include "src/backend/backend.h"

namespace wick::detail {

/// A back end's contiguous working memory, for the length of an op.
class Temporary {
 public:
  Temporary() = default;
  Temporary(const Shape& shape, DType dtype, Device device = cpu);
  /// A copy of `source` in `dtype`. Where `source` repeats an element, so does the copy, which is then not contiguous.
  static Temporary converted(const View& source, DType dtype);

  const View& view() const { return view_; }
  template <class T>
  T* data() const {
    return static_cast<T*>(view_.data);
  }

 private:
  Ref<Storage> storage_;
  View view_;
};

}  // namespace wick::detail
