#pragma once

// Making tensors, and random numbers. Only `from_blob` aliases anything, and no factory waits for a GPU's kernels. In
// place of its options, one takes a dtype or a device alone: `zeros({2}, cuda)`.

#include <cstddef>
#include <functional>

#include <wick/tensor.h>

namespace WICK_API wick {

/// What a new tensor is like.
struct Options {
  std::optional<DType> dtype = {};  ///< Unset: float32, unless the factory says otherwise.
  Device device = cpu;
  bool pinned = false;  ///< Page-locked host memory; see `Tensor::pin_memory`.
  bool requires_grad = false;
};

/// What a new tensor is like, where the fields that are unset come from another.
struct LikeOptions {
  std::optional<DType> dtype = {};
  std::optional<Device> device = {};
  bool requires_grad = false;
};

/// A dtype or a device, which a factory takes for its options with only that field set.
template <class T>
concept OneOption = std::is_same_v<T, DType> || std::is_same_v<T, Device>;

namespace detail {
constexpr Options with(DType dtype) { return {.dtype = dtype}; }
constexpr Options with(Device device) { return {.device = device}; }
constexpr LikeOptions like_with(DType dtype) { return {.dtype = dtype}; }
constexpr LikeOptions like_with(Device device) { return {.device = device}; }
Tensor copy_elements(const void* elements, size_t count, DType dtype, const Options& options);
}  // namespace detail

// Constants and ranges.

/// Uninitialised elements.
Tensor empty(const Shape& shape, const Options& options = {});
Tensor zeros(const Shape& shape, const Options& options = {});
Tensor ones(const Shape& shape, const Options& options = {});
/// The default dtype follows the value: boolean, int64 or float32.
Tensor full(const Shape& shape, Scalar value, const Options& options = {});

/// `steps` evenly spaced values from `start` to `end`, both included.
Tensor linspace(double start, double end, int64_t steps, const Options& options = {});
/// Ones on the diagonal of an `n` by `m` matrix, and zeros elsewhere.
Tensor eye(int64_t n, int64_t m, const Options& options = {});
Tensor eye(int64_t n, const Options& options = {});

/// `start`, `start + step` and so on, short of `end`. The default dtype is int64 if all three are integers.
Tensor arange(Scalar end, const Options& options = {});
Tensor arange(Scalar start, Scalar end, const Options& options = {});
Tensor arange(Scalar start, Scalar end, Scalar step, const Options& options = {});

// Contiguous tensors with the shape of `other`, and its dtype and device unless the options name others.

Tensor empty_like(const Tensor& other, const LikeOptions& options = {});
Tensor zeros_like(const Tensor& other, const LikeOptions& options = {});
Tensor ones_like(const Tensor& other, const LikeOptions& options = {});
Tensor full_like(const Tensor& other, Scalar value, const LikeOptions& options = {});
Tensor rand_like(const Tensor& other, const LikeOptions& options = {});
Tensor randn_like(const Tensor& other, const LikeOptions& options = {});

// Random numbers.

/// Seeds the one generator that all devices and threads share. A value depends only on the seed, the number of draws
/// since, and its position, so the CPU and every GPU give the same; normal values agree within rounding.
void manual_seed(uint64_t seed);

/// All that a generator holds.
struct RngState {
  uint64_t seed = 0;
  uint64_t draws = 0;

  bool operator==(const RngState&) const = default;
};

RngState get_rng_state();
void set_rng_state(RngState state);

/// While one lives, this thread has a generator of its own that starts at `state`, and the shared one stays as it is.
class LocalRng {
 public:
  explicit LocalRng(RngState state);
  ~LocalRng();
  LocalRng(const LocalRng&) = delete;
  LocalRng& operator=(const LocalRng&) = delete;

