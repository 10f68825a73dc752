// What the operators on tensors compute, where other runtimes have gone wrong or the onnx package has no case.

#include <cmath>

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxTensorValues);

Tensor result_of(const std::string& op, const std::vector<Tensor>& inputs,
                 const std::vector<OnnxAttribute>& attributes = {}, int opset = 21) {
  return run_node(op, inputs, attributes, {.opset = opset})[0];
}

Tensor one_integer(int64_t value) { return tensor(value, here()); }

/// The result of `op(x, constant)`, or of `op(constant, x)`.
Tensor beside_constant(const std::string& op, const Tensor& x, const Tensor& constant, bool is_constant_first = false) {
  OnnxGraph graph;
  graph.input("x").constant("c", constant).output("y");
  graph.node(op, is_constant_first ? Strings{"c", "x"} : Strings{"x", "c"}, {"y"});
  return graph.load(here())({{"x", x}}).at("y");
}

TEST_P(OnnxTensorValues, SoftmaxTakesAllLaterAxesBeforeOpset13) {
  const Tensor x = zeros({1, 2, 3}, here());
  EXPECT_TRUE(matches(result_of("Softmax", {x}, {{"axis", 1}}, 11), full({1, 2, 3}, 1.0 / 6), {1e-6}));
  EXPECT_TRUE(matches(result_of("Softmax", {x}, {{"axis", 1}}, 13), full({1, 2, 3}, 0.5), {1e-6}));
  EXPECT_TRUE(matches(result_of("Softmax", {x}, {}, 11), full({1, 2, 3}, 1.0 / 6), {1e-6}));
  EXPECT_TRUE(matches(result_of("Softmax", {x}, {}, 13), full({1, 2, 3}, 1.0 / 3), {1e-6}));
  EXPECT_HOLDS(result_of("Hardmax", {x}, {}, 11), 1, 0, 0, 0, 0, 0);
  EXPECT_HOLDS(result_of("Hardmax", {x}, {}, 13), 1, 0, 0, 1, 0, 0);
}

TEST_P(OnnxTensorValues, SmallResultsKeepTheirDigits) {
  EXPECT_TRUE(holds(result_of("LogSoftmax", {values({0, -20, -inf})}), {-std::exp(-20), -20, -inf}, {1e-5}));
  EXPECT_TRUE(holds(result_of("Gelu", {values({-5})}, {{"approximate", "tanh"}}), {-2.2917962e-7}, {1e-5}));
}

TEST_P(OnnxTensorValues, LogSoftmaxThatIsWrittenOutKeepsItsDigits) {
  const auto written_out = [](int keepdims) {
    OnnxGraph graph;
    graph.input("x").constant("axes", tensor<int64_t>({1})).output("y").node("Exp", {"x"}, {"terms"});
    graph.node("ReduceSum", {"terms", "axes"}, {"total"}, {{"keepdims", keepdims}}).node("Log", {"total"}, {"log"});
    return graph.node("Sub", {"x", "log"}, {"y"}).load(here())({{"x", values({0, -20, 1, -200}).view({2, 2})}}).at("y");
  };
  EXPECT_TRUE(holds(written_out(1), {-std::exp(-20), -20, 0, -201}, {1e-5, 1e-30}));
  // Here the sums broadcast along the other axis, so it is no softmax.
  EXPECT_TRUE(holds(written_out(0), {0, -21, 1, -201}, {1e-5, 1e-6}));
}

TEST_P(OnnxTensorValues, ReshapeCopiesSizesUnlessZeroIsAllowed) {
  EXPECT_EQ(result_of("Reshape", {counting({2, 3, 4}), integers({0, -1})}).shape(), Shape(2, 12));
  EXPECT_EQ(result_of("Reshape", {counting({0, 3, 4}), integers({0, -1})}).shape(), Shape(0, 12));
  EXPECT_EQ(result_of("Reshape", {counting({3, 0}), integers({0, 5})}, {{"allowzero", 1}}).shape(), Shape(0, 5));
  EXPECT_REFUSED(result_of("Reshape", {counting({2, 3, 4}), integers({0, -1})}, {{"allowzero", 1}}), shape, "Reshape");
  EXPECT_REFUSED(result_of("Reshape", {counting({2}), integers({2, 0})}), shape, "Reshape", "axis 1");
}

