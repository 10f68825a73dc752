// A vendor's call in a captured step, with a copy standing in for the library's work.

#include "src/cuda/launch.h"
#include "src/tensor/tensor_impl.h"
#include "tests/cuda/fixtures.h"

namespace wick::test {
namespace {

using namespace detail;

Tensor vendor_copy(const Tensor& x) {
  static const uint64_t plan = new_plan_number();
  Tensor result = empty_like(x);
  const View from = reading(x), to = writing(result);
  Launch launch(x.device());
  launch.reads(from);
  launch.writes(to);
  const std::array addresses{to.data, from.data};
  launch.run_vendor({"a library", plan, addresses}, [addresses, &driver = launch.driver()](StreamHandle stream) {
    driver.copy(addresses[0], addresses[1], sizeof(float), Direction::between_devices, stream);
  });
  return result;
}

WICK_SUITE_ON_EACH_GPU(CapturedVendorCalls);

TEST_P(CapturedVendorCalls, JoinAGraphWhileTheirAddressesRepeatAndLeaveItWhileTheyDoNot) {
  // These ops do not fuse. A fused kernel is launched plainly once when its compiled form arrives, which may be any
  // time.
  const auto step = capture([](const Tensor& x) { return vendor_copy(vendor_copy(x) * 6) + 4; });
  const Tensor inputs = arange(60.F, cuda);
  const auto plain_launches = [&](bool moves) {
    const auto call = [&](int i) { EXPECT_TRUE(is_all(step(inputs[moves ? i : 7]), 6 * (moves ? i : 7) + 4)) << i; };
    for (int i = 0; i < 50; ++i) call(i);
    const Profile profile({.print = false});
    for (int i = 50; i < 60; ++i) call(i);
    return profile.steps().at(0).plain;
  };
  EXPECT_EQ(plain_launches(false), 0);
  EXPECT_EQ(plain_launches(true), 10);
  EXPECT_EQ(plain_launches(false), 0);
}

}  // namespace
}  // namespace wick::test
