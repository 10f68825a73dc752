#include <wick/onnx.h>

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxModel);

TEST_P(OnnxModel, ReturnsItsWeightsAndInputs) {
  OnnxGraph graph;
  graph.input("x").initializer("a.b.w", tensor({1.F, 2.F})).node("Identity", {"x"}, {"y"});
  const onnx::Model model = graph.output("y").output("a.b.w").load(here());
  const auto outputs = model({{"x", values({3})}});
  EXPECT_HOLDS(outputs.at("y"), 3);
  EXPECT_HOLDS(outputs.at("a.b.w"), 1, 2);
  EXPECT_HOLDS(nn::clone(model).state_dict().at("a.b.w"), 1, 2);
}

}  // namespace
}  // namespace wick::test
