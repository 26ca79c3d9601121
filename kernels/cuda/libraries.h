// NVIDIA's libraries, which are loaded and not linked (see kernels/platform/library.h). The simulated cards replace
// libraries.cpp, and so hand out stand-ins.
#pragma once

#include <cstdint>

namespace effnet::kernels::cuda {

enum class Nvidia : uint8_t { cublas, cublas_lt, cudnn, nccl };

bool is_installed(Nvidia library);
// Throws an Error if the library or the function is missing.
void* find_in(Nvidia library, const char* function);

}  // namespace effnet::kernels::cuda

// The function, with the type that its header gives it: EFFNET_NVIDIA(nccl, ncclAllReduce).
#define EFFNET_NVIDIA(library, function)   \
  reinterpret_cast<decltype(&(function))>( \
      ::effnet::kernels::cuda::find_in(::effnet::kernels::cuda::Nvidia::library, #function))

// The same, looked up once.
#define EFFNET_LOADED(library, function)                        \
  [] {                                                          \
    static const auto found = EFFNET_NVIDIA(library, function); \
    return found;                                               \
  }()
