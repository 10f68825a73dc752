// Calls that C++ would silently read as something else must not compile, or must throw.

#include <atomic>
#include <functional>
#include <thread>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

/// Whether `CALL` compiles for a tensor `x` and a value `v` of the type given.
#define WICK_COMPILES(Type, CALL) \
  std::is_invocable_v<decltype([](const Tensor& x, auto v) -> decltype(void(x), void(CALL)) {}), Tensor, Type>

#define EXPECT_TAKES_ONLY_INTEGERS(CALL)      \
  EXPECT_TRUE((WICK_COMPILES(int, CALL)));    \
  EXPECT_TRUE((WICK_COMPILES(size_t, CALL))); \
  EXPECT_FALSE((WICK_COMPILES(bool, CALL)));  \
  EXPECT_FALSE((WICK_COMPILES(double, CALL)))

TEST(Arguments, NoBoolOrFractionPassesForADimSizeOrCount) {
  EXPECT_TAKES_ONLY_INTEGERS(var(x, v));
  EXPECT_TAKES_ONLY_INTEGERS(stddev(x, 0, v));
  EXPECT_TAKES_ONLY_INTEGERS(sum(x, {0, v}));
  EXPECT_TAKES_ONLY_INTEGERS(sort(x, v));
  EXPECT_TAKES_ONLY_INTEGERS(topk(x, v));
  EXPECT_TAKES_ONLY_INTEGERS(softmax(x, v));
  EXPECT_TAKES_ONLY_INTEGERS(interpolate(x, v));
  EXPECT_TAKES_ONLY_INTEGERS(interpolate(x, {v, v}));
  EXPECT_TAKES_ONLY_INTEGERS(max_pool2d(x, 2, {.stride = v}));
  EXPECT_TAKES_ONLY_INTEGERS(conv1d(x, x, {}, {.padding = v}));
  EXPECT_TAKES_ONLY_INTEGERS(pad(x, {v, 1}));
  EXPECT_TAKES_ONLY_INTEGERS(x.slice(0, v));
  EXPECT_TAKES_ONLY_INTEGERS(x.size(v));
  EXPECT_TAKES_ONLY_INTEGERS(x[v]);
  EXPECT_TAKES_ONLY_INTEGERS(x[range(0, v)]);
  EXPECT_TAKES_ONLY_INTEGERS(zeros({v}));
  EXPECT_TAKES_ONLY_INTEGERS(linspace(0, 1, v));
  EXPECT_TAKES_ONLY_INTEGERS(nn::Linear(nn::root(), v, 3));
  EXPECT_TAKES_ONLY_INTEGERS(DataLoaderOptions{.batch_size = v});
  EXPECT_TAKES_ONLY_INTEGERS(optim::cosine(v));
  EXPECT_TAKES_ONLY_INTEGERS(gpu::set_memory_limit(v));
}

TEST(Arguments, NumbersAndBoolsDoNotPassForEachOther) {
  EXPECT_TRUE((WICK_COMPILES(bool, sum(x, 0, v))));
  EXPECT_FALSE((WICK_COMPILES(int, sum(x, 0, v))));
  EXPECT_FALSE((WICK_COMPILES(double, batch_norm(x, x, x, x, x, v))));
  EXPECT_TRUE((WICK_COMPILES(int, dropout(x, v))));
  EXPECT_TRUE((WICK_COMPILES(float, dropout(x, v))));
  EXPECT_FALSE((WICK_COMPILES(bool, dropout(x, v))));
  EXPECT_FALSE((WICK_COMPILES(bool, leaky_relu(x, v))));
}

