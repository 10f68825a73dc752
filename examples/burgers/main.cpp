// Solves Burgers' equation with a physics-informed network, and compares the result with the exact solution. Adam finds
// the solution's rough shape, and L-BFGS then sharpens its front.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

#include <wick/watch.h>
#include <wick/wick.h>

#include "examples/burgers/model.h"
#include "examples/burgers/reference.h"
#include "examples/common_flags.h"
#include "examples/stopwatch.h"

using namespace wick;

namespace {

void train_with_adam(const burgers::Model& model, int64_t steps, int64_t points, Device device, ScalarLog& log) {
  optim::Adam optimizer(model.parameters(), {.lr = burgers::learning_rate});
  const auto step = capture([&] { return burgers::adam_step(model, optimizer, points, device); });
  ProgressBar bar("Adam", steps);
  for (int64_t done = 0; done < steps; ++done) {
    const Tensor loss = step();
    if (done % 50 == 0) log.add("Adam's loss", loss, done);
    bar.show("loss", loss);
    bar.advance();
  }
}

/// L-BFGS compares the losses of several calls, so its points stay the same.
void train_with_lbfgs(const burgers::Model& model, int64_t steps, const burgers::Points& points, ScalarLog& log) {
  constexpr int64_t moves_per_call = 20;
  optim::LBFGS optimizer(model.parameters(), {.max_iter = moves_per_call,
                                              .max_eval = 5 * moves_per_call,
                                              .tolerance_grad = 0,
                                              .tolerance_change = 0,
                                              .line_search_fn = optim::LineSearch::strong_wolfe});
  const auto closure = capture([&] { return model.backward(points); });
  ProgressBar bar("L-BFGS", steps);
  for (int64_t done = 0; done < steps; done += moves_per_call) {
    const Tensor loss = optimizer.step(closure);
    log.add("L-BFGS's loss", loss, done);
    bar.show("loss", loss);
    bar.advance(std::min(moves_per_call, steps - done));
  }
}

/// Plots both solutions at three times. Returns the relative L2 error on a grid of 256 places and 101 times.
double compare(const burgers::Model& model, Device device, const std::string& picture) {
  const NoGrad no_grad;
  const Tensor x = linspace(-1, 1, 256, float64).unsqueeze(1), places = x.to(device, float32);
  double squared_error = 0, squared_size = 0;
  std::vector<Plot> plots;
  for (int hundredths = 0; hundredths <= 100; ++hundredths) {
    const double t = hundredths / 100.0;
    const Tensor learned = model(places, full_like(places, t)).to(cpu), exact = burgers::exact_solution(x, t);
    squared_error += sum(square(learned - exact)).item<double>();
    squared_size += sum(square(exact)).item<double>();
    if (hundredths != 25 && hundredths != 50 && hundredths != 75) continue;
    plots.push_back(
        {.title = "u at t = 0." + std::to_string(hundredths),
         .x_label = "x",
         .series = {{.name = "exact", .x = x, .y = exact}, {.name = "network", .x = x, .y = learned, .dashed = true}}});
  }
  save_plots(picture, plots);
  return std::sqrt(squared_error / squared_size);
}

void solve(const example::Flags& flags) {
  constexpr int64_t most = 10'000'000;
  const int64_t adam_steps = flags.integer("adam", 2000, 0, most), lbfgs_steps = flags.integer("lbfgs", 5000, 0, most);
  const int64_t points = flags.integer("points", burgers::default_points, 1, most);
  const std::string folder = flags.text("out", "burgers_run");
  manual_seed(flags.integer("seed", 0, 0, INT64_MAX));
  const Device device = example::choose_device(flags);

  ScalarLog log(folder);
  const burgers::Model model(device);
  const example::Stopwatch clock;
  train_with_adam(model, adam_steps, points, device, log);
  train_with_lbfgs(model, lbfgs_steps, burgers::draw_points(points, device), log);
  log.flush();
  std::printf("Trained for %.1f s on %s\n", clock.seconds(), to_string(device).c_str());

  const std::string picture = folder + "/solution.svg";
  const double error = compare(model, device, picture);
  std::printf("Plotted both solutions in %s\nrelative error %.5f\n", picture.c_str(), error);
}

}  // namespace

int main(int argc, char** argv) {
  return example::run(
      {"burgers",
       "Solves Burgers' equation with a physics-informed network, and plots it beside the exact solution.",
       {{"adam", "N", "Steps of Adam, which come first. Default: 2000."},
        {"lbfgs", "N", "Steps of L-BFGS, in multiples of 20. Default: 5000."},
        {"points", "N", "How many points the equation is checked at in a step. Default: 4096."},
        {"seed", "N", "Fixes the first weights and the points. Default: 0."},
        {"out", "FOLDER", "Receives solution.svg and the log of the losses. Default: burgers_run."},
        example::device_flag},
       solve},
      argc, argv);
}
