// Temporary: sweeps the convolution kernel's tiles.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "bench/timing.h"
#include "examples/classify/resnet.h"
#include "src/cuda/ops/dnn.h"
#include "src/tensor/problems/conv.h"
#include "src/tensor/tensor_impl.h"

using namespace wick;

template <class Work>
double best_us(const Work& work, int count) {
  for (int i = 0; i < 3; ++i) work();
  double best = 1e9;
  for (int r = 0; r < 2; ++r) {
    gpu::synchronize();
    best = std::min(best, bench::seconds_of([&] {
                      for (int i = 0; i < count; ++i) work();
                      gpu::synchronize();
                    }));
  }
  return best / count * 1e6;
}

struct Env {
  std::vector<std::string> names;
  explicit Env(std::string text) {
    for (char* word = strtok(text.data(), ","); word; word = strtok(nullptr, ",")) {
      char* value = strchr(word, '=');
      if (!value) continue;
      *value = 0;
      names.push_back(std::string("WICK_") + word);
      setenv(names.back().c_str(), value + 1, 1);
    }
  }
  ~Env() {
    for (auto& name : names) unsetenv(name.c_str());
  }
};

// tune_conv layers|net BATCH SETTINGS...
int main(int argc, char** argv) {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  const NoGrad no_grad;
  const auto image = [](int64_t n, int64_t c, int64_t s) {
    return randn({n, s, s, c}, {float16, cuda}).permute({0, 3, 1, 2});
  };
  const example::ResNet net{nn::root({.dtype = float16, .device = cuda}), {{3, 4, 6, 3}, true}};
  for (const Tensor& p : net.parameters()) {
    if (p.dim() == 4) p.mul_(1.7);
  }
  net.eval();
  for (int at = 1, end; at < argc; at = end + 1) {
    for (end = at; end < argc && std::string(argv[end]) != "/";) ++end;
    const int64_t batch = atoi(argv[at + 1]);
    if (std::string(argv[at]) == "net") {
      const Tensor x = image(batch, 3, 224);
      for (int i = at + 2; i < end; ++i) {
        const Env env(argv[i]);
        const auto step = capture([&](const Tensor& in) { return net(in); });
        printf("net %d %s: %.1f\n", int(batch), argv[i], best_us([&] { step(x); }, batch > 8 ? 4 : 30));
      }
      continue;
    }
    if (std::string(argv[at]) == "direct") {
      const int shapes[][5] = {{128, 1, 32, 3, 28},  {128, 32, 64, 3, 14}, {32, 3, 32, 3, 32},
                               {16, 64, 128, 3, 16}, {1, 256, 256, 3, 14}, {1, 64, 256, 1, 56}};
      for (int i = at + 2; i < end; ++i) printf(" %s", argv[i]);
      puts("");
      for (const auto& [n, in, out, kernel, side] : shapes) {
        for (int pass = 0; pass < (n == 1 ? 1 : 3); ++pass) {
          printf("%3d %3d>%3d k%d @%2d pass %d:", n, in, out, kernel, side, pass);
          const Tensor x = randn({n, in, side, side}, cuda), w = randn({out, in, kernel, kernel}, cuda),
                       g = randn({n, out, side, side}, cuda);
          Tensor result = (pass == 0 ? g : pass == 1 ? x : w).clone();
          using namespace detail;
          const ConvAxis axis{side, side, kernel, 1, kernel / 2, 1};
          const Convolution problem{Convolution::Pass(pass),
                                    view_of(pass == 1 ? result : x),
                                    view_of(pass == 2 ? result : w),
                                    view_of(pass == 0 ? result : g),
                                    {},
                                    axis,
                                    axis,
                                    1,
                                    false};
          Tensor first;
          for (int i = at + 2; i < end; ++i) {
            const Env env(argv[i]);
            own_convolutions_come_first = std::string(argv[i]) != "dnn";
            const auto step = capture([&] {
              for (int r = 0; r < 10; ++r) cuda_backend().convolve(problem);
            });
            const double us = best_us([&] { step(); }, 2) / 10;
            if (!first.defined()) first = result.clone();
            printf(" %5.1f%s", us, amax(abs(result - first)).item<float>() < 0.05 ? "" : "!");
          }
          puts("");
        }
      }
      detail::own_convolutions_come_first = true;
      continue;
    }
    const int layers[][7] = {// in, out, kernel, stride, side, residual, count
                             {3, 64, 7, 2, 224, 0, 1},    {64, 64, 1, 1, 56, 0, 1},    {64, 64, 3, 1, 56, 0, 3},
                             {64, 256, 1, 1, 56, 0, 1},   {64, 256, 1, 1, 56, 1, 3},   {256, 64, 1, 1, 56, 0, 2},
                             {256, 128, 1, 1, 56, 0, 1},  {128, 128, 3, 2, 56, 0, 1},  {256, 512, 1, 2, 56, 0, 1},
                             {128, 512, 1, 1, 28, 1, 4},  {512, 128, 1, 1, 28, 0, 3},  {128, 128, 3, 1, 28, 0, 3},
                             {512, 256, 1, 1, 28, 0, 1},  {256, 256, 3, 2, 28, 0, 1},  {512, 1024, 1, 2, 28, 0, 1},
                             {256, 1024, 1, 1, 14, 1, 6}, {1024, 256, 1, 1, 14, 0, 5}, {256, 256, 3, 1, 14, 0, 5},
                             {1024, 512, 1, 1, 14, 0, 1}, {512, 512, 3, 2, 14, 0, 1},  {1024, 2048, 1, 2, 14, 0, 1},
                             {512, 2048, 1, 1, 7, 1, 3},  {2048, 512, 1, 1, 7, 0, 2},  {512, 512, 3, 1, 7, 0, 2}};
    std::vector<double> totals(argc);
    double best_total = 0;
    for (int i = at + 2; i < end; ++i) printf(" %s", argv[i]);
    puts("");
    for (const auto& [in, out, kernel, stride, side, has_residual, count] : layers) {
      const Tensor x = relu(image(batch, in, side)), w = image(out, in, kernel) * 0.05,
                   b = randn({out}, {float16, cuda});
      const Tensor residual = has_residual ? image(batch, out, side / stride) : Tensor();
      const auto run = [&, stride = stride, kernel = kernel] {
        return conv2d(x, w, b, {.stride = stride, .padding = kernel / 2}, {{}, residual, Activation::relu});
      };
      printf("%4d>%4d k%d s%d @%3d r%d x%d:", in, out, kernel, stride, side, has_residual, count);
      Tensor first;
      double best = 1e9;
      for (int i = at + 2; i < end; ++i) {
        const Env env(argv[i]);
        detail::own_convolutions_come_first = std::string(argv[i]) != "dnn";
        const auto step = capture([&] {
          for (int r = 0; r < 20; ++r) run();
        });
        const double us = batch > 8 ? best_us(run, 8) : best_us([&] { step(); }, 3) / 20;
        if (!first.defined()) first = run();
        printf(" %6.1f%s", us, amax(abs(run() - first)).item<float>() < 0.05 ? "" : "!");
        totals[i] += us * count;
        best = std::min(best, us);
      }
      best_total += best * count;
      puts("");
    }
    detail::own_convolutions_come_first = true;
    printf("%-27s", "total");
    for (int i = at + 2; i < end; ++i) printf(" %6.0f", totals[i]);
    printf("  best %.0f\n", best_total);
  }
}
