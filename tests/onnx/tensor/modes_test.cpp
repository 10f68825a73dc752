// The operators on tensors are wick's ops: they have gradients, follow autocast and do not wait for the GPU.

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxTensorModes);

/// A node whose inputs are named "x", which is [2, 3, 3], or after the constants and inputs of `model_of`.
struct Use {
  std::string op;
  Strings inputs;
  std::vector<OnnxAttribute> attributes = {};
};

std::vector<Use> uses() {
  return {
      {"Div", {"half", "x"}},
      {"Mod", {"x", "half"}},
      {"Pow", {"x", "half"}},
      {"Mean", {"x", "x", "half"}},
      {"Clip", {"x", "half"}},
      {"PRelu", {"x", "half"}},
      {"Celu", {"x"}},
      {"Softsign", {"x"}},
      {"SwiGLU", {"x", "x"}},
      {"LogSoftmax", {"x"}},
      {"Slice", {"x", "last", "before all", "last", "last"}},
      {"Pad", {"x", "pads", "", "last"}, {{"mode", "reflect"}}},
      {"Pad", {"x", "pads", "mean", "last"}},
      {"Concat", {"x", "x"}, {{"axis", 1}}},
      {"Trilu", {"x", "last"}},
      {"ReverseSequence", {"x", "lengths"}, {{"batch_axis", 0}, {"time_axis", 1}}},
      {"Gather", {"x", "tuples"}, {{"axis", 2}}},
      {"GatherND", {"x", "tuples"}},
      {"ScatterND", {"x", "tuples", "rows"}},
      {"ScatterND", {"x", "tuples", "rows"}, {{"reduction", "mul"}}},
      {"TopK", {"x", "two"}},
      {"ReduceL2", {"x", "last"}},
      {"ReduceProd", {"x", "last"}},
      {"ReduceLogSumExp", {"x"}},
      {"CumSum", {"x", "last"}, {{"exclusive", 1}, {"reverse", 1}}},
      {"MatMul", {"x", "x"}},
      {"Gemm", {"rows", "rows", "mean"}, {{"transA", 1}, {"alpha", 2.0}}},
      {"Einsum", {"x", "rows"}, {{"equation", "bij,bj->i"}}},
      {"GroupedMatMul", {"rows", "x", "choices"}},
      {"Det", {"x"}},
  };
}

onnx::Model model_of(const Use& use, DType dtype) {
  OnnxGraph graph;
  graph.input("x").input("tuples").input("lengths").input("choices").output("y");
  graph.constant("half", tensor(0.5, dtype)).constant("last", tensor<int64_t>({-1}));
  graph.constant("two", tensor<int64_t>({2})).constant("before all", tensor<int64_t>({INT64_MIN}));
  graph.constant("pads", tensor<int64_t>({4, 1}));
  graph.node("ReduceMean", {"x"}, {"mean"}, {{"keepdims", 0}});
  graph.node("ReduceSum", {"x", "last"}, {"rows"}, {{"keepdims", 0}});
  return graph.node(use.op, use.inputs, {"y"}, use.attributes).load(here(), 29);
}

std::map<std::string, Tensor> inputs_with(const Tensor& x) {
  return {{"x", x},
          {"tuples", integers({0, -1, 1, 1}).view({2, 2})},
          {"lengths", integers({2, 3})},
          {"choices", integers({1, 0, 1, 1}).view({2, 2})}};
}

Tensor sample(uint64_t seed, DType dtype) { return values(Dice(seed).several(18, 0.1, 1), dtype).view({2, 3, 3}); }

TEST_P(OnnxTensorModes, GradientsAgreeWithDifferences) {
  const Tensor direction = sample(2, float64);
  for (const Use& use : uses()) {
    const onnx::Model model = model_of(use, float64);
    const auto loss = [&](const Tensor& x) {
      const Tensor y = model(inputs_with(x)).at("y");
      return sum(y * cos(counting(y.shape(), float64)));
    };
    const Tensor x = sample(1, float64).detach().requires_grad_();
    loss(x).backward();
    const auto change = (loss(x + direction * 1e-6) - loss(x - direction * 1e-6)).item<double>();
    EXPECT_NEAR(sum(x.grad() * direction).item<double>(), change / 2e-6, 1e-5) << use.op;
  }
}

TEST_P(OnnxTensorModes, NoneWaitsAndAllTakeAutocast) {
  const auto inputs = inputs_with(sample(1, float32));
  for (const Use& use : uses()) {
    const onnx::Model model = model_of(use, float32);
    const auto without_waiting = [&](std::optional<DType> dtype) {
      const Autocast autocast(dtype);
      model(inputs).at("y").wait();  // The first call loads the kernels.
      const NoHostWait no_wait;
      return model(inputs).at("y");
    };
    const Tensor plain = without_waiting(std::nullopt), mixed = without_waiting(float16);
    EXPECT_TRUE(matches(mixed.to(float32), plain, {1e-2, 1e-2})) << use.op;
  }
}

TEST_P(OnnxTensorModes, LowestFloatStaysFiniteInAFloat16Model) {
  constexpr float lowest = std::numeric_limits<float>::lowest();
  OnnxGraph graph;
  graph.input("x").constant("lowest", tensor(lowest)).constant("pads", tensor<int64_t>({1, 0}));
  graph.node("Shape", {"x"}, {"shape"}).node("ConstantOfShape", {"shape"}, {"filled"}, {{"value", tensor({lowest})}});
  graph.node("Mul", {"x", "lowest"}, {"scaled"}).node("Pad", {"x", "pads", "lowest"}, {"padded"});
  onnx::Model model = graph.output("filled").output("scaled").output("padded").load(here());
  model.to(float16);
  const auto outputs = model({{"x", values({0, 1}, float16)}});
  EXPECT_HOLDS(outputs.at("filled"), -65504, -65504);
  EXPECT_HOLDS(outputs.at("scaled"), 0, -65504);
  EXPECT_HOLDS(outputs.at("padded"), -65504, 0, 1);
}

TEST_P(OnnxTensorModes, TinyDivisorStaysAboveZeroInAFloat16Model) {
  OnnxGraph graph;
  graph.input("x").constant("least", tensor(1e-12f)).output("y");
  graph.node("Clip", {"x", "least"}, {"divisor"}).node("Div", {"x", "divisor"}, {"y"});
  onnx::Model model = graph.load(here());
  model.to(float16);
  EXPECT_HOLDS(model({{"x", values({0, 3}, float16)}}).at("y"), 0, 1);
}

}  // namespace
}  // namespace wick::test
