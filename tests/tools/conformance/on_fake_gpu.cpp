// `wick_conformance` with the fake driver as its GPU, to try kernels on a machine that has none.

#include <gtest/gtest.h>

#include <iostream>

#include "tests/linalg/stand_in.h"
#include "tests/support/fake_driver.h"
#include "tools/conformance/command.h"

int main(int argc, char** argv) {
  wick::test::install_fake_gpu({});
#ifdef WICK_HAS_LINALG
  wick::test::use_linalg_stand_in();
#endif
  std::vector<std::string> arguments{"--device", "cuda"};
  arguments.insert(arguments.end(), argv + 1, argv + argc);
  const int status = wick::conformance::run_command(arguments, std::cout);
  // The fake reports a broken rule of the driver as a test would.
  return testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : status;
}
