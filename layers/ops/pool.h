// Pooling of NHWC tensors. On a GPU the windows leave 16 bits as they are; the global pools give fp32.
#pragma once

#include "effnet/layers/ops/ops.h"
#include "effnet/layers/ops/window.h"

namespace effnet {

Tensor max_pool(const Tensor& x, const Sliding& sliding);
// At the border, the mean is over the real pixels unless `count_padding`.
Tensor average_pool(const Tensor& x, const Sliding& sliding, bool count_padding = false);

// To [batch][channels].
inline Tensor global_average_pool(const Tensor& x) { return mean(x, {{1, 2}}); }
inline Tensor global_max_pool(const Tensor& x) { return max(x, {{1, 2}}); }

}  // namespace effnet
