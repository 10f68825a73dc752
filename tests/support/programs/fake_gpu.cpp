// Linking this file gives any program the fake driver as its GPU. The program's own objects stay as they are.

#include <gtest/gtest.h>

#include "tests/support/fake_driver.h"

// The linker's --wrap=main sends the start of the program here.
extern "C" int __real_main(int argc, char** argv);

extern "C" int __wrap_main(int argc, char** argv) {
  wick::test::install_fake_gpu({});
  const int status = __real_main(argc, argv);
  // The fake reports a broken rule of the driver as a test would.
  return testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : status;
}
