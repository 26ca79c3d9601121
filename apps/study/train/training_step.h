// One step of training: augment, forward, loss, backward and update. On a GPU it replays as one graph, and nothing in
// it waits for the device. `effnet train` and `effnet bench step` both run this.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/models/classifier.h"
#include "effnet/optim/gradient_sum.h"
#include "effnet/optim/optimizer.h"
#include "effnet/tensor/graph.h"

namespace effnet {

struct Batch {
  Tensor images, labels;
};

// Sums over images.
struct Tally {
  double loss = 0;
  int64_t correct = 0, count = 0;
};

// One rank's part of a batch.
struct PartOfBatch {
  int first_row, images_in_batch;
  double worth;  // how many of those images its loss stands for: its own, unless the classes have weights
};

// A batch's place among those whose gradients make one update.
struct BatchRole {
  int images_in_update;
  bool first = true, last = true;
  std::optional<PartOfBatch> part;  // without one, the batch is whole
};

class TrainingStep {
 public:
  // `staged` is part of the step: it may launch kernels, and must read the same tensors each time.
  // Several ranks make one step together, so all make the same calls.
  TrainingStep(Classifier& network, const Recipe& recipe, std::function<Batch()> staged, Tensor class_weights = {},
               const Ranks& ranks = {});

  // `labels` are the staged batch's, on the host. The outcome goes to `tally` when it is next read from the device.
  void run(const std::vector<int>& labels, const BatchRole& role, Tally& tally);
  // Waits for the device, and brings `tally` up to date. Throws Diverged if a loss or gradient was not finite.
  void settle(Tally& tally);

  Optimizer& optimizer() { return *optimizer_; }

 private:
  struct Logged {
    std::vector<int> labels;
    double worth;
  };

  void add_gradients(bool ends_update);
  void compute(bool has_images, const BatchRole& role);

  Classifier& network_;
  Recipe recipe_;
  std::function<Batch()> staged_;
  Tensor class_weights_;
  std::unique_ptr<Optimizer> optimizer_;
  Ranks ranks_;
  std::optional<GradientSum> sum_;  // with several ranks. It outlives the graphs that capture it
  StepGraphs graphs_;
  float share_ = 0;  // of the latest batch in its update
  Tensor device_share_;
  Tensor outcome_;              // the latest step's loss, and then its logits
  Tensor log_;                  // one outcome for each step that has not been settled
  std::vector<Logged> logged_;  // their labels
};

// Of logits[labels.size()][classes].
int64_t count_correct(const float* logits, int classes, const std::vector<int>& labels);

// What to do about a batch that did not fit in memory. It trains on two small ones to find a size that does.
std::string batch_advice(Classifier& network, int image_size, int batch_size, bool can_accumulate = true);

}  // namespace effnet
