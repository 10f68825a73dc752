// Subgraphs, local functions, and graphs that are out of order or cannot be run.

#include <wick/onnx.h>

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxGraphs);

/// A subgraph of one node, whose output is called "result" in each.
OnnxGraph branch(const std::string& op, const Strings& inputs) {
  return OnnxGraph().node(op, inputs, {"result"}).output("result");
}

Tensor count(int64_t number) { return tensor(number); }

TEST_P(OnnxGraphs, NodesMayComeInAnyOrder) {
  OnnxGraph graph;
  graph.node("If", {"flag"}, {"y"},
             {{"then_branch", branch("Add", {"a", "a"})}, {"else_branch", branch("Neg", {"a"})}});
  graph.node("Mul", {"b", "b"}, {"a"}).node("Neg", {"x"}, {"b"}).input("x").input("flag").output("y").output("x");
  const onnx::Model model = graph.load(here());
  EXPECT_HOLDS(model({{"x", values({3})}, {"flag", tensor(true)}}).at("y"), 18);
  const auto outputs = model({{"x", values({3})}, {"flag", tensor(false).to(here())}});
  EXPECT_HOLDS(outputs.at("y"), -9);
  EXPECT_HOLDS(outputs.at("x"), 3);
}

TEST_P(OnnxGraphs, ABranchThatIsNotTakenCannotFail) {
  OnnxGraph bad = branch("Reshape", {"pair", "three"});
  bad.constant("pair", ones({2})).constant("three", tensor({int64_t{3}}));
  OnnxGraph graph;
  graph.input("x").input("flag").output("y");
  const onnx::Model model =
      graph.node("If", {"flag"}, {"y"}, {{"then_branch", bad}, {"else_branch", OnnxGraph().output("x")}}).load(here());
  EXPECT_HOLDS(model({{"x", values({3})}, {"flag", tensor(false)}}).at("y"), 3);
  EXPECT_REFUSED(model({{"x", values({3})}, {"flag", tensor(true)}}), shape, "the If node \"If of y\"",
                 "the Reshape node");
}

TEST_P(OnnxGraphs, AShapeFromABranchStaysOnTheHost) {
  OnnxGraph filled;
  filled.node("ConstantOfShape", {"one"}, {"result"}, {{"value", tensor({int64_t{-1}})}}).output("result");
  OnnxGraph graph;
  graph.input("x")
      .output("y")
      .constant("two", count(2))
      .node("Shape", {"x"}, {"shape"})
      .node("Size", {"shape"}, {"rank"});
  graph.node("Shape", {"shape"}, {"ranks"})
      .node("Shape", {"ranks"}, {"one"})
      .node("Equal", {"rank", "two"}, {"is matrix"});
  graph.node("If", {"is matrix"}, {"sizes"}, {{"then_branch", filled}, {"else_branch", OnnxGraph().output("shape")}});
  const onnx::Model model = graph.node("Reshape", {"x", "sizes"}, {"y"}).load(here());
  const Tensor matrix = counting({2, 3}), cube = counting({1, 2, 3});
  const NoHostWait no_wait;
  EXPECT_EQ(model({{"x", matrix}}).at("y").shape(), Shape(6));
  EXPECT_EQ(model({{"x", cube}}).at("y").shape(), Shape(1, 2, 3));
}

/// Multiplies by an outer value and a weight of the body's own until the result reaches 100, and collects the steps.
onnx::Model growth_loop(const Strings& count_and_condition) {
  OnnxGraph body;
  body.input("i").input("goes on").input("x").initializer("gain", ones({1})).constant("limit", tensor(100.F));
  body.node("Mul", {"factor", "gain"}, {"both"})
      .node("Mul", {"x", "both"}, {"next"})
      .node("Less", {"next", "limit"}, {"again"});
  body.output("again").output("next").output("i");
  OnnxGraph graph;
  for (const std::string& name : count_and_condition) {
    if (!name.empty()) graph.input(name);
  }
  graph.input("x").node("Add", {"x", "x"}, {"factor"}).output("y").output("steps");
  graph.node("Loop", {count_and_condition[0], count_and_condition[1], "x"}, {"y", "steps"}, {{"body", body}});
  return graph.load(here());
}

