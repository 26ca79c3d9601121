// How a long job tells its caller what it is doing. The library prints nothing itself.
#pragma once

#include <cstdint>
#include <string>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/io/files.h"

namespace effnet {

struct Task {
  std::string title, unit;  // "decoding", "images"
};

// This one ignores everything.
class Monitor {
 public:
  virtual ~Monitor() = default;

  virtual void note(const std::string& /*sentence*/) {}
  virtual void progress(const Task& /*task*/, int64_t /*done*/, int64_t /*total*/) {}

  // While training runs it asks stop_requested() after each step, and if so saves a checkpoint and throws Interrupted.
  // At any other time there is nothing to save.
  virtual void set_training(bool /*running*/) {}
  virtual bool stop_requested() { return false; }

  Progress reporter(const Task& task) {
    return [this, task](int64_t done, int64_t total) { progress(task, done, total); };
  }
};

class Interrupted : public Error {
 public:
  using Error::Error;
};

}  // namespace effnet
