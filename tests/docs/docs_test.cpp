// Runs the docs' code. Each `.inc` is one block of a page, which extract.cmake cuts out. A test declares what its block
// takes for granted, and checks what the page says of it. It is all outside namespace wick, as a reader's code is.

// A block's own `#include` must find its header already read.
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iostream>

#include <wick/distributed.h>
#include <wick/dlpack.h>
#include <wick/doctor.h>
#include <wick/eigen.h>
#include <wick/image.h>

#include "kernels/ops.h"
#include "tests/io/files.h"
#include "tests/support/devices.h"
#include "tests/support/expect.h"

#include "guide/guide.inc"

namespace wick::kernels::example {
#include "architecture/worked_example_adding_an_op.inc"
}

namespace {

using test::holds;
using test::matches;

constexpr test::Tolerance near{1e-4, 1e-4};

/// A small classifier with all that trains it, in an empty working folder.
class Docs : public test::OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    std::filesystem::current_path(folder_.path(""));
    net.to(device);
    loader = DataLoader({images, labels}, {.batch_size = 4, .device = device});
    first_loss_ = present_loss();
  }
  void TearDown() override { std::filesystem::current_path(outer_folder_); }

  bool has_learned() const { return present_loss() < first_loss_; }

  const LocalRng rng{{.seed = 1}};
  const Device device = GetParam();
  const Tensor images = randn({12, 4}), labels = argmax(images, 1);
  nn::Sequential net = nn::Sequential(nn::root()).add<nn::Linear>(4, 6);
  optim::AdamW optimizer{net.parameters(), {.lr = 0.01}};
  optim::Schedule schedule{optimizer, optim::cosine(100)};
  DataLoader<2> loader{{images, labels}};

 private:
  double present_loss() const { return cross_entropy(net(images.to(device)), labels.to(device)).item<double>(); }

  const std::filesystem::path outer_folder_ = std::filesystem::current_path();
  const test::Folder folder_;
  double first_loss_ = 0;
};

/// For blocks that name `cuda`.
using DocsOnGpu = Docs;

const auto by_device = [](const auto& instance) { return instance.param.is_cpu() ? "cpu" : "cuda"; };
INSTANTIATE_TEST_SUITE_P(, Docs, testing::Values(cpu, cuda), by_device);
INSTANTIATE_TEST_SUITE_P(, DocsOnGpu, testing::Values(cuda), by_device);

std::string printed_by(const std::function<void()>& action) {
  testing::internal::CaptureStdout();
  action();
  return testing::internal::GetCapturedStdout();
}

testing::AssertionResult contains(const std::string& text, const std::string& part) {
  return testing::AssertionResult(text.find(part) != std::string::npos) << "in: " << text;
}

namespace first_program {
#include "readme/a_first_program.inc"
}

TEST(DocsOnBestDevice, FirstProgram) {
  const std::string printed = printed_by(first_program::main);
  EXPECT_TRUE(contains(printed, "[1.0000, 2.0000, 3.0000]"));
  EXPECT_TRUE(contains(printed, gpu::is_available() ? "cuda:0" : gpu::diagnose().summary()));
}

// guide.md

TEST(DocsOnBestDevice, Tensors) {
#include "guide/tensors.inc"
  EXPECT_TRUE(holds(a.slice(1, 0, 2), std::vector<double>(8, 0)));
  EXPECT_LE(amax(a).item<float>(), 1);
  EXPECT_GE(largest, 21);
  EXPECT_TRUE(holds(a, values));
}

TEST(DocsOnTheCpu, CopyingAndAssigning) {
#include "guide/copying_and_assigning.inc"
  EXPECT_TRUE(holds(a, {5, 0, 0}));
  EXPECT_TRUE(holds(copy, {0, 0, 0}));
  EXPECT_TRUE(holds(alias, {1, 1, 1}));
}

#include "guide/gradients_2.inc"