TEST_P(OnnxGraphs, ALoopEndsAtItsCountOrItsCondition) {
  const onnx::Model model = growth_loop({"n", "c"});
  const auto run = [&](int64_t n, bool c) { return model({{"x", values({2})}, {"n", count(n)}, {"c", tensor(c)}}); };
  EXPECT_HOLDS(run(2, true).at("y"), 32);
  EXPECT_HOLDS(run(9, true).at("y"), 128);
  EXPECT_HOLDS(run(9, true).at("steps"), 0, 1, 2);
  EXPECT_HOLDS(run(9, false).at("y"), 2);
  EXPECT_EQ(run(0, true).at("steps").shape(), Shape(0));
  EXPECT_HOLDS(growth_loop({"", "c"})({{"x", values({2})}, {"c", tensor(true)}}).at("y"), 128);
  EXPECT_HOLDS(growth_loop({"n", ""})({{"x", values({2})}, {"n", count(4)}}).at("y"), 512);
}

TEST_P(OnnxGraphs, GradientsFlowThroughALoop) {
  const onnx::Model model = growth_loop({"n", ""});
  const Tensor x = leaf({1});
  model({{"x", x}, {"n", count(2)}}).at("y").backward();  // x * (2 * x * gain)^2
  EXPECT_HOLDS(x.grad(), 12);
  EXPECT_HOLDS(model.parameters().at(0).grad(), 8);
}

TEST_P(OnnxGraphs, AValueLastsForEveryIterationOfNestedSubgraphs) {
  OnnxGraph body;
  body.input("i").input("c").input("total").output("c").output("next");
  body.node("If", {"c"}, {"next"},
            {{"then_branch", branch("Add", {"total", "step"})}, {"else_branch", branch("Neg", {"total"})}});
  OnnxGraph graph;
  graph.input("x").constant("n", count(3)).node("Neg", {"x"}, {"step"}).output("y");
  graph.node("Loop", {"n", "", "step"}, {"y"}, {{"body", body}});
  EXPECT_HOLDS(graph.load(here())({{"x", values({1, 2})}}).at("y"), -4, -8);
}

TEST_P(OnnxGraphs, AScanTakesAxesAndDirections) {
  OnnxGraph body;
  body.input("total").input("column").node("Add", {"total", "column"}, {"next"}).output("next").output("next");
  const auto scan = [&](int writes_backward) {
    return run_node("Scan", {values({0, 0}), counting({2, 3})},
                    {{"body", body},
                     {"num_scan_inputs", 1},
                     {"scan_input_axes", Ints{-1}},
                     {"scan_input_directions", Ints{1}},
                     {"scan_output_axes", Ints{1}},
                     {"scan_output_directions", Ints{writes_backward}}},
                    {.outputs = 2});
  };
  EXPECT_HOLDS(scan(0)[0], 3, 12);
  EXPECT_HOLDS(scan(0)[1], 2, 3, 3, 5, 9, 12);
  EXPECT_HOLDS(scan(1)[1], 3, 3, 2, 12, 9, 5);
}

TEST_P(OnnxGraphs, SequencesGoInAndOutByNumberedNames) {
  const std::string sequence_of_floats = bytes_field(4, bytes_field(1, bytes_field(1, number_field(1, 1))));
  OnnxGraph graph;
  graph.fields(bytes_field(11, bytes_field(1, "xs") + bytes_field(2, sequence_of_floats))).input("shift").output("ys");
  graph.node("SequenceMap", {"xs", "shift"}, {"ys"}, {{"body", branch("Add", {"a", "b"}).input("a").input("b")}});
  const onnx::Model model = graph.load(here());
  EXPECT_EQ(to_string(model.description().inputs[0]), "sequence of float32");
  const auto outputs = model({{"xs.0", values({1})}, {"xs.1", values({2, 3})}, {"shift", values({10})}});
  ASSERT_EQ(outputs.size(), 2);
  EXPECT_HOLDS(outputs.at("ys.0"), 11);
  EXPECT_HOLDS(outputs.at("ys.1"), 12, 13);
  EXPECT_REFUSED(model({{"xs.1", values({1})}, {"shift", values({10})}}), value, "no input \"xs.1\"");
}

