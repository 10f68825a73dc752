// Each rewrite against the same graph as the file has it: its results, its gradients, and the nodes that are left.

#include "src/onnx/rewrites.h"

#include <cmath>
#include <numbers>

#include "src/onnx/normalize.h"
#include "src/onnx/parser.h"
#include "src/onnx/program.h"
#include "src/onnx/weights.h"
#include "tests/onnx/builder.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

namespace wick::test {
namespace {

using Tensors = std::vector<Tensor>;
using Attributes = std::vector<OnnxAttribute>;

/// Builds a graph from nested calls, each of which returns the name of its value.
struct Formula {
  OnnxGraph graph;
  Tensors inputs;
  int opset = 17;
  int count = 0;

  std::string name() { return "v" + std::to_string(count++); }
  std::string input(const Tensor& value) {
    inputs.push_back(value);
    const std::string result = name();
    graph.input(result);
    return result;
  }
  std::string weight(const Tensor& value) {
    const std::string result = name();
    graph.initializer(result, value);
    return result;
  }
  std::string constant(const Tensor& value) {
    const std::string result = name();
    graph.constant(result, value);
    return result;
  }
  std::string number(double value) { return constant(full({}, value, float32)); }
  std::string sizes(const Ints& values) { return constant(tensor(values)); }
  std::string operator()(const std::string& op, const Strings& operands, const Attributes& attributes = {}) {
    const std::string result = name();
    graph.node(op, operands, {result}, attributes);
    return result;
  }
};

onnx::Graph graph_of(const Formula& formula, bool is_rewritten) {
  const OnnxFile file(formula.graph.model_message(formula.opset));
  onnx::Graph graph = onnx::normalize(onnx::parse(std::make_shared<io::InputFile>("test", file.path())));
  if (is_rewritten) onnx::rewrite(graph);
  return graph;
}

/// The outputs. With `trains`, the gradients of the inputs and the weights follow.
Tensors results_of(const Formula& formula, bool is_rewritten, Device device, bool trains) {
  const onnx::Graph graph = graph_of(formula, is_rewritten);
  onnx::Program program;
  const Tensors weights = onnx::read_weights(onnx::compile(graph, program), device);
  std::vector<onnx::Value> values;
  Tensors leaves = weights, results;
  for (const Tensor& input : formula.inputs) {
    values.push_back({.tensor = input.to(device).clone()});
    if (input.is_floating_point()) leaves.push_back(values.back().tensor);
  }
  for (const Tensor& leaf : leaves) leaf.requires_grad_(trains);
  const onnx::Conditions conditions{.device = device};
  for (const onnx::Value& output : onnx::Frame(program, weights, conditions).run(program.main, values)) {
    results.push_back(output.tensor);
  }
  if (!trains) return results;
  sum(sin(results[0])).backward();
  for (const Tensor& leaf : leaves) {
    if (leaf.grad().defined()) results.push_back(leaf.grad());
  }
  return results;
}

/// Expects the rewritten graph to have those operators, and to give what the file's graph does.
void check(Formula formula, const Strings& outputs, const std::string& operators, bool trains = true) {
  for (const std::string& output : outputs) formula.graph.output(output);
  std::string found;
  for (const onnx::Node& node : graph_of(formula, true).nodes) found += (found.empty() ? "" : " ") + node.op;
  EXPECT_EQ(found, operators);
  const Tensors actual = results_of(formula, true, OnEachDevice::GetParam(), trains),
                expected = results_of(formula, false, cpu, trains);
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i)
    EXPECT_TRUE(matches(actual[i], expected[i], {1e-4, 1e-4})) << "result " << i;
}

WICK_SUITE_ON_EACH_DEVICE(Rewrites);

TEST_P(Rewrites, JoinAProductAndItsBias) {
  for (const int64_t biases : {5, 1}) {
    Formula f;
    const std::string product = f("MatMul", {f.input(randn({2, 3, 4})), f.weight(randn({4, 5}))});
    const std::string sum = f("Add", {f.weight(randn(biases)), product});
    check(f, {sum}, "Linear");
    check(f, {sum, product}, "Linear Add");
  }
}

TEST_P(Rewrites, FindEachSpellingOfGelu) {
  Formula f;
  const std::string x = f.input(randn({3, 4})), half = f.number(0.5), one = f.number(1);
  const auto gate = [&](const char* curve, const std::string& argument) {
    return f("Add", {f(curve, {argument}), one});
  };
  const std::string exact = gate("Erf", f("Div", {x, f.number(std::numbers::sqrt2)}));
  const std::string cubic = f("Mul", {f.number(0.044715), f("Pow", {x, f.number(3)})});
  const std::string by_tanh = gate("Tanh", f("Mul", {f("Add", {x, cubic}), f.number(0.7978845608)}));
  const std::string other = gate("Erf", f("Div", {x, f.number(1.41)}));
  const Strings found = {f("Mul", {f("Mul", {x, exact}), half}), f("Mul", {f("Mul", {half, x}), by_tanh}),
                         f("Mul", {x, f("Mul", {half, gate("Erf", f("Mul", {x, f.number(std::sqrt(0.5))}))})})};
  for (const std::string& result : found) check(f, {result}, "Gelu");
  const std::string unknown = f("Mul", {f("Mul", {x, other}), half});
  check(f, {unknown}, "Div Erf Add Mul Mul");
}

TEST_P(Rewrites, FindNormsOfRows) {
  for (const int64_t width : {6, 1}) {
    Formula f;
    const auto mean = [&](const std::string& of, int64_t axis) {
      return f("ReduceMean", {of}, {{"axes", Ints{axis}}});
    };
    const auto root = [&](const std::string& of, int64_t axis) {
      return f("Sqrt", {f("Add", {mean(f("Pow", {of, f.number(2)}), axis), f.number(0.01)})});
    };
    const std::string x = f.input(randn({2, 3, 6})), centred = f("Sub", {x, mean(x, -1)});
    const std::string gain = f.weight(randn(width)), shift = f.weight(randn(width));
    const std::string layer = f("Add", {f("Mul", {f("Div", {centred, root(centred, -1)}), gain}), shift});
    const std::string rms = f("Mul", {gain, f("Mul", {x, f("Reciprocal", {root(x, -1)})})});
    const std::string of_columns = f("Div", {x, root(x, 1)});
    check(f, {layer}, "RowNorm");
    check(f, {layer, centred}, "ReduceMean Sub RowNorm");
    check(f, {rms}, "RowNorm");
    check(f, {of_columns}, "Pow ReduceMean Add Sqrt Div");
  }
}

/// Two heads of nine queries and four keys. With fewer queries, a GPU would use its kernel for decoding.
struct Attending : Formula {
  std::string query = input(randn({2, 2, 9, 8})), key = input(randn({2, 2, 8, 4})), value = input(randn({2, 2, 4, 8}));

