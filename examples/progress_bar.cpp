#include "examples/progress_bar.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace example {

ProgressBar::ProgressBar(std::string title, int64_t steps, int64_t done)
    : title_(std::move(title)), steps_(steps), first_(done), done_(done), is_shown_(isatty(STDERR_FILENO) == 1) {}

void ProgressBar::advance(const std::string& note) {
  ++done_;
  if (is_due()) draw(note);
}

void ProgressBar::advance(const wick::Tensor& loss) {
  ++done_;
  if (!is_due()) return;
  // `item()` alone would stall the GPU. Start a download, and read it in whichever later step finds it done.
  if (!download_.defined()) download_ = loss.detach().to(wick::cpu);
  if (!download_.ready()) return;
  char note[32];
  std::snprintf(note, sizeof note, "loss %.4g", download_.item<double>());
  download_ = wick::Tensor();
  draw(note);
}

void ProgressBar::clear() const {
  if (is_shown_) std::fputs("\r\033[K", stderr);
}

void ProgressBar::draw(const std::string& note) {
  constexpr int width = 24;
  const double seconds = clock_.seconds();
  const std::string filled(width * std::min(done_, steps_) / std::max<int64_t>(steps_, 1), '#');
  const std::string count = std::to_string(done_) + "/" + std::to_string(steps_);
  std::fprintf(stderr, "\r%s  [%-*s]  %s  %.1f/s  %s\033[K", title_.c_str(), width, filled.c_str(), count.c_str(),
               static_cast<double>(done_ - first_) / seconds, note.c_str());
  next_draw_ = seconds + 0.1;
}

}  // namespace example
