#pragma once

// Watching a run: a progress bar, a log of scalars, and plots. <wick/wick.h> does not include this header.
//
//     ScalarLog log("runs/first");
//     ProgressBar bar("training", steps);
//     for (int64_t step = 0; step < steps; ++step) {
//       Tensor loss = train_step();
//       log.add("loss", loss, step);  // None of these three calls waits for the GPU.
//       bar.show("loss", loss);
//       bar.advance();
//     }
//
// Several threads may use one bar or one log at once. The locale has no effect on what they write.

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <wick/tensor.h>

namespace WICK_API wick {

struct ProgressOptions {
  Integer done = 0;  ///< The steps that are behind it already, as in a resumed run.
  /// The least seconds between two drawings. The default is 0.1 on a terminal, and 30 anywhere else.
  std::optional<Real> interval = {};
  Flag enabled = true;  ///< With `false` it prints nothing, which suits all ranks but one.
};

/// Shows on standard error how far a loop has come, how fast it goes, and some recent values. On a terminal it redraws
/// one line, and erases that line at its end. Anywhere else, as in a log file, it adds a plain line now and then.
class ProgressBar {
 public:
  /// `total` is the number of steps, or `std::nullopt` if that is not known.
  ProgressBar(std::string_view title, std::optional<Integer> total, const ProgressOptions& options = {});
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Counts finished steps, and draws the bar if that is due.
  void advance(Integer steps = 1);
  /// Sets a value for later drawings: a number, or a tensor of one element. It never waits for the GPU, so a tensor's
  /// value is shown once it has arrived, which may be some steps later.
  void show(std::string_view name, const Operand& value);
  /// Erases the bar from a terminal, so that you can print. A later `advance` draws it again.
  void clear();

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// Records named numbers in a folder, in three forms: an event file for TensorBoard, the table `scalars.csv`, and the
/// picture `scalars.svg`. Its memory does not grow with the number of steps.
class ScalarLog {
 public:
  /// Creates the folder if need be. If an earlier log is there, this one continues it. Only one log at a time can
  /// write to a folder.
  explicit ScalarLog(const std::string& folder);
  /// Does what `flush` does. It cannot throw, so it reports a failure as a message; see messages.h.
  ~ScalarLog();
  ScalarLog(const ScalarLog&) = delete;
  ScalarLog& operator=(const ScalarLog&) = delete;

  /// Records a number, or the value that a tensor of one element has now. It does not wait for the GPU: the value is
  /// written by the first later call that finds it on the host. `name` is any UTF-8 text that is not empty.
  ///
  /// It throws if a file cannot be written, or if the GPU reports an error. The log then keeps what it could not
  /// write, this value included, and tries again at the next call.
  void add(std::string_view name, const Operand& value, Integer step);
  /// Waits for the values that are still on the GPU, and brings all three files up to date.
  void flush(Place place = Place::here());

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// One line of a plot. Its tensors have the shape `[n]` or `[n, 1]`, and any dtype and device.
struct Series {
  std::string name = {};  ///< For the legend, which leaves out a series that has none.
  Tensor x = {};          ///< If undefined, it is 0, 1, 2 and so on.
  Tensor y = {};
  Flag dashed = false;
};

/// Lines over one pair of axes. A `y` that cannot be drawn, such as NaN, leaves a gap and a red cross at the top edge.
struct Plot {
  std::string title = {};
  std::string x_label = {};
  std::vector<Series> series = {};
  Flag log_y = false;  ///< Whether the vertical axis is logarithmic.
};

/// Writes a plot as an SVG file. Waits for the elements. If it throws, an older file at `path` is unchanged.
void save_plot(const std::string& path, const Plot& plot, Place place = Place::here());
/// The same for several plots in one picture, with up to three in a row.
void save_plots(const std::string& path, const std::vector<Plot>& plots, Place place = Place::here());

}  // namespace wick
