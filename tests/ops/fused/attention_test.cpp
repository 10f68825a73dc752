// Attention's kernels and its composed path, against the plain formula in float64 on the CPU.

#include <cmath>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

using Tensors = std::vector<Tensor>;

Tensor exact(const Tensor& tensor) { return tensor.detach().to(cpu).to(float64); }

/// A 16-bit result is off by its own rounding, and by that of the probabilities in each of its terms.
testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected) {
  const double unit = actual.dtype() == bfloat16 ? 0x1p-7 : actual.dtype() == float16 ? 0x1p-10 : 2e-5;
  return matches(exact(actual), expected.detach(), {unit, unit * std::max(1.0, amax(abs(expected)).item<double>())});
}

/// `scales` multiply the probabilities, as dropout does.
Tensor reference(const Tensors& in, const AttentionOptions& options, const Tensor& scales = tensor(1.0)) {
  Tensor scores = matmul(in[0], in[1].transpose(-2, -1)) * options.scale.value_or(1 / std::sqrt(in[0].size(-1)));
  if (options.is_causal) scores = scores + triu(full({in[0].size(-2), in[1].size(-2)}, -inf, float64), 1);
  if (const Tensor& mask = options.attn_mask; mask.defined()) {
    scores = scores + (mask.dtype() == boolean ? log(exact(mask)) : exact(mask));
  }
  const Tensor sees_a_key = any(scores != -inf, -1, true);
  return matmul(softmax(where(sees_a_key, scores, 0), -1) * sees_a_key * scales, in[2]);
}

Tensors exact_leaves(const Tensors& tensors) {
  Tensors leaves;
  for (const Tensor& tensor : tensors) leaves.push_back(exact(tensor).requires_grad_());
  return leaves;
}

void expect_same_gradients(const Tensor& actual, const Tensors& in, const Tensor& expected, const Tensors& exact_in) {
  const Tensor seed = randn(actual.shape(), {.dtype = actual.dtype(), .device = here()});
  const Tensors found = grad({actual}, in, {{seed}}), wanted = grad({expected}, exact_in, {{exact(seed)}});
  for (size_t i = 0; i < in.size(); ++i) EXPECT_TRUE(is_close(found[i], wanted[i])) << "gradient " << i;
}

void check(const Tensors& in, const AttentionOptions& options) {
  SCOPED_TRACE(testing::Message() << in[0].dtype() << " " << in[0].shape() << " " << in[2].shape());
  const Tensors exact_in = exact_leaves(in);
  const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
  const Tensor expected = reference(exact_in, options);
  EXPECT_TRUE(is_close(actual, expected));
  if (actual.requires_grad()) expect_same_gradients(actual, in, expected, exact_in);
}

struct Sizes {
  Shape batch;
  int64_t queries, keys, width, value_width = width;
};

Tensors operands(const Sizes& sizes, DType dtype, bool requires_grad = true) {
  const auto draw = [&](int64_t rows, int64_t width) {
    Shape shape = sizes.batch;
    shape.push_back(rows);
    shape.push_back(width);
    return randn(shape, {.dtype = dtype, .device = here(), .requires_grad = requires_grad});
  };
  return {draw(sizes.queries, sizes.width), draw(sizes.keys, sizes.width), draw(sizes.keys, sizes.value_width)};
}

WICK_SUITE_ON_EACH_DEVICE(FusedAttention);

TEST_P(FusedAttention, TakesAnyLengthsAndWidths) {
  manual_seed(1);
  check(operands({{2}, 130, 130, 64}, bfloat16), {.is_causal = true});
  check(operands({{}, 70, 200, 24, 40}, float16), {.is_causal = true, .scale = 0.3});
  check(operands({{}, 140, 33, 80, 16}, bfloat16), {.is_causal = true});
  check(operands({{}, 9, 131, 128}, float16), {});
  check(operands({{2, 1, 2}, 1, 1, 8}, bfloat16), {});
  check(operands({{}, 10, 12, 12}, bfloat16), {});
  check(operands({{}, 10, 12, 16}, float16), {.scale = -0.5});
}

