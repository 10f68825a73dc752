// DLPack's binary layout is restated here under other names, so that neither wick nor its users need any one dlpack.h.

#include <wick/dlpack.h>

#include <algorithm>
#include <memory>
#include <optional>

#include <wick/create.h>
#include <wick/gpu.h>

#include "src/backend/backend.h"
#include "src/tensor/saved_elements.h"

namespace wick {
namespace {

using namespace detail;

enum class Memory : int32_t { host = 1, cuda = 2, pinned = 3, managed = 13 };
enum class Code : uint8_t { signed_integer = 0, unsigned_integer = 1, ieee_float = 2, brain_float = 4, truth = 6 };

constexpr uint32_t major_version = 1;
constexpr uint64_t read_only_flag = 1;

// The other side reaches these through its own declarations, hence `may_alias`.

struct [[gnu::may_alias]] Description {
  void* data;
  Memory memory;
  int32_t device_index;
  int32_t rank;
  Code code;
  uint8_t bits;
  uint16_t lanes;
  int64_t* shape;
  int64_t* strides;  ///< In elements. Null means row-major.
  uint64_t byte_offset;
};

struct [[gnu::may_alias]] Unversioned {
  Description description;
  void* owner;
  void (*deleter)(DLManagedTensor*);
};

struct [[gnu::may_alias]] Versioned {
  uint32_t major;
  uint32_t minor;
  void* owner;
  void (*deleter)(DLManagedTensorVersioned*);
  uint64_t flags;
  Description description;
};

Code code_of(DType dtype) {
  if (is_floating_point(dtype)) return dtype == bfloat16 ? Code::brain_float : Code::ieee_float;
  return dtype == boolean ? Code::truth : dtype == uint8 ? Code::unsigned_integer : Code::signed_integer;
}

/// What the consumer of a tensor holds.
class Export {
 public:
  /// `alias_` is a handle of its own, which `move_to` cannot take to other memory.
  explicit Export(const Tensor& tensor) : alias_(tensor.detach()), shape_(tensor.shape()), strides_(tensor.strides()) {
    WICK_CHECK(!tensor.requires_grad(), autograd, "the ", tensor.dtype(), shape_,
               " tensor requires a gradient, which DLPack cannot carry; detach() it");
    if (!is_read_only()) {
      hand_out_for_writing(tensor);
      storage().note_exported();
    }
    expose(storage(), access());
    if (tensor.device().is_cuda()) stream_ = gpu::current_stream(tensor.device());
  }

  /// Counts all that the consumer has queued by now as a use, which the memory's next user then follows.
  ~Export() {
    if (!stream_) return;
    try {
      const gpu::StreamGuard guard(*stream_);
      expose(storage(), access());
    } catch (const Error&) {
      // The context is lost or the process is ending, so nothing more will run.
    }
  }

  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;

  bool is_read_only() const { return storage().is_read_only(); }

  Description describe() {
    const TensorImpl& self = impl(alias_);
    // Several consumers ignore or refuse a byte offset, and PyTorch refuses the code for pinned memory.
    return {.data = self.numel == 0 ? nullptr : self.data(),
            .memory = self.device().is_cpu() ? Memory::host : Memory::cuda,
            .device_index = self.device().index(),
            .rank = shape_.size(),
            .code = code_of(self.dtype),
            .bits = static_cast<uint8_t>(8 * element_size(self.dtype)),
            .lanes = 1,
            .shape = shape_.begin(),
            .strides = strides_.begin(),
            .byte_offset = 0};
  }

 private:
  Storage& storage() const { return *impl(alias_).storage; }
  Access access() const { return is_read_only() ? Access::read : Access::write; }

