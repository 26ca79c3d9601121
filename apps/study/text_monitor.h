// A monitor for people. It words notes and progress, and leaves it to a subclass where the text goes.
#pragma once

#include <string>
#include <string_view>

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/stopwatch.h"

namespace effnet {

// Names from users' files may hold control characters, which could steer a terminal. This leaves only the newlines.
std::string printable_lines(std::string_view text);

class TextMonitor : public Monitor {
 public:
  void note(const std::string& sentence) override;
  // A bar with the rate and the time left. Where a line cannot be drawn over, a new line now and then.
  void progress(const Task& task, int64_t done, int64_t total) override;
  void erase_bar();

 private:
  virtual void write(std::string_view text) = 0;
  // The width of a line, or 0 if a line cannot be drawn over.
  virtual int columns() const = 0;

  std::string task_;
  int64_t first_done_ = 0, last_done_ = 0;
  size_t bar_length_ = 0;
  Stopwatch since_start_, since_shown_;
};

}  // namespace effnet
