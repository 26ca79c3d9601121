// The C++ side of tests/reference/make_reference.py: the same inputs and weights, and the comparison with its results.
#pragma once

#include <string>

#include "effnet/layers/modules/module.h"
#include "effnet/tests/support/hub.h"

namespace effnet::testing {

Tensor formula(const std::string& name, const Shape& shape, double low = -1, double high = 1);
Tensor formula_weight(const std::string& name, const Shape& shape);
void load_formula_weights(Module& module);
Tensor formula_images(int count, int size);

Tensor reference(const std::string& name);

// NaN if either holds one.
float largest_difference(const Tensor& a, const Tensor& b);

// Each tensor's error must be below `tolerance` times its norm, plus `floor` for those that are 0 but for rounding.
void check_sketches(const std::string& name, const NamedTensors& results, double tolerance, double floor = 0);

}  // namespace effnet::testing
