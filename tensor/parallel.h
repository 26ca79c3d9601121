// A loop over independent items of uneven cost, such as files.
#pragma once

#include <cstdint>
#include <functional>

#include "effnet/tensor/io/files.h"

namespace effnet {

// The first exception, of `work` or of `progress`, ends the loop and reaches the caller.
void for_each_item(int64_t count, const std::function<void(int64_t)>& work, const Progress& progress = {});

}  // namespace effnet
