// How many kernels plainly written code takes, and how much memory.

#include <future>

#include "tests/fusion/support.h"

namespace wick::test {
namespace {

using Results = std::vector<Tensor>;

testing::AssertionResult launches(int64_t expected, const std::function<void()>& work) {
  int64_t count = 0;
  std::string names;
  for (const OpTime& op : kernels_of(work)) {
    count += op.count;
    names += "\n  " + std::to_string(op.count) + " x " + op.name;
  }
  if (count == expected) return testing::AssertionSuccess();
  return testing::AssertionFailure() << count << " kernels ran, and not " << expected << ":" << names;
}

/// Whether the formula takes that many kernels, and gives what it does without fusion.
testing::AssertionResult fuses_into(int64_t kernels, const std::function<Results()>& formula) {
  set_fusion(false);
  const Results expected = formula();
  set_fusion(true);
  Results actual;
  testing::AssertionResult result = launches(kernels, [&] { actual = formula(); });
  for (size_t i = 0; result && i < expected.size(); ++i) result = matches(actual[i], expected[i]);
  return result;
}

Tensor on_gpu(const Shape& shape, uint64_t seed = 1) { return drawn(shape, cuda, seed); }

class FusedKernels : public OnGpu {};

TEST_F(FusedKernels, AChainTakesOne) {
  const Tensor x = on_gpu({16, 64}), y = on_gpu({64}, 2);
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {where(x > y, tanh(x * 2 + y), x.to(bfloat16)) - 1}; }));
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {mean(square(x.t() * 2 - 1))}; }));
}

TEST_F(FusedKernels, EachOpTakesItsOwnWithoutFusion) {
  const Tensor x = on_gpu({64});
  const Fusion fusion(false);
  EXPECT_TRUE(launches(3, [&] { relu(x * 2 + 1); }));
}

TEST_F(FusedKernels, AResultThatNobodyReadsTakesNone) {
  const Tensor x = on_gpu({16, 64});
  EXPECT_TRUE(launches(0, [&] { sum(relu(x * 2 + 1), 1); }));
  EXPECT_TRUE(launches(0, [&] { x.clone().add_(1); }));
}

TEST_F(FusedKernels, BlackScholesTakesOneForBothPrices) {
  const Tensor spot = drawn({1024}, cuda, 1, 5, 30), strike = drawn({1024}, cuda, 2, 1, 100);
  const Tensor years = drawn({1024}, cuda, 3, 0.25, 10);
  const auto prices = [&]() -> Results {
    constexpr double rate = 0.02, volatility = 0.3;
    const auto normal = [](const Tensor& x) { return 0.5 * (1 + erf(x * 0.7071067811865476)); };
    const Tensor spread = volatility * sqrt(years), discounted = strike * exp(-rate * years);
    const Tensor d1 = (log(spot / strike) + (rate + 0.5 * volatility * volatility) * years) / spread, d2 = d1 - spread;
    return {spot * normal(d1) - discounted * normal(d2), discounted * normal(-d2) - spot * normal(-d1)};
  };
  EXPECT_TRUE(fuses_into(1, prices));
  Results both;
  EXPECT_TRUE(launches(1, [&] {
    both = prices();
    for (const Tensor& price : both) evaluate({price});
  }));
}

Tensor written_rms_norm(const Tensor& x, const Tensor& weight) {
  const Tensor wide = x.to(float32);
  return (wide * rsqrt(mean(wide * wide, -1, true) + 1e-5)).to(x.dtype()) * weight;
}

Tensor written_softmax(const Tensor& x) {
  const Tensor powers = exp(x - amax(x.detach(), -1, true));
  return powers / sum(powers, -1, true);
}

TEST_F(FusedKernels, AWrittenOutNormOrSoftmaxTakesOne) {
  const Tensor x = on_gpu({16, 256}).to(bfloat16), weight = on_gpu({256}, 2).to(bfloat16);
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {written_rms_norm(x, weight)}; }));
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {written_softmax(x)}; }));
}