TEST_P(OnnxTensorValues, SliceTakesAnyBoundsAndSteps) {
  const auto slice = [](int64_t start, int64_t end, int64_t step) {
    return result_of("Slice", {counting({5}), integers({start}), integers({end}), {}, integers({step})});
  };
  EXPECT_HOLDS(slice(-1, INT64_MIN, -1), 4, 3, 2, 1, 0);
  EXPECT_HOLDS(slice(INT64_MAX, 0, -3), 4, 1);
  EXPECT_HOLDS(slice(3, INT64_MIN, INT64_MIN), 3);
  EXPECT_HOLDS(slice(INT64_MIN, INT64_MAX, INT64_MAX), 0);
  EXPECT_EQ(slice(1, 3, -1).numel(), 0);
  EXPECT_EQ(slice(3, 1, 1).numel(), 0);
  EXPECT_REFUSED(slice(0, 1, 0), value, "Slice", "step");
}

TEST_P(OnnxTensorValues, IntegersDivideTowardZero) {
  EXPECT_TRUE(matches(result_of("Div", {integers({-7, 7}), integers({2, -2})}), integers({-3, -3})));
  EXPECT_TRUE(matches(beside_constant("Div", integers({-7, 7}), tensor<int64_t>(2)), integers({-3, 3})));
  EXPECT_TRUE(matches(beside_constant("Div", integers({-2, 2}), tensor<int64_t>(7), true), integers({-3, 3})));
  EXPECT_EQ(result_of("Div", {integers({INT64_MAX}), integers({3})}).item<int64_t>(), INT64_MAX / 3);
  EXPECT_TRUE(matches(result_of("ReduceMean", {integers({-3, -4})}), integers({-3})));
  EXPECT_HOLDS(result_of("Mod", {integers({-7, 7}), integers({2, -2})}), 1, -1);
  EXPECT_HOLDS(result_of("Mod", {integers({-7, 7}), integers({2, -2})}, {{"fmod", 1}}), -1, 1);
}

TEST_P(OnnxTensorValues, WholePowersOfIntegersAreExact) {
  const Tensor bases = arange(-200, 200, here()), squares = bases * bases;
  EXPECT_TRUE(matches(result_of("Pow", {bases, values({1})}), bases));
  EXPECT_TRUE(matches(result_of("Pow", {bases, values({3})}), squares * bases));
  EXPECT_TRUE(matches(result_of("Pow", {squares, values({0.5})}), abs(bases)));
  EXPECT_HOLDS(result_of("Pow", {integers({8, 2}), values({0.5, -1})}), 2, 0);
}

TEST_P(OnnxTensorValues, ConstantOfOneElementStillBroadcasts) {
  const Tensor two = full({1, 1}, 2.0);
  for (const char* op : {"Add", "Mul", "Pow"}) {
    EXPECT_TRUE(matches(beside_constant(op, values({2}), two), full({1, 1}, 4.0))) << op;
  }
  EXPECT_HOLDS(beside_constant("Sub", values({5}), tensor(2.f), true), -3);
  EXPECT_EQ(beside_constant("Gather", counting({2, 3}), tensor<int64_t>({-1})).shape(), Shape(1, 3));
  EXPECT_EQ(beside_constant("Gather", counting({2, 3}), tensor<int64_t>(-1)).shape(), Shape(3));
}

