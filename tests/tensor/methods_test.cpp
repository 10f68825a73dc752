// The methods of methods.inc. Each must give what its free function gives, which the op table checks, so these tests
// are about the forwarding: the right function, with the arguments in the right order and the same defaults.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

void expect_same(const Tensor& actual, const Tensor& expected, const char* call) {
  EXPECT_TRUE(matches(actual, expected)) << call;
}
void expect_same(bool actual, bool expected, const char* call) { EXPECT_EQ(actual, expected) << call; }
void expect_same(const ValuesAndIndices& actual, const ValuesAndIndices& expected, const char* call) {
  expect_same(actual.values, expected.values, call);
  expect_same(actual.indices, expected.indices, call);
}
void expect_same(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, const char* call) {
  ASSERT_EQ(actual.size(), expected.size()) << call;
  for (size_t i = 0; i < actual.size(); ++i) expect_same(actual[i], expected[i], call);
}

#define SAME(actual, expected) expect_same(actual, expected, #actual)
/// `x.op(...)` is `op(x, ...)`.
#define FORWARDS(x, op, ...) SAME(x.op(__VA_ARGS__), op(x __VA_OPT__(, ) __VA_ARGS__))
/// `x.op_(...)` leaves `x.op(...)` in `x`.
#define WRITES(x, op, ...) SAME(x.clone().op##_(__VA_ARGS__), x.op(__VA_ARGS__).to(x.dtype()))
#define FORWARDS_AND_WRITES(x, op, ...)       \
  FORWARDS(x, op __VA_OPT__(, ) __VA_ARGS__); \
  WRITES(x, op __VA_OPT__(, ) __VA_ARGS__)

/// No two arguments of a call below are alike, so a method that swaps them gives another result.
struct MethodsOnTheCpu : testing::Test {
  const Tensor x = tensor({{0.3F, -0.8F, 0.55F}, {0.9F, 0.1F, -0.45F}}),
               y = tensor({{2.F, -0.8F, -1.F}, {.5F, 3.F, 1.5F}});
  const Tensor wild = tensor({nan, inf, -inf});
  const Tensor mask = x > 0, other_mask = y > 0, at = tensor({{1, 0, 1}, {0, 0, 1}}), list = tensor({1, 0});
};

TEST_F(MethodsOnTheCpu, ElementwiseMethodsForward) {
  FORWARDS_AND_WRITES(x, add, y);
  FORWARDS_AND_WRITES(x, sub, y);
  FORWARDS_AND_WRITES(x, mul, 3);
  FORWARDS_AND_WRITES(x, div, y);
  FORWARDS_AND_WRITES(x, floor_divide, y);
  FORWARDS_AND_WRITES(x, remainder, y);
  FORWARDS_AND_WRITES(x, pow, 3);
  FORWARDS_AND_WRITES(x, atan2, y);
  FORWARDS_AND_WRITES(x, lerp, y, 0.25);
  FORWARDS_AND_WRITES(x, clamp, 0.2);
  FORWARDS_AND_WRITES(x, clamp, {}, 0.2);
  FORWARDS_AND_WRITES(x, exp);
  FORWARDS_AND_WRITES(x, tan);
  FORWARDS_AND_WRITES(x, fmod, 0.25);
  FORWARDS_AND_WRITES(x, logit);
  FORWARDS_AND_WRITES(x, logit, 0.2);
  FORWARDS_AND_WRITES(wild, nan_to_num);
  FORWARDS_AND_WRITES(wild, nan_to_num, 1, 2, 3);
  FORWARDS_AND_WRITES(at, bitwise_left_shift, 2);
  FORWARDS_AND_WRITES(x, lt, y);
  FORWARDS_AND_WRITES(mask, logical_not);
  FORWARDS_AND_WRITES(mask, logical_or, other_mask);
  FORWARDS_AND_WRITES(x, masked_fill, mask, 7);
  FORWARDS(x, isclose, x + 1e-6);
  FORWARDS(x, isclose, y, 0.9, 0.1);
  FORWARDS(x, allclose, x + 1e-3);
  FORWARDS(x, allclose, x + 1e-3, 0, 2e-3);
  FORWARDS(x, equal, y);
  SAME(x.add(y, 2), x + 2 * y);
  SAME(x.sub(y, 2), x - 2 * y);
  SAME(x.clamp_min(0.2), maximum(x, 0.2));
  SAME(x.clamp_max(y), minimum(x, y));
  SAME(x.addcmul(x, y, 2), x + 2 * x * y);
  SAME(x.addcdiv(x, y), x + x / y);
  WRITES(x, add, y, 2);
  WRITES(x, sub, y, 2);
  WRITES(x, clamp_min, 0.2);
}