TEST_P(OnnxGraphs, AFunctionTakesItsAttributesFromTheCallOrItsDefaults) {
  OnnxGraph inner, outer, graph;
  inner.input("x").node("LeakyRelu", {"x"}, {"y"}, {OnnxAttribute::reference("alpha", "slope")}).output("y");
  outer.input("x").node("local.Leaky", {"x"}, {"y"}, {OnnxAttribute::reference("slope", "leak")}).output("y");
  graph.function("local.Leaky", inner, {{"slope", 0.5}}).function("local.Layer", outer).function("local.Plain", inner);
  graph.input("x").node("local.Layer", {"x"}, {"given"}, {{"leak", 0.25}}).node("local.Layer", {"x"}, {"y"});
  graph.node("local.Plain", {"x"}, {"unset"}).output("given").output("y").output("unset");
  const auto outputs = graph.load(here())({{"x", values({-100})}});
  EXPECT_HOLDS(outputs.at("given"), -25);
  EXPECT_HOLDS(outputs.at("y"), -50);
  EXPECT_TRUE(holds(outputs.at("unset"), {-1}, {1e-6}));
}

TEST_P(OnnxGraphs, AFunctionMayLackInputsAndReturnAnyValue) {
  OnnxGraph body, graph;
  body.input("x").input("low").constant("high", tensor(2.F)).node("Clip", {"x", "low", "high"}, {"y"});
  graph.function("local.Clip", body.output("y").output("y").output("x").output("high")).input("x");
  graph.node("local.Clip", {"x"}, {"a", "b", "c", "d"}).output("a").output("b").output("c").output("d");
  const auto outputs = graph.load(here())({{"x", values({-5, 5})}});
  EXPECT_HOLDS(outputs.at("a"), -5, 2);
  EXPECT_HOLDS(outputs.at("b"), -5, 2);
  EXPECT_HOLDS(outputs.at("c"), -5, 5);
  EXPECT_HOLDS(outputs.at("d"), 2);
}

TEST_P(OnnxGraphs, ASubgraphThatIsGivenToAFunctionReadsTheCallersValues) {
  OnnxGraph body, graph;
  body.input("flag").input("x").output("y");
  body.node("If", {"flag"}, {"y"},
            {OnnxAttribute::reference("then_branch", "action"), {"else_branch", branch("Neg", {"x"})}});
  graph.function("local.When", body).input("flag").input("x").input("other").output("y");
  const onnx::Model model =
      graph.node("local.When", {"flag", "other"}, {"y"}, {{"action", branch("Neg", {"x"})}}).load(here());
  for (const bool flag : {true, false}) {
    EXPECT_HOLDS(model({{"flag", tensor(flag)}, {"x", values({1})}, {"other", values({2})}}).at("y"),
                 flag ? -1.0 : -2.0);
  }
}

TEST(OnnxGraphsOnTheCpu, EveryUnsupportedPartIsNamedAtOnce) {
  OnnxGraph body, graph;
  graph.function("local.Layer", body.input("x").node("Hidden", {"x"}, {"y"}).output("y")).input("x").output("e");
  graph.node("Unheard", {"x"}, {"a"}).node("vendor.Special", {"a"}, {"b"}).node("local.Layer", {"b"}, {"c"});
  graph.node("Relu", {"c"}, {"d"}, {{"novel", 1}})
      .node("Add", {"d"}, {"lonely"})
      .node("Cast", {"d"}, {"text"}, {{"to", 8}});
  graph.node("If", {"x"}, {"e"}, {{"then_branch", branch("Buried", {"d"})}, {"else_branch", branch("Neg", {"d"})}});
  graph.output("lonely").output("text");
  EXPECT_REFUSED(graph.load(), value, "Unheard \"Unheard of a\"", "vendor.Special \"Special of b\"",
                 "Hidden \"Layer of c/Hidden of y\"", "attribute \"novel\"", "1 inputs, but must have 2",
                 "names string", "Buried");
  const onnx::Description description = onnx::describe(OnnxFile(graph.model_message()).path());
  EXPECT_EQ(description.unsupported.size(), 7);
  EXPECT_EQ(description.operators.at("Neg"), 1);
  EXPECT_EQ(description.opset, 21);
}

