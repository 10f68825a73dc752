// The conformance program must fail whatever is wrong, so most of these tests hand it a corpus that is.

#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/linalg/stand_in.h"
#include "tests/support/devices.h"
#include "tools/conformance/arguments.h"
#include "tools/conformance/command.h"
#include "tools/conformance/compare.h"

namespace wick::conformance {
namespace {

testing::AssertionResult says(const std::string& text, std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    if (text.find(part) == std::string::npos) return testing::AssertionFailure() << "no \"" << part << "\" in " << text;
  }
  return testing::AssertionSuccess();
}

TEST(Comparer, PassesNanAndInfinityOnlyAgainstThemselves) {
  const double values[] = {1, NAN, INFINITY, -INFINITY};
  for (const Tolerance tolerance : {Tolerance{}, Tolerance{INFINITY, INFINITY}, Tolerance{NAN, NAN}}) {
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < 4; ++j) {
        EXPECT_EQ(difference(tensor({0., values[i]}), tensor({-0., values[j]}), tolerance).empty(), i == j) << i << j;
      }
    }
  }
}

TEST(Comparer, ScalesTheToleranceByTheExpectedValueAndNamesTheWorstElement) {
  EXPECT_EQ(difference(tensor(6.), tensor(10.), {.relative = 0.3, .absolute = 1}), "");
  EXPECT_NE(difference(tensor(10.), tensor(6.), {.relative = 0.3, .absolute = 1}), "");
  EXPECT_EQ(difference(tensor({1.f, 2.5f, 7.f, 5.f}).view({2, 2}), tensor({1.f, 2.f, 3.f, 4.f}).view({2, 2}), {}),
            "3 of 4 elements differ, by up to 4: at [1, 0] is 7, expected 3");
}

