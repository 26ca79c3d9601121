// Loads cuBLAS. A program that linked it would need it to start, and would map its half gigabyte to train on the CPU.
#include <cublas_v2.h>
#include <dlfcn.h>

#include "effnet/kernels/cuda/blas.h"
#include "effnet/kernels/error.h"

namespace effnet::kernels::cuda {

void* find_in_cublas(const char* name) {
  const std::string file = "libcublas.so." + std::to_string(CUBLAS_VER_MAJOR);
  void* library = dlopen(file.c_str(), RTLD_LAZY);
  if (library == nullptr) library = dlopen((EFFNET_TOOLKIT_LIBRARIES "/" + file).c_str(), RTLD_LAZY);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) {
    throw Error("cannot load cuBLAS (" + std::string(dlerror()) +
                "). Install it, or add its folder to LD_LIBRARY_PATH");
  }
  return function;
}

}  // namespace effnet::kernels::cuda
