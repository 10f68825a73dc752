#include <vector>

#include <wick/fusion.h>

#include "src/tensor/tensor_impl.h"

namespace wick {

using namespace detail;

void set_fusion(Flag enabled) { fusion::is_enabled = enabled; }
bool is_fusion_enabled() { return fusion::is_enabled; }

void evaluate(std::initializer_list<Tensor> tensors, Place place) {
  const Call call("evaluate", place);
  if (tensors.size() == 1 && tensors.begin()->defined()) {
    return fusion::settle(*impl(*tensors.begin()).storage, Access::read);
  }
  std::vector<Storage*> storages;
  for (const Tensor& tensor : tensors) {
    if (tensor.defined()) storages.push_back(impl(tensor).storage.get());
  }
  fusion::evaluate(storages);
}

}  // namespace wick
