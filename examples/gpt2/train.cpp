#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>

#include <wick/watch.h>

#include "examples/generation.h"
#include "examples/gpt2/commands.h"
#include "examples/gpt2/folder.h"
#include "examples/interrupt.h"
#include "examples/ranks.h"
#include "examples/stopwatch.h"
#include "examples/text_file.h"

using namespace wick;

namespace gpt2 {
namespace {

struct Settings {
  Settings(const example::Flags& flags, int ranks)
      : steps(flags.integer("steps", 100, 1, INT32_MAX)),
        batch(flags.integer("batch", int64_t{4} * ranks, 1, 1 << 20)),
        context(flags.integer("context", 256, 1, 1 << 20)),
        warm_up(flags.integer("warm-up", steps / 20, 0, steps - 1)),
        report_every(flags.integer("report-every", std::max<int64_t>(1, steps / 20), 1, INT32_MAX)),
        save_every(flags.integer("save-every", 1000, 1, INT32_MAX)),
        seed(static_cast<uint64_t>(flags.integer("seed", 0, 0, INT64_MAX))),
        lr(flags.number("lr", 1e-4, 0, 1)),
        dropout(flags.number("dropout", 0, 0, 0.9)),
        checkpoint(flags.text("checkpoint", "")),
        out(flags.text("out", "gpt2-tuned")) {
    if (batch % ranks == 0) return;
    throw example::UsageError("--batch is " + std::to_string(batch) + ", but must be a multiple of the " +
                              std::to_string(ranks) + " ranks.");
  }

  int64_t steps, batch, context, warm_up, report_every, save_every;
  uint64_t seed;
  double lr, dropout;
  std::string checkpoint, out;
};

std::string text_path(const example::Flags& flags) {
  if (flags.words().size() + (flags.has("data") ? 1 : 0) != 1) throw example::UsageError("give one text file.");
  return flags.has("data") ? flags.text("data", "") : flags.words()[0];
}

/// The text in windows of `context` tokens, each with the tokens that follow its own.
std::array<Tensor, 2> read_windows(const std::string& path, const Source& source, const Settings& settings) {
  if (settings.context > source.config.positions) {
    throw example::UsageError("--context is " + std::to_string(settings.context) + ", but the model has only " +
                              std::to_string(source.config.positions) + " positions.");
  }
  const Tensor tokens = tensor(source.tokenizer.encode(example::read_text(path)));
  const int64_t windows = (tokens.numel() - 1) / settings.context;
  if (windows < settings.batch) {
    throw std::runtime_error("\"" + path + "\" has " + std::to_string(tokens.numel()) + " tokens and one step takes " +
                             std::to_string(settings.batch * settings.context + 1) +
                             ", so give more text, or lower --batch or --context.");
  }
  const auto from = [&](int64_t start) {
    return tokens.narrow(0, start, windows * settings.context).view({windows, -1});
  };
  return {from(0), from(1)};
}

/// Matrices decay; biases and the norms' factors do not.
optim::AdamW make_optimizer(const Model& model, double lr) {
  std::vector<Tensor> matrices, vectors;
  for (const Tensor& parameter : model.parameters()) (parameter.dim() > 1 ? matrices : vectors).push_back(parameter);
  return optim::AdamW({{.params = matrices}, {.params = vectors, .weight_decay = 0}},
                      {.lr = lr, .betas = {0.9, 0.95}, .weight_decay = 0.1});
}

/// Prints the mean loss and the speed since it last did. Only that and saving make the host wait for the GPU.
class Reporter {
 public:
  Reporter(const Settings& settings, int64_t done, const distributed::ProcessGroup& group)
      : settings_(settings),
        group_(group),
        bar_("training", settings.steps, {.done = done, .enabled = group.rank() == 0}),
        total_(zeros({}, group.device())),
        reported_(done) {}

  void add(int64_t step, const Tensor& loss) {
    total_ += loss;
    bar_.show("loss", loss);
    bar_.advance();
    if (step % settings_.report_every != 0 && step != settings_.steps) return;
    const auto steps = static_cast<double>(step - reported_);
    const double mean = checked_total() / steps;
    bar_.clear();
    std::printf("step %s  loss %.5f  %.0f tokens/s\n", std::to_string(step).c_str(), mean,
                steps * static_cast<double>(settings_.batch * settings_.context) / clock_.seconds());
    std::fflush(stdout);
    total_.zero_();
    reported_ = step;
    clock_ = {};
  }

  /// The sum of the losses since the last report. It throws if the run has diverged, so call it before saving.
  double checked_total() const {
    const Tensor shared = total_.clone();
    group_.all_reduce(shared, distributed::ReduceOp::mean);
    const double total = shared.item<double>();
    if (!std::isfinite(total))
      throw std::runtime_error("the loss is no longer finite, so nothing more is saved; lower --lr.");
    return total;
  }

