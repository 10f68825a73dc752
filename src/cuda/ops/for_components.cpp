#include "src/cuda/ops/for_components.h"

#include <algorithm>

#include "kernels/cuda/library.h"
#include "src/cuda/driver/device_scope.h"
#include "src/cuda/launch.h"
#include "src/cuda/plans/loop_plans.h"
#include "src/cuda/runtime.h"
#include "src/cuda/streams/host_wait.h"
#include "src/cuda/vendor/stall.h"

namespace wick::detail {
namespace {

/// A bound on the pixels that one position of the resized axis reads.
uint32_t most_taps(const kernels::FramedAxis& axis, kernels::Filter filter) {
  const int64_t spread = filter == kernels::Filter::smooth_cubic ? 4 : 2;
  return static_cast<uint32_t>(std::min<int64_t>(spread * divide_up(axis.in, axis.out) + 2, axis.in));
}

class ComponentLaunch final : public VendorLaunch {
 public:
  explicit ComponentLaunch(Device device) : launch_(device) {}

  void uses(Storage* storage, Access access) override { launch_.uses(storage, access); }
  void* scratch(size_t bytes) override { return launch_.scratch(bytes); }
  void ask(FunctionRef<void()> step) override {
    const DeviceScope scope(launch_.driver(), launch_.device_index());
    step();
  }
  void prepare(const char* cause, FunctionRef<void()> step) override { prepare_vendor(launch_, cause, step); }
  void run(Calls calls) override {
    launch_.run_external([&](StreamHandle stream) { calls(stream.native); });
  }
  void run_and_wait(const char* cause, Calls calls) override {
    host_wait(cause, [&] { run(calls); });
  }
  void run_first_time(const char* cause, Calls calls) override {
    run_and_report_stall(cause, [&] { run_and_wait(cause, calls); });
  }
  void check_gpu(const char* library) override { launch_.check_gpu(library); }

 private:
  Launch launch_;
};

}  // namespace

void require_vendor(const char* op, Device device, Vendor vendor) {
  const Call call(op);
  Runtime::get().context(device);
  require_library(vendor);
}

void* vendor_function(Vendor vendor, const char* name, bool is_optional) {
  const SharedLibrary& library = require_library(vendor);
  return reinterpret_cast<void*>(is_optional ? library.find<void()>(name) : library.symbol<void()>(name));
}

void launch_vendor(Device device, FunctionRef<void(VendorLaunch&)> work) {
  ComponentLaunch launch(device);
  work(launch);
}

void frame_images(Device device, std::span<const kernels::FramedImage> images, uint8_t* out, int64_t channels,
                  int64_t rows, int64_t columns) {
  static_assert(sizeof(kernels::FramingArguments) <= 4096, "Pascal's limit");
  const Call call("Framing");
  const auto lines = static_cast<uint64_t>(rows + columns);
  while (!images.empty()) {
    const size_t taken = std::min<size_t>(images.size(), kernels::FramingArguments::max_images);
    kernels::FramingArguments arguments{};
    uint64_t weights = 0;
    for (size_t i = 0; i < taken; ++i) {
      kernels::FramedImage& image = arguments.images[i] = images[i];
      image.width = std::max(most_taps(image.rows, image.filter), most_taps(image.columns, image.filter));
      image.first_weight = weights;
      weights += lines * image.width;
    }
    Launch launch(device);
    arguments.out = out;
    arguments.spans = static_cast<kernels::Interval*>(launch.scratch(taken * lines * sizeof(kernels::Interval)));
    arguments.weights = static_cast<int32_t*>(launch.scratch(weights * sizeof(int32_t)));
    arguments.count = static_cast<uint64_t>(channels * rows * columns);
    arguments.rows = kernels::Divisor<uint64_t>::of(rows);
    arguments.columns = kernels::Divisor<uint64_t>::of(columns);

    const auto run = [&](const Kernel& kernel, int64_t threads) {
      Grid grid = grid_for(threads);
      grid.blocks_y = static_cast<uint32_t>(taken);
      launch.run_external(
          [&](StreamHandle stream) { launch.driver().launch(kernel, grid, &arguments, sizeof arguments, stream); });
    };
    run(launch.kernels().resample().weigh_frames(), rows + columns);
    run(launch.kernels().resample().mix_frames(), channels * rows * columns);
    images = images.subspan(taken);
    out += taken * arguments.count;
  }
}

}  // namespace wick::detail
