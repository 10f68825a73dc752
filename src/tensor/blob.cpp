// Tensors whose bytes the user supplies.

#include <algorithm>
#include <atomic>

#include <wick/create.h>

#include "src/backend/backend.h"
#include "src/core/host_memory.h"
#include "src/core/thread_pool.h"
#include "src/fusion/sweep.h"
#include "src/tensor/tensor_impl.h"

namespace wick {
namespace {

using namespace detail;

class BorrowedHostStorage final : public Storage {
 public:
  BorrowedHostStorage(void* data, size_t bytes, std::function<void(void*)> deleter)
      : Storage(data, bytes, cpu, /*pinned=*/false, /*borrowed=*/true), deleter_(std::move(deleter)) {
    list_address();
  }
  ~BorrowedHostStorage() override {
    unlist_address();
    run_deleter(deleter_, data());
  }

 private:
  std::function<void(void*)> deleter_;
};

size_t checked_extent_bytes(const Shape& shape, const Shape& strides, DType dtype) {
  const bool is_empty = checked_bytes(shape, dtype) == 0;
  WICK_CHECK(strides.size() == shape.size(), shape, "shape ", shape, " and strides ", strides,
             " differ in length; give one stride, in elements, per dimension");
  int64_t last = 0;
  for (int dim = 0; dim < shape.size(); ++dim) {
    WICK_CHECK(strides[dim] >= 0, shape, "strides ", strides, " are negative; point at the lowest address instead");
    int64_t reach = 0;
    const bool overflows = __builtin_mul_overflow(std::max<int64_t>(shape[dim] - 1, 0), strides[dim], &reach) ||
                           __builtin_add_overflow(last, reach, &last) || last >= INT64_MAX / 8;
    WICK_CHECK(!overflows, shape, "shape ", shape, " with strides ", strides, " is larger than any buffer");
  }
  return is_empty ? 0 : (last + 1) * element_size(dtype);
}

void read_on_host(std::byte* to, size_t bytes, const ByteReader& read) {
  constexpr size_t piece = size_t{2} << 20;  // A huge page, so no two threads fault on the same one.
  const auto pieces = static_cast<int64_t>((bytes + piece - 1) / piece);
  std::atomic<size_t> next{0};
  copy_threads().share(static_cast<int>(std::min<int64_t>(pieces - 1, copy_helpers())), [&](bool) {
    for (size_t offset = 0; (offset = next.fetch_add(piece)) < bytes;) {
      read(offset, {to + offset, std::min(piece, bytes - offset)});
    }
  });
}

}  // namespace

Tensor from_blob(BlobPointer data, const Shape& shape, DType dtype, BlobOptions options) {
  const Call call("from_blob");
  checked_bytes(shape, dtype);
  return from_blob(data, shape, contiguous_strides(shape), dtype, std::move(options));
}

Tensor from_blob(BlobPointer data, const Shape& shape, const Shape& strides, DType dtype, BlobOptions options) {
  const Call call("from_blob");
  WICK_CHECK(data.dtype.value_or(dtype) == dtype, dtype, "the pointer is to ", data.dtype.value_or(dtype),
             " elements, but the dtype is ", dtype,
             "; convert the tensor with to(dtype), or cast the pointer to void* to read its bytes as that dtype");
  void* const address = data.address;
  const size_t bytes = checked_extent_bytes(shape, strides, dtype);
  WICK_CHECK(address != nullptr || bytes == 0, value, "the pointer is null, but shape ", shape, " has elements");
  WICK_CHECK(reinterpret_cast<uintptr_t>(address) % element_size(dtype) == 0, value,
             "the pointer is not aligned to the ", element_size(dtype), " bytes of a ", dtype,
             "; copy the elements to an aligned buffer");
  WICK_CHECK(!options.pin || options.device.is_cpu(), device, "a buffer on ", options.device,
             " cannot be pinned; pinning is for host memory");
  Ref<Storage> storage = options.pin || options.device.is_cuda()
                             ? cuda_backend().borrow(address, bytes, options.device, std::move(options.deleter))
                             : Ref<Storage>(new BorrowedHostStorage(address, bytes, std::move(options.deleter)));
  if (options.read_only) storage->make_read_only();
  return make_tensor(std::move(storage), dtype, shape, strides);
}

Tensor from_reader(const Shape& shape, const ByteReader& read, const Options& options) {
  const Call call("from_reader");
  WICK_CHECK(read != nullptr, value, "the reader is empty; pass a function that fills each piece");
  const DType dtype = options.dtype.value_or(float32);
  const size_t bytes = checked_bytes(shape, dtype);
  Tensor result;
  if (options.device.is_cpu() || options.pinned || bytes == 0) {
    result = empty(shape, {.dtype = dtype, .device = options.device, .pinned = options.pinned});
    if (bytes != 0) read_on_host(impl(result).data(), bytes, read);
  } else {
    Ref<Storage> storage;
    fusion::take_memory(bytes, [&] {
      storage = cuda_backend().allocate_for_transfer(options.device, nullptr, bytes, {shape, dtype});
    });
    cuda_backend().upload_from({storage.get(), storage->data(), bytes},
                               [&](size_t offset, std::byte* to, size_t count) {
                                 read(offset, {to, count});
                               });
    result = make_tensor(std::move(storage), dtype, shape, contiguous_strides(shape));
  }
  return options.requires_grad ? result.requires_grad_() : result;
}

}  // namespace wick
