#include "effnet/kernels/cuda/backend.h"

#include "effnet/kernels/cuda/folded/folded.h"
#include "effnet/kernels/cuda/fused/fused.h"
#include "effnet/kernels/cuda/plain/plain.h"
#include "effnet/kernels/cuda/uploader.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {
namespace {

class CudaGraph final : public Graph {
 public:
  // Takes the recording over.
  CudaGraph(Gpu& gpu, FusedKernels* fused, cudaGraph_t recording) : gpu_(gpu), fused_(fused) {
    const cudaError_t status =
        cudaGraphInstantiateWithFlags(&executable_, recording, cudaGraphInstantiateFlagUseNodePriority);
    cudaGraphDestroy(recording);
    check(status, "build a graph");
  }
  ~CudaGraph() override { cudaGraphExecDestroy(executable_); }
  CudaGraph(const CudaGraph&) = delete;
  CudaGraph& operator=(const CudaGraph&) = delete;

  void replay() override {
    gpu_.refuse_in_capture("replay a graph");
    if (fused_ != nullptr) fused_->finish_gradients();  // the graph overwrites the scratch memory that holds them
    check(cudaGraphLaunch(executable_, gpu_.stream.for_other_work()), "replay a graph");
    if (gpu_.watchdog != nullptr) gpu_.watchdog->after_replay();
  }

 private:
  Gpu& gpu_;
  FusedKernels* fused_;
  cudaGraphExec_t executable_ = nullptr;
};

class CudaMark final : public Mark {
 public:
  // In a capture an ordinary event only joins streams. An external one becomes a node, which takes the time.
  explicit CudaMark(Gpu& gpu) {
    cudaStream_t stream = gpu.stream.for_other_work();
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDefault), "create an event");
    event_.reset(event);
    check(
        cudaEventRecordWithFlags(event, stream, gpu.is_capturing() ? cudaEventRecordExternal : cudaEventRecordDefault),
        "record an event");
  }

  double seconds_since(const Mark& earlier) const override {
    float ms = 0;
    check(cudaEventElapsedTime(&ms, dynamic_cast<const CudaMark&>(earlier).event_.get(), event_.get()), "read a time");
    return 1e-3 * ms;
  }

 private:
  std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, decltype(&cudaEventDestroy)> event_{nullptr, cudaEventDestroy};
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int ordinal) : gpu_(ordinal), uploader_(gpu_), plain_(gpu_) {
    if (fused_architecture() != gpu_.card().architecture) return;  // a build for other cards
    fused_ = make_fused_kernels(gpu_);
    folded_ = make_folded_kernels(gpu_);
  }

  Gpu& gpu() { return gpu_; }

  std::string description() const override {
    const Card& card = gpu_.card();
    const std::string capability = std::to_string(card.capability);
    std::string text = card.name + " (sm_" + capability;
    if (card.architecture != card.capability) text += ", with code for sm_" + std::to_string(card.architecture);
    // Machine code serves one generation. For a later one the driver compiles the PTX.
    if (card.architecture / 10 != card.capability / 10) {
      text += "; a build with -DCMAKE_CUDA_ARCHITECTURES=" + capability + " starts sooner";
    } else if (!fused_) {
      text += "; a build with -DCMAKE_CUDA_ARCHITECTURES=" + capability + " has the 16-bit kernels";
    }
    return text + ")";
  }
  std::string identity() const override { return gpu_.card().identity; }
  bool is_host() const override { return false; }

  void* allocate(size_t bytes) override { return gpu_.allocate(bytes); }
  void release(void* memory) noexcept override { gpu_.release(memory); }
  size_t scratch_bytes() const override { return gpu_.held_bytes(); }
  size_t cache_bytes() const override { return gpu_.card().l2_bytes; }
  size_t available_bytes() const override {
    size_t free = 0, total = 0;
    gpu_.make_current();
    check(cudaMemGetInfo(&free, &total), "measure the free memory");
    return free;
  }

  void upload(void* to, const void* from, size_t bytes) override { uploader_.upload(to, from, bytes); }
  void download(void* to, const void* from, size_t bytes) override {
    gpu_.refuse_in_capture("download");
    gpu_.before_waiting();
    cudaStream_t stream = gpu_.stream.for_other_work();
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream), "download");
    check(cudaStreamSynchronize(stream), "finish its work");
  }
  void copy(void* to, const void* from, size_t bytes) override { plain_.copy(to, from, bytes); }
  void zero(void* to, size_t bytes) override {
    check(cudaMemsetAsync(to, 0, bytes, gpu_.stream.for_other_work()), "clear memory");
  }
  void synchronize() override {
    gpu_.refuse_in_capture("wait for the card");
    gpu_.before_waiting();
    for (Stream* stream : {&gpu_.stream, &gpu_.side}) {
      check(cudaStreamSynchronize(stream->for_other_work()), "finish its work");
    }
  }
  std::unique_ptr<Mark> mark() override { return std::make_unique<CudaMark>(gpu_); }

  void allow_overlap(bool allowed) override { gpu_.overlaps = allowed; }
  bool has_graphs() const override { return true; }

  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    gpu_.refuse_in_capture("capture another");
    join_side_stream();
    gpu_.begin_capture();
    try {
      work();
      join_side_stream();
    } catch (...) {
      abandon_capture();
      throw;
    }
    return std::make_unique<CudaGraph>(gpu_, fused_.get(), gpu_.end_capture());
  }

  PlainKernels& plain() override { return plain_; }
  FusedKernels* fused() override { return fused_.get(); }
  FoldedKernels* folded() override { return folded_.get(); }

 private:
  // No work on the side stream may reach across either end of a capture.
  void join_side_stream() {
    if (fused_) fused_->finish_gradients();
  }

  // Failures here follow from the one that the caller is about to see.
  void abandon_capture() noexcept {
    try {
      join_side_stream();
    } catch (const Error&) {
    }
    try {
      cudaGraphDestroy(gpu_.end_capture());
    } catch (const Error&) {
    }
  }

  Gpu gpu_;
  Uploader uploader_;
  CudaPlainKernels plain_;
  std::unique_ptr<FusedKernels> fused_;
  std::unique_ptr<FoldedKernels> folded_;
};

}  // namespace

Gpu& gpu_of(Backend& backend) { return dynamic_cast<CudaBackend&>(backend).gpu(); }

void force_variant(Backend& backend, int variant) { gpu_of(backend).forced_variant = variant; }

}  // namespace effnet::kernels::cuda

namespace effnet::kernels {

std::unique_ptr<Backend> open_cuda_backend(int ordinal) { return std::make_unique<cuda::CudaBackend>(ordinal); }

}  // namespace effnet::kernels