TEST_P(Docs, Gradients) {
#include "guide/gradients.inc"
  EXPECT_TRUE(matches(w, 0.4 * w.grad(), near));

  const Tensor x = tensor({1.f, 2.f}, device).requires_grad_();
  EXPECT_TRUE(holds(cube(x), {1, 8}));
  EXPECT_TRUE(holds(grad({sum(cube(x))}, {x})[0], {3, 12}));
}

#include "guide/modules.inc"

TEST_P(Docs, Modules) {
#include "guide/modules_2.inc"
  for (const char* name : {"gain", "up.weight", "up.bias"}) EXPECT_TRUE(block.state_dict().contains(name));
  for (const char* name : {"0.weight", "3.up.weight"}) EXPECT_EQ(net.state_dict().at(name).device(), device);
  EXPECT_EQ(net(ones({1, 784}, device)).shape(), Shape(1, 10));
}

TEST_P(Docs, KeepingTheBestWeights) {
  const Tensor before = net.parameters()[0].detach().clone();
  cross_entropy(net(images.to(device)), labels.to(device)).backward();
#include "guide/keeping_the_best_weights.inc"
  EXPECT_TRUE(matches(net.parameters()[0], before));
}

TEST_P(Docs, AssigningToMembers) {
#include "guide/assigning_to_members.inc"
  const auto state = block.state_dict();
  EXPECT_TRUE(holds(state.at("gain"), std::vector<double>(256, 0)));
  EXPECT_TRUE(matches(state.at("down.weight"), block.down.weight));
  EXPECT_FALSE(state.contains("down.bias"));
  EXPECT_EQ(optimizer.parameters().size(), state.size());
}

TEST_P(Docs, TheLoop) {
#include "guide/optimizers_and_the_loop.inc"
  EXPECT_TRUE(has_learned());
}

TEST_P(Docs, ParameterGroups) {
  const std::vector matrices{net.parameters()[0]}, biases{net.parameters()[1]};
  const nn::Linear backbone{nn::root(device), 4, 4};
#include "guide/parameter_groups.inc"
  EXPECT_EQ(optimizer.lr(0), 3e-4);
  EXPECT_EQ(optimizer.lr(1), 1e-4);
  EXPECT_EQ(optimizer.lr(2), 1e-5);
}

TEST_P(Docs, Schedules) {
#include "guide/schedules.inc"
  EXPECT_DOUBLE_EQ(optimizer.lr(), 0.01 * 2 / 100);
}

TEST_P(Docs, AccumulationAndClipping) {
  std::vector<DataLoader<2>::Batch> parts;
  for (const auto& batch : loader) parts.push_back(batch);
  const auto whole = grad({cross_entropy(net(images.to(device)), labels.to(device))}, net.parameters());
#include "guide/accumulation_and_clipping.inc"
  EXPECT_TRUE(matches(norm, vector_norm(cat({whole[0].flatten(), whole[1]})), near));
  EXPECT_TRUE(has_learned());
}

TEST_P(Docs, YourOwnOptimizer) {
#include "guide/your_own_optimizer.inc"
  const Tensor w = tensor({1.f, -2.f}, device).requires_grad_();
  Signum signum({w}, 0.5);
  sum(w * w).backward();
  signum.step();
  EXPECT_TRUE(holds(w, {0.5, -1.5}, near));
}

TEST_P(Docs, Data) {
#include "guide/data.inc"
  DataLoader squares(Squares{}, {.batch_size = 4, .device = device});
  EXPECT_EQ(squares.size(), 250);
  EXPECT_TRUE(holds((*squares.begin())[1], {0, 1, 4, 9}));
}

TEST_P(Docs, UsingATrainedModel) {
  const Tensor batch = images, expected = argmax(net(images.to(device)), 1);
#include "guide/using_a_trained_model.inc"
  EXPECT_TRUE(matches(tensor(classes), expected));
}

// ops.md

TEST_P(Docs, Ops) {
  const Tensor x = (arange(16.0, device) - 8).view({1, 1, 4, 4}), logits = arange(6.0, device);
  const Tensor weight = ones({1, 1, 3, 3}, device), bias = ones({1}, device);
  const Tensor q = randn({2, 3, 4}, device), k = randn({2, 5, 4}, device);
#include "ops/ops.inc"
  EXPECT_TRUE(holds(y, {-21, -23, 4, 19}));
  EXPECT_TRUE(holds(indices, {5, 4, 3, 2, 1}));
  EXPECT_TRUE(matches(scores, bmm(q, k.transpose(1, 2)), near));
  EXPECT_EQ(amin(x).item<float>(), 0);
}

