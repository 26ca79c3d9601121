// A disease does not show at the very edge of an X-ray. Frames, markers and the way a hospital crops do. If the edge
// alone tells the class, a network can score well by recognising where a picture came from.
#pragma once

#include <optional>

#include "effnet/data/audit/audit.h"

namespace effnet {

BorderFeatures border_features(const Image& thumbnail);

// Linear discriminant analysis, in 5 folds that keep groups whole, on up to 5,000 pictures.
std::optional<BorderTest> test_border(const Dataset& set);

}  // namespace effnet
