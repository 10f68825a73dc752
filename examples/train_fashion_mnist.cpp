// Trains a small network on Fashion-MNIST. The host waits for the GPU once per epoch, to print the figures.

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <numbers>
#include <stdexcept>
#include <string>

#include <wick/wick.h>

#include "examples/command_line.h"
#include "examples/stopwatch.h"

using namespace wick;
using example::Stopwatch;

namespace {

constexpr int64_t side = 28, pixels = side * side, classes = 10, batch_size = 128;
constexpr double peak_lr = 2e-3;

struct Mlp : nn::Module {
  nn::Linear first{child("first"), pixels, 512};
  nn::Linear second{child("second"), 512, 256};
  nn::Linear head{child("head"), 256, classes};

  /// The images come as bytes, a quarter of their size as floats, and are scaled on the device.
  Tensor operator()(const Tensor& images) const { return head(relu(second(relu(first(images.flatten(1) / 255))))); }
};

struct Split {
  Tensor images;  ///< uint8 [count, 28, 28]
  Tensor labels;  ///< int64 [count]
};

/// The file as published, or as gunzip and other unpackers name it.
std::string find_file(const std::string& folder, const std::string& stem, const std::string& kind) {
  const std::string start = folder + "/" + stem;
  for (const std::string& ending : {"-" + kind + ".gz", "-" + kind, "." + kind}) {
    if (access((start + ending).c_str(), F_OK) == 0) return start + ending;
  }
  throw std::runtime_error("there is no \"" + start + "-" + kind +
                           ".gz\". Install the package dataset-fashion-mnist, run scripts/demo.sh to get the files, "
                           "or name their folder with --data.");
}

Split load_split(const std::string& folder, const std::string& name) {
  const std::string images_path = find_file(folder, name + "-images", "idx3-ubyte");
  const std::string labels_path = find_file(folder, name + "-labels", "idx1-ubyte");
  const Tensor images = load_tensor(images_path), labels = load_tensor(labels_path);
  const auto refuse = [](const std::string& path, const Tensor& found, const std::string& wanted) {
    throw std::runtime_error("\"" + path + "\" holds " + to_string(found.dtype()) + " " + to_string(found.shape()) +
                             ", but must hold " + wanted + ".");
  };
  if (images.dtype() != uint8 || images.numel() == 0 || images.dim() != 3 ||
      images.shape() != Shape{images.size(0), side, side}) {
    refuse(images_path, images, "uint8 images of 28 x 28");
  }
  if (labels.dtype() != uint8 || labels.shape() != Shape{images.size(0)} || amax(labels).item<int>() >= classes) {
    refuse(labels_path, labels, std::to_string(images.size(0)) + " uint8 labels from 0 to 9");
  }
  return {images, labels.to(int64)};
}

/// One epoch's bar, redrawn ten times a second on a terminal and left out anywhere else.
class ProgressBar {
 public:
  ProgressBar(std::string title, int64_t steps) : title_(std::move(title)), steps_(steps) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (is_shown_) std::printf("\r\033[K");
  }

  void update(int64_t step, const Tensor& loss) {
    if (!is_shown_ || clock_.seconds() < next_draw_) return;
    // `item()` alone would stall the GPU. Start a download, and read it in whichever later step finds it done.
    if (!download_.defined()) download_ = loss.detach().to(cpu);
    if (!download_.ready()) return;
    constexpr int width = 24;
    const double seconds = clock_.seconds();
    std::printf("\r%s  [%-*s]  loss %.4f  %.0f images/s\033[K", title_.c_str(), width,
                std::string(width * step / steps_, '#').c_str(), download_.item<double>(),
                static_cast<double>(step * batch_size) / seconds);
    std::fflush(stdout);
    download_ = Tensor();
    next_draw_ = seconds + 0.1;
  }

 private:
  std::string title_;
  int64_t steps_;
  bool is_shown_ = isatty(STDOUT_FILENO) == 1;
  Stopwatch clock_;
  double next_draw_ = 0;
  Tensor download_;
};