TEST_P(FusedAttention, TakesLongSequencesAndManyHeads) {
  if (is_emulated() || device().is_cpu()) GTEST_SKIP() << "too slow without a real GPU";
  manual_seed(2);
  for (const bool is_causal : {true, false}) {
    check(operands({{2, 3}, 1024, 1024, 64}, bfloat16), {.is_causal = is_causal});
    check(operands({{2}, 777, 1300, 128}, float16), {.is_causal = is_causal});
    check(operands({{41, 19}, 70, 70, 32}, float16), {.is_causal = is_causal});
  }
}

TEST_P(FusedAttention, SharesEvenlyAmongHugeEqualScores) {
  manual_seed(11);
  for (const DType dtype : {float16, bfloat16}) {
    for (const double size : {300.0, -3e3, 3e4}) {
      // Only some queries are huge, and their scores for all keys are the same.
      const Tensors in = operands({{2}, 150, 70, 64}, dtype, false);
      in[0].slice(1, 75, 140).fill_(size);
      in[1].fill_(1024);
      const Tensor values = in[2].requires_grad_();
      const Tensor mixed = scaled_dot_product_attention(in[0], in[1], values);
      EXPECT_TRUE(is_close(mixed, mean(exact(values), 1, true).expand(mixed.shape()))) << size;
      EXPECT_TRUE(is_close(grad({sum(mixed)}, {values})[0], full(values.shape(), 150.0 / 70, float64))) << size;
    }
  }
  const Tensors in = operands({{2}, 150, 70, 64}, float16);
  in[1].detach().select(2, 0).fill_(256);
  in[0].detach().select(2, 0).slice(1, 75, 140).fill_(16);
  const Tensors exact_in = exact_leaves(in);
  const Tensor mixed = scaled_dot_product_attention(in[0], in[1], in[2]);
  expect_same_gradients(mixed, {in[1], in[2]}, reference(exact_in, {}), {exact_in[1], exact_in[2]});
}

TEST_P(FusedAttention, FollowsScoresThatRiseAndKeepsTheFutureOut) {
  manual_seed(10);
  const Tensors in = operands({{}, 140, 140, 8}, float16, false);
  in[1].mul_(arange(140, {.dtype = float16, .device = device()}).unsqueeze(1) / 16);
  check(in, {.is_causal = true});
  const auto early_results = [&] {
    return scaled_dot_product_attention(in[0], in[1], in[2], {.is_causal = true}).slice(0, 0, 131);
  };
  const Tensor before = early_results();
  for (const Tensor& operand : in) operand.slice(0, 131).mul_(-9);
  EXPECT_TRUE(matches(early_results(), before));
}

TEST_P(FusedAttention, TakesMasksOfEachKindAndShape) {
  manual_seed(3);
  const Tensor visible = rand({2, 1, 20, 70}, device()) < 0.5;
  visible[0][0][3].zero_();
  visible[1].slice(2, 0, 64).zero_();
  const Tensor slopes = randn({70, 20}, device()).t(),
               lowest = where(visible, 0.f, std::numeric_limits<float>::lowest());
  for (const Tensor& mask :
       {visible, visible.slice(2, 0, 1).expand({2, 2, 20, 70}), slopes, slopes.to(bfloat16), lowest}) {
    check(operands({{2, 2}, 20, 70, 16}, bfloat16), {.attn_mask = mask});
  }
}