TEST_F(MethodsOnTheCpu, ReductionsForward) {
  SAME(x.pow(2).sum(1).sqrt(), sqrt(sum(pow(x, 2), 1)));
  FORWARDS(x, sum);
  FORWARDS(x, sum, {0, 1}, true);
  FORWARDS(x, argmax, 1);
  FORWARDS(x, var);
  FORWARDS(x, var, 1, 0, true);
  FORWARDS(x, max, 1);
  FORWARDS(x, min, 0, true);
  FORWARDS(x, median);
  FORWARDS(x, median, 1);
  FORWARDS(x, kthvalue, 2);
  FORWARDS(x, kthvalue, 2, 0, true);
  FORWARDS(x, quantile, 0.3);
  FORWARDS(x, quantile, 0.3, 1, true, QuantileInterpolation::higher);
  FORWARDS(x, histc);
  FORWARDS(x, histc, 3, -1, 2);
  FORWARDS(list, bincount);
  FORWARDS(list, bincount, tensor({2.F, 3.F}), 4);
  FORWARDS(mask, count_nonzero);
  FORWARDS(x, cummax, 1);
  FORWARDS(x, softmax, 0);
  FORWARDS_AND_WRITES(x, cumsum, 1);
  SAME(x.std(), stddev(x));
  SAME(x.std({1}, 0, true), stddev(x, 1, 0, true));
  SAME(x.norm(), vector_norm(x));
  SAME(x.norm(1, 0, true), vector_norm(x, 1, 0, true));
}

TEST_F(MethodsOnTheCpu, ArrangingAndIndexingMethodsForward) {
  FORWARDS(x, matmul, y.t());
  FORWARDS(x, split, 1);
  FORWARDS(x, split, 2, 1);
  FORWARDS(x, split_with_sizes, {1, 1});
  FORWARDS(x, chunk, 2);
  FORWARDS(x, chunk, 2, 1);
  FORWARDS(x, unbind);
  FORWARDS(x, movedim, 0, 1);
  FORWARDS(x, unfold, 1, 2, 3);
  FORWARDS(x, diagonal);
  FORWARDS(x, diagonal, -1, 1, 0);
  FORWARDS(x, diag);
  FORWARDS(x, diag_embed);
  FORWARDS(x, diag_embed, 1, 0, 2);
  FORWARDS(x, flip, {0, 1});
  FORWARDS(x, roll, 1);
  FORWARDS(x, roll, 2, 1);
  FORWARDS(x, repeat, {2, 1});
  FORWARDS_AND_WRITES(x, tril);
  FORWARDS_AND_WRITES(x, triu, 1);
  FORWARDS(x, index_select, 1, list);
  FORWARDS(x, gather, 0, at);
  FORWARDS_AND_WRITES(x, scatter, 0, at, 5);
  FORWARDS_AND_WRITES(x, scatter_add, 0, at, y);
  FORWARDS_AND_WRITES(x, index_add, 0, list, y);
  FORWARDS_AND_WRITES(x, index_copy, 0, list, y);
  FORWARDS_AND_WRITES(x, index_fill, 1, list, 4);
  FORWARDS_AND_WRITES(x, scatter_reduce, 0, at, y, Reduce::amax);
  FORWARDS_AND_WRITES(x, scatter_reduce, 0, at, y, Reduce::mean, false);
  FORWARDS_AND_WRITES(x, masked_scatter, mask, y);
  FORWARDS(x, take_along_dim, at);
  FORWARDS(x, take_along_dim, at, 0);
  FORWARDS(x, repeat_interleave, 2);
  FORWARDS(x, repeat_interleave, list, 0, 1);
  FORWARDS(x, masked_select, mask);
  FORWARDS(mask, nonzero);
  FORWARDS(x, sort);
  FORWARDS(x, sort, 0, true);
  FORWARDS(x, argsort);
  FORWARDS(x, topk, 2);
  FORWARDS(x, topk, 1, 0, false);
  SAME(x.topk(2, 1, true, false), topk(x, 2));
  SAME(x.split({2, 1}, 1), split_with_sizes(x, {2, 1}, 1));
}

TEST_F(MethodsOnTheCpu, MethodsMeanWhatTheyDoInLibtorch) {
  const Tensor odd = tensor({1.F, 3.F, 5.F, 7.F}), four = full({4}, 4.F);
  EXPECT_HOLDS(odd.var(false), 5);
  EXPECT_HOLDS(odd.var(0, false), 5);
  SAME(odd.var(true), var(odd));
  SAME(odd.std(false), stddev(odd, {}, 0));
  SAME(odd.std(0, true, true), stddev(odd, 0, 1, true));
  EXPECT_HOLDS(odd.where(odd > 4, 0), 0, 0, 5, 7);
  EXPECT_HOLDS(odd.max(four), 4, 4, 5, 7);
  EXPECT_HOLDS(odd.min(four), 1, 3, 4, 4);
  SAME(odd.max(), tensor(7.F));
  SAME(odd.min(), tensor(1.F));
  SAME(x.t().cross(y.t()), cross(x, y).t());
  SAME(eye(3).cross(ones({3, 3}), 0), cross(eye(3), ones({3, 3}), 0));
  EXPECT_REFUSED(eye(3).cross(eye(3)), shape, "cross", "[3, 3]", "name the dim");
  // Both iterators must belong to one list.
  EXPECT_EQ(std::vector<int64_t>(x.sizes().begin(), x.sizes().end()), x.shape().vec());
  EXPECT_EQ(x.sizes(), Shape(2, 3));
}