TEST_F(FusedKernels, ALargeNormTakesInTheSumBeforeIt) {
  const Tensor x = on_gpu({256, 1024}), y = on_gpu({256, 1024}, 2), weight = on_gpu({1024}, 3);
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {layer_norm(x + y, {1024}, weight, weight).to(bfloat16)}; }));
}

TEST_F(FusedKernels, ALayerNormsGradientTakesInItsCastAndTheResidualsGradient) {
  const Tensor x = on_gpu({4, 128}).requires_grad_(), weight = on_gpu({128}, 2).requires_grad_();
  const Tensor gradient = on_gpu({4, 128}, 3), narrow = gradient.to(bfloat16);
  evaluate({narrow});
  // The other kernels are the norm itself, the gradient of `* 2` and the parameters' totals.
  EXPECT_TRUE(fuses_into(3 + 1, [&] {
    const Tensor stream = x.view({4, 128}), branch = layer_norm(stream, {128}, weight).to(bfloat16);
    return grad({branch, stream * 2}, {x, weight}, {.grad_outputs = {narrow, gradient}});
  }));
}

TEST_F(FusedKernels, ALargeLayerNormsGradientTakesOneAndItsTotalsAnother) {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = on_gpu({384, 768}).to(dtype).requires_grad_(), gradient = on_gpu({384, 768}, 2).to(dtype);
    const Tensor weight = on_gpu({768}, 3).requires_grad_();
    evaluate({x, gradient});
    Results actual;
    EXPECT_TRUE(fuses_into(1 + 2, [&] {
      const Tensor y = layer_norm(x, {768}, weight);
      evaluate({y});
      return actual = grad({y}, {x, weight}, {.grad_outputs = {gradient}});
    }));
    const Tensor twin = x.detach().to(cpu, float64).requires_grad_();
    const Tensor y = layer_norm(twin, {768}, weight.detach().to(cpu, float64));
    const Tensor expected = grad({y}, {twin}, {.grad_outputs = {gradient.to(cpu, float64)}})[0];
    EXPECT_LT(amax(abs(actual[0].to(cpu) - expected)).item<double>(), dtype == float32 ? 1e-5 : 1e-2);
  }
}

TEST_F(FusedKernels, OneListOfIndicesTakesOne) {
  const Tensor cache = on_gpu({2, 8, 4}), entry = on_gpu({2, 1, 4}, 2), position = tensor({int64_t{-1}}).to(cuda);
  EXPECT_TRUE(launches(1, [&] { cache.index_put_({{}, position}, entry); }));
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {cache.index({{}, position})}; }));
  EXPECT_TRUE(matches(cache.narrow(1, 7, 1), entry));
}

TEST_F(FusedKernels, ALargeNormAgreesWithTheCpuDespiteALargeMean) {
  const auto results_on = [](Device device, bool is_centred) {
    const Tensor x = (drawn({256, 1024}, cpu, 1) + (is_centred ? 1000 : 0)).to(device).requires_grad_();
    const Tensor weight = drawn({1024}, device, 2).requires_grad_(), bias = drawn({1024}, device, 3).requires_grad_();
    const Tensor y = is_centred ? layer_norm(x, {1024}, weight, bias) : rms_norm(x, {1024}, weight) + bias;
    Results results = grad({y}, {x, weight, bias}, {.grad_outputs = {drawn(y.shape(), device, 4)}});
    results.push_back(y.detach());
    return results;
  };
  for (const bool is_centred : {true, false}) {
    const Results actual = results_on(cuda, is_centred), expected = results_on(cpu, is_centred);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LT(amax(abs(actual[i].to(cpu) - expected[i])).item<float>(), 1e-4 * amax(abs(expected[i])).item<float>());
    }
  }
}

