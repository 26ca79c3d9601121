// What the tests of the CUDA back end share, whether the card is real or simulated.
#pragma once

#include <optional>

#include "effnet/layers/modules/dropout.h"
#include "effnet/layers/modules/linear.h"
#include "effnet/models/backbones/efficientnet.h"
#include "effnet/optim/optimizer.h"
#include "effnet/tests/kernels/cases/cases.h"

namespace effnet::testing {

enum class Needs { any_card, sixteen_bits };

// Card 0, whose jobs skip their own check. Without one that will do, the test is marked as skipped, and should return.
std::optional<Device> test_card(Needs needs = Needs::any_card);

// Runs the cases with each variant below `count` forced in turn.
void check_variants(Backend& backend, const KernelCases& cases, int count);

// Cases that reach every instance of the inference kernels, when each runs with this many variants.
std::vector<std::pair<KernelCase, int>> folded_variant_cases();

// An EfficientNet that tells two classes apart, with one batch of images and its optimizer.
class Trainer {
 public:
  struct Options {
    EfficientNet::Options network{.width = 0.25, .depth = 0.5, .stochastic_depth = 0.2F};
    int batch = 4, size = 48;
    bool for_planning = false;  // leaves the weights and the images unset
  };

  Trainer(Device device, const Options& options);

  Module& model() { return model_; }
  Optimizer& optimizer() { return *optimizer_; }
  void round_weights(DType type);
  Tensor logits() { return model_(images_); }
  void step();
  float loss() const { return loss_.item(); }  // of the latest step

 private:
  Sequential model_;
  std::optional<AdamW> optimizer_;
  Tensor images_, labels_, loss_;
};

// A network with random weights amplifies errors many times over. So its precision is judged by how far the CPU's
// result moves when only the weights are rounded. A card also rounds up to eight activations or gradients for each
// layer's weights. Independent errors add as squares, so it is allowed this many times as much.
constexpr double kRoundings = 3;

// A step's gradients against the CPU's, and then that more steps learn the batch.
void check_training(Device device);

}  // namespace effnet::testing