 private:
  RngState state_;
  RngState* outer_;
};

Tensor rand(const Shape& shape, const Options& options = {});   ///< Uniform in [0, 1).
Tensor randn(const Shape& shape, const Options& options = {});  ///< Standard normal.
/// Integers in [low, high); int64 by default.
Tensor randint(int64_t low, int64_t high, const Shape& shape, const Options& options = {});
Tensor randint(int64_t high, const Shape& shape, const Options& options = {});
/// 0 to `count - 1` in random order; int64 by default.
Tensor randperm(int64_t count, const Options& options = {});

// From your own values or memory.

/// A one-dimensional copy of the values. The default dtype is that of the elements.
template <class T, size_t Extent>
Tensor tensor(std::span<T, Extent> values, const Options& options = {}) {
  return detail::copy_elements(values.data(), values.size(), dtype_of<std::remove_const_t<T>>, options);
}
template <Element T>
Tensor tensor(std::initializer_list<T> values, const Options& options = {}) {
  return detail::copy_elements(values.begin(), values.size(), dtype_of<T>, options);
}
template <Element T>
Tensor tensor(const std::vector<T>& values, const Options& options = {}) {
  return detail::copy_elements(values.data(), values.size(), dtype_of<T>, options);
}
Tensor tensor(const std::vector<bool>& values, const Options& options = {});
/// One value, with no dimensions.
template <Element T>
Tensor tensor(T value, Options options = {}) {
  options.dtype = options.dtype.value_or(dtype_of<T>);
  return full({}, value, options);
}

struct BlobOptions {
  Device device = cpu;     ///< Where the buffer is. Device memory is taken as written by work on the current stream.
  bool pin = false;        ///< Page-locks a host buffer in place for as long as the tensor lives.
  bool read_only = false;  ///< Makes every write through wick throw, and so too asking for a pointer to non-const.
  /// Called with the pointer once the last alias is gone and no queued work uses the buffer. Without a deleter,
  /// dropping the last alias of a pinned or device buffer waits for that work, so that you can free the buffer next.
  std::function<void(void*)> deleter = {};
};

/// A tensor over your buffer, with no copy. Strides count elements. Call `wait()` before you touch a pinned or device
/// buffer through your own pointer. If this throws, the buffer is still yours and the deleter is not called.
Tensor from_blob(void* data, const Shape& shape, DType dtype = float32, BlobOptions options = {});
Tensor from_blob(void* data, const Shape& shape, const Shape& strides, DType dtype, BlobOptions options = {});

/// Writes the bytes that start at `offset` into `piece`. Called for separate pieces from several threads at once.
using ByteReader = std::function<void(size_t offset, std::span<std::byte> piece)>;

/// A contiguous tensor whose bytes `read` supplies. For a GPU the pieces go straight into pinned staging memory while
/// earlier ones are in flight, so the whole is never in RAM. It returns once all are read, or throws what `read` threw.
Tensor from_reader(const Shape& shape, const ByteReader& read, const Options& options = {});

// The same factories, given a dtype or a device alone.

Tensor empty(const Shape& shape, OneOption auto option) { return empty(shape, detail::with(option)); }
Tensor zeros(const Shape& shape, OneOption auto option) { return zeros(shape, detail::with(option)); }
Tensor ones(const Shape& shape, OneOption auto option) { return ones(shape, detail::with(option)); }
Tensor full(const Shape& shape, Scalar value, OneOption auto option) {
  return full(shape, value, detail::with(option));
}
Tensor arange(Scalar end, OneOption auto option) { return arange(end, detail::with(option)); }
Tensor arange(Scalar start, Scalar end, OneOption auto option) { return arange(start, end, detail::with(option)); }
Tensor arange(Scalar start, Scalar end, Scalar step, OneOption auto option) {
  return arange(start, end, step, detail::with(option));
}
Tensor linspace(double start, double end, int64_t steps, OneOption auto option) {
  return linspace(start, end, steps, detail::with(option));
}
Tensor eye(int64_t n, int64_t m, OneOption auto option) { return eye(n, m, detail::with(option)); }
Tensor eye(int64_t n, OneOption auto option) { return eye(n, detail::with(option)); }
Tensor empty_like(const Tensor& other, OneOption auto option) { return empty_like(other, detail::like_with(option)); }
Tensor zeros_like(const Tensor& other, OneOption auto option) { return zeros_like(other, detail::like_with(option)); }
Tensor ones_like(const Tensor& other, OneOption auto option) { return ones_like(other, detail::like_with(option)); }
Tensor full_like(const Tensor& other, Scalar value, OneOption auto option) {
  return full_like(other, value, detail::like_with(option));
}
Tensor rand_like(const Tensor& other, OneOption auto option) { return rand_like(other, detail::like_with(option)); }
Tensor randn_like(const Tensor& other, OneOption auto option) { return randn_like(other, detail::like_with(option)); }
Tensor rand(const Shape& shape, OneOption auto option) { return rand(shape, detail::with(option)); }
Tensor randn(const Shape& shape, OneOption auto option) { return randn(shape, detail::with(option)); }
Tensor randint(int64_t low, int64_t high, const Shape& shape, OneOption auto option) {
  return randint(low, high, shape, detail::with(option));
}
Tensor randint(int64_t high, const Shape& shape, OneOption auto option) {
  return randint(high, shape, detail::with(option));
}
Tensor randperm(int64_t count, OneOption auto option) { return randperm(count, detail::with(option)); }
template <Element T>
Tensor tensor(std::initializer_list<T> values, OneOption auto option) {
  return tensor(values, detail::with(option));
}
template <class Values>
Tensor tensor(const Values& values, OneOption auto option) {
  return tensor(values, detail::with(option));
}
Tensor from_reader(const Shape& shape, const ByteReader& read, OneOption auto option) {
  return from_reader(shape, read, detail::with(option));
}

// `randn` and `rand` under TensorFlow's names.

inline Tensor random_normal(const Shape& shape, const Options& options = {}) { return randn(shape, options); }
Tensor random_normal(const Shape& shape, OneOption auto option) { return randn(shape, option); }
inline Tensor random_uniform(const Shape& shape, const Options& options = {}) { return rand(shape, options); }
Tensor random_uniform(const Shape& shape, OneOption auto option) { return rand(shape, option); }

}  // namespace wick
