#include "effnet/kernels/cuda/blas.h"

#include <cublas_v2.h>

#include "effnet/kernels/cuda/libraries.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {

// A new handle's math mode is what is wanted: no TF32 and no atomics.
struct Blas::Session {
  decltype(&cublasGetStatusString) describe = EFFNET_NVIDIA(cublas, cublasGetStatusString);
  decltype(&cublasSgemmStridedBatched) multiply = EFFNET_NVIDIA(cublas, cublasSgemmStridedBatched);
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
  }

  void require(cublasStatus_t status) const {
    if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory("the card has no room for cuBLAS. Use a smaller batch");
    if (status != CUBLAS_STATUS_SUCCESS) throw Error(std::string("cuBLAS failed: ") + describe(status));
  }
};

Blas::Blas(Gpu& gpu) : gpu_(gpu) { find_in(Nvidia::cublas, "cublasCreate_v2"); }
Blas::~Blas() = default;

// cuBLAS is column-major, so it sees every matrix transposed. It is asked for c^T = b^T a^T.
void Blas::multiply(const Matmul& args, Result result) {
  if (!session_) {
    gpu_.refuse_in_capture("multiply matrices for the first time");
    session_ = std::make_unique<Session>(gpu_);
  }
  gpu_.stream.for_other_work();
  const float one = 1, kept = result == Result::add ? 1 : 0;
  const auto operation = [](bool transpose) { return transpose ? CUBLAS_OP_T : CUBLAS_OP_N; };
  const int a_pitch = args.transpose_a ? args.m : args.k, b_pitch = args.transpose_b ? args.k : args.n;
  session_->require(session_->multiply(session_->handle.get(), operation(args.transpose_b), operation(args.transpose_a),
                                       args.n, args.m, args.k, &one, args.b, b_pitch, int64_t{args.k} * args.n, args.a,
                                       a_pitch, int64_t{args.m} * args.k, &kept, args.c, args.n,
                                       int64_t{args.m} * args.n, args.batch));
}

}  // namespace effnet::kernels::cuda
