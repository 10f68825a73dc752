#pragma once

// `Tensor`, an array of numbers on the CPU or a GPU.
//
//     Tensor a = zeros({2, 3});
//     Tensor b = a;          // Another handle to the same tensor.
//     Tensor row = a[0];     // A view of part of the same memory.
//     Tensor c = a.clone();  // A copy with memory of its own.
//     row.fill_(1);          // a and b see the change, and c does not.
//     a.pow(2).sum(1);       // Ops are methods too: this is sum(pow(a, 2), 1).
//
// Tensors that share memory are said to alias each other. Each group of members below says whether its results alias
// the tensor. Nothing here waits for the GPU unless it says so.

#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <wick/detail/refuse.h>
#include <wick/device.h>
#include <wick/dtype.h>
#include <wick/error.h>
#include <wick/index.h>
#include <wick/shape.h>

namespace WICK_API wick {

class Selection;
class Tensor;
struct Options;
struct STFTOptions;
struct ValuesAndIndices;
enum class QuantileInterpolation;
enum class Reduce;

namespace linalg {
struct QR;
struct SignAndLog;
}  // namespace linalg

namespace detail {

class IndexList;
class Link;
struct Subscript;
struct TensorImpl;
struct TensorAccess;

/// A hidden argument of indexing by tensors. C++ destroys it at the end of the statement that indexes, and until then
/// it makes writes to the result throw, since they would be lost; see selection.h.
class Statement {
 public:
  Statement() = default;
  ~Statement();
  Statement(const Statement&) = delete;
  Statement& operator=(const Statement&) = delete;

  void guard(const Tensor& copy) const;

 private:
  mutable TensorImpl* copy_ = nullptr;
};

}  // namespace detail

/// An argument that is a tensor or a number. It only borrows the tensor, so do not keep one.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(Scalar scalar) : scalar_(scalar) {}
  template <class T, std::enable_if_t<std::is_arithmetic_v<T>, int> = 0>
  Operand(T number) : scalar_(number) {}
  template <class T>
  Operand(Strict<T> number) : scalar_(T(number)) {}

  const Tensor* tensor() const { return tensor_; }  ///< Null for a number.
  Scalar scalar() const { return scalar_; }

 private:
  const Tensor* tensor_ = nullptr;
  Scalar scalar_;
};

/// A handle to a strided array on one device. Copies of the handle alias; `clone()` copies the elements.
///
/// GPU work and transfers are queued, and each call returns at once unless its comment says that it waits. Any later
/// use through wick, on any stream or on the host, is ordered after the work that it conflicts with. The
/// elements may not be computed until they are first needed; see fusion.h.
class Tensor {
 public:
  /// An undefined tensor. It stands for "no bias" or "no gradient"; any other use throws.
  Tensor() noexcept : impl_(nullptr) {}
  Tensor(const Tensor& other) noexcept;
  Tensor(Tensor&& other) noexcept : impl_(nullptr) {
    if (other.is_linked()) [[unlikely]] {
      take_linked(other, /*is_assignment=*/false);
    } else {
      impl_ = std::exchange(other.impl_, nullptr);
    }
  }
  /// Gives the copy that `a[indices]` has made a name, so that it can be written.
  Tensor(Selection&& selection) noexcept;
  ~Tensor() {
    if (impl_ != nullptr) release();
  }

  /// Assigning to a name rebinds the handle, which then aliases `other`. If the name is a module's parameter or buffer,
  /// the module and its copies have `other` from then on.
  Tensor& operator=(const Tensor& other) & noexcept;
  Tensor& operator=(Tensor&& other) & noexcept;
  /// Assigning to a temporary, as in `a[0] = b`, writes through with broadcasting. It throws if nothing else could see
  /// the write, as in `(a + b) = c` or `a[mask][0] = c`.
  void operator=(const Tensor& source) &&;
  void operator=(Scalar value) &&;

  // Properties. None reads an element.

  bool defined() const noexcept { return target() != nullptr; }
  /// Whether both handles are the same tensor, as tied weights are. Views of a tensor are not.
  bool is_same(const Tensor& other) const noexcept { return target() == other.target(); }
  /// A key for maps and sets: equal for two live handles exactly if `is_same` holds.
  const void* id() const noexcept { return target(); }

