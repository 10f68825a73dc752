// Answers to NCCL's names on fake GPUs, and moves nothing. With it, several ranks can take the path that NCCL gives
// them.

#pragma GCC visibility push(default)
extern "C" {

int ncclGetVersion(int* version) {
  *version = 22809;
  return 0;
}
const char* ncclGetErrorString() { return "an error of the stand-in"; }
int ncclGetUniqueId() { return 0; }
int ncclCommInitRank() { return 0; }
int ncclCommGetAsyncError() { return 0; }
int ncclCommAbort() { return 0; }
int ncclCommDestroy() { return 0; }
int ncclAllReduce() { return 0; }
int ncclReduceScatter() { return 0; }
int ncclBroadcast() { return 0; }
int ncclAllGather() { return 0; }
}
#pragma GCC visibility pop