  std::string scores() { return (*this)("Div", {(*this)("MatMul", {query, key}), number(3)}); }
  std::string blended(const std::string& scores, bool guards = false, int axis = -1) {
    std::string weights = (*this)("Softmax", {scores}, {{"axis", axis}});
    if (guards) weights = (*this)("Where", {(*this)("IsNaN", {weights}), number(0), weights});
    return (*this)("MatMul", {weights, value});
  }
};

TEST_P(Rewrites, FindAttentionWithAScaleFromItsShape) {
  Attending f;
  const std::string width =
      f("Cast", {f("Slice", {f("Shape", {f.query}), f.sizes({3}), f.sizes({4})})}, {{"to", float32}});
  const std::string root = f("Sqrt", {f("Div", {f.number(1), f("Sqrt", {width})})});
  const std::string result = f.blended(f("MatMul", {f("Mul", {f.query, root}), f("Mul", {f.key, root})}));
  check(f, {result}, "Shape Slice Cast Sqrt Div Sqrt Attention");
}

TEST_P(Rewrites, LookAtEachStepOfAScaleOnlyOnce) {
  Attending f;
  std::string scale = f.number(1), steps;
  for (int i = 0; i < 60; ++i) {
    scale = f("Div", {scale, scale});
    steps += "Div ";
  }
  const std::string result = f.blended(f("Mul", {f("MatMul", {f.query, f.key}), scale}));
  check(f, {result}, steps + "Attention");
}

TEST_P(Rewrites, KeepATrainedScaleAndWeightsThatOthersRead) {
  Attending f;
  const std::string weights = f("Softmax", {f.scores()}), result = f("MatMul", {weights, f.value});
  const std::string trained = f.blended(f("MatMul", {f("Mul", {f.query, f.weight(full({1}, 0.3))}), f.key}));
  check(f, {result, weights}, "MatMul Div Softmax MatMul");
  check(f, {trained}, "Mul Attention");

  f.graph.initializer("val_7", full({1}, 0.3));
  const std::string fixed = f.blended(f("MatMul", {f("Mul", {f.query, "val_7"}), f.key}));
  check(f, {fixed}, "Attention", /*trains=*/false);
}

TEST_P(Rewrites, KeepWhatAMaskedRowGives) {
  for (const double hidden : {-HUGE_VAL, -3.4028234e38, -1e4}) {
    for (const Shape& shape : {Shape{2, 1, 1, 4}, Shape{9, 4}}) {
      SCOPED_TRACE(std::to_string(hidden) + " in " + to_string(shape));
      const Tensor mask = zeros(shape);
      mask[0].fill_(hidden);
      mask[1].select(-1, 2).fill_(hidden);
      for (const bool guards : {false, true}) {
        Attending f;
        f.inputs[0] *= hidden == -1e4 ? 0 : 1;  // A score beside -1e4 has few digits left.
        const std::string result = f.blended(f("Add", {f.input(mask), f.scores()}), guards);
        check(f, {result}, "Attention", /*trains=*/false);
      }
    }
  }
  Attending f;
  const std::string hides = f.input(triu(ones({9, 4}, boolean)));
  const std::string result = f.blended(f("Where", {hides, f.number(-INFINITY), f.scores()}));
  check(f, {result}, "Attention", /*trains=*/false);
}

TEST_P(Rewrites, KeepAttentionThatOneOpCannotCompute) {
  for (const Shape& shape : {Shape{2, 9, 4}, Shape{3, 1, 1, 1, 4}}) {
    for (const int opset : {11, 17}) {
      for (const int axis : {-1, 2}) {
        Attending f;
        f.opset = opset;
        const std::string result = f.blended(f("Add", {f.scores(), f.input(randn(shape))}), false, axis);
        check(f, {result}, "Attention");
      }
    }
  }
}

TEST_P(Rewrites, KeepTheCastAndTheDivisionOfIntegerScores) {
  Formula f;
  const auto integers = [&](const Shape& shape) { return f.input((randn(shape) * 2).to(int32)); };
  const std::string product = f("MatMul", {integers({6, 4}), integers({4, 5})});
  const std::string scores = f("Cast", {f("Div", {product, f.constant(full({}, 3, int32))})}, {{"to", float32}});
  const std::string result = f("MatMul", {f("Softmax", {scores}), f.input(randn({5, 2}))});
  check(f, {result}, "Attention", /*trains=*/false);
}

TEST_P(Rewrites, TransposeABatchWhereItLies) {
  for (const Ints& batch : {Ints{-1, 4, 5}, Ints{0, 12, 5}}) {
    Formula f;
    const std::string flat = f("Reshape", {f.input(randn({2, 3, 4, 5})), f.sizes(batch)});
    const std::string result = f("Reshape", {f("Transpose", {flat}, {{"perm", Ints{0, 2, 1}}}), f.sizes({2, 3, 5, 4})});
    check(f, {result}, "SwapMatrices");
  }
}

TEST_P(Rewrites, MergeOnlyNodesThatGiveTheSame) {
  Formula f;
  const std::string x = f.input(randn({2, 3}));
  const auto twice = [&](double first, double second, double slope) {
    return f("Add", {f("LeakyRelu", {f("Mul", {x, f.number(first)})}, {{"alpha", 0.5}}),
                     f("LeakyRelu", {f("Mul", {f("Identity", {x}), f.number(second)})}, {{"alpha", slope}})});
  };
  const std::string same = twice(2, 2, 0.5), other_slope = twice(2, 2, 0.25), other_zero = twice(0.0, -0.0, 0.5);
  check(f, {same}, "Mul LeakyRelu Add");
  check(f, {other_slope}, "Mul LeakyRelu LeakyRelu Add");
  check(f, {other_zero}, "Mul LeakyRelu Mul LeakyRelu Add");

  f.graph.output(f("Sub", {f("RandomNormalLike", {x}), f("RandomNormalLike", {x})}));
  EXPECT_GT(sum(abs(results_of(f, true, GetParam(), false)[0])).item<float>(), 0);
}

TEST(RewritesOnTheCpu, DoNotCopyAVeryLongNameToEachReader) {
  const auto first_operand = [](const std::string& name) {
    Formula f;
    f.graph.input(name).node("Identity", {name}, {"x"}).output(f("Sum", Strings(3000, "x")));
    return graph_of(f, true).nodes.back().inputs[0];
  };
  EXPECT_EQ(first_operand("short"), "short");
  EXPECT_EQ(first_operand(std::string(100'000, 'n')).size(), 1U);
}

TEST_P(Rewrites, KeepWhatOnlyASubgraphReads) {
  Formula f;
  const std::string x = f.input(randn({2, 4})), weight = f.weight(randn({4, 4}));
  const std::string first = f("MatMul", {x, weight}), repeat = f("MatMul", {x, weight});
  const std::string sum = f("Add", {first, f.weight(randn(4))});
  OnnxGraph branch;
  branch.node("Neg", {repeat}, {"inner"}).output("inner");
  const std::string chosen =
      f("If", {f.constant(ones({}, boolean))}, {{"then_branch", branch}, {"else_branch", branch}});
  check(f, {sum, chosen}, "Linear Add If");
}

/// The kernels of one call after a few others. It must not make the host wait.
int64_t kernels_of(const std::function<Tensor()>& call) {
  const NoGrad no_grad;
  for (int warm_up = 0; warm_up < 2; ++warm_up) evaluate({call()});
  const Profile profile({.print = false});
  evaluate({call()});
  EXPECT_TRUE(profile.waits().empty());
  int64_t count = 0;
  for (const OpTime& op : profile.op_times()) count += op.count;
  return count;
}

TEST_P(Rewrites, GiveAResidualBlockTheKernelsOfOneWrittenInWick) {
  const Device device = GetParam();
  const Tensor weight = randn({8, 8, 3, 3}) / 8, bias = randn(8), x = to_channels_last(randn({1, 8, 4, 4})).to(device);
  Formula f;
  const auto convolved = [&](const std::string& image) {
    return f("Conv", {image, f.weight(weight), f.weight(bias)}, {{"pads", Ints{1, 1, 1, 1}}});
  };
  const std::string image = f.input(x.to(cpu).contiguous());
  const std::string result = f("Relu", {f("Add", {convolved(f("Relu", {convolved(image)})), image})});
  check(f, {result}, "ChannelsLast Conv Relu ChannelsLast Conv Add Relu");
  const onnx::Model model = f.graph.output(result).load(device);
  EXPECT_TRUE(model({{image, x}}).at(result).is_contiguous());
  if (device.is_cpu()) return;
  const Tensor w = weight.to(device), b = bias.to(device);
  const auto own = [&] {
    const Tensor y = relu(conv2d(relu(conv2d(x, w, b, {.padding = 1})), w, b, {.padding = 1}) + x);
    return y.contiguous();
  };
  EXPECT_EQ(kernels_of([&] { return model({{image, x}}).at(result); }), kernels_of(own));
}

}  // namespace
}  // namespace wick::test
