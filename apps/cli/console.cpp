#include "effnet/apps/cli/console.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

namespace effnet::cli {
namespace {

volatile std::sig_atomic_t stop_signalled = 0;

void request_stop(int signal) {
  stop_signalled = 1;
  if (signal == SIGINT) std::signal(SIGINT, SIG_DFL);
}

}  // namespace

Console::Console() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Console::write(std::string_view text) {
  if (!quiet && ranks.is_first()) std::fwrite(text.data(), 1, text.size(), stderr);
}

int Console::columns() const {
  if (!is_terminal_) return 0;
  winsize window{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
}

void Console::error(std::string_view message) {
  erase_bar();
  std::fprintf(stderr, "effnet: %s%s\n", printable_lines(message).c_str(), message.ends_with('?') ? "" : ".");
}

void Console::set_training(bool running) {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, running ? request_stop : SIG_DFL);
}

bool Console::stop_requested() { return stop_signalled != 0; }

void Console::print(std::string_view text) {
  erase_bar();
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
}

void Console::print(const report::Report& report) { print(json ? metrics::dump(*report.json) : report.text); }

}  // namespace effnet::cli
