// What the op table cannot see of the ops in rows/array.cpp: the sizes where another method takes over, special values,
// ties, aliasing and errors.

#include <algorithm>
#include <cmath>

#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(ArrayOps);
class HugeArrayOps : public OnRealGpu {};

using Numbers = std::vector<double>;

/// Whole numbers from 0 up to `end`, as `dtype`.
Tensor dice_rolls(const Shape& shape, int end, DType dtype) {
  const int64_t count = empty(shape).numel();
  return floor(tensor(Dice(count).several(count, 0, end))).to(dtype).view(shape).to(here());
}

Tensor gradient_of(const Tensor& result, const Tensor& input) { return grad({sum(result)}, {input})[0]; }

/// Reads the result, which is when a GPU reports what its kernels have refused.
void read(const Tensor& result) { (void)result.to_vector<double>(); }

TEST_P(ArrayOps, ViewsShareTheirInputsElements) {
  const Tensor x = zeros({2, 4}, here());
  diagonal(x, 1).fill_(1);
  unfold(x, 1, 1, 3)[1].fill_(2);
  movedim(unflatten(x, 1, {2, 2}), 0, -1)[0][0][0] = 3;
  EXPECT_HOLDS(x, 3, 1, 0, 0, 2, 0, 1, 2);
  const Tensor grid = meshgrid({x[0], x[1]})[0];
  x.fill_(4);
  EXPECT_HOLDS(grid[0], 4, 4, 4, 4);
  EXPECT_REFUSED(unfold(x, 1, 2, 1).zero_(), value, "overlap");
}

TEST_P(ArrayOps, OverlappingWindowsPassOnGradientsFromAnyPartOfThem) {
  const Tensor x = counting({40}).requires_grad_();
  EXPECT_HOLDS(gradient_of(unfold(x, 0, 2, 1).slice(0, 0, 2), x).slice(0, 0, 4), 1, 2, 1, 0);
  const Tensor y = x * 1, windows = unfold(y, 0, 3, 1);
  y.mul_(2);
  EXPECT_HOLDS(gradient_of(windows, x).slice(0, 0, 4), 2, 4, 6, 6);
}

TEST_P(ArrayOps, ViewsOfPendingValuesFuseCorrectly) {
  const Tensor x = counting({260, 256}), padded = pad(x + 1, {2, 2}).clone();
  evaluate({padded});
  EXPECT_TRUE(matches(unfold(pad(x + 1, {2, 2}), 1, 5, 2) * 2, unfold(padded, 1, 5, 2) * 2));
  EXPECT_TRUE(matches(diagonal(pad(x + 1, {2, 2})) * 2, diagonal(padded) * 2));
}

TEST_P(ArrayOps, PadRepeatsTheElementsInEachMode) {
  const Tensor x = leaf({1, 2, 3});
  EXPECT_HOLDS(pad(x, {2, 1}, PadMode::constant, 7), 7, 7, 1, 2, 3, 7);
  EXPECT_HOLDS(pad(x, {2, 1}, PadMode::reflect), 3, 2, 1, 2, 3, 2);
  EXPECT_HOLDS(pad(x, {4, 1}, PadMode::replicate), 1, 1, 1, 1, 1, 2, 3, 3);
  EXPECT_HOLDS(pad(x, {3, 1}, PadMode::circular), 1, 2, 3, 1, 2, 3, 1);
  EXPECT_HOLDS(pad(x, {-2, 2}, PadMode::reflect), 3, 2, 1);
  EXPECT_HOLDS(pad(x, {-1, 1}, PadMode::circular), 2, 3, 2);

  const Tensor square = counting({2, 2}).requires_grad_();
  EXPECT_HOLDS(pad(square, {1, 0, 0, 1}, PadMode::reflect), 1, 0, 1, 3, 2, 3, 1, 0, 1);
  EXPECT_HOLDS(gradient_of(pad(square, {1, 0, 0, 1}, PadMode::reflect), square), 2, 4, 1, 2);
  EXPECT_HOLDS(gradient_of(pad(square, {2, 0, 0, 1}, PadMode::replicate), square), 3, 1, 6, 2);
  EXPECT_HOLDS(gradient_of(pad(square, {1, 0, 0, 1}, PadMode::circular), square), 2, 4, 1, 2);

  EXPECT_REFUSED(pad(x, {3, 0}, PadMode::reflect), shape, "pad", "at most 2");
  EXPECT_REFUSED(pad(x, {0, 4}, PadMode::circular), shape, "pad", "at most 3");
  EXPECT_REFUSED(pad(x.slice(0, 0, 0), {1, 0}, PadMode::replicate), shape, "pad", "at most 0");
  EXPECT_REFUSED(pad(x, {1, 1}, PadMode::reflect, 5), value, "pad", "PadMode::constant");
}

