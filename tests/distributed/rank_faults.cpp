// rank_faults FAULT CHECKPOINT: trains and saves at each step, until the last rank has that fault in the fourth.

#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string>

#include <wick/distributed.h>
#include <wick/wick.h>

using namespace wick;

namespace {

std::optional<distributed::ProcessGroup> kept;

void train(const std::string& fault, const std::string& path) {
  const distributed::ProcessGroup group({.device = cpu});
  const nn::Linear net(nn::root(), 64, 64);
  const distributed::DataParallel parallel(net, group, {.bucket_bytes = 1});
  optim::SGD optimizer(net.parameters());
  for (int64_t step = 0; step < 6; ++step) {
    const bool is_due = step == 3 && group.rank() == group.size() - 1;
    if (is_due && fault == "dies") std::raise(SIGKILL);
    if (is_due && fault == "throws") throw std::runtime_error("a bad sample");
    if (is_due && fault == "returns") return;
    if (is_due && fault == "exits") std::exit(0);
    if (is_due && fault == "stalls") pause();

    Tensor output = net(ones({64}));
    const Tensor hidden = output;
    output = output.detach();
    record(output, {hidden}, [&](const Tensor& gradient) {
      if (is_due && fault == "throws_in_backward") throw std::runtime_error("a bad sample");
      if (is_due && fault == "stalls_in_backward") pause();
      return std::vector{gradient};
    });
    optimizer.zero_grad();
    sum(output).backward();
    optimizer.step();
    save_checkpoint(group, path, {.model = net, .extras = {{"step", &step}}});
  }
  if (fault == "all_exit") std::exit(0);
  if (fault == "outlives_main") kept = group;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::string fault = argv[1];
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (fault == "never_joins" && rank != nullptr && rank == std::string("1")) pause();
  try {
    train(fault, argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "caught: %s\n", error.what());
    return 1;
  }
}
