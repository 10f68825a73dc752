#include <cstdlib>
#include <string_view>

#include "tests/support/devices.h"
#include "tests/support/fake_driver.h"

namespace wick::test {
namespace {

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

}  // namespace

bool gpu_is_fake() { return is_set("WICK_TEST_FAKE_GPU"); }

void need_gpu(bool real_only) {
  if (gpu_is_fake()) {
    if (real_only) GTEST_SKIP() << "needs a real GPU, not the fake";
    return;
  }
  const gpu::Diagnosis diagnosis = gpu::diagnose();
  if (diagnosis.usable()) return;
  if (is_set("WICK_REQUIRE_GPU")) GTEST_FAIL() << "WICK_REQUIRE_GPU is set. " << diagnosis.summary();
  GTEST_SKIP() << "needs a GPU. " << diagnosis.message;
}

}  // namespace wick::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (wick::test::gpu_is_fake()) wick::test::install_fake_gpu({});
  return RUN_ALL_TESTS();
}