  Shape shape() const;
  const Shape& sizes() const;  ///< `shape()` as libtorch has it: a reference that lasts as long as the tensor.
  Shape strides() const;       ///< In elements, never negative.
  int64_t size(Integer dim) const;
  int64_t stride(Integer dim) const;
  int dim() const;
  int64_t numel() const;
  DType dtype() const;
  DType scalar_type() const { return dtype(); }
  bool is_floating_point() const { return wick::is_floating_point(dtype()); }
  int64_t element_size() const { return static_cast<int64_t>(wick::element_size(dtype())); }
  Device device() const;
  bool is_cpu() const { return device().is_cpu(); }
  bool is_cuda() const { return device().is_cuda(); }
  bool is_contiguous() const;
  bool is_pinned() const;

  // Views. Each aliases this tensor, except where it says that it copies.

  [[nodiscard]] Tensor view(
      const Shape& shape) const;  ///< One size may be -1. Throws where the strides do not allow it.
  [[nodiscard]] Tensor reshape(const Shape& shape) const;  ///< A view where the strides allow it, else a copy.
  [[nodiscard]] Tensor flatten(Integer start_dim = 0, Integer end_dim = -1) const;  ///< Aliases as `reshape` does.
  [[nodiscard]] Tensor view_as(const Tensor& other) const;
  [[nodiscard]] Tensor reshape_as(const Tensor& other) const;
  [[nodiscard]] Tensor expand_as(const Tensor& other) const;
  [[nodiscard]] Tensor transpose(Integer dim0, Integer dim1) const;
  [[nodiscard]] Tensor t() const;   ///< The transpose of a tensor of at most two dimensions.
  [[nodiscard]] Tensor mT() const;  ///< The transpose of each matrix in the last two dimensions.
  [[nodiscard]] Tensor permute(const Dims& dims) const;
  [[nodiscard]] Tensor slice(Integer dim, std::optional<Integer> start = {}, std::optional<Integer> end = {},
                             Integer step = 1) const;
  [[nodiscard]] Tensor narrow(Integer dim, Integer start, Integer length) const;
  [[nodiscard]] Tensor select(Integer dim, Integer index) const;
  [[nodiscard]] Tensor expand(const Shape& shape) const;  ///< -1 keeps a size.
  [[nodiscard]] Tensor squeeze() const;
  [[nodiscard]] Tensor squeeze(Integer dim) const;
  [[nodiscard]] Tensor unsqueeze(Integer dim) const;
  [[nodiscard]] Tensor operator[](const Index& index) const&;
  [[nodiscard]] Tensor operator[](std::initializer_list<Index> indices) const&;
  /// Indexing a temporary lets go of it, which is how an assignment to the result can tell that it would be lost.
  [[nodiscard]] Tensor operator[](const Index& index) &&;
  [[nodiscard]] Tensor operator[](std::initializer_list<Index> indices) &&;
  /// libtorch's spelling of `a[{...}]`.
  [[nodiscard]] Tensor index(std::initializer_list<Index> indices) const&;
  [[nodiscard]] Tensor index(std::initializer_list<Index> indices) &&;

  // Indexing by tensors. The result is a copy, and assigning to it writes into this tensor. A mask on a GPU waits, to
  // learn the count; `masked_fill_` does not.

  /// `a[indices]` has the rows that an integer tensor names, and `a[mask]` the elements where a mask is true. In
  /// `a[{range(1, 3), indices}]` they are mixed with other entries; see `TensorIndex`.
  [[nodiscard]] Selection operator[](const detail::Subscript& indices) const&;
  [[nodiscard]] Selection operator[](const detail::Subscript& indices) &&;
  /// The same as `a[{...}]`. It takes a list in braces, or a vector of `TensorIndex` or of `Tensor`.
  [[nodiscard]] Selection index(const detail::IndexList& indices, const detail::Statement& statement = {}) const&;
  [[nodiscard]] Selection index(const detail::IndexList& indices, const detail::Statement& statement = {}) &&;

  // Copies and conversions. All but `clone` return this tensor itself if nothing would change. Gradients flow through
  // all of them.