// Several rows to a block, several tiles to a row, and columns whose totals need a scan of their own.
constexpr int64_t scan_shapes[][3] = {{9, 40, 1}, {2, 9000, 1}, {1, 9000, 2}};

TEST_P(ArrayOps, LongScansAgreeWithALoop) {
  for (const auto& [outer, length, inner] : scan_shapes) {
    for (const DType dtype : {float32, float64}) {
      const Tensor x = (dice_rolls({outer, length, inner}, 2001, float64) / 1e5 + 0.99).to(dtype);
      const Numbers terms = x.to_vector<double>();
      Numbers products = terms, logs = terms, highest(terms.size()), lowest(terms.size()), later(terms.size());
      for (int64_t i = 0; i < std::ssize(terms); ++i) {
        const int64_t position = i / inner % length, start = i - position * inner;
        later[i] = static_cast<double>(length - position);
        if (position == 0) continue;
        products[i] *= products[i - inner];
        logs[i] = std::log(std::exp(logs[i]) + std::exp(logs[i - inner]));
        const auto at = [&](double earlier) { return terms[start + static_cast<int64_t>(earlier) * inner]; };
        highest[i] = terms[i] >= at(highest[i - inner]) ? static_cast<double>(position) : highest[i - inner];
        lowest[i] = terms[i] <= at(lowest[i - inner]) ? static_cast<double>(position) : lowest[i - inner];
      }
      const Tolerance tolerance{dtype == float32 ? 1e-4 : 1e-11};
      EXPECT_TRUE(holds(cumprod(x, 1), products, tolerance));
      EXPECT_TRUE(holds(logcumsumexp(x, 1), logs, tolerance));
      EXPECT_TRUE(holds(cummax(x, 1).indices, highest));
      EXPECT_TRUE(holds(cummin(x, 1).indices, lowest));
      x.requires_grad_();
      Numbers wins(terms.size());
      for (int64_t i = 0; i < std::ssize(terms); ++i) {
        ++wins[i + (static_cast<int64_t>(highest[i]) - i / inner % length) * inner];
      }
      EXPECT_TRUE(holds(gradient_of(cummax(x, 1).values, x), wins));
      EXPECT_TRUE(holds(gradient_of(cumsum(x, 1), x), later));
    }
  }
}

TEST_P(ArrayOps, ScansHandleSpecialValues) {
  const Tensor x = values({-inf, 2, nan, 5, nan});
  EXPECT_HOLDS(cummax(x, 0).indices, 0, 1, 2, 2, 4);
  EXPECT_HOLDS(cummin(x, 0).values, -inf, -inf, nan, nan, nan);
  EXPECT_HOLDS(logcumsumexp(values({-inf, -inf, 1000, inf, inf, nan, 1}), 0), -inf, -inf, 1000, inf, inf, nan, nan);
  EXPECT_TRUE(holds(logcumsumexp(values({0, -30}), 0), {0, std::exp(-30)}, {1e-5}));
  // Stretches of these factors overflow, though no running product does.
  EXPECT_TRUE(holds(cumprod(counting({200}), 0), Numbers(200, 0)));
  const Tensor factors = cat({values({0x1p-120}), ones({15}, here()), full({16}, 0x1p15, here())});
  EXPECT_HOLDS(cumprod(cat({factors, values({0.5})}), 0)[-1], 0x1p119);

  const Tensor zeros_among = values({2, 3, 0, 5, 0, 7, 0, 2, 3, 1, 1, 1}).view({2, 6}).requires_grad_();
  EXPECT_HOLDS(gradient_of(cumprod(zeros_among, 1), zeros_among), 4, 2, 36, 0, 0, 0, 27, 0, 0, 0, 0, 0);
  const Tensor impossible = leaf({-inf, 0});
  EXPECT_HOLDS(gradient_of(logcumsumexp(impossible, 0), impossible), 0, 1);
}