TEST_F(MethodsOnTheCpu, AMatrixIsWrittenAsItsRows) {
  EXPECT_EQ(at.shape(), Shape(2, 3));
  EXPECT_EQ(at.dtype(), int32);
  EXPECT_HOLDS(at, 1, 0, 1, 0, 0, 1);
  EXPECT_EQ(tensor({{true}, {false}}, float64).shape(), Shape(2, 1));
  EXPECT_TRUE(tensor({{1.F, 2.F}}, {.requires_grad = true}).is_leaf());
  EXPECT_REFUSED(tensor({{1, 2}, {3}}), shape, "tensor", "[2]", "[1]");
}

WICK_SUITE_ON_EACH_DEVICE(Methods);

TEST_P(Methods, ViewsTakeTheShapeOfAnother) {
  const Tensor x = counting({2, 6}), model = zeros({3, 4});
  EXPECT_EQ(x.unflatten(-1, {3, -1}).shape(), Shape(2, 3, 2));
  EXPECT_EQ(x.t().unflatten(0, {2, 3}).strides(), Shape(3, 1, 6));
  EXPECT_EQ(counting({0, 6}).unflatten(1, {-1, 2}).shape(), Shape(0, 3, 2));
  EXPECT_EQ(x.unflatten(1, {2, 3}).mT().shape(), Shape(2, 3, 2));
  EXPECT_EQ(x.t().reshape_as(model).shape(), Shape(3, 4));
  EXPECT_HOLDS(x.narrow(1, 0, 1).expand_as(zeros({2, 2})), 0, 0, 6, 6);
  x.view_as(model)[1] = -1;
  EXPECT_HOLDS(x[1], -1, -1, 8, 9, 10, 11);
  EXPECT_REFUSED(x.unflatten(1, {4, -1}), shape, "unflatten", "[4, -1]", "6");
  EXPECT_REFUSED(x.unflatten(1, {}), shape, "unflatten");
  EXPECT_REFUSED(x.unflatten(2, {1}), dim, "unflatten");
  EXPECT_REFUSED(x.t().view_as(model), shape, "view_as", "reshape");
  EXPECT_REFUSED(x[0].mT(), dim, "mT");
}

TEST_P(Methods, NewTensorsAndConversionsFollowAnother) {
  const Tensor model = counting({2}, float16);
  for (const Tensor& made : {model.new_empty({3}), model.new_zeros({3}), model.new_ones({3}), model.new_full({3}, 2),
                             zeros({3}, model.options()), arange(3).type_as(model), arange(3).to(model)}) {
    EXPECT_EQ(made.shape(), Shape(3));
    EXPECT_EQ(made.scalar_type(), float16);
    EXPECT_EQ(made.device(), device());
  }
  SAME(model.new_full({1}, 2, int64), integers({2}));
  EXPECT_HOLDS(model.new_ones({2}) - model.new_zeros({2}), 1, 1);
  EXPECT_TRUE(model.cpu().is_cpu());
  EXPECT_EQ(model.is_cuda(), device().is_cuda());
  if (device().is_cuda()) SAME(model.cpu().cuda(), model);
}

TEST_P(Methods, AWrittenResultReachesEveryAlias) {
  const Tensor x = counting({2, 3});
  x[1].clamp_max_(4);
  x.t().cumsum_(0);
  EXPECT_HOLDS(x, 0, 1, 3, 3, 7, 11);
  x.add_(x.flip(0), 2);
  EXPECT_HOLDS(x, 6, 15, 25, 3, 9, 17);
  EXPECT_HOLDS(x.gt_(x.narrow(1, 1, 1)), 0, 0, 1, 0, 0, 1);
}

TEST_P(Methods, AWrittenResultHasItsGradient) {
  const Tensor a = leaf({1, 5}), b = leaf({3, 2}), plain = values({4, 1});
  const Tensor product = a * 1;
  (product.clamp_min_(b) + 10 * plain.clamp_max_(b)).sum().backward();
  EXPECT_HOLDS(a.grad(), 0, 1);
  EXPECT_HOLDS(b.grad(), 11, 0);
  EXPECT_REFUSED(a.clamp_min_(0), autograd, "clamp_min_");
}

TEST_P(Methods, ATensorNamesTheOpThatMadeIt) {
  const Tensor a = leaf({1, 2});
  EXPECT_EQ((a * 2).grad_fn(), "mul");
  EXPECT_EQ(a.mean().grad_fn(), "mean");
  EXPECT_EQ(a.grad_fn(), "");
  EXPECT_EQ((a.detach() * 2).grad_fn(), "");
}

TEST_P(Methods, AResultThatDoesNotFitIsNotWritten) {
  const Tensor whole = integers({1, 2});
  EXPECT_REFUSED(whole.atan2_(whole), dtype, "atan2_", "float32", "int64");
  EXPECT_REFUSED(whole.eq_(whole.view({2, 1})), shape, "eq_", "[2, 2]");
  EXPECT_REFUSED(whole.expand({2, 2}).eq_(1), value, "eq_", "clone()");
  EXPECT_HOLDS(whole, 1, 2);
}

}  // namespace
}  // namespace wick::test