  /// An upload never waits for kernels, and a pageable source can be reused on return. A download lands in pinned
  /// memory, where its first use waits for it; only past `gpu::set_pinned_memory_limit` does this call wait.
  [[nodiscard]] Tensor to(Device device, Place place = Place::here()) const;
  [[nodiscard]] Tensor to(DType dtype) const;
  /// Converts on whichever side lets fewer bytes cross the bus. So a download to a wider dtype waits.
  [[nodiscard]] Tensor to(Device device, DType dtype, Place place = Place::here()) const;
  /// `to` the device and the dtype of `other`.
  [[nodiscard]] Tensor to(const Tensor& other, Place place = Place::here()) const;
  [[nodiscard]] Tensor type_as(const Tensor& other, Place place = Place::here()) const;  ///< The same.
  [[nodiscard]] Tensor cpu(Place place = Place::here()) const;
  /// `to` the first GPU, unless it is on a GPU already.
  [[nodiscard]] Tensor cuda(Place place = Place::here()) const;
  [[nodiscard]] Tensor clone() const;  ///< Always a copy, and contiguous.
  [[nodiscard]] Tensor contiguous() const;
  /// A CPU tensor in page-locked memory, which a GPU reads with no staging.
  [[nodiscard]] Tensor pin_memory(Place place = Place::here()) const;

  // Reading on the host.

  /// The only element, converted to `T`. Waits for it.
  template <class T>
  T item(Place place = Place::here()) const {
    constexpr bool is_number = std::is_constructible_v<T, double> || std::is_enum_v<T>;
    static_assert(is_number, "item<T>() gives a number: write item<float>(), item<int64_t>() or the like");
    if constexpr (is_number) return read_item(place).as<T>();
    __builtin_unreachable();
  }

  /// All elements in row-major order, converted to `T`, from any device and layout. Waits for them.
  template <class T>
  std::vector<T> to_vector(Place place = Place::here()) const {
    static_assert(Element<T>, "to_vector<T>() needs float, double, bool, uint8_t or a signed integer such as int64_t");
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values;
    if constexpr (Element<T>) {
      try {
        values.resize(static_cast<size_t>(numel()));
      } catch (const std::exception&) {
        refuse_vector(dtype_of<T>);
      }
      read_all(values.data(), dtype_of<T>, place);
    }
    if constexpr (std::is_same_v<T, bool>) {
      return std::vector<T>(values.begin(), values.end());
    } else {
      return values;
    }
  }

  /// The first element's address; mind `strides()`. `T` is the dtype's C++ type or `void`, and const if you only read.
  /// On the CPU it waits for copies in flight. On a GPU it does not wait: the pointer is good for work that you queue
  /// on the current stream before the tensor's next use through wick. Unless `T` is const, whatever a backward pass
  /// needs of this tensor is copied, so your writes cannot spoil a gradient.
  template <class T>
  T* data(Place place = Place::here()) const {
    std::optional<DType> expected;
    using Plain = std::remove_const_t<T>;
    static_assert(Element<Plain> || std::is_void_v<T>,
                  "data<T>() needs the C++ type of the dtype, such as float, or void for a 16-bit float");
    if constexpr (Element<Plain>) expected = dtype_of<Plain>;
    return static_cast<T*>(address(expected, !std::is_const_v<T>, place));
  }

  /// libtorch's name for `data`.
  template <class T = void>
  T* data_ptr(Place place = Place::here()) const {
    return data<T>(place);
  }

  /// Waits until no queued work reads or writes this tensor's memory. Only users of raw pointers need it.
  void wait(Place place = Place::here()) const;
  /// Whether `wait()` would return at once.
  bool ready(Place place = Place::here()) const;

#define WICK_METHOD(Result, name, parameters, ...) [[nodiscard]] Result name parameters const;
#define WICK_OWN_WRITE(name, parameters) const Tensor& name parameters const;
#define WICK_WRITE(name, parameters, ...) WICK_OWN_WRITE(name, parameters)
#define WICK_WRITE_OVERLOAD WICK_WRITE
#define WICK_OR(value) = value
#include <wick/methods.inc>

  Tensor& operator+=(const Operand& other) &;
  Tensor& operator-=(const Operand& other) &;
  Tensor& operator*=(const Operand& other) &;
  Tensor& operator/=(const Operand& other) &;
  void operator+=(const Operand& other) &&;
  void operator-=(const Operand& other) &&;
  void operator*=(const Operand& other) &&;
  void operator/=(const Operand& other) &&;

  // Gradients. See also autograd.h.

