#pragma once

// A cache for tensors that are computed from weights, such as 16-bit copies and batch norms' scales. For example,
//
//     const Tensor copy = cached_from_weights(convert_parameter, {weight}, {.dtype = bfloat16});
//
// converts the weight at the first call, and after that only when the weight has been written.
//
// - A result is stored with the storage of its first source. It keeps no source alive.
// - A result is up to date while the sum of its sources' versions stays a fixed amount ahead of its own version. So a
//   kernel that writes both a source and the result, as an optimizer's does, keeps it up to date by raising both.
// - Nothing is cached for memory that the user can write through a pointer, since no version would show such a write.

#include <functional>
#include <span>

#include <wick/tensor.h>

namespace wick::detail {

/// What a recipe takes beside tensors.
struct RecipeSettings {
  DType dtype = float32;
  int variant = 0;
  double number = 0;

  bool operator==(const RecipeSettings&) const = default;
};

/// Returns a new tensor. It runs under `NoGrad`.
using Recipe = Tensor (*)(std::span<const Tensor> sources, const RecipeSettings& settings);

using Source = std::reference_wrapper<const Tensor>;

/// `recipe(sources, settings)`, with no history, and not to be written. Sources but the first may be undefined.
Tensor cached_from_weights(Recipe recipe, std::initializer_list<Source> sources, const RecipeSettings& settings);

/// A kept result of `recipe` for `source` alone and any settings; undefined unless one is up to date.
Tensor find_cached(Recipe recipe, const Tensor& source);

/// Whether `tensor` is a kept result or a view of one.
bool is_cached_result(const Tensor& tensor);

}  // namespace wick::detail