TEST_P(Docs, FusedOps) {
  const Tensor x = randn({2, 4}, device), weight = randn({3, 4}, device), bias = randn({3}, device);
  const Tensor stream = randn({1, 2, 768}, device), branch = randn_like(stream);
  const Tensor gain = randn({768}, device), shift = randn_like(gain);
  const Tensor table = zeros({5, 768}, device).requires_grad_(), labels = arange(2, device);
#include "ops/fused_ops.inc"
  EXPECT_TRUE(matches(hidden, gelu(linear(x, weight, bias), Approximate::tanh), near));
  EXPECT_TRUE(matches(normalized, layer_norm(stream + branch, {768}, gain, shift), near));
  EXPECT_TRUE(holds(loss, {std::log(5)}, near));
  EXPECT_TRUE(table.grad().defined());
}

TEST_P(Docs, Convolutions) {
  const nn::Conv2d conv1{nn::root(device), 2, 2, 1}, conv2{nn::root(device), 2, 2, 1};
  const nn::BatchNorm bn1{nn::root(device), 2}, bn2{nn::root(device), 2};
  const Tensor x = randn({2, 2, 3, 3}, device);
#include "ops/convolutions.inc"
  EXPECT_TRUE(matches(y, relu(bn2(conv2(relu(bn1(conv1(x))))) + x), near));
}

TEST_P(Docs, AttentionOnOneProjection) {
  const int batch = 1, length = 3, heads = 2, width = 4;
  const nn::Linear projection{nn::root(device), 4, 3 * heads * width};
  const Tensor x = randn({batch, length, 4}, device);
#include "ops/attention.inc"
  EXPECT_TRUE(matches(y[0][0], qkv[0][0][2].flatten(), near));  // The first query sees only the first value.
}

// layers.md

TEST_P(Docs, Layers) {
#include "layers/layers.inc"
  EXPECT_EQ(Stem{nn::root(device)}(randn({2, 3, 8, 8}, device)).shape(), Shape(2, 64, 2, 2));

  const std::string printed = printed_by([] {
#include "layers/layers_2.inc"
  });
  EXPECT_TRUE(contains(printed,
                       "  5    Linear(6272, 10)         62,730\n"
                       "63,114 parameters (63,114 trainable) and 65 buffer elements, in 252,720 bytes on cpu"));
}

TEST_P(Docs, Initialisation) {
  const nn::Conv2d conv{nn::root(device), 4, 50, 2};
  const nn::Linear head{nn::root(device), 4, 2};
  const Tensor position = zeros({800}, device).requires_grad_();
#include "layers/initialisation.inc"
  EXPECT_TRUE(holds(stddev(conv.weight), {0.1}, {.relative = 0.1}));
  EXPECT_TRUE(holds(stddev(position), {0.02}, {.relative = 0.1}));
  EXPECT_TRUE(holds(head.bias, {0, 0}));
}

TEST_P(Docs, AttentionLayer) {
  const Tensor x = randn({1, 2, 256}, device), memory = randn({1, 3, 256}, device);
  const Tensor is_padding = tensor({false, false, true}, device).view({1, 3});
#include "layers/attention.inc"
  EXPECT_TRUE(matches(z, attention(y, memory.slice(1, 0, 2), memory.slice(1, 0, 2)), near));
  EXPECT_EQ(shares.shape(), Shape(1, 8, 2, 3));
}

TEST_P(Docs, RecurrentLayers) {
  const Tensor x = randn({2, 2, 64}, device), more = randn({1, 2, 64}, device), lengths = tensor({1, 2});
#include "layers/recurrent_layers.inc"
  EXPECT_TRUE(holds(output[1][0], std::vector<double>(256, 0)));
  EXPECT_EQ(next.output.shape(), Shape(1, 2, 256));
}

