// Lists of indices that mix tensors with positions, ranges, new axes and an ellipsis. The values are PyTorch's.

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(MixedIndices);

testing::AssertionResult is(const Tensor& actual, const Shape& shape, const std::vector<double>& elements) {
  if (actual.shape() != shape) return testing::AssertionFailure() << "the shape is " << actual.shape();
  return holds(actual, elements);
}

TEST_P(MixedIndices, ReadWithTheListsInTheirPlace) {
  const Tensor x = counting({2, 3, 4}), i = integers({2, -3}), j = integers({1, 3});
  const Tensor mask = tensor({true, false, true}, device());
  EXPECT_TRUE(is(x[{range(1, {}), i, range({}, {}, 3)}], {1, 2, 2}, {20, 23, 12, 15}));
  EXPECT_TRUE(is(x.index({ellipsis, i, j}), {2, 2}, {9, 3, 21, 15}));
  EXPECT_TRUE(is(x[{range(), mask, -1}], {2, 2}, {3, 11, 15, 23}));
  EXPECT_TRUE(is(x[{new_axis, 1, ellipsis, j}], {1, 3, 2}, {13, 15, 17, 19, 21, 23}));
  EXPECT_TRUE(is(x[{x.select(2, 0) > 15, range(0, 2)}], {2, 2}, {16, 17, 20, 21}));
  EXPECT_TRUE(is(x[{range(1, 1), i}], {0, 2, 4}, {}));
  const std::vector<TensorIndex> built = {0, i + 0, range(2, {})};
  EXPECT_TRUE(is(x.index(built), {2, 2}, {10, 11, 2, 3}));
  EXPECT_TRUE(is(x.index(std::vector{integers({1}), i, j}), {2}, {21, 15}));
}

TEST_P(MixedIndices, ListsThatAreApartGoInFront) {
  const Tensor x = counting({2, 3, 4}), i = integers({1, 0}), j = integers({1, 3}), one = tensor(1, device());
  EXPECT_TRUE(is(x[{i, range(), j}], {2, 3}, {13, 17, 21, 3, 7, 11}));
  EXPECT_TRUE(is(x[{range(0, 1), i, new_axis, j}], {2, 1, 1}, {5, 3}));
  EXPECT_TRUE(is(x[{range(0, 1), i, ellipsis, j}], {1, 2}, {5, 3}));
  EXPECT_TRUE(is(x[{1, range(), j}], {3, 2}, {13, 15, 17, 19, 21, 23}));
  EXPECT_TRUE(is(x[{one, range(), j}], {3, 2}, {13, 15, 17, 19, 21, 23}));
  EXPECT_TRUE(is(x[{one, {}, j}], {2, 3}, {13, 17, 21, 15, 19, 23}));
}

TEST_P(MixedIndices, WriteWhereTheyRead) {
  const Tensor x = zeros({2, 4}, device()), i = integers({3, 0}), mask = tensor({false, true, true}, device());
  x[{range(1, 2), i}] = values({1, 2});
  x[{range(), range(1, {})}][{0, mask}] = 3;
  x[{ellipsis, i}] += values({10, 20}).unsqueeze(1);
  EXPECT_HOLDS(x, 10, 0, 3, 13, 22, 0, 0, 21);
  x.index_put_({1, integers({1, 1})}, 2, /*accumulate=*/true);
  x.index_put_({0, range({}, {}, 2)}, values({7, 8}));
  x.index_put_({ellipsis, -1}, 9);
  x.index({1, range(0, 1)}).neg_();
  EXPECT_HOLDS(x, 7, 0, 8, 9, -22, 4, 0, 9);
  x.index_put_({range(), i}, x[{range(), range(0, 2)}]);
  EXPECT_HOLDS(x, 0, 0, 8, 7, 4, 4, 0, -22);
}

TEST_P(MixedIndices, ANumberIsWrittenThroughAMaskWithNoWait) {
  const Tensor x = zeros({2, 3, 2}, device()), mask = tensor({true, false, true}, device());
  const auto write = [&](int value) { x.index_put_({range(1, {}), mask}, value); };
  write(1);
  EXPECT_HOLDS(x.sum(2), 0, 0, 0, 2, 0, 2);
  const NoHostWait guard;
  EXPECT_NO_THROW(write(2));
}

TEST_P(MixedIndices, HaveGradients) {
  const Tensor x = counting({2, 3}).requires_grad_(), v = leaf({1, 2}), weights = values({1, 10, 100});
  (x[{range(1, {}), integers({2, 0, 2})}] * weights).sum().backward();
  EXPECT_HOLDS(x.grad(), 0, 0, 0, 10, 0, 101);

  x.set_grad({});
  const Tensor y = x * 1;
  y[{1, integers({2, 0})}] = v;
  y.index_put_({range(0, 1), tensor({false, true, false}, device())}, 0);
  (y * weights).sum().backward();
  EXPECT_HOLDS(x.grad(), 1, 0, 100, 0, 10, 0);
  EXPECT_HOLDS(v.grad(), 100, 1);
}

template <class T>
concept FillsATemporary = requires(const T& x) {
  x[{range(), x}].fill_(0);
};

TEST_P(MixedIndices, NoWriteIsLost) {
  static_assert(!FillsATemporary<Tensor>);
  const Tensor x = ones({2, 3}, device()), i = integers({0, 2}), weight = ones({2, 3}, device()).requires_grad_();
  EXPECT_REFUSED((x[{range(), i}][0].fill_(0)), value, "would be lost");
  EXPECT_REFUSED((x.index({range(), i}).t() = 0), value, "would be lost");
  EXPECT_REFUSED(((x + 1)[{range(1, 2), i}] = 0), value, "would be lost");
  EXPECT_REFUSED(((weight + 1)[{0, i}] += 1), value, "would be lost");
  EXPECT_REFUSED(((x + 1).index({range(), i}) = 0), value, "would be lost");
  EXPECT_REFUSED(((x + 1).index({range(), 0}) = 0), value, "would be lost");
  EXPECT_REFUSED(((x + 1)[range()] = 0), value, "would be lost");
  const Tensor column = x[{range(), tensor(1, device())}];
  EXPECT_REFUSED(column.zero_(), value, "a[index] = value");
  EXPECT_HOLDS(x, 1, 1, 1, 1, 1, 1);
}

TEST_P(MixedIndices, ThatDoNotFitAreRefused) {
  const Tensor x = ones({2, 3}, device()), i = integers({0, 1}), mask = x > 0;
  EXPECT_REFUSED((x[{0, range(), i}]), index, "operator[]", "3 indices", "[2, 3]");
  EXPECT_REFUSED(x.index({range(), mask}), index, "index", "3 indices");
  EXPECT_REFUSED((x[{ellipsis, i, ellipsis}]), index, "ellipsis");
  EXPECT_REFUSED((x[{range(), i > 0}]), shape, "mask", "[2]");
  EXPECT_REFUSED(x.index_put_({range(), i > 0}, 0), shape, "index_put_", "mask");
  EXPECT_REFUSED(x.index_put_({range(), i}, x), shape, "index_put_", "[2, 2]");
  EXPECT_REFUSED((x[{range(), values({0})}]), dtype, "float32");
  EXPECT_REFUSED((x[{range(0, 1), i + 2}].to_vector<float>()), index, "3");
}

}  // namespace
}  // namespace wick::test
