// Which model a bare file of weights holds, when nothing but its tensors can tell.
#pragma once

#include "effnet/models/weights/source.h"

namespace effnet {

// With the preprocessing of the usual weights of that model. `expected` may be empty, and settles what the tensors
// leave open. Throws an Error if the model is unknown, or could be either of two.
ModelDescription describe_by_tensors(const WeightSource& source, const Architecture& expected);

}  // namespace effnet
