#pragma once

// What the ops share that give every handle of a tensor other memory.

#include <span>
#include <vector>

#include "src/backend/problems/paging.h"
#include "src/tensor/tensor_impl.h"

namespace wick::detail {

struct Dependant {
  Tensor tensor;
  PageKind kind;
};

/// The tensors with their gradients and whatever moves together with them, each once. A quantised weight comes
/// after its blocks. It throws, with `remedy`, for
/// one that is no leaf.
std::vector<Dependant> with_dependants(std::span<const Tensor> tensors, const char* remedy);

/// Points every handle to `self` at other memory.
void rehouse(TensorImpl& self, Ref<Storage> storage, const Shape& strides, int64_t offset = 0) noexcept;

}  // namespace wick::detail
