#pragma once

// The functions that make tensors, called factories, and the random number generator.
//
//     Tensor a = zeros({2, 3}, {.dtype = float64, .device = cuda});
//     Tensor b = randn({2, 3}, cuda);
//
// A factory takes a struct of options, or just a dtype or a device in its place. Every factory returns new memory,
// except `from_blob`, which uses your buffer. No factory waits for a GPU's kernels.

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
/// Bytes may hold anything, and 16-bit integers often hold 16-bit floats, so they do not settle a dtype.
template <class T>
concept NamesDType = Element<T> &&(sizeof(T) > 2 || std::is_same_v<T, bool>);

constexpr Options with(DType dtype) { return {.dtype = dtype}; }
constexpr Options with(Device device) { return {.device = device}; }
constexpr LikeOptions like_with(DType dtype) { return {.dtype = dtype}; }
constexpr LikeOptions like_with(Device device) { return {.device = device}; }
Tensor copy_elements(const void* elements, const Shape& shape, DType dtype, const Options& options);
Tensor copy_rows(const std::vector<Tensor>& rows, const Options& options);

/// A seed that follows from that of this thread's generator, and differs at each call until that is seeded again.
uint64_t derive_seed();
}  // namespace detail

// Constants and ranges.

/// Uninitialised elements.
[[nodiscard]] Tensor empty(const Shape& shape, const Options& options = {});
[[nodiscard]] Tensor zeros(const Shape& shape, const Options& options = {});
[[nodiscard]] Tensor ones(const Shape& shape, const Options& options = {});
/// The default dtype follows the value: boolean, int64 or float32.
[[nodiscard]] Tensor full(const Shape& shape, Scalar value, const Options& options = {});

/// `steps` evenly spaced values from `start` to `end`, both included.
[[nodiscard]] Tensor linspace(Real start, Real end, Integer steps, const Options& options = {});
/// Ones on the diagonal of an `n` by `m` matrix, and zeros elsewhere.
[[nodiscard]] Tensor eye(Integer n, Integer m, const Options& options = {});
[[nodiscard]] Tensor eye(Integer n, const Options& options = {});

/// `start`, `start + step` and so on, short of `end`. The default dtype is int64 if all three are integers.
[[nodiscard]] Tensor arange(Scalar end, const Options& options = {});
[[nodiscard]] Tensor arange(Scalar start, Scalar end, const Options& options = {});
[[nodiscard]] Tensor arange(Scalar start, Scalar end, Scalar step, const Options& options = {});

// Contiguous tensors with the shape of `other`, and its dtype and device unless the options name others.

[[nodiscard]] Tensor empty_like(const Tensor& other, const LikeOptions& options = {});
[[nodiscard]] Tensor zeros_like(const Tensor& other, const LikeOptions& options = {});
[[nodiscard]] Tensor ones_like(const Tensor& other, const LikeOptions& options = {});
[[nodiscard]] Tensor full_like(const Tensor& other, Scalar value, const LikeOptions& options = {});
[[nodiscard]] Tensor rand_like(const Tensor& other, const LikeOptions& options = {});
[[nodiscard]] Tensor randn_like(const Tensor& other, const LikeOptions& options = {});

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

[[nodiscard]] Tensor rand(const Shape& shape, const Options& options = {});   ///< Uniform in [0, 1).
[[nodiscard]] Tensor randn(const Shape& shape, const Options& options = {});  ///< Standard normal.
/// Integers in [low, high); int64 by default.
[[nodiscard]] Tensor randint(Integer low, Integer high, const Shape& shape, const Options& options = {});
[[nodiscard]] Tensor randint(Integer high, const Shape& shape, const Options& options = {});
/// 0 to `count - 1` in random order; int64 by default.
[[nodiscard]] Tensor randperm(Integer count, const Options& options = {});

// From your own values or memory.

/// A one-dimensional copy of the values. The default dtype is that of the elements.
template <class T, size_t Extent>
[[nodiscard]] Tensor tensor(std::span<T, Extent> values, const Options& options = {}) {
  return detail::copy_elements(values.data(), values.size(), dtype_of<std::remove_const_t<T>>, options);
}
template <Element T>
[[nodiscard]] Tensor tensor(std::initializer_list<T> values, const Options& options = {}) {
  return detail::copy_elements(values.begin(), values.size(), dtype_of<T>, options);
}
template <Element T>
[[nodiscard]] Tensor tensor(const std::vector<T>& values, const Options& options = {}) {
  return detail::copy_elements(values.data(), values.size(), dtype_of<T>, options);
}
[[nodiscard]] Tensor tensor(const std::vector<bool>& values, const Options& options = {});
/// A matrix, from rows of one length: `tensor({{1.f, 2.f}, {3.f, 4.f}})`.
template <Element T>
[[nodiscard]] Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, const Options& options = {}) {
  std::vector<Tensor> parts;
  parts.reserve(rows.size());
  for (const std::initializer_list<T>& row : rows) parts.push_back(tensor(row));
  return detail::copy_rows(parts, options);
}
/// One value, with no dimensions.
template <Element T>
[[nodiscard]] Tensor tensor(T value, Options options = {}) {
  options.dtype = options.dtype.value_or(dtype_of<T>);
  return full({}, value, options);
}

/// The pointer that `from_blob` is given, with the dtype that its type names, if it names one.
struct BlobPointer {
  BlobPointer(std::nullptr_t) {}
  template <class T>
  BlobPointer(T* pointer) : address(pointer) {
    if constexpr (detail::NamesDType<T>) dtype = dtype_of<T>;
  }

