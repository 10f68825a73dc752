// A value on a GPU starts its download when it is logged, and waits in a queue until a later call finds it on the host.
// The download is ordered before any later write of the tensor, so it has the value of the moment of logging.
//
// Each value is written as soon as it is known, and not kept in a buffer. So a run that is killed, or ends with an
// uncaught exception, loses only what the GPU had not delivered.

#include <algorithm>
#include <chrono>
#include <deque>
#include <exception>
#include <filesystem>
#include <map>
#include <mutex>

#include <wick/watch.h>

#include "src/core/check.h"
#include "src/core/function_ref.h"
#include "src/core/override.h"
#include "src/io/file.h"
#include "src/watch/csv.h"
#include "src/watch/events.h"
#include "src/watch/growing_file.h"
#include "src/watch/outline.h"
#include "src/watch/panels.h"
#include "src/watch/record.h"

namespace wick {
namespace {

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Returns the folder's absolute path, so that the log stays in one place if the program changes its working folder.
std::string create_log_folder(const std::string& folder) {
  WICK_CHECK(!folder.empty() && folder.find('\0') == std::string::npos, io, io::quoted_path(folder),
             " is not a path; name a folder, or \".\" for the working one");
  std::error_code error;
  const std::filesystem::path path = std::filesystem::absolute(folder, error);
  if (!error) std::filesystem::create_directories(path, error);
  if (error) io::refuse_path("ScalarLog", folder, "cannot be made a folder: " + error.message());
  return (path / "").string();
}

/// Lets the rest of the work go on after a failure. For example, a GPU's error must not keep values from the disk.
class Failures {
 public:
  /// Returns whether the work succeeded.
  bool attempt(detail::FunctionRef<void()> work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      const auto is_same = [&](const Error& earlier) { return std::string_view(earlier.what()) == error.what(); };
      if (std::ranges::none_of(errors_, is_same)) errors_.push_back(error);
      return false;
    }
  }

  /// The error has the first one's kind, and a line for each. The GPU tells of an error only once, so none may be
  /// dropped.
  void throw_if_any() const {
    if (errors_.empty()) return;
    std::string text;
    for (const Error& error : errors_) text.append(text.empty() ? "" : "\n").append(error.what());
    throw Error(errors_.front().kind(), text);
  }

 private:
  std::vector<Error> errors_;
};

}  // namespace

class ScalarLog::State {
 public:
  explicit State(std::string folder) : folder_(std::move(folder)), table_(folder_ + "scalars.csv") {
    if (!table_.try_lock()) {
      io::refuse_path("ScalarLog", folder_,
                      "is in use by another log; give each run its own folder, and under mpirun log from one rank");
    }
    const watch::WholeRows whole = watch::read_csv("ScalarLog", table_.path(), [&](const watch::Record& earlier) {
      outlines_[earlier.name].add(earlier.step, earlier.value);
    });
    table_.cut_to(whole.bytes);
    if (whole.bytes == 0) table_.add(watch::csv_header);
    if (whole.lacks_line_end) table_.add("\n");
    table_.write();
    start_events();
  }

  void add(watch::Record record, Tensor download) {
    const std::lock_guard lock(mutex_);
    // A download that has only just started is not worth a question to the driver.
    const size_t left_alone = download.defined() ? 1 : 0;
    queue_.push_back({std::move(record), std::move(download)});
    Failures failures;
    while (queue_.size() > left_alone && has_arrived(queue_.front(), failures)) take_oldest(failures);
    write_files(failures);
    if (!is_picture_current_ && Clock::now() >= next_drawing_) failures.attempt([&] { draw(); });
    failures.throw_if_any();
  }