TEST(Arguments, AnOptionReadsAsAPlainNumber) {
  enum { width = 3 };
  const std::atomic<int> height = 2;
  EXPECT_EQ(eye(height, width).shape(), Shape(2, 3));
  constexpr int side = 2;
  const auto without_captures = [] { return max_pool2d(ones({side, side, side}), side)[side - 1].size(side - 1); };
  EXPECT_EQ(without_captures(), 1);

  Conv1dOptions options{.stride = 2, .padding = 3};
  options.stride *= 2;
  EXPECT_EQ(options.stride * options.padding + 1, 13);
  EXPECT_LT(options.padding, options.stride);
  EXPECT_EQ((std::ostringstream() << options.stride).str(), "4");
  EXPECT_TRUE(holds(arange(options.padding) * options.stride, {0, 4, 8}));
  EXPECT_EQ(ones({options.stride})[options.padding].item<float>(), 1);
}

TEST(Arguments, ABlobHasTheDTypeOfItsPointer) {
  double reals[] = {1.5, 2, 3, 4};
  int64_t whole[] = {1, 2, 3, 4};
  float floats[] = {5, 6};
  EXPECT_TRUE(matches(from_blob(reals, {4}), tensor({1.5, 2.0, 3.0, 4.0})));
  EXPECT_TRUE(matches(from_blob(whole, {4}), arange(1, 5)));
  EXPECT_TRUE(matches(from_blob(static_cast<void*>(floats), {2}), tensor({5.F, 6.F})));
  EXPECT_TRUE(throws(ErrorKind::dtype, {"from_blob", "float64", "float32"}, [&] { from_blob(reals, {4}, float32); }));
  EXPECT_TRUE((WICK_COMPILES(uint8_t*, from_blob(v, {4}, float32))));
  EXPECT_FALSE((WICK_COMPILES(uint8_t*, from_blob(v, {4}))));
  EXPECT_FALSE((WICK_COMPILES(char*, from_blob(v, {4}))));
  EXPECT_FALSE((WICK_COMPILES(uint16_t*, from_blob(v, {4}))));
}

TEST(Arguments, BatchNormRefusesItsWeightInThePlaceOfItsStatistics) {
  const Tensor weight = ones({2}).requires_grad_(), bias = zeros({2}).requires_grad_();
  EXPECT_TRUE(throws(ErrorKind::value, {"batch_norm", "the order is"}, [&] {
    batch_norm(ones({3, 2}), weight, bias, zeros({2}), ones({2}));
  }));
}

TEST(Arguments, AVectorThatCannotFitIsAnError) {
  const Tensor huge = zeros({1}).expand({int64_t{1} << 60});
  EXPECT_TRUE(
      throws(ErrorKind::out_of_memory, {"to_vector", "1152921504606846976"}, [&] { huge.to_vector<double>(); }));
}

TEST(Arguments, ATemporarySelectionHasNoInPlaceMethods) {
  EXPECT_FALSE((WICK_COMPILES(Tensor, x[v].fill_(0))));
  EXPECT_FALSE((WICK_COMPILES(Tensor, x[v].zero_())));
  EXPECT_FALSE((WICK_COMPILES(Tensor, x[v].copy_(x))));
  EXPECT_FALSE((WICK_COMPILES(Tensor, x.index({v}).index_put_({v}, 1))));
  EXPECT_TRUE((WICK_COMPILES(int, x[v].fill_(0))));
}

WICK_SUITE_ON_EACH_DEVICE(Selections);

TEST_P(Selections, AWriteToARowThatATensorNamesIsNeverLost) {
  const Tensor m = ones({2, 2}, device()), best = argmax(tensor({0, 1}, device()));
  const Tensor row = m[best];
  EXPECT_TRUE(throws(ErrorKind::value, {"fill_", "a[index] = value"}, [&] { row.fill_(0); }));
  EXPECT_TRUE(throws(ErrorKind::value, {"zero_", "clone()"}, [&] { m[best].view({1, 2}).zero_(); }));
  m[best] += 2;
  EXPECT_TRUE(holds(m, {1, 1, 3, 3}));
  m[best] = 0;
  EXPECT_TRUE(holds(m, {1, 1, 0, 0}));

  auto rows = m[best.view({1})];
  EXPECT_TRUE(holds(rows.add_(5), {5, 5}));
  EXPECT_TRUE(holds(m, {1, 1, 0, 0}));
}

