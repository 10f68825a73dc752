#pragma once

// The workloads that wick and libtorch share, written once. Ops have the same names in both and are found by their
// arguments. A `Runtime` supplies the rest:
//
//   Tensor, Trainer, NoGrad    a Trainer holds the MLP and AdamW, with `forward(x)` and `step(x, labels)`
//   randn(shape), labels(n)    on the device
//   borrow(floats), pin(t)     on the host
//   upload(t), download(t)     the copies to and from the device
//   land(t)                    waits for the copy that gave `t`
//   synchronize()              waits for everything
//   evaluate(t)                queues the work for a result, which wick would skip if nobody read it
//   warm_up(work)              runs work that is about to be timed, and checks that each call launches a kernel

#include <cmath>
#include <future>

#include "bench/cases.h"
#include "tools/measure/copies.h"

namespace bench {

/// The MLP and one batch.
template <class Runtime>
struct Training {
  explicit Training(const Runtime& runtime)
      : trainer(runtime.device), batch(runtime.randn({mlp_batch, mlp_widths[0]})), labels(runtime.labels(mlp_batch)) {}

  typename Runtime::Tensor step() {
    auto loss = trainer.step(batch, labels);
    Runtime::evaluate(loss);
    return loss;
  }

  typename Runtime::Trainer trainer;
  typename Runtime::Tensor batch, labels;
};

template <class Runtime>
class Workloads {
  using Tensor = typename Runtime::Tensor;

 public:
  Workloads(Runtime runtime, Settings settings) : runtime_(runtime), settings_(std::move(settings)) {}

  /// The cases refer to this object.
  std::vector<Case> cases() const {
    std::vector<Case> cases = {
        {"first_calls", [this] { return first_calls(); }},
        {"small_op", [this] { return timed(small_op_seconds(runtime_)); }},
        {"round_trip", [this] { return timed(round_trip_seconds(runtime_)); }},
        {"sample_sum", [this] { return timed(median_seconds([this] { sample_sum(); })); }},
        {"mlp_step", [this] { return mlp_step(); }},
        {"serving", [this] { return serving(); }},
    };
    if (!settings_.cpu) {
      cases.push_back({"upload_behind_kernels", [this] { return upload_behind_kernels(); }});
      add_copy_cases(cases, settings_,
                     [this](Route route, size_t bytes) { return copy_seconds(runtime_, route, bytes); });
    }
    return cases;
  }

 private:
  static Figures timed(double seconds) { return {{"seconds", seconds}}; }

  template <class Work>
  double seconds_each(int count, const Work& work) const {
    runtime_.warm_up(work);
    return median_seconds_each(count, work, [this] { runtime_.synchronize(); });
  }

  float sample_sum() const { return sum(runtime_.randn({sample_side, sample_side})).template item<float>(); }

  /// What each kind of call costs the first time. It must be the first case of its process.
  Figures first_calls() const {
    std::vector<float> memory = pageable_floats(frame_bytes);
    Figures figures;
    const auto once = [&](const char* name, const auto& work) {
      figures[name] = seconds_of([&] {
        work();
        runtime_.synchronize();
      });
    };
    Tensor frame;
    once("seconds", [&] { sample_sum(); });
    once("upload", [&] { frame = runtime_.upload(runtime_.borrow(memory)); });
    once("second_upload", [&] { frame = runtime_.upload(runtime_.borrow(memory)); });
    once("download", [&] { runtime_.land(runtime_.download(frame)); });
    once("add", [&] { Runtime::evaluate(frame + frame); });
    Training<Runtime> training(runtime_);
    runtime_.synchronize();
    once("mlp_step", [&] { training.step(); });
    const Tensor square = runtime_.randn({settings_.large_side() / 4, settings_.large_side() / 4});
    once("large_matmul", [&] { Runtime::evaluate(matmul(square, square)); });
    return figures;
  }

  Figures mlp_step() const {
    Training<Runtime> training(runtime_);
    const float first_loss = training.step().template item<float>();
    const double seconds = seconds_each(settings_.repeats(settings_.cpu ? 10 : 100), [&] { training.step(); });
    if (!(training.step().template item<float>() < first_loss)) throw std::runtime_error("the loss did not fall");
    return timed(seconds);
  }

  /// How long a frame's upload holds the host, behind 100 ms of kernels, and how long those really took.
  Figures upload_behind_kernels() const {
    constexpr double busy_seconds = 0.1;
    const Tensor large = runtime_.randn({settings_.large_side(), settings_.large_side()});
    const auto kernel = [&] { Runtime::evaluate(large.add_(1)); };
    const int kernels = static_cast<int>(std::ceil(busy_seconds / seconds_each(10, kernel)));
    std::vector<float> memory = pageable_floats(frame_bytes);
    const Tensor host = runtime_.borrow(memory);
    double behind = 0;
    const double seconds = median_of([&] {
      for (int i = 0; i < kernels; ++i) kernel();
      const double held = seconds_of([&] { runtime_.upload(host); });
      behind = held + seconds_of([this] { runtime_.synchronize(); });
      return held;
    });
    return {{"seconds", seconds}, {"queued_seconds", behind}};
  }

  /// Four threads share the MLP. A request uploads one input from pageable memory and reads its ten scores.
  Figures serving() const {
    constexpr int threads = 4;
    typename Runtime::Trainer model(runtime_.device);
    const auto serve = [&](double duration) {
      const typename Runtime::NoGrad no_grad;
      std::vector<float> input = pageable_floats(mlp_widths[0] * sizeof(float));
      std::vector<double> latencies;
      for (const Clock::time_point start = Clock::now(); latencies.empty() || seconds_since(start) < duration;) {
        latencies.push_back(seconds_of([&] {
          const Tensor request = runtime_.upload(runtime_.borrow(input).view({1, mlp_widths[0]}));
          runtime_.land(runtime_.download(model.forward(request)));
        }));
      }
      return latencies;
    };
    const auto serve_together = [&](double duration) {
      std::future<std::vector<double>> servers[threads];
      for (auto& server : servers) server = std::async(std::launch::async, serve, duration);
      std::vector<double> all;
      for (auto& server : servers) {
        const std::vector<double> latencies = server.get();
        all.insert(all.end(), latencies.begin(), latencies.end());
      }
      return all;
    };

    serve(0.05);
    serve_together(0.2);
    std::vector<double> latencies;
    const double seconds = seconds_of([&] { latencies = serve_together(settings_.quick ? 0.1 : 1); });
    return {{"seconds", percentile(latencies, 0.5)},
            {"p99_seconds", percentile(latencies, 0.99)},
            {"requests_per_second", static_cast<double>(latencies.size()) / seconds}};
  }

  Runtime runtime_;
  Settings settings_;
};

}  // namespace bench
