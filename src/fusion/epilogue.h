#pragma once

// Finds the elementwise ops that the kernel of a product or a convolution can apply to its own result.

#include <optional>

#include "src/fusion/expression.h"

namespace wick::detail::fusion {

/// A product, and the ops from it up to some expression. Nothing else needs the values in between.
struct ProductChain {
  const Expression* product = nullptr;
  const Expression* per_channel = nullptr;  ///< This and the next two may be null.
  const Term* residual = nullptr;
  const Expression* activation = nullptr;

  /// One of its operands that is still pending; null if there is none.
  Expression* pending_operand() const;
  /// Writes the last value of the chain to `out`.
  void run(Storage& out) const;
};

/// The chain that ends in `top`, which may be the product itself.
std::optional<ProductChain> product_chain(const Expression& top);

}  // namespace wick::detail::fusion
