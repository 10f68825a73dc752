#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <mutex>

#include <wick/watch.h>

#include "src/core/check.h"
#include "src/io/text.h"
#include "src/watch/record.h"

namespace wick {
namespace {

// All three are in seconds.
constexpr double interval_on_terminal = 0.1, interval_elsewhere = 30, interval_of_downloads = 0.1;

bool can_redraw_stderr() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) == 1 && (kind == nullptr || std::string_view(kind) != "dumb");
}

/// A whole number in full, and any other with that many significant digits.
std::string brief_number(double number, int digits) {
  if (std::isnan(number)) return "nan";
  if (std::abs(number) < 1e15 && number == std::trunc(number)) return std::to_string(static_cast<int64_t>(number));
  char text[32];
  return {text, std::to_chars(text, std::end(text), number, std::chars_format::general, digits).ptr};
}

/// Such as "0:07" or "12:03:00".
std::string duration_text(double seconds) {
  const auto whole = static_cast<long long>(std::min(seconds, 1e12));
  char text[32];
  if (whole < 3600) {
    std::snprintf(text, sizeof text, "%lld:%02lld", whole / 60, whole % 60);
  } else {
    std::snprintf(text, sizeof text, "%lld:%02lld:%02lld", whole / 3600, whole / 60 % 60, whole % 60);
  }
  return text;
}

}  // namespace

class ProgressBar::State {
 public:
  State(std::string_view title, std::optional<Integer> total, const ProgressOptions& options)
      : title_(io::escaped(title)),
        total_(total),
        first_(options.done),
        done_(options.done),
        is_enabled_(options.enabled),
        interval_(options.interval.value_or(is_terminal_ ? interval_on_terminal : interval_elsewhere)),
        next_drawing_(is_terminal_ ? 0 : interval_) {}

  void advance(int64_t steps) {
    const std::lock_guard lock(mutex_);
    done_ += std::min(steps, INT64_MAX - done_);
    // A file that has had a line also gets the last one, so that it does not look as if the loop had stopped short.
    const bool ends_file = !is_terminal_ && has_drawn_ && steps > 0 && total_ == done_;
    if (is_enabled_ && (ends_file || seconds() >= next_drawing_)) draw();
  }

  void show(std::string_view name, const Operand& value) {
    const std::lock_guard lock(mutex_);
    if (!is_enabled_) return;
    auto shown = std::ranges::find(values_, name, &Shown::name);
    if (shown == values_.end()) shown = values_.insert(shown, {.name = std::string(name)});
    if (value.tensor() == nullptr) {
      shown->download = Tensor();
      shown->number = value.scalar().as<double>();
    } else if (const double now = seconds(); now >= shown->next_download) {
      shown->next_download = now + std::min(interval_, interval_of_downloads);
      shown->collect();
      if (!shown->download.defined()) shown->download = watch::start_download(*value.tensor());
      shown->collect();
    }
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    if (is_terminal_ && std::exchange(has_drawn_, false)) std::fputs("\r\033[K", stderr);
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Shown {
    /// Takes the download's value if that needs no wait.
    void collect() {
      if (download.defined() && download.ready()) number = watch::downloaded_value(std::exchange(download, {}));
    }

    std::string name;
    std::optional<double> number = {};
    Tensor download = {};
    double next_download = 0;
  };

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  /// Such as "epoch 1  [#####     ]  50/100  12.5/s  0:04 left  loss 0.25".
  std::string line(double now) const {
    constexpr size_t width = 20;
    std::string text = title_;
    const auto add = [&](const std::string& part) { text.append(text.empty() ? "" : "  ").append(part); };
    if (total_ && is_terminal_) {
      const double share = done_ >= *total_ ? 1 : static_cast<double>(done_) / static_cast<double>(*total_);
      std::string bar(static_cast<size_t>(width * share), '#');
      bar.resize(width, ' ');
      add('[' + bar + ']');
    }
    add(std::to_string(done_) + (total_ ? "/" + std::to_string(*total_) : ""));
    if (done_ > first_ && now > 0) {
      const double rate = static_cast<double>(done_ - first_) / now;
      add(brief_number(rate < 100 ? rate : std::round(rate), 3) + "/s");
      if (total_ && done_ < *total_) add(duration_text(static_cast<double>(*total_ - done_) / rate) + " left");
    }
    for (const Shown& shown : values_) {
      if (shown.number) add(io::escaped(shown.name) + ' ' + brief_number(*shown.number, 4));
    }
    return text;
  }

  void draw() {
    for (Shown& shown : values_) shown.collect();
    const double now = seconds();
    next_drawing_ = now + interval_;
    has_drawn_ = true;
    // A line that wrapped could not be drawn over, so the terminal's wrapping is turned off for it.
    std::fprintf(stderr, is_terminal_ ? "\r\033[K\033[?7l%s\033[?7h" : "%s\n", line(now).c_str());
  }

  std::mutex mutex_;
  const Clock::time_point start_ = Clock::now();
  const bool is_terminal_ = can_redraw_stderr();
  const std::string title_;
  const std::optional<int64_t> total_;
  const int64_t first_;
  int64_t done_;
  const bool is_enabled_;
  const double interval_;
  double next_drawing_;  ///< In seconds from `start_`, as is `Shown::next_download`.
  bool has_drawn_ = false;
  std::vector<Shown> values_;
};

ProgressBar::ProgressBar(std::string_view title, std::optional<Integer> total, const ProgressOptions& options) {
  const detail::Call call("ProgressBar");
  WICK_CHECK(!total || *total >= 0, value, "the total is ", *total,
             ", but it must be 0 or more, or std::nullopt if it is not known");
  WICK_CHECK(options.done >= 0, value, "done is ", options.done, ", but it must be 0 or more");
  WICK_CHECK(!options.interval || *options.interval >= 0, value, "the interval is ", *options.interval,
             " seconds, but it must be 0 or more");
  state_ = std::make_unique<State>(title, total, options);
}

ProgressBar::~ProgressBar() { clear(); }

void ProgressBar::advance(Integer steps) {
  const detail::Call call("ProgressBar::advance");
  WICK_CHECK(steps >= 0, value, "the number of steps is ", steps, ", but it must be 0 or more");
  state_->advance(steps);
}

void ProgressBar::show(std::string_view name, const Operand& value) {
  const detail::Call call("ProgressBar::show");
  watch::check_one_value(name, value);
  state_->show(name, value);
}

void ProgressBar::clear() { state_->clear(); }

}  // namespace wick
