#include "effnet/apps/bench/cuda/cudnn.h"

#include <fmt/core.h>

namespace effnet::bench {
namespace {

constexpr float kOne = 1, kZero = 0;  // result = one operation + zero result

template <class Handle>
Shared<Handle> make_cudnn(cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle)) {
  Handle handle = nullptr;
  check_cudnn(create(&handle), "start");
  return {handle, destroy};
}

Shared<cudnnTensorDescriptor_t> describe_nhwc(DType type, int batch, int height, int width, int channels) {
  auto tensor = make_cudnn(EFFNET_DNN(cudnnCreateTensorDescriptor), EFFNET_DNN(cudnnDestroyTensorDescriptor));
  check_cudnn(EFFNET_DNN(cudnnSetTensor4dDescriptor)(tensor.get(), CUDNN_TENSOR_NHWC, cudnn_type(type), batch, channels,
                                                     height, width),
              "describe a tensor");
  return tensor;
}

// The operations of the older interface, for one input.
class Functions {
 public:
  Functions(cudnnHandle_t handle, const Operation& operation)
      : handle_(handle),
        operation_(operation),
        w_(operation.window),
        x_(describe_nhwc(operation.type, w_.batch, w_.height, w_.width, w_.channels)),
        per_sample_(describe_nhwc(operation.type, w_.batch, 1, 1, w_.channels)),
        per_channel_(describe_nhwc(DType::f32, 1, 1, 1, w_.channels)) {}

  Engine softmax() const {
    return {"cudnnSoftmaxForward", 0, [*this](const Arguments& a, void* /*workspace*/) {
              check_cudnn(EFFNET_DNN(cudnnSoftmaxForward)(handle_, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE,
                                                          &kOne, x_.get(), a.x.data, &kZero, x_.get(), a.y.data),
                          "take a softmax");
            }};
  }

  Engine mean_by_reduction() const {
    const auto reduction =
        make_cudnn(EFFNET_DNN(cudnnCreateReduceTensorDescriptor), EFFNET_DNN(cudnnDestroyReduceTensorDescriptor));
    check_cudnn(EFFNET_DNN(cudnnSetReduceTensorDescriptor)(reduction.get(), CUDNN_REDUCE_TENSOR_AVG, CUDNN_DATA_FLOAT,
                                                           CUDNN_NOT_PROPAGATE_NAN, CUDNN_REDUCE_TENSOR_NO_INDICES,
                                                           CUDNN_32BIT_INDICES),
                "describe the reduction");
    size_t bytes = 0;
    check_cudnn(
        EFFNET_DNN(cudnnGetReductionWorkspaceSize)(handle_, reduction.get(), x_.get(), per_sample_.get(), &bytes),
        "plan a reduction");
    return {"cudnnReduceTensor", bytes, [=, *this](const Arguments& a, void* workspace) {
              check_cudnn(EFFNET_DNN(cudnnReduceTensor)(handle_, reduction.get(), nullptr, 0, workspace, bytes, &kOne,
                                                        x_.get(), a.x.data, &kZero, per_sample_.get(), a.y.data),
                          "reduce");
            }};
  }

  Engine mean_by_pooling() const {
    const auto pooling =
        make_cudnn(EFFNET_DNN(cudnnCreatePoolingDescriptor), EFFNET_DNN(cudnnDestroyPoolingDescriptor));
    check_cudnn(EFFNET_DNN(cudnnSetPooling2dDescriptor)(pooling.get(), CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
                                                        CUDNN_NOT_PROPAGATE_NAN, w_.height, w_.width, 0, 0, 1, 1),
                "describe the pooling");
    return {"cudnnPoolingForward", 0, [*this, pooling](const Arguments& a, void* /*workspace*/) {
              check_cudnn(EFFNET_DNN(cudnnPoolingForward)(handle_, pooling.get(), &kOne, x_.get(), a.x.data, &kZero,
                                                          per_sample_.get(), a.y.data),
                          "pool");
            }};
  }

