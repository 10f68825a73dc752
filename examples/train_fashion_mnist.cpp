// Trains a small network on Fashion-MNIST. The host waits for the GPU once per epoch, to print the figures.
// Under mpirun the ranks split each batch.

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <wick/watch.h>
#include <wick/wick.h>

#include "examples/interrupt.h"
#include "examples/ranks.h"
#include "examples/stopwatch.h"

using namespace wick;

namespace {

constexpr int64_t side = 28, pixels = side * side, classes = 10, batch_size = 128;
/// What is measured after each epoch.
constexpr const char* figures[] = {"train_loss", "test_loss", "test_accuracy"};

struct Mlp : nn::Module {
  nn::Linear first{child("first"), pixels, 512};
  nn::Linear second{child("second"), 512, 256};
  nn::Linear head{child("head"), 256, classes};

  /// The images come as bytes, a quarter of their size as floats, and are scaled on the device.
  Tensor operator()(const Tensor& images) const {
    const Tensor hidden = relu(first(images.flatten(1) / 255));
    return head(relu(second(hidden)));
  }
};

/// Halves the height and the width.
struct ConvBlock : nn::Module {
  int64_t in, out;
  nn::Conv2d conv{child("conv"), in, out, 3, {.padding = 1, .bias = false}};
  nn::BatchNorm norm{child("norm"), out};

  Tensor operator()(const Tensor& x) const { return max_pool2d(conv(x, norm, Activation::relu), 2); }
};

struct Cnn : nn::Module {
  ConvBlock first{child("first"), 1, 32};
  ConvBlock second{child("second"), 32, 64};
  nn::Dropout drop{child("drop"), 0.25};
  nn::Linear hidden{child("hidden"), 64 * pixels / 16, 128};
  nn::Linear head{child("head"), 128, classes};

