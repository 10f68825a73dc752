// wick::distributed in a build without MPI, where the only group is one of one.

#include "src/distributed/mpi/launcher.h"
#include "src/distributed/transport.h"

namespace wick::distributed {
namespace {

std::unique_ptr<detail::Transport> connect(double /*timeout_seconds*/) {
  if (detail::launched_processes() <= 1) return nullptr;
  throw Error(ErrorKind::distributed,
              std::to_string(detail::launched_processes()) +
                  " processes were launched, but this wick was built without MPI; install libopenmpi-dev and rebuild.");
}

}  // namespace

ProcessGroup::ProcessGroup(const ProcessGroupOptions& options) : ProcessGroup(options, connect) {}

}  // namespace wick::distributed
