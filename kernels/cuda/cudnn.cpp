// Algorithms come from cuDNN's heuristics and not from timing them, so that a seed gives the same bits in every run.
// A shape is planned on its first, eager call. After that a call only launches kernels, with its workspace in the back
// end's scratch memory, so it can be captured in a graph.
#include "effnet/kernels/cuda/cudnn.h"

#ifdef EFFNET_CUDNN
#include <cudnn.h>

#include <array>
#include <bit>
#include <climits>
#include <optional>

#include "effnet/kernels/cuda/libraries.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {
namespace {

// cuDNN pads both sides alike, and counts elements in an int.
bool cudnn_accepts(const Window& w) {
  return w.out_height == (w.height + 2 * w.pad_top - w.kernel_height) / w.stride + 1 &&
         w.out_width == (w.width + 2 * w.pad_left - w.kernel_width) / w.stride + 1 && w.input().size() <= INT_MAX &&
         w.output().size() <= INT_MAX;
}

}  // namespace

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudnnStatus_t (*)(Handle)>;

struct CudnnAlgorithm {
  int number;
  size_t workspace_bytes;
};

struct CudnnPlan {
  Owned<cudnnTensorDescriptor_t> x, y;
  Owned<cudnnFilterDescriptor_t> weight;
  Owned<cudnnConvolutionDescriptor_t> convolution;
  std::optional<CudnnAlgorithm> forward, to_input, to_weight;
};

class Cudnn::Session {
 public:
  explicit Session(Gpu& gpu)
      : gpu_(gpu), handle_(make(EFFNET_NVIDIA(cudnn, cudnnCreate), EFFNET_NVIDIA(cudnn, cudnnDestroy))) {
    require(EFFNET_NVIDIA(cudnn, cudnnSetStream)(handle_.get(), gpu.stream.for_other_work()));
  }

  bool convolve(const Convolve& args) {
    const CudnnPlan& plan = plan_for(args.window);
    if (!plan.forward) return false;
    run(forward_, plan, *plan.forward, plan.x.get(), args.x, plan.weight.get(), args.weight, plan.y.get(), args.y);
    return true;
  }

  bool convolve_backward(const ConvolveBackward& args) {
    const CudnnPlan& plan = plan_for(args.window);
    if ((args.x_grad != nullptr && !plan.to_input) || (args.weight_grad != nullptr && !plan.to_weight)) return false;
    if (args.x_grad != nullptr) {
      run(to_input_, plan, *plan.to_input, plan.weight.get(), args.weight, plan.y.get(), args.y_grad, plan.x.get(),
          args.x_grad);
    }
    if (args.weight_grad != nullptr) {
      run(to_weight_, plan, *plan.to_weight, plan.x.get(), args.x, plan.y.get(), args.y_grad, plan.weight.get(),
          args.weight_grad);
    }
    return true;
  }

 private:
  // The three convolutions have arguments of one form: two inputs and an output, each after its descriptor.
  template <class First, class Second, class Algorithm, class Result>
  using Convolution = cudnnStatus_t (*)(cudnnHandle_t, const void*, First, const void*, Second, const void*,
                                        cudnnConvolutionDescriptor_t, Algorithm, void*, size_t, const void*, Result,
                                        void*);
  template <class First, class Second, class Result, class Candidate>
  using Ranking = cudnnStatus_t (*)(cudnnHandle_t, First, Second, cudnnConvolutionDescriptor_t, Result, int, int*,
                                    Candidate*);

  template <class First, class Second, class Algorithm, class Result>
  void run(Convolution<First, Second, Algorithm, Result> function, const CudnnPlan& plan, CudnnAlgorithm algorithm,
           First first, const float* a, Second second, const float* b, Result result, float* c) {
    const float one = 1, zero = 0;
    const size_t bytes = algorithm.workspace_bytes;
    void* workspace = bytes > 0 ? gpu_.scratch.reset().take<char>(bytes) : nullptr;
    gpu_.stream.for_other_work();
    require(function(handle_.get(), &one, first, a, second, b, plan.convolution.get(),
                     static_cast<Algorithm>(algorithm.number), workspace, bytes, &zero, result, c));
  }

  // The best of the deterministic algorithms whose workspace is modest.
  template <class First, class Second, class Result, class Candidate, class Measure>
  std::optional<CudnnAlgorithm> choose(Ranking<First, Second, Result, Candidate> rank, Measure measure,
                                       const CudnnPlan& plan, First first, Second second, Result result) const {
    constexpr size_t kMostBytes = size_t{512} << 20;
    std::array<Candidate, 16> candidates{};
    int count = 0;
    cudnnConvolutionDescriptor_t convolution = plan.convolution.get();
    if (rank(handle_.get(), first, second, convolution, result, candidates.size(), &count, candidates.data()) !=
        CUDNN_STATUS_SUCCESS) {
      return std::nullopt;
    }
    for (int i = 0; i < count; ++i) {
      const Candidate& candidate = candidates[i];
      size_t bytes = 0;
      if (candidate.status == CUDNN_STATUS_SUCCESS && candidate.determinism == CUDNN_DETERMINISTIC &&
          measure(handle_.get(), first, second, convolution, result, candidate.algo, &bytes) == CUDNN_STATUS_SUCCESS &&
          bytes <= kMostBytes) {
        return CudnnAlgorithm{candidate.algo, bytes};
      }
    }
    return std::nullopt;
  }