  void flush() {
    const std::lock_guard lock(mutex_);
    // A wait that `NoHostWait` refuses must not count as a value that is lost.
    if (detail::thread_modes.no_host_wait_guards != 0) {
      for (const Queued& entry : queue_) {
        if (entry.download.defined()) entry.download.wait();
      }
    }
    Failures failures;
    while (!queue_.empty()) take_oldest(failures);
    write_files(failures);
    failures.attempt([&] { table_.synchronize(); });
    if (events_) failures.attempt([&] { events_->synchronize(); });
    if (!is_picture_current_) failures.attempt([&] { draw(); });
    failures.throw_if_any();
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds drawing_interval{10};

  struct Queued {
    watch::Record record;
    Tensor download;  ///< Undefined if the record has its value.
  };

  /// Each log starts a new file, as TensorBoard's own writers do. TensorBoard reads them in the order of their names.
  void start_events() {
    if (!watch::can_write_events()) {
      return detail::notice(
          "this build writes no event files for TensorBoard; install libprotozero-dev and build again");
    }
    const double now = seconds_since_1970();
    constexpr int64_t million = 1'000'000;
    const auto microseconds = static_cast<int64_t>(now * million);
    events_.emplace(detail::message(folder_, "events.out.tfevents.", microseconds / million, ".",
                                    std::to_string(million + microseconds % million).substr(1)));
    events_->add(watch::first_event(now));
    events_->write();
  }

  static bool has_arrived(const Queued& entry, Failures& failures) {
    bool is_ready = true;
    return !entry.download.defined() || (failures.attempt([&] { is_ready = entry.download.ready(); }) && is_ready);
  }

  /// Waits for the value if need be.
  void take_oldest(Failures& failures) {
    Queued entry = std::move(queue_.front());
    queue_.pop_front();
    watch::Record& record = entry.record;
    if (entry.download.defined()) {
      // A read throws any kernel's error, even one that has nothing to do with this value, but throws it only once.
      // If the second read fails too, the GPU is lost, and the value with it.
      const auto read = [&] { record.value = watch::downloaded_value(entry.download); };
      if (!failures.attempt(read) && !failures.attempt(read)) return;
    }
    table_.add(watch::csv_row(record));
    if (events_)
      events_->add(watch::scalar_event(record.name, record.step, static_cast<float>(record.value), record.time));
    outlines_[record.name].add(record.step, record.value);
    is_picture_current_ = false;
  }

  void write_files(Failures& failures) {
    failures.attempt([&] { table_.write(); });
    if (events_) failures.attempt([&] { events_->write(); });
  }

  void draw() {
    const Clock::time_point start = Clock::now();
    next_drawing_ = start + drawing_interval;
    std::vector<plot::Panel> panels;
    panels.reserve(outlines_.size());
    for (const auto& [name, outline] : outlines_) panels.push_back({name, "step", {{.points = outline.points()}}});
    plot::save_panels(detail::thread_modes.call.name, folder_ + "scalars.svg", std::move(panels));
    is_picture_current_ = true;
    // However many names there are, drawing takes at most a hundredth of the run's time.
    next_drawing_ = std::max(next_drawing_, start + 100 * (Clock::now() - start));
  }

  std::mutex mutex_;
  std::string folder_;
  watch::GrowingFile table_;
  std::optional<watch::GrowingFile> events_;
  std::deque<Queued> queue_;
  std::map<std::string, watch::Outline> outlines_;
  bool is_picture_current_ = false;
  Clock::time_point next_drawing_ = Clock::now() + drawing_interval;
};

ScalarLog::ScalarLog(const std::string& folder) {
  const detail::Call call("ScalarLog");
  state_ = std::make_unique<State>(create_log_folder(folder));
}

ScalarLog::~ScalarLog() {
  const detail::Call call("~ScalarLog");
  const detail::Override may_wait(detail::thread_modes.no_host_wait_guards, 0);
  try {
    state_->flush();
  } catch (const std::exception& error) {
    detail::notice(error.what());
  }
}

void ScalarLog::add(std::string_view name, const Operand& value, Integer step) {
  const detail::Call call("ScalarLog::add");
  WICK_CHECK(!name.empty() && io::is_utf8(name), value, "the name is ", io::quoted_text(name),
             ", but it must be UTF-8 text that is not empty");
  watch::check_one_value(name, value);
  watch::Record record{std::string(name), step, value.scalar().as<double>(), seconds_since_1970()};
  Tensor download;
  if (const Tensor* tensor = value.tensor(); tensor != nullptr && tensor->device().is_cpu()) {
    record.value = tensor->item<double>();
  } else if (tensor != nullptr) {
    download = watch::start_download(*tensor);
  }
  state_->add(std::move(record), std::move(download));
}

void ScalarLog::flush(Place place) {
  const detail::Call call("ScalarLog::flush", place);
  state_->flush();
}

}  // namespace wick
