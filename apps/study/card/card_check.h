// Compares a card with the CPU on one job's network and batch size, since the kernels' plans depend on both.
//
// The CPU's share stays small because the batch repeats a few images. Batch norm then sees the statistics of those few,
// and the mean loss has their gradient.
//
// How far a right answer may lie from the CPU's depends on the network, so it is measured: the CPU runs a second time
// with its weights rounded as the card rounds them, and the card is allowed a multiple of the change that this makes.
#pragma once

#include <string>
#include <vector>

#include "effnet/apps/study/train/options.h"
#include "effnet/models/architecture.h"
#include "effnet/tensor/device.h"

namespace effnet {

// All that decides which kernels a job runs, and on what shapes.
struct CardJob {
  enum class Kind : uint8_t { training, logits, features };

  Kind kind;
  Architecture architecture;
  int size, batch;
  StepSettings step{};  // of training

  static CardJob inference(Kind kind, const Architecture& architecture, int size, int batch);
  static CardJob training(const Architecture& architecture, int size, int batch, StepSettings step);

  std::string name() const;  // "training efficientnet_b0 on a batch of 32 at 224 pixels"
  std::string key() const;   // equal for jobs that one check serves
};

struct Comparison {
  std::string what;  // "the gradient of blocks.1.0.conv_dw"
  // How far it is off, and how far rounding explains, as shares of its size. `allowed` is 0 where the bits must be the
  // same.
  double difference, allowed;

  bool passed() const { return difference <= allowed; }  // false for NaN
};

struct Findings {
  std::vector<Comparison> comparisons;  // of each kind, the one that came closest to failing
  std::string error;                    // that stopped the job
  double seconds = 0;                   // that the check took, without any timing
  double step_ms = 0;

  // Empty if the card has passed.
  std::string problem() const;
};

// In the device's present mode. On the CPU it compares the fused kernels with their twins. With `seconds`, it goes on
// to time the job's step for about that long. Throws only OutOfMemory, which says nothing of the card's answers.
Findings check_card(Device device, const CardJob& job, double seconds = 0);

}  // namespace effnet
