// One library that tests copy under the names of the driver, NVML, cuBLASLt, cuDNN and NCCL. Variables that start with
// STAND_IN_ choose its answers, and it appends what happens to it to the file STAND_IN_LOG.

#include <cstdio>
#include <cstdlib>

namespace {

int setting(const char* variable, int otherwise) {
  const char* value = std::getenv(variable);
  return value != nullptr ? std::atoi(value) : otherwise;
}

void record(const char* event) {
  const char* path = std::getenv("STAND_IN_LOG");
  if (std::FILE* log = path != nullptr ? std::fopen(path, "a") : nullptr) {
    std::fprintf(log, "%s\n", event);
    std::fclose(log);
  }
}

[[gnu::constructor]] void on_load() { record("load"); }

template <class T>
int answer(T* output, long long value) {
  *output = static_cast<T>(value);
  return 0;
}

int answer_text(char* output, size_t size, const char* variable, const char* otherwise) {
  const char* value = std::getenv(variable);
  std::snprintf(output, size, "%s", value != nullptr ? value : otherwise);
  return 0;
}

int capability() { return setting("STAND_IN_CAPABILITY", 90); }
constexpr long long memory = 16LL << 30;

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) {
  record("cuInit");
  return setting("STAND_IN_INIT", 0);
}
int cuDriverGetVersion(int* version) { return answer(version, setting("STAND_IN_CUDA", 13000)); }
int cuDeviceGetCount(int* count) { return answer(count, setting("STAND_IN_COUNT", 1)); }
int cuDeviceGet(int* device, int index) { return answer(device, index); }
int cuDeviceGetName(char* name, int size, int /*device*/) { return answer_text(name, size, "STAND_IN_NAME", "H100"); }
int cuDeviceTotalMem_v2(size_t* bytes, int /*device*/) { return answer(bytes, memory); }
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  if (attribute == 16) return answer(value, 132);
  if (attribute == 20) return answer(value, setting("STAND_IN_MODE", 0));
  return answer(value, attribute == 75 ? capability() / 10 : capability() % 10);
}

int nvmlInit_v2() {
  record("nvmlInit");
  return setting("STAND_IN_NVML", 0);
}
int nvmlSystemGetDriverVersion(char* text, unsigned size) {
  return answer_text(text, size, "STAND_IN_RELEASE", "580.65.06");
}
int nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, setting("STAND_IN_COUNT", 1)); }
int nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, void** /*device*/) { return 0; }
int nvmlDeviceGetName(void* /*device*/, char* name, unsigned size) {
  return answer_text(name, size, "STAND_IN_NAME", "H100");
}
int nvmlDeviceGetCudaComputeCapability(void* /*device*/, int* major, int* minor) {
  return answer(major, capability() / 10) + answer(minor, capability() % 10);
}

size_t cublasLtGetVersion() { return 130102; }
size_t cublasLtGetCudartVersion() { return setting("STAND_IN_CUDA", 13000); }
size_t cudnnGetVersion() {
  record("cudnnGetVersion");
  return 91900;
}
size_t cudnnGetCudartVersion() { return setting("STAND_IN_CUDA", 13000); }
int cusolverGetProperty(int property, int* value) { return answer(value, property == 0 ? 12 : property); }
int ncclGetVersion(int* version) { return answer(version, setting("STAND_IN_NCCL", 22809)); }
}
#pragma GCC visibility pop
