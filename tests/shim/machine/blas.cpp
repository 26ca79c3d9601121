// Stands in for the cuBLAS library, and for kernels/cuda/blas_library.cpp, which loads it.
#include <cublas_v2.h>

#include <string_view>

#include "effnet/kernels/cuda/blas.h"
#include "effnet/tests/shim/machine/machine.h"
#include "effnet/tests/shim/machine/memory.h"

struct ShimBlas {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace {

// A batch of column-major matrices, before any transposition.
struct BlasOperand {
  const float* data;
  int rows, columns, pitch;
  long long stride;

  bool is_valid(int batch) const {
    const size_t extent = (batch - 1) * stride + size_t{1} * (columns - 1) * pitch + rows;
    return rows > 0 && columns > 0 && pitch >= rows && effnet::shim::memory().holds(data, extent * sizeof(float));
  }
};

}  // namespace

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return effnet::shim::machine().error.c_str(); }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (effnet::shim::machine().capture != 0) {
    effnet::shim::fail("cuBLAS was started during a capture");
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  *handle = new ShimBlas;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

// As in cuBLAS, this forgets the workspace.
cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {.stream = stream};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t /*bytes*/) {
  handle->workspace = workspace;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSgemmStridedBatched(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m,
                                         int n, int k, const float* alpha, const float* a, int lda, long long stride_a,
                                         const float* b, int ldb, long long stride_b, const float* beta, float* c,
                                         int ldc, long long stride_c, int batch) {
  const bool turn_a = op_a == CUBLAS_OP_T, turn_b = op_b == CUBLAS_OP_T;
  const auto multiply = [=, alpha = *alpha, beta = *beta] {
    for (int64_t index = 0; index < int64_t{batch} * n * m; ++index) {
      const int64_t i = index % m, j = index / m % n, matrix = index / m / n;
      const float *left = a + matrix * stride_a, *right = b + matrix * stride_b;
      float sum = 0;
      for (int64_t l = 0; l < k; ++l) {
        sum += left[turn_a ? l + i * lda : i + l * lda] * right[turn_b ? j + l * ldb : l + j * ldb];
      }
      float& result = c[matrix * stride_c + i + j * ldc];
      result = alpha * sum + (beta != 0 ? beta * result : 0);
    }
  };
  ++effnet::shim::machine().counts.cublas_calls;
  cudaError_t status = cudaSuccess;
  if (handle->workspace == nullptr) {
    status = effnet::shim::fail("without a workspace, cuBLAS would allocate inside a graph");
  } else if (!BlasOperand{a, turn_a ? k : m, turn_a ? m : k, lda, stride_a}.is_valid(batch) ||
             !BlasOperand{b, turn_b ? n : k, turn_b ? k : n, ldb, stride_b}.is_valid(batch) ||
             !BlasOperand{c, m, n, ldc, stride_c}.is_valid(batch)) {
    status = effnet::shim::fail("a matrix is empty, leaves its allocation or has too short a leading dimension");
  } else {
    status = effnet::shim::enqueue(handle->stream, {.other = multiply});
  }
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

void* effnet::kernels::cuda::find_in_cublas(const char* name) {
#define EFFNET_OFFER(function) \
  if (std::string_view(name) == #function) return reinterpret_cast<void*>(function)
  EFFNET_OFFER(cublasGetStatusString);
  EFFNET_OFFER(cublasCreate_v2);
  EFFNET_OFFER(cublasDestroy_v2);
  EFFNET_OFFER(cublasSetStream_v2);
  EFFNET_OFFER(cublasSetWorkspace_v2);
  EFFNET_OFFER(cublasSgemmStridedBatched);
#undef EFFNET_OFFER
  return nullptr;
}