  std::optional<gpu::Stream> stream_;
  Tensor alias_;
  Shape shape_, strides_;
};

template <class Managed, class Layout>
void delete_export(Managed* managed) {
  if (managed == nullptr) return;
  auto* layout = reinterpret_cast<Layout*>(managed);
  delete static_cast<Export*>(layout->owner);
  delete layout;
}

DType dtype_in(const Description& given) {
  WICK_CHECK(given.lanes == 1, dtype, "the elements are vectors of ", given.lanes,
             " lanes; describe the lanes as one more dimension");
  for (const DType dtype : {boolean, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64}) {
    if (code_of(dtype) == given.code && 8 * element_size(dtype) == given.bits) return dtype;
  }
  static constexpr const char* names[] = {"int", "uint", "float", "handle", "bfloat", "complex", "bool"};
  const auto code = static_cast<size_t>(given.code);
  fail(ErrorKind::dtype, "wick has no dtype for ",
       code < std::size(names) ? message(names[code], given.bits) : message(given.bits, " bits of type code ", code),
       "; convert the tensor to bool, uint8, int8, int16, int32, int64, float16, bfloat16, float32 or float64 first");
}

Device device_in(const Description& given) {
  if (given.memory == Memory::host || given.memory == Memory::pinned) return cpu;
  WICK_CHECK(given.memory == Memory::cuda || given.memory == Memory::managed, device, "the tensor has device type ",
             static_cast<int32_t>(given.memory), ", which is neither the CPU nor CUDA; copy it to one of those first");
  // DLPack gives all managed memory the index 0, so only the driver knows its GPU.
  const Device owner =
      given.memory == Memory::managed && given.data != nullptr ? cuda_backend().device_holding(given.data) : cpu;
  return owner.is_cuda() ? owner : cuda(given.device_index);
}

Shape shape_in(const Description& given) {
  WICK_CHECK(given.rank >= 0 && given.rank <= max_rank, shape, "the tensor has ", given.rank,
             " dimensions, and wick takes 0 to ", max_rank, "; reshape it first");
  WICK_CHECK(given.shape != nullptr || given.rank == 0, value, "the tensor has ", given.rank,
             " dimensions, but its shape is null");
  return std::span<const int64_t>(given.shape, given.rank);
}

Shape strides_in(const Description& given, const Shape& shape, bool is_empty) {
  if (given.strides == nullptr || is_empty) return contiguous_strides(shape);
  Shape strides(std::span<const int64_t>(given.strides, given.rank));
  for (int dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) strides[dim] = std::max<int64_t>(strides[dim], 0);  // No step is ever taken by it.
  }
  WICK_CHECK(std::all_of(strides.begin(), strides.end(), [](int64_t stride) { return stride >= 0; }), shape, "shape ",
             shape, " has negative strides ", strides, ", as a reversed view does; make a contiguous copy first");
  return strides;
}

template <class Managed>
Tensor adopt(Managed* managed, void (*deleter)(Managed*), const Description& given, bool is_read_only) {
  const DType dtype = dtype_in(given);
  const Shape shape = shape_in(given);
  const bool is_empty = checked_bytes(shape, dtype) == 0;
  BlobOptions options{.device = device_in(given), .pin = given.memory == Memory::pinned, .read_only = is_read_only};
  if (deleter != nullptr) options.deleter = [managed, deleter](void*) { deleter(managed); };
  void* first = is_empty || given.data == nullptr ? nullptr : static_cast<std::byte*>(given.data) + given.byte_offset;
  return from_blob(first, shape, strides_in(given, shape, is_empty), dtype, std::move(options));
}

template <class Layout>
const Layout& layout_of(const void* managed) {
  WICK_CHECK(managed != nullptr, value, "the pointer is null");
  return *static_cast<const Layout*>(managed);
}

}  // namespace

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor, Place place) {
  const Call call("to_dlpack", place);
  auto owner = std::make_unique<Export>(tensor);
  auto* layout = new Versioned{.major = major_version,
                               .minor = 0,
                               .owner = nullptr,
                               .deleter = delete_export<DLManagedTensorVersioned, Versioned>,
                               .flags = owner->is_read_only() ? read_only_flag : 0,
                               .description = owner->describe()};
  layout->owner = owner.release();
  return reinterpret_cast<DLManagedTensorVersioned*>(layout);
}

DLManagedTensor* to_dlpack_unversioned(const Tensor& tensor, Place place) {
  const Call call("to_dlpack_unversioned", place);
  auto owner = std::make_unique<Export>(tensor);
  WICK_CHECK(!owner->is_read_only(), value, "the ", tensor.dtype(), tensor.shape(),
             " tensor is read-only, which this form cannot say; use to_dlpack, or pass a clone()");
  auto* layout = new Unversioned{owner->describe(), nullptr, delete_export<DLManagedTensor, Unversioned>};
  layout->owner = owner.release();
  return reinterpret_cast<DLManagedTensor*>(layout);
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  const Call call("from_dlpack");
  const auto& layout = layout_of<Versioned>(managed);
  WICK_CHECK(layout.major == major_version, value, "the tensor is DLPack ", layout.major, ".", layout.minor,
             ", and wick reads only version 1; ask its producer for that");
  return adopt(managed, layout.deleter, layout.description, (layout.flags & read_only_flag) != 0);
}

Tensor from_dlpack(DLManagedTensor* managed) {
  const Call call("from_dlpack");
  const auto& layout = layout_of<Unversioned>(managed);
  return adopt(managed, layout.deleter, layout.description, /*is_read_only=*/false);
}

}  // namespace wick
