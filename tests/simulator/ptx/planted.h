// Small kernels, most of them with one mistake, for the tests of what finds mistakes.
#pragma once

#include <string>

namespace effnet::planted {

using Kernel = void (*)(float* data);

// By its name in planted.cu.
Kernel kernel(const std::string& name);

}  // namespace effnet::planted
