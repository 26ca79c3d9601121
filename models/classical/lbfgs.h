// L-BFGS: Newton's method for a smooth convex function, with the curvature estimated from the last few gradients.
#pragma once

#include <functional>
#include <vector>

namespace effnet::classical {

// Returns the value at x, and writes the gradient there.
using Objective = std::function<double(const std::vector<double>& x, std::vector<double>& gradient)>;

// Starts at 0. Stops when no element of the gradient exceeds `tolerance`, or when rounding hides any further descent.
std::vector<double> minimize(const Objective& objective, size_t size, double tolerance);

}  // namespace effnet::classical
