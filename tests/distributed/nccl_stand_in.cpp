// Answers to NCCL's names on fake GPUs and moves nothing, so that several ranks can take the path that NCCL gives them.
// STAND_IN_STALLS names a call that waits until the ring is aborted.

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace {

std::atomic<bool> is_aborted{false};

int answer(std::string_view call) {
  const char* stalling = std::getenv("STAND_IN_STALLS");
  if (stalling == nullptr || call != stalling) return 0;
  is_aborted.wait(false);
  return 3;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int ncclGetVersion(int* version) {
  *version = 22809;
  return 0;
}
const char* ncclGetErrorString() { return "an error of the stand-in"; }
int ncclGetUniqueId() { return 0; }
int ncclCommInitRank() { return answer("ncclCommInitRank"); }
int ncclCommGetAsyncError() { return 0; }
int ncclCommAbort() {
  is_aborted = true;
  is_aborted.notify_all();
  return 0;
}
int ncclCommDestroy() { return 0; }
int ncclAllReduce() { return answer("ncclAllReduce"); }
int ncclReduceScatter() { return 0; }
int ncclBroadcast() { return 0; }
int ncclAllGather() { return 0; }
}
#pragma GCC visibility pop