  bool requires_grad() const;
  /// Makes a floating-point leaf collect gradients, or freezes it. Returns this tensor.
  Tensor requires_grad_(bool required = true) const;
  Tensor set_requires_grad(bool required) const { return requires_grad_(required); }  ///< The same.
  /// Whether no recorded op produced it.
  bool is_leaf() const;
  /// The name of the recorded op that produced it, such as "mul"; empty for a leaf.
  std::string grad_fn() const;
  /// What `backward()` has summed into this leaf, not a copy; undefined if nothing.
  [[nodiscard]] Tensor grad() const;
  /// Replaces the gradient with a tensor of this shape, dtype and device, not with a copy. An undefined one clears it.
  void set_grad(const Tensor& gradient) const;
  /// An alias that is cut off from the autograd graph.
  [[nodiscard]] Tensor detach() const;
  /// Adds this tensor's gradient to every leaf that requires one. `gradient` may be left out for a single element.
  /// Frees the autograd graph unless `retain_graph` is set. `create_graph` keeps it too, and gives each `grad()` a
  /// graph.
  void backward(const Tensor& gradient = {}, Flag retain_graph = false, Flag create_graph = false) const;

  WICK_REFUSE(explicit operator bool() const, "write x.defined(), x.item<bool>() or x.any().item<bool>()");
  WICK_REFUSE(Scalar item() const, "name the type, as in x.item<float>()");
  WICK_REFUSE(Tensor data() const, "write x.detach() for a tensor, or x.data<float>() for a pointer");
  WICK_REFUSE(Tensor to(const Options&) const, "write x.to(y), or x.to(device, dtype)");
  WICK_REFUSE(Tensor to(Device, Flag) const, "write x.to(device), which needs no non_blocking");
  WICK_REFUSE(Tensor detach_() const, "write x = x.detach()");
  WICK_REFUSE(Tensor squeeze_(Integer = 0) const, "a shape never changes: write x = x.squeeze(dim)");
  WICK_REFUSE(Tensor unsqueeze_(Integer) const, "a shape never changes: write x = x.unsqueeze(dim)");
  WICK_REFUSE(Tensor transpose_(Integer, Integer) const, "a shape never changes: write x = x.transpose(dim0, dim1)");
  WICK_REFUSE(Tensor t_() const, "a shape never changes: write x = x.t()");
  WICK_REFUSE(Tensor resize_(const Shape&) const, "a shape never changes: write x = x.reshape(shape)");
  WICK_REFUSE(void retain_grad() const, "write grad({loss}, {x}), which takes any tensor of the graph");
  WICK_REFUSE(void svd(Flag = true, Flag = true) const, "write linalg::svd(x, false), whose vh is the transpose of V");

 private:
  friend class detail::Link;
  friend struct detail::TensorAccess;

  // With this bit set, `impl_` is the address of another handle, which holds the tensor: see detail/member.h.
  static constexpr uintptr_t link_bit = 1;
  bool is_linked() const noexcept { return (reinterpret_cast<uintptr_t>(impl_) & link_bit) != 0; }
  Tensor* link() const noexcept { return reinterpret_cast<Tensor*>(reinterpret_cast<uintptr_t>(impl_) - link_bit); }
  detail::TensorImpl* target() const noexcept { return is_linked() ? link()->impl_ : impl_; }
  void copy_linked(const Tensor& other, bool is_assignment) noexcept;
  void take_linked(Tensor& other, bool is_assignment) noexcept;

  void release() noexcept;
  [[noreturn]] void refuse_vector(DType dtype) const;
  Scalar read_item(Place place) const;
  void read_all(void* destination, DType dtype, Place place) const;
  void* address(std::optional<DType> expected, bool writable, Place place) const;

  detail::TensorImpl* impl_;
};

/// Moves leaf tensors to `device` in place, with their gradients and optimizer state, so that every handle to them
/// follows. Earlier views stay behind. It waits no more than `Tensor::to` does, and gathers uploads into few copies. If
/// memory runs out, nothing has moved.
void move_to(std::span<const Tensor> tensors, Device device, Place place = Place::here());

/// Converts floating-point leaves to `dtype` in the same way, with their gradients and optimizer state. For a 16-bit
/// `dtype`, that state is float32. Other tensors stay as they are.
void convert_to(std::span<const Tensor> tensors, DType dtype);

/// The elements, shape, dtype and device, with the middle of long dimensions left out. Waits for the elements.
std::string to_string(const Tensor& tensor, Place place = Place::here());
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);  ///< Waits for the elements.

}  // namespace wick

#include <wick/selection.h>