TEST_P(FusedAttention, SumsTheGradientOfAMaskOverBlocksOfQueries) {
  if (device().is_cuda()) GTEST_SKIP() << "a GPU runs the same code, in blocks too large for a quick test";
  manual_seed(11);
  for (const Shape& shape : {Shape{4, 1, 2100}, Shape{260, 1}}) {
    Tensors in = operands({{4}, 260, 2100, 2}, float32);
    in.push_back(randn(shape).requires_grad_());
    const Tensors exact_in = exact_leaves(in);
    const Tensor scores = matmul(exact_in[0], exact_in[1].transpose(1, 2)) + exact_in[3];
    expect_same_gradients(scaled_dot_product_attention(in[0], in[1], in[2], {.attn_mask = in[3], .scale = 1}), in,
                          matmul(softmax(scores, 2), exact_in[2]), exact_in);
  }
}

TEST_P(FusedAttention, TakesSharedKeysAndUnalignedViews) {
  manual_seed(4);
  const Tensors grouped = operands({{2, 2}, 12, 12, 16}, float16), wide = operands({{}, 16, 16, 17}, float16);
  check({grouped[0], grouped[1].slice(1, 0, 1), grouped[2][0][0]}, {.is_causal = true});
  check({wide[0].slice(1, 1), wide[1].slice(1, 0, 16).t(), wide[2].slice(1, 0, 16, 2)}, {});
}

TEST_P(FusedAttention, TakesTheHeadsOfOneProjection) {
  manual_seed(5);
  const Tensor projected = randn({2, 10, 3, 2, 16}, {.dtype = bfloat16, .device = device(), .requires_grad = true});
  const auto heads_of = [](const Tensor& all) {
    return Tensors{all.select(2, 0).transpose(1, 2), all.select(2, 1).transpose(1, 2),
                   all.select(2, 2).transpose(1, 2)};
  };
  const Tensors in = heads_of(projected), exact_in = exact_leaves({projected});
  const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], {.is_causal = true});
  const Tensor expected = reference(heads_of(exact_in[0]), {.is_causal = true});
  EXPECT_TRUE(is_close(actual, expected));
  expect_same_gradients(actual, {projected}, expected, exact_in);
}

TEST_P(FusedAttention, DropsTheSameScoresInEachPass) {
  manual_seed(6);
  for (const DType dtype : {float16, float32}) {
    // With the identity for values, the result shows the probabilities.
    Tensors in = operands({{2}, 70, 72, 8}, dtype);
    in[2] = eye(72, {.dtype = dtype, .device = device()}).requires_grad_();
    const AttentionOptions options{.dropout_p = 0.25, .scale = 0.1};
    const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options), kept = exact(actual != 0);
    EXPECT_NEAR(mean(kept).item<double>(), 0.75, 0.02);
    for (int dim = 0; dim < 3; ++dim) {
      EXPECT_NEAR(mean(kept.slice(dim, 1) * kept.slice(dim, 0, -1)).item<double>(), 0.75 * 0.75, 0.03) << dim;
    }
    const Tensors exact_in = exact_leaves(in);
    const Tensor expected = reference(exact_in, options, kept / 0.75);
    EXPECT_TRUE(is_close(actual, expected));
    expect_same_gradients(actual, in, expected, exact_in);
  }
}

TEST_P(FusedAttention, DropsOtherScoresAtEachReplay) {
  const Tensors in = operands({{}, 16, 16, 8}, bfloat16, false);
  const auto attend = [&] { return scaled_dot_product_attention(in[0], in[1], in[2], {.dropout_p = 0.5}); };
  const auto captured = capture(attend);
  manual_seed(7);
  const Tensor plain = stack({attend(), attend(), attend(), attend()});
  manual_seed(7);
  EXPECT_TRUE(matches(stack({captured(), captured(), captured(), captured()}), plain));
  EXPECT_FALSE(allclose(plain[2], plain[3]));
}

