// Fine-tuning on a text file. Only low-rank adapters are trained, so the model's own weights may be quantised.

#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <sstream>

#include <wick/adapters.h>
#include <wick/watch.h>

#include "examples/interrupt.h"
#include "examples/llama/commands.h"
#include "examples/llama/trainer.h"
#include "examples/stopwatch.h"

using namespace wick;

namespace llama {
namespace {

nn::AdapterOptions choose_adapters(const example::Flags& flags) {
  if (flags.has("adapters") && (flags.has("rank") || flags.has("alpha") || flags.has("targets"))) {
    throw example::UsageError("with --adapters, the rank, alpha and targets are those that were saved.");
  }
  const int64_t rank = flags.integer("rank", 8, 1, 4096);
  nn::AdapterOptions options{.rank = rank, .alpha = flags.number("alpha", 2 * static_cast<double>(rank), 1e-6, 1e6)};
  std::istringstream targets(flags.text("targets", "q_proj,k_proj,v_proj,o_proj,gate_proj,up_proj,down_proj"));
  for (std::string name; std::getline(targets, name, ',');) options.targets.push_back(name);
  return options;
}

/// The text in windows of `context` tokens and one more, which is also the first of the next window.
Tensor cut_windows(const Tensor& tokens, int64_t context, int64_t batch) {
  const int64_t windows = (tokens.numel() - 1) / context;
  if (windows < batch) {
    throw std::runtime_error("the text has " + std::to_string(tokens.numel()) + " tokens and one step takes " +
                             std::to_string(batch * context + 1) +
                             ", so give more text, or lower --batch or --context.");
  }
  return tokens[arange(windows).unsqueeze(1) * context + arange(context + 1)];
}

/// A folder that cannot be written shows now, and not after hours. Of the adapters in it, only those that this run
/// continues may be replaced.
void prepare_folder(const std::string& folder, const std::string& continued) {
  std::error_code error;
  if (std::filesystem::exists(folder + "/adapter_config.json", error) &&
      !std::filesystem::equivalent(folder, continued, error)) {
    throw std::runtime_error("\"" + folder +
                             "\" has adapters already; choose another --out, delete them, or train them further by "
                             "naming the folder with --adapters too.");
  }
  std::filesystem::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) == 0) return;
  throw std::runtime_error("cannot write to \"" + folder + "\"; choose another --out.");
}

void report_memory(Device device) {
  const gpu::MemoryStats stats = gpu::memory_stats(device);
  std::printf("Tensors took at most %zu MiB of %s, on which %zu MiB are in use in all\n", stats.device.peak_live >> 20,
              to_string(device).c_str(), (stats.total - stats.free) >> 20);
}

void finetune(const example::Flags& flags) {
  const nn::AdapterOptions adapters = choose_adapters(flags);
  const int64_t steps = flags.integer("steps", 100, 1, INT32_MAX), batch = flags.integer("batch", 1, 1, 1 << 16);
  const int64_t report_every = flags.integer("report-every", std::max<int64_t>(1, steps / 20), 1, INT32_MAX);
  const double lr = flags.number("lr", 2e-4, 0, 1);
  const std::string out = flags.text("out", "llama-adapters");
  manual_seed(static_cast<uint64_t>(flags.integer("seed", 0, 0, INT64_MAX)));
  const Setup setup(flags);
  const Device device = setup.settings.device;
  const int64_t context = setup.context(flags, 512);
  DataLoader loader({cut_windows(tensor(setup.read_tokens(flags)), context, batch)},
                    {.batch_size = batch, .shuffle = !flags.has("in-order"), .drop_last = true, .device = device});
  prepare_folder(out, setup.adapters);

  const Model model = setup.load_model(0, batch * context);
  if (setup.adapters.empty()) nn::add_adapters(model, adapters);
  Trainer trainer(model, lr, steps);

  const example::Interrupt interrupt;
  ProgressBar bar("training", steps);
  example::Stopwatch clock;
  const Tensor total = zeros({}, device);
  int64_t step = 0, reported = 0;
  for (bool is_over = false; !is_over;) {
    for (auto [windows] : loader) {
      total.add_(trainer.step(windows));
      bar.advance();
      is_over = ++step == steps || interrupt.requested();
      if (!is_over && step % report_every != 0) continue;
      // Only a report makes the host wait for the GPU.
      const auto count = static_cast<double>(step - std::exchange(reported, step));
      const double loss = total.item<double>() / count;
      if (!std::isfinite(loss))
        throw std::runtime_error("the loss is no longer finite, so nothing is saved; lower --lr.");
      bar.clear();
      std::printf("step %s  loss %.5f  %.0f tokens/s\n", std::to_string(step).c_str(), loss,
                  count * static_cast<double>(batch * context) / std::exchange(clock, {}).seconds());
      std::fflush(stdout);
      total.zero_();
      if (is_over) break;
    }
  }
  nn::save_adapters(out, model, setup.source.path);
  if (device.is_cuda()) report_memory(device);
  std::printf("Saved the adapters after step %s in %s\n", std::to_string(step).c_str(), out.c_str());
}

}  // namespace

example::Program finetune_command() {
  return {"finetune", "Trains low-rank adapters on a text file, and saves them at the end or on Ctrl-C.",
          with_model_flags(
              {{"data", "FILE", "The text, which may also follow the flags."},
               {"out", "DIR", "A new folder for the adapters, or that of --adapters. Default: llama-adapters."},
               {"steps", "N", "Default: 100."},
               {"batch", "N", "Windows of text in a step. Default: 1."},
               {"context", "N", "Tokens in a window. Default: 512."},
               {"lr", "RATE", "The peak learning rate. Default: 2e-4."},
               {"rank", "N", "Of the adapters. Default: 8."},
               {"alpha", "A", "The adapters' results are scaled by this over the rank. Default: twice the rank."},
               {"targets", "NAME,...", "The layers to adapt, such as q_proj,v_proj. Default: all but lm_head."},
               {"report-every", "N", "Steps between lines of output. Default: 5% of them."},
               {"seed", "N", "Fixes the order of the windows, and the first adapters. Default: 0."},
               {"in-order", nullptr, "Do not shuffle the windows."}}),
          finetune, "[FILE]"};
}

}  // namespace llama
