// Runs the effnet command as its users do.
#pragma once

#include <sys/resource.h>
#include <sys/types.h>

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "effnet/data/image/phantoms.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

using Arguments = std::vector<std::string>;

inline Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

struct Outcome {
  int status;  // minus the signal, if one ended the process
  std::string out, err;
};

// Of setrlimit().
struct Limit {
  int resource = -1;
  rlim_t value = 0;
};

class Process {
 public:
  // `launcher` comes before the command.
  explicit Process(const Arguments& arguments, Limit limit = {}, const Arguments& launcher = {});
  ~Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  void signal(int number) const;
  // Until standard error holds this text.
  void wait_for(const std::string& text) const;
  // Until it ends. The most threads that it was seen to have.
  int watch_threads() const;
  Outcome wait();

 private:
  TemporaryFolder streams_;
  pid_t id_;
};

Outcome run_command(const Arguments& arguments, Limit limit = {});
// With --json. Requires success.
nlohmann::json run_for_json(const Arguments& arguments);
// Requires this exit status, and `part` in the message.
void check_refusal(const Arguments& arguments, int status, const std::string& part);

// A folder with phantoms in data/.
class Workspace : public TemporaryFolder {
 public:
  explicit Workspace(const PhantomOptions& phantoms = {.train_per_class = 10, .test_per_class = 3, .size = 32}) {
    write_phantoms(data(), phantoms);
  }

  std::string data() const { return *this / "data"; }
  // `command` on the phantoms, with a network small enough to train in a blink.
  Arguments small(const std::string& command, const std::string& out) const { return small(command, data(), out); }
  Arguments small(const std::string& command, const std::string& set, const std::string& out) const {
    return {command, set,      "--out", *this / out,    "--weights", "none",     "--width", "0.25",     "--depth",
            "0.1",   "--size", "32",    "--batch-size", "8",         "--epochs", "2",       "--device", "cpu"};
  }
};

}  // namespace effnet::testing