TEST_P(ArrayOps, SelectionFindsEachRankOfLongRows) {
  // The second shape has so few rows that several blocks share each.
  for (const Shape& shape : {Shape{2, 700}, Shape{1, 33000}}) {
    for (const DType dtype : {uint8, int32, float16, float32, float64}) {
      if (is_emulated() && shape[1] > 1000 && dtype != float32) continue;
      const Tensor x = (dice_rolls(shape, 250, float32) - (dtype == uint8 ? 0 : 100)).to(dtype);
      const Tensor host = x.to(cpu), sorted = sort(host).values;
      for (const int64_t k : {int64_t{1}, shape[1] / 3, shape[1]}) {
        const auto [found, position] = kthvalue(x, k, 1, true);
        EXPECT_TRUE(matches(found, sorted.narrow(1, k - 1, 1))) << dtype << shape << k;
        EXPECT_TRUE(matches(position, argmax(host == found.to(cpu), 1, true))) << dtype << shape << k;
      }
    }
  }
}

TEST_P(ArrayOps, NanWinsAMedianAndRanksHighestOtherwise) {
  for (const int length : {9, 301, 33001}) {
    const Tensor x = counting({2, length});
    x[0].slice(0, -4, -2) = nan;
    EXPECT_HOLDS(median(x, 1).values, nan, 1.5 * length - 0.5);
    EXPECT_HOLDS(median(x, 1).indices, length - 4.0, length / 2.0 - 0.5);
    EXPECT_HOLDS(kthvalue(x[0], length - 2).values, length - 1.0);
    EXPECT_HOLDS(quantile(x, 0, 1), nan, 1.0 * length);
  }
  EXPECT_HOLDS(median(values({})), nan);
}

TEST_P(ArrayOps, EqualElementsShareTheGradientOfAWholeTensorsRank) {
  const Tensor x = leaf({1, 3, 1, 3, 3, 1, 1}), spoiled = leaf({nan, 9, nan});
  EXPECT_HOLDS(max(x), 3);
  EXPECT_HOLDS(gradient_of(max(x) * 3, x), 0, 1, 0, 1, 1, 0, 0);
  EXPECT_HOLDS(gradient_of(min(x) * 4, x), 1, 0, 1, 0, 0, 1, 1);
  EXPECT_HOLDS(gradient_of(median(x) * 4, x), 1, 0, 1, 0, 0, 1, 1);
  EXPECT_HOLDS(gradient_of(max(spoiled), spoiled), 0.5, 0, 0.5);
  EXPECT_HOLDS(max(values({1, 5}), values({2, 4})) - min(values({1, 5}), values({2, 3})), 1, 2);
  EXPECT_REFUSED(max(values({})), shape, "max", "[0]");
}

TEST_P(ArrayOps, QuantileTakesAListOfFractions) {
  const Tensor x = counting({2, 5}), q = leaf({0.125, 1});
  const Tensor result = quantile(x, q, 1, true);
  EXPECT_EQ(result.shape(), Shape(2, 2, 1));
  EXPECT_HOLDS(result, 0.5, 5.5, 4, 9);
  EXPECT_HOLDS(gradient_of(result, q), 8, 0);
  EXPECT_REFUSED(quantile(x, 1.5), value, "quantile", "1.5");
  EXPECT_REFUSED(read(quantile(x, values({0.5, nan}))), value, "quantile", "[0, 1]");
}

TEST_P(ArrayOps, UniqueGivesTheInverseAndTheCounts) {
  const auto [kept, inverse, counts] =
      unique(values({2, nan, 0, 2, -0.0, nan}).view({2, 3}), {.return_inverse = true, .return_counts = true});
  EXPECT_HOLDS(kept, 0, 2, nan, nan);
  EXPECT_EQ(inverse.shape(), Shape(2, 3));
  EXPECT_HOLDS(inverse, 1, 2, 0, 1, 0, 3);
  EXPECT_HOLDS(counts, 2, 2, 1, 1);
  EXPECT_EQ(unique(values({}), {.return_inverse = true, .return_counts = true}).inverse_indices.shape(), Shape(0));

  const Tensor many = dice_rolls(5000, 70, int32);
  const UniqueResult counted = unique(many - 9, {.return_counts = true});
  EXPECT_TRUE(matches(counted.values, counting(70, int32) - 9));
  EXPECT_TRUE(matches(counted.counts, bincount(many)));
  EXPECT_FALSE(counted.inverse_indices.defined());
}

