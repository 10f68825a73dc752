#include "src/cuda/diagnosis/system.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <climits>

#include "src/core/check.h"
#include "src/cuda/diagnosis/code.h"
#include "src/cuda/diagnosis/explain.h"
#include "src/cuda/diagnosis/machine.h"
#include "src/cuda/platform/library.h"

namespace wick::detail {
namespace {

constinit std::atomic<bool> driver_was_asked{false};
/// True from just before the driver starts, unless it then refuses: a fork can come at any moment.
constinit std::atomic<bool> driver_may_be_running{false};

Machine& this_machine() {
  static Machine* const machine = [] {
    driver_was_asked = true;
    driver_may_be_running = true;
    pthread_atfork(nullptr, nullptr, [] { forked_after_driver_start = driver_may_be_running.load(); });
    return new Machine(Sources{});
  }();
  // Only now is the guard of `machine` free for a child to pass.
  if (!machine->facts().driver.started) driver_may_be_running = false;
  return *machine;
}

/// The program or shared library that holds wick, and with it the static runtime.
std::string own_file() {
  Dl_info info{};
  const bool found = dladdr(&driver_was_asked, &info) != 0 && info.dli_fname != nullptr;
  if (found && std::string_view(info.dli_fname).find(".so") != std::string_view::npos) return info.dli_fname;
  char path[PATH_MAX];
  const ssize_t length = readlink("/proc/self/exe", path, sizeof path);
  return length > 0 ? std::string(path, length) : "";
}

gpu::Component missing(const char* name, const gpu::Diagnosis& why) { return {name, "", "", why.summary()}; }

gpu::Component vendor_component(Vendor vendor) {
  const VendorLibrary& library = vendor_library(vendor);
  if (!library.usable()) return {library.name, "", "", library.problem};
  gpu::Component component{library.name, library.version.text(), library.file.path(), ""};
  if (vendor != Vendor::cudnn) return component;
  for (const gpu::Card& card : gpu::list_cards()) {
    // Below 5.0 the card's own diagnosis has said it all.
    if (card.capability >= 50 && component.problem.empty()) {
      component.problem = cudnn_problem_on_card(library.version, card.capability);
    }
  }
  return component;
}

}  // namespace

gpu::Diagnosis diagnose_system(int device) {
  return is_forked_child() ? explain_fork() : this_machine().diagnose(device);
}

int system_device_count() { return is_forked_child() ? 0 : this_machine().device_count(); }

DeviceInfo describe_system_device(int device) {
  const CardFacts& card = this_machine().facts().driver.cards.at(device);
  return {cuda(device), card.name, card.memory, card.multiprocessors, card.capability};
}

gpu::Diagnosis diagnose_start_failure(int device, int cuda_error) {
  return is_forked_child() ? explain_fork() : this_machine().record_start_failure(device, cuda_error);
}

void announce_ptx_compile(int device) {
  if (!is_forked_child()) this_machine().announce_ptx_compile(device);
}

bool driver_was_started() { return driver_was_asked; }

}  // namespace wick::detail

namespace wick::gpu {

using detail::is_forked_child;
using detail::this_machine;

int driver_cuda_version() { return is_forked_child() ? 0 : this_machine().facts().driver.cuda_version; }

std::vector<Card> list_cards() { return is_forked_child() ? std::vector<Card>{} : this_machine().cards(); }

std::vector<Component> list_components() {
  const int toolkit = detail::build_facts().toolkit;
  std::vector<Component> components;
  if (toolkit == 0 || is_forked_child()) {
    const Diagnosis why = detail::diagnose_system(0);
    for (const char* name : {"driver", "CUDA runtime", "cuBLASLt", "cuDNN", "NCCL", "cuSOLVER", "cuFFT"}) {
      components.push_back(detail::missing(name, why));
    }
    return components;
  }
  components.push_back(this_machine().driver());
  components.push_back({"CUDA runtime", detail::cuda_version_text(toolkit), detail::own_file(), ""});
  using enum detail::Vendor;
  for (const detail::Vendor vendor : {cublas_lt, cudnn, nccl, cusolver, cufft}) {
    components.push_back(detail::vendor_component(vendor));
  }
  return components;
}

}  // namespace wick::gpu
