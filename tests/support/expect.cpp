#include "tests/support/expect.h"

#include <cmath>

namespace wick::test {
namespace {

bool is_close(double actual, double expected, Tolerance tolerance) {
  if (std::isnan(actual) || std::isnan(expected)) return std::isnan(actual) && std::isnan(expected);
  if (std::isinf(actual) || std::isinf(expected)) return actual == expected;
  return std::abs(actual - expected) <= tolerance.absolute + tolerance.relative * std::abs(expected);
}

}  // namespace

testing::AssertionResult holds(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance) {
  const std::vector<double> values = actual.to_vector<double>();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << "has " << values.size() << " elements, not " << expected.size();
  }
  size_t wrong = 0, first = 0;
  for (size_t i = values.size(); i-- > 0;) {
    if (is_close(values[i], expected[i], tolerance)) continue;
    ++wrong;
    first = i;
  }
  if (wrong == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << wrong << " of " << values.size() << " elements differ; element " << first
                                     << " is " << values[first] << ", not " << expected[first];
}

testing::AssertionResult matches(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.shape() != expected.shape() || actual.dtype() != expected.dtype()) {
    return testing::AssertionFailure() << "is " << actual.dtype() << actual.shape() << ", not " << expected.dtype()
                                       << expected.shape();
  }
  // A double cannot tell large integers apart.
  if (actual.dtype() == int64 && actual.to_vector<int64_t>() != expected.to_vector<int64_t>()) {
    return testing::AssertionFailure() << actual << " is not " << expected;
  }
  return holds(actual, expected.to_vector<double>(), tolerance);
}

testing::AssertionResult throws(ErrorKind kind, std::initializer_list<std::string_view> words,
                                const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string_view text = error.what();
    if (error.kind() != kind) {
      return testing::AssertionFailure() << "threw kind " << static_cast<int>(error.kind()) << ": " << text;
    }
    for (const std::string_view word : words) {
      if (text.find(word) == text.npos) return testing::AssertionFailure() << "no \"" << word << "\" in: " << text;
    }
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "did not throw";
}

}  // namespace wick::test
