// One step of training: augment, forward, loss, backward and update. On a GPU it replays as one graph, and nothing in
// it waits for the device. `effnet train` and `effnet bench step` both run this.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "effnet/apps/study/train/options.h"
#include "effnet/models/classifier.h"
#include "effnet/optim/optimizer.h"
#include "effnet/tensor/graph.h"

namespace effnet {

class GradientSum;
class Replicas;

struct Batch {
  Tensor images;
  Targets targets;
};

using LossFunction = std::function<Tensor(const Tensor& logits, const Targets& targets)>;

// Freezes what the settings say, and thaws the rest.
void apply_freezing(const StepSettings& settings, Classifier& network);
// Over the parameters that are not frozen.
std::unique_ptr<Optimizer> make_optimizer(const OptimizerSettings& settings, const Classifier& network);
LossFunction make_loss(const StepSettings& settings, const Tensor& class_weights = {});

// Sums over images.
struct Tally {
  double loss = 0, correct = 0;
  int64_t count = 0;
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
  int image_size = 0;               // if it changes from batch to batch
};

class TrainingStep {
 public:
  struct Parts {
    std::unique_ptr<Optimizer> optimizer;
    LossFunction loss;
    std::function<Batch()> staged;  // part of the step: it may launch kernels, and must read the same tensors each time
    int batch_size;
    const Replicas* replicas = nullptr;  // that make each step together, and so all make the same calls
  };
  TrainingStep(Classifier& network, Parts parts);
  ~TrainingStep();

  // `targets` are the staged batch's, on the host. The outcome goes to `tally` when it is next read from the device.
  void run(const Targets& targets, const BatchRole& role, Tally& tally);
  void run(const std::vector<int>& labels, const BatchRole& role, Tally& tally) {
    run(Tensor::labels(labels), role, tally);
  }
  // Waits for the device, and brings `tally` up to date. Throws Diverged if a loss or gradient was not finite.
  // In fp16 that may be an overflow, so those steps are left out and the training goes on in fp32.
  void settle(Tally& tally);

  Optimizer& optimizer() { return *parts_.optimizer; }

 private:
  struct Logged {
    Targets targets;
    double worth;
  };

  bool uses_fp16();
  Tensor forward();
  void compute(bool has_images, const BatchRole& role);

  Classifier& network_;
  Parts parts_;
  std::unique_ptr<GradientSum> sum_;  // with several replicas. It outlives the graphs that capture it
  StepGraphs graphs_;
  float share_ = 0;  // of the latest batch in its update
  Tensor device_share_;
  Tensor outcome_;              // the latest step's loss, and then its logits
  Tensor log_;                  // one outcome for each step that has not been settled
  std::vector<Logged> logged_;  // their targets
  bool starts_frozen_;
  bool has_updated_ = false, is_within_update_ = false, overflows_fp16_ = false, has_left_fp16_ = false;
};

// For a step that always trains on the same images, as in a check or a benchmark.
TrainingStep::Parts fixed_batch(const StepSettings& settings, const Classifier& network, const Tensor& images,
                                const std::vector<int>& labels);

// How many of the images these logits get right. For mixed labels an answer is as right as its target, and of
// findings each that is known counts for its share of the image.
double count_correct(const float* logits, const Architecture& architecture, const Targets& targets);

// What to do about a batch that did not fit in memory. It trains on two small ones to find a size that does.
std::string batch_advice(Classifier& network, int image_size, int batch_size, bool can_accumulate = true);

}  // namespace effnet
