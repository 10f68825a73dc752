// Every cause, on machines made of stand-in libraries and a scratch /proc, /sys and /dev.

#include <unistd.h>

#include <algorithm>
#include <set>

#include "src/cuda/diagnosis/explain.h"
#include "src/cuda/diagnosis/machine.h"
#include "src/cuda/platform/library.h"
#include "tests/cuda/harness.h"
#include "tests/support/devices.h"

namespace wick::test {
namespace {

using detail::BuildFacts;
using detail::Machine;
using gpu::Cause;
using gpu::Support;

BuildFacts build_of(int toolkit, std::initializer_list<int> sass, std::initializer_list<int> ptx) {
  BuildFacts build{.toolkit = toolkit, .code = {{}, {}, toolkit}, .toolkit_libraries = {}};
  for (const int capability : sass) build.code.sass.push_back({capability});
  for (const int capability : ptx) build.code.ptx.push_back({capability});
  return build;
}

BuildFacts cuda_13() { return build_of(13000, {75, 80, 86, 89, 90, 100, 120}, {75}); }
BuildFacts cuda_12() { return build_of(12090, {50, 60, 61, 70, 75, 80, 86, 89, 90, 100, 120}, {50}); }

testing::AssertionResult is(const gpu::Diagnosis& diagnosis, Cause cause, std::initializer_list<std::string> words) {
  if (diagnosis.cause != cause || diagnosis.fix.empty() != diagnosis.usable()) {
    return testing::AssertionFailure() << to_string(diagnosis.cause) << ": " << diagnosis.summary();
  }
  return mentions(diagnosis.summary(), words);
}

std::string notice_from(Machine& machine) {
  testing::internal::CaptureStderr();
  machine.announce_ptx_compile(0);
  return testing::internal::GetCapturedStderr();
}

/// Starts as a machine with nothing of NVIDIA's on it.
class Diagnosis : public testing::Test, protected Scratch {
 protected:
  Diagnosis() {
    for (const char* variable : {"CUDA_VISIBLE_DEVICES", "CUDA_FORCE_PTX_JIT", "CUDA_DISABLE_PTX_JIT",
                                 "CUDA_CACHE_DISABLE", "CUDA_CACHE_PATH", "CUDA_CACHE_MAXSIZE"}) {
      set(variable, {});
    }
    set("HOME", path());
    set("STAND_IN_LOG", path("log"));
  }

  void plug_in(const std::string& id, const std::string& kernel_driver = "") {
    const std::string slot = "sys/bus/pci/devices/0000:01:00.";
    for (const auto& [function, kind] : {std::pair("0", "0x030000\n"), std::pair("1", "0x040300\n")}) {
      write(slot + function + "/vendor", "0x10de\n");
      write(slot + function + "/class", kind);
      write(slot + function + "/device", "0x" + id + "\n");
    }
    if (!kernel_driver.empty()) link(slot + "0/driver", write("sys/bus/pci/drivers/" + kernel_driver));
  }

  void install_pci_names() {
    write("usr/share/misc/pci.ids",
          "# Names\n1002  AMD\n\t0de9  Another maker's\n10de  NVIDIA Corporation\n\t0de9  GF108M [GeForce GT 630M]\n"
          "\t\t1025 0692  A laptop's\n\t2204  GA102 [GeForce RTX 3090]\n");
  }

  void load_module(const std::string& release = "580.65.06") {
    write("proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  " + release +
                                            "  Sun Jul 27 07:14:19 UTC 2025\nGCC version:  gcc version 12.2.0\n");
  }

  void make_device_files() {
    for (const char* name : {"dev/nvidia0", "dev/nvidiactl", "dev/nvidia-uvm"}) write(name);
  }

  void install_library(const std::string& release = "580.65.06") {
    link("lib/libcuda.so.1", stand_in("lib/libcuda.so." + release));
  }

  /// A card with all of a driver.
  void install(const std::string& name, int capability, const std::string& release = "580.65.06", int cuda = 13000) {
    install_library(release);
    stand_in("lib/libnvidia-ml.so.1");
    load_module(release);
    make_device_files();
    set("STAND_IN_NAME", name);
    set("STAND_IN_CAPABILITY", std::to_string(capability));
    set("STAND_IN_CUDA", std::to_string(cuda));
  }

