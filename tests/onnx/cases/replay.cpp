// Replays a folder of ONNX cases, which `package_cases.py` or `random_cases.py` wrote. It needs no Python, so the
// folder and this program can be carried to a machine with a GPU.
//
//     onnx_cases FOLDER [--device cpu|cuda] [--only WORD,WORD] [--at-least GROUP=COUNT] [--refusals]
//
// Each line of FOLDER/cases.txt has a case's name, its group, what to check, the relative and absolute tolerance, and
// its operators. The model is NAME.onnx, and NAME.safetensors holds the tensors "input:X" and "output:Y".
//
// A case passes, or is refused at load by an error that names its operator or dtype. Anything else is a failure.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

#include <wick/io.h>
#include <wick/onnx.h>
#include <wick/wick.h>

#include "tests/support/fake_driver.h"

namespace {

using namespace wick;
using Tensors = std::map<std::string, Tensor>;

struct Case {
  std::string name, group;
  /// "values"; "rounded" if the tolerance has been widened; "shapes" if the values are random; or "refusal" if no
  /// tensor of wick can hold an input or an output.
  std::string check;
  double rtol = 0, atol = 0;
  std::vector<std::string> operators;
};

enum class Outcome { passed, rounded, random, refused, failed };

struct Verdict {
  Outcome outcome;
  std::string reason = {};
};

struct Settings {
  std::string folder;
  Device device = cpu;
  std::vector<std::string> only;
  std::map<std::string, int> at_least;
  bool lists_refusals = false;
};

bool is_set(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

template <class Words>
bool mentions_any(const std::string& text, const Words& words) {
  return std::ranges::any_of(words, [&](const auto& word) { return text.find(word) != std::string::npos; });
}

bool is_refusal_by_name(const std::string& message, const Case& test) {
  constexpr const char* absent_types[] = {"uint16", "uint32", "uint64", "int4",   "int2",
                                          "float8", "float6", "float4", "string", "complex"};
  // The file's own name is left out, since it holds the operator's.
  const size_t list = message.find("has parts that wick does not support");
  if (list == std::string::npos) return false;
  return mentions_any(message.substr(list), test.operators) || mentions_any(message.substr(list), absent_types);
}

template <class T, class Agree>
std::string first_difference(const Tensor& actual, const Tensor& expected, Agree agree) {
  const std::vector<T> found = actual.to_vector<T>(), wanted = expected.to_vector<T>();
  const auto [left, right] = std::ranges::mismatch(found, wanted, agree);
  if (left == found.end()) return {};
  std::ostringstream text;
  text.precision(10);
  text << "has " << *left << " for " << *right << " at element " << left - found.begin();
  return text.str();
}

/// Empty if the two agree.
std::string difference(const Tensor& actual, const Tensor& expected, const Case& test) {
  const auto type = [](const Tensor& tensor) { return to_string(tensor.dtype()) + to_string(tensor.shape()); };
  if (type(actual) != type(expected)) return "is " + type(actual) + " for " + type(expected);
  if (test.check == "shapes") return {};
  if (!expected.is_floating_point()) return first_difference<int64_t>(actual, expected, std::equal_to());
  // The onnx package's own runner allows bfloat16 two units in the last place.
  const double rtol = expected.dtype() == bfloat16 ? std::max(test.rtol, 0x1p-6) : test.rtol;
  return first_difference<double>(actual, expected, [&](double found, double wanted) {
    if (std::isnan(wanted)) return std::isnan(found);
    return std::isinf(wanted) ? found == wanted : std::abs(found - wanted) <= test.atol + rtol * std::abs(wanted);
  });
}

Verdict answer(const Case& test, const Settings& settings) {
  const std::string stem = settings.folder + "/" + test.name;
  onnx::Model model = onnx::load(stem + ".onnx", settings.device);
  if (test.check == "refusal") return {Outcome::failed, "it loads, but no tensor can hold its inputs or outputs"};

  Tensors inputs, expected;
  for (const auto& [key, tensor] : load_tensors(stem + ".safetensors")) {
    const std::string name = key.substr(key.find(':') + 1);
    if (key.starts_with("input:")) {
      inputs[name] = tensor.to(settings.device);
    } else {
      expected[name] = tensor;
    }
  }
  const Tensors outputs = model(inputs);
  for (const auto& [name, wanted] : expected) {
    const std::string fault = outputs.contains(name) ? difference(outputs.at(name), wanted, test) : "is missing";
    if (!fault.empty()) return {Outcome::failed, "the output " + name + " " + fault};
  }
  if (outputs.size() != expected.size()) return {Outcome::failed, "it has too many outputs"};
  return {test.check == "shapes" ? Outcome::random : test.check == "rounded" ? Outcome::rounded : Outcome::passed};
}

Verdict judge(const Case& test, const Settings& settings) {
  try {
    return answer(test, settings);
  } catch (const Error& error) {
    return {is_refusal_by_name(error.what(), test) ? Outcome::refused : Outcome::failed, error.what()};
  }
}

std::vector<Case> chosen_cases(const Settings& settings) {
  std::vector<Case> cases;
  std::ifstream list(settings.folder + "/cases.txt");
  for (std::string line; std::getline(list, line);) {
    std::istringstream fields(line);
    Case test;
    fields >> test.name >> test.group >> test.check >> test.rtol >> test.atol;
    test.operators.assign(std::istream_iterator<std::string>(fields), {});
    if (settings.only.empty() || mentions_any(test.name, settings.only)) cases.push_back(test);
  }
  return cases;
}

Settings parse(const std::vector<std::string>& arguments) {
  Settings settings;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--device") {
      settings.device = std::map<std::string, Device>{{"cpu", cpu}, {"cuda", cuda}}.at(arguments.at(++i));
    } else if (arguments[i] == "--only") {
      std::istringstream words(arguments.at(++i));
      for (std::string word; std::getline(words, word, ',');) settings.only.push_back(word);
    } else if (arguments[i] == "--at-least") {
      const std::string& floor = arguments.at(++i);
      settings.at_least[floor.substr(0, floor.find('='))] = std::stoi(floor.substr(floor.find('=') + 1));
    } else if (arguments[i] == "--refusals") {
      settings.lists_refusals = true;
    } else {
      settings.folder = arguments[i];
    }
  }
  return settings;
}

