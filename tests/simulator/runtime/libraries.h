// The stand-ins for NVIDIA's libraries, which the back end finds by name as it would the real ones.
#pragma once

#include <map>
#include <string_view>

#include "effnet/kernels/cuda/libraries.h"

namespace effnet::simulator {

// Define one at namespace scope, with an EFFNET_OFFER() for each function.
struct StandIn {
  StandIn(kernels::cuda::Nvidia library, std::map<std::string_view, void*> functions);
};

}  // namespace effnet::simulator

#define EFFNET_OFFER(function) std::pair<const std::string_view, void*>(#function, reinterpret_cast<void*>(function))