TEST_P(Docs, ActivationCheckpointing) {
  struct Model : nn::Module {
    std::vector<Block> blocks = nn::repeat<Block>(child("blocks"), 2, 4);
    nn::Linear up{child("up"), 4, 8}, down{child("down"), 8, 4};

    Tensor operator()(Tensor x, const Tensor& skip) const {
#include "layers/activation_checkpointing.inc"
      return y;
    }
  };
  const Model model{nn::root(device)};
  const Tensor x = randn({2, 4}, device).requires_grad_();
  const Tensor plain = model.down(gelu(model.up(model.blocks[1](model.blocks[0](x))))) + x;
  EXPECT_TRUE(matches(grad({sum(model(x, x))}, {x})[0], grad({sum(plain)}, {x})[0], near));
}

// fusion.md

TEST_P(Docs, Fusion) {
  const Tensor x = tensor({-2.F, 0.F, 1.F, 3.F}, device);
  const Profile profile({.print = false});
#include "fusion/fusion.inc"
  EXPECT_EQ(total, 11);
  if (device.is_cuda()) {
    const std::string report = profile.report();
    EXPECT_NE(report.find("1 x mul+add+relu+sum, ended by item() at "), std::string::npos) << report;
  }
  EXPECT_TRUE(holds(y, {0, 1, 3, 7}));
}

TEST_P(DocsOnGpu, TimingAFormula) {
  const Tensor x = ones({4}, device);
  const Profile profile({.print = false});
#include "fusion/two_tiers.inc"
  EXPECT_GT(milliseconds, 0);
  int64_t launches = 0;
  for (const OpTime& op : profile.op_times()) launches += op.name.starts_with("mul+add+relu") ? op.count : 0;
  EXPECT_EQ(launches, 11);
}

// offload.md

struct OffloadedNet : nn::Module {
  nn::Linear first{child("first"), 4, 3}, second{child("second"), 3, 2};
  Tensor operator()(const Tensor& x) const { return second(first(x)); }
};

