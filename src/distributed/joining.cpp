// How a group begins and ends: its settings, each rank's GPU and share of the cores, and the last handshake.

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include <wick/create.h>
#include <wick/gpu.h>

#include "src/core/check.h"
#include "src/core/thread_pool.h"
#include "src/cuda/driver/libcuda.h"
#include "src/cuda/platform/environment.h"
#include "src/cuda/platform/library.h"
#include "src/cuda/runtime.h"
#include "src/cuda/streams/host_wait.h"
#include "src/distributed/group.h"

namespace wick::detail {
namespace {

using distributed::GpuTransport;
using distributed::ProcessGroupOptions;

constexpr double longest_timeout = 1e9;
// How long a rank with an error waits to see whether all the others end with it.
constexpr double parting_seconds = 1;

double timeout_of(const ProcessGroupOptions& options) {
  const std::string text = environment("WICK_TIMEOUT").value_or("");
  double seconds = options.timeout_seconds.value_or(600);
  if (!options.timeout_seconds && !text.empty()) {
    char* end = nullptr;
    seconds = std::strtod(text.c_str(), &end);
    WICK_CHECK(*end == '\0', value, "WICK_TIMEOUT is \"", text, "\", but it must be a number of seconds");
  }
  WICK_CHECK(seconds > 0, value, "the timeout is ", seconds, " s, but it must be above 0");
  return std::min(seconds, longest_timeout);
}

std::optional<GpuTransport> transport_of(const ProcessGroupOptions& options) {
  const std::string text = environment("WICK_GPU_TRANSPORT").value_or("");
  if (options.gpu_transport || text.empty()) return options.gpu_transport;
  WICK_CHECK(text == "nccl" || text == "mpi", value, "WICK_GPU_TRANSPORT is \"", text,
             "\", but it must be nccl or mpi");
  return text == "nccl" ? GpuTransport::nccl : GpuTransport::mpi;
}

std::string host_name() {
  char name[Group::line_bytes] = {};
  gethostname(name, sizeof name - 1);
  return name;
}

/// The `turn`th usable GPU from `first` on, going round.
Device gpu_in_turn(Device first, int turn) {
  if (const gpu::Diagnosis diagnosis = gpu::diagnose(first); !diagnosis.usable()) {
    (void)empty({1}, first);  // Throws the diagnosis.
  }
  if (turn == 0) return first;
  std::vector<Device> gpus;
  for (const DeviceInfo& info : list_devices()) {
    if (info.device.is_cuda()) gpus.push_back(info.device);
  }
  return gpus[(std::find(gpus.begin(), gpus.end(), first) - gpus.begin() + turn) % gpus.size()];
}

}  // namespace

Group::Group(const ProcessGroupOptions& given, distributed::ProcessGroup::Connect connect) {
  ProcessGroupOptions options = given;
  options.timeout_seconds = timeout_of(given);
  options.gpu_transport = transport_of(given);
  try {
    transport_ = connect(*options.timeout_seconds);
  } catch (const Error& error) {
    throw Error(error.kind(), in_current_call(error.what()));
  }
  try {
    place(options);
    const bool wants_nccl = options.gpu_transport ? options.gpu_transport == GpuTransport::nccl : size() > 1;
    if (device_.is_cuda() && wants_nccl) start_nccl(*options.timeout_seconds);
  } catch (...) {
    exceptions_at_first_ = -1;
    leave();
    throw;
  }
}

void Group::place(const ProcessGroupOptions& options) {
  const std::vector<std::string> hosts = gather_lines(host_name());
  if (transport_) transport_->set_hosts(hosts);
  const auto neighbours_before = [&](int end) {
    return static_cast<int>(std::count(hosts.begin(), hosts.begin() + end, hosts[rank()]));
  };
  local_rank_ = neighbours_before(rank());
  device_ = options.device ? *options.device : best_device();
  if (device_.is_cuda()) device_ = gpu_in_turn(device_, local_rank_);
  if (size() == 1) return;
  // Memory that is pinned before any GPU has started would start the first one.
  if (device_.is_cuda()) Runtime::get().context(device_);

  // Ranks that the launcher has not given cores of their own would each start a thread for every core.
  const int share = static_cast<int>(std::thread::hardware_concurrency()) / neighbours_before(size());
  if (!environment("WICK_NUM_THREADS")) set_num_threads(std::clamp(share, 1, get_num_threads()));

  const bool by_mpi = options.gpu_transport == GpuTransport::mpi;
  agree(device_.is_cpu() ? "a group on the CPU (`wick doctor` says why a machine has no GPU)"
                         : message("a group on GPUs, with ", by_mpi ? "MPI" : "NCCL"));
  if (device_.is_cpu() || by_mpi) return;
  const std::vector<std::string> gpus = gather_lines(gpu_identity(device_) + hosts[rank()]);
  for (int second = 0; second < size(); ++second) {
    const auto first = static_cast<int>(std::find(gpus.begin(), gpus.end(), gpus[second]) - gpus.begin());
    WICK_CHECK(first == second, distributed, "there are more ranks than GPUs on ", hosts[first], ": ranks ", first,
               " and ", second,
               " would share one, which NCCL refuses. Start one rank per GPU; or let them share, with ",
               "MPI carrying the tensors through pinned memory (WICK_GPU_TRANSPORT=mpi); or use the CPU");
  }
}

void Group::start_nccl(double timeout_seconds) {
  const VendorLibrary& library = vendor_library(Vendor::nccl);
  WICK_CHECK(library.usable(), distributed, library.problem, " Or do without it: WICK_GPU_TRANSPORT=mpi");
  // Whatever can fail on one rank alone comes first, since NCCL's own rendezvous cannot name a missing rank.
  (void)empty({1}, device_);
  Communicator::Id id = rank() == 0 ? Communicator::make_id() : Communicator::Id{};
  agree("the start of NCCL " + library.version.text());
  const Tensor shared = from_blob(id.data(), {id.size()}, uint8).clone();
  broadcast(shared, 0);
  std::copy_n(static_cast<const char*>(shared.data<const void>()), id.size(), id.begin());
  nccl_ = std::make_unique<Communicator>(device_, id, rank(), size(), timeout_seconds);
}

Group::~Group() {
  worker.close();
  leave();
}

void Group::leave_at_exit() {
  if (!transport_) return;
  struct Member {
    std::weak_ptr<Group> group;
    pid_t thread = gettid();  ///< Another one, or a fork's child, may exit while this is in the middle of a call.
  };
  const auto on_end = [](int status, void* given) {
    const std::unique_ptr<Member> member(static_cast<Member*>(given));
    if (status != 0 || member->thread != gettid()) return;
    if (const std::shared_ptr<Group> group = member->group.lock()) group->leave();
  };
  stay_loaded();
  on_exit(on_end, new Member{weak_from_this()});
}

void Group::leave() noexcept {
  if (std::exchange(has_left_, true)) return;
  const Call call(Call::Nested{}, "~ProcessGroup");
  const AllowHostWait allowed;
  const bool has_error = std::uncaught_exceptions() > exceptions_at_first_;
  try {
    if (transport_ && !transport_->has_failed()) {
      if (has_error) transport_->set_timeout(parting_seconds);
      const bool is_the_cause = has_error && !has_met_a_mismatch_;
      if (is_the_cause) notice(message("rank ", rank(), " of ", size(), " on ", host_name(), " stops with an error"));
      if (nccl_ && !has_error) gpu::synchronize(device_);
      agree(last_call, is_the_cause ? 1 : 0);
      return transport_->close();
    }
  } catch (const std::exception& error) {
    if (!has_error) notice(error.what());
  }
  if (transport_) give_up(has_error ? "has stopped with an error" : "has left the group");
}

}  // namespace wick::detail
