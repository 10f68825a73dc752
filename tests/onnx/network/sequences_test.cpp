// Recurrent layers, attention and signals.

#include <numbers>

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxSequences);

constexpr Tolerance a_few_roundings{.relative = 1e-4, .absolute = 1e-5};

// A clip that is never reached makes a layer go step by step, where it would otherwise be one call.
TEST_P(OnnxSequences, AQuantizedLstmIsCloseToThatOfTheWeightsThatItsBytesStandFor) {
  manual_seed(0);
  const Tensor x = randn({3, 2, 5}, here()), bias = randn({2, 16}, here()), none;
  const Tensor w = randint(256, {2, 5, 8}, here()).to(uint8), r = randint(256, {2, 2, 8}, here()).to(uint8);
  const Tensor w_scale = values({0.002, 0.004}), w_zero = values({100, 140}, uint8);
  const Tensor r_scale = rand({2, 8}, here()) / 200, r_zero = randint(256, {2, 8}, here()).to(uint8);
  const Tensor real_w = (w.to(float32) - w_zero.view({2, 1, 1})) * w_scale.view({2, 1, 1});
  const Tensor real_r = (r.to(float32) - r_zero.unsqueeze(1)) * r_scale.unsqueeze(1);
  const std::vector<OnnxAttribute> both_ways{{"direction", "bidirectional"}};
  std::vector<Tensor> inputs{x, w, r, bias, none, none, none, none, w_scale, w_zero, r_scale, r_zero};
  const Tensor found = run_node("com.microsoft.DynamicQuantizeLSTM", inputs, both_ways)[0];
  const Tensor exact = run_node("LSTM", {x, real_w.mT(), real_r.mT(), bias}, both_ways)[0];
  EXPECT_LT(abs(found - exact).max().item<double>(), 0.01);
  inputs.pop_back();
  EXPECT_THROW(run_node("com.microsoft.DynamicQuantizeLSTM", inputs, both_ways), Error);
}

TEST_P(OnnxSequences, ARecurrentLayerGivesTheSameStepByStep) {
  for (const auto& [op, gates] : {std::pair{"GRU", 3}, {"LSTM", 4}}) {
    const std::vector<Tensor> inputs{randn({3, 2, 2}, here()),
                                     randn({2, gates * 2, 2}, here()).requires_grad_(),
                                     randn({2, gates * 2, 2}, here()),
                                     randn({2, gates * 4}, here()),
                                     values({3, 1}, int32),
                                     randn({2, 2, 2}, here())};
    std::vector<OnnxAttribute> attributes{{"direction", "bidirectional"}};
    if (gates == 3) attributes.emplace_back("linear_before_reset", 1);
    const std::vector<Tensor> native = run_node(op, inputs, attributes, {.outputs = gates - 1});
    attributes.emplace_back("clip", 1e6);
    const std::vector<Tensor> stepped = run_node(op, inputs, attributes, {.outputs = gates - 1});
    for (size_t i = 0; i < native.size(); ++i) EXPECT_TRUE(matches(stepped[i], native[i], a_few_roundings)) << op << i;
    const auto slope = [&](const Tensor& y) { return grad({sum(square(y))}, {inputs[1]})[0]; };
    EXPECT_TRUE(matches(slope(stepped[0]), slope(native[0]), a_few_roundings)) << op;
  }
}

TEST_P(OnnxSequences, EachActivationThatHasParametersTakesTheNextOnes) {
  const Tensor weights = ones({2, 1, 1}, here());
  const std::vector<OnnxAttribute> attributes{{"direction", "bidirectional"},
                                              {"activations", Strings{"Relu", "Affine"}},
                                              {"activation_alpha", Floats{2}},
                                              {"activation_beta", Floats{1}}};
  EXPECT_HOLDS(run_node("RNN", {values({1, 2}).view({2, 1, 1}), weights, weights}, attributes)[0], 1, 13, 3, 5);
}

