// A library that CUDA loads into any program when CUDA_INJECTION64_PATH names it. For each kernel, those in graphs too,
// it writes a line to the file that KERNEL_TRACE names: start and end in nanoseconds, blocks and name, between tabs.

#include <cupti.h>
#include <cxxabi.h>

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr size_t buffer_bytes = size_t{32} << 20;
std::FILE* trace = nullptr;

void lend_buffer(uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = static_cast<uint8_t*>(std::malloc(buffer_bytes));
  *bytes = *buffer != nullptr ? buffer_bytes : 0;
  *most_records = 0;
}

void write_buffer(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*bytes*/, size_t filled) {
  for (CUpti_Activity* record = nullptr; cuptiActivityGetNextRecord(buffer, filled, &record) == CUPTI_SUCCESS;) {
    // Later versions of the record only add fields.
    const auto& kernel = *reinterpret_cast<const CUpti_ActivityKernel9*>(record);
    char* name = abi::__cxa_demangle(kernel.name, nullptr, nullptr, nullptr);
    std::fprintf(trace, "%" PRIu64 "\t%" PRIu64 "\t%d\t%s\n", kernel.start, kernel.end,
                 kernel.gridX * kernel.gridY * kernel.gridZ, name != nullptr ? name : kernel.name);
    std::free(name);
  }
  std::fflush(trace);
  std::free(buffer);
}

}  // namespace

/// CUDA calls this as it starts. Returns whether tracing began.
extern "C" __attribute__((visibility("default"))) int InitializeInjection() {  // NOLINT(readability-identifier-naming)
  const char* path = std::getenv("KERNEL_TRACE");
  trace = path != nullptr ? std::fopen(path, "w") : nullptr;
  return trace != nullptr && cuptiActivityRegisterCallbacks(lend_buffer, write_buffer) == CUPTI_SUCCESS &&
         cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) == CUPTI_SUCCESS &&
         std::atexit([] { cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED); }) == 0;
}
