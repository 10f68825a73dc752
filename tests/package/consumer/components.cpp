// Uses wick::image and wick::distributed.

#include <cstdio>

#include <wick/create.h>
#include <wick/distributed.h>
#include <wick/image.h>
#include <wick/ops.h>

using namespace wick;

int main() {
  save_image("gray.png", full({3, 2, 2}, 7, uint8));
  const Tensor total = sum(load_image("gray.png"));
  const distributed::ProcessGroup group({.device = cpu});
  group.all_reduce(total);
  std::printf("%d over %d rank\n", total.item<int>(), group.size());
}
