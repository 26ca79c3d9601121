// Stands in for cuBLAS.
#include <cublas_v2.h>

#include <vector>

#include "effnet/kernels/half.h"
#include "effnet/tests/simulator/runtime/libraries.h"
#include "effnet/tests/simulator/runtime/machine.h"
#include "effnet/tests/simulator/runtime/memory.h"

struct cublasContext {
  cudaStream_t stream = nullptr;
  void* workspace = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
};

namespace effnet::simulator {
namespace {

// A batch of column-major matrices, of `rows` x `columns` once they are turned as asked.
struct BlasOperand {
  const void* data;
  cudaDataType type;
  bool is_turned;
  int rows, columns, pitch;
  long long stride;

  int64_t place(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * stride + (is_turned ? column + row * pitch : row + column * pitch);
  }
  float at(int64_t matrix, int64_t row, int64_t column) const {
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[place(matrix, row, column)];
    const uint16_t bits = static_cast<const uint16_t*>(data)[place(matrix, row, column)];
    return type == CUDA_R_16BF ? kernels::from_bf16(bits) : kernels::from_f16(bits);
  }
  void set(int64_t matrix, int64_t row, int64_t column, float value) const {
    void* const to = const_cast<void*>(data);
    if (type == CUDA_R_32F) {
      static_cast<float*>(to)[place(matrix, row, column)] = value;
    } else {
      static_cast<uint16_t*>(to)[place(matrix, row, column)] =
          type == CUDA_R_16BF ? kernels::to_bf16(value) : kernels::to_f16(value);
    }
  }
  size_t bytes(int batch) const { return (place(batch - 1, rows - 1, columns - 1) + 1) * (type == CUDA_R_32F ? 4 : 2); }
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
    for (int i = 0; i < c.rows; ++i) c.set(matrix, i, j, alpha * sums[i] + (beta != 0 ? beta * c.at(matrix, i, j) : 0));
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
  *handle = {.stream = stream, .math = handle->math};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t /*bytes*/) {
  handle->workspace = workspace;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->math = mode;
  return CUBLAS_STATUS_SUCCESS;
}

// cublasGemmStridedBatchedEx, a name that cuBLAS's header gives to two functions.
static cublasStatus_t cublas_gemm(cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int m, int n,
                                  int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                                  long long stride_a, const void* b, cudaDataType b_type, int ldb, long long stride_b,
                                  const void* beta, void* c, cudaDataType c_type, int ldc, long long stride_c,
                                  int batch, cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm) {
  const BlasOperand left{a, a_type, op_a == CUBLAS_OP_T, m, k, lda, stride_a},
      right{b, b_type, op_b == CUBLAS_OP_T, k, n, ldb, stride_b};
  const BlasOperand result{c, c_type, false, m, n, ldc, stride_c};
  ++machine().counts.cublas_calls;
  if (handle->workspace == nullptr) return refuse_blas("without a workspace, cuBLAS would allocate inside a graph");
  if (a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F) ||
      (a_type == CUDA_R_16BF && machine().card().model.capability < 80)) {
    return refuse_blas("cuBLAS does not multiply these types on this card");
  }
  if (compute_type != CUBLAS_COMPUTE_32F || algorithm != CUBLAS_GEMM_DEFAULT ||
      handle->math != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) {
    return refuse_blas("a sum might be taken in less than fp32");
  }
  if (!left.is_valid(batch) || !right.is_valid(batch) || !result.is_valid(batch)) {
    return refuse_blas("a matrix is empty, leaves its allocation or has too short a leading dimension");
  }
  const auto run = [=, alpha = *static_cast<const float*>(alpha),
                    beta = *static_cast<const float*>(beta)](Footprint& footprint) {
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
                              {EFFNET_OFFER(cublasGetStatusString),
                               EFFNET_OFFER(cublasCreate_v2),
                               EFFNET_OFFER(cublasDestroy_v2),
                               EFFNET_OFFER(cublasSetStream_v2),
                               EFFNET_OFFER(cublasSetWorkspace_v2),
                               EFFNET_OFFER(cublasSetMathMode),
                               {"cublasGemmStridedBatchedEx", reinterpret_cast<void*>(cublas_gemm)}});
