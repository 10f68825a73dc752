// What can only be seen from outside a process: how it starts, forks and ends. Built as a program and as a plugin.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

#include <wick/doctor.h>
#include <wick/wick.h>

namespace {

using namespace wick;

Tensor global_tensor;
thread_local Tensor thread_tensor;

void say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void say_value(const char* label, const Tensor& value) { say(label + (" " + std::to_string(value.item<int64_t>()))); }

void say_nvidia_libraries() {
  std::ifstream maps("/proc/self/maps");
  const std::string mapped(std::istreambuf_iterator<char>(maps), {});
  std::string line = "loaded:";
  for (const char* name : {"libcuda.", "libcudart", "libcublas", "libcudnn", "libnccl"}) {
    if (mapped.find(name) != mapped.npos) line += std::string(" ") + name;
  }
  say(line);
}

void try_gpu(Device device) {
  try {
    say_value("gpu", sum(zeros({1}).to(device) + 1));
  } catch (const gpu::Unavailable& error) {
    say("refused " + to_string(error.diagnosis().cause) + ": " + error.what());
  }
}

void stay_on_cpu() {
  Tensor x = tensor({3.f}).requires_grad_();
  sum(x * x).backward();
  say_value("gradient", x.grad());
  say_value("product", sum(matmul(ones({8, 8}), ones({8, 8})).to(cpu)));
  gpu::synchronize();
  say_nvidia_libraries();
}

void ask() {
  say("count " + std::to_string(gpu::device_count()));
  say(gpu::is_available() ? "available" : "not available");
  try_gpu(cuda);
  say_value("cpu", sum(ones({4})));
}

void compute() {
  const Tensor square = ones({512, 512}, best_device());
  say_value("sum", sum(square + 1));
  say_value("product", matmul(square, square).select(0, 0).select(0, 0));
}

void name_missing_libraries() {
  for (const gpu::Component& component : gpu::list_components()) say(component.name + ": " + component.problem);
  compute();
}

/// In float64, since a small convolution of float32 never asks for cuDNN.
void convolve_twice() {
  for (int64_t side : {3, 4}) {
    const Tensor result = conv2d(ones({1, 1, side, side}, {float64, cuda}), ones({1, 1, 2, 2}, {float64, cuda}));
    say_value("fours", sum(result == 4));
  }
}

void ask_in_child() {
  const pid_t child = fork();
  if (child == 0) {
    ask();
    // Not _exit: the child also runs the destructors of the tensors that it inherited.
    std::exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  say("child ended with " + std::to_string(status));
}

void fork_after_start() {
  global_tensor = ones({100, 100}, best_device());
  ask_in_child();
  say_value("parent", sum(global_tensor));
}

void leave_work_queued() {
  const Device device = best_device();
  global_tensor = randn({512, 28}, device);
  thread_tensor = randn({512, 28}, device);
  std::thread([&] { thread_tensor = randn({512, 28}, device); }).join();
  Tensor busy = ones({device.is_cuda() ? 1 << 26 : 1 << 18}).to(device);
  for (int step = 0; step < 50; ++step) evaluate({busy = busy + 1});
  static const Tensor download = busy.to(cpu);
  say("queued");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int run_scenario(const char* name) {
  const std::pair<std::string, void (*)()> scenarios[] = {
      {"stay_on_cpu", stay_on_cpu},
      {"ask", ask},
      {"ask_for_gpu_99", [] { try_gpu(cuda(99)); }},
      {"first_result", [] { try_gpu(cuda), say_nvidia_libraries(); }},
      {"compute", compute},
      {"name_missing_libraries", name_missing_libraries},
      {"convolve_twice", convolve_twice},
      {"fork_before_start", [] { stay_on_cpu(), ask_in_child(); }},
      {"fork_after_start", fork_after_start},
      {"return_with_work_queued", leave_work_queued},
      {"exit_with_work_queued", [] { leave_work_queued(), std::exit(0); }},
  };
  for (const auto& [known, run] : scenarios) {
    if (known != name) continue;
    run();
    return 0;
  }
  return 2;
}

int main(int argc, char** argv) { return argc == 2 ? run_scenario(argv[1]) : 2; }
