#include "src/nn/curvature.h"

#include <algorithm>

#include <wick/create.h>
#include <wick/ops/elementwise.h>
#include <wick/ops/reduce.h>

namespace wick::detail {

int64_t Curvature::add(const Tensor& move, const Tensor& change, int64_t limit) {
  const bool is_full = count() >= limit;
  const int64_t slot = is_full ? order.front() : count();
  if (!pairs.defined() || slot == pairs.size(0)) {
    const Tensor larger =
        empty({std::min(limit, 2 * slot + 4), 2, move.numel()}, {.dtype = move.dtype(), .device = move.device()});
    if (slot > 0) larger.narrow(0, 0, slot).copy_(pairs);
    pairs = larger;
  }
  pairs[{slot, 0}].copy_(move);
  pairs[{slot, 1}].copy_(change);
  if (is_full) order.erase(order.begin());
  order.push_back(slot);
  products.resize(order.size());
  return slot;
}

Descent Curvature::descent(const Tensor& gradient, double square, const PairProducts& of_gradient) const {
  if (order.empty()) return {-gradient, -square};
  const auto own_product = [&](int64_t slot) { return products[slot].with_move[slot]; };
  const double scale = own_product(order.back()) / products[order.back()].with_change[order.back()];

  // From the newest pair to the oldest, `-gradient` loses `shares[slot]` times each change of gradient.
  std::vector<double> shares(order.size());
  for (auto slot = order.rbegin(); slot != order.rend(); ++slot) {
    double product = -of_gradient.with_move[*slot];
    for (auto newer = order.rbegin(); newer != slot; ++newer)
      product -= shares[*newer] * products[*newer].with_move[*slot];
    shares[*slot] = product / own_product(*slot);
  }

  // What is left is scaled, and from the oldest pair to the newest it gains a multiple of each move.
  std::vector<double> weights(2 * order.size());
  double slope = -scale * square;
  for (auto slot = order.begin(); slot != order.end(); ++slot) {
    double product = -scale * of_gradient.with_change[*slot];
    for (auto other = order.begin(); other != order.end(); ++other) {
      const bool is_older = other < slot;
      const double of_changes = is_older ? products[*slot].with_change[*other] : products[*other].with_change[*slot];
      product -= scale * shares[*other] * of_changes;
      if (is_older) product += weights[2 * *other] * products[*slot].with_move[*other];
    }
    const double of_move = weights[2 * *slot] = shares[*slot] - product / own_product(*slot);
    const double of_change = weights[2 * *slot + 1] = -scale * shares[*slot];
    slope += of_move * of_gradient.with_move[*slot] + of_change * of_gradient.with_change[*slot];
  }
  const Tensor column = tensor(weights, {.dtype = gradient.dtype(), .device = gradient.device()}).unsqueeze(1);
  return {sum(rows() * column, 0) - scale * gradient, slope};
}

}  // namespace wick::detail
