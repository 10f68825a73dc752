#pragma once

// The CUDA back end. Each kernel family names its operands to a `Launch`, gets a launch plan from a pure function in
// plans.h or loop_plans.h, and queues the kernel. Nothing here waits for the GPU.

#include <atomic>
#include <cstdint>

#include "src/backend/backend.h"

namespace wick::detail {

/// The largest count or offset that one launch of a kernel with 32-bit indices is given. Tests lower it.
inline constinit std::atomic<int64_t> index_limit{INT32_MAX};

class CudaBackend final : public GpuBackend {
 public:
  Ref<Storage> allocate(Device device, size_t bytes, Purpose purpose) override;

  // memory/
  Ref<Storage> allocate_later(Device device, size_t bytes) override;
  Ref<Storage> allocate_pinned(size_t bytes, Purpose purpose) override;
  Ref<Storage> borrow(void* data, size_t bytes, Device device, std::function<void(void*)> deleter) override;
  Device device_holding(const void* data) override;
  void wait_for_aliases(const Storage& storage, Access access) override;

  // paging/pager.cpp
  Paging& paging(Device device) override;

  // streams/streams.cpp
  std::optional<std::shared_ptr<Queue>> keep_for_later(Queue& queue) override;

  // transfer/copies.cpp
  Ref<Storage> allocate_for_transfer(Device to, const Storage* from, size_t bytes, Purpose purpose) override;
  void copy_across(const Region& to, const Region& from) override;
  void upload_from(const Region& to, Filler fill) override;
  std::vector<Ref<Storage>> upload_all(Device device, std::span<const Region> targets, TargetFiller fill) override;
  std::vector<Ref<Storage>> upload_together(Device device, std::span<const Region> sources) override;

  // program/evaluate.cpp
  bool evaluate(const Program& program) override;
  RowFusion row_fusion(Device device, const Rows& rows) override;

  // elementwise.cpp; it and the files below are in ops/.
  void fill(const View& out, Scalar value) override;
  void arange(const View& out, Scalar start, Scalar step) override;
  void random(const View& out, const Draw& draw) override;
  void copy(const View& out, const View& in) override;
  void map(MapOp op, const View& out, std::span<const Input> inputs) override;
  void where(const View& out, const View& condition, const Input& if_true, const Input& if_false) override;

  // reduce.cpp
  void reduce(ReduceOp op, const View& out, const View& in) override;
  void softmax(const View& out, const View& in, bool log) override;
  void softmax_backward(const View& out, const View& gradient, const View& result, bool log) override;
  void cross_entropy(const View& loss, const CrossEntropy& problem) override;
  void cross_entropy_backward(const View& out, const View& gradient, const CrossEntropy& problem) override;

  // attention.cpp
  bool can_attend(const Attention& problem) override;
  void attend(const Attention& problem) override;

  // gemm.cpp
  void gemm(const Gemm& product) override;
  bool has_gemm_epilogue(const Gemm& product) override;

  // quantized.cpp
  void quantize(const QuantizedMatrix& out, const View& in) override;
  void dequantize(const View& out, const QuantizedMatrix& in) override;
  bool multiply_quantized(const QuantizedProduct& product) override;

  // scan.cpp
  void scan(const View& out, const View& in, ScanOp op, bool reversed) override;

  // index.cpp
  void gather(const View& out, const View& in, int dim, const View& index, bool wraps) override;
  void scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index, bool wraps) override;

  // norm.cpp
  void moments(const Moments& problem) override;
  void normalize(const Normalization& problem) override;

  // sort.cpp, conv.cpp, pool.cpp and resample.cpp
  void sort(const Sorting& problem) override;
  void convolve(const Convolution& problem) override;
  void pool(const Pooling& problem) override;
  void resample(const Resampling& problem) override;

  // sampling.cpp
  void sample(const Sampling& problem) override;
  void suppress(const Suppression& problem) override;
  void align(const Alignment& problem) override;

  // recurrent.cpp
  void recur(const RecurrentStep& problem) override;

  // update.cpp
  void update(Device device, DType dtype, std::span<const UpdateSlot> slots, const UpdateSettings& settings,
              const View& found_inf) override;
  void total_norm(const View& out, std::span<const FlatArray> arrays) override;
  void rescale(const Rescaling& problem) override;
};

/// The name that a kernel's report of a bad index carries: the user's call, or else the family's.
const char* reported_name(const char* family);

}  // namespace wick::detail