TEST_F(FusedKernels, TheGradientOfAWrittenOutNormTakesOneForEachLeaf) {
  const Tensor x = on_gpu({16, 256}).requires_grad_(), weight = on_gpu({256}, 2).requires_grad_();
  const Tensor gradient = on_gpu({16, 256}, 3);
  EXPECT_TRUE(fuses_into(1 + 2, [&] {
    const Tensor y = written_rms_norm(x, weight);
    evaluate({y});
    return grad({y}, {x, weight}, {.grad_outputs = {gradient}});
  }));
}

TEST_F(FusedKernels, TheGradientOfAWrittenOutSoftmaxTakesOne) {
  const Tensor x = on_gpu({16, 256}).requires_grad_(), gradient = on_gpu({16, 256}, 2);
  EXPECT_TRUE(fuses_into(1 + 1, [&] {
    const Tensor y = written_softmax(x);
    evaluate({y});
    return grad({y}, {x}, {.grad_outputs = {gradient}});
  }));
}

TEST_F(FusedKernels, BothGradientsOfAGateTakeOne) {
  const Tensor x = on_gpu({16, 64});
  EXPECT_TRUE(fuses_into(3 + 1, [&] {
    Tensor gate = x + 1, up = x + 2, gradient = x + 3;
    for (const Tensor& each : {gate, up, gradient}) evaluate({each});
    Results gradients{gradient * up * sigmoid(gate), gradient * silu(gate)};
    gate = up = gradient = Tensor();
    for (const Tensor& each : gradients) evaluate({each});
    return gradients;
  }));
}

TEST_F(FusedKernels, BothGradientsOfPreluReadTheImagesOnce) {
  const Tensor x = on_gpu({4, 8, 16, 16}).requires_grad_(), slopes = on_gpu({8}, 2).requires_grad_();
  const Tensor gradient = on_gpu(x.shape(), 3);
  EXPECT_TRUE(fuses_into(2, [&] { return grad({prelu(x, slopes)}, {x, slopes}, {.grad_outputs = {gradient}}); }));
}

TEST_F(FusedKernels, ARotaryEmbeddingTakesOneEachWay) {
  const Tensor q = on_gpu({2, 8, 4, 16}).requires_grad_(), gradient = on_gpu({2, 4, 8, 16}, 2);
  const Tensor cosines = on_gpu({8, 16}, 3), sines = on_gpu({8, 16}, 4);
  const auto rotated = [&] {
    const Tensor heads = q.transpose(1, 2);
    return heads * cosines + cat({-heads.slice(-1, 8), heads.slice(-1, 0, 8)}, -1) * sines;
  };
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {rotated()}; }));
  EXPECT_TRUE(fuses_into(1, [&] { return grad({rotated()}, {q}, {.grad_outputs = {gradient}}); }));
}

TEST_F(FusedKernels, AHandWrittenAdamTakesOne) {
  const Tensor gradient = on_gpu({1024});
  const auto step_in_place = [&](Results& state) {
    const Tensor &p = state[0], &m = state[1], &v = state[2];
    m.mul_(0.9).add_(gradient * 0.1);
    v.mul_(0.999).addcmul_(gradient, gradient, 0.001);
    p.sub_(0.01 * (m / 0.1) / (sqrt(v / 0.001) + 1e-8));
  };
  const auto step_out_of_place = [&](Results& state) {
    Tensor &p = state[0], &m = state[1], &v = state[2];
    m = 0.9 * m + 0.1 * gradient;
    v = 0.999 * v + 0.001 * gradient * gradient;
    p = p - 0.01 * (m / 0.1) / (sqrt(v / 0.001) + 1e-8);
  };
  for (const auto& step : {std::function(step_in_place), std::function(step_out_of_place)}) {
    std::vector<Results> states(2);
    for (Results& state : states) state = {on_gpu({1024}, 2), on_gpu({1024}, 3), drawn({1024}, cuda, 4, 0, 1)};
    EXPECT_TRUE(fuses_into(1, [&] {
      Results& state = states[is_fusion_enabled()];
      step(state);
      return state;
    }));
  }
}

