// Matrix products in true fp32, by cuBLAS. It starts, and takes its memory, when the first one is asked for.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/plain.h"

namespace effnet::kernels::cuda {

class Blas {
 public:
  enum class Result : uint8_t { overwrite, add };

  // Throws an Error if cuBLAS is not installed, which a job would otherwise learn at its first large product.
  explicit Blas(Gpu& gpu);
  ~Blas();

  void multiply(const Matmul& args, Result result = Result::overwrite);

 private:
  struct Session;

  Gpu& gpu_;
  std::unique_ptr<Session> session_;
};

}  // namespace effnet::kernels::cuda
