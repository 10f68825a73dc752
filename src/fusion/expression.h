#pragma once

// An expression is one op that has been called and has not run yet. It belongs to the storage that it will fill, and
// its operands may be pending in turn, so together the expressions form a graph. See pending.h for the rules.

#include <memory>
#include <optional>
#include <span>

#include "src/backend/backend.h"
#include "src/backend/problems/program.h"
#include "src/core/modes.h"

namespace wick::detail::fusion {

/// Strided elements of a storage that may have no memory yet.
struct Array {
  Storage* storage = nullptr;  ///< Null for an operand that was left out, or is a number.
  int64_t offset = 0;
  DType dtype = float32;
  Shape shape = {}, strides = {};

  std::byte* address_in(Storage& memory) const { return memory.held_data() + offset * element_size(dtype); }
  /// The same elements in another storage, which has memory.
  View view_in(Storage& memory) const { return {address_in(memory), &memory, dtype, shape, strides}; }
  View view() const { return storage != nullptr ? view_in(*storage) : View{}; }
  /// Whether it has each of its storage's elements exactly once.
  bool is_whole() const;
};

/// An operand: an array or, if there is none, the number.
struct Term {
  Array array = {};
  Scalar number = {};
  int64_t start = 0;  ///< For a part of a `join`: the offset of its first element in the result.
};

/// Elementwise ops that follow a product, in this order. Each may be left out, and each rounds to the result's dtype.
struct Epilogue {
  /// Contiguous, with a number for each channel. With all three the op is `ScaleAbout`. A `shift` alone is added, and
  /// has the result's dtype.
  View centre = {}, scale = {}, shift = {};
  View residual = {};               ///< Laid out like the result, and added to it.
  std::optional<MapOp> activation;  ///< An op with one operand, or `Clamp` to the two numbers below.
  Scalar low = {}, high = {};
};

/// Which ops an `Epilogue` has.
struct EpilogueOutline {
  bool scales = false;  ///< It has `ScaleAbout`.
  bool shifts = false;  ///< It has a `shift` alone.
  bool has_residual = false;
  std::optional<MapOp> activation;
};

/// A matrix product or a convolution, less its arrays. Its operands are computed first and on their own, but its kernel
/// may take on the ops that follow it.
class Product {
 public:
  virtual ~Product() = default;
  /// The dimension of the result that the epilogue's channels lie along.
  virtual int channel_dim() const = 0;
  virtual bool takes(const EpilogueOutline& epilogue) const = 0;
  /// Calls only the back end. Which kernel it runs must not change the product's bits, whatever the epilogue.
  virtual void run(const View& out, std::span<const View> operands, const Epilogue& epilogue) const = 0;
};

enum class Kind : uint8_t {
  map,      ///< `Backend::map`. In this and the next two, the terms have the result's shape.
  where,    ///< `Backend::where`.
  copy,     ///< `Backend::copy`.
  join,     ///< Copies each term to its place in a contiguous result, which has `padding` elsewhere.
  reduce,   ///< `Backend::reduce` of one term, which is laid out as `rows`.
  product,  ///< What `product` says.
};

struct Expression final : Recycled<Expression> {
  static constexpr int most_terms = 4;
  /// A cheap value is stored all the same once this many kernels have computed it.
  static constexpr int most_recomputations = 4;

  explicit Expression(Kind what) : kind(what) {}

  std::span<Term> operands() { return {terms, arity}; }
  std::span<const Term> operands() const { return {terms, arity}; }
  Storage& storage() const { return *result.storage; }
  /// Whether a tensor can still ask for the value, rather than only other expressions.
  bool is_held() const { return storage().owners() > 0; }

  // The op fills these in.
  Kind kind;
  MapOp op = {};
  ReduceOp reduction = {};
  Array result;
  Term terms[most_terms];
  size_t arity = 0;
  std::optional<Scalar> padding;
  Rows rows;
  std::unique_ptr<const Product> product;

  // `defer` fills these in.
  const char* name = nullptr;
  Queue* stream = nullptr;  ///< As in `ThreadModes::streams`.
  std::shared_ptr<Queue> stream_lease;
  Switches switches;
  bool is_in_parallel_branch = false;
  /// For a write in place: the storage that has the target's memory and old elements until the write has run.
  Ref<Storage> home;
  bool is_partial = false;  ///< It writes only some of the target's elements, so no other expression can take it in.
  bool follows_product = false;  ///< Whether it is a product, or one was pending below it at its call.
  int depth = 0;
  Expression *older = nullptr, *newer = nullptr;

  // What the policies remember.
  bool is_wanted = false;  ///< It is among the values that are being asked for together.
  uint64_t request = 0;    ///< Not 0 once it has been asked for; see `PendingList::find_request`.
  int recomputations = 0;
  int sweeps_in_excess = 0;
  double kept_bytes = 0;
  uint64_t mark = 0;  ///< Says that a walk over the graph has been here; see `PendingList::new_mark`.
};

/// Null for a number and for a storage that is not pending. The caller has the lock of the list that the term is in.
inline Expression* expression_of(const Term& term) {
  return term.array.storage != nullptr ? term.array.storage->pending().expression : nullptr;
}

/// What `Backend::map` computes this expression in: a float's wide dtype, or uint8 for booleans.
DType computed_dtype(const Expression& expression);

/// Runs it by itself, as its op would have. Its operands are not pending.
void run_alone(const Expression& expression, const View& out);

}  // namespace wick::detail::fusion