TEST_F(FusedKernels, AStencilTakesOneAndInPlaceACopyToo) {
  const auto average = [](const Tensor& u) {
    const Range before = range(0, -2), inside = range(1, -1), after = range(2, {});
    return 0.25 * (u[{before, inside}] + u[{after, inside}] + u[{inside, before}] + u[{inside, after}]);
  };
  const Tensor grids[] = {on_gpu({34, 34}), on_gpu({34, 34})};
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {average(grids[0])}; }));
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {average(pad(grids[0], {1, 1, 1, 1}))}; }));
  EXPECT_TRUE(fuses_into(2, [&]() -> Results {
    const Tensor& u = grids[is_fusion_enabled()];
    u[{range(1, -1), range(1, -1)}] = average(u);
    return {u};
  }));
}

TEST_F(FusedKernels, AWriteFromAnotherPartOfItsTensorTakesOne) {
  const Tensor matrices[] = {on_gpu({4, 64}), on_gpu({4, 64})};
  for (const bool scales : {false, true}) {
    EXPECT_TRUE(fuses_into(1, [&]() -> Results {
      const Tensor& x = matrices[is_fusion_enabled()];
      x[0] -= scales ? x[2] * 3 : x[1];
      return {x};
    }));
  }
}

TEST_F(FusedKernels, AProductTakesOnTheOpsAfterIt) {
  const Tensor x = on_gpu({16, 32}), weight = on_gpu({24, 32}, 2), bias = on_gpu({24}, 3);
  EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {relu(linear(x, weight, bias))}; }));
}

TEST_F(FusedKernels, AQuantisedProductTakesOnItsResidual) {
  const QuantizedTensor weight = quantize(on_gpu({40, 64}), Quantization::q4_0);
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = on_gpu({3, 64}, 2).to(dtype), bias = on_gpu({40}, 3).to(dtype);
    const Tensor residual = on_gpu({3, 40}, 4).to(dtype),
                 misaligned = on_gpu({193}).to(dtype).slice(0, 1).view({3, 64});
    evaluate({x, bias, residual, misaligned});
    EXPECT_TRUE(fuses_into(1, [&]() -> Results { return {residual + linear(x, weight, bias)}; }));
    // This input needs the weight unpacked, and the sum apart.
    EXPECT_TRUE(fuses_into(3, [&]() -> Results { return {residual + linear(misaligned, weight)}; }));
  }
}

TEST_F(FusedKernels, ATableThatEveryLayerBroadcastsIsSoonStored) {
  const Tensor x = on_gpu({16, 64}), half = on_gpu({32}, 2);
  const auto layers = [&]() -> Results {
    const Tensor table = cat({-half, half});
    Tensor state = x;
    for (int layer = 0; layer < 10; ++layer) evaluate({state = state * table});
    return {state};
  };
  EXPECT_TRUE(fuses_into(11, layers));
}

TEST_F(FusedKernels, AreNamedByTheirOpsAndByWhatEndedThem) {
  const Tensor x = on_gpu({64});
  const int line = __LINE__ + 1;
  const std::vector<OpTime> kernels = kernels_of([&] { evaluate({relu(x * 2 + 1)}); });
  ASSERT_EQ(kernels.size(), 1);
  EXPECT_EQ(kernels[0].name, "mul+add+relu, ended by evaluate() at kernels_test.cpp:" + std::to_string(line));
}

constexpr size_t mib = 1 << 20;
constexpr int64_t floats_per_mib = mib / sizeof(float);

