// Memory that a tensor shares with code outside effnet, which may write to it at any time.
#pragma once

#include "effnet/tensor/tensor.h"

namespace effnet {

// A tensor on the CPU, whose values stay valid while the pointer lives.
Tensor borrow_memory(std::shared_ptr<void> values, Shape shape, DType type);
// The tensor's values, on its device, until the pointer goes.
std::shared_ptr<void> lend_memory(const Tensor& tensor);
// Whether no op made it.
bool is_leaf(const Tensor& tensor);

}  // namespace effnet