  const CudnnPlan& plan_for(const Window& w) {
    const auto key = std::bit_cast<Key>(w);
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    gpu_.refuse_in_capture("convolve a shape for the first time");
    gpu_.make_current();

    // A new convolution descriptor has the default math: TF32 is allowed, and converting to 16 bits is not.
    CudnnPlan plan{
        describe(w.batch, w.height, w.width, w.channels), describe(w.batch, w.out_height, w.out_width, w.out_channels),
        make(EFFNET_NVIDIA(cudnn, cudnnCreateFilterDescriptor), EFFNET_NVIDIA(cudnn, cudnnDestroyFilterDescriptor)),
        make(EFFNET_NVIDIA(cudnn, cudnnCreateConvolutionDescriptor),
             EFFNET_NVIDIA(cudnn, cudnnDestroyConvolutionDescriptor))};
    cudnnTensorDescriptor_t x = plan.x.get(), y = plan.y.get();
    cudnnFilterDescriptor_t weight = plan.weight.get();
    require(EFFNET_NVIDIA(cudnn, cudnnSetFilter4dDescriptor)(
        weight, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NHWC, w.out_channels, w.channels, w.kernel_height, w.kernel_width));
    require(EFFNET_NVIDIA(cudnn, cudnnSetConvolution2dDescriptor)(plan.convolution.get(), w.pad_top, w.pad_left,
                                                                  w.stride, w.stride, 1, 1, CUDNN_CROSS_CORRELATION,
                                                                  CUDNN_DATA_FLOAT));
    plan.forward = choose(EFFNET_NVIDIA(cudnn, cudnnGetConvolutionForwardAlgorithm_v7),
                          EFFNET_NVIDIA(cudnn, cudnnGetConvolutionForwardWorkspaceSize), plan, x, weight, y);
    plan.to_input = choose(EFFNET_NVIDIA(cudnn, cudnnGetConvolutionBackwardDataAlgorithm_v7),
                           EFFNET_NVIDIA(cudnn, cudnnGetConvolutionBackwardDataWorkspaceSize), plan, weight, y, x);
    plan.to_weight = choose(EFFNET_NVIDIA(cudnn, cudnnGetConvolutionBackwardFilterAlgorithm_v7),
                            EFFNET_NVIDIA(cudnn, cudnnGetConvolutionBackwardFilterWorkspaceSize), plan, x, y, weight);
    return plans_.emplace(key, std::move(plan)).first->second;
  }

  Owned<cudnnTensorDescriptor_t> describe(int batch, int height, int width, int channels) const {
    auto tensor =
        make(EFFNET_NVIDIA(cudnn, cudnnCreateTensorDescriptor), EFFNET_NVIDIA(cudnn, cudnnDestroyTensorDescriptor));
    require(EFFNET_NVIDIA(cudnn, cudnnSetTensor4dDescriptor)(tensor.get(), CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, batch,
                                                             channels, height, width));
    return tensor;
  }

  template <class Handle>
  Owned<Handle> make(cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle)) const {
    Handle handle = nullptr;
    require(create(&handle));
    return {handle, destroy};
  }

  void require(cudnnStatus_t status) const {
    if (status == CUDNN_STATUS_SUCCESS) return;
    throw Error(std::string("cuDNN failed: ") + EFFNET_NVIDIA(cudnn, cudnnGetErrorString)(status) +
                ". Pass --precision fp32 to do without it");
  }

  using Key = std::array<int, sizeof(Window) / sizeof(int)>;

  Gpu& gpu_;
  Owned<cudnnHandle_t> handle_;
  decltype(&cudnnConvolutionForward) forward_ = EFFNET_NVIDIA(cudnn, cudnnConvolutionForward);
  decltype(&cudnnConvolutionBackwardData) to_input_ = EFFNET_NVIDIA(cudnn, cudnnConvolutionBackwardData);
  decltype(&cudnnConvolutionBackwardFilter) to_weight_ = EFFNET_NVIDIA(cudnn, cudnnConvolutionBackwardFilter);
  std::map<Key, CudnnPlan> plans_;
};

Cudnn::Session* Cudnn::session() {
  if (looked_for_library_) return session_.get();
  gpu_.refuse_in_capture("convolve for the first time");
  gpu_.make_current();
  if (is_installed(Nvidia::cudnn)) session_ = std::make_unique<Session>(gpu_);
  looked_for_library_ = true;
  return session_.get();
}

bool Cudnn::convolve(const Convolve& args) {
  return cudnn_accepts(args.window) && session() != nullptr && session_->convolve(args);
}

bool Cudnn::convolve_backward(const ConvolveBackward& args) {
  return cudnn_accepts(args.window) && session() != nullptr && session_->convolve_backward(args);
}

}  // namespace effnet::kernels::cuda

#else

namespace effnet::kernels::cuda {

class Cudnn::Session {};
bool Cudnn::convolve(const Convolve& /*args*/) { return false; }
bool Cudnn::convolve_backward(const ConvolveBackward& /*args*/) { return false; }

}  // namespace effnet::kernels::cuda

#endif

namespace effnet::kernels::cuda {

Cudnn::Cudnn(Gpu& gpu) : gpu_(gpu) {}
Cudnn::~Cudnn() = default;

}  // namespace effnet::kernels::cuda
