// Products with quantised weights in each format, beside bfloat16. A case is named "ROWS/OUTxIN", after the input's
// rows and the weight's shape. Its figures are the seconds of one product, and the weight's bytes that it reads in a
// second.

#include <wick/wick.h>

#include "bench/cases.h"

namespace bench {
namespace {

using namespace wick;

/// The products go round this many bytes of different weights, so that no cache holds them.
constexpr int64_t cycled_bytes = 256 << 20;

/// The time of one of the products, which are launched together as a model's are.
template <class Weight>
double product_seconds(const Tensor& input, const std::vector<Weight>& weights) {
  auto step = capture([&] {
    for (const Weight& weight : weights) evaluate({linear(input, weight)});
  });
  const auto finished = [&] {
    step();
    gpu::synchronize(input.device());
  };
  for (int warm_up = 0; warm_up < 3; ++warm_up) finished();
  return median_seconds(finished) / static_cast<double>(weights.size());
}

Figures compare_formats(const Settings& settings, int64_t rows, int64_t out, int64_t in) {
  const Device device = settings.cpu ? cpu : cuda;
  if (settings.quick) out /= 64;
  const Tensor input = randn({rows, in}, {bfloat16, device});
  Figures figures;
  const auto measure = [&](const std::string& name, int64_t bytes, const auto& make_weight) {
    const int64_t count = settings.quick ? 1 : rows > 64 ? 2 : cycled_bytes / bytes + 1;
    std::vector<decltype(make_weight())> weights(count);
    for (auto& weight : weights) weight = make_weight();
    const double seconds = figures[name + "/seconds"] = product_seconds(input, weights);
    figures[name + "/bytes_per_second"] = static_cast<double>(bytes) / seconds;
  };
  measure("bfloat16", 2 * out * in, [&] { return randn({out, in}, {bfloat16, device}); });
  using enum Quantization;
  for (const Quantization format : {q8_0, q4_0, q4_1, q5_0, q5_1, q4_k, q5_k, q6_k}) {
    // With bytes in this range, every scale is an ordinary number.
    const Tensor blocks = randint(16, 48, {1, in / block_elements(format), block_bytes(format)}).to(device, uint8);
    measure(to_string(format), out * blocks.numel(), [&] {
      return QuantizedTensor{blocks.repeat({out, 1, 1}), format};
    });
  }
  return figures;
}

}  // namespace
}  // namespace bench

int main(int argc, char** argv) {
  using namespace bench;
  const Settings settings(argc, argv);
  // The matrices of Llama 3.2 1B.
  constexpr std::pair<int64_t, int64_t> shapes[] = {
      {512, 2048}, {2048, 2048}, {8192, 2048}, {2048, 8192}, {128256, 2048}};
  std::vector<Case> cases;
  for (const int64_t rows : {1, 8, 512}) {
    for (const auto& shape : shapes) {
      cases.push_back({std::to_string(rows) + "/" + std::to_string(shape.first) + "x" + std::to_string(shape.second),
                       [=] { return compare_formats(settings, rows, shape.first, shape.second); }, 300});
    }
  }
  return run_cases(cases, settings);
}
