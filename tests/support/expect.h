#pragma once

// Assertions on tensors and errors, for use in `EXPECT_TRUE`.

#include <functional>
#include <initializer_list>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include <wick/wick.h>

namespace wick::test {

struct Tolerance {
  double relative = 0;
  double absolute = 0;
};

/// Whether the elements, in row-major order, are the expected ones. NaN matches only NaN, and an infinity only itself.
testing::AssertionResult holds(const Tensor& actual, const std::vector<double>& expected, Tolerance tolerance = {});

/// The same against a tensor on any device, whose shape and dtype must match too.
testing::AssertionResult matches(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});

/// Whether `action` throws an `Error` of that kind whose text contains each of `words`.
testing::AssertionResult throws(ErrorKind kind, std::initializer_list<std::string_view> words,
                                const std::function<void()>& action);

}  // namespace wick::test
