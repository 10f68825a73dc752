#pragma once

// The one interface through which the rest of wick reaches a device. It has a virtual function for each family of
// kernels, not for each op. For example, `a + b` and `exp(a)` both end in
//
//     backend(device).map(op, out, inputs);
//
// By then the op has checked its arguments, promoted their dtypes, broadcast them and allocated the result. So, unless
// a family says otherwise, all views are on one device, none is empty, and outputs overlap neither themselves nor an
// input. Any view may be misaligned by whole elements, and may hold more than 2^31 of them. 16-bit floats are computed
// in float32 and rounded once. Results depend on neither the number of threads nor timing.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <wick/dtype.h>
#include <wick/ops/activation.h>
#include <wick/shape.h>

#include "kernels/kinds.h"
#include "src/backend/problems/transfer.h"
#include "src/backend/view.h"

namespace wick::detail {

using kernels::Draw;
using kernels::MapOp;
using kernels::ReduceOp;
using kernels::ScanOp;
using kernels::ScatterOp;
using kernels::UpdateSettings;

/// An elementwise operand: a view with the output's shape, or, if there is none, the scalar.
struct Input {
  View view = {};
  Scalar scalar = {};
};

/// An arrangement of a weight that a back end's kernels read faster than the weight itself; see `Backend::pack`.
enum class Packing : uint8_t { none, strips, winograd };

/// `out[i] = a[i] b[i] + bias` for each i of the batch. All share one dtype, which is not boolean, int8 or int16.
/// But with no bias, 16-bit factors may have their product and their sums in float32.
struct Gemm {
  View out;        ///< [batch, m, n], contiguous.
  View a;          ///< [batch, m, k], k > 0. One of the last two strides is 1; the others are anything, 0 included.
  View b;          ///< [batch, k, n], likewise.
  View bias = {};  ///< [n], contiguous.
  /// [m], contiguous, for floats and a batch of 1: receives the sums of the rows of `a`. That is a linear layer's bias
  /// gradient, which so costs no launch of its own.
  View row_sums = {};
  View column_sums = {};    ///< [n]: likewise, of the columns of `b`.
  bool accumulate = false;  ///< Adds to what `out` holds. Not with a bias or an epilogue.

  // The epilogue; see `Backend::has_gemm_epilogue`. It has the bits of the elementwise ops that it stands for, so the
  // product is rounded first, and so is the sum.
  View addend = {};  ///< [1, m, n], with contiguous rows that may all be the same one.
  Activation activation = Activation::none;

  View packed_b = {};  ///< What `Backend::pack` has made of the transpose of `b`. May be left out.
};

/// Cross-entropy over contiguous rows. A bad label is reported as a bad index is, and counts as ignored.
struct CrossEntropy {
  View logits;  ///< [rows, classes], floating point.
  View labels;  ///< [rows], int64.
  View weight;  ///< [classes], of the loss's dtype; may be left out.
  /// [2 * rows + 1], float64 for float64 logits and else float32. In its middle, forward writes the divisor of the
  /// loss: for a mean the total weight of the rows not ignored, and else 1. A GPU writes each row's largest logit
  /// before that, and the rest of its log-sum-exp after it. Their sum would lose that rest beside a huge logit.
  View saved;
  int64_t ignore_index;
  bool reduce;  ///< The loss is one number, not one per row.
  bool mean;    ///< With `reduce`: divide it by the total weight.
};

/// One parameter in an optimizer step: contiguous arrays of `count` elements. Unused state is null.
struct UpdateSlot {
  static constexpr int arrays = 5;  ///< The parameter, its gradient, and up to three arrays of state.
  void* data[arrays];
  Storage* storage[arrays];
  int64_t count;

  // Only a GPU is given these.
  struct Extra {
    void* data = nullptr;
    Storage* storage = nullptr;
  };
  Extra copy = {};  ///< Receives the new parameter as `copy_dtype`, which has 16 bits.
  DType copy_dtype = bfloat16;
  Extra skipped = {};  ///< One int64: how many of the steps were skipped, and so do not count.
};

/// Multiplies contiguous floating-point arrays, of any dtypes, by a factor that comes from one number on their device.
struct Rescaling {
  std::span<const FlatArray> arrays;
  View number;  ///< Float32 or float64.
  /// The factor is `min(1, max_norm / (number + 1e-6))`; or, with `found_inf`, `1 / number`.
  double max_norm = 0;
  View found_inf = {};  ///< One float32, which is set to 1 if any result is not finite.
};

// These families describe their problems in src/backend/problems.
struct Alignment;
struct Attention;
struct Convolution;
struct Moments;
struct Normalization;
struct Pooling;
struct Program;
struct QuantizedMatrix;
struct QuantizedProduct;
struct Resampling;
struct RecurrentStep;
struct Rows;
struct Sampling;
struct Sorting;
struct Suppression;
enum class RowFusion : uint8_t;

class Paging;
class Queue;

class Backend {
 public:
  /// `bytes` may be 0. The memory is aligned to at least 64 bytes.
  virtual Ref<Storage> allocate(Device device, size_t bytes, Purpose purpose) = 0;
  /// A storage that has no memory until `Storage::provide_memory`. `bytes` is not 0.
  virtual Ref<Storage> allocate_later(Device device, size_t bytes) = 0;

