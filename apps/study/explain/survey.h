// What each layer of a network holds, computes and moves, and how long it takes. All figures are for one image.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "effnet/apps/study/explain/traffic.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/models/architecture.h"
#include "effnet/tensor/io/files.h"
#include "effnet/tensor/tensor.h"

namespace effnet::explain {

struct Cost {
  int64_t parameters = 0;
  int64_t multiply_adds = 0;  // of convolutions and dense layers in a forward pass, as the paper counts "FLOPS"
  int64_t bytes = 0, unfused_bytes = 0;
  double ms = 0, unfused_ms = 0;

  Cost& operator+=(const Cost& more);
};

struct Layer {
  std::string name;       // as in the model's file: "blocks.1.0"
  std::string stage;      // "blocks.1"; empty outside the stages
  std::string operation;  // "MBConv6 k3 s2": expansion 6, kernel 3 x 3, stride 2; then anything unusual
  Shape input, output;    // without the batch
  Cost cost;
  std::optional<kernels::BlockShape> block;  // of an MBConv
  std::optional<FusedMBConvShape> fused_mbconv;
  Activation activation = Activation::silu;  // of a block
};

struct SurveyOptions {
  Job job = Job::infer;
  bool timed = true;
  int batch_size = 0;  // of the timings; 0 for 1 on the CPU (2 for training) and 32 on a GPU
  Device device = Device::cpu();
  Progress progress;
};

struct Survey {
  Architecture architecture;
  Job job = Job::infer;
  int timed_batch = 0;  // 0 if nothing was timed
  std::string device;
  int fused_value_bytes = 4;
  // If so, the layers are the stem, the blocks, the head and the classifier. If not, they are the convolutions and
  // dense layers, each with the parameters and the time of its batch norm, and the unfused figures repeat the others.
  bool by_blocks = true;
  std::vector<Layer> layers;

  Cost total() const;
};

// The blocks of a stage as one layer. Any other layer is a group of its own.
struct Group {
  Layer sum;
  std::vector<const Layer*> layers;
};
std::vector<Group> groups_of(const Survey& survey);

// Builds a network of its own, with random weights.
Survey survey(const Architecture& architecture, const SurveyOptions& options = {});

}  // namespace effnet::explain
