#pragma once

#include <concepts>
#include <type_traits>

#include <wick/wick.h>

namespace api {

using namespace wick;

using Tensors = std::vector<Tensor>;
using State = std::map<std::string, Tensor>;

/// Compiles only if each value is a `T`.
template <class T, class... Values>
void are(const Values&... /*values*/) {
  static_assert((std::is_same_v<T, Values> && ...));
}

template <class T>
concept Guard = !std::is_copy_constructible_v<T> && !std::is_move_constructible_v<T>;

template <class T>
concept MoveOnly = std::movable<T> && !std::is_copy_constructible_v<T>;

// Arguments for calls that are never made.
inline Tensor t;
inline const Tensors ts;
inline const State state;
inline const std::string text;
inline constexpr int64_t n = 1;
inline constexpr double x = 1;
inline constexpr Place here = Place::here();

}  // namespace api
