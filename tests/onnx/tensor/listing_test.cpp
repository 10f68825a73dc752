// The page of ONNX operators lists exactly those that wick has.

#include <gtest/gtest.h>

#include <fstream>
#include <set>
#include <sstream>

#include "src/onnx/operator.h"

namespace wick::test {
namespace {

/// The names in the page's first table. A row whose first cell is in backquotes is that of a domain.
std::set<std::string> documented_operators() {
  std::ifstream page(WICK_SOURCE_DIR "/docs/onnx-operators.md");
  std::set<std::string> names;
  for (std::string line; std::getline(page, line) && (names.empty() || !line.empty());) {
    if (!line.starts_with('|')) continue;
    std::istringstream parts(line);
    std::string between, name, domain;
    while (std::getline(parts, between, '`') && std::getline(parts, name, '`')) {
      if (between == "| ") {
        domain = name + ".";
      } else {
        names.insert(domain + name);
      }
    }
  }
  return names;
}

TEST(OnnxOperatorsOnTheCpu, AreAllDocumented) {
  std::vector<onnx::Operator> table;
  onnx::add_control_operators(table);
  onnx::add_tensor_operators(table);
  onnx::add_network_operators(table);
  const std::set<std::string> documented = documented_operators();
  std::set<std::string> left = documented;
  for (const onnx::Operator& row : table) {
    EXPECT_TRUE(documented.contains(std::string(row.name))) << row.name << " is not in docs/onnx-operators.md";
    left.erase(std::string(row.name));
  }
  EXPECT_EQ(left, std::set<std::string>());
}

}  // namespace
}  // namespace wick::test