  Machine machine(BuildFacts build = cuda_13()) {
    return Machine(
        {std::move(build), path("lib/libcuda.so.1"), path("lib/libnvidia-ml.so.1"), path(), [] { return 0; }});
  }
  gpu::Diagnosis diagnose(BuildFacts build = cuda_13()) { return machine(std::move(build)).diagnose(0); }
};

TEST_F(Diagnosis, AHealthyGpuCostsOneDriverStartAndNothingElse) {
  install("H100", 90);
  Machine healthy = machine();
  EXPECT_TRUE(is(healthy.diagnose(0), Cause::none, {"cuda:0", "H100", "9.0", "native"}));
  EXPECT_EQ(healthy.device_count(), 1);
  EXPECT_EQ(notice_from(healthy), "");
  EXPECT_EQ(contents_of(path("log")), "load\ncuInit\n");
  EXPECT_EQ(healthy.facts().machine.module_release, "");
  EXPECT_EQ(healthy.driver().version, "580.65.06 (CUDA 13.0)");
  const gpu::Card card = healthy.cards().at(0);
  EXPECT_EQ(std::tuple(card.index, card.name, card.capability, card.memory, card.support),
            std::tuple(0, "H100", 90, size_t{16} << 30, Support::native));
}

// The five stories.

TEST_F(Diagnosis, APascalCardRunsNativelyOrIsToldOnceBeforeTheCompile) {
  install("GTX 1080", 61);
  EXPECT_EQ(machine(cuda_12()).cards().at(0).support, Support::native);
  Machine compiling = machine(build_of(12090, {50, 75}, {50}));
  EXPECT_TRUE(is(compiling.diagnose(0), Cause::none, {"PTX"}));
  EXPECT_EQ(compiling.cards().at(0).support, Support::compiles_ptx);
  const std::string line = notice_from(compiling);
  EXPECT_TRUE(mentions(line, {"wick: ", "GTX 1080", "6.1", "native code for {5.0, 7.5}", "PTX for {5.0}",
                              "-DCMAKE_CUDA_ARCHITECTURES=61", path(".nv/ComputeCache") + " keeps it"}));
  EXPECT_EQ(line.find('\n'), line.size() - 1);
  EXPECT_EQ(notice_from(compiling), "");
}

TEST_F(Diagnosis, AGtx750TiIsSentToTheCuda12BuildAndRunsNativelyThere) {
  install("GTX 750 Ti", 50);
  EXPECT_TRUE(is(diagnose(), Cause::card_too_old, {"GTX 750 Ti", "5.0", "Use a CUDA 12 build"}));
  EXPECT_TRUE(is(diagnose(cuda_12()), Cause::none, {"native"}));
  set("STAND_IN_CUDA", "11040");
  EXPECT_TRUE(is(diagnose(), Cause::card_too_old, {"Use a CUDA 12 build", "525"}));
}

TEST_F(Diagnosis, AGt630mIsNamedAndSentToTheCpuWhateverItsDriver) {
  const auto is_told = [](const gpu::Diagnosis& diagnosis) {
    return is(diagnosis, Cause::card_too_old, {"GT 630M", "2.1", "no supported CUDA toolkit", "CPU, which works"});
  };
  plug_in("0de9", "nouveau");
  EXPECT_TRUE(is(diagnose(), Cause::card_too_old, {"10de:0de9", "CPU"}));
  install_pci_names();
  EXPECT_TRUE(is_told(diagnose()));
  install("GeForce GT 630M", 21, "390.157", 9010);
  EXPECT_TRUE(is_told(diagnose()));
  EXPECT_TRUE(is_told(diagnose(cuda_12())));
}

TEST_F(Diagnosis, AskingForGpu1GetsOneSentenceForEachOfThreeCauses) {
  install("Tesla T4", 75, "384.130", 9000);
  EXPECT_EQ(machine(BuildFacts{}).diagnose(1).message, "This wick was built without CUDA.");
  EXPECT_EQ(contents_of(path("log")), "");
  EXPECT_EQ(machine().diagnose(1).message,
            "The NVIDIA driver 384.130 is too old: it supports CUDA 9.0, and this CUDA 13.0 build needs driver 580 or "
            "later.");
  EXPECT_EQ(machine().device_count(), 0);
  set("STAND_IN_CUDA", "13000");
  EXPECT_EQ(machine().diagnose(1).message, "There is no cuda:1: there is only cuda:0.");
  set("STAND_IN_COUNT", "4");
  EXPECT_TRUE(is(machine().diagnose(4), Cause::no_such_device, {"cuda:0 to cuda:3"}));
  EXPECT_EQ(machine().diagnose(-1).cause, Cause::no_such_device);
}

// Code for the card.

TEST_F(Diagnosis, TheNoticeSaysWhenTheCacheWillKeepNothing) {
  install("H100", 90);
  const std::string in_a_file = write("file") + "/cache";
  for (const auto& [variable, value] : {std::pair<std::string, std::string>("CUDA_CACHE_DISABLE", "1"),
                                        {"CUDA_CACHE_MAXSIZE", "0"},
                                        {"CUDA_CACHE_PATH", in_a_file}}) {
    set(variable, value);
    Machine compiling = machine(build_of(13000, {}, {80}));
    EXPECT_TRUE(mentions(notice_from(compiling), {"9.0", "PTX for {8.0}", "=90", "will not keep it", variable}));
    set(variable, {});
  }
}

TEST_F(Diagnosis, TheCacheIsMeasured) {
  write(".nv/ComputeCache/index", "123");
  write(".nv/ComputeCache/a/b/entry", "4567");
  set("CUDA_CACHE_MAXSIZE", "1000");
  const gpu::CompileCache cache = gpu::compile_cache();
  EXPECT_EQ(std::tuple(cache.bytes, cache.limit, cache.problem), std::tuple(7U, 1000U, ""));
}

TEST_F(Diagnosis, NoCodeForTheCardNamesBothSidesAndTheFlag) {
  install("H100", 90);
  EXPECT_TRUE(is(diagnose(build_of(13000, {80}, {})), Cause::no_code_for_card,
                 {"H100", "9.0", "{8.0} and no PTX", "-DCMAKE_CUDA_ARCHITECTURES=90"}));
  EXPECT_EQ(diagnose(build_of(13000, {100}, {100})).cause, Cause::no_code_for_card);
  EXPECT_EQ(machine(build_of(13000, {80}, {})).cards().at(0).support, Support::cannot_run);
}

TEST_F(Diagnosis, AnOlderMinorDriverRunsNativeCodeButNotPtx) {
  install("H100", 90, "535.104.05", 12020);
  EXPECT_TRUE(diagnose(cuda_12()).usable());
  EXPECT_TRUE(is(diagnose(build_of(12090, {80}, {80})), Cause::ptx_too_new, {"12.9", "12.2", "=90"}));
}

TEST_F(Diagnosis, TheDriversPtxVariablesAreHonoured) {
  install("H100", 90);
  set("CUDA_DISABLE_PTX_JIT", "1");
  EXPECT_TRUE(diagnose().usable());
  EXPECT_TRUE(is(diagnose(build_of(13000, {}, {80})), Cause::ptx_compiler_unavailable, {"CUDA_DISABLE_PTX_JIT"}));
  set("CUDA_DISABLE_PTX_JIT", "0");
  set("CUDA_FORCE_PTX_JIT", "1");
  Machine forced = machine();
  EXPECT_TRUE(mentions(notice_from(forced), {"CUDA_FORCE_PTX_JIT"}));
  EXPECT_TRUE(is(diagnose(build_of(13000, {90}, {})), Cause::no_code_for_card, {"Unset CUDA_FORCE_PTX_JIT"}));
}

// The driver and the machine.

TEST_F(Diagnosis, NoHardwareWithOrWithoutTheDriversLibrary) {
  EXPECT_TRUE(is(diagnose(), Cause::no_hardware, {"no NVIDIA GPU", "no NVIDIA driver", "CPU"}));
  install_library();
  set("STAND_IN_INIT", "100");
  EXPECT_EQ(diagnose().cause, Cause::no_hardware);
  set("CUDA_VISIBLE_DEVICES", "0");
  EXPECT_EQ(diagnose().cause, Cause::no_hardware);
}

TEST_F(Diagnosis, EachMissingPartOfTheDriverIsToldFromAnOldDriver) {
  install_pci_names();
  plug_in("2204");
  EXPECT_TRUE(is(diagnose(), Cause::no_driver, {"RTX 3090", "no NVIDIA driver installed", "580"}));
  EXPECT_EQ(machine().cards().size(), 1U) << "the card's audio function is no GPU";
  install_library();
  set("STAND_IN_INIT", "100");
  EXPECT_TRUE(is(diagnose(), Cause::no_driver, {"kernel module is not loaded", "modprobe"}));
  set("STAND_IN_CUDA", "11040");
  EXPECT_TRUE(is(diagnose(cuda_12()), Cause::driver_too_old, {"supports CUDA 11.4", "CUDA 12.9", "525"}));
  set("STAND_IN_CUDA", "12080");
  EXPECT_TRUE(is(diagnose(), Cause::driver_too_old, {"supports CUDA 12.8", "580", "or use a CUDA 12 build"}));
}

TEST_F(Diagnosis, AKernelModuleWithoutAUsableLibrary) {
  load_module();
  make_device_files();
  write("proc/driver/nvidia/gpus/0000:01:00.0/information", "Model: \t\t NVIDIA L4\nIRQ: 11\n");
  EXPECT_TRUE(is(diagnose(), Cause::no_driver, {"NVIDIA L4", "libcuda.so.1"}));
  write("lib/libcuda.so.1", "not a library");
  EXPECT_TRUE(is(diagnose(), Cause::no_driver, {"will not load", path("lib/libcuda.so.1")}));
}

TEST_F(Diagnosis, OtherKernelDriversAreNamed) {
  plug_in("2204", "nouveau");
  EXPECT_TRUE(is(diagnose(), Cause::nouveau, {"nouveau", "580"}));
  plug_in("2204", "vfio-pci");
  EXPECT_TRUE(is(diagnose(), Cause::no_driver, {"vfio-pci"}));
}

TEST_F(Diagnosis, WslIsSentToTheWindowsDriver) {
  write("dev/dxg");
  EXPECT_TRUE(is(diagnose(), Cause::no_driver, {"on Windows"}));
}

TEST_F(Diagnosis, AContainerWithoutTheDevices) {
  write(".dockerenv");
  EXPECT_TRUE(is(diagnose(), Cause::no_hardware, {"--gpus all"}));
  plug_in("2204", "nvidia");
  load_module();
  EXPECT_TRUE(is(diagnose(), Cause::container_without_devices, {"--gpus all"}));
  install_library();
  set("STAND_IN_INIT", "100");
  EXPECT_EQ(diagnose().cause, Cause::container_without_devices);
}

TEST_F(Diagnosis, ALibraryAndAModuleThatDiffer) {
  install("H100", 90, "580.95.05");
  load_module("580.65.06");
  set("STAND_IN_INIT", "803");
  EXPECT_TRUE(is(diagnose(), Cause::driver_mismatch, {"580.95.05", "580.65.06", "Reboot"}));
  set("STAND_IN_INIT", "999");
  set("STAND_IN_NVML", "18");
  EXPECT_EQ(diagnose().cause, Cause::driver_mismatch);
  set("STAND_IN_INIT", "804");
  EXPECT_TRUE(is(diagnose(), Cause::driver_mismatch, {"forward-compatibility"}));
}

TEST_F(Diagnosis, TheStubIsNamedWithTheEntryThatFoundIt) {
  install("H100", 90);
  set("STAND_IN_INIT", "34");
  EXPECT_TRUE(is(diagnose(), Cause::stub_library, {"stub", path("lib/libcuda.so.1"), "rpath"}));
  set("LD_LIBRARY_PATH", "/nowhere::" + path("lib/") + ":/usr/lib");
  EXPECT_EQ(diagnose().fix, "Remove " + path("lib/") + " from LD_LIBRARY_PATH.");
}

TEST_F(Diagnosis, NoPermission) {
  install("H100", 90);
  set("STAND_IN_INIT", "100");
  set("STAND_IN_NVML", "4");
  EXPECT_TRUE(is(diagnose(), Cause::no_permission, {"group"}));
  // File modes do not bind root, as whom tests often run.
  detail::Facts facts = machine().facts();
  facts.machine.nvml_error = 0;
  facts.machine.forbidden_file = "/dev/nvidiactl";
  EXPECT_TRUE(is(detail::explain(facts, 0), Cause::no_permission, {"/dev/nvidiactl"}));
}

TEST_F(Diagnosis, TheDriverAloneCountsVisibleDevicesAndTheVariableIsQuoted) {
  install("H100", 90);
  set("CUDA_VISIBLE_DEVICES", "GPU-8932f937");
  EXPECT_EQ(machine().device_count(), 1);
  EXPECT_TRUE(is(machine().diagnose(1), Cause::no_such_device, {"CUDA_VISIBLE_DEVICES=\"GPU-8932f937\""}));
  for (const auto& [value, error] : {std::pair("", "100"), {"-1", "100"}, {"1", "100"}, {"0,0", "101"}}) {
    set("CUDA_VISIBLE_DEVICES", value);
    set("STAND_IN_INIT", error);
    const Machine hiding = machine();
    EXPECT_TRUE(
        is(hiding.diagnose(0), Cause::hidden, {"CUDA_VISIBLE_DEVICES=\"" + std::string(value) + "\"", "has 1"}));
    EXPECT_EQ(hiding.device_count(), 0);
    EXPECT_EQ(hiding.cards().at(0).index, -1);
  }
}

TEST_F(Diagnosis, OtherRefusalsOfTheDriver) {
  install("H100", 90);
  const std::tuple<const char*, Cause, const char*> cases[] = {
      {"802", Cause::driver_not_ready, "fabric"}, {"805", Cause::driver_not_ready, "MPS"},
      {"999", Cause::driver_not_ready, "rmmod"},  {"100", Cause::driver_not_ready, "MIG"},
      {"304", Cause::no_permission, "sandbox"},   {"3", Cause::forked_child, "forked"},
      {"777", Cause::unknown, "error 777"}};
  for (const auto& [error, cause, word] : cases) {
    set("STAND_IN_INIT", error);
    EXPECT_TRUE(is(diagnose(), cause, {word}));
  }
  set("STAND_IN_INIT", "999");
  unlink(path("dev/nvidia-uvm").c_str());
  EXPECT_TRUE(is(diagnose(), Cause::driver_not_ready, {"nvidia-modprobe"}));
  set("STAND_IN_NVML", "15");
  EXPECT_TRUE(is(diagnose(), Cause::driver_not_ready, {"off the bus"}));
}

TEST_F(Diagnosis, BusyAndFullCanPassButOtherStartFailuresLast) {
  install("H100", 90);
  set("STAND_IN_COUNT", "2");
  Machine shared = machine();
  EXPECT_TRUE(is(shared.record_start_failure(0, 46), Cause::busy, {"cuda:0", "another process"}));
  EXPECT_TRUE(is(shared.record_start_failure(0, 2), Cause::full, {"memory"}));
  EXPECT_TRUE(shared.diagnose(0).usable());
  for (const auto& [error, cause] : {std::pair(209, Cause::no_code_for_card),
                                     {222, Cause::ptx_too_new},
                                     {221, Cause::ptx_compiler_unavailable},
                                     {777, Cause::unknown}}) {
    Machine failing = machine();
    EXPECT_TRUE(is(failing.record_start_failure(1, error), cause, {}));
    EXPECT_EQ(failing.diagnose(1).cause, cause);
    EXPECT_TRUE(failing.diagnose(0).usable());
  }
  set("STAND_IN_MODE", "2");
  EXPECT_TRUE(is(diagnose(), Cause::busy, {"prohibits"}));
}

TEST(Cause, EachHasItsOwnName) {
  std::set<std::string> names;
  for (int cause = 0; cause <= static_cast<int>(Cause::unknown); ++cause) names.insert(to_string(Cause(cause)));
  EXPECT_EQ(names.size(), static_cast<size_t>(Cause::unknown) + 1);
  EXPECT_EQ(to_string(Cause::driver_too_old), "driver_too_old");
  EXPECT_EQ(to_string(Cause::container_without_devices), "container_without_devices");
  EXPECT_EQ(to_string(Cause::forked_child), "forked_child");
}

using RealDriver = OnRealGpu;

TEST_F(RealDriver, ABuildForAnotherGenerationIsRefusedOrAnnounced) {
  const gpu::Card card = gpu::list_cards().at(0);
  if (card.capability < 80) GTEST_SKIP() << "needs a card that is newer than 7.5";
  const std::string flag = "-DCMAKE_CUDA_ARCHITECTURES=" + std::to_string(card.capability);
  detail::Sources sources;
  sources.build = build_of(12000, {75}, {});
  EXPECT_TRUE(is(Machine(sources).diagnose(0), Cause::no_code_for_card, {card.name, "{7.5}", flag}));
  Scratch scratch;
  scratch.set("CUDA_DISABLE_PTX_JIT", {});
  sources.build = build_of(12000, {}, {75});
  Machine compiling(sources);
  EXPECT_TRUE(mentions(notice_from(compiling), {card.name, "PTX for {7.5}", flag}));
}

TEST_F(RealDriver, NvmlAgreesWithIt) {
  const detail::Sources sources;
  if (!detail::SharedLibrary(sources.nvml)) GTEST_SKIP() << "needs NVML";
  const detail::DriverFacts driver = detail::ask_driver(sources);
  const detail::MachineFacts machine = detail::ask_machine(sources, driver);
  const detail::CardFacts& card = driver.cards.at(0);
  EXPECT_GT(card.multiprocessors, 0);
  EXPECT_GT(card.memory, 0U);
  EXPECT_NE(machine.module_release, "");
  EXPECT_EQ(machine.forbidden_file, "");
  EXPECT_TRUE(std::ranges::any_of(machine.listed, [&](const detail::CardFacts& listed) {
    return listed.capability == card.capability && listed.memory >= card.memory;
  }));
}

}  // namespace
}  // namespace wick::test
