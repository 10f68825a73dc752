// Sends distinct 800 x 800 frames through a model on the GPU and back. `run_pipelined` holds no stream, flag or event,
// yet its copies overlap with the kernels, so a frame costs what the model alone costs.
//
// The clock covers uploads, kernels, downloads and the camera's writes. Float frames are made before it starts, and
// after it stops every element of every output is compared with the CPU's result.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <wick/wick.h>

#include "examples/command_line.h"
#include "examples/stopwatch.h"

using namespace wick;

namespace {

constexpr int64_t side = 800, channels = 3;

/// Gives the frame of that number, in host memory. It may overwrite the frame before.
using Source = std::function<Tensor(size_t number)>;

/// Frames in ordinary, pageable memory.
Source float_frames(size_t count) {
  std::vector<Tensor> frames(count);
  for (Tensor& frame : frames) {
    frame = rand({side, side, channels});
    evaluate({frame});
  }
  return [frames](size_t number) { return frames[number]; };
}

/// One buffer of bytes with padded rows, as a camera's driver hands out. A real camera fills it at no cost to the CPU,
/// so this one redraws only a stripe. The stripe crosses every row, so a refill during an upload cannot go unnoticed.
Source camera_frames(bool pin) {
  constexpr int64_t pitch = 2560, stripe_bytes = 64;
  const auto buffer = std::make_shared<std::vector<uint8_t>>(randint(256, {side, pitch}).to_vector<uint8_t>());
  const Tensor frame = from_blob(buffer->data(), {side, side, channels}, {pitch, channels, 1}, uint8,
                                 {.pin = pin, .deleter = [buffer](void*) { /* Its capture frees the buffer. */ }});
  return [frame, pixels = buffer->data()](size_t number) {
    frame.wait();  // The last upload may still be reading, and wick cannot see writes through a raw pointer.
    for (int64_t row = 0; row < side; ++row) {
      uint8_t* stripe = pixels + row * pitch;
      std::memset(stripe, static_cast<int>(37 * number + row), stripe_bytes / 2);
      std::memset(stripe + stripe_bytes / 2, static_cast<int>(37 * (number / 256)), stripe_bytes / 2);
    }
    return Tensor(frame);
  };
}

/// Dense layers over runs of 256 pixels. Its output is a float frame of the input's size.
nn::Sequential make_model(int64_t layers, Device device) {
  constexpr int64_t width = 256 * channels;
  nn::Sequential model{nn::root(device)};
  model.add([](const Tensor& frame) { return (frame.dtype() == uint8 ? frame / 255 : frame).reshape({-1, width}); });
  for (int64_t i = 0; i < layers; ++i) {
    // At this scale a change in the input still shows after many layers.
    model.add<nn::Linear>(randn({width, width}) / std::sqrt(width)).add(wick::tanh);
  }
  return model.add([](const Tensor& rows) { return rows.reshape({side, side, channels}); });
}

struct Job {
  Source source;
  size_t frames;
  Device device;
  nn::Sequential model;
};

using Outputs = std::vector<Tensor>;

Outputs run_pipelined(const Job& job) {
  constexpr size_t in_flight = 3;  // One frame going up, one in the model and one coming down.
  Outputs outputs;
  for (size_t i = 0; i < job.frames; ++i) {
    outputs.push_back(job.model(job.source(i).to(job.device)).to(cpu));
    if (i >= in_flight) outputs[i - in_flight].wait();  // Where a program would read that result.
  }
  return outputs;
}

/// Waits after each stage, as a runtime with blocking copies does.
Outputs run_serialised(const Job& job) {
  Outputs outputs;
  for (size_t i = 0; i < job.frames; ++i) {
    const Tensor input = job.source(i).to(job.device);
    input.wait();
    const Tensor output = job.model(input);
    output.wait();
    outputs.emplace_back(output.to(cpu)).wait();
  }
  return outputs;
}

double milliseconds_per_frame(const Job& job, const std::function<void()>& work) {
  gpu::synchronize(job.device);
  const example::Stopwatch clock;
  work();
  gpu::synchronize(job.device);
  return 1e3 * clock.seconds() / static_cast<double>(job.frames);
}

double time_compute(const Job& job) {
  const Tensor input = job.source(0).to(job.device);
  return milliseconds_per_frame(job, [&] {
    for (size_t i = 0; i < job.frames; ++i) evaluate({job.model(input)});  // A dropped result is never computed.
  });
}

double time_copies(const Job& job) {
  const Tensor output = zeros({side, side, channels}, job.device);
  return milliseconds_per_frame(job, [&] {
    for (size_t i = 0; i < job.frames; ++i) {
      job.source(i).to(job.device).wait();
      output.to(cpu).wait();
    }
  });
}

double time_and_verify(const Job& job, Outputs (*run)(const Job&), const Outputs& expected) {
  constexpr double tolerance = 1e-3;  // The devices round differently, by far less than this.
  Outputs outputs;
  const double milliseconds = milliseconds_per_frame(job, [&] { outputs = run(job); });
  for (size_t i = 0; i < expected.size(); ++i) {
    const auto error = amax(abs(outputs.at(i) - expected[i])).item<double>();
    if (!(error <= tolerance)) {
      throw std::runtime_error("the output of frame " + std::to_string(i) + " is off by " + std::to_string(error) +
                               ".");
    }
    evaluate({outputs[i].zero_()});  // The next round reuses this memory, and must not find its answer there.
  }
  return milliseconds;
}

/// The median of five rounds, after two that fill the caches.
double typical(const std::function<double()>& measure) {
  double times[7];
  for (double& time : times) time = measure();
  std::sort(times + 2, times + 7);
  return times[4];
}

/// Deepens or thins the model until it takes about 1.5 times as long as the copies, and returns its depth.
int64_t calibrate(Job& job, double copies) {
  int64_t layers = 1;
  // The second pass corrects for the costs that do not grow with the depth.
  for (int pass = 0; pass < 2 && job.device.is_cuda(); ++pass) {
    const double compute = typical([&] { return time_compute(job); });
    layers = std::clamp<int64_t>(std::llround(layers * 1.5 * copies / compute), 1, 64);
    job.model = make_model(layers, job.device);
  }
  return layers;
}

Outputs outputs_on_cpu(const Job& job, int64_t layers) {
  const nn::Sequential model = make_model(layers, cpu);
  model.load_state_dict(job.model.state_dict());
  return run_serialised({job.source, job.frames, cpu, model});
}

void compare(const example::Flags& flags) {
  const std::string input = flags.choice("input", {"float", "camera"});
  const auto frames = static_cast<size_t>(flags.integer("frames", 64, 1, 1024));
  const Device device = Device::parse(flags.text("device", "cuda"));

  const NoGrad no_grad;
  const nn::Sequential first_model = make_model(1, device);  // Without a GPU this throws, before any frame is made.
  Job job{input == "float" ? float_frames(frames) : camera_frames(device.is_cuda()), frames, device, first_model};
  const double copies = typical([&] { return time_copies(job); });
  const int64_t layers = calibrate(job, copies);
  const Outputs expected = outputs_on_cpu(job, layers);
  const double compute = typical([&] { return time_compute(job); });
  const double pipelined = typical([&] { return time_and_verify(job, run_pipelined, expected); });
  const double serialised = typical([&] { return time_and_verify(job, run_serialised, expected); });

  if (flags.has("json")) {
    std::printf(R"({"input": "%s", "device": "%s", "frames": %zu, "layers": %d, "copies_ms": %.4f, )"
                R"("compute_ms": %.4f, "pipelined_ms": %.4f, "serialised_ms": %.4f})"
                "\n",
                input.c_str(), to_string(device).c_str(), frames, static_cast<int>(layers), copies, compute, pipelined,
                serialised);
    return;
  }
  std::printf("%zu %s frames of 800 x 800 on %s, through a model of depth %d. Time per frame:\n", frames, input.c_str(),
              to_string(device).c_str(), static_cast<int>(layers));
  std::printf("  copies alone  %8.3f ms\n  compute alone %8.3f ms\n", copies, compute);
  std::printf("  serialised    %8.3f ms  %.2f x compute\n", serialised, serialised / compute);
  std::printf("  pipelined     %8.3f ms  %.2f x compute\n", pipelined, pipelined / compute);
  std::printf("Every output matches the CPU's.\n");
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(
      {"pipeline",
       "Times frames going through a model on the GPU and back, with and without overlap, and verifies every output.",
       {{"input", "float|camera", "Separate float frames (the default), or one reused uint8 buffer with padded rows."},
        {"frames", "N", "Frames per round; each takes up to 23 MB of RAM. Default: 64."},
        {"device", "D", "cuda (the default) or cuda:N. On cpu there are no copies to overlap."},
        {"json", nullptr, "Print the figures as JSON."}},
       compare},
      argc, argv);
}
