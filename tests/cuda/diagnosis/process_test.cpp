// Whole processes, from start to exit: programs that link wick in each way, and the `wick` program. Tests that do not
// ask for a GPU use one if there is one.

#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "src/cuda/diagnosis/code.h"
#include "src/cuda/platform/environment.h"
#include "src/cuda/platform/library.h"
#include "src/cuda/platform/probe.h"
#include "tests/cuda/harness.h"
#include "tests/support/devices.h"

namespace wick::test {
namespace {

using nlohmann::json;

bool has_cuda() { return detail::build_facts().toolkit != 0; }

/// A build that holds only PTX for this GPU rightly says so in every process.
testing::AssertionResult ends_quietly(const Outcome& outcome, std::initializer_list<std::string> words) {
  const bool only_notice = outcome.err.find("compiles PTX") != std::string::npos && gpu::is_available() &&
                           gpu::list_cards().at(0).support == gpu::Support::compiles_ptx &&
                           outcome.err.find('\n') == outcome.err.size() - 1;
  if (outcome.status != 0 || !(outcome.err.empty() || only_notice)) {
    return testing::AssertionFailure() << "status " << outcome.status << "\n" << outcome.out << outcome.err;
  }
  return mentions(outcome.out, words);
}

class Process : public testing::Test, protected Scratch {
 protected:
  // This process's own driver must start before a test changes the environment.
  Process() { gpu::diagnose(); }

  Outcome play(const std::string& scenario) { return run("startup_scenarios_static", {scenario}); }

  void put_stand_ins_first() {
    for (const char* name : {"libcuda.so.1", "libnvidia-ml.so.1", "libcublasLt.so.12", "libcublasLt.so.13",
                             "libcudnn.so.9", "libnccl.so.2"}) {
      stand_in(std::string("lib/") + name);
    }
    put_first(path("lib"));
    set("STAND_IN_LOG", path("log"));
  }

