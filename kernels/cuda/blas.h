// Matrix products in true fp32, by cuBLAS. The library is large, so it is loaded only when the first one is asked for.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/plain.h"

namespace effnet::kernels::cuda {

class Blas {
 public:
  enum class Result : uint8_t { overwrite, add };

  explicit Blas(Gpu& gpu);
  ~Blas();

  void multiply(const Matmul& args, Result result = Result::overwrite);

 private:
  struct Session;

  Gpu& gpu_;
  std::unique_ptr<Session> session_;
};

// A function of the library. Throws an Error if either is missing.
void* find_in_cublas(const char* name);

}  // namespace effnet::kernels::cuda