TEST_P(FusedAttention, DecodesOverAMaskedCache) {
  manual_seed(8);
  for (const DType dtype : {bfloat16, float16, float32}) {
    const Tensor visible = arange(1100, device()) < integers({0, 37, 1090}).unsqueeze(1);
    check(operands({{}, 3, 1100, 8}, dtype, false), {.attn_mask = visible});
    check(operands({{2, 2}, 1, 70, 64, 24}, dtype, false), {.attn_mask = randn({2, 1, 70}, device()).to(dtype)});
    // So few queries leave room for several blocks each, some of which see no key.
    check(operands({{}, 1, 1100, 128, 72}, dtype, false), {.attn_mask = arange(1100, device()) >= 300});
    check(operands({{2}, 1, 1030, 8}, dtype, false), {});
    check(operands({{}, 5, 4, 128}, dtype, false), {.is_causal = true});
  }
}

/// Sizes and dtypes that lead to the kernel for a few queries, the tensor cores, and the composed path.
struct Path {
  int64_t queries;
  DType dtype;
  bool requires_grad;
};
constexpr Path paths[] = {{1, float32, false}, {1, float32, true}, {11, float16, true}, {11, float32, true}};

TEST_P(FusedAttention, IgnoresWhatHiddenSlotsHold) {
  manual_seed(12);
  const int64_t keys = 70;
  const Tensor slots = arange(keys, device());
  const Tensor filled = logical_and(slots < integers({66, 9}).view({2, 1, 1}), slots != 3);
  for (const auto& [queries, dtype, requires_grad] : paths) {
    const Tensor visible = logical_and(filled, rand({2, queries, keys}, device()) < 0.8);
    for (const AttentionOptions& options : {AttentionOptions{.attn_mask = filled},
                                            {.attn_mask = visible},
                                            {.attn_mask = where(visible, 1.f, -inf)},
                                            {.is_causal = true}}) {
      const Tensors in = operands({{2}, queries, keys, 8}, dtype, requires_grad), exact_in = exact_leaves(in);
      const Tensor hidden = options.is_causal ? (slots >= queries).unsqueeze(1) : logical_not(filled).transpose(1, 2);
      in[1].detach().masked_fill_(hidden, nan)[0][-1] = inf;
      in[2].detach().masked_fill_(hidden, inf)[0][-1] = nan;
      const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
      const Tensor expected = reference(exact_in, options);
      EXPECT_TRUE(is_close(actual, expected)) << queries << " " << dtype;
      if (requires_grad) expect_same_gradients(actual, in, expected, exact_in);
    }
  }
}

TEST_P(FusedAttention, IgnoresPaddingThatIsNeitherQueryNorKey) {
  manual_seed(13);
  const Tensor is_real = arange(12, device()) < 10;
  const AttentionOptions options{.attn_mask = logical_and(is_real, is_real.unsqueeze(1))};
  for (const DType dtype : {bfloat16, float32}) {
    const Tensors in = operands({{}, 12, 12, 72}, dtype), exact_in = exact_leaves(in);
    for (const Tensor& operand : in) operand.detach().slice(0, 10).fill_(nan);
    const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
    const Tensor expected = reference(exact_in, options);
    EXPECT_TRUE(is_close(actual, expected));
    expect_same_gradients(actual, in, expected, exact_in);
  }
}

TEST_P(FusedAttention, SharesEachHeadOfKeysWithAGroupOfQueries) {
  manual_seed(14);
  for (const auto& [queries, dtype, requires_grad] : paths) {
    const auto mask = [&](const Shape& shape) { return AttentionOptions{.attn_mask = rand(shape, device()) < 0.7}; };
    for (AttentionOptions options : {mask({2, 1, 1, 12}), mask({6, queries, 12}), {.is_causal = true}}) {
      Tensors in = operands({{2, 2}, 1, 12, 8}, dtype, requires_grad);
      in[0] = randn({2, queries, 6, 8}, {dtype, device(), false, requires_grad}).transpose(1, 2);
      const Tensors exact_in = exact_leaves(in);
      const auto repeated = [](const Tensor& x) { return x.unsqueeze(2).expand({2, 2, 3, 12, 8}).flatten(1, 2); };
      const Tensor expected = reference({exact_in[0], repeated(exact_in[1]), repeated(exact_in[2])}, options);
      options.enable_gqa = true;
      const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
      EXPECT_TRUE(is_close(actual, expected)) << queries << " " << dtype;
      if (requires_grad) expect_same_gradients(actual, in, expected, exact_in);
    }
  }
}

