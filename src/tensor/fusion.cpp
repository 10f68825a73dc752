#include <atomic>

#include <wick/fusion.h>

#include "src/tensor/tensor_impl.h"

namespace wick {
namespace {

constinit std::atomic<bool> fusion_enabled{true};

}  // namespace

void set_fusion(Flag enabled) { fusion_enabled = enabled; }
bool is_fusion_enabled() { return fusion_enabled; }

void evaluate(std::initializer_list<Tensor> tensors) {
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) (void)detail::view_of(tensor);
  }
}

}  // namespace wick