TEST(OnnxGraphsOnTheCpu, ANewerOpsetIsRefusedByName) {
  EXPECT_REFUSED(branch("Neg", {"x"}).input("x").load(cpu, 99), value, "Neg", "opset 99");
}

TEST(OnnxGraphsOnTheCpu, ABrokenGraphIsRefused) {
  OnnxGraph cycle;
  cycle.node("Neg", {"b"}, {"after"}).node("Neg", {"a"}, {"b"}).node("Neg", {"b"}, {"a"}).output("after");
  EXPECT_REFUSED(cycle.load(), io, "model.onnx", "cycle", "\"Neg of b\"");
  OnnxGraph through_branch;
  through_branch.input("x").node("If", {"x"}, {"y"},
                                 {{"then_branch", branch("Neg", {"y"})}, {"else_branch", branch("Neg", {"x"})}});
  EXPECT_REFUSED(through_branch.load(), io, "cycle", "\"If of y\"");
  EXPECT_REFUSED(branch("Neg", {"ghost\n"}).load(), io, "\"Neg of result\" reads \"ghost\\x0a\"");
  EXPECT_REFUSED(branch("Neg", {"x"}).input("x").input("result").load(), io, "\"result\" is defined twice");
  EXPECT_REFUSED(OnnxGraph().output("y").load(), io, "no node computes the output \"y\"");
}

TEST(OnnxGraphsOnTheCpu, NestingHasALimit) {
  const auto nested = [](int depth) {
    OnnxGraph graph = branch("Neg", {"x"});
    for (int i = 0; i < depth; ++i) {
      graph = OnnxGraph()
                  .node("If", {"flag"}, {"y"}, {{"then_branch", graph}, {"else_branch", OnnxGraph().output("x")}})
                  .output("y");
    }
    return graph.input("x").input("flag").load();
  };
  EXPECT_HOLDS(nested(32)({{"x", tensor(1.F)}, {"flag", tensor(true)}}).at("y"), -1);
  EXPECT_REFUSED(nested(33), io, "more than 32 deep");
  const OnnxGraph calls_itself = branch("local.Again", {"x"}).input("x");
  EXPECT_REFUSED(OnnxGraph(calls_itself).function("local.Again", calls_itself).load(), io, "must not call itself");
}

TEST(OnnxGraphsOnTheCpu, FunctionsCannotExpandWithoutBound) {
  OnnxGraph graph = branch("local.F30", {"x"}).input("x");
  graph.function("local.F0", OnnxGraph().input("x").constant("result", ones({1 << 20})).output("result"));
  for (int level = 1; level <= 30; ++level) {
    const std::string below = "local.F" + std::to_string(level - 1);
    graph.function("local.F" + std::to_string(level), branch(below, {"half"}).input("x").node(below, {"x"}, {"half"}));
  }
  EXPECT_REFUSED(graph.load(), io, "expand to more than 256 MiB");
}

TEST(OnnxGraphsOnTheCpu, LoadingComputesNoLargeConstant) {
  OnnxGraph graph;
  graph.constant("shape", tensor({int64_t{1} << 20, int64_t{1} << 20})).node("ConstantOfShape", {"shape"}, {"huge"});
  EXPECT_EQ(graph.node("Cos", {"huge"}, {"y"}).output("y").load().description().operators.size(), 3);
}

}  // namespace
}  // namespace wick::test
