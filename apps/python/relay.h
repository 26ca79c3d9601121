// Between a job and Python. The job never calls Python: it leaves its text here, and looks here whether to stop.
#pragma once

#include <atomic>
#include <mutex>
#include <utility>

#include "effnet/apps/python/locks.h"
#include "effnet/apps/study/text_monitor.h"

namespace effnet::python {

class Relay : public TextMonitor {
 public:
  // As for TextMonitor::columns().
  explicit Relay(int columns) : columns_(columns) {}

  // What has been written since the last call.
  std::string take_text() {
    const std::lock_guard lock(writing_);
    return std::exchange(text_, {});
  }

  void request_stop() { is_stopping_ = true; }
  bool stop_requested() override { return is_stopping_ || is_exiting(); }
  void set_training(bool running) override { is_training_ = running; }

  // Training stops by itself, after its checkpoint. Other work has nothing to save, and ends here.
  void progress(const Task& task, int64_t done, int64_t total) override {
    if (!is_training_) stop_if_requested();
    TextMonitor::progress(task, done, total);
  }
  void stop_if_requested() {
    // Not an Error, which the library might take for a file that it can do without.
    if (stop_requested()) throw std::runtime_error("stopped");
  }

 private:
  void write(std::string_view text) override {
    const std::lock_guard lock(writing_);
    text_ += text;
  }
  int columns() const override { return columns_; }

  int columns_;
  std::atomic<bool> is_stopping_ = false, is_training_ = false;
  std::mutex writing_;
  std::string text_;
};

// A job sets the number of threads for the whole process. This goes back to the user's own at the end of the scope.
class RestoreThreads {
 public:
  RestoreThreads() = default;
  ~RestoreThreads();
  RestoreThreads(const RestoreThreads&) = delete;
  RestoreThreads& operator=(const RestoreThreads&) = delete;

  static inline std::atomic<int> chosen = 0;  // by set_threads()
};

}  // namespace effnet::python
