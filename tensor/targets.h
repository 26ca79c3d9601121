// What a classifier should answer for a batch, as the loader gives it and the losses take it.
#pragma once

#include <utility>

#include "effnet/tensor/tensor.h"

namespace effnet {

struct Targets {
  // f32 [batch][classes]: how far each image is of each class, from 0 to 1. Or the short form of rows with a single 1,
  // which is i32 [batch] as from Tensor::labels().
  Tensor values;
  // f32 [batch][classes]: 1 for a value that is known, and 0 for one to leave out. Not there if all are known.
  Tensor mask;

  // NOLINTNEXTLINE(google-explicit-constructor): labels are targets
  Targets(Tensor values = {}, Tensor mask = {}) : values(std::move(values)), mask(std::move(mask)) {}

  bool is_dense() const { return values && values.dtype() == DType::f32; }
};

}  // namespace effnet