TEST_P(ArrayOps, BincountCountsWithAnyNumberOfBins) {
  // Shared memory holds many copies of the first number of bins, one of the second, and none of the third.
  for (const int bins : {3, 3000, 20000}) {
    const Tensor x = dice_rolls(is_emulated() ? 9000 : 200000, bins, int64), weights = counting(x.shape()) / 8;
    Numbers counts(bins + 1), sums(bins + 1);
    double weight = 0;
    for (const int64_t bin : x.to_vector<int64_t>()) ++counts[bin], sums[bin] += weight++ / 8;
    EXPECT_TRUE(holds(bincount(x, {}, bins + 1), counts));
    EXPECT_TRUE(holds(bincount(x.to(int32), weights, bins + 1), sums, {1e-7}));
  }
  use_deterministic_algorithms(true);
  EXPECT_HOLDS(bincount(integers({2, 0, 2}), values({1, 2, 4})), 2, 0, 5);
  use_deterministic_algorithms(false);
  EXPECT_REFUSED(read(bincount(integers({1, -2}))), index, "bincount", "-2");
  EXPECT_REFUSED(bincount(integers({-3})), index, "bincount", "-3");
  EXPECT_REFUSED(bincount(values({1})), dtype, "bincount", "float32");
}

TEST_P(ArrayOps, AQuantileAtAWholeRankIsThatElement) {
  EXPECT_HOLDS(quantile(counting(11), values({0.7, 0.1}), 0, false, QuantileInterpolation::lower), 7, 1);
  EXPECT_HOLDS(quantile(counting(11), values({0.7, 0.1}), 0, false, QuantileInterpolation::higher), 7, 1);
  EXPECT_HOLDS(quantile(counting(101), 0.29, 0, false, QuantileInterpolation::lower), 29);
}

TEST_P(ArrayOps, HistcRoundsItsEdgesAsItsElementsAre) {
  const Tensor x = (counting(2001, float64) / 100 - 10).to(float32);
  Numbers counts(200);
  for (const float value : x.to_vector<float>()) ++counts[std::min(199, static_cast<int>((value + 10) * 200 / 20))];
  EXPECT_HOLDS(histc(values({0.7, 0.8, 1.1}), 2, 0.7, 1.1), 2, 1);
  EXPECT_HOLDS(histc(values({0.7, 0.9}), 10, 0, 1), 0, 0, 0, 0, 0, 0, 0, 1, 0, 1);
  EXPECT_HOLDS(histc(values({-3e38, 1e37, 3e38}), 2), 1, 2);
  EXPECT_HOLDS(histc(values({1e30, 1e30}), 3), 0, 2, 0);
  EXPECT_TRUE(holds(histc(x, 200, -10, 10), counts));
  EXPECT_TRUE(holds(histc(x, 200), counts));
  EXPECT_HOLDS(histc(values({nan, inf, -1, 0, 1, 2}), 2, 0, 1), 1, 1);
  EXPECT_HOLDS(histc(values({5, 5}), 3), 0, 2, 0);
  EXPECT_HOLDS(histc(values({-1e308, 1e307, 1e308}, float64), 2), 1, 2);
  EXPECT_REFUSED(read(histc(values({1, inf}))), value, "histc", "finite");
  EXPECT_REFUSED(histc(x, 3, 2, 1), value, "histc", "[2, 1]");
}

TEST_P(ArrayOps, SearchesPromoteTheirDtypesAndPutNanLast) {
  EXPECT_HOLDS(searchsorted(integers({1, 2, 3}), values({1.5, nan, -inf, 3})), 1, 3, 0, 2);
  EXPECT_HOLDS(bucketize(values({1.5, 2, 9}), values({1, 2, nan}), true), 1, 2, 2);
  EXPECT_TRUE(matches(searchsorted(counting(3000), counting(1500) * 2, true), counting(1500, int64) * 2 + 1));
}

