// A first program: lists the devices, sums a million normal values on the best one, and times each stage.

#include <cstdio>
#include <ctime>
#include <string>

#include <wick/wick.h>

using namespace wick;

namespace {

constexpr const char* usage =
    "Usage: hello [--device D]\n"
    "Lists the devices, sums a 1000 x 1000 normal sample, and times each stage.\n"
    "D is cpu, cuda or cuda:N. The default is a GPU where there is one.\n";

/// Runs `work`, prints how long it took, and returns its result.
auto stage(const char* name, const auto& work) {
  timespec start, end;  // Not <chrono>, which is slow to compile.
  clock_gettime(CLOCK_MONOTONIC, &start);
  auto result = work();
  clock_gettime(CLOCK_MONOTONIC, &end);
  std::printf("%10.3f ms  %s\n", (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6, name);
  return result;
}

void greet(const std::optional<Device>& requested) {
  const std::vector<DeviceInfo> devices = stage("find the devices", list_devices);
  const Device device = requested ? *requested : best_device();
  stage("start the device and allocate", [&] { return empty({1}, device); });
  const auto sum_a_sample = [&] { return reduce_sum(random_normal({1000, 1000}, device)).item<float>(); };
  const float total = stage("first sum", sum_a_sample);
  stage("second sum", sum_a_sample);

  std::printf("\n");
  for (const DeviceInfo& info : devices) {
    std::printf("%-7s %s, %d %s, %.1f GiB\n", to_string(info.device).c_str(), info.name.c_str(), info.cores,
                info.device.is_cpu() ? "threads" : "multiprocessors", static_cast<double>(info.memory) / (1 << 30));
  }
  if (!gpu::is_available()) std::printf("No GPU: %s\n", gpu::diagnose().summary().c_str());
  std::printf("\nreduce_sum(random_normal({1000, 1000}, %s)) = %g\n", to_string(device).c_str(), total);
}

}  // namespace

int main(int argc, char** argv) {
  const std::string flag = argc > 1 ? argv[1] : "";
  const bool names_device = argc == 3 && flag == "--device";
  if (argc > 1 && !names_device) {
    const bool wants_help = flag == "--help" || flag == "-h";
    std::fputs(usage, wants_help ? stdout : stderr);
    return wants_help ? 0 : 2;
  }
  try {
    greet(names_device ? std::optional(Device::parse(argv[2])) : std::nullopt);
  } catch (const Error& error) {
    std::fflush(stdout);
    std::fprintf(stderr, "hello: %s\n", error.what());
    return 1;
  }
}