  /// Any layout.
  virtual void fill(const View& out, Scalar value) = 0;
  /// `out[i] = start + i * step`, computed in int64 if both are integers and else in double. One contiguous dimension.
  virtual void arange(const View& out, Scalar start, Scalar step) = 0;
  /// Contiguous, with the dtype that the distribution asks for.
  virtual void random(const View& out, const Draw& draw) = 0;

  /// One shape, any layouts and dtypes.
  virtual void copy(const View& out, const View& in) = 0;
  /// Any layouts; `out` may be exactly one of the inputs. At least one input is a view. Views and scalars are converted
  /// to the compute type of `common_dtype`, which is in the op's domain and, unless the op gives booleans, of the same
  /// category as `out`. If that dtype is a float, no view is int8 or int16.
  virtual void map(MapOp op, const View& out, std::span<const Input> inputs) = 0;
  /// As `map`, but the choices have the dtype of `out`, which is any; both may be scalars.
  virtual void where(const View& out, const View& condition, const Input& if_true, const Input& if_false) = 0;

  /// `out` is contiguous and has the rank of `in`, with size 1 where it is reduced; `in` has any layout and is not
  /// boolean. Sums of integers and positions are int64, and all else has the dtype of `in`; `mean` takes only floats.
  /// NaN wins a maximum or minimum. A position is the first, counted row-major over the reduced dimensions. `prod`
  /// takes only int64, float32 and float64. A sum of 16-bit floats may also be written as float32.
  virtual void reduce(ReduceOp op, const View& out, const View& in) = 0;
  /// Running results along the middle of contiguous [outer, length, inner] views. Positions are int64, and are found in
  /// any dtype; on a GPU, a length above 2^32 needs one of 64 bits. Otherwise both views have one dtype, which is
  /// floating point, or int64 for a sum or a product. Only results that are floats can run `reversed`, from the end.
  virtual void scan(const View& out, const View& in, ScanOp op = ScanOp::sum, bool reversed = false) = 0;

  /// Runs several of the ops above in one pass, with the bits that they give one by one. False, with nothing done, if
  /// the program is too large or has a layout that the back end does not take.
  virtual bool evaluate(const Program& /*program*/) { return false; }
  /// What a program can do with a reduction over such rows.
  virtual RowFusion row_fusion(Device /*device*/, const Rows& /*rows*/) { return {}; }

  virtual void gemm(const Gemm& product) = 0;
  /// Whether `gemm` can apply an addend and an activation to a float product of these sizes, as a rule in its kernel.
  virtual bool has_gemm_epilogue(const Gemm& /*product*/) { return false; }

  /// The packing that suits a product's `b`, or a forward pass's weight. Only dtypes, sizes and layouts are looked at.
  virtual Packing packing_for(const Gemm& /*product*/) { return Packing::none; }
  virtual Packing packing_for(const Convolution& /*problem*/) { return Packing::none; }
  /// Packs an [out, in] matrix that has a stride of 1, or a convolution's weight. A kernel that is not given the result
  /// packs the weight as it goes, so the bits are the same.
  virtual Ref<Storage> pack(const View& /*weight*/, Packing /*packing*/) { return {}; }
  /// Whether there is memory to spare for keeping that many bytes which could be computed again.
  virtual bool has_spare_memory(size_t /*bytes*/) { return false; }

  /// Packs contiguous floats, which are not float64. A block with one that is not finite gets a scale that is not.
  virtual void quantize(const QuantizedMatrix& out, const View& in) = 0;
  /// The reverse, into contiguous floats that are not float64.
  virtual void dequantize(const View& out, const QuantizedMatrix& in) = 0;
  /// Multiplies straight from the blocks. False, with nothing done, if unpacking them for `gemm` is the better way.
  virtual bool multiply_quantized(const QuantizedProduct& product) = 0;

  /// `out[..., i, ...] = in[..., index[..., i, ...], ...]` along `dim`. `index` is int64 and has the shape of `out`, as
  /// `in` has but for `dim`. Any layouts: an index whose other strides are 0 chooses whole rows. `in` may be empty, or
  /// have negative strides. A bad index is an `index_error`, at once on the CPU and at the next host read on a GPU.
  /// With `wraps`, which only a GPU is given, a negative index counts from the end.
  virtual void gather(const View& out, const View& in, int dim, const View& index, bool wraps = false) = 0;
  /// The reverse: `out[..., index[..., i, ...], ...]` is assigned `in[..., i, ...]`, or is combined with it. On a GPU,
  /// the order among repeated indices is not defined. On the CPU a bad index throws before anything is written.
  /// `wraps` is only for assignments that need not be deterministic.
  virtual void scatter(ScatterOp op, const View& out, const View& in, int dim, const View& index,
                       bool wraps = false) = 0;

