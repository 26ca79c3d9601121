// A pointwise convolution is a matrix product. cuBLASLt is the part of cuBLAS that lets a caller choose the algorithm.
#include <cublasLt.h>
#include <fmt/core.h>

#include <array>

#include "effnet/apps/bench/cuda/loaded.h"
#include "effnet/apps/bench/rivals.h"

namespace effnet::bench {
namespace {

#define EFFNET_LT(function) EFFNET_LOADED(cublas_lt, function)

void check_cublas(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("cuBLAS could not {}: {}", action, EFFNET_LT(cublasLtGetStatusString)(status)));
}

template <class Handle, class... Parameters, class... Values>
Shared<Handle> make_cublas(cublasStatus_t (*create)(Handle*, Parameters...), cublasStatus_t (*destroy)(Handle),
                           Values... values) {
  Handle handle = nullptr;
  check_cublas(create(&handle, values...), "start");
  return {handle, destroy};
}

// cuBLAS is column-major, so it sees x[rows][in], weight[out][in] and y[rows][out] transposed. Call those X, W and Y:
//
//   Y = W^T X        dX = W dY        dW = X dY^T
struct Product {
  struct Matrix {
    kernels::View Arguments::*tensor;
    int64_t rows, columns;
    cublasOperation_t use = CUBLAS_OP_N;
  };
  Matrix a, b, c;
};

Product product_of(const Operation& operation) {
  const int64_t rows = operation.window.input().rows();
  const int64_t in = operation.window.channels, out = operation.window.out_channels;
  const Product::Matrix x{&Arguments::x, in, rows}, y{&Arguments::y, out, rows};
  if (operation.pass == Operation::Pass::forward) return {{&Arguments::weight, in, out, CUBLAS_OP_T}, x, y};
  if (operation.pass == Operation::Pass::input_gradient) {
    return {{&Arguments::weight, in, out}, y, {&Arguments::x_grad, in, rows}};
  }
  return {x, {&Arguments::y, out, rows, CUBLAS_OP_T}, {&Arguments::weight_grad, in, out}};
}

Shared<cublasLtMatrixLayout_t> layout_of(const Product::Matrix& matrix, DType type) {
  const cudaDataType element = type == DType::f32 ? CUDA_R_32F : type == DType::bf16 ? CUDA_R_16BF : CUDA_R_16F;
  return make_cublas(EFFNET_LT(cublasLtMatrixLayoutCreate), EFFNET_LT(cublasLtMatrixLayoutDestroy), element,
                     matrix.rows, matrix.columns, matrix.rows);
}

// Sums are fp32, and fp32 is not rounded to TF32.
Shared<cublasLtMatmulDesc_t> settings_of(const Product& product) {
  auto settings = make_cublas(EFFNET_LT(cublasLtMatmulDescCreate), EFFNET_LT(cublasLtMatmulDescDestroy),
                              CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&](cublasLtMatmulDescAttributes_t name, int32_t value) {
    check_cublas(EFFNET_LT(cublasLtMatmulDescSetAttribute)(settings.get(), name, &value, sizeof value),
                 "describe a product");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, product.a.use);
  set(CUBLASLT_MATMUL_DESC_TRANSB, product.b.use);
  return settings;
}

class CublasRival final : public RivalLibrary {
 public:
  explicit CublasRival(Device card)
      : card_(card), handle_(make_cublas(EFFNET_LT(cublasLtCreate), EFFNET_LT(cublasLtDestroy))) {}

  std::string description() const override {
    const size_t version = EFFNET_LT(cublasLtGetVersion)();
    return fmt::format("cuBLAS {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  std::vector<Engine> engines(const Operation& operation) override {
    if (!operation.is_pointwise()) return {};
    const Product product = product_of(operation);
    const auto settings = settings_of(product);
    const auto a = layout_of(product.a, operation.type), b = layout_of(product.b, operation.type),
               c = layout_of(product.c, operation.type);

    // By default it takes every tensor to start at a multiple of 256 bytes, as the allocator's do.
    const auto limits =
        make_cublas(EFFNET_LT(cublasLtMatmulPreferenceCreate), EFFNET_LT(cublasLtMatmulPreferenceDestroy));
    const uint64_t workspace_bytes = 128 << 20;
    check_cublas(EFFNET_LT(cublasLtMatmulPreferenceSetAttribute)(limits.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                                 &workspace_bytes, sizeof workspace_bytes),
                 "take a workspace");
    std::array<cublasLtMatmulHeuristicResult_t, 16> offers{};
    int count = 0;
    check_cublas(EFFNET_LT(cublasLtMatmulAlgoGetHeuristic)(handle_.get(), settings.get(), a.get(), b.get(), c.get(),
                                                           c.get(), limits.get(), offers.size(), offers.data(), &count),
                 "offer algorithms");

    std::vector<Engine> engines;
    for (int i = 0; i < count; ++i) {
      const cublasLtMatmulHeuristicResult_t offer = offers[i];
      if (offer.state != CUBLAS_STATUS_SUCCESS) continue;
      const auto run = [=, this](const Arguments& tensors, void* workspace) {
        const float one = 1, zero = 0;
        void* result = (tensors.*product.c.tensor).data;
        check_cublas(
            EFFNET_LT(cublasLtMatmul)(handle_.get(), settings.get(), &one, (tensors.*product.a.tensor).data, a.get(),
                                      (tensors.*product.b.tensor).data, b.get(), &zero, result, c.get(), result,
                                      c.get(), &offer.algo, workspace, offer.workspaceSize, stream_of(card_)),
            "multiply");
      };
      int32_t number = 0;
      size_t written = 0;
      check_cublas(EFFNET_LT(cublasLtMatmulAlgoConfigGetAttribute)(&offer.algo, CUBLASLT_ALGO_CONFIG_ID, &number,
                                                                   sizeof number, &written),
                   "name an algorithm");
      engines.push_back({fmt::format("cuBLAS algorithm {}", number), offer.workspaceSize, run});
    }
    return engines;
  }

 private:
  Device card_;
  Shared<cublasLtHandle_t> handle_;
};

#undef EFFNET_LT

}  // namespace

std::unique_ptr<RivalLibrary> open_cublas(Device card) { return std::make_unique<CublasRival>(card); }

}  // namespace effnet::bench