 private:
  const Settings& settings_;
  distributed::ProcessGroup group_;
  ProgressBar bar_;
  example::Stopwatch clock_;
  Tensor total_;
  int64_t reported_;
};

void train(const example::Flags& flags) {
  const std::string path = text_path(flags);
  const distributed::ProcessGroup group = example::join_group(flags);
  const Device device = group.device();
  Settings settings(flags, group.size());
  const DType dtype = example::choose_dtype(flags, device.is_cuda() ? bfloat16 : float32);
  Source source(flags);
  source.config.dropout = settings.dropout;
  if (!flags.has("context")) settings.context = std::min(settings.context, source.config.positions);
  const auto [inputs, targets] = read_windows(path, source, settings);

  manual_seed(settings.seed + group.rank());
  const Model model(nn::root({.device = device, .unloaded = !flags.has("from-scratch")}), source.config);
  optim::AdamW optimizer = make_optimizer(model, settings.lr);
  optim::Schedule schedule(optimizer,
                           optim::warm_up(settings.warm_up, optim::cosine(settings.steps - settings.warm_up, 0.1)));
  optim::GradScaler scaler({.enabled = dtype == float16});
  DataLoader loader({inputs, targets}, {.batch_size = settings.batch,
                                        .shuffle = !flags.has("in-order"),
                                        .drop_last = true,
                                        .seed = settings.seed,
                                        .device = device,
                                        .shard = group.shard()});
  const Checkpoint state{
      .model = model, .optimizer = &optimizer, .schedule = &schedule, .scaler = &scaler, .loader = &loader};
  const bool keeps_state = !settings.checkpoint.empty();
  if (keeps_state && std::filesystem::exists(settings.checkpoint)) {
    load_checkpoint(group, settings.checkpoint, state);
    std::printf("Resuming after step %s\n", std::to_string(schedule.step_count()).c_str());
  } else {
    if (!flags.has("from-scratch")) load_weights(model, source.folder);
    // A path that cannot be written shows now, not after hours.
    if (keeps_state) save_checkpoint(group, settings.checkpoint, state);
  }
  const distributed::DataParallel parallel(model, group);
  if (group.rank() == 0) prepare_folder(settings.out, source.folder);

  const auto step = capture([&](const Tensor& tokens, const Tensor& following) {
    optimizer.zero_grad();
    const Autocast precision(dtype == float32 ? std::nullopt : std::optional(dtype));
    Tensor loss = model.loss(tokens, following);
    scaler.scale(loss).backward();
    scaler.unscale_(optimizer);
    optim::clip_grad_norm_(model.parameters(), 1);
    scaler.step(optimizer);
    scaler.update();
    schedule.step();
    return loss;
  });

  const example::Interrupt interrupt;
  const auto is_over = [&] {
    return schedule.step_count() >= settings.steps || example::holds_on_any_rank(group, interrupt.requested());
  };
  for (Reporter reporter(settings, schedule.step_count(), group); !is_over();) {
    for (auto [tokens, following] : loader) {
      const Tensor loss = step(tokens, following);
      reporter.add(schedule.step_count(), loss);
      const bool is_last = is_over(), saves = keeps_state && schedule.step_count() % settings.save_every == 0;
      if (is_last || saves) reporter.checked_total();
      if (is_last) break;
      if (saves) save_checkpoint(group, settings.checkpoint, state);
    }
  }
  if (keeps_state) save_checkpoint(group, settings.checkpoint, state);
  if (group.rank() == 0) save_weights(model, settings.out);
  std::printf("Saved the model after step %s in %s\n", std::to_string(schedule.step_count()).c_str(),
              settings.out.c_str());
}

}  // namespace

example::Program train_command() {
  return {"train",
          "Fine-tunes on a text file, and saves a model folder at the end or on Ctrl-C.",
          {model_flag,
           example::device_flag,
           {"data", "FILE", "The text, which may also follow the flags."},
           {"out", "DIR", "The folder for the tuned model. Default: gpt2-tuned."},
           {"checkpoint", "FILE", "Keeps the whole run there, and resumes from it if it exists."},
           {"save-every", "N", "Steps between checkpoints. Default: 1000."},
           {"steps", "N", "Default: 100."},
           {"batch", "N", "Windows of text in a step, over all ranks. Default: 4 for each."},
           {"context", "N", "Tokens in a window. Default: 256."},
           {"lr", "RATE", "The peak learning rate, which falls to a tenth along a cosine. Default: 1e-4."},
           {"warm-up", "N", "Steps in which it rises to that peak. Default: 5% of them."},
           {"dropout", "P", "Default: 0."},
           {"dtype", "TYPE", "Of the products: float32, bfloat16 or float16. Default: bfloat16 on a GPU."},
           {"report-every", "N", "Steps between lines of output. Default: 5% of them."},
           {"seed", "N", "Fixes the order of the windows, dropout and fresh weights. Default: 0."},
           {"in-order", nullptr, "Do not shuffle the windows."},
           {"from-scratch", nullptr, "Start from fresh weights."}},
          train,
          "[FILE]"};
}

}  // namespace gpt2
