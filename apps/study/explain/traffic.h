// How many activation values a layer reads and writes. This is counted from its passes, and not measured: each pass
// reads its inputs once and writes its outputs once. Weights are left out, as a batch shares them, and so are caches.
#pragma once

#include <cstdint>

#include "effnet/kernels/fused.h"

namespace effnet::explain {

enum class Job : uint8_t {
  infer,  // the forward pass, with stored statistics
  train,  // forward and backward, with the batch's statistics
};

struct Traffic {
  int64_t unfused = 0, fused = 0;
};

// EfficientNetV2's early block: a full convolution, and then a 1 x 1 projection if the first has expanded.
struct FusedMBConvShape {
  kernels::Window convolution;
  int out_channels = 0;
  bool projects = true, has_skip = false;

  kernels::Extent output() const { return {convolution.batch, convolution.output().pixels, out_channels}; }
  bool operator==(const FusedMBConvShape&) const = default;
};

// `in` and `out` count the values of the convolution's input and output.
int64_t convolution_traffic(Job job, int64_t in, int64_t out);
Traffic stem_traffic(Job job, int64_t in, int64_t out);
Traffic head_traffic(Job job, int64_t in, int64_t out);  // with the pooling

Traffic block_traffic(Job job, const kernels::BlockShape& block);
Traffic block_traffic(Job job, const FusedMBConvShape& block);

}  // namespace effnet::explain
