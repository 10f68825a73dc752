#include "src/backend/temporary.h"

namespace wick::detail {

Temporary::Temporary(const Shape& shape, DType dtype, Device device)
    : view_{.dtype = dtype, .shape = shape, .strides = shape} {
  size_t bytes = element_size(dtype);
  for (int dim = shape.size() - 1; dim >= 0; --dim) {
    view_.strides[dim] = static_cast<int64_t>(bytes / element_size(dtype));
    if (__builtin_mul_overflow(bytes, shape[dim], &bytes)) bytes = SIZE_MAX;
  }
  storage_ = backend(device).allocate(device, bytes, {shape, dtype});
  view_.storage = storage_.get();
  view_.data = storage_->data();
}

Temporary Temporary::converted(const View& source, DType dtype) {
  View distinct = source;
  for (int dim = 0; dim < source.shape.size(); ++dim) {
    if (source.strides[dim] == 0) distinct.shape[dim] = 1;
  }
  Temporary copy(distinct.shape, dtype, source.device());
  backend(source.device()).copy(copy.view_, distinct);
  copy.view_.shape = source.shape;
  for (int dim = 0; dim < source.shape.size(); ++dim) {
    if (source.strides[dim] == 0) copy.view_.strides[dim] = 0;
  }
  return copy;
}

}  // namespace wick::detail
