#include "effnet/apps/study/text_monitor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "effnet/apps/study/report/table.h"

namespace effnet {
namespace {

std::string clock_time(double seconds) {
  const auto whole = std::llround(seconds);
  return whole < 3600 ? fmt::format("{}:{:02}", whole / 60, whole % 60)
                      : fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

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

void TextMonitor::erase_bar() {
  if (bar_length_ > 0) write("\r" + std::string(std::exchange(bar_length_, 0), ' ') + "\r");
}

void TextMonitor::note(const std::string& sentence) {
  erase_bar();
  write(printable_lines(sentence) + "\n");
}

void TextMonitor::progress(const Task& task, int64_t done, int64_t total) {
  if (task.title != task_ || done < last_done_) {
    task_ = task.title;
    first_done_ = done;
    since_start_.restart();
    since_shown_.restart();
  }
  last_done_ = done;
  if (done >= total) return erase_bar();
  if (done == first_done_ || since_shown_.seconds() < 0.1) return;
  const int line_width = columns();
  if (line_width == 0 && since_shown_.seconds() < 30) return;
  since_shown_.restart();

  const double share = static_cast<double>(done) / static_cast<double>(total);
  const double rate = static_cast<double>(done - first_done_) / since_start_.seconds();
  const std::string speed =
      task.unit == "bytes" ? fmt::format("{:.1f} MB/s", rate / 1e6) : fmt::format("{:.0f} {}/s", rate, task.unit);
  const std::string figures =
      fmt::format("{:3.0f}%  {}  {} left", 100 * share, speed, clock_time(static_cast<double>(total - done) / rate));
  if (line_width == 0) return note(task.title + " " + figures);

  const int width = std::clamp(line_width - static_cast<int>(task.title.size() + figures.size()) - 5, 0, 30);
  const int filled = static_cast<int>(share * width);
  const std::string bar = fmt::format("{} [{:-<{}}] {}", task.title, std::string(filled, '#'), width, figures);
  // Spaces cover the rest of a longer bar, since a notebook knows no code for erasing.
  write(fmt::format("\r{:{}}", bar, std::exchange(bar_length_, bar.size())));
}

}  // namespace effnet
