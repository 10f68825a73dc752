// Temporary: sweeps the float32 convolution's tiles inside the CNN's step.
#include "bench/cnn.h"
#include "bench/wick_ops.h"
#include "src/tensor/problems/conv.h"

using namespace wick;

int main() {
  setvbuf(stdout, nullptr, _IOLBF, 0);
  bench::CnnTraining<bench::WickOps> cnn(bench::WickOps(cuda), 128);
  const auto time = [&] {
    const auto step = capture([&](const Tensor& x, const Tensor& y) { return cnn.step(x, y); });
    for (int i = 0; i < 4; ++i) step(cnn.images(), cnn.labels());
    gpu::synchronize();
    return 1e6 / 20 * bench::seconds_of([&] {
             for (int i = 0; i < 20; ++i) step(cnn.images(), cnn.labels());
             gpu::synchronize();
           });
  };
  for (const int in_line : {0, 1}) {
    detail::conv_tuning_inline = in_line;
    std::fill_n(&detail::conv_tuning[0][0][0], 18, 0);
    time();
    std::printf("inline %d: default %.1f\n", in_line, time());
    for (const auto& [layer, pass] : {std::pair{1, 0}, {1, 1}, {1, 2}, {0, 0}, {0, 2}}) {
      int *now = detail::conv_tuning[layer][pass], best[3] = {};
      double least = 1e9;
      std::printf("layer %d pass %d; waves 1 3 4 6 8 12, then padded\n", layer, pass);
      for (int tile = 0; tile < 5; ++tile) {
        if (layer == 0 && (tile == 2 || tile == 4)) continue;
        std::printf(" tile %d:", tile);
        for (const int pad : {0, 1}) {
          for (const int waves : {1, 3, 4, 6, 8, 12}) {
            if (layer == 0 && pass == 0 && waves > 1) continue;
            now[0] = tile, now[1] = waves, now[2] = pad;
            const double us = time();
            std::printf(" %4.0f", us);
            if (us < least) least = us, std::copy_n(now, 3, best);
          }
          std::printf(" |");
        }
        std::puts("");
      }
      std::copy_n(best, 3, now);
    }
  }
}
