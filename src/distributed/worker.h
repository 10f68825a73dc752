#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace wick::detail {

/// A thread that runs jobs in order, and starts with the first. After one has thrown, it drops them until `finish`.
class Worker {
 public:
  ~Worker() { close(); }

  void post(std::function<void()> job);
  /// Waits for all jobs, and throws the first one's error.
  void finish();
  /// Waits for all jobs, and ends the thread.
  void close();
  bool is_this_thread() const { return std::this_thread::get_id() == thread_.get_id(); }

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;  ///< The front one is running.
  std::exception_ptr error_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace wick::detail