TEST_P(DocsOnGpu, Offloading) {
  using Net = OffloadedNet;
  const Net saved{nn::root(cuda)};
  const std::string path = "weights.safetensors";
  save_tensors(path, saved.state_dict());
  const Tensor x = randn({2, 4});
#include "offload/models_larger_than_the_gpu.inc"
  EXPECT_TRUE(is_offloaded(net.first.weight));
  EXPECT_TRUE(matches(y, saved(x.to(cuda))));
#include "offload/budgets.inc"
  EXPECT_EQ(gpu::memory_stats().device.limit, 2'000'000'000U);
  gpu::set_memory_limit(INT64_MAX);
#include "offload/weights_that_stay_in_their_file.inc"
  std::filesystem::resize_file(path, 0);
  EXPECT_TRUE(test::throws(ErrorKind::io, {path}, [&] { evaluate({net(x.to(cuda))}); }));
}

// mixed-precision.md

TEST_P(Docs, MixedPrecision) {
#include "mixed_precision/mixed_precision.inc"
  EXPECT_TRUE(has_learned());
  EXPECT_EQ(net.parameters()[0].grad().dtype(), float32);
}

TEST_P(Docs, LossScaling) {
#include "mixed_precision/loss_scaling_for_float16.inc"
  EXPECT_TRUE(has_learned());
}

// capture.md

TEST_P(Docs, CapturingAStep) {
  std::vector<Tensor> losses;
#include "capture/capturing_a_step.inc"
  EXPECT_TRUE(has_learned());
  EXPECT_EQ(schedule.step_count(), 3);
  EXPECT_EQ(step.graph_count(), device.is_cuda() ? 1 : 0);
}

// checkpoints.md

TEST_P(Docs, SavingAndResuming) {
  const auto step = [&](const Tensor& x, const Tensor& target) {
    optimizer.zero_grad();
    cross_entropy(net(x), target).backward();
    optimizer.step();
    schedule.step();
  };
  const auto run = [&](const std::string& path, int64_t epochs, double score) {
    const auto validate = [&](const nn::Module&) { return score; };
#include "checkpoints/saving_and_resuming_a_run.inc"
    return best;
  };
  EXPECT_EQ(run("run.safetensors", 1, 0.9), 0.9);
  schedule.step();
  EXPECT_EQ(run("run.safetensors", 2, 0.5), 0.9);
  EXPECT_EQ(schedule.step_count(), 6);
}

TEST_P(Docs, PublishedWeights) {
#include "checkpoints/loading_published_weights.inc"
  const auto names = Encoder{nn::root()}.state_dict();
  for (const char* name : {"attention.query.weight", "attention.output.dense.weight"})
    EXPECT_TRUE(names.contains(name));

  const nn::Module net = nn::root(device);
  const nn::Linear body{net.child("body"), 1, 1, {.bias = false}}, head{net.child("head"), 1, 1, {.bias = false}};
  const std::string path = "published.safetensors";
  save_tensors(path, {{"weight", full({1, 1}, 7.0)}, {"fc.weight", ones({9, 1})}});
#include "checkpoints/loading_published_weights_2.inc"
  EXPECT_TRUE(holds(body.weight, {7}));
  EXPECT_EQ(result.missing_keys, std::vector<std::string>{"head.weight"});
  EXPECT_TRUE(result.unexpected_keys.empty());
}

// distributed.md, as a group of one

TEST(DocsOnBestDevice, DataParallel) {
  struct Net : nn::Module {
    Tensor weight = param("weight", zeros({4, 4}));
    Tensor operator()(const Tensor& x) const { return linear(x, weight); }
  };
  const int seed = 0;
  const Tensor images = eye(4), labels = arange(4);
#include "distributed/training_on_several_gpus.inc"
  EXPECT_TRUE(matches(argmax(net.weight, 0), labels));

  for (auto [x, target] : loader) {
#include "distributed/batches.inc"
    EXPECT_TRUE(matches(loss, cross_entropy(net(x), target), near));
  }

  const test::Folder folder;
  const std::string path = folder.path();
  const Checkpoint state{.model = net};
#include "distributed/checkpoints.inc"
  EXPECT_TRUE(matches(TensorFile(path).load("model.weight"), net.weight));
}

// files.md

TEST_P(DocsOnGpu, TensorFiles) {
  std::filesystem::create_directory("gpt2");
  std::filesystem::create_directory("out");
  save_tensors("gpt2/model.safetensors", {{"ln_f.bias", ones({2})}, {"wte.weight", eye(2)}},
               {.metadata = {{"format", "pt"}}});
  std::ofstream("train-images-idx3-ubyte.gz") << std::string("\0\0\x08\x01\0\0\0\x02\x05\x06", 10);
#include "files/tensor_files.inc"
  EXPECT_EQ(weights.at("wte.weight").device(), cuda);
  EXPECT_TRUE(holds(load_tensor("images.npy"), {5, 6}));

  save_tensors("linear.safetensors", {{"weight", ones({3, 2})}, {"bias", arange(3.0)}});
#include "files/loading_a_model.inc"
  EXPECT_TRUE(matches(model.bias, arange(3.0).to(bfloat16)));

  const std::string printed = printed_by([] {
#include "files/part_of_a_file.inc"
    EXPECT_EQ(format, "pt");
    EXPECT_TRUE(holds(bias, {1, 1}));
    EXPECT_TRUE(holds(table, {1, 0, 0, 1}));
  });
  EXPECT_TRUE(contains(printed, "wte.weight[2, 2]float32"));

#include "files/saving.inc"
  EXPECT_EQ(TensorFile("model.safetensors").metadata().at("format"), "pt");
  EXPECT_EQ(load_tensors("out").size(), weights.size());
}

// images.md. A function that is inline and not called needs nothing linked.

}  // namespace

