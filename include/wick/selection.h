#pragma once

// Indexing a tensor with other tensors, as in `a[mask]` or `a[{range(1, 3), indices}]`. tensor.h includes this header.

#include <wick/tensor.h>

namespace WICK_API wick {

/// One entry of a list of indices: an `Index`, an integer tensor, or a boolean mask that covers as many dimensions as
/// it has. An undefined tensor, written `{}`, stands for a whole dimension. For `a` of shape [2, 3, 4], and lists `i`
/// and `j` of 5 integers:
///
///     a[{range(), i}];      // [2, 5, 4]
///     a[{ellipsis, i, j}];  // [2, 5]. The tensors broadcast together, and their shape takes their place.
///     a[{i, range(), j}];   // [5, 3]. If the tensors are not neighbours, their shape goes in front.
///     a[{0, range(), j}];   // [3, 5]. A position is applied first, as in PyTorch. NumPy would give [5, 3].
///
/// In a list with no undefined tensor, an integer tensor with no dimensions is placed as a position is.
class TensorIndex {
 public:
  TensorIndex() = default;
  TensorIndex(const Tensor& tensor) : tensor_(tensor) {}
  TensorIndex(const Index& index) : index_(index), is_tensor_(false) {}
  TensorIndex(const Range& range) : TensorIndex(Index(range)) {}
  template <detail::SameKind<int64_t> T>
  TensorIndex(T position) : TensorIndex(Index(position)) {}

  const Tensor* tensor() const { return is_tensor_ ? &tensor_ : nullptr; }  ///< Null for an `Index`.
  const Index& index() const { return index_; }                             ///< `range()` for a tensor.

 private:
  Tensor tensor_;
  Index index_ = Range();
  bool is_tensor_ = true;
};

namespace detail {

/// Borrows a list of indices, so it is only for parameters.
class IndexList {
 public:
  IndexList(std::initializer_list<TensorIndex> entries);
  IndexList(const std::vector<TensorIndex>& entries);
  IndexList(const std::vector<Tensor>& tensors);

  size_t size() const { return size_; }
  TensorIndex operator[](size_t position) const;

 protected:
  explicit IndexList(const Tensor* only) : tensors_(only), size_(1) {}

 private:
  const TensorIndex* entries_ = nullptr;
  const Tensor* tensors_ = nullptr;
  size_t size_;
};

/// What is between the brackets of `a[indices]`. It carries the `Statement`, as `[]` takes only one argument.
struct Subscript : IndexList {
  Subscript(const Tensor& indices);
  Subscript(std::initializer_list<TensorIndex> entries);

  Statement statement;
};

}  // namespace detail

/// The result of `a[mask]` or `a[indices]`. It is a copy of the chosen elements that remembers where they came from.
///
///     a[mask] = 0;             // Writes into a.
///     a[indices] += 1;         // Writes into a.
///     a[mask].fill_(0);        // Does not compile, because it would change only the copy.
///     a[indices][0].fill_(0);  // Throws, for the same reason.
///     Tensor c = a[indices];   // The copy now has a name, so you may write to it.
///
/// The copy also becomes writable when you pass it to a parameter of type `Tensor`, or convert it with `to`.
///
/// These assignments wait for the GPU in the same cases as `index_put_`. If every index is a single number, as in
/// `a[argmax(v)]`, PyTorch would return a view. wick's copy cannot act as one, so it can never be written: `clone()` it
/// first.
class Selection : public Tensor {
 public:
  Selection(const Selection&) = default;
  ~Selection() = default;

  using Tensor::operator=;
  Selection& operator=(const Selection&) & = default;
  void operator=(const Selection& source) &&;
  void operator=(const Tensor& source) &&;
  void operator=(Scalar value) &&;
  void operator+=(const Operand& other) &&;
  void operator-=(const Operand& other) &&;
  void operator*=(const Operand& other) &&;
  void operator/=(const Operand& other) &&;

  /// \cond
#define WICK_OWN_WRITE(name, parameters) \
  using Tensor::name;                    \
  template <class... Arguments>          \
  void name(Arguments&&...)&& = delete; /* It would change only a copy. Write a[index] = value, or index_put_. */
#define WICK_WRITE(name, parameters, ...) WICK_OWN_WRITE(name, parameters)
#define WICK_WRITE_OVERLOAD(...)
#define WICK_METHOD(...)
#include <wick/methods.inc>
  void index_put_(const detail::IndexList&, const Operand&, Flag = false) && = delete;
  /// \endcond

 private:
  friend class Tensor;
  Selection(Tensor values, Tensor origin, std::vector<Tensor> indices);

  Tensor origin_;  ///< The tensor that was indexed, or its view at the positions and ranges.
  std::vector<Tensor> indices_;
};

}  // namespace wick