// All scores are equal, so a query gives the mean of the values that it sees.
TEST_P(OnnxSequences, AQuerysPositionCountsFromTheCache) {
  const Tensor two = zeros({1, 1, 2, 1}, here()), four = zeros({1, 1, 4, 1}, here());
  const Tensor all = values({2, 4, 6, 12}).view({1, 1, 4, 1});
  const auto check = [](const std::vector<Tensor>& inputs, const OnnxAttribute& attribute,
                        const std::vector<double>& y) {
    for (const double softcap : {0.0, 9.0}) {
      const Tensor result = run_node("Attention", inputs, {attribute, {"softcap", softcap}}, {.opset = 25})[0];
      EXPECT_TRUE(holds(result, y, a_few_roundings)) << softcap;
    }
  };
  const std::vector<Tensor> with_past{two, two, all.narrow(2, 2, 2), {}, two, all.narrow(2, 0, 2)};
  check({two, four, all}, {"is_causal", 1}, {2, 3});
  check(with_past, {"is_causal", 1}, {4, 6});
  check(with_past, {"left_window_size", 0}, {9, 12});
  check({two, four, all, {}, {}, {}, integers({1})}, {"is_causal", 1}, {0, 2});
}

TEST_P(OnnxSequences, TheProductIsGivenBeforeItIsCapped) {
  const Tensor three = values({3}).view({1, 1, 1, 1});
  EXPECT_HOLDS(run_node("Attention", {three, three, three}, {{"softcap", 2.0}}, {.opset = 23, .outputs = 4})[3], 9);
}

TEST_P(OnnxSequences, DecodingWithACacheGivesWhatTheWholePromptDoes) {
  const Tensor packed = randn({1, 3, 32}, here()), angles = randn({3, 4}, here());
  const auto attend = [&](int first, int total, const Tensor& keys, const Tensor& cached_values) {
    return run_node("com.microsoft.GroupQueryAttention",
                    {packed.slice(1, first, total),
                     {},
                     {},
                     keys,
                     cached_values,
                     values({total - 1.0}, int32),
                     tensor(total),
                     cos(angles),
                     sin(angles)},
                    {{"num_heads", 2}, {"kv_num_heads", 1}, {"do_rotary", 1}}, {.outputs = 3});
  };
  const std::vector<Tensor> whole = attend(0, 3, {}, {}), start = attend(0, 2, {}, {});
  const std::vector<Tensor> next = attend(2, 3, start[1], start[2]);
  EXPECT_TRUE(matches(cat({start[0], next[0]}, 1), whole[0], a_few_roundings));
  EXPECT_TRUE(matches(next[1], whole[1], a_few_roundings));
}

// Speech models divide one part of a term by the other, so rounding must not turn a tiny term into 0.
TEST_P(OnnxSequences, AWindowedFrameKeepsItsTinyTerms) {
  const Tensor window = (0.5 - 0.5 * cos(arange(20, float64) * (std::numbers::pi / 10))).to(float32);
  const Tensor levels = linspace(-0.1, 0.1, 2000).view({-1, 1, 1});
  const Tensor spectra = run_node("STFT", {levels.to(here()).expand({2000, 20, 1}), tensor<int64_t>(5), window})[0];
  // A quarter of a turn for each sample takes every other one, with alternating signs.
  const Tensor exact_window = window.to(float64);
  const Tensor term = sum(exact_window.slice(0, 0, 20, 4)) - sum(exact_window.slice(0, 2, 20, 4));
  ASSERT_NE(term.item<double>(), 0);
  EXPECT_TRUE(matches(spectra[{ellipsis, 5, 0}].flatten(), (levels.flatten() * term).to(float32), {.relative = 1e-5}));
}

// The lengths are a direct one, a composite one and a prime one.
TEST_P(OnnxSequences, TheTransformOfAWaveIsOneTerm) {
  for (const int64_t length : {12, 200, 67}) {
    const Tensor angles = arange(length, float64) * (6 * std::numbers::pi / static_cast<double>(length));
    const Tensor wave = stack({cos(angles), sin(angles)}, 1).unsqueeze(0).to(here(), float32);
    Tensor expected = zeros({1, length, 2});
    expected[{0, 3, 0}] = 1;
    const Tensor spectrum = run_node("DFT", {wave})[0];
    EXPECT_TRUE(matches(spectrum / length, expected, a_few_roundings)) << length;
    EXPECT_TRUE(matches(run_node("DFT", {spectrum}, {{"inverse", 1}})[0], wave, a_few_roundings)) << length;
  }
}

TEST_P(OnnxSequences, ALabelOutOfRangeIsAnErrorWithNoIgnoreIndex) {
  EXPECT_TRUE(throws(ErrorKind::index, {"-100"}, [] {
    (void)run_node("SoftmaxCrossEntropyLoss", {zeros({2, 3}, here()), integers({0, -100})})[0].item<float>();
  }));
}

}  // namespace
}  // namespace wick::test
