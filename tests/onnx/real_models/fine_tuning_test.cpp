// An imported ResNet-18 trains as the same model does when it is written in wick.

#include <cstdlib>

#include "examples/classify/resnet.h"
#include "tests/onnx/builder.h"
#include "tests/support/devices.h"

namespace wick::test {
namespace {

constexpr int step_count = 10;

template <class Forward>
std::vector<double> losses_of_training(const nn::Module& model, const Forward& forward, const Tensor& images,
                                       const Tensor& targets, double learning_rate) {
  optim::SGD optimizer(model.parameters(), {.lr = learning_rate, .momentum = 0.9});
  std::vector<double> losses;
  for (int step = 0; step < step_count; ++step) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(forward(images), targets);
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<double>());
  }
  return losses;
}

/// Trains both, and returns the imported model's losses.
std::vector<double> expect_same_training(const onnx::Model& imported, const example::ResNet& written,
                                         const Tensor& images, const Tensor& targets, double learning_rate) {
  const auto logits = [&](const Tensor& x) { return imported({{"images", x}}).at("logits"); };
  const std::vector<double> expected = losses_of_training(written, written, images, targets, learning_rate);
  std::vector<double> losses = losses_of_training(imported, logits, images, targets, learning_rate);
  for (int step = 0; step < step_count; ++step) EXPECT_NEAR(losses[step], expected[step], 1e-3) << "in step " << step;
  EXPECT_LT(losses.back(), 0.9 * losses.front());

  // The tuned weights and the running statistics have the names that the written model loads.
  const example::ResNet reloaded{nn::root({.device = images.device()}), written.config};
  for (const std::string& name : reloaded.load_state_dict(imported.state_dict(), {.strict = false}).missing_keys) {
    EXPECT_TRUE(name.ends_with("num_batches_tracked")) << name;
  }
  const NoGrad no_grad;
  imported.eval();
  reloaded.eval();
  EXPECT_LT(abs(logits(images) - reloaded(images)).max().item<double>(), 1e-3);
  return losses;
}

/// Writes the nodes that PyTorch exports for a ResNet of plain blocks in training mode.
class ResNetExporter {
 public:
  explicit ResNetExporter(const example::ResNet& net) {
    graph_.input("images", float32, {"batch", 3, "height", "width"});
    for (const auto& [name, tensor] : net.state_dict()) {
      if (tensor.is_floating_point()) graph_.initializer(name, tensor);
    }
    std::string x = add("Relu", {conv_norm("images", "conv1", "bn1", 7, 2)});
    x = add("MaxPool", {x}, {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints(4, 1)}});
    for (size_t stage = 0; stage < net.config.blocks.size(); ++stage) {
      for (int i = 0; i < net.config.blocks[stage]; ++i) {
        x = block(x, "layer" + std::to_string(stage + 1) + "." + std::to_string(i) + ".", stage > 0 && i == 0 ? 2 : 1);
      }
    }
    x = add("Flatten", {add("GlobalAveragePool", {x})});
    graph_.node("Gemm", {x, "fc.weight", "fc.bias"}, {"logits"}, {{"transB", 1}}).output("logits");
  }

  const OnnxGraph& graph() const { return graph_; }

 private:
  std::string add(const std::string& op, const Strings& inputs, const std::vector<OnnxAttribute>& attributes = {}) {
    std::string output = std::to_string(++value_count_);
    graph_.node(op, inputs, {output}, attributes);
    return output;
  }

  std::string conv_norm(const std::string& x, const std::string& conv, const std::string& norm, int kernel,
                        int stride) {
    const std::string y =
        add("Conv", {x, conv + ".weight"}, {{"strides", Ints(2, stride)}, {"pads", Ints(4, kernel / 2)}});
    graph_.node("BatchNormalization",
                {y, norm + ".weight", norm + ".bias", norm + ".running_mean", norm + ".running_var"},
                {norm, norm + " mean", norm + " variance"}, {{"training_mode", 1}});
    return norm;
  }

  std::string block(const std::string& x, const std::string& name, int stride) {
    const std::string inner = add("Relu", {conv_norm(x, name + "conv1", name + "bn1", 3, stride)});
    const std::string shortcut =
        stride == 1 ? x : conv_norm(x, name + "downsample.0", name + "downsample.1", 1, stride);
    return add("Relu", {add("Add", {conv_norm(inner, name + "conv2", name + "bn2", 3, 1), shortcut})});
  }

  OnnxGraph graph_;
  int value_count_ = 0;
};

WICK_SUITE_ON_EACH_DEVICE(FineTuning);

TEST_P(FineTuning, ANarrowResNetGivesTheLossesOfTheWrittenOne) {
  manual_seed(1);
  const bool is_emulated = device().is_cuda() && gpu_is_fake();
  const example::ResNetConfig config{is_emulated ? Ints{1, 1} : Ints{2, 2, 2, 2}, false, 5, 4};
  const example::ResNet written{nn::root({.device = device()}), config};
  const onnx::Model imported = ResNetExporter(written).graph().load(device());
  EXPECT_EQ(imported.parameters().size(), written.parameters().size());
  imported.train();
  const int64_t side = is_emulated ? 12 : 48;
  expect_same_training(imported, written, randn({4, 3, side, side}, device()), arange(4, device()), 0.02);
}

// fine_tuning_test.py exports the published model in several ways, and runs this test on each.
TEST_P(FineTuning, PyTorchsExportGivesTheLossesOfTheWrittenModelAndOfPyTorch) {
  const char* folder = std::getenv("WICK_RESNET18_EXPORT");
  if (folder == nullptr) GTEST_SKIP() << "needs the files of fine_tuning_test.py";
  const TensorFile run(std::string(folder) + "/run.safetensors");
  const example::ResNet written{nn::root({.device = device()}), {{2, 2, 2, 2}}};
  written.load_state_dict(run.under("weights"));
  written.train(run.load("norms_train").item<bool>());
  const onnx::Model imported = onnx::load(std::string(folder) + "/model.onnx", device());
  imported.train();

  const std::vector<double> losses = expect_same_training(imported, written, run.load("images", device()),
                                                          run.load("targets", device()), run.load("lr").item<double>());
  const std::vector<double> expected = run.load("losses").to_vector<double>();
  for (int step = 0; step < step_count; ++step) {
    std::printf("step %d: %.6f, and %.6f in PyTorch\n", step, losses[step], expected[step]);
    EXPECT_NEAR(losses[step], expected[step], 1e-3);
  }
}

}  // namespace
}  // namespace wick::test
