// The copies of one network that the ranks of a job train together. Summed gradients keep their weights the same
// (optim/gradient_sum.h); this is all else that they have to settle. With one rank, nothing here changes anything.
//
// Batch norm sees only its own rank's part of a batch, so each copy collects its own running statistics.
#pragma once

#include <filesystem>

#include "effnet/apps/study/infer/inference_step.h"
#include "effnet/apps/study/train/fit_state.h"

namespace effnet {

// All ranks make the same calls.
class Replicas {
 public:
  Replicas(Classifier& network, const Ranks& ranks);

  // Gives every copy the mean of the statistics, weighted by the `images` that each has seen.
  void average_statistics(int images);
  // A checkpoint keeps each rank's own. Averaging them there would make the result depend on when it was written.
  NamedTensors gather_statistics() const;
  void restore_statistics(const NamedTensors& gathered);

  // Throws if any rank has other bits than rank 0.
  void require_same(const Tensor& weights) const;

  // The examples that this rank runs for logits().
  std::vector<Example> share_of(const std::vector<Example>& examples) const;
  // As InferenceStep::logits(), but each example is run by one rank only.
  Tensor logits(InferenceStep& inference, const ImageCache& cache, const std::vector<Example>& examples,
                const Preprocessing& preprocessing) const;

 private:
  std::vector<float> statistics() const;
  void set_statistics(const float* values);

  Ranks ranks_;
  int classes_;
  std::vector<Tensor> statistics_;
};

// Of the batch that is staged. `class_weights` are on the CPU, or not there.
PartOfBatch staged_part(const Loader& loader, const Tensor& class_weights);

// The number of ranks whose batches make the model in this trial's folder: of its finished fit, or else of `ranks`.
// Throws if it holds a checkpoint of another number.
int ranks_of_trial(const std::filesystem::path& folder, const Ranks& ranks);

}  // namespace effnet
