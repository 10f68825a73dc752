#include <cstdlib>
#include <filesystem>

#include "src/cuda/platform/library.h"
#include "src/cuda/platform/probe.h"
#include "src/cuda/runtime.h"
#include "tests/linalg/stand_in.h"
#include "tests/support/fake_driver.h"

namespace wick::test {
namespace {

FakeDriver& fake_driver() { return static_cast<FakeDriver&>(detail::Runtime::get().driver_for(cuda)); }

}  // namespace

LinalgStandIn& use_linalg_stand_in() {
  static LinalgStandIn* const state = [] {
    const std::string path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("liblinalg_stand_in.so");
    setenv("WICK_CUSOLVER_PATH", path.c_str(), 1);
    setenv("WICK_CUFFT_PATH", path.c_str(), 1);
    LinalgStandIn* const found = detail::SharedLibrary(path).symbol<LinalgStandIn*()>("stand_in_state")();
    const int toolkit = detail::build_facts().toolkit;
    found->major_version = (toolkit == 0 ? 13 : toolkit / 1000) - 1;
    found->enqueue = [](void* stream, std::function<void()> work) {
      fake_driver().enqueue_call({stream, fake_driver().current_device()}, std::move(work));
    };
    found->is_on_gpu = [](const void* address) {
      return fake_driver().device_of(address) == fake_driver().current_device();
    };
    return found;
  }();
  return *state;
}

}  // namespace wick::test