  void put_first(const std::string& folder) {
    const std::string rest = detail::environment("LD_LIBRARY_PATH").value_or("");
    set("LD_LIBRARY_PATH", rest.empty() ? folder : folder + ":" + rest);
  }
};

class ProcessWithCuda : public Process {
 protected:
  void SetUp() override {
    if (!has_cuda()) GTEST_SKIP() << "needs a build with CUDA";
  }
};

class ProcessOnGpu : public Process {
 protected:
  void SetUp() override { need_gpu(/*real_only=*/true); }
};

class Program : public Process {
 protected:
  void SetUp() override {
    if (access(beside_tests("wick").c_str(), X_OK) != 0) GTEST_SKIP() << "needs the wick program";
  }
};

TEST_F(Process, OneThatStaysOnTheCpuOpensNoNvidiaLibrary) {
  put_stand_ins_first();
  for (const char* program : {"startup_scenarios_static", "startup_scenarios_shared"}) {
    EXPECT_TRUE(ends_quietly(run(program, {"stay_on_cpu"}), {"gradient 6\n", "product 512\n", "loaded:\n"}));
  }
  EXPECT_EQ(contents_of(path("log")), "");
  // The log does show a load, and a build without CUDA makes none even when asked.
  set("STAND_IN_INIT", "100");
  EXPECT_TRUE(ends_quietly(play("ask"), {"count 0\nnot available\nrefused ", "cpu 4\n"}));
  EXPECT_EQ(contents_of(path("log")).empty(), !has_cuda());
}

TEST_F(Process, NoLinkerDropsTheGpuBackEnd) {
  const std::string expected = gpu::is_available() ? "available" : to_string(gpu::diagnose().cause);
  EXPECT_EQ(expected == "built_without_cuda", !has_cuda());
  for (const char* program : {"startup_only_asks_static", "startup_only_asks_shared"}) {
    EXPECT_TRUE(ends_quietly(run(program), {expected + "\n"})) << program;
    EXPECT_FALSE(mentions(contents_of(beside_tests(program)), {"/stubs"}))
        << "the stubs are in an rpath of " << program;
  }
}

TEST_F(Process, EndsCleanlyWithWorkQueuedAndTensorsInStatics) {
  for (const char* program : {"startup_scenarios_static", "startup_scenarios_shared"}) {
    for (const char* scenario : {"return_with_work_queued", "exit_with_work_queued"}) {
      EXPECT_TRUE(ends_quietly(run(program, {scenario}), {"queued\n"})) << program << " " << scenario;
    }
  }
}

TEST_F(Process, AHostLoadsAndUnloadsAPluginAgainAndAgain) {
  const auto host = [&](const char* scenario) {
    return run("startup_host", {beside_tests("libstartup_plugin.so"), scenario});
  };
  const std::string round = "sum 524288\nproduct 512\n";
  EXPECT_TRUE(ends_quietly(host("compute"), {round + round + round + "unloaded\n"}));
  EXPECT_TRUE(ends_quietly(host("return_with_work_queued"), {"queued\nqueued\nqueued\nunloaded\n"}));
  EXPECT_TRUE(ends_quietly(host("ask_for_gpu_99"), {"refused ", "cuda:99", "unloaded\n"}));
}

TEST_F(Process, AChildForkedBeforeTheDriverStartsIsLikeAnyProcess) {
  const std::string expected = gpu::is_available() ? "gpu 1\n" : "refused " + to_string(gpu::diagnose().cause);
  EXPECT_TRUE(ends_quietly(play("fork_before_start"), {expected, "cpu 4\nchild ended with 0\n"}));
}

testing::AssertionResult child_is_told_of_the_fork(const Outcome& outcome) {
  return ends_quietly(outcome, {"count 0\nnot available\nrefused forked_child: ", "forked", "exec",
                                "cpu 4\nchild ended with 0\nparent 10000\n"});
}

TEST_F(ProcessWithCuda, AForkIsBlamedOnlyIfTheDriverHadStarted) {
  put_stand_ins_first();
  set("STAND_IN_CUDA", "11040");
  EXPECT_TRUE(child_is_told_of_the_fork(play("fork_after_start")));
  set("STAND_IN_INIT", "34");
  EXPECT_TRUE(ends_quietly(play("fork_after_start"), {"refused stub_library", "child ended with 0\n"}));
}

TEST_F(ProcessWithCuda, AnOldDriverIsNamedInTheErrorAndTheCpuWorks) {
  put_stand_ins_first();
  set("STAND_IN_CUDA", "11040");
  EXPECT_TRUE(ends_quietly(play("ask"), {"not available\nrefused driver_too_old: ", "supports CUDA 11.4", "cpu 4\n"}));
}

TEST_F(ProcessWithCuda, TheToolkitsOwnStubIsRecognised) {
  const std::string stub = detail::build_facts().toolkit_libraries + "/stubs/libcuda.so";
  if (access(stub.c_str(), R_OK) != 0) GTEST_SKIP() << "needs " << stub;
  const std::string loaded = link("stubs/libcuda.so.1", stub);
  put_first(path("stubs"));
  EXPECT_TRUE(ends_quietly(
      play("ask"), {"refused stub_library: ", loaded, "Remove " + path("stubs") + " from LD_LIBRARY_PATH", "cpu 4\n"}));
}

TEST_F(ProcessWithCuda, AddAndMatmulWorkWithoutCudnnOrAPartOfIt) {
  set("WICK_CUDNN_PATH", path());
  EXPECT_TRUE(ends_quietly(play("name_missing_libraries"),
                           {"cuDNN (libcudnn.so.9) was not found", "sum 524288\nproduct 512\n"}));
  stand_in("libcudnn.so.9");
  stand_in("libcudnn_graph.so.9");
  EXPECT_TRUE(ends_quietly(play("name_missing_libraries"),
                           {path("libcudnn_ops.so.9") + " is missing", "sum 524288\nproduct 512\n"}));
}

TEST_F(ProcessOnGpu, ConvolutionsWorkAfterOneNoticeWithoutCudnnOrAPartOfIt) {
  const auto expect_one_notice = [&](const std::string& cause) {
    const Outcome outcome = play("convolve_twice");
    EXPECT_EQ(outcome.status, 0);
    EXPECT_EQ(outcome.out, "fours 4\nfours 9\n");
    EXPECT_TRUE(mentions(outcome.err, {"wick's own", cause}));
    EXPECT_EQ(outcome.err.find("convolutions run"), outcome.err.rfind("convolutions run"));
  };
  set("WICK_CUDNN_PATH", path());
  expect_one_notice("cuDNN (libcudnn.so.9) was not found");
  stand_in("libcudnn.so.9");
  stand_in("libcudnn_graph.so.9");
  expect_one_notice(path("libcudnn_ops.so.9") + " is missing");
}

TEST_F(ProcessOnGpu, AFirstResultNeedsOnlyTheDriver) {
  EXPECT_TRUE(ends_quietly(play("first_result"), {"gpu 1\nloaded: libcuda.\n"}));
  EXPECT_TRUE(ends_quietly(play("ask_for_gpu_99"), {"refused no_such_device", "only cuda:0"}));
}

TEST_F(ProcessOnGpu, AForkedChildIsRefusedAndTheParentGoesOn) {
  EXPECT_TRUE(child_is_told_of_the_fork(play("fork_after_start")));
}

TEST_F(ProcessOnGpu, ThePtxFallbackIsAnnouncedFirstOrItsAbsenceExplained) {
  const gpu::Card card = gpu::list_cards().at(0);
  const std::string flag = "-DCMAKE_CUDA_ARCHITECTURES=" + std::to_string(card.capability);
  if (gpu::driver_cuda_version() < gpu::built_code().ptx_cuda_version) GTEST_SKIP() << "needs a newer driver";
  set("CUDA_DISABLE_PTX_JIT", {});
  set("CUDA_FORCE_PTX_JIT", "1");
  set("CUDA_CACHE_DISABLE", "1");
  const Outcome outcome = run("startup_scenarios_static", {"ask"}, /*merge=*/true);
  EXPECT_EQ(outcome.status, 0);
  if (detail::best_ptx(gpu::built_code(), card.capability)) {
    EXPECT_TRUE(
        mentions(outcome.out, {"\navailable\nwick: cuda:0, " + card.name, "will not keep", flag + ".\ngpu 1\n"}));
  } else {
    EXPECT_TRUE(mentions(outcome.out, {"not available\nrefused no_code_for_card", card.name, flag, "cpu 4\n"}));
  }
}

TEST_F(ProcessOnGpu, ANativeBuildCompilesNothing) {
  if (gpu::list_cards().at(0).support != gpu::Support::native) GTEST_SKIP() << "needs a build with native code";
  set("CUDA_DISABLE_PTX_JIT", "1");
  EXPECT_TRUE(ends_quietly(play("ask"), {"\navailable\ngpu 1\n"}));
}

std::string first_gpu_uuid() {
  std::array<unsigned char, 16> bytes{};
  EXPECT_EQ(detail::SharedLibrary("libcuda.so.1").symbol<int(void*, int)>("cuDeviceGetUuid_v2")(bytes.data(), 0), 0);
  std::string text = "GPU";
  for (size_t place = 0; place < bytes.size(); ++place) {
    if (place == 0 || (place >= 4 && place <= 10 && place % 2 == 0)) text += '-';
    for (const int digit : {bytes[place] >> 4, bytes[place] & 15}) text += "0123456789abcdef"[digit];
  }
  return text;
}

TEST_F(ProcessOnGpu, VisibleDevicesAreCountedAsTheDriverCountsThem) {
  const std::string uuid = first_gpu_uuid();
  for (const std::string& value : std::vector<std::string>{uuid, uuid.substr(0, 12), "0,99"}) {
    set("CUDA_VISIBLE_DEVICES", value);
    EXPECT_TRUE(ends_quietly(play("ask"), {"count 1\navailable\ngpu 1\n"})) << value;
  }
  for (const std::string value : {"", "-1", "99", "0,0"}) {
    set("CUDA_VISIBLE_DEVICES", value);
    EXPECT_TRUE(ends_quietly(play("ask"), {"count 0\n", "refused hidden", "CUDA_VISIBLE_DEVICES=\"" + value + "\""}));
  }
}

TEST_F(Program, DoctorAgreesWithTheApi) {
  const gpu::Diagnosis diagnosis = gpu::diagnose();
  const Outcome outcome = run("wick", {"doctor", "--json"});
  const json report = json::parse(outcome.out);
  EXPECT_EQ(outcome.status, diagnosis.usable() ? 0 : 1);
  EXPECT_EQ(report.at("usable"), diagnosis.usable());
  EXPECT_EQ(report.at("cause"), to_string(diagnosis.cause));
  EXPECT_EQ(report.at("message"), diagnosis.message);
  EXPECT_EQ(report.at("fix"), diagnosis.fix);
  EXPECT_EQ(report.at("components").size(), 7U);
  EXPECT_EQ(report.at("gpus").size(), gpu::list_cards().size());
  EXPECT_EQ(report.at("self_test").size(), diagnosis.usable() ? 7U : 1U);
  EXPECT_EQ(report.at("self_test").back().at("error"), diagnosis.usable() ? "" : diagnosis.message);
  EXPECT_TRUE(mentions(run("wick", {"doctor"}).out, {diagnosis.message, diagnosis.fix, "cuDNN", "NCCL", "cuSOLVER",
                                                     "cuFFT", "Compile cache", "start the driver"}));
}

TEST_F(Program, DoctorKeepsAnyTextAsText) {
  set("CUDA_CACHE_PATH", path("a \"b\"\n%s\xFF"));
  set("CUDA_VISIBLE_DEVICES", "");
  EXPECT_EQ(json::parse(run("wick", {"doctor", "--json"}).out).at("compile_cache").at("path"),
            path("a \"b\"\n%s\uFFFD"));
}

TEST_F(Program, DoctorShowsTheCardAndVersionsBehindAnOldDriver) {
  if (!has_cuda()) GTEST_SKIP() << "needs a build with CUDA";
  put_stand_ins_first();
  set("STAND_IN_CUDA", "11040");
  const Outcome outcome = run("wick", {"doctor"});
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(mentions(outcome.out, {"(driver_too_old)", "H100, capability 9.0, 16384 MiB: cannot run", "CUDA 11.4",
                                     path("lib/libcuda.so.1")}));
}

TEST_F(Program, InspectListsWicksOwnArchitectures) {
  const json report = json::parse(run("wick", {"inspect", beside_tests("libstartup_wick.so"), "--json"}).out);
  const gpu::Code built = gpu::built_code();
  for (const auto& [key, list] : {std::pair("sass", built.sass), std::pair("ptx", built.ptx)}) {
    std::vector<int> numbers;
    for (const gpu::Architecture architecture : list) numbers.push_back(architecture.capability);
    numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
    EXPECT_EQ(report.at(key), json(numbers)) << key;
  }
}

TEST_F(Program, InspectPredictsForAGpuNamedInAnyUsualWay) {
  const std::pair<const char*, int> names[] = {{"8.6", 86},
                                               {"86", 86},
                                               {"sm_90a", 90},
                                               {"12.0", 120},
                                               {"100", 100},
                                               {"Tesla T4", 75},
                                               {"GTX 750 Ti", 50},
                                               {"NVIDIA A100-SXM4-80GB", 80},
                                               {"a10", 86},
                                               {"NVIDIA H100 80GB HBM3", 90},
                                               {"NVIDIA GeForce RTX 4070 Ti SUPER", 89}};
  for (const auto& [name, capability] : names) {
    const Outcome outcome = run("wick", {"inspect", beside_tests("startup_host"), "--gpu", name, "--json"});
    ASSERT_EQ(outcome.status, 0) << outcome.err;
    EXPECT_EQ(json::parse(outcome.out).at("gpus").at(0).at("capability"), capability) << name;
  }
  if (!has_cuda()) return;
  const auto on = [&](const char* gpu) {
    return run("wick", {"inspect", beside_tests("startup_plain.fatbin"), "--gpu", gpu}).out;
  };
  EXPECT_TRUE(mentions(on("H100"), {"80 90a", "On H100 (9.0): native."}));
  EXPECT_TRUE(mentions(on("12.0"), {"On capability 12.0: will compile PTX."}));
  EXPECT_TRUE(mentions(on("6.1"), {"cannot run."}));
}

TEST_F(Program, BadInputGetsAMessageAndAStatus) {
  const std::string cut = write("cut", contents_of(beside_tests("startup_host")).substr(0, 1000));
  const std::tuple<std::vector<std::string>, int, const char*> cases[] = {
      {{"inspect", cut}, 1, "cut off"},
      {{"inspect", write("notes.txt", "notes"), "--json"}, 1, "is text"},
      {{"inspect", write("script", "#!/bin/sh")}, 1, "not an ELF"},
      {{"inspect", cut, "--gpu", "RTX 4000"}, 1, "give the capability"},
      {{"inspect", cut, "--gpu", "8"}, 1, "give the capability"},
      {{"inspect"}, 2, "FILE"},
      {{"bench", "--largest", "huge"}, 2, "huge"},
      {{"docter"}, 2, "docter"},
      {{}, 2, "doctor"}};
  for (const auto& [arguments, status, words] : cases) {
    const Outcome outcome = run("wick", arguments);
    EXPECT_EQ(outcome.status, status) << words;
    EXPECT_EQ(outcome.out, "");
    EXPECT_TRUE(mentions(outcome.err, {words}));
  }
}

}  // namespace
}  // namespace wick::test
