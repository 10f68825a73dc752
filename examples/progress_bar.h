#pragma once

#include <cstdint>
#include <string>

#include <wick/tensor.h>

#include "examples/stopwatch.h"

namespace example {

/// A line on standard error, redrawn ten times a second on a terminal and left out anywhere else.
class ProgressBar {
 public:
  /// `done` steps are behind it already, as in a resumed run.
  ProgressBar(std::string title, int64_t steps, int64_t done = 0);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  /// Counts one step.
  void advance(const std::string& note = "");
  /// The same, showing a recent loss. It never waits for the GPU.
  void advance(const wick::Tensor& loss);
  /// Frees the line for other output, until the next step.
  void clear() const;

 private:
  bool is_due() const { return is_shown_ && clock_.seconds() >= next_draw_; }
  void draw(const std::string& note);

  std::string title_;
  int64_t steps_;
  int64_t first_;
  int64_t done_;
  bool is_shown_;
  Stopwatch clock_;
  double next_draw_ = 0;
  wick::Tensor download_;
};

}  // namespace example
