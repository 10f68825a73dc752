#pragma once

// The CPU back end. It plans each op, checks it and divides it among threads, and leaves the arithmetic to kernels/cpu.
// The files in this folder define its kernel families.

#include <initializer_list>

#include "src/backend/backend.h"
#include "src/backend/temporary.h"
#include "src/cpu/allocator.h"

namespace wick::detail::host {

class CpuBackend final : public Backend {
 public:
  Ref<Storage> allocate(Device /*device*/, size_t bytes, Purpose purpose) override {
    return host::allocate(bytes, purpose);
  }
  Ref<Storage> allocate_later(Device /*device*/, size_t bytes) override { return host::allocate_later(bytes); }

  void fill(const View& out, Scalar value) override;
  void arange(const View& out, Scalar start, Scalar step) override;
  void random(const View& out, const Draw& draw) override;
  void copy(const View& out, const View& in) override;
  void map(MapOp op, const View& out, std::span<const Input> inputs) override;
  void where(const View& out, const View& condition, const Input& if_true, const Input& if_false) override;
  void reduce(ReduceOp op, const View& out, const View& in) override;
  void scan(const View& out, const View& in, ScanOp op, bool reversed) override;
  bool evaluate(const Program& program) override;
  RowFusion row_fusion(Device device, const Rows& rows) override;
  void gemm(const Gemm& product) override;
  Packing packing_for(const Gemm& product) override;
  Packing packing_for(const Convolution& problem) override;
  Ref<Storage> pack(const View& weight, Packing packing) override;
  bool has_spare_memory(size_t bytes) override { return host::has_spare_memory(bytes); }
  void quantize(const QuantizedMatrix& out, const View& in) override;
  void dequantize(const View& out, const QuantizedMatrix& in) override;
  bool multiply_quantized(const QuantizedProduct& product) override;
  void gather(const View& out, const View& in, int dim, const View& index, bool wraps) override;
  void scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index, bool wraps) override;
  void softmax(const View& out, const View& in, bool log) override;
  void softmax_backward(const View& out, const View& gradient, const View& result, bool log) override;
  void cross_entropy(const View& loss, const CrossEntropy& problem) override;
  void cross_entropy_backward(const View& out, const View& gradient, const CrossEntropy& problem) override;
  void moments(const Moments& problem) override;
  void normalize(const Normalization& problem) override;
  void sort(const Sorting& problem) override;
  void convolve(const Convolution& problem) override;
  void pool(const Pooling& problem) override;
  void resample(const Resampling& problem) override;
  void sample(const Sampling& problem) override;
  void suppress(const Suppression& problem) override;
  void align(const Alignment& problem) override;
  bool can_attend(const Attention& problem) override;
  void attend(const Attention& problem) override;
  void recur(const RecurrentStep& problem) override;
  void update(Device device, DType dtype, std::span<const UpdateSlot> slots, const UpdateSettings& settings,
              const View& found_inf) override;
  void total_norm(const View& out, std::span<const FlatArray> arrays) override;
  void rescale(const Rescaling& problem) override;
};

/// Every op starts with this, since a copy to or from a GPU may still be using pinned memory.
inline void wait_for(const View& written, std::initializer_list<const View*> read = {}) {
  if (written) written.storage->wait(Access::write);
  for (const View* view : read) {
    if (*view) view->storage->wait(Access::read);
  }
}

/// An operand in its compute type, for kernels that need more than a block of it at once. That is the view itself where
/// it will do, and else a contiguous stand-in.
class Widened {
 public:
  enum class Layout { any, contiguous };

  /// With `Access::write`, the stand-in starts with no values.
  Widened(const View& view, Access access, Layout layout = Layout::any);

  const View& view() const { return stand_in_.view() ? stand_in_.view() : original_; }
  void* data() const { return view().data; }
  /// Copies the stand-in, if there is one, to the view.
  void write_back() const;

 private:
  const View& original_;
  Temporary stand_in_;
};

/// `Backend::scan` for all but forward sums, which have a faster way.
void scan_by_operator(const View& out, const View& in, ScanOp op, bool reversed);

/// Throws for an index outside [0, size).
[[noreturn]] void refuse_index(int64_t index, int64_t size);

}  // namespace wick::detail::host
