// Matrix products by cuBLAS, which sums them in true fp32. It starts, and takes its memory, when the first one is asked
// for.
#pragma once

#include <memory>

#include "effnet/kernels/cuda/gpu.h"
#include "effnet/kernels/view.h"

namespace effnet::kernels::cuda {

class Blas {
 public:
  // As Matmul. a and b have one type, and c has that or fp32.
  struct Product {
    int batch = 1, m, n, k;
    bool transpose_a = false, transpose_b = false;
    ConstView a, b;
    View c;
    bool adds = false;  // to what c holds
  };

  // Throws an Error if cuBLAS is not installed, which a job would otherwise learn at its first large product.
  explicit Blas(Gpu& gpu);
  ~Blas();

  void multiply(const Product& args);

 private:
  struct Session;

  Gpu& gpu_;
  std::unique_ptr<Session> session_;
};

}  // namespace effnet::kernels::cuda