/// As Hugging Face's models do it.
Tensor with_repeated_heads(const Tensor& x, int64_t repeats) {
  const int64_t batch = x.size(0), heads = x.size(1), length = x.size(2), width = x.size(3);
  return x.unsqueeze(2).expand({batch, heads, repeats, length, width}).reshape({batch, heads * repeats, length, width});
}

TEST_P(FusedAttention, GivesTheSameBitsForSharedHeadsAsForCopies) {
  manual_seed(15);
  for (const auto& [queries, dtype, requires_grad] : {Path{1, bfloat16, false}, Path{11, float16, true}}) {
    const auto draw = [&](const Shape& shape) { return randn(shape, {dtype, device(), false, requires_grad}); };
    const Tensor query = draw({2, queries, 6, 8}).transpose(1, 2), cache = draw({2, 2, 20, 2, 8});
    const Tensor key = cache[0].slice(1, 0, 11).transpose(1, 2), value = cache[1].slice(1, 0, 11).transpose(1, 2);
    const Tensor seed = draw(query.shape()).detach();
    const auto results_of = [&](const Tensor& out) {
      return requires_grad ? Tensors{out, grad({out}, {query, cache}, {{seed}})[1]} : Tensors{out};
    };
    for (AttentionOptions options :
         {AttentionOptions{.attn_mask = rand({6, queries, 11}, device()) < 0.7}, AttentionOptions{.is_causal = true}}) {
      const auto attend = [&](const Tensor& keys, const Tensor& values) {
        return results_of(scaled_dot_product_attention(query, keys, values, options));
      };
      const Tensor key_copy = with_repeated_heads(key, 3), value_copy = with_repeated_heads(value, 3);
      ASSERT_TRUE(isfinite(sum(key_copy + value_copy)).item<bool>());
      const Tensors of_copies = attend(key_copy, value_copy);
      const Tensors of_repeats = attend(with_repeated_heads(key, 3), with_repeated_heads(value, 3));
      options.enable_gqa = true;
      const Tensors of_groups = attend(key, value);
      for (size_t i = 0; i < of_copies.size(); ++i) {
        EXPECT_TRUE(matches(of_repeats[i], of_copies[i])) << queries << " " << i;
        EXPECT_TRUE(matches(of_groups[i], of_copies[i])) << queries << " " << i;
      }
    }
  }
}

TEST_P(FusedAttention, SharesHeadsWhileItsMaskLearns) {
  manual_seed(16);
  Tensors in = operands({{2, 2}, 1, 7, 4}, float32);
  in[0] = randn({2, 6, 5, 4}, device()).requires_grad_();
  in.push_back(where(rand({6, 5, 7}, device()) < 0.4, randn({6, 5, 7}, device()), -inf).requires_grad_());
  const Tensors exact_in = exact_leaves(in);
  const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], {.attn_mask = in[3], .enable_gqa = true});
  const Tensor expected = reference(
      {exact_in[0], with_repeated_heads(exact_in[1], 3), with_repeated_heads(exact_in[2], 3)}, {.attn_mask = in[3]});
  EXPECT_TRUE(is_close(actual, expected));
  in.pop_back();
  expect_same_gradients(actual, in, expected, {exact_in[0], exact_in[1], exact_in[2]});
}