inline void check_image_blocks(Device device) {
  const auto write_gray = [](const std::filesystem::path& path) {
    save_image("gray.png", full({3, 8, 12}, 51, uint8));
    std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
    std::filesystem::rename("gray.png", path);
  };
  for (const char* path : {"cat.jpg", "train/cat/1.jpg", "train/dog/2.png"}) write_gray(path);
#include "images/images.inc"
  EXPECT_TRUE(holds(input[{0, 0, 0}], {(0.2 - 0.485) / 0.229}, near));
  EXPECT_EQ(load_image("small.png").shape(), Shape(3, 224, 224));

  Tensor seen_images, seen_labels;
  const auto step = [&](const Tensor& x, const Tensor& target) { seen_images = x, seen_labels = target; };
#include "images/a_folder_per_class.inc"
  EXPECT_TRUE(holds(seen_images[{range(), 0, 0, 0}], {-0.6, -0.6}, near));
  EXPECT_TRUE(holds(sort(seen_labels).values, {0, 1}));

  device = cpu;  // A GPU would need nvJPEG, which tests/image has a stand-in for.
  seen_images = Tensor();
  {
#include "images/decoding_on_the_gpu.inc"
  } EXPECT_TRUE(matches(seen_images, full({2, 3, 224, 224}, -0.6), near));
}

namespace {

TEST_P(Docs, Images) {
#ifdef WICK_TEST_HAS_IMAGE
  check_image_blocks(device);
#else
  GTEST_SKIP() << "compiled, but this build has no wick::image";
#endif
}

// moving-data.md

TEST_P(DocsOnGpu, MovingData) {
  const int h = 2, w = 1, pitch = 4;
  uint8_t pixels[] = {1, 2, 3, 99, 4, 9, 5, 99};
  const auto model = [](const Tensor& x) { return x.flatten() / 255; };
#include "moving_data/moving_data.inc"
  EXPECT_EQ(best, 4);
}

TEST_P(DocsOnGpu, Streams) {
  const Tensor x = tensor({-1.f, 2.f}, cuda);
  Tensor y, z;
#include "moving_data/streams_and_threads.inc"
  EXPECT_TRUE(holds(z, {1, 3}));
}

// embedding.md

TEST_P(DocsOnGpu, YourOwnStream) {
  const gpu::Stream owner;
  const gpu::StreamGuard filling(owner);
  const Tensor memory = arange(1024.0, cuda) - 1;
  auto* const stream = owner.native();
  float* const buffer = memory.data<float>();
#include "embedding/your_own_stream.inc"
  EXPECT_EQ(gpu::current_stream().native(), stream);
  EXPECT_EQ(result, y.data<const float>());
  EXPECT_TRUE(holds(y.slice(0, 0, 4), {0, 0, 2, 4}));
}

TEST_P(Docs, Dlpack) {
  const Tensor x = tensor({1.f, 2.f}, device);
#include "embedding/dlpack.inc"
  EXPECT_EQ(alias.data<const float>(), x.data<const float>());
  EXPECT_TRUE(matches(alias, x));
}

TEST(DocsOnTheCpu, Eigen) {
#include "embedding/eigen.inc"
  EXPECT_TRUE(holds(vector_norm(points[0]), {1}, near));
  EXPECT_TRUE(holds(points[1] - centred[1], {centre.x(), centre.y(), centre.z()}, near));
}

TEST(DocsOnTheCpu, ThreadsAndMessages) {
  const int threads = get_num_threads();
#include "embedding/threads_and_messages.inc"
  EXPECT_EQ(get_num_threads(), 2);
  EXPECT_TRUE(printed_by([] { const Profile profile; }).starts_with("[ml] "));
  set_message_handler({});
  set_num_threads(threads);
}

// The other pages

TEST(DocsOnBestDevice, Troubleshooting) {
#include "troubleshooting/troubleshooting.inc"
  EXPECT_EQ(why.usable(), best_device().is_cuda());
  EXPECT_EQ(report.diagnosis.cause, why.cause);
}

TEST(DocsOnTheCpu, AddingAnOp) {
  using kernels::example::Softsign;
  EXPECT_EQ(Softsign::value(-3.f), -0.75f);
  EXPECT_EQ(Softsign::grad(2.f, -3.f), 0.125f);
}

}  // namespace

#include "all_were_included.inc"
