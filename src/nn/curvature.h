#pragma once

// What L-BFGS remembers of its last moves, and the direction that follows from them.
//
// A move `s` changed the gradient by `y`. The textbook recursion takes four small kernels for each remembered pair.
// But its result is a weighted sum of the gradient and the pairs, and the weights depend only on their dot products. So
// the host keeps those products and runs the recursion on them, and the device makes one pass over the pairs for the
// new products and one for the sum. This is the "vector-free" method of Chen, Wang and Zhou (2014).

#include <vector>

#include <wick/tensor.h>

namespace wick::detail {

/// The dot products of one vector with each pair, by slot.
struct PairProducts {
  std::vector<double> with_move, with_change;
};

struct Descent {
  Tensor direction;
  double slope;  ///< Its dot product with the gradient.
};

struct Curvature {
  /// [room, 2, elements], with a move and its change of gradient in each slot. The first `count()` slots are in use.
  Tensor pairs;
  std::vector<int64_t> order;  ///< The slots, from the oldest to the newest.
  /// For each slot, the products of its change of gradient. Only those with itself and with older slots are up to date.
  std::vector<PairProducts> products;

  int64_t count() const { return std::ssize(order); }
  /// The slots in use as [2 * count(), elements]. There must be one.
  Tensor rows() const { return pairs.narrow(0, 0, count()).flatten(0, 1); }

  /// Returns the slot for a new pair, which is the oldest one's once there are `limit`. The caller sets its products.
  int64_t add(const Tensor& move, const Tensor& change, int64_t limit);
  /// The estimate of the inverse Hessian times `-gradient`. `square` is the gradient's product with itself.
  Descent descent(const Tensor& gradient, double square, const PairProducts& of_gradient) const;
};

}  // namespace wick::detail
