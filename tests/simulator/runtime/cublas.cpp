// Stands in for cuBLAS.
#include <cublas_v2.h>

#include <vector>

#include "effnet/tests/simulator/runtime/libraries.h"
#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
};

namespace effnet::simulator {
namespace {

// A batch of column-major matrices, of `rows` x `columns` once they are turned as asked.
struct BlasOperand {
  const float* data;
  bool is_turned;
  int rows, columns, pitch;
  long long stride;

  const float& at(int64_t matrix, int64_t row, int64_t column) const {
    return data[matrix * stride + (is_turned ? column + row * pitch : row + column * pitch)];
  }
  size_t bytes(int batch) const { return (&at(batch - 1, rows - 1, columns - 1) + 1 - data) * sizeof(float); }
  bool is_valid(int batch) const {
    return rows > 0 && columns > 0 && pitch >= (is_turned ? columns : rows) && memory().holds(data, bytes(batch));
  }
};

// c = alpha a b + beta c, a column at a time.
void multiply(const BlasOperand& a, const BlasOperand& b, const BlasOperand& c, int matrix, float alpha, float beta) {
  std::vector<float> columns_of_a, sums;
  for (int l = 0; l < a.columns; ++l) {
    for (int i = 0; i < a.rows; ++i) columns_of_a.push_back(a.at(matrix, i, l));
  }
  for (int j = 0; j < c.columns; ++j) {
    sums.assign(c.rows, 0);
    for (int64_t l = 0; l < a.columns; ++l) {
      const float factor = b.at(matrix, l, j);
      for (int i = 0; i < c.rows; ++i) sums[i] += columns_of_a[l * a.rows + i] * factor;
    }
    auto* const column = const_cast<float*>(&c.at(matrix, 0, j));
    for (int i = 0; i < c.rows; ++i) column[i] = alpha * sums[i] + (beta != 0 ? beta * column[i] : 0);
  }
}

cublasStatus_t refuse_blas(const std::string& why) {
  fail(why);
  return CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace
}  // namespace effnet::simulator

using namespace effnet::simulator;

const char* cublasGetStatusString(cublasStatus_t /*status*/) { return machine().error.c_str(); }

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (machine().capture != 0) return refuse_blas("cuBLAS was started during a capture");
  *handle = new cublasContext;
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
  const BlasOperand left{a, op_a == CUBLAS_OP_T, m, k, lda, stride_a},
      right{b, op_b == CUBLAS_OP_T, k, n, ldb, stride_b};
  const BlasOperand result{c, false, m, n, ldc, stride_c};
  ++machine().counts.cublas_calls;
  if (handle->workspace == nullptr) return refuse_blas("without a workspace, cuBLAS would allocate inside a graph");
  if (!left.is_valid(batch) || !right.is_valid(batch) || !result.is_valid(batch)) {
    return refuse_blas("a matrix is empty, leaves its allocation or has too short a leading dimension");
  }
  const auto run = [=, alpha = *alpha, beta = *beta](Footprint& footprint) {
    for (int matrix = 0; matrix < batch; ++matrix) multiply(left, right, result, matrix, alpha, beta);
    footprint.all.read.add(a, left.bytes(batch));
    footprint.all.read.add(b, right.bytes(batch));
    if (beta != 0) footprint.all.read.add(c, result.bytes(batch));
    footprint.all.written.add(c, result.bytes(batch));
  };
  return enqueue(handle->stream, {Work::Kind::library, __func__, run}) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                                                      : CUBLAS_STATUS_INVALID_VALUE;
}

const StandIn cublas_stand_in(effnet::kernels::cuda::Nvidia::cublas,
                              {EFFNET_OFFER(cublasGetStatusString), EFFNET_OFFER(cublasCreate_v2),
                               EFFNET_OFFER(cublasDestroy_v2), EFFNET_OFFER(cublasSetStream_v2),
                               EFFNET_OFFER(cublasSetWorkspace_v2), EFFNET_OFFER(cublasSgemmStridedBatched)});