TEST_P(ArrayOps, ScatterReduceTakesMeansAndHandlesTiesAndZeros) {
  const Tensor index = integers({0, 0, 2, 2});
  EXPECT_HOLDS(scatter_reduce(integers({1, 5, 0}), 0, index, integers({1, 2, -1, -3}), Reduce::mean), 1, 5, -2);
  const Tensor x = leaf({1, 5, 2}), src = leaf({0, 4, 2, 2});
  const auto gradients = [&](Reduce reduce, bool include_self) {
    return cat(grad({sum(scatter_reduce(x, 0, index, src, reduce, include_self) * 6)}, {x, src}));
  };
  EXPECT_HOLDS(scatter_reduce(x, 0, index, src, Reduce::mean, false), 2, 5, 2);
  EXPECT_HOLDS(gradients(Reduce::mean, true), 2, 6, 2, 2, 2, 2, 2);
  EXPECT_HOLDS(gradients(Reduce::amax, true), 0, 6, 2, 0, 6, 2, 2);
  EXPECT_HOLDS(gradients(Reduce::amin, false), 0, 6, 0, 6, 0, 3, 3);
  EXPECT_HOLDS(gradients(Reduce::prod, true), 0, 6, 24, 24, 0, 24, 24);
  EXPECT_HOLDS(scatter_reduce(x, 0, index, values({nan, 4, 1, nan}), Reduce::amin), nan, 5, nan);

  const Tensor shared = index.unsqueeze(1).expand({4, 2});
  EXPECT_HOLDS(scatter_reduce(zeros({3, 2}, here()), 0, shared, counting({4, 2}), Reduce::mean, false), 1, 2, 0, 0, 5,
               6);
  EXPECT_HOLDS(scatter_reduce(full({3, 2}, 9.0, here()), 0, shared, counting({4, 2}), Reduce::amax, false), 2, 3, 9, 9,
               6, 7);
  use_deterministic_algorithms(true);
  const Tensor halves = remainder(counting(100, int64), 2);
  EXPECT_HOLDS(scatter_reduce(x, 0, halves, full({100}, 2.0, here()), Reduce::prod), 0x1p50, 5 * 0x1p50, 2);
  use_deterministic_algorithms(false);
}

TEST_P(ArrayOps, MaskedScatterCountsAcrossRunsAndRefusesAShortSource) {
  const Tensor mask = dice_rolls(5000, 2, boolean), x = -counting(5000), source = counting(4000).requires_grad_();
  const Tensor result = masked_scatter(x, mask, source);
  EXPECT_TRUE(matches(result, where(mask, cumsum(mask, 0) - 1, x)));
  const Tensor taken = masked_select(x, mask);
  EXPECT_TRUE(matches(gradient_of(result * x, source), pad(taken, {0, 4000 - taken.numel()})));
  EXPECT_REFUSED(read(masked_scatter(x, mask, counting(9))), value, "masked_scatter", "the 9 of the source");
  EXPECT_REFUSED(read(masked_scatter(x, mask, values({}))), value, "masked_scatter", "the 0 of the source");
}

TEST_P(ArrayOps, RepeatInterleaveChecksItsCounts) {
  const Tensor x = values({1, 2, 3});
  EXPECT_HOLDS(repeat_interleave(x, integers({2, 0, 1})), 1, 1, 3);
  EXPECT_HOLDS(repeat_interleave(x, integers({2})), 1, 1, 2, 2, 3, 3);
  EXPECT_EQ(repeat_interleave(values({}), integers({})).shape(), Shape(0));
  EXPECT_REFUSED(repeat_interleave(x, integers({2, -1, 1})), value, "repeat_interleave", "0 or more");
  EXPECT_REFUSED(repeat_interleave(x, integers({INT64_MAX, INT64_MAX, 4})), value, "64 bits");
  EXPECT_REFUSED(read(repeat_interleave(x, integers({1, 1, 1}), 0, 4)), value, "output_size of 4");
  EXPECT_REFUSED(repeat_interleave(x, 1.5), dtype, "1.5");
}

TEST_P(ArrayOps, LargeDistancesAgreeByEitherMethod) {
  if (is_emulated()) GTEST_SKIP() << "The product begins at a size that is too slow to emulate.";
  // The points lie far from the origin, where a plain product would lose all its digits.
  const Tensor a = (dice_rolls({2, 300, 24}, 64, float32) / 8 + 1000).requires_grad_();
  const Tensor b = (dice_rolls({400, 24}, 64, float32) / 8 + 1000).requires_grad_();
  const auto with_gradients = [&](const Tensor& distances) {
    const std::vector<Tensor> slopes = grad({sum(distances)}, {a, b});
    return cat({distances.flatten(), slopes[0].flatten(), slopes[1].flatten()});
  };
  const Tensor expected = with_gradients(vector_norm(a.unsqueeze(2) - b, 2, -1));
  for (const bool allow_mm : {true, false}) {
    EXPECT_TRUE(matches(with_gradients(cdist(a, b, 2, allow_mm)), expected, {1e-4, 1e-3}));
  }
  EXPECT_HOLDS(amax(abs(gradient_of(diagonal(cdist(b, b, 2, false)), b))), 0);
}