TEST_P(Selections, AWriteToACopyWithNoNameIsRefused) {
  const Tensor m = ones({3, 2}, device()), list = integers({0, 2}), row = zeros({2}, device());
  const Tensor mask = tensor({true, false, true}, device()), first = tensor({true, false}, device());
  const auto clear = [](const Tensor& target) { target.zero_(); };
  for (const Tensor& i : {list, mask}) {
    const std::function<void()> writes[] = {[&] { m[i][0].fill_(2); },
                                            [&] { m[i][0] = 2; },
                                            [&] { m[i][0] += row; },
                                            [&] { m[i][0].copy_(row); },
                                            [&] { m[i][0][1].mul_(2); },
                                            [&] { m[i].t() = 2; },
                                            [&] { m[i].t().select(0, 1).unsqueeze(0) -= 1; },
                                            [&] { m[i].flatten().slice(0, 1).normal_(); },
                                            [&] { m[i].detach().zero_(); },
                                            [&] { m[i].contiguous()[0] = row; },
                                            [&] { m[i][first] = 2; },
                                            [&] { m[i].t()[first] += 2; },
                                            [&] { m[i][first][0].zero_(); },
                                            [&] { m[i][0].masked_fill_(first, 2); },
                                            [&] { m[i][0].index_put_({first}, 2); },
                                            [&] { m[i].view({4}).index_add_(0, list, row); },
                                            [&] { m.index({i})[0].fill_(2); },
                                            [&] {
                                              m.t().index({{}, i}).t().zero_();
                                            },
                                            [&] {
                                              m.view({3, 2})[i][0].fill_(2);
                                            },
                                            [&] { unbind(m[i])[0].zero_(); },
                                            [&] { nn::init::xavier_uniform_(m[i]); },
                                            [&] { clear(m[i]); }};
    for (const auto& write : writes) {
      EXPECT_REFUSED(write(), value, "would be lost", "a[index] = value") << &write - writes;
    }
  }
  EXPECT_HOLDS(m, 1, 1, 1, 1, 1, 1);
}

TEST_P(Selections, ACopyWithANameCanBeWritten) {
  const Tensor m = ones({3, 2}, device()), i = integers({0, 2});
  const Tensor copy = m[i], view = m[i].t()[0];
  auto deduced = m[i];
  Tensor assigned;
  assigned = m[i];
  copy[0].fill_(2);
  view.fill_(3);
  deduced[1] = 4;
  assigned.t()[0] += 4;
  EXPECT_HOLDS(copy, 2, 2, 1, 1);
  EXPECT_HOLDS(view, 3, 3);
  EXPECT_HOLDS(deduced, 1, 1, 4, 4);
  EXPECT_HOLDS(assigned, 5, 1, 5, 1);

  const auto doubled = [](Tensor x) { return x *= 2; };
  EXPECT_HOLDS(doubled(m[i]), 2, 2, 2, 2);
  EXPECT_HOLDS(m[i].to(device(), float32).div_(4), 0.25, 0.25, 0.25, 0.25);
  const auto descend = [](const Tensor& parameter) {
    sum(parameter).backward();
    optim::SGD({parameter}, {.lr = 3}).step();
    return parameter;
  };
  EXPECT_HOLDS(descend(m[i].requires_grad_()), -2, -2, -2, -2);
  const auto clear_on_a_thread = [](const Tensor& x) {
    std::thread([&] { x.zero_(); }).join();
    return x;
  };
  EXPECT_HOLDS(clear_on_a_thread(m[i]), 0, 0, 0, 0);
  EXPECT_HOLDS(m, 1, 1, 1, 1, 1, 1);

  m[i] += m[i][0];
  EXPECT_HOLDS(m, 2, 2, 1, 1, 2, 2);
}

}  // namespace
}  // namespace wick::test