bool replay(const std::vector<Case>& cases, const Settings& settings) {
  std::map<std::string, std::map<Outcome, int>> counts;
  for (const Case& test : cases) {
    const auto [outcome, reason] = judge(test, settings);
    ++counts[test.group][outcome];
    if (outcome == Outcome::failed) std::cout << "FAILED " << test.name << ": " << reason << '\n' << std::flush;
    if (outcome == Outcome::refused && settings.lists_refusals) {
      std::cout << "refused " << test.name << ": " << reason << '\n';
    }
  }
  bool is_fine = true;
  for (auto& [group, count] : counts) {
    std::cout << group << ": " << count[Outcome::passed] << " pass, " << count[Outcome::rounded]
              << " pass a wider tolerance, " << count[Outcome::random] << " are random and have the right shapes, "
              << count[Outcome::refused] << " are refused by name, " << count[Outcome::failed] << " fail\n";
    is_fine &= count[Outcome::failed] == 0;
  }
  for (const auto& [group, floor] : settings.at_least) {
    if (counts[group][Outcome::passed] >= floor) continue;
    std::cout << "At least " << floor << " of the group " << group << " must pass.\n";
    is_fine = false;
  }
  return is_fine;
}

}  // namespace

int main(int argc, char** argv) {
  const Settings settings = parse({argv + 1, argv + argc});
  if (is_set("WICK_TEST_FAKE_GPU")) {
    test::install_fake_gpu({});
  } else if (settings.device.is_cuda() && !gpu::diagnose().usable()) {
    std::cout << "Needs a GPU. " << gpu::diagnose().message << '\n';
    return is_set("WICK_REQUIRE_GPU") ? 1 : 77;  // CTest reports 77 as skipped.
  }
  const std::vector<Case> cases = chosen_cases(settings);
  if (cases.empty()) {
    std::cout << "Found no case in \"" << settings.folder << "\". package_cases.py writes a folder of them.\n";
    return 1;
  }
  // The fake reports a broken rule of the driver as a test would.
  return replay(cases, settings) && !testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 0 : 1;
}