TEST(Comparer, WantsIntegersShapesAndDtypesExactly) {
  const int64_t large = int64_t{1} << 60;
  EXPECT_TRUE(says(difference(tensor(large + 1), tensor(large), {1, 1}), {"by up to 1:"}));
  EXPECT_EQ(difference(zeros({1}), zeros({}), {}), "is float32 [1], expected float32 []");
  EXPECT_EQ(difference(zeros({0}, float16), zeros({0}), {}), "is float16 [0], expected float32 [0]");
  EXPECT_EQ(difference({}, zeros({2}), {}), "is undefined, expected float32 [2]");
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

/// Cases are written with ' for ".
constexpr const char* expectations =
    "'out':['minus_x'],'rtol':0,'atol':0,'grad_out':['x'],'grad_in':{'input':'minus_x'},'grad_rtol':0,'grad_atol':0";
const std::string good_case =
    std::string("{'id':'good','layout':'strided','args':{'input':{'tensor':'x'},'other':{'int':-1}},") + expectations +
    "}";

class Program : public test::OnEachDevice {
 protected:
  Program() { std::filesystem::create_directories(folder); }
  ~Program() override { std::filesystem::remove_all(folder); }

  std::filesystem::path write(const std::string& op, const std::string& cases) const {
    const std::string header = replaced("{'__metadata__':{'cases':'[" + replaced(cases, "'", "\\'") +
                                            "]'},'x':{'dtype':'F32','shape':[2],'data_offsets':[0,8]},"
                                            "'minus_x':{'dtype':'F32','shape':[2],'data_offsets':[8,16]},"
                                            "'nan':{'dtype':'F32','shape':[2],'data_offsets':[16,24]},"
                                            "'zeros':{'dtype':'F32','shape':[2],'data_offsets':[24,32]},"
                                            "'far':{'dtype':'I64','shape':[1],'data_offsets':[32,40]}}",
                                        "'", "\"");
    const uint64_t length = header.size(), far = 9;
    const float values[] = {1, 2, -1, -2, -1, NAN, 0, 0};
    std::filesystem::path path = folder / (op + ".safetensors");
    std::ofstream file(path, std::ios::binary);
    file.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
    file.write(reinterpret_cast<const char*>(values), sizeof values);
    file.write(reinterpret_cast<const char*>(&far), sizeof far);
    return path;
  }

  std::string run(int status, std::vector<std::string> arguments = {}) const {
    arguments.insert(arguments.begin(), {folder, "--device", to_string(device())});
    std::ostringstream out;
    EXPECT_EQ(run_command(arguments, out), status) << out.str();
    return out.str();
  }

  const std::filesystem::path folder = testing::TempDir() + "wick_conformance_" + std::to_string(getpid());
};

INSTANTIATE_TEST_SUITE_P(, Program, testing::Values(cpu, cuda),
                         [](const auto& instance) { return instance.param.is_cpu() ? "cpu" : "cuda"; });

TEST_P(Program, LaysTensorsOutAsTheCaseSays) {
  const Tensor values = arange(6.).view({2, 3});
  const std::pair<Layout, Shape> strides[] = {
      {Layout::contiguous, {3, 1}}, {Layout::strided, {6, 2}}, {Layout::transposed, {1, 2}}};
  for (const auto& [layout, expected] : strides) {
    const Tensor copy = lay_out(values, layout, device());
    EXPECT_EQ(copy.strides(), expected);
    EXPECT_EQ(copy.device(), device());
    EXPECT_EQ(difference(copy, values, {}), "");
    copy.zero_();
  }
  EXPECT_EQ(sum(values).item<int>(), 15);
}

TEST_P(Program, PassesRightValuesGradientsAndLateErrors) {
  write("mul", good_case);
  write("index_select",
        "{'id':'far','layout':'contiguous','args':{'input':{'tensor':'x'},'dim':0,'index':{'tensor':'far'}},"
        "'raises':'index'}");
  EXPECT_EQ(run(0), "index_select: 1 of 1\nmul: 1 of 1\n2 of 2 cases pass\n");
  EXPECT_EQ(run(0, {"--only", "mul"}), "mul: 1 of 1\n1 of 1 cases pass\n");
  EXPECT_TRUE(says(run(1, {"--only", "mul,add"}), {"FAIL add", "1 of 2 cases pass"}));
}

TEST_P(Program, FailsEachWrongCaseAndGoesOn) {
  const char* const changes[][3] = {
      {"['minus_x']", "['x']", "output 0: 2 of 2 elements differ, by up to 4: at [1] is -2, expected 2"},
      {"['minus_x']", "['nan']", "at [1] is -2, expected nan"},
      {"{'int':-1}", "{'float':'nan'}", "nan, expected -1"},
      {"'input':'minus_x'", "'input':'nan'", "gradient of input: 1 of 2"},
      {"'input':'minus_x'", "'other':'x'", "cannot be run: the argument other is not a tensor"},
      {"['minus_x'],'rtol':0,'atol':0,'grad_out':['x']", "[],'rtol':0,'atol':0,'grad_out':[]", "1 outputs, expected 0"},
      {"'grad_out':['x']", "'grad_out':[]", "cannot be run"},
      {expectations, "'raises':'shape'", "no error, expected one"},
      {"'out'", "'raises':'shape','out'", "the field atol is unknown, or has no meaning here"},
      {",'other':{'int':-1}}", "}", "cannot be run: the argument other is not given"},
      {"'other':{", "'alpha':2,'other':{", "the argument alpha is not one that this op's call reads"},
      {"{'tensor':'x'}", "{'tensor':'x','layout':'sparse'}", "cannot read the argument"},
      {"'out'", "'grad3_in':{},'out'", "the field grad3_in is unknown"},
      {"'out'", "'grad2_rtol':0,'out'", "the field grad2_rtol is unknown"},
      {"{'tensor':'x'}", "{'int':1}", "threw: mul"},
      {"{'tensor':'x'}", "{'tensor':'y'}", "has no tensor \"y\""},
      {"strided", "diagonal", "unknown layout"},
      {"'rtol':0,", "", "cannot be run"},
  };
  for (const auto& [from, to, message] : changes) {
    write("mul", replaced(replaced(good_case, "good", "bad"), from, to) + "," + good_case);
    EXPECT_TRUE(says(run(1), {"FAIL mul bad (", message, "\n1 of 2 cases pass\n"}));
  }
}

TEST_P(Program, ComparesSecondDerivatives) {
  // The first gradient is -grad_out, so only grad_out has a second one.
  const std::string twice = replaced(good_case, "'out'",
                                     "'grad2_out':{'input':'x'},'grad2_in':{'input':'zeros','grad_out.0':'minus_x'},"
                                     "'grad2_rtol':0,'grad2_atol':0,'out'");
  write("mul", twice);
  EXPECT_TRUE(says(run(0), {"1 of 1 cases pass"}));
  const char* const changes[][3] = {
      {"'input':'zeros'", "'input':'x'", "second gradient of input: 2 of 2"},
      {"'grad_out.0':'minus_x'", "'grad_out.0':'x'", "second gradient of grad_out.0: 2 of 2"},
      {"'input':'zeros',", "", "grad2_in lacks input"},
      {"'input':'zeros'", "'input':'zeros','weight':'x'", "grad2_in has the unknown name weight"},
      {"'grad2_out':{'input'", "'grad2_out':{'other'", "grad2_out lacks input"},
  };
  for (const auto& [from, to, message] : changes) {
    write("mul", replaced(twice, from, to));
    EXPECT_TRUE(says(run(1), {message}));
  }
}

TEST_P(Program, FailsUnknownOpsDamagedFilesAndEmptyFolders) {
  EXPECT_TRUE(says(run(1), {"holds no .safetensors files", "0 of 1 cases pass"}));
  write("mul", good_case);
  write("fft", good_case);
  write("add", "");
  write("sub", "{'id':");
  write("abs", std::string(100'000, '[') + std::string(100'000, ']'));
  std::filesystem::resize_file(write("div", good_case), 100);
  std::ofstream(folder / "neg.safetensors") << "not a file of tensors";
  save_tensors(folder / "exp.safetensors", {{"x", ones({1})}});
  EXPECT_TRUE(says(run(1), {"FAIL fft good (strided): unknown op", "FAIL add: the file lists no cases", "FAIL sub: ",
                            "FAIL abs: ", "FAIL div: ", "FAIL neg: ", "FAIL exp: ", "\n1 of 8 cases pass\n"}));
  std::filesystem::remove_all(folder);
  EXPECT_TRUE(says(run(1), {folder.c_str(), "0 of 1 cases pass"}));
}

TEST_P(Program, RefusesABadCommandLine) {
  for (const std::vector<std::string>& arguments :
       {std::vector<std::string>{"--only"}, {"--device", "tpu"}, {"--fast"}, {"another_folder"}}) {
    EXPECT_TRUE(says(run(2, arguments), {"Usage:"}));
  }
}

WICK_SUITE_ON_EACH_DEVICE(GivenCorpora);

TEST_P(GivenCorpora, Pass) {
  const char* folders = std::getenv("WICK_CONFORMANCE");
  if (folders == nullptr || *folders == '\0') GTEST_SKIP() << "needs a corpus, named in WICK_CONFORMANCE";
#ifdef WICK_HAS_LINALG
  if (test::gpu_is_fake()) test::use_linalg_stand_in();
#endif
  std::istringstream list(folders);
  for (std::string corpus; std::getline(list, corpus, ':');) {
    std::ostringstream out;
    EXPECT_EQ(run_command({corpus, "--device", to_string(device())}, out), 0) << corpus << ":\n" << out.str();
  }
}

}  // namespace
}  // namespace wick::conformance