TEST_P(FusedAttention, TakesWindowsAndHolesOverSeveralBlocks) {
  if (is_emulated()) GTEST_SKIP() << "too slow on the emulator";
  manual_seed(17);
  const Tensor keys = arange(300, device()), queries = arange(200, device()).unsqueeze(1);
  const Tensor visible =
      logical_and(logical_or(abs(keys - queries) < 9, remainder(keys, 100) == 1), remainder(queries, 97) != 0);
  for (const DType dtype : {bfloat16, float32, float64}) {
    for (const Tensor& mask : {visible, where(visible, randn({300}, device()), -inf), visible[5], visible[0]}) {
      check(operands({{3}, 200, 300, 8, dtype == float32 ? 1 : 24}, dtype), {.attn_mask = mask});
    }
  }
}

TEST_P(FusedAttention, SharesHeadsOverSeveralBlocksWithDropout) {
  if (device().is_cuda()) GTEST_SKIP() << "a GPU runs the same code, in blocks too large for a quick test";
  manual_seed(19);
  Tensors in = operands({{1, 2}, 1, 800, 2}, float64);
  in[0] = randn({1, 4, 800, 2}, float64).requires_grad_();
  const Tensors exact_in = exact_leaves(in);
  // So little dropout takes the path of separate products, and drops nothing.
  const AttentionOptions options{.dropout_p = 1e-12, .is_causal = true, .enable_gqa = true};
  const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
  const Tensor expected =
      reference({exact_in[0], with_repeated_heads(exact_in[1], 2), with_repeated_heads(exact_in[2], 2)}, options);
  EXPECT_TRUE(is_close(actual, expected));
  expect_same_gradients(actual, in, expected, exact_in);
}

TEST_P(FusedAttention, LetsAMaskBeReusedBeforeTheBackwardPass) {
  manual_seed(20);
  const Tensors in = operands({{}, 5, 6, 4}, float32), exact_in = exact_leaves(in);
  const AttentionOptions options{.attn_mask = rand({5, 6}, device()) < 0.6};
  const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
  const Tensor expected = reference(exact_in, options);
  options.attn_mask.zero_();
  expect_same_gradients(actual, in, expected, exact_in);
}

/// How many of the first `count` rows hold something that is not finite.
int64_t spoilt_rows(const Tensor& rows, int64_t count) {
  return sum(any(logical_not(isfinite(rows.slice(0, 0, count))), 1)).item<int64_t>();
}

// PyTorch's plain path spoils all five queries in each of these cases. Its flash path spares only their results, and
// only from a key that `is_causal` hides. A GPU's paths for training spare at least as much as that.
TEST_P(FusedAttention, KeepsANaNFromQueriesThatCannotSeeIt) {
  manual_seed(18);
  const Tensor triangle = tril(ones({8, 8}, {.dtype = boolean, .device = device()}));
  for (const auto& [queries, dtype, requires_grad] :
       {Path{8, float32, false}, {8, float16, true}, {8, float32, true}}) {
    for (const AttentionOptions& options :
         {AttentionOptions{.is_causal = true}, {.attn_mask = triangle}, {.attn_mask = where(triangle, 0.f, -inf)}}) {
      for (const size_t spoilt : {1U, 2U}) {
        SCOPED_TRACE(testing::Message() << dtype << " " << requires_grad << " " << options.is_causal << " " << spoilt);
        const Tensors in = operands({{}, queries, queries, 8}, dtype, requires_grad), exact_in = exact_leaves(in);
        in[spoilt].detach()[5][0] = nan;
        const Tensor actual = scaled_dot_product_attention(in[0], in[1], in[2], options);
        const Tensor early = actual.slice(0, 0, 5), expected = reference(exact_in, options).slice(0, 0, 5);
        const bool is_exact = device().is_cpu() || !requires_grad;
        const bool spares_results = is_exact || (options.is_causal && spoilt == 1);
        EXPECT_EQ(spoilt_rows(actual, 8), spares_results ? 3 : 8);
        EXPECT_TRUE(!spares_results || is_close(early, expected));
        if (!requires_grad) continue;
        const Tensor gradient = grad({sum(early)}, {in[0]})[0];
        const bool spares_gradients = is_exact || (dtype == float32 && spoilt == 2);
        EXPECT_EQ(spoilt_rows(gradient, 5), spares_gradients ? 0 : 5);
        EXPECT_TRUE(!spares_gradients ||
                    is_close(gradient.slice(0, 0, 5), grad({sum(expected)}, {exact_in[0]})[0].slice(0, 0, 5)));
      }
    }
  }
}

