// The program that printer_test.py runs under gdb, with the fake driver as its GPU.

#include <cmath>
#include <cstdio>
#include <cstring>

#include <wick/wick.h>

#include "tests/support/fake_driver.h"

using namespace wick;

namespace {

void stop_here(const Tensor& argument) { static_cast<void>(argument); }

}  // namespace

int main() {
  test::install_fake_gpu({});
  const Tensor undefined, matrix = arange(6).view({2, 3}), strided = matrix.t().slice(0, 1);
  const Tensor scalar = tensor(0.1), nothing = zeros({int64_t{1} << 40, 0});
  const Tensor long_row = arange(1000), huge = ones({}).expand({99, 99, 99, 99, 99, 99, 99, 99});
  const Tensor odd = tensor({-1.5F, NAN, INFINITY});
  const Tensor half = odd.to(float16), brain = odd.to(bfloat16), mask = odd < 0;
  const Tensor bytes = tensor({200}, uint8), integers = tensor({-7}, int32);
  const Tensor signed_bytes = integers.to(int8), shorts = (integers * 100).to(int16);
  const nn::Linear layer{nn::root(), 2, 1};
  layer.weight.detach().fill_(3);
  const std::vector<Tensor> list{scalar, undefined};

  const Tensor pending = ones({1 << 20}) * 2;
  const Tensor on_gpu = matrix.to(cuda), downloaded = on_gpu.to(cpu), pending_on_gpu = odd.to(cuda) * 2;
  const Tensor spoiled = index_select(on_gpu, 0, tensor({5}, {int64, cuda}));

  // The bytes of handles that are no longer, or not yet, alive.
  alignas(Tensor) unsigned char destroyed[sizeof(Tensor)], garbage[sizeof(Tensor)];
  std::memset(garbage, 0xab, sizeof garbage);
  {
    const Tensor brief = ones({2});
    std::memcpy(destroyed, static_cast<const void*>(&brief), sizeof destroyed);
  }

  stop_here(matrix);

  // The debugger must have changed no result, and must have left the GPU's error to this thread.
  try {
    static_cast<void>(spoiled.to_vector<int64_t>());
  } catch (const Error&) {
    std::printf("The program got the error, %d and %d.\n", sum(pending).item<int>(), pending_on_gpu[0].item<int>());
  }
}
