// plain_benchmarks [--cpu] [--quick] [--files=FOLDER] [CASE...] measures the workloads of workload.h. With `--cpu` it
// uses one thread. Each workload has these cases:
//
//     NAME          its times, memory and kernels; the first call's time is true only for a process's first case
//     NAME/profile  prints the GPU's time in each kernel of a call
//     NAME/steps    repeats the captured call, for kernel_times.py
//     NAME/save     writes its state and one call's results into FOLDER, to compare them with PyTorch's

#include "bench/cases.h"
#include "bench/plain/workload.h"
#include "tools/measure/wick_runtime.h"

namespace bench::plain {
namespace {

struct Named {
  const char* name;
  Workload (*make)(Device device, bool tiny);
};

constexpr Named workloads[] = {
    {"llama_train", llama_train},
    {"llama_token", llama_token},
    {"vit", vit},
    {"mobilenet_1", [](Device device, bool tiny) { return mobilenet(device, tiny, 1); }},
    {"mobilenet_64", [](Device device, bool tiny) { return mobilenet(device, tiny, 64); }},
    {"black_scholes", black_scholes},
    {"stencil", stencil},
    {"focal_loss", focal_loss},
    {"one_op", one_op},
    {"twelve_ops", twelve_ops},
    {"depthwise", [](Device device, bool tiny) { return depthwise(device, tiny, /*channels_last=*/true); }},
    {"depthwise_contiguous", [](Device device, bool tiny) { return depthwise(device, tiny, /*channels_last=*/false); }},
    {"one_row_bfloat16", [](Device device, bool tiny) { return one_row(device, tiny, bfloat16); }},
    {"one_row_float16", [](Device device, bool tiny) { return one_row(device, tiny, float16); }},
};

using Call = std::function<void()>;

class Run {
 public:
  Run(const Named& named, const Settings& settings)
      : name_(named.name),
        settings_(settings),
        runtime_{settings.cpu ? cpu : cuda},
        workload_(named.make(runtime_.device, settings.quick)) {
    for (const auto& [name, tensor] : workload_.state) evaluate({tensor});
    runtime_.synchronize();
  }

  Figures measure() const {
    Figures figures;
    figures["first_seconds"] = seconds_each(plain(), 1);
    figures["early_seconds"] = seconds_each(plain(), 3);
    if (settings_.cpu) {
      figures["seconds"] = typical_seconds(plain());
      return figures;
    }
    figures["kernels"] = runtime_.warm_up(plain());
    gpu::reset_peak_memory_stats(runtime_.device);
    figures["plain_seconds"] = typical_seconds(plain());
    figures["memory"] = static_cast<double>(gpu::memory_stats(runtime_.device).device.peak_live);

    const Call captured = capture(plain());
    runtime_.warm_up(captured);
    figures["captured_seconds"] = typical_seconds(captured);
    figures["seconds"] = std::min(figures["plain_seconds"], figures["captured_seconds"]);
    return figures;
  }

  /// The profile's own events lengthen short kernels.
  Figures profile() const {
    constexpr int calls = 10;
    runtime_.warm_up(plain());
    const Profile profile({.print = false});
    seconds_each(plain(), calls);
    double total = 0;
    std::printf("      us  count\n");
    for (const OpTime& op : profile.op_times()) {
      const double seconds = op.milliseconds / 1e3 / calls;
      std::printf("%8.1f %6g  %.140s\n", seconds * 1e6, static_cast<double>(op.count) / calls, op.name.c_str());
      total += seconds;
    }
    return {{"kernel_seconds", total}};
  }

  Figures steps() const {
    const Call captured = capture(plain());
    runtime_.warm_up(captured);
    return {{"seconds", seconds_each(captured, 100)}};
  }

  Figures save() const {
    const std::string stem = settings_.files + "/" + name_;
    save_tensors(stem + ".state.npz", workload_.state);
    std::map<std::string, Tensor> results;
    for (const Tensor& result : workload_.step()) {
      if (result.defined()) results.emplace(std::to_string(results.size()), result);
    }
    save_tensors(stem + ".results.npz", results);
    return {};
  }

 private:
  Call plain() const {
    return [this] {
      const Results results = workload_.step();
      evaluate({results[0], results[1]});
    };
  }

  double seconds_each(const Call& call, int count) const {
    const auto in_a_row = [&] {
      for (int i = 0; i < count; ++i) call();
      runtime_.synchronize();
    };
    return seconds_of(in_a_row) / count;
  }

  /// The median of seven rows of calls, as in bench/peers/model_timing.py.
  double typical_seconds(const Call& call) const {
    const double row_seconds = settings_.quick ? 0 : 0.04;
    const int count = std::max(1, static_cast<int>(row_seconds / seconds_each(call, 2)));
    std::vector<double> samples(settings_.repeats(7));
    for (double& sample : samples) sample = seconds_each(call, count);
    return percentile(samples, 0.5);
  }

  std::string name_;
  Settings settings_;
  Wick runtime_;
  Workload workload_;
};

std::vector<Case> cases_for(const Settings& settings) {
  std::vector<Case> cases;
  for (const Named& named : workloads) {
    const auto add = [&](const std::string& suffix, Figures (Run::*action)() const) {
      cases.push_back({named.name + suffix, [=] { return (Run(named, settings).*action)(); }});
    };
    add("", &Run::measure);
    if (settings.names.empty()) continue;
    add("/profile", &Run::profile);
    add("/steps", &Run::steps);
    if (!settings.files.empty()) add("/save", &Run::save);
  }
  return cases;
}

}  // namespace
}  // namespace bench::plain

int main(int argc, char** argv) {
  const bench::Settings settings(argc, argv);
  if (settings.cpu) wick::set_num_threads(1);
  wick::manual_seed(0);
  return bench::run_cases(bench::plain::cases_for(settings), settings);
}
