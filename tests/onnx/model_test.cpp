// An imported model is a module like any other.

#include <future>

#include <wick/onnx.h>

#include "tests/onnx/builder.h"
#include "tests/support/paging.h"
#include "tests/support/tensors.h"

namespace wick::test {
namespace {

WICK_SUITE_ON_EACH_DEVICE(OnnxModel);
class OnnxModelOnGpu : public OnGpu {};

Tensor some_values(const Shape& shape, uint64_t seed) {
  return tensor(Dice(seed).several(empty(shape).numel())).to(float32).reshape(shape);
}

/// Flattens its input as exporters write that, and then has two layers.
struct Perceptron {
  Tensor up = some_values({6, 8}, 1), bias = some_values({8}, 2), down = some_values({8, 2}, 3);

  onnx::Model load(Device device) const {
    OnnxGraph graph;
    graph.input("x", float32, {"batch", 2, 3}).output("y");
    graph.initializer("up.weight", up).initializer("up.bias", bias).initializer("down.weight", down);
    graph.initializer("half", tensor(0.5F)).initializer("rest", tensor({int64_t{-1}}));
    graph.constant("first", tensor({int64_t{0}}));
    graph.node("Shape", {"x"}, {"shape"}).node("Gather", {"shape", "first"}, {"batch"});
    graph.node("Concat", {"batch", "rest"}, {"flat shape"}, {{"axis", 0}})
        .node("Reshape", {"x", "flat shape"}, {"flat"});
    graph.node("MatMul", {"flat", "up.weight"}, {"product"}).node("Add", {"product", "up.bias"}, {"sum"});
    graph.node("Tanh", {"sum"}, {"hidden"}).node("Mul", {"hidden", "half"}, {"scaled"});
    return graph.node("MatMul", {"scaled", "down.weight"}, {"y"}).load(device);
  }
  Tensor operator()(const Tensor& x) const { return matmul(tanh(matmul(x.flatten(1), up) + bias) * 0.5, down); }
};

Tensor output_of(const onnx::Model& model, const Tensor& x) { return model({{"x", x}}).at("y"); }

Strings names_of(const std::vector<nn::NamedTensor>& tensors) {
  Strings names;
  names.reserve(tensors.size());
  for (const nn::NamedTensor& tensor : tensors) names.push_back(tensor.name);
  return names;
}

constexpr Tolerance close{1e-5, 1e-5};

TEST_P(OnnxModel, RunsAtAnySizeFromEitherDevice) {
  const Perceptron written;
  const onnx::Model model = written.load(here());
  for (const int batch : {1, 5}) {
    const Tensor x = some_values({batch, 2, 3}, 4);
    EXPECT_EQ(output_of(model, x).device(), here());
    EXPECT_TRUE(matches(output_of(model, x), written(x), close));
    EXPECT_TRUE(matches(output_of(model, x.to(here())), written(x), close));
  }
}

TEST_P(OnnxModel, NamesWhatIsWrongWithAnInput) {
  const onnx::Model model = Perceptron().load(here());
  const Tensor x = ones({1, 2, 3});
  EXPECT_REFUSED(model({{"images", x}}), value, "no input \"images\"", "\"x\" (float32 [batch, 2, 3])");
  EXPECT_REFUSED(model({}), value, "the input \"x\" is missing", "float32 [batch, 2, 3]");
  EXPECT_REFUSED(output_of(model, x.to(float64)), dtype, "\"x\" is float64 [1, 2, 3]", "float32 [batch, 2, 3]");
  EXPECT_REFUSED(output_of(model, x[0]), shape, "\"x\" is float32 [2, 3]", "[batch, 2, 3]");
  EXPECT_REFUSED(output_of(model, ones({1, 3, 2})), shape, "[1, 3, 2]", "[batch, 2, 3]");
  EXPECT_REFUSED(output_of(model, {}), value, "\"x\" is an undefined tensor");
}

TEST_P(OnnxModel, AFailureNamesItsNodeAndTheSizesThatDisagree) {
  OnnxGraph graph;
  graph.input("a", float32, {"length"}).input("b", float32, {"length"}).node("Add", {"a", "b"}, {"y"}).output("y");
  EXPECT_REFUSED(graph.load(here())({{"a", ones({2})}, {"b", ones({3})}}), shape, "the Add node \"Add of y\"",
                 "\"length\" is 2 in the input \"a\" but 3 in \"b\"");
}

TEST_P(OnnxModel, AnInitializerThatIsAlsoAnInputIsItsDefault) {
  OnnxGraph graph;
  graph.initializer("step", tensor(2.F)).input("step").input("x").node("Neg", {"step"}, {"back"});
  const onnx::Model model = graph.node("Add", {"x", "back"}, {"y"}).output("y").load(here());
  EXPECT_EQ(model.description().inputs[0].name, "x");
  EXPECT_TRUE(model.description().inputs[1].is_optional);
  EXPECT_HOLDS(output_of(model, values({10})), 8);
  EXPECT_HOLDS(model({{"x", values({10})}, {"step", tensor(3.F)}}).at("y"), 7);
}

TEST_P(OnnxModel, WritingAnOutputChangesNoWeightOrConstant) {
  OnnxGraph graph;
  graph.input("x").initializer("w", tensor({1.F, 2.F})).constant("c", tensor({3.F})).node("Reshape", {"w", "x"}, {"y"});
  const onnx::Model model = graph.output("y").output("w").output("c").load(here());
  const NoGrad no_grad;
  for (const auto& [name, output] : model({{"x", tensor({int64_t{2}})}})) output.zero_();
  const auto outputs = model({{"x", tensor({int64_t{2}})}});
  EXPECT_HOLDS(outputs.at("y"), 1, 2);
  EXPECT_HOLDS(outputs.at("c"), 3);
}

TEST_P(OnnxModel, OnlyWeightsAreParameters) {
  OnnxGraph graph;
  graph.input("x").output("y").initializer("unused", ones({3}));
  for (const char* name : {"scale", "shift", "mean", "variance"}) graph.initializer(name, ones({1}));
  graph.initializer("zoom", tensor({1.F, 1.F, 2.F})).initializer("number", tensor(2.F));
  graph.initializer("positions", zeros({100}, int64)).constant("table", ones({100}));
  graph.node("BatchNormalization", {"x", "scale", "shift", "mean", "variance"}, {"a"});
  graph.node("Resize", {"a", "", "zoom"}, {"b"}).node("Mul", {"b", "number"}, {"c"});
  graph.node("Gather", {"c", "positions"}, {"d"}, {{"axis", 2}}).node("Add", {"d", "table"}, {"y"});
  const onnx::Model model = graph.load(here());
  EXPECT_EQ(names_of(model.named_parameters()), (Strings{"scale", "shift"}));
  EXPECT_EQ(names_of(model.named_buffers()), (Strings{"mean", "variance", "positions", "table"}));
  EXPECT_EQ(model.state_dict().size(), 5);
  EXPECT_TRUE(matches(output_of(model, ones({1, 1, 2})), full({1, 1, 100}, 3.0), close));
}

TEST_P(OnnxModel, KeepsEveryNameThatATreeCanSpell) {
  const Strings in_file = {"onnx::Conv_1", "/a/b.0/c", "w", "w.scale", "w_scale", ".x", "y..z"};
  OnnxGraph graph;
  for (size_t i = 0; i < in_file.size(); ++i) graph.initializer(in_file[i], full({1}, 1.0 * (1 << i)));
  const onnx::Model model = graph.node("Sum", in_file, {"sum"}).output("sum").load(here());
  const auto state = model.state_dict();
  const Strings in_module = {"onnx::Conv_1", "/a/b.0/c", "w", "w_scale#4", "w_scale", "_x", "y__z"};
  for (size_t i = 0; i < in_module.size(); ++i) EXPECT_HOLDS(state.at(in_module[i]), 1.0 * (1 << i));
  EXPECT_HOLDS(model({}).at("sum"), 127);
}

TEST_P(OnnxModel, WeightsThatPyTorchMergedAreTrainedApart) {
  OnnxGraph graph;
  graph.input("x").initializer("a.bias", zeros({1})).output("y");
  graph.fields(bytes_field(1, bytes_field(1, "a.bias") + bytes_field(2, "b.bias") + bytes_field(3, "Identity_0") +
                                  bytes_field(4, "Identity")));
  graph.node("Add", {"x", "a.bias"}, {"sum"}).node("Sub", {"sum", "b.bias"}, {"y"});
  const onnx::Model model = onnx::load(OnnxFile(graph.model_message() + bytes_field(2, "pytorch")).path(), here());
  optim::SGD optimizer(model.parameters(), {.lr = 1});
  output_of(model, values({1})).backward();
  optimizer.step();
  EXPECT_HOLDS(model.state_dict().at("a.bias"), -1);
  EXPECT_HOLDS(model.state_dict().at("b.bias"), 1);
  EXPECT_EQ(graph.load(here()).parameters().size(), 1);
}

TEST_P(OnnxModel, TrainsAsTheSameModelWrittenByHand) {
  Perceptron written;
  const onnx::Model model = written.load(here());
  optim::AdamW optimizer(model.parameters(), {.lr = 0.05});
  optim::AdamW twin(
      std::vector{written.up.requires_grad_(), written.bias.requires_grad_(), written.down.requires_grad_()},
      {.lr = 0.05});
  const Tensor x = some_values({4, 2, 3}, 5);
  for (int step = 0; step < 4; ++step) {
    const Tensor loss = sum(square(output_of(model, x))), expected = sum(square(written(x)));
    EXPECT_TRUE(matches(loss, expected, {1e-3}));
    optimizer.zero_grad();
    twin.zero_grad();
    loss.backward();
    expected.backward();
    optimizer.step();
    twin.step();
  }
}

TEST_P(OnnxModel, FoldsNothingThroughAParameter) {
  OnnxGraph graph;
  graph.initializer("w", tensor({1.F, 2.F})).node("Neg", {"w"}, {"y"}).output("y");
  const onnx::Model model = graph.load(here());
  model.load_state_dict({{"w", tensor({5.F, 6.F})}});
  EXPECT_HOLDS(model({}).at("y"), -5, -6);
}

TEST_P(OnnxModel, IsSavedAndLoadedAsSafetensors) {
  const Perceptron other{.bias = ones({8})};
  const OnnxFile scratch("");
  save_tensors(scratch.folder() + "tuned.safetensors", other.load(here()).state_dict());
  const onnx::Model model = Perceptron().load(here());
  model.load_state_dict(TensorFile(scratch.folder() + "tuned.safetensors"));
  const Tensor x = some_values({2, 2, 3}, 6);
  EXPECT_TRUE(matches(output_of(model, x), other(x), close));
}

TEST_P(OnnxModel, CopiesShareWeightsAndClonesDoNot) {
  const Perceptron written;
  std::vector<onnx::Model> models;
  models.push_back(written.load(here()));
  models.push_back(models[0]);
  models.push_back(nn::clone(models[0]));
  models.erase(models.begin());
  onnx::Model copy = written.load(here());
  copy = models[0];
  copy.state_dict().at("down.weight").zero_();
  const Tensor x = some_values({1, 2, 3}, 7);
  EXPECT_HOLDS(output_of(models[0], x), 0, 0);
  EXPECT_TRUE(matches(output_of(models[1], x), written(x), close));
  for (const onnx::Model& model : models) EXPECT_EQ(model.parameters().size(), 3);
}

struct WithNewHead : nn::Module {
  onnx::Model backbone;
  nn::Linear head{child("head"), 2, 1};
};

TEST_P(OnnxModel, IsAPartOfYourOwnModule) {
  const WithNewHead net{nn::root(), Perceptron().load(cpu)};
  net.add_module("backbone", net.backbone);
  net.to(here());
  net.head(output_of(net.backbone, ones({1, 2, 3}))).backward();
  ASSERT_EQ(net.parameters().size(), 5);
  for (const Tensor& parameter : net.parameters()) EXPECT_EQ(parameter.grad().device(), here());
  EXPECT_TRUE(net.state_dict().contains("backbone.up.weight"));
}

TEST_P(OnnxModel, ConvertsWithItsCastsAndConstants) {
  // A mask as BERT has it. Were the constant to become infinite, the first result would be NaN.
  OnnxGraph graph;
  graph.input("x", float32, {2}).input("mask", int64, {2}).constant("lowest", tensor({-3.4e38F, -3.4e38F}));
  graph.initializer("w", tensor({2.F, 2.F})).node("Cast", {"mask"}, {"real"}, {{"to", float32}});
  graph.node("Mul", {"real", "lowest"}, {"bias"})
      .node("Mul", {"x", "w"}, {"twice"})
      .node("Add", {"twice", "bias"}, {"y"});
  const onnx::Model model = graph.output("y").load(here());
  model.to(float16);
  for (const DType given : {float32, float16}) {
    const Tensor y = model({{"x", values({1, 0}, given)}, {"mask", integers({0, 1})}}).at("y");
    EXPECT_TRUE(matches(y, values({2, -65504}, float16)));
  }
  model.to(float64);
  EXPECT_TRUE(
      matches(model({{"x", values({1, 0})}, {"mask", integers({0, 1})}}).at("y"), values({2, -3.4e38F}, float64)));
}

TEST_P(OnnxModel, ASingleMaskingNumberStaysFiniteInFloat16) {
  OnnxGraph graph;
  graph.input("x").constant("lowest", tensor(-3.4e38F)).node("Mul", {"x", "lowest"}, {"y"}).output("y");
  const onnx::Model model = graph.load(here());
  model.to(float16);
  EXPECT_HOLDS(output_of(model, values({0, 1})), 0, -65504);
}

TEST_P(OnnxModel, ShapeArithmeticKeepsItsPrecisionInFloat16) {
  OnnxGraph graph;  // float16 cannot hold 2051.
  graph.input("x").constant("twice", tensor({2.F})).node("Shape", {"x"}, {"shape"});
  graph.node("Cast", {"shape"}, {"real"}, {{"to", float32}}).node("Mul", {"real", "twice"}, {"larger"});
  graph.node("Cast", {"larger"}, {"size"}, {{"to", int64}}).node("ConstantOfShape", {"size"}, {"y"}).output("y");
  const onnx::Model model = graph.load(here());
  model.to(float16);
  EXPECT_TRUE(matches(output_of(model, ones({2051})), zeros({4102}, float16)));
}

TEST_P(OnnxModel, IntegerSumsAreNotLeftToOverflowInFloat16) {
  OnnxGraph graph;
  graph.input("x").node("MatMulInteger", {"x", "x"}, {"sums"}).node("Cast", {"sums"}, {"y"}, {{"to", float32}});
  const onnx::Model model = graph.output("y").load(here());
  model.to(float16);
  EXPECT_REFUSED(output_of(model, full({2, 2}, 255, uint8)), dtype, "MatMulInteger", "overflow");
}

TEST_P(OnnxModel, RunsUnderAutocast) {
  const Perceptron written;
  const Autocast autocast(bfloat16);
  const onnx::Model model = written.load(here());
  const Tensor x = some_values({3, 2, 3}, 8), y = output_of(model, x);
  EXPECT_EQ(y.dtype(), bfloat16);
  EXPECT_TRUE(matches(y, written(x), {0.02, 0.02}));
  sum(y).backward();
  EXPECT_EQ(model.parameters()[0].grad().dtype(), float32);
}

TEST_P(OnnxModel, ServesSeveralThreads) {
  const Perceptron written;
  const onnx::Model model = written.load(here());
  std::vector<std::future<void>> threads;
  for (int batch = 1; batch <= 4; ++batch) {
    threads.push_back(std::async(std::launch::async, [&, batch] {
      const NoGrad no_grad;
      const Tensor x = some_values({batch, 2, 3}, batch);
      for (int call = 0; call < 5; ++call) EXPECT_TRUE(matches(output_of(model, x), written(x), close));
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

TEST_F(OnnxModelOnGpu, MovesThereAndBack) {
  const Perceptron written;
  const onnx::Model model = written.load(cpu);
  const Tensor x = some_values({2, 2, 3}, 9);
  EXPECT_REFUSED(output_of(model, x.to(cuda)), device, "\"x\" is on cuda:0", "the model is on cpu");
  for (const Device device : {cuda, cpu}) {
    model.to(device);
    EXPECT_EQ(output_of(model, x).device(), device);
    EXPECT_TRUE(matches(output_of(model, x), written(x), close));
  }
}

/// The names of the kernels and copies that `work` queues.
std::string work_of(const std::function<void()>& work) {
  const Profile profile({.print = false});
  work();
  std::string names;
  for (const OpTime& op : profile.op_times()) names += op.name + "\n";
  return names;
}

TEST_F(OnnxModelOnGpu, ShapeArithmeticNeverWaitsAndConstantsAreUploadedOnce) {
  OnnxGraph graph;  // As PyTorch exports `x.expand(2, -1) / sqrt(x.shape[0]) + arange(x.shape[0]) + cos(offsets)`.
  graph.input("x").output("y").constant("two", tensor({int64_t{2}})).constant("offsets", zeros({2, 1}));
  graph.constant("zero", tensor(int64_t{0})).constant("one", tensor(int64_t{1}));
  graph.node("Shape", {"x"}, {"shape"}).node("Concat", {"two", "shape"}, {"wanted"}, {{"axis", 0}});
  graph.node("Shape", {"wanted"}, {"rank"}).node("ConstantOfShape", {"rank"}, {"ones"}, {{"value", ones({1}, int64)}});
  graph.node("Equal", {"wanted", "zero"}, {"keeps"}).node("Where", {"keeps", "ones", "wanted"}, {"sizes"});
  graph.node("Expand", {"x", "sizes"}, {"wide"}).node("Gather", {"shape", "zero"}, {"length"});
  graph.node("Cast", {"length"}, {"real"}, {{"to", float32}}).node("Sqrt", {"real"}, {"root"});
  graph.node("Range", {"zero", "length", "one"}, {"range"}).node("Cast", {"range"}, {"steps"}, {{"to", float32}});
  graph.node("Div", {"wide", "root"}, {"scaled"}).node("Cos", {"offsets"}, {"cosines"});
  const onnx::Model model = graph.node("Sum", {"scaled", "steps", "cosines"}, {"y"}).load(cuda);

  const Tensor x = full({4}, 2.0, cuda);
  const auto call = [&] { return output_of(model, x).cpu(); };
  const std::string upload = work_of([] { ones({2}).to(cuda).wait(); });
  ASSERT_FALSE(upload.empty());
  EXPECT_NE(work_of([&] { call().wait(); }).find(upload), std::string::npos);
  EXPECT_EQ(work_of([&] { call().wait(); }).find(upload), std::string::npos);
  const Tensor y = [&] {
    const NoHostWait no_wait;
    return call();
  }();
  EXPECT_HOLDS(y, 2, 3, 4, 5, 2, 3, 4, 5);
}

TEST_F(OnnxModelOnGpu, ASizeThatIsGivenOnTheCpuNeedsNoWait) {
  OnnxGraph graph;
  graph.input("x")
      .input("rows")
      .constant("rest", tensor({int64_t{-1}}))
      .node("Concat", {"rows", "rest"}, {"to"}, {{"axis", 0}});
  const onnx::Model model = graph.node("Reshape", {"x", "to"}, {"y"}).output("y").load(cuda);
  const Tensor x = ones({6}, cuda), rows = tensor({int64_t{2}});
  const NoHostWait no_wait;
  EXPECT_EQ(model({{"x", x}, {"rows", rows}}).at("y").shape(), Shape(2, 3));
}

OnnxGraph chain_of(const std::string& op, int length) {
  OnnxGraph graph;
  for (int i = 0; i < length; ++i)
    graph.node(op, {i == 0 ? "x" : std::to_string(i)}, {i + 1 == length ? "y" : std::to_string(i + 1)});
  return graph.input("x").output("y");
}

TEST_F(OnnxModelOnGpu, FusesItsNodes) {
  OnnxGraph graph;
  graph.input("x").node("Tanh", {"x"}, {"a"}).node("Neg", {"a"}, {"b"}).node("Exp", {"b"}, {"y"}).output("y");
  const onnx::Model model = graph.load(cuda);
  const Tensor x = ones({100}, cuda);
  x.wait();
  EXPECT_EQ(work_of([&] { output_of(model, x).wait(); }).substr(0, 13), "tanh+neg+exp,");
}

TEST_F(OnnxModelOnGpu, FreesEachValueAfterItsLastUse) {
  const onnx::Model model = chain_of("Softmax", 20).load(cuda);
  const Tensor x = ones({16, 64}, cuda);
  x.wait();
  const size_t before = gpu::memory_stats().device.live;
  gpu::reset_peak_memory_stats();
  output_of(model, x).wait();
  EXPECT_LE(gpu::memory_stats().device.peak_live - before, size_t{3} * 4096);
}

TEST_F(OnnxModelOnGpu, IsCaptured) {
  const Perceptron written;
  const onnx::Model model = written.load(cuda);
  const NoGrad no_grad;
  const auto step = capture([&](const Tensor& x) { return output_of(model, x); });
  for (int call = 0; call < 5; ++call) {
    const Tensor x = some_values({2, 2, 3}, call);
    EXPECT_TRUE(matches(step(x.to(cuda)), written(x), close));
  }
  EXPECT_EQ(step.graph_count(), 1);
}

TEST_F(OnnxModelOnGpu, IsOffloaded) {
  const Perceptron written;
  const onnx::Model model = written.load(cpu);
  model.offload(cuda);
  const Tensor x = some_values({2, 2, 3}, 10);
  for (int call = 0; call < 2; ++call) {
    page_all_out();
    EXPECT_TRUE(matches(output_of(model, x), written(x), close));
  }
  for (const Tensor& parameter : model.parameters()) EXPECT_TRUE(is_offloaded(parameter));
}

}  // namespace
}  // namespace wick::test
