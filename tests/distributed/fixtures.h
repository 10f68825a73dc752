#pragma once

// These tests hold for any number of ranks, and run alone and under mpirun.

#include <wick/distributed.h>

#include "src/distributed/mpi/launcher.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {

/// On a GPU, one rank alone goes through NCCL, and several share that GPU through MPI.
inline const distributed::ProcessGroup& group_on(Device device) {
  using distributed::GpuTransport;
  if (device.is_cpu()) {
    static const distributed::ProcessGroup group({.device = cpu});
    return group;
  }
  const bool by_nccl = detail::launched_processes() == 1 && !gpu_is_fake();
  static const distributed::ProcessGroup group(
      {.device = cuda, .gpu_transport = by_nccl ? GpuTransport::nccl : GpuTransport::mpi});
  return group;
}

class InAGroup : public OnEachDevice {
 protected:
  static const distributed::ProcessGroup& group() { return group_on(GetParam()); }
  static Device device() { return group().device(); }
  static int rank() { return group().rank(); }
  static int size() { return group().size(); }

  static testing::AssertionResult is_the_same_on_all_ranks(const Tensor& tensor) {
    const Tensor own = tensor.detach().flatten();
    return matches(group().all_gather(own), repeat(own, {size()}));
  }
};

}  // namespace wick::test

#define WICK_SUITE_IN_A_GROUP(Suite)                                            \
  class Suite : public ::wick::test::InAGroup {};                               \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(::wick::cpu, ::wick::cuda), \
                           [](const auto& instance) { return instance.param.is_cpu() ? "cpu" : "cuda"; })