TEST_P(OnnxTensorValues, ResultsKeepTheDtypeOfTheInput) {
  const Tensor x = values({3, 4}, int32);
  EXPECT_TRUE(matches(result_of("ReduceSum", {x}), values({7}, int32)));
  EXPECT_TRUE(matches(result_of("ReduceL2", {x}), values({5}, int32)));
  EXPECT_TRUE(matches(result_of("CumSum", {x, one_integer(0)}), values({3, 7}, int32)));
  EXPECT_TRUE(matches(result_of("Einsum", {x}, {{"equation", "i -> "}}), tensor(7)));
  EXPECT_TRUE(matches(result_of("Pow", {x, values({2, 0.5})}), values({9, 2}, int32)));
  EXPECT_TRUE(matches(result_of("Pow", {values({-1}, float16), integers({2049})}), values({-1}, float16)));
  EXPECT_TRUE(
      matches(result_of("Mean", {values({60000}, float16), values({60000}, float16)}), values({60000}, float16)));
}

TEST_P(OnnxTensorValues, ReductionsOfNothing) {
  EXPECT_HOLDS(result_of("ReduceMax", {counting({0})}), -inf);
  EXPECT_HOLDS(result_of("ReduceMax", {counting({0}, int32)}), INT32_MIN);
  EXPECT_HOLDS(result_of("ReduceMin", {counting({0}, int8)}), 127);
  EXPECT_HOLDS(result_of("ReduceMin", {zeros(0, here()) > 0}), 1);
  EXPECT_HOLDS(result_of("ReduceL1", {values({-1, 2})}, {{"noop_with_empty_axes", 1}}), 1, 2);
  EXPECT_HOLDS(result_of("ReduceL1", {values({-1, 2}), integers({})}), 3);
}

TEST_P(OnnxTensorValues, NegativeIndicesCountFromTheEnd) {
  const Tensor x = counting({2, 3}), corner = integers({-1, -3}).view({1, 2});
  EXPECT_HOLDS(result_of("Gather", {x, integers({-1, 0, -3})}, {{"axis", -1}}), 2, 0, 0, 5, 3, 3);
  EXPECT_HOLDS(result_of("GatherElements", {x, corner}, {{"axis", 1}}), 2, 0);
  EXPECT_HOLDS(result_of("GatherND", {x, corner}), 3);
  EXPECT_HOLDS(result_of("ScatterND", {x, corner, values({9})}), 0, 1, 2, 9, 4, 5);
  EXPECT_HOLDS(result_of("ScatterElements", {x, corner, values({8, 9}).view({1, 2})}, {{"axis", 1}}), 9, 1, 8, 3, 4, 5);
  EXPECT_HOLDS(x, 0, 1, 2, 3, 4, 5);
}

TEST_P(OnnxTensorValues, IndexOutOfItsOwnAxisIsAnError) {
  // Its flat position, 3, would lie inside the tensor.
  const Tensor x = counting({2, 3}), beyond = integers({0, 3}).view({1, 2});
  EXPECT_REFUSED(result_of("ScatterND", {x, beyond, values({9})}).to_vector<float>(), index, "3");
  EXPECT_REFUSED(result_of("GatherND", {x, beyond}).to_vector<float>(), index, "3");
  EXPECT_REFUSED(result_of("Gather", {x, integers({-3})}).to_vector<float>(), index, "-3");
  EXPECT_REFUSED(result_of("ScatterND", {x, integers({-3}), counting({3})}).to_vector<float>(), index, "-3");
  EXPECT_REFUSED(result_of("ReverseSequence", {x, integers({1, 2, 7})}).to_vector<float>(), index, "7");
}

