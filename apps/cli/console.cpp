#include "effnet/apps/cli/console.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstdio>

#include "effnet/apps/study/report/table.h"

namespace effnet::cli {
namespace {

volatile std::sig_atomic_t stop_signalled = 0;

void request_stop(int signal) {
  stop_signalled = 1;
  if (signal == SIGINT) std::signal(SIGINT, SIG_DFL);
}

std::string clock_time(double seconds) {
  const auto whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// Names from users' files may hold control characters, which could steer a terminal.
std::string printable_lines(std::string_view text) {
  const size_t end = text.find('\n');
  std::string lines = report::printable(text.substr(0, end));
  for (size_t at = end; at != std::string_view::npos;) {
    const size_t next = text.find('\n', at + 1);
    lines += '\n' + report::printable(text.substr(at + 1, next - at - 1));
    at = next;
  }
  return lines;
}

}  // namespace

Console::Console() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void Console::erase_bar() {
  if (std::exchange(bar_shown_, false)) std::fputs("\r\033[K", stderr);
}

void Console::note(const std::string& sentence) {
  if (is_silent()) return;
  erase_bar();
  std::fprintf(stderr, "%s\n", printable_lines(sentence).c_str());
}

void Console::error(std::string_view message) {
  erase_bar();
  std::fprintf(stderr, "effnet: %s%s\n", printable_lines(message).c_str(), message.ends_with('?') ? "" : ".");
}

void Console::progress(const Task& task, int64_t done, int64_t total) {
  if (task.title != task_ || done < last_done_) {
    task_ = task.title;
    first_done_ = done;
    since_start_.restart();
    since_shown_.restart();
  }
  last_done_ = done;
  if (done >= total) return erase_bar();
  if (is_silent() || done == first_done_ || since_shown_.seconds() < (is_terminal_ ? 0.1 : 30)) return;
  since_shown_.restart();

  const double share = static_cast<double>(done) / static_cast<double>(total);
  const double rate = static_cast<double>(done - first_done_) / since_start_.seconds();
  const std::string speed =
      task.unit == "bytes" ? fmt::format("{:.1f} MB/s", rate / 1e6) : fmt::format("{:.0f} {}/s", rate, task.unit);
  const std::string figures =
      fmt::format("{:3.0f}%  {}  {} left", 100 * share, speed, clock_time(static_cast<double>(total - done) / rate));
  if (!is_terminal_) return note(task.title + " " + figures);

  winsize window{};
  const int columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > 0 ? window.ws_col : 80;
  const int width = std::clamp(columns - static_cast<int>(task.title.size() + figures.size()) - 5, 0, 30);
  const int filled = static_cast<int>(share * width);
  std::fprintf(stderr, "\r%s [%s%s] %s\033[K", task.title.c_str(), std::string(filled, '#').c_str(),
               std::string(width - filled, '-').c_str(), figures.c_str());
  bar_shown_ = true;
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
