// For a batch that is shared out among processes.
#pragma once

#include <cstdint>

namespace effnet {

// Within this scope a batch on this thread stands for the rows of a larger one, from `first_row` on. Dropout then gives
// each row the factors that it would get in the whole batch.
class BatchPart {
 public:
  explicit BatchPart(int64_t first_row);
  ~BatchPart();
  BatchPart(const BatchPart&) = delete;
  BatchPart& operator=(const BatchPart&) = delete;

  static int64_t first_row();

 private:
  int64_t before_;
};

}  // namespace effnet