TEST_P(OnnxTensorValues, PadMayGoRoundMoreThanOnce) {
  const auto padded = [](const char* mode, int64_t before, int64_t after) {
    return result_of("Pad", {values({1, 2, 3}), integers({before, after})}, {{"mode", mode}});
  };
  EXPECT_HOLDS(padded("reflect", 5, 0), 2, 1, 2, 3, 2, 1, 2, 3);
  EXPECT_HOLDS(padded("wrap", 1, 4), 3, 1, 2, 3, 1, 2, 3, 1);
  EXPECT_HOLDS(padded("wrap", -1, 1), 2, 3, 2);
  EXPECT_HOLDS(padded("edge", 4, -1), 1, 1, 1, 1, 1, 2);
  EXPECT_HOLDS(result_of("Pad", {values({1, 2}), integers({1, -1}), tensor(7.f, here())}), 7, 1);
  EXPECT_HOLDS(result_of("Pad", {values({1, 2}), integers({-3, 3}), tensor(7.f, here())}), 7, 7);
  EXPECT_REFUSED(result_of("Pad", {values({1, 2}), integers({-3, 0})}), shape, "Pad", "[2]");
}

TEST_P(OnnxTensorValues, OldOpsetsTakeAttributes) {
  const Tensor x = counting({1, 4});
  EXPECT_HOLDS(result_of("Slice", {x}, {{"starts", Ints{1}}, {"ends", Ints{-1}}, {"axes", Ints{1}}}, 9), 1, 2);
  EXPECT_HOLDS(result_of("Clip", {x}, {{"max", 2.0}}, 10), 0, 1, 2, 2);
  EXPECT_EQ(result_of("Unsqueeze", {x}, {{"axes", Ints{-1, 0}}}, 11).shape(), Shape(1, 1, 4, 1));
  EXPECT_HOLDS(result_of("ReduceSum", {x}, {{"axes", Ints{0}}}, 12), 0, 1, 2, 3);
  EXPECT_HOLDS(result_of("ReduceMax", {x}, {{"axes", Ints{0}}}, 17), 0, 1, 2, 3);
  EXPECT_REFUSED(result_of("ReduceSum", {x}, {{"axes", Ints{0}}}, 13), value, "ReduceSum", "axes");
  EXPECT_REFUSED(result_of("ReduceMax", {x, integers({0})}, {}, 17), value, "ReduceMax", "axes");
}

TEST_P(OnnxTensorValues, DetSwapsRowsAndTakesSingularMatrices) {
  const Tensor matrices = values({0, 2, 3, 0, 0, 1, 0, 5, 1, 2, 2, 4}).view({3, 2, 2});
  EXPECT_HOLDS(result_of("Det", {matrices}), -6, 0, 0);
}

TEST_P(OnnxTensorValues, GroupedMatMulTakesAnySpreadOfChoices) {
  const Tensor x = counting({7, 3}), weights = counting({4, 3, 2});
  Dice dice(1);
  for (int round = 0; round < 12; ++round) {
    const int64_t per_row = 1 + round % 3;
    const Tensor choices = values(dice.several(7 * per_row, round % 4, 4), int64).view({7, per_row});
    const Tensor expected = matmul(x.view({7, 1, 1, 3}), weights[choices]).squeeze(2);
    EXPECT_TRUE(matches(result_of("GroupedMatMul", {x, weights, choices}, {}, 29), expected));
  }
  const Tensor beyond = full({7, 1}, 4, here());
  EXPECT_REFUSED(result_of("GroupedMatMul", {x, weights, beyond}, {}, 29).to_vector<float>(), index, "4");
}

TEST_P(OnnxTensorValues, SequencesTakeNegativePositions) {
  OnnxGraph graph;
  graph.input("x").input("at").constant("last", tensor<int64_t>(-1)).output("y");
  graph.node("SplitToSequence", {"x"}, {"parts"}).node("SequenceAt", {"parts", "at"}, {"part"});
  graph.node("SequenceErase", {"parts", "at"}, {"fewer"}).node("SequenceInsert", {"fewer", "part", "last"}, {"moved"});
  graph.node("ConcatFromSequence", {"moved"}, {"y"}, {{"axis", 0}});
  const onnx::Model model = graph.load(here());
  EXPECT_HOLDS(model({{"x", counting({4})}, {"at", one_integer(-4)}}).at("y"), 1, 2, 0, 3);
  EXPECT_REFUSED(model({{"x", counting({4})}, {"at", one_integer(4)}}), index, "SequenceAt", "4 tensors");
}