  void* address = nullptr;
  std::optional<DType> dtype;
};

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
///
/// A pointer to `float`, `double`, `int32_t`, `int64_t` or `bool` gives the dtype, and naming another one throws. A
/// `void*` means float32, an `int8_t*` int8 and an `int16_t*` int16, unless you name a dtype. Any other pointer, one to
/// bytes included, needs a dtype.
[[nodiscard]] Tensor from_blob(BlobPointer data, const Shape& shape, DType dtype, BlobOptions options = {});
[[nodiscard]] Tensor from_blob(BlobPointer data, const Shape& shape, const Shape& strides, DType dtype,
                               BlobOptions options = {});
template <class T>
requires std::is_void_v<T> ||(Element<T> && !std::is_same_v<T, uint8_t>) [[nodiscard]] Tensor
    from_blob(T* data, const Shape& shape, BlobOptions options = {}) {
  return from_blob(data, shape, dtype_of<std::conditional_t<std::is_void_v<T>, float, T>>, std::move(options));
}
[[nodiscard]] inline Tensor from_blob(std::nullptr_t, const Shape& shape) { return from_blob(nullptr, shape, float32); }

/// Writes the bytes that start at `offset` into `piece`. Called for separate pieces from several threads at once.
using ByteReader = std::function<void(size_t offset, std::span<std::byte> piece)>;

/// A contiguous tensor whose bytes `read` supplies. For a GPU the pieces go straight into pinned staging memory while
/// earlier ones are in flight, so the whole is never in RAM. It returns once all are read, or throws what `read` threw.
[[nodiscard]] Tensor from_reader(const Shape& shape, const ByteReader& read, const Options& options = {});

// The same factories, given a dtype or a device alone.

[[nodiscard]] Tensor empty(const Shape& shape, OneOption auto option) { return empty(shape, detail::with(option)); }
[[nodiscard]] Tensor zeros(const Shape& shape, OneOption auto option) { return zeros(shape, detail::with(option)); }
[[nodiscard]] Tensor ones(const Shape& shape, OneOption auto option) { return ones(shape, detail::with(option)); }
[[nodiscard]] Tensor full(const Shape& shape, Scalar value, OneOption auto option) {
  return full(shape, value, detail::with(option));
}
[[nodiscard]] Tensor arange(Scalar end, OneOption auto option) { return arange(end, detail::with(option)); }
[[nodiscard]] Tensor arange(Scalar start, Scalar end, OneOption auto option) {
  return arange(start, end, detail::with(option));
}
[[nodiscard]] Tensor arange(Scalar start, Scalar end, Scalar step, OneOption auto option) {
  return arange(start, end, step, detail::with(option));
}
[[nodiscard]] Tensor linspace(Real start, Real end, Integer steps, OneOption auto option) {
  return linspace(start, end, steps, detail::with(option));
}
[[nodiscard]] Tensor eye(Integer n, Integer m, OneOption auto option) { return eye(n, m, detail::with(option)); }
[[nodiscard]] Tensor eye(Integer n, OneOption auto option) { return eye(n, detail::with(option)); }
[[nodiscard]] Tensor empty_like(const Tensor& other, OneOption auto option) {
  return empty_like(other, detail::like_with(option));
}
[[nodiscard]] Tensor zeros_like(const Tensor& other, OneOption auto option) {
  return zeros_like(other, detail::like_with(option));
}
[[nodiscard]] Tensor ones_like(const Tensor& other, OneOption auto option) {
  return ones_like(other, detail::like_with(option));
}
[[nodiscard]] Tensor full_like(const Tensor& other, Scalar value, OneOption auto option) {
  return full_like(other, value, detail::like_with(option));
}
[[nodiscard]] Tensor rand_like(const Tensor& other, OneOption auto option) {
  return rand_like(other, detail::like_with(option));
}
[[nodiscard]] Tensor randn_like(const Tensor& other, OneOption auto option) {
  return randn_like(other, detail::like_with(option));
}
[[nodiscard]] Tensor rand(const Shape& shape, OneOption auto option) { return rand(shape, detail::with(option)); }
[[nodiscard]] Tensor randn(const Shape& shape, OneOption auto option) { return randn(shape, detail::with(option)); }
[[nodiscard]] Tensor randint(Integer low, Integer high, const Shape& shape, OneOption auto option) {
  return randint(low, high, shape, detail::with(option));
}
[[nodiscard]] Tensor randint(Integer high, const Shape& shape, OneOption auto option) {
  return randint(high, shape, detail::with(option));
}
[[nodiscard]] Tensor randperm(Integer count, OneOption auto option) { return randperm(count, detail::with(option)); }
template <Element T>
[[nodiscard]] Tensor tensor(std::initializer_list<T> values, OneOption auto option) {
  return tensor(values, detail::with(option));
}
template <Element T>
[[nodiscard]] Tensor tensor(std::initializer_list<std::initializer_list<T>> rows, OneOption auto option) {
  return tensor(rows, detail::with(option));
}
template <class Values>
[[nodiscard]] Tensor tensor(const Values& values, OneOption auto option) {
  return tensor(values, detail::with(option));
}
[[nodiscard]] Tensor from_reader(const Shape& shape, const ByteReader& read, OneOption auto option) {
  return from_reader(shape, read, detail::with(option));
}

// `randn` and `rand` under TensorFlow's names.

[[nodiscard]] inline Tensor random_normal(const Shape& shape, const Options& options = {}) {
  return randn(shape, options);
}
[[nodiscard]] Tensor random_normal(const Shape& shape, OneOption auto option) { return randn(shape, option); }
[[nodiscard]] inline Tensor random_uniform(const Shape& shape, const Options& options = {}) {
  return rand(shape, options);
}
[[nodiscard]] Tensor random_uniform(const Shape& shape, OneOption auto option) { return rand(shape, option); }

}  // namespace wick