TEST_P(FusedAttention, RefusesGroupsAndMasksThatAreUnclear) {
  const auto attend = scaled_dot_product_attention;
  const auto heads = [](int64_t count) { return zeros({2, count, 3, 8}, device()); };
  const Tensor query = heads(4).view({2, 2, 2, 3, 8}), key = heads(2).unsqueeze(2);
  const Tensor mask = ones({2, 1, 1, 3}, {.dtype = boolean, .device = device()});
  EXPECT_REFUSED(attend(query, key, key, {.attn_mask = mask}), shape, "[2, 1, 1, 3]", "[2, 2, 2, 3, 3]", "enable_gqa");
  for (const Tensor& clear : {mask.unsqueeze(1), mask.slice(0, 1), mask[0][0]}) {
    EXPECT_EQ(attend(query, key, key, {.attn_mask = clear}).shape(), query.shape());
  }
  EXPECT_REFUSED(attend(query, key, key, {.enable_gqa = true}), shape, "enable_gqa", "[batch, heads, length, width]");
  EXPECT_REFUSED(attend(heads(4), heads(3), heads(3), {.enable_gqa = true}), shape, "key [2, 3, 3, 8]", "divides");
  EXPECT_REFUSED(attend(heads(4), heads(2), heads(4), {.enable_gqa = true}), shape, "value [2, 4, 3, 8]");
  EXPECT_REFUSED(attend(heads(4), heads(2), heads(2), {}), shape, "broadcast");
}

TEST_P(FusedAttention, FollowsAutocast) {
  const Tensors in = operands({{}, 12, 12, 8}, float32);
  const Autocast autocast(bfloat16);
  const Tensor result = scaled_dot_product_attention(in[0], in[1], in[2], {.attn_mask = zeros({12}, device())});
  EXPECT_EQ(result.dtype(), bfloat16);
  EXPECT_EQ(grad({sum(result)}, {in[0]})[0].dtype(), float32);
}

using AttentionMemory = OnGpu;

TEST_F(AttentionMemory, WhatBackwardKeepsGrowsWithTheLengthAlone) {
  const int64_t length = gpu_is_fake() ? 256 : 16384;
  for (const DType dtype : {bfloat16, float32}) {
    if (gpu_is_fake() && dtype == float32) continue;  // So short a sequence is one block, whose scores are kept.
    const Tensor x = randn({length, 8}, {.dtype = dtype, .device = cuda, .requires_grad = true});
    const Tensor mask = ones({length}, {.dtype = boolean, .device = cuda}).expand({length, length});
    const size_t before = gpu::memory_stats().device.live;
    const Tensor result = scaled_dot_product_attention(x, x, x, {.attn_mask = mask, .dropout_p = 0.1});
    evaluate({result});
    EXPECT_LT(gpu::memory_stats().device.live - before, 200u * length) << dtype;
  }
}

TEST_F(AttentionMemory, GroupsOfHeadsReadTheirKeysInPlace) {
  const Tensor cache = zeros({1, 2, 64, 8}, {.dtype = bfloat16, .device = cuda});
  const Tensor query = zeros({1, 1, 4, 8}, {.dtype = bfloat16, .device = cuda}).transpose(1, 2);
  const Profile profile({.print = false});
  EXPECT_EQ(scaled_dot_product_attention(query, cache, cache, {.enable_gqa = true}).shape(), query.shape());
  ASSERT_EQ(profile.op_times().size(), 1U);
  EXPECT_EQ(profile.op_times()[0].count, 1);
}

}  // namespace
}  // namespace wick::test
