#include "effnet/tests/apps/cli/command.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>
#include <utility>

namespace effnet::testing {

Process::Process(const Arguments& arguments, Limit limit, const Arguments& launcher) {
  Arguments words = launcher + Arguments{EFFNET_COMMAND} + arguments;
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  const std::string out = streams_.write("out", ""), err = streams_.write("err", "");
  id_ = fork();
  if (id_ != 0) return;
  dup2(open(out.c_str(), O_WRONLY), STDOUT_FILENO);
  dup2(open(err.c_str(), O_WRONLY), STDERR_FILENO);
  std::signal(SIGINT, SIG_DFL);
  const rlimit both{limit.value, limit.value};
  if (limit.resource >= 0) setrlimit(limit.resource, &both);
  execv(pointers[0], pointers.data());
  _exit(127);
}

Process::~Process() {
  if (id_ <= 0) return;
  signal(SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Process::signal(int number) const {
  if (id_ > 0) kill(id_, number);
}

void Process::wait_for(const std::string& text) const {
  for (int tries = 0; tries < 12000 && !contains(read_file(streams_ / "err"), text); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const std::string err = read_file(streams_ / "err");
  REQUIRE_MESSAGE(contains(err, text), err);
}

int Process::watch_threads() const {
  int most = 0;
  for (siginfo_t ended{}; waitid(P_PID, id_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 && ended.si_pid == 0;) {
    std::error_code gone;
    const std::filesystem::directory_iterator threads("/proc/" + std::to_string(id_) + "/task", gone);
    most = std::max(most, static_cast<int>(std::distance(begin(threads), end(threads))));
    std::this_thread::sleep_for(std::chrono::microseconds(300));
  }
  return most;
}

Outcome Process::wait() {
  REQUIRE(id_ > 0);
  int status = 0;
  waitpid(std::exchange(id_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status), read_file(streams_ / "out"),
          read_file(streams_ / "err")};
}

Outcome run_command(const Arguments& arguments, Limit limit) { return Process(arguments, limit).wait(); }

nlohmann::json run_for_json(const Arguments& arguments) {
  const Outcome outcome = run_command(arguments + Arguments{"--json"});
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  return nlohmann::json::parse(outcome.out);
}

void check_refusal(const Arguments& arguments, int status, const std::string& part) {
  const Outcome outcome = run_command(arguments);
  CHECK_MESSAGE(outcome.status == status, outcome.err);
  CHECK_MESSAGE(contains(outcome.err, part), outcome.err);
}

}  // namespace effnet::testing