  // Its workspace is the one that cuDNN asks for, and then its "reserve space".
  Engine batch_norm(cudnnBatchNormMode_t mode) const {
    constexpr cudnnBatchNormOps_t kAlone = CUDNN_BATCHNORM_OPS_BN;
    const bool forward = operation_.pass == Operation::Pass::forward;
    cudnnTensorDescriptor_t x = x_.get(), channels = per_channel_.get();
    size_t bytes = 0, reserve_bytes = 0;
    check_cudnn(forward ? EFFNET_DNN(cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize)(
                              handle_, mode, kAlone, x, x, x, channels, nullptr, &bytes)
                        : EFFNET_DNN(cudnnGetBatchNormalizationBackwardExWorkspaceSize)(
                              handle_, mode, kAlone, x, x, x, nullptr, x, channels, nullptr, &bytes),
                "plan a batch norm");
    check_cudnn(EFFNET_DNN(cudnnGetBatchNormalizationTrainingExReserveSpaceSize)(handle_, mode, kAlone, nullptr, x,
                                                                                 &reserve_bytes),
                "plan a batch norm");
    bytes = kernels::round_up<size_t>(bytes, 256);

    const auto run = [=, *this](const Arguments& a, void* workspace) {
      const kernels::Norm& norm = a.norm;
      void* reserve = static_cast<char*>(workspace) + bytes;
      check_cudnn(
          forward ? EFFNET_DNN(cudnnBatchNormalizationForwardTrainingEx)(
                        handle_, mode, kAlone, &kOne, &kZero, x, a.x.data, nullptr, nullptr, x, a.y.data, channels,
                        norm.gamma, norm.beta, norm.momentum, norm.running_mean, norm.running_variance, norm.epsilon,
                        norm.mean(), norm.inverse_deviation(), nullptr, workspace, bytes, reserve, reserve_bytes)
                  : EFFNET_DNN(cudnnBatchNormalizationBackwardEx)(
                        handle_, mode, kAlone, &kOne, &kZero, &kOne, &kZero, x, a.x.data, nullptr, nullptr, x, a.y.data,
                        nullptr, nullptr, x, a.x_grad.data, channels, norm.gamma, nullptr, norm.gamma_grad,
                        norm.beta_grad, norm.epsilon, norm.mean(), norm.inverse_deviation(), nullptr, workspace, bytes,
                        reserve, reserve_bytes),
          "run a batch norm");
    };
    return {mode == CUDNN_BATCHNORM_SPATIAL ? "cuDNN spatial norm" : "cuDNN persistent norm", bytes + reserve_bytes,
            run};
  }

 private:
  cudnnHandle_t handle_;
  Operation operation_;
  kernels::Window w_;
  Shared<cudnnTensorDescriptor_t> x_, per_sample_, per_channel_;
};

class CudnnRival final : public RivalLibrary {
 public:
  explicit CudnnRival(Device card) : card_(card), handle_(kernels::cuda::dnn::open_handle(stream_of(card))) {}

  std::string description() const override {
    const size_t version = EFFNET_DNN(cudnnGetVersion)(), major = CUDNN_MAJOR >= 9 ? 10000 : 1000;
    return fmt::format("cuDNN {}.{}.{}", version / major, version % major / 100, version % 100);
  }

  std::vector<Engine> engines(const Operation& operation) override {
    using enum Operation::Kind;
    std::vector<Engine> engines;
    Refusals refusals;
    const auto functions = [&] { return Functions(handle_.get(), operation); };
    if (operation.kind != softmax && operation.kind != mean)
      refusals.attempt([&] { engines = graph_engines(handle_.get(), operation); });
    if (operation.kind == softmax) refusals.attempt([&] { engines.push_back(functions().softmax()); });
    for (const auto way : {&Functions::mean_by_reduction, &Functions::mean_by_pooling}) {
      if (operation.kind == mean) refusals.attempt([&] { engines.push_back((functions().*way)()); });
    }
    for (const cudnnBatchNormMode_t mode : {CUDNN_BATCHNORM_SPATIAL_PERSISTENT, CUDNN_BATCHNORM_SPATIAL}) {
      if (operation.kind == batch_norm) refusals.attempt([&] { engines.push_back(functions().batch_norm(mode)); });
    }

    for (Engine& engine : engines) {
      engine.run = [card = card_, run = std::move(engine.run)](const Arguments& arguments, void* workspace) {
        stream_of(card);
        run(arguments, workspace);
      };
    }
    return refusals.unless_empty(std::move(engines));
  }

 private:
  Device card_;
  Shared<cudnnHandle_t> handle_;
};

}  // namespace

std::unique_ptr<RivalLibrary> open_cudnn(Device card) { return std::make_unique<CudnnRival>(card); }

}  // namespace effnet::bench
