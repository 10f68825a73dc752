#pragma once

// What lies behind `%=` and the assigning operators on bits, which are declared in <wick/ops/elementwise.h>.

#include <type_traits>
#include <utility>

#include <wick/tensor.h>

namespace WICK_API wick {
namespace detail {

template <class T>
concept AssignableTensor = std::is_convertible_v < std::remove_reference_t<T>
*, Tensor* > ;

enum class Assignment { remainder, bitwise_and, bitwise_or, bitwise_xor, bitwise_left_shift, bitwise_right_shift };

Tensor& assign(Tensor& target, Assignment op, const Operand& other);
void assign(Tensor&& target, Assignment op, const Operand& other);
void assign(Selection&& target, Assignment op, const Operand& other);

}  // namespace detail
}  // namespace wick
