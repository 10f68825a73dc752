// The corners of losses, products, attention and recurrent layers.

#include <cmath>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

constexpr Tolerance rounding{1e-5, 1e-6};

WICK_SUITE_ON_EACH_DEVICE(Losses);

TEST_P(Losses, BinaryCrossEntropyKeepsItsDigitsAtAnyLogit) {
  const Tensor logits = leaf({1e30, -1e30, 1e30, 30, -30, 0});
  const Tensor losses =
      binary_cross_entropy_with_logits(logits, values({1, 0, 0, 1, 0, 1}), {.reduction = Reduction::none});
  const double tiny = std::exp(-30.0);
  EXPECT_TRUE(holds(losses, {0, 0, 1e30, tiny, tiny, std::log(2.0)}, {1e-5, 1e-30}));
  sum(losses).backward();
  EXPECT_TRUE(holds(logits.grad(), {0, 0, 1, -tiny, tiny, -0.5}, {1e-5, 1e-30}));
}

TEST_P(Losses, AnIgnoredLabelHidesItsRow) {
  const Tensor logs = leaf({-inf, nan, -1, -2}), rows = logs.view({2, 2});
  const Tensor loss = nll_loss(rows, integers({-100, 1}), {.weight = values({inf, 3})});
  loss.backward();
  EXPECT_HOLDS(loss, 2);
  EXPECT_HOLDS(logs.grad(), 0, 0, 0, -1);

  const Tensor of_nothing = nll_loss(rows, integers({1, 1}), {.ignore_index = 1});
  EXPECT_HOLDS(of_nothing, nan);
  EXPECT_HOLDS(grad({of_nothing}, {logs})[0], 0, 0, 0, 0);
}

TEST_P(Losses, HaveNoSlopeAtZeroAndDoNotOverflowIn16Bits) {
  const Tensor x = leaf({0, 2, -2, 5}), target = zeros({4}, device());
  EXPECT_HOLDS(grad({l1_loss(x, target, Reduction::sum)}, {x})[0], 0, 1, -1, 1);
  EXPECT_HOLDS(grad({huber_loss(x, target, Reduction::sum, 2)}, {x})[0], 0, 2, -2, 2);
  EXPECT_HOLDS(huber_loss(values({nan, inf, 0, 3}), target, Reduction::none), nan, inf, 0, 2.5);
  EXPECT_HOLDS(l1_loss(values({60000, 0}, float16), values({-60000, 0}, float16)), 60000);
}

TEST_P(Losses, RefuseBadArguments) {
  const Tensor x = counting({2, 3});
  EXPECT_REFUSED(nll_loss(x, integers({0, 3})).item<float>(), index, "nll_loss", "3", "[0, 3)");
  EXPECT_REFUSED(nll_loss(x, integers({-1, 0})).item<float>(), index, "nll_loss", "-1");
  EXPECT_HOLDS(nll_loss(x, integers({0, 2})), -2.5);
  EXPECT_REFUSED(nll_loss(x, integers({0})), shape, "nll_loss", "[2, 3]", "[1]");
  EXPECT_REFUSED(cross_entropy(x, x, {.ignore_index = 0}), value, "cross_entropy", "ignore_index");
  EXPECT_REFUSED(huber_loss(x, x, Reduction::sum, nan), value, "huber_loss", "delta");
  EXPECT_REFUSED(binary_cross_entropy_with_logits(x, x[0]), shape, "[3]", "[2, 3]");
  EXPECT_REFUSED(binary_cross_entropy_with_logits(x[0], x[0], {.pos_weight = x}), shape, "pos_weight", "[2, 3]");
}

WICK_SUITE_ON_EACH_DEVICE(Products);

TEST_P(Products, EinsumGivesANewTensorAndWidensAnIntegerSum) {
  const Tensor x = counting({2, 2}, int32);
  einsum("ij->ji", {x}).zero_();
  einsum("ii->i", {x}).zero_();
  EXPECT_TRUE(matches(einsum(" i i ", {x}), tensor(int64_t{3})));
}

TEST_P(Products, RefuseBadShapesAndEquations) {
  const Tensor x = counting({2, 3}), batch = counting({2, 3, 3});
  EXPECT_REFUSED(mm(x, batch), shape, "mm", "[2, 3, 3]", "matmul");
  EXPECT_REFUSED(bmm(batch, batch.slice(0, 1)), shape, "bmm", "[1, 3, 3]");
  EXPECT_REFUSED(einsum("", {}), value, "einsum", "at least one");
  EXPECT_REFUSED(einsum("ij,jk", {x}), value, "ij,jk", "2 operands");
  for (const char* equation : {"i1", "i..j", "...i...", "ij-i", "ij->i->j", "ij->i,j"}) {
    EXPECT_REFUSED(einsum(equation, {x}), value, "cannot read") << equation;
  }
  EXPECT_REFUSED(einsum("i", {x}), shape, "\"i\"", "[2, 3]");
  EXPECT_REFUSED(einsum("...ijk", {x}), shape, "...ijk", "[2, 3]");
  EXPECT_REFUSED(einsum("ii", {x}), shape, "subscript i", "[2, 3]");
  EXPECT_REFUSED(einsum("ij,jk", {x, x}), shape, "subscript j", "size 3", "2 in shape [2, 3]");
  EXPECT_REFUSED(einsum("...,...", {x, x.t()}), shape, "dim -2 of \"...\"");
  EXPECT_REFUSED(einsum("ij->k", {x}), value, "subscript k", "no operand");
  EXPECT_REFUSED(einsum("ij->ii", {x}), value, "subscript i", "more than once");
  EXPECT_REFUSED(einsum("abcdefgh,ij", {x.view({1, 1, 1, 1, 1, 1, 2, 3}), x}), shape, "8 dimensions");
  EXPECT_REFUSED(einsum("ij,ij", {x, x.to(float64)}), dtype, "einsum", "float64");
}

