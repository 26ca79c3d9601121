#include "effnet/kernels/cuda/blas.h"

#include <cublas_v2.h>

#include "effnet/kernels/cuda/libraries.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {
namespace {

// The header has two functions of this name. The cast holds the type to the one that the library exports.
using Multiply =
    decltype(static_cast<cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int, int, int,
                                            const void*, const void*, cudaDataType, int, long long, const void*,
                                            cudaDataType, int, long long, const void*, void*, cudaDataType, int,
                                            long long, int, cublasComputeType_t, cublasGemmAlgo_t)>(
        cublasGemmStridedBatchedEx));

cudaDataType blas_type(DType type) {
  return type == DType::f32 ? CUDA_R_32F : type == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
}

}  // namespace

struct Blas::Session {
  decltype(&cublasGetStatusString) describe = EFFNET_NVIDIA(cublas, cublasGetStatusString);
  Multiply multiply = reinterpret_cast<Multiply>(find_in(Nvidia::cublas, "cublasGemmStridedBatchedEx"));
  // With a workspace of its own, of the size that its manual recommends, cuBLAS allocates nothing inside a graph.
  DeviceMemory workspace;
  std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, decltype(&cublasDestroy_v2)> handle;

  explicit Session(Gpu& gpu)
      : workspace(gpu, (gpu.card().capability >= 90 ? 32 : 4) << 20),
        handle(nullptr, EFFNET_NVIDIA(cublas, cublasDestroy_v2)) {
    cublasHandle_t created = nullptr;
    require(EFFNET_NVIDIA(cublas, cublasCreate_v2)(&created));
    handle.reset(created);
    require(EFFNET_NVIDIA(cublas, cublasSetStream_v2)(created, gpu.stream.for_other_work()));
    require(EFFNET_NVIDIA(cublas, cublasSetWorkspace_v2)(created, workspace.as<void>(), workspace.bytes()));
    // A new handle uses neither TF32 nor atomics, but may join the parts of a sum in the result's 16 bits.
    require(EFFNET_NVIDIA(cublas, cublasSetMathMode)(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  }

  void require(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("the card has no room for cuBLAS. Use a smaller batch");
    if (status != CUBLAS_STATUS_SUCCESS) throw Error(std::string("cuBLAS failed: ") + describe(status));
  }
};

Blas::Blas(Gpu& gpu) : gpu_(gpu) { find_in(Nvidia::cublas, "cublasCreate_v2"); }
Blas::~Blas() = default;

// cuBLAS is column-major, so it sees every matrix transposed. It is asked for c^T = b^T a^T.
void Blas::multiply(const Product& args) {
  if (!session_) {
    gpu_.refuse_in_capture("multiply matrices for the first time");
    session_ = std::make_unique<Session>(gpu_);
  }
  gpu_.stream.for_other_work();
  const float one = 1, kept = args.adds ? 1 : 0;
  const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const int a_pitch = args.transpose_a ? args.m : args.k, b_pitch = args.transpose_b ? args.k : args.n;
  session_->require(session_->multiply(session_->handle.get(), operation(args.transpose_b), operation(args.transpose_a),
                                       args.n, args.m, args.k, &one, args.b.data, blas_type(args.b.dtype), b_pitch,
                                       int64_t{args.k} * args.n, args.a.data, blas_type(args.a.dtype), a_pitch,
                                       int64_t{args.m} * args.k, &kept, args.c.data, blas_type(args.c.dtype), args.n,
                                       int64_t{args.m} * args.n, args.batch, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace effnet::kernels::cuda
