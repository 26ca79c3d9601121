// Checks a backward pass against finite differences of its forward pass.
#pragma once

#include <functional>

#include "effnet/layers/ops/ops.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {

using Tensors = std::vector<Tensor>;

// The inputs are uniform in [0.5, 2], with random signs unless `positive`, which keeps them off the kinks at 0.
inline void check_gradients(const std::vector<Shape>& shapes, const std::function<Tensor(const Tensors&)>& function,
                            bool positive = false) {
  constexpr float kStep = 1e-2F;
  for (const Device device : {Device::reference(), Device::cpu()}) {
    Random random(7);
    Tensors inputs;
    for (const Shape& shape : shapes) {
      // Evenly spaced, so that no step changes which value is the largest.
      std::vector<float> values(element_count(shape));
      for (size_t i = 0; i < values.size(); ++i) {
        values[i] = (0.5F + 0.013F * static_cast<float>(inputs.size()) + 0.05F * static_cast<float>(i % 31)) *
                    (positive || random.chance(0.5) ? 1.F : -1.F);
      }
      random.shuffle(values);
      inputs.push_back(Tensor::from(shape, values, device).set_requires_grad());
    }
    const Tensor output = function(inputs), weights = Tensor::normal(output.shape(), random, 1, device);
    output.backward(weights);

    const NoGrad no_grad;
    for (Tensor& input : inputs) {
      std::vector<float> differences(input.size());
      for (int64_t i = 0; i < input.size(); ++i) {
        const float before = input.data()[i];
        input.mutable_data()[i] = before + kStep / 2;
        const Tensor above = function(inputs).clone();
        input.mutable_data()[i] = before - kStep / 2;
        differences[i] = sum((above - function(inputs)) * weights).item() / kStep;
        input.mutable_data()[i] = before;
      }
      CHECK(relative_error(input.grad(), Tensor::from(input.shape(), differences)) < 1e-3);
    }
  }
}

}  // namespace effnet::testing
