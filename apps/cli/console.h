// The terminal. Results go to standard output; notes and progress go to standard error.
#pragma once

#include <string>
#include <string_view>

#include "effnet/apps/study/report/report.h"
#include "effnet/apps/study/text_monitor.h"
#include "effnet/optim/ranks.h"

namespace effnet::cli {

class Console : public TextMonitor {
 public:
  Console();
  ~Console() override { erase_bar(); }

  bool json = false, quiet = false;
  Ranks ranks;  // only the first shows notes and progress

  // During training Ctrl-C, and the SIGTERM of a job scheduler, ask for a checkpoint. A second one ends the process.
  void set_training(bool running) override;
  bool stop_requested() override;

  void print(std::string_view text);
  void print(const report::Report& report);
  void error(std::string_view message);

 private:
  void write(std::string_view text) override;
  int columns() const override;

  bool is_terminal_;
};

}  // namespace effnet::cli
