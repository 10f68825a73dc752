// Runs the code of docs/onnx.md.

#ifdef WICK_HAS_ONNX

#include <filesystem>
#include <iostream>

#include <wick/onnx.h>

#include "tests/onnx/builder.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

/// Works in a folder whose "classifier.onnx" takes the larger of two numbers for the class.
class OnnxPage : public OnEachDevice {
 protected:
  OnnxPage() {
    std::filesystem::current_path(file_.folder());
    std::filesystem::rename(file_.path(), "classifier.onnx");
  }
  ~OnnxPage() override { std::filesystem::current_path(before_); }

 private:
  static std::string classifier() {
    OnnxGraph graph;
    graph.input("images", float32, {"batch", 2}).initializer("weight", eye(2) / 100).output("logits");
    return graph.node("MatMul", {"images", "weight"}, {"logits"}).model_message();
  }

  std::filesystem::path before_ = std::filesystem::current_path();
  OnnxFile file_{classifier()};
};
INSTANTIATE_TEST_SUITE_P(, OnnxPage, testing::Values(cpu, cuda),
                         [](const auto& instance) { return instance.param.is_cpu() ? "cpu" : "cuda"; });

TEST_P(OnnxPage, RunsAModel) {
  const Device device = here();
  const Tensor batch = tensor({{1.F, 2.F}, {4.F, 3.F}});
#include "onnx/onnx_models.inc"
  EXPECT_HOLDS(classes, 1, 0);
}

TEST_P(OnnxPage, DescribesAFile) {
  testing::internal::CaptureStdout();
#include "onnx/what_wick_can_run.inc"
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "images: float32 [batch, 2]\n");
}

TEST_P(OnnxPage, FineTunesAModel) {
  const Device device = here();
  const Tensor batch = eye(2), labels = integers({1, 0});
#include "onnx/fine_tuning.inc"
  const onnx::Model later = onnx::load("classifier.onnx");
  later.load_state_dict(TensorFile("tuned.safetensors"));
  EXPECT_HOLDS(argmax(later({{"images", batch}}).at("logits"), 1), 1, 0);
}

}  // namespace
}  // namespace wick::test

#endif
