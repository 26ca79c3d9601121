// The terminal. Results go to standard output; notes and progress go to standard error.
#pragma once

#include <string>
#include <string_view>

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/report/report.h"
#include "effnet/apps/study/stopwatch.h"
#include "effnet/optim/ranks.h"

namespace effnet::cli {

class Console : public Monitor {
 public:
  Console();
  ~Console() override { erase_bar(); }

  bool json = false, quiet = false;
  Ranks ranks;  // only the first shows notes and progress

  void note(const std::string& sentence) override;
  // A bar with the rate and the time left. Where standard error is not a terminal, a line now and then.
  void progress(const Task& task, int64_t done, int64_t total) override;
  // During training Ctrl-C, and the SIGTERM of a job scheduler, ask for a checkpoint. A second one ends the process.
  void set_training(bool running) override;
  bool stop_requested() override;

  void print(std::string_view text);
  void print(const report::Report& report);
  void error(std::string_view message);

 private:
  bool is_silent() const { return quiet || !ranks.is_first(); }
  void erase_bar();

  bool is_terminal_, bar_shown_ = false;
  std::string task_;
  int64_t first_done_ = 0, last_done_ = 0;
  Stopwatch since_start_, since_shown_;
};

}  // namespace effnet::cli