WICK_SUITE_ON_EACH_DEVICE(Attention);

TEST_P(Attention, AFullyMaskedRowGivesZerosAndZeroGradients) {
  // With zero queries the scores are the mask, and with these values the result is the probabilities.
  const Tensor scores = leaf({0, 0, -inf, -inf}), identity = eye(2, device()).requires_grad_();
  const Tensor query = zeros({2, 2}, device()).requires_grad_();
  for (const Tensor& mask : {scores.view({2, 2}), scores.view({2, 2}) == 0}) {
    const Tensor p = scaled_dot_product_attention(query, identity, identity, {.attn_mask = mask, .scale = 1});
    EXPECT_HOLDS(p, 0.5, 0.5, 0, 0);
    const std::vector<Tensor> gradients = grad({p[0][0] + sum(p[1])}, {query, identity}, {.retain_graph = true});
    EXPECT_HOLDS(gradients[0], 0.25, -0.25, 0, 0);
    EXPECT_HOLDS(gradients[1], 0.5, 0, 0.5, 0);
    if (mask.requires_grad()) p[0][0].backward();
  }
  EXPECT_HOLDS(scores.grad(), 0.25, -0.25, 0, 0);
  EXPECT_HOLDS(softmax(scores.view({2, 2}), 1), 0.5, 0.5, nan, nan);
}

TEST_P(Attention, ScoresAreNotRoundedTo16Bits) {
  // The scores are 90,000 and 90,001.
  for (const DType dtype : {float16, bfloat16}) {
    const Tensor keys = values({300, 0, 300, 1}, dtype).view({2, 2});
    const Tensor result = scaled_dot_product_attention(keys.slice(0, 1), keys, keys.slice(1, 1), {.scale = 1});
    EXPECT_TRUE(holds(result, {1 / (1 + std::exp(-1.0))}, {0x1p-8}));
  }
  EXPECT_FALSE(is_tf32_allowed());
}

Tensor plain_attention(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias) {
  return matmul(softmax(matmul(query, key.transpose(-2, -1)) / std::sqrt(query.size(-1)) + bias, -1), value);
}

TEST_P(Attention, LongSequencesGiveWhatOneBlockWould) {
  if (is_emulated()) GTEST_SKIP() << "too large to emulate";
  manual_seed(1);
  const int64_t batch = device().is_cpu() ? 22 : 400, queries = 340, keys = 290, width = device().is_cpu() ? 2 : 32;
  for (const DType dtype : {float32, float16}) {
    const auto draw = [&](const Shape& shape) { return randn(shape, {dtype, device(), false, true}); };
    const std::vector<Tensor> in{draw({batch, queries, width}), draw({batch, keys, width}), draw({batch, keys, width}),
                                 draw({queries, keys})};
    const Tensor seed = draw({batch, queries, width}).detach();
    const bool is_causal = dtype == float16;
    const Tensor bias = is_causal ? triu(full_like(in[3], -inf), 1) : in[3];
    const Tensor actual = scaled_dot_product_attention(
        in[0], in[1], in[2], {.attn_mask = is_causal ? Tensor() : bias, .is_causal = is_causal});
    const Tensor expected =
        plain_attention(in[0].to(float32), in[1].to(float32), in[2].to(float32), bias.to(float32)).to(dtype);
    const double tolerance = is_causal ? 4e-3 : 1e-4;
    EXPECT_TRUE(allclose(actual, expected, tolerance, tolerance));
    const std::vector<Tensor> used(in.begin(), in.end() - is_causal);
    const auto found = grad({actual}, used, {{seed}}), wanted = grad({expected}, used, {{seed}});
    for (size_t i = 0; i < used.size(); ++i) EXPECT_TRUE(allclose(found[i], wanted[i], tolerance, tolerance)) << i;
  }
}