class FusedMemory : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    gpu::empty_cache();
    before_ = gpu::memory_stats().device;
    gpu::reset_peak_memory_stats();
  }
  void TearDown() override {
    if (before_) gpu::set_memory_limit(SIZE_MAX);
  }

  // In whole MiB, since the test began.
  size_t live() const { return (gpu::memory_stats().device.live - before_->live) / mib; }
  size_t peak() const { return (gpu::memory_stats().device.peak_live - before_->live) / mib; }
  void allow(size_t mibs) const { gpu::set_memory_limit(before_->reserved() + mibs * mib); }

  /// Its first row has ones. The others are never read.
  static Tensor matrix_of(int64_t mibs) {
    Tensor matrix = empty({mibs * floats_per_mib / 256, 256}, cuda);
    matrix[0] = 1;
    return matrix;
  }

 private:
  std::optional<gpu::CacheStats> before_;
};

TEST_F(FusedMemory, TemporariesGetNone) {
  const Tensor x = ones({floats_per_mib}, cuda);
  EXPECT_EQ(sum(square(x * 2 + 1) - (x + 3) * (x - 2)).item<float>(), 13 * floats_per_mib);
  EXPECT_EQ(peak(), 1);
  evaluate({(x * 2 + 1) * (x - 3) + x});
  EXPECT_EQ(peak(), 2);
  EXPECT_EQ(live(), 1);
}

TEST_F(FusedMemory, AWriteInPlaceTakesNone) {
  const Tensor x = ones({floats_per_mib}, cuda);
  x.mul_(3).add_(x * 2).sqrt_();
  EXPECT_HOLDS(x[-1], 3);
  EXPECT_EQ(peak(), 1);
}

TEST_F(FusedMemory, ASmallResultLetsGoOfItsLargeOperand) {
  const Tensor row = matrix_of(16)[0] + 1;
  EXPECT_EQ(live(), 0);
  EXPECT_HOLDS(sum(row), 512);
}

TEST_F(FusedMemory, SmallResultsDoNotPileUpTheirLargeOperands) {
  std::vector<Tensor> rows(40);
  for (Tensor& row : rows) row = matrix_of(32)[0] + 1;
  EXPECT_LE(peak(), 2 * 32);
  EXPECT_HOLDS(sum(cat(rows)), 40 * 512);
}

TEST_F(FusedMemory, ASmallResultLetsGoWhenMemoryRunsOut) {
  allow(100);
  const Tensor row = matrix_of(64)[0] + 1;
  EXPECT_HOLDS(sum(matrix_of(64)[0] + row), 768);
}

TEST_F(FusedMemory, UploadsDoNotPileUpBehindSmallResults) {
  const Tensor batch = ones({4 * floats_per_mib});
  std::vector<Tensor> firsts(16);
  for (Tensor& first : firsts) first = batch.to(cuda)[0] + 1;
  EXPECT_LE(peak(), 2 * 4);
  EXPECT_HOLDS(sum(stack(firsts)), 32);
}

TEST_F(FusedMemory, AnotherThreadsSmallResultLetsGoToo) {
  allow(100);
  const auto row_from_thread = [] { return std::async(std::launch::async, [] { return matrix_of(64)[0] + 1; }).get(); };
  const Tensor first = row_from_thread();
  EXPECT_HOLDS(sum(matrix_of(64)[0] + first), 768);
  const Tensor second = row_from_thread();
  EXPECT_EQ(live(), 0);
  EXPECT_HOLDS(sum(second), 512);
}

TEST_F(FusedMemory, RunningOutNamesTheProducerAndLosesNothing) {
  const int64_t rows = gpu_is_fake() ? 4 : 64;
  const Tensor row = ones({floats_per_mib}, cuda);
  const Tensor large = sqrt(row.expand({rows, -1}) * 4);
  allow(3);
  EXPECT_REFUSED(evaluate({large}), out_of_memory, "sqrt", to_string(large.shape()));
  gpu::set_memory_limit(SIZE_MAX);
  EXPECT_HOLDS((large[{-1, -1}]), 2);
}

}  // namespace
}  // namespace wick::test