  Tensor operator()(const Tensor& images) const {
    const Tensor features = second(first(images.unsqueeze(1) / 255)).flatten(1);
    return head(relu(hidden(drop(features))));
  }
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

/// The mean loss and the accuracy.
template <class Model>
Tensor evaluate(const Model& model, const Split& split, const distributed::ProcessGroup& group) {
  const NoGrad no_grad;
  model.eval();
  const Device device = group.device();
  Tensor loss = zeros({}, device), correct = zeros({}, device);
  // At the training batch's size the products need no kernel that is not loaded already.
  DataLoader loader({split.images, split.labels}, {.batch_size = batch_size, .device = device, .shard = group.shard()});
  for (auto [images, labels] : loader) {
    const Tensor logits = model(images);
    loss += cross_entropy(logits, labels, {.reduction = Reduction::sum});
    correct += sum(argmax(logits, 1) == labels);
  }
  const Tensor sums = stack({loss, correct});
  group.all_reduce(sums);
  return sums.to(cpu) / split.labels.numel();
}

/// `history` has a row of `figures` for each epoch. A folder that cannot be written is an error only if the user chose
/// it.
void write_curves(const example::Flags& flags, const std::string& model_name, const Tensor& history) {
  const std::string stem = flags.text("curves", "fashion_mnist_" + model_name);
  try {
    std::ofstream csv(stem + ".csv");
    csv << "epoch";
    for (const char* name : figures) csv << ',' << name;
    for (int64_t row = 0; row < history.size(0); ++row) {
      csv << '\n' << row + 1;
      for (const double value : history[row].to_vector<double>()) csv << ',' << value;
    }
    if (!(csv << '\n' << std::flush)) throw std::runtime_error("cannot write \"" + stem + ".csv\".");

    std::vector<Plot> plots;
    for (const char* name : figures) {
      const Series series{.x = arange(history.size(0)) + 1, .y = history.select(1, plots.size())};
      plots.push_back({.title = name, .x_label = "epoch", .series = {series}});
    }
    save_plots(stem + ".svg", plots);
  } catch (const std::runtime_error& error) {
    if (flags.has("curves")) throw;
    std::fprintf(stderr, "No curves: %s Name another place with --curves.\n", error.what());
  }
}

/// Returns the exit status.
template <class Model>
int train(const example::Flags& flags, const std::string& model_name) {
  const int64_t epochs = flags.integer("epochs", 10, 1, 1'000'000);
  const auto seed = static_cast<uint64_t>(flags.integer("seed", 0, 0, INT64_MAX));
  const std::string folder = flags.text("data", "/usr/share/datasets/fashion-mnist");
  const std::string path = flags.text("checkpoint", "");
  const distributed::ProcessGroup group = example::join_group(flags);  // The GPU starts while the files are unpacked.
  const Device device = group.device();
  const Split training = load_split(folder, "train"), test = load_split(folder, "t10k");

  use_deterministic_algorithms(true);
  manual_seed(seed + group.rank());
  const Model model{nn::root(device)};
  const distributed::DataParallel parallel(model, group);
  DataLoader loader({training.images, training.labels}, {.batch_size = batch_size,
                                                         .shuffle = true,
                                                         .seed = seed,
                                                         .device = device,
                                                         .prefetch_factor = 8,
                                                         .shard = group.shard()});
  optim::AdamW optimizer(model.parameters(), {.lr = 2e-3});
  optim::Schedule schedule(optimizer, optim::cosine(epochs * loader.size()));
  Tensor total_loss = zeros({}, device), history = zeros({0, 3});
  const auto step = capture([&](const Tensor& images, const Tensor& labels, int64_t joined_batch_size) {
    optimizer.zero_grad();
    // The mean of this over the ranks is the mean over the joined batch, however unevenly that is split.
    const double share = static_cast<double>(joined_batch_size) / group.size();
    Tensor loss = cross_entropy(model(images), labels, {.reduction = Reduction::sum}) / share;
    loss.backward();
    optimizer.step();
    schedule.step();
    total_loss += loss.detach();
    return loss;
  });

  const Checkpoint state{.model = model,
                         .optimizer = &optimizer,
                         .schedule = &schedule,
                         .loader = &loader,
                         .extras = {{"total_loss", &total_loss}, {"history", &history}}};
  std::optional<example::Interrupt> interrupt;
  if (flags.has("checkpoint")) {
    interrupt.emplace();
    if (access(path.c_str(), F_OK) == 0) {
      load_checkpoint(group, path, state);
      std::printf("Resuming %s after step %s\n", path.c_str(), std::to_string(schedule.step_count()).c_str());
    } else {
      save_checkpoint(group, path, state);  // A path that cannot be written fails now, before there is work to lose.
    }
  }
  std::optional<ScalarLog> log;
  if (flags.has("log") && group.rank() == 0) log.emplace(flags.text("log", ""));
  const auto must_stop = [&] { return interrupt && example::holds_on_any_rank(group, interrupt->requested()); };
  std::printf("Training the %s on %s with %s images%s\n", model_name.c_str(), to_string(device).c_str(),
              std::to_string(training.labels.numel()).c_str(),
              group.size() > 1 ? (", on " + std::to_string(group.size()) + " ranks").c_str() : "");
  std::fflush(stdout);

  while (loader.epoch() < epochs) {
    const std::string title = "epoch " + std::to_string(loader.epoch() + 1) + "/" + std::to_string(epochs);
    const int64_t samples_left = training.labels.numel() - loader.position();
    const example::Stopwatch clock;
    ProgressBar bar(title, loader.size(), {.done = loader.position() / batch_size, .enabled = group.rank() == 0});
    model.train();
    for (auto [images, labels] : loader) {
      const Tensor loss = step(images, labels, loader.joined_batch_size());
      if (log) log->add("batch_loss", loss, schedule.step_count());
      bar.show("loss", loss);
      bar.advance();
      if (must_stop()) break;
    }
    bar.clear();
    group.all_reduce(total_loss, distributed::ReduceOp::mean);
    // Unless the loop was left early, the loader is at the start of the next epoch.
    if (loader.position() == 0) {
      const float loss = total_loss.item<float>() / static_cast<float>(loader.size());
      const double rate = static_cast<double>(samples_left) / clock.seconds();
      history = cat({history, cat({tensor({loss}), evaluate(model, test, group)}).unsqueeze(0)});
      total_loss.zero_();
      for (size_t i = 0; log && i < std::size(figures); ++i)
        log->add(figures[i], history[-1][i], schedule.step_count());
      std::printf("%-11s  loss %.4f  accuracy %.4f  %.0f images/s\n", title.c_str(), loss,
                  history[{-1, 2}].item<double>(), rate);
      std::fflush(stdout);
    }
    if (interrupt) save_checkpoint(group, path, state);
    if (history.numel() != 0 && group.rank() == 0) write_curves(flags, model_name, history);
    if (log) log->flush();
    if (must_stop() && loader.epoch() < epochs) {
      std::printf("Saved %s after step %s; the same command goes on from there\n", path.c_str(),
                  std::to_string(schedule.step_count()).c_str());
      return interrupt->exit_status();
    }
  }
  std::printf("test accuracy %.4f\n", evaluate(model, test, group)[1].template item<double>());
  return 0;
}

void train_chosen(const example::Flags& flags) {
  const std::string model_name = flags.choice("model", {"mlp", "cnn"});
  const int status = model_name == "mlp" ? train<Mlp>(flags, model_name) : train<Cnn>(flags, model_name);
  if (status != 0) std::exit(status);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(
      {"train_fashion_mnist",
       "Trains a classifier on Fashion-MNIST. Each epoch prints its mean loss and the accuracy on the test images.",
       {example::device_flag,
        {"model", "mlp|cnn", "Three linear layers, or two convolutions and then two. Default: mlp."},
        {"epochs", "N", "Passes over the training images. Default: 10."},
        {"seed", "N", "Fixes the first weights, the dropout and the order of the images. Default: 0."},
        {"data", "DIR", "The folder with the four IDX files. Default: /usr/share/datasets/fashion-mnist."},
        {"checkpoint", "FILE", "Saves the run there after each epoch and on Ctrl-C, and resumes it if it exists."},
        {"curves", "STEM", "Writes the losses and accuracy to STEM.csv and STEM.svg. Default: fashion_mnist_MODEL."},
        {"log", "DIR", "Also logs those and each step's loss there, for TensorBoard and as CSV and SVG."}},
       train_chosen},
      argc, argv);
}
