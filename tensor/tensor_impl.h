// What a Tensor handle points to. Only tensor/ needs this.
#pragma once

#include "effnet/tensor/storage.h"
#include "effnet/tensor/tensor.h"

namespace effnet {

struct Tensor::Impl {
  Device device;
  std::shared_ptr<Storage> storage;
  int64_t first = 0;  // in elements
  Shape shape;
  DType dtype = DType::f32;

  bool is_trainable = false;   // a leaf of the autograd graph
  Tensor grad;                 // of a leaf
  std::shared_ptr<Node> node;  // the op that made this tensor, if it needs a gradient
};

}  // namespace effnet