  /// Along the middle of contiguous floating-point [outer, length, inner] views.
  virtual void softmax(const View& out, const View& in, bool log) = 0;
  /// `out` is the gradient of the input, given the forward `result` and its `gradient`.
  virtual void softmax_backward(const View& out, const View& gradient, const View& result, bool log) = 0;

  /// `loss` is contiguous, and has the dtype of the logits or of `saved`.
  virtual void cross_entropy(const View& loss, const CrossEntropy& problem) = 0;
  /// `out` is like the logits, and may be exactly them; `gradient` is like the loss.
  virtual void cross_entropy_backward(const View& out, const View& gradient, const CrossEntropy& problem) = 0;

  virtual void moments(const Moments& problem) = 0;
  virtual void normalize(const Normalization& problem) = 0;
  virtual void sort(const Sorting& problem) = 0;
  virtual void convolve(const Convolution& problem) = 0;
  virtual void pool(const Pooling& problem) = 0;
  virtual void resample(const Resampling& problem) = 0;
  virtual void sample(const Sampling& problem) = 0;
  virtual void suppress(const Suppression& problem) = 0;
  virtual void align(const Alignment& problem) = 0;
  /// Whether `attend` has kernels for the problem. Where it has none, the front end composes the op from others.
  virtual bool can_attend(const Attention& /*problem*/) { return false; }
  virtual void attend(const Attention& /*problem*/) {}
  virtual void recur(const RecurrentStep& problem) = 0;

  /// One optimizer step over parameters of one floating-point dtype, in as few launches as their number allows. Only a
  /// GPU is given `found_inf`, one float32. Unless it is 0, each slot's `skipped` rises by 1 and nothing else changes.
  virtual void update(Device device, DType dtype, std::span<const UpdateSlot> slots, const UpdateSettings& settings,
                      const View& found_inf = {}) = 0;
  /// The 2-norm of all elements of contiguous floating-point arrays, of any dtypes. `out` is one float32 or float64.
  virtual void total_norm(const View& out, std::span<const FlatArray> arrays) = 0;
  virtual void rescale(const Rescaling& problem) = 0;

 protected:
  ~Backend() = default;  // Back ends outlive every tensor, static ones included.
};

/// A back end whose memory is apart from the host's, and whose work is queued. Each function throws the diagnosis if
/// there is no usable GPU.
class GpuBackend : public Backend {
 public:
  // Memory.

  virtual Ref<Storage> allocate_pinned(size_t bytes, Purpose purpose) = 0;
  /// Memory on `to` that a copy from `from` can start to fill at once. On a GPU that is a block which no kernel still
  /// uses, and on the CPU it is pinned memory while the cap allows. `from` is null for bytes that a `Filler` supplies.
  virtual Ref<Storage> allocate_for_transfer(Device to, const Storage* from, size_t bytes, Purpose purpose) = 0;
  /// The user's device buffer, or host buffer pinned in place. See `BlobOptions` for the deleter.
  virtual Ref<Storage> borrow(void* data, size_t bytes, Device device, std::function<void(void*)> deleter) = 0;
  /// The GPU whose memory `data` points into, managed memory included; else the CPU.
  virtual Device device_holding(const void* data) = 0;
  /// Waits for the copies that use pinned storages over the same memory as a pageable one.
  virtual void wait_for_aliases(const Storage& storage, Access access) = 0;

  virtual Paging& paging(Device device) = 0;

  // Pending values.

  /// Keeps the stream that a `StreamGuard` has chosen, for work that is queued later. Empty for a stream of the
  /// program's own, on which nothing may wait. It holds null for a stream that is never given back.
  virtual std::optional<std::shared_ptr<Queue>> keep_for_later(Queue& queue) = 0;

  // Transfers.

  /// Copies between two devices, after the work that either region conflicts with. Only pageable memory makes it wait:
  /// as a source for room in the staging ring, and as a target for the bytes.
  virtual void copy_across(const Region& to, const Region& from) = 0;
  /// Uploads what `fill` supplies.
  virtual void upload_from(const Region& to, Filler fill) = 0;
  /// The same for many targets, none empty, in few copies. One whose storage is null first gets a new one, which is
  /// returned at its position.
  virtual std::vector<Ref<Storage>> upload_all(Device device, std::span<const Region> targets, TargetFiller fill) = 0;
  /// Uploads host regions, none empty, in few copies. Each gets a storage of its own.
  virtual std::vector<Ref<Storage>> upload_together(Device device, std::span<const Region> sources) = 0;

 protected:
  ~GpuBackend() = default;
};

Backend& cpu_backend();
/// Every build has one. With no usable GPU, `allocate` throws the diagnosis.
GpuBackend& cuda_backend();

inline Backend& backend(Device device) { return device.is_cpu() ? cpu_backend() : cuda_backend(); }

/// To call before the host uses a storage's elements.
inline void note_host_access(Storage& storage, Access access) {
  if (storage.has_aliases() && storage.device().is_cpu() && !storage.is_pinned()) {
    cuda_backend().wait_for_aliases(storage, access);
  }
}

}  // namespace wick::detail
