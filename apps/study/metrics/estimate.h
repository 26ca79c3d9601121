// A figure with its uncertainty.
#pragma once

#include <cmath>
#include <limits>

namespace effnet::metrics {

// What 0 / 0 gives: the sensitivity for a class without images, say. It is never shown as a number.
inline constexpr double undefined = std::numeric_limits<double>::quiet_NaN();

inline bool is_defined(double value) { return !std::isnan(value); }

// `low` and `high` bound a 95% interval. A likelihood ratio may be infinite.
struct Estimate {
  double value = undefined, low = undefined, high = undefined;
};

}  // namespace effnet::metrics
