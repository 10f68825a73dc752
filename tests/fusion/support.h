#pragma once

// What the tests of fusion share.

#include <functional>
#include <vector>

#include "src/fusion/pending.h"
#include "tests/support/tensors.h"

namespace wick::test {

/// While it lives, fusion is on or off, and the CPU fuses results of any size.
class Fusion {
 public:
  explicit Fusion(bool is_on) { set_fusion(is_on); }
  ~Fusion() {
    set_fusion(true);
    detail::fusion::fewest_on_cpu = usual_fewest_;
  }
  Fusion(const Fusion&) = delete;
  Fusion& operator=(const Fusion&) = delete;

 private:
  int64_t usual_fewest_ = detail::fusion::fewest_on_cpu.exchange(1);
};

/// Numbers between the bounds that depend only on the seed. Nothing about them is pending.
inline Tensor drawn(const Shape& shape, Device device, uint64_t seed = 1, double low = -1, double high = 1) {
  const LocalRng generator({.seed = seed});
  Tensor result = (rand(shape) * (high - low) + low).to(device);
  evaluate({result});
  return result;
}

/// The GPU's kernels that `work` needs, with those for the results that it leaves pending.
inline std::vector<OpTime> kernels_of(const std::function<void()>& work) {
  const Profile profile({.print = false});
  work();
  return profile.op_times();
}

}  // namespace wick::test