TEST_P(Attention, DropoutUsesOneMaskInBothDirections) {
  manual_seed(2);
  const Tensor query = randn({12, 4}, device()).requires_grad_(), key = randn({12, 4}, device());
  const Tensor identity = eye(12, device()).requires_grad_(), seed = randn({12, 12}, device());
  const Tensor dropped = scaled_dot_product_attention(query, key, identity, {.dropout_p = 0.25});
  EXPECT_NEAR(sum(dropped == 0).item<int>(), 36, 20);
  const Tensor probabilities = plain_attention(query, key, identity.detach(), tensor(0.f));
  const Tensor expected = matmul(probabilities * (dropped != 0) / 0.75, identity);
  EXPECT_TRUE(matches(dropped, expected, rounding));
  const auto found = grad({dropped}, {query, identity}, {{seed}}),
             wanted = grad({expected}, {query, identity}, {{seed}});
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(matches(found[i], wanted[i], rounding));
}

TEST_P(Attention, RefusesBadArguments) {
  const Tensor x = counting({2, 3}), mask = counting({2, 2});
  const auto attend = scaled_dot_product_attention;
  EXPECT_REFUSED(attend(x[0], x, x, {}), shape, "scaled_dot_product_attention", "query [3]");
  EXPECT_REFUSED(attend(x, mask, x, {}), shape, "key [2, 2]");
  EXPECT_REFUSED(attend(x, x, x.t(), {}), shape, "value [3, 2]");
  EXPECT_REFUSED(attend(x, x, x, {.attn_mask = x}), shape, "attn_mask [2, 3]", "[2, 2]");
  EXPECT_REFUSED(attend(x, x, x, {.attn_mask = mask.to(int64)}), dtype, "attn_mask", "int64");
  EXPECT_REFUSED(attend(x, x, x, {.attn_mask = mask, .is_causal = true}), value, "is_causal");
  EXPECT_REFUSED(attend(x, x, x, {.dropout_p = nan}), value, "dropout_p");
}

WICK_SUITE_ON_EACH_DEVICE(Recurrence);

TEST_P(Recurrence, OneExampleNeedsNoBatchAndASequenceCanBeResumed) {
  manual_seed(3);
  const Tensor x = randn({5, 3}, device());
  const RecurrentWeights weights{randn({8, 3}, device()), randn({8, 2}, device()), {}, randn({8}, device())};
  const LSTMResult whole = lstm(x.unsqueeze(1), weights), start = lstm(x.slice(0, 0, 2), weights);
  start.output.zero_();
  const LSTMResult rest = lstm(x.slice(0, 2), weights, {start.h_n, start.c_n});
  EXPECT_TRUE(matches(rest.output, whole.output.squeeze(1).slice(0, 2), rounding));
  EXPECT_TRUE(matches(rest.c_n, whole.c_n[0], rounding));
}

TEST_P(Recurrence, ARetainedGraphGivesTheSameGradientAgain) {
  const Tensor x = counting({3, 1, 1}), weight = (counting({4, 1}) / 4).requires_grad_(), three = weight.slice(0, 1);
  for (const Tensor& loss : {sum(lstm(x, {weight, weight}).output), sum(gru(x, {three, three}).h_n)}) {
    const Tensor first = grad({loss}, {weight}, {.retain_graph = true})[0];
    EXPECT_TRUE(matches(grad({loss}, {weight})[0], first));
  }
}

TEST_P(Recurrence, RefusesBadShapes) {
  const Tensor x = counting({4, 2, 3}), input_weight = counting({6, 3}), weight = counting({6, 2});
  EXPECT_REFUSED(lstm(x, {input_weight, weight}), shape, "lstm", "weight_hh", "[6, 2]", "4 * hidden");
  EXPECT_REFUSED(gru(x, {weight, weight}), shape, "gru", "weight_ih", "[6, 3]");
  EXPECT_REFUSED(gru(x, {input_weight, weight, {}, weight}), shape, "bias_hh", "[6]");
  EXPECT_REFUSED(gru(x, {input_weight, weight}, {counting({1, 2, 2}), true}), shape, "h_0", "[1, 4, 2]");
  EXPECT_REFUSED(gru(x.slice(0, 0, 0), {input_weight, weight}), shape, "no steps");
  EXPECT_REFUSED(gru(x[0][0], {input_weight, weight}), shape, "[3]", "[steps, batch, features]");
}

class HugeModels : public OnRealGpu {};

TEST_F(HugeModels, ALossReadsAndWritesPastTwoToThe31) {
  const int64_t rows = 65537, classes = 32768;
  const Tensor logs = zeros({rows, classes}, {float16, cuda});
  logs[rows - 1][classes - 1] = -3;
  const Tensor loss = nll_loss(logs.requires_grad_(), full({rows}, classes - 1, cuda), {.reduction = Reduction::sum});
  loss.backward();
  EXPECT_HOLDS(loss, 3);
  EXPECT_HOLDS(logs.grad()[rows - 1].slice(0, -2), 0, -1);
}

TEST_F(HugeModels, AttentionHasMoreThanTwoToThe31Scores) {
  const int64_t length = 50'000;
  const Tensor same = zeros({length, 8}, cuda), positions = arange(length, {float32, cuda}).unsqueeze(1);
  const Tensor result = scaled_dot_product_attention(same, same, positions, {.is_causal = true});
  EXPECT_TRUE(matches(result, positions / 2, {1e-3}));
}

}  // namespace
}  // namespace wick::test