/// Trains for one epoch, counted from 0, and returns its mean loss. The rate falls along a cosine over all `epochs`.
double train_epoch(const Mlp& model, optim::Optimizer& optimizer, DataLoader<2>& loader, int64_t epoch, int64_t epochs,
                   const std::string& title) {
  model.train();
  ProgressBar bar(title, loader.size());
  Tensor total_loss = zeros({}, model.placement().device);
  const auto steps = static_cast<double>(loader.size());
  int64_t step = 0;
  for (auto [images, labels] : loader) {
    const double progress = (epoch + step / steps) / epochs;
    optimizer.set_lr(peak_lr * (1 + std::cos(std::numbers::pi * progress)) / 2);
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(model(images), labels);
    loss.backward();
    optimizer.step();
    total_loss += loss.detach();
    bar.update(++step, loss);
  }
  return total_loss.item<double>() / steps;
}

double accuracy_on(const Split& split, const Mlp& model) {
  const NoGrad no_grad;
  model.eval();
  const Device device = model.placement().device;
  Tensor correct = zeros({}, {.dtype = int64, .device = device});
  // At the training batch's size the products need no kernel that is not loaded already.
  DataLoader loader({split.images, split.labels}, {.batch_size = batch_size, .device = device});
  for (auto [images, labels] : loader) correct += sum(argmax(model(images), 1) == labels);
  return correct.item<double>() / static_cast<double>(split.labels.numel());
}

Device choose_device(const example::Flags& flags) {
  const Device device = flags.has("device") ? Device::parse(flags.text("device", "")) : best_device();
  if (device.is_cuda()) {
    const gpu::Diagnosis diagnosis = gpu::diagnose(device);
    if (!diagnosis.usable()) throw std::runtime_error("cannot use " + to_string(device) + ". " + diagnosis.summary());
    gpu::warm_up({.device = device});  // The GPU starts while the files are unpacked.
  } else if (!flags.has("device")) {
    std::printf("No GPU: %s\n", gpu::diagnose().summary().c_str());
  }
  return device;
}

void train(const example::Flags& flags) {
  const std::string model_name = flags.choice("model", {"mlp"});
  const int64_t epochs = flags.integer("epochs", 10, 1, 1'000'000);
  const auto seed = static_cast<uint64_t>(flags.integer("seed", 0, 0, INT64_MAX));
  const std::string folder = flags.text("data", "/usr/share/datasets/fashion-mnist");
  const Device device = choose_device(flags);

  const Split training = load_split(folder, "train"), test = load_split(folder, "t10k");
  const int64_t count = training.labels.numel();
  std::printf("Training the %s on %s with %s images\n", model_name.c_str(), to_string(device).c_str(),
              std::to_string(count).c_str());

  manual_seed(seed);
  const Mlp model{nn::root(device)};
  optim::AdamW optimizer(model.parameters(), {.lr = peak_lr});
  DataLoader loader({training.images, training.labels},
                    {.batch_size = batch_size, .shuffle = true, .seed = seed, .device = device, .prefetch_factor = 8});

  double accuracy = 0;
  for (int64_t epoch = 0; epoch < epochs; ++epoch) {
    const std::string title = "epoch " + std::to_string(epoch + 1) + "/" + std::to_string(epochs);
    const Stopwatch clock;
    const double loss = train_epoch(model, optimizer, loader, epoch, epochs, title);
    const double seconds = clock.seconds();
    accuracy = accuracy_on(test, model);
    std::printf("%-11s  loss %.4f  accuracy %.4f  %.0f images/s\n", title.c_str(), loss, accuracy, count / seconds);
    std::fflush(stdout);
  }
  std::printf("test accuracy %.4f\n", accuracy);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(
      {"train_fashion_mnist",
       "Trains a classifier on Fashion-MNIST. Each epoch prints its mean loss and the accuracy on the test images.",
       {{"device", "D", "cpu, cuda or cuda:N. Default: a GPU where there is one."},
        {"model", "mlp", "The network. The only one is mlp, with layers of 784, 512, 256 and 10."},
        {"epochs", "N", "Passes over the training images. Default: 10."},
        {"seed", "N", "Fixes the first weights and the order of the images. Default: 0."},
        {"data", "DIR", "The folder with the four IDX files. Default: /usr/share/datasets/fashion-mnist."}},
       train},
      argc, argv);
}