TEST_P(ArrayOps, EinsumTakesManyOperandsInACheapOrder) {
  const Tensor a = counting({2, 3}), b = counting({3, 3}), c = counting({3, 2});
  EXPECT_TRUE(matches(einsum("ij,kl,jk", {a, c, b}), mm(mm(a, b), c)));
  EXPECT_TRUE(matches(einsum("ij,ij,ij,j,->i", {a, a, a, b[1], b[0][2]}), sum(a * a * a * b[1] * 2, 1)));
  EXPECT_TRUE(matches(einsum("ab,cd,ef,bc,de,fg,gg->ag", {a, c, c.t(), b, eye(2, here()), c, mm(a, c)}),
                      mm(mm(mm(mm(a, b), c), c.t()), c) * diagonal(mm(a, c)), {1e-6}));
  // From left to right, the first product would take four terabytes.
  if (is_emulated()) return;
  const Tensor list = ones({1 << 20}, here());
  EXPECT_HOLDS(einsum("i,j,j->i", {list, list, list})[0], 1 << 20);
  EXPECT_HOLDS(einsum("i,j,k,i,j,k", {list, list, list, list, list, list}), 0x1p60);
}

TEST_P(ArrayOps, ALongDotTakesItsLastElementsToo) {
  if (is_emulated()) GTEST_SKIP() << "It begins at a size that is too slow to emulate.";
  const Tensor list = full({(1 << 20) + 3}, 2.0, here());
  EXPECT_HOLDS(dot(list, list), 4.0 * ((1 << 20) + 3));
}

TEST(ArrayErrors, NameTheOpAndTheValues) {
  const Tensor x = ones({2, 3}), index = zeros({1}, int64);
  EXPECT_REFUSED(diagonal(x, 0, 1, -1), dim, "diagonal", "same dimension");
  EXPECT_REFUSED(diag_embed(x, INT64_MIN), shape, "diag_embed", "64 bits");
  EXPECT_REFUSED(diag(x.unsqueeze(0)), shape, "diag", "[1, 2, 3]");
  EXPECT_REFUSED(movedim(x, {0, 1}, 0), dim, "movedim", "[0, 1]");
  EXPECT_REFUSED(unflatten(x, 1, {2, -1}), shape, "unflatten", "[2, -1]");
  EXPECT_REFUSED(unfold(x, 1, 4, 1), shape, "unfold", "0 to 3");
  EXPECT_REFUSED(meshgrid({x[0], x}), shape, "meshgrid", "tensor 1");
  EXPECT_REFUSED(take_along_dim(x, index, 0), shape, "take_along_dim", "rank");
  EXPECT_REFUSED(take_along_dim(x, index - 7), index, "take_along_dim", "-7");
  EXPECT_REFUSED(index_copy(x, 0, index, x), shape, "index_copy", "[1, 3]");
  EXPECT_REFUSED(index_fill(x, 0, index + 2, 1), index, "index_fill", "2");
  EXPECT_REFUSED(index_fill(x, 0, index.view({1, 1}), 1), shape, "index_fill", "list");
  EXPECT_REFUSED(kthvalue(x, 4), value, "kthvalue", "1 to 3");
  EXPECT_REFUSED(median(x.slice(1, 0, 0), 1), shape, "median", "[2, 0]");
  EXPECT_REFUSED(searchsorted(x, x.t()), shape, "searchsorted", "[3, 2]");
  EXPECT_REFUSED(bucketize(x, x), shape, "bucketize", "[2, 3]");
  EXPECT_REFUSED(trace(x[0]), shape, "trace", "[3]");
  EXPECT_REFUSED(dot(x[0], x.t()[0]), shape, "dot", "[3]", "[2]");
  EXPECT_REFUSED(outer(x[0], x), shape, "outer", "[2, 3]");
  EXPECT_REFUSED(cross(x, x, 0), shape, "cross", "size 3");
  EXPECT_REFUSED(cdist(x, x, -1), value, "cdist", "-1");
}

TEST_F(HugeArrayOps, CountsStayExactInOneCrowdedBin) {
  constexpr int64_t count = (int64_t{1} << 31) + 5;
  const Tensor x = zeros({count}, {.dtype = uint8, .device = cuda});
  x[-2] = 1;
  EXPECT_EQ(bincount(x).to_vector<int64_t>(), (std::vector<int64_t>{count - 1, 1}));
  EXPECT_EQ(kthvalue(x, count).indices.item<int64_t>(), count - 2);
  EXPECT_HOLDS(histc(ones({(1 << 25) + 4}, cuda), 1), (1 << 25) + 4);
}

}  // namespace
}  // namespace wick::test