TEST_P(OnnxTensorValues, RandomOperatorsHaveTheirDistributions) {
  manual_seed(0);
  const Tensor like = full({2000}, 0.25, here());
  const Tensor normal = result_of("RandomNormalLike", {like}, {{"mean", 3.0}, {"scale", 2.0}});
  EXPECT_NEAR(mean(normal).item<double>(), 3, 0.2);
  EXPECT_NEAR(stddev(normal).item<double>(), 2, 0.2);
  const Tensor uniform = result_of("RandomUniformLike", {like}, {{"low", -2.0}, {"high", 6.0}});
  EXPECT_NEAR(amin(uniform).item<double>(), -1.95, 0.05);
  EXPECT_NEAR(amax(uniform).item<double>(), 5.95, 0.05);
  EXPECT_NEAR(mean(result_of("Bernoulli", {like})).item<double>(), 0.25, 0.04);
  const Tensor classes = result_of("Multinomial", {log(values({1, 3})).view({1, 2})}, {{"sample_size", 2000}});
  EXPECT_EQ(classes.dtype(), int32);
  EXPECT_NEAR(sum(classes).item<double>(), 1500, 80);
}

TEST_P(OnnxTensorValues, SeedRepeatsTheSeriesAndNotEachCall) {
  OnnxGraph graph;
  graph.node("RandomNormal", {}, {"y"}, {{"shape", Ints{8}}, {"seed", 5.0}}).output("y");
  const onnx::Model model = graph.load(here()), again = graph.load(here());
  const Tensor first = model({}).at("y");
  EXPECT_FALSE(equal(model({}).at("y"), first));
  EXPECT_TRUE(equal(again({}).at("y"), first));
}

TEST_P(OnnxTensorValues, DropoutDropsOnlyInTraining) {
  manual_seed(0);
  OnnxGraph graph;
  graph.input("x").constant("ratio", tensor(0.75f)).constant("trains", tensor(true));
  graph.node("Dropout", {"x", "ratio", "trains"}, {"y", "mask"}).output("y").output("mask");
  onnx::Model model = graph.load(here());
  const Tensor x = ones({1000}, here());
  const auto dropped = model({{"x", x}});
  EXPECT_TRUE(matches(dropped.at("y"), dropped.at("mask") * 4.0));
  EXPECT_NEAR(sum(dropped.at("mask")).item<double>(), 250, 60);
  model.eval();
  EXPECT_TRUE(matches(model({{"x", x}}).at("y"), x));
}

TEST_P(OnnxTensorValues, BadInputsAreNamed) {
  const Tensor x = counting({2, 3});
  EXPECT_REFUSED(result_of("Add", {x, integers({1})}), dtype, "Add", "float32", "int64");
  EXPECT_REFUSED(result_of("Squeeze", {x, integers({0})}), shape, "Squeeze", "[2, 3]");
  EXPECT_REFUSED(result_of("Unsqueeze", {x, integers({0, -4})}), dim, "Unsqueeze", "twice");
  EXPECT_REFUSED(result_of("Softmax", {x}, {{"axis", 2}}), dim, "Softmax", "axis 2");
  EXPECT_REFUSED(result_of("Expand", {x, integers({-1, 3})}), shape, "Expand", "negative");
  EXPECT_REFUSED(result_of("Gather", {x, x > 0}), dtype, "Gather", "boolean");
  EXPECT_REFUSED(result_of("Range", {one_integer(0), one_integer(1), one_integer(0)}), value, "Range", "step");
}

}  // namespace
}  // namespace wick::test
