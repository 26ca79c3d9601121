// Engines come from cuDNN's heuristics and not from timing them, so that a seed gives the same bits in every run.
// A shape is planned on its first, eager call. After that a call only launches kernels, with its workspace in the back
// end's scratch memory, so it can be captured in a graph.
#include "effnet/kernels/cuda/cudnn.h"

#ifdef EFFNET_CUDNN
#include <bit>
#include <climits>
#include <optional>

#include "effnet/kernels/cuda/cudnn_graph.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {
namespace {

// Tensor cores would round fp32 to TF32. In 16 bits, cuBLAS's are a better way than an engine without them.
bool is_fit(const dnn::Configuration& configuration, DType type) {
  const auto notes = configuration.numerical_notes();
  for (const auto unwanted :
       {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION,
        CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_FFT, CUDNN_NUMERICAL_NOTE_WINOGRAD}) {
    if (notes.contains(unwanted)) return false;
  }
  return notes.contains(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) == (type != DType::f32) &&
         !configuration.is_compiled_when_planned();
}

// cuDNN's way to say that it cannot do something is to fail at any step of planning it.
template <class Step>
std::optional<dnn::Plan> unless_refused(const Step& step) {
  try {
    return step();
  } catch (const dnn::CudnnError&) {
    return std::nullopt;
  }
}

std::optional<dnn::Plan> first_fit_plan(cudnnHandle_t handle, const dnn::Descriptor& graph, cudnnBackendHeurMode_t mode,
                                        DType type) {
  constexpr int kMostTried = 128;
  constexpr size_t kMostBytes = size_t{512} << 20;
  for (const dnn::Configuration& configuration : dnn::configurations(graph, mode, kMostTried)) {
    if (!is_fit(configuration, type)) continue;
    auto plan = unless_refused([&] { return dnn::Plan(handle, configuration); });
    if (plan && plan->workspace_bytes() <= kMostBytes) return plan;
  }
  return std::nullopt;
}

}  // namespace

class Cudnn::Session {
 public:
  explicit Session(Gpu& gpu) : gpu_(gpu), handle_(dnn::open_handle(gpu.stream.for_other_work())) {}

  const std::optional<dnn::Plan>& plan_for(ConvolutionPass pass, const Window& w, DType type, DType weight_type) {
    const Key key{pass, std::bit_cast<Sizes>(w), type, weight_type};
    if (const auto found = plans_.find(key); found != plans_.end()) return found->second;
    gpu_.refuse_in_capture("convolve a shape for the first time");
    gpu_.make_current();
    std::optional<dnn::Plan>& plan = plans_[key];
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
      if (plan) break;
      plan =
          unless_refused([&] { return first_fit_plan(handle_.get(), graph(pass, w, type, weight_type), mode, type); });
    }
    return plan;
  }

 private:
  using Sizes = std::array<int, sizeof(Window) / sizeof(int)>;
  using Key = std::tuple<ConvolutionPass, Sizes, DType, DType>;

  dnn::Descriptor graph(ConvolutionPass pass, const Window& w, DType type, DType weight_type) const {
    const auto nhwc = dnn::TensorLayout::nhwc;
    const auto x = dnn::describe_tensor(1, nhwc(w.batch, w.height, w.width, w.channels), type),
               weight = dnn::describe_tensor(2, nhwc(w.out_channels, w.kernel_height, w.kernel_width, w.channels),
                                             weight_type),
               y = dnn::describe_tensor(3, nhwc(w.batch, w.out_height, w.out_width, w.out_channels), type);
    return dnn::graph_of(handle_.get(), dnn::describe_convolution(pass, w, x, weight, y));
  }

  Gpu& gpu_;
  std::shared_ptr<cudnnContext> handle_;
  std::map<Key, std::optional<dnn::Plan>> plans_;
};

bool Cudnn::convolve(ConvolutionPass pass, const Window& window, ConstView x, ConstView weight, ConstView y) {
  if (std::max(window.input().size(), window.output().size()) > INT_MAX) return false;  // most engines count in ints
  try {
    if (!looked_for_library_) {
      gpu_.refuse_in_capture("convolve for the first time");
      if (is_installed(Nvidia::cudnn)) session_ = std::make_unique<Session>(gpu_);
      looked_for_library_ = true;
    }
    if (!session_) return false;
    const std::optional<dnn::Plan>& plan = session_->plan_for(pass, window, x.dtype, weight.dtype);
    if (!plan) return false;
    void* const workspace = plan->workspace_bytes() > 0 ? gpu_.scratch.take<char>(plan->workspace_bytes()) : nullptr;
    gpu_.stream.for_other_work();
    plan->execute({x.data, weight.data, y.data}, workspace);
  } catch (const dnn::CudnnError& error) {
    throw Error(std::string(error.what()) + ". Pass --precision fp32 to do without cuDNN");
  }
  return true;
}

}  // namespace effnet::kernels::cuda

#else

namespace effnet::kernels::cuda {

class Cudnn::Session {};

bool Cudnn::convolve(ConvolutionPass /*pass*/, const Window& /*window*/, ConstView /*x*/, ConstView /*weight*/,
                     ConstView /*y*/) {
  return false;
}

}  // namespace effnet::kernels::cuda

#endif

namespace effnet::kernels::cuda {

Cudnn::Cudnn(Gpu& gpu) : gpu_(gpu) {}
Cudnn::~Cudnn() = default;

}  // namespace effnet::kernels::cuda
