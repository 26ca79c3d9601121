#include "effnet/apps/bench/profiler.h"

#include <utility>

#include "effnet/tensor/storage.h"

namespace effnet::bench {
namespace {

using namespace kernels;

struct MarkedCall {
  TimedCall call;
  std::shared_ptr<Mark> before, after;
};

struct CallLog {
  Backend& backend;
  std::vector<MarkedCall> calls;

  template <class Function>
  void time(const char* pass, const Work& work, const Function& function) {
    std::shared_ptr<Mark> before = backend.mark();
    function();
    std::shared_ptr<Mark> after = backend.mark();
    calls.push_back({{pass, Section::layer(), work}, std::move(before), std::move(after)});
  }
};

// Passes the call of the function around it on to `inner_`, and logs it under that function's name.
#define EFFNET_TIMED(call, ...) log_.time(__func__, __VA_ARGS__, [&] { inner_.call; })

// ---- The work of a call

double floats(int64_t count) { return 4.0 * count; }
// 0 for a tensor that was left out.
double bytes(ConstView view, int64_t count) { return view ? 1.0 * size_of(view.dtype) * count : 0; }
double floats(const float* data, int64_t count) { return bytes({data}, count); }

double depthwise_flops(const Window& w) { return 2.0 * w.output().size() * w.taps(); }
double convolution_flops(const Window& w) { return depthwise_flops(w) * w.channels; }
double pointwise_flops(const PointwiseShape& shape) { return 2.0 * shape.rows() * shape.narrow * shape.wide; }
int64_t narrow(const PointwiseShape& shape) { return shape.rows() * shape.narrow; }
int64_t wide(const PointwiseShape& shape) { return shape.rows() * shape.wide; }
int64_t both_sides(const Window& w) { return w.input().size() + w.output().size(); }

int gradient_count(const ConvolveBackward& args) {
  return (args.x_grad ? 1 : 0) + (args.weight_grad != nullptr ? 1 : 0);
}

// dx is written, and x is read for dw.
double gradient_bytes(const ConvolveBackward& args) {
  return bytes(args.y_grad, args.window.output().size() + gradient_count(args) * args.window.input().size());
}

// How many different values a walk reads with these strides.
int64_t values_read(const Walk& walk, const int64_t* strides) {
  int64_t count = 1;
  for (int axis = 0; axis < walk.rank; ++axis) count *= strides[axis] != 0 ? walk.size[axis] : 1;
  return count;
}

// ---- Packed layers

template <class Packed>
struct TimedPacked : Packed {
  TimedPacked(CallLog& call_log, std::unique_ptr<Packed> packed) : log(call_log), inner(std::move(packed)) {}

  CallLog& log;
  std::unique_ptr<Packed> inner;
};

struct TimedStem final : TimedPacked<FoldedStem> {
  using TimedPacked::TimedPacked;
  void run(const Window& w, const float* image, View y) override {
    const Work work{floats(w.input().size()) + bytes(y, w.output().size()), 0, convolution_flops(w)};
    log.time("folded_stem", work, [&] { inner->run(w, image, y); });
  }
};

struct TimedBlock final : TimedPacked<FoldedBlock> {
  using TimedPacked::TimedPacked;
  void run(const BlockShape& shape, ConstView x, View y) override {
    const Window& w = shape.depthwise;
    const int64_t expand = shape.expands ? w.input().size() * shape.in_channels : 0;
    const Work work{bytes(x, shape.input().size()) + bytes(y, shape.output().size()),
                    2.0 * (expand + w.output().size() * shape.out_channels), depthwise_flops(w)};
    log.time("folded_block", work, [&] { inner->run(shape, x, y); });
  }
};

struct TimedHead final : TimedPacked<FoldedHead> {
  using TimedPacked::TimedPacked;
  void run(const PointwiseShape& shape, ConstView x, float* pooled) override {
    log.time("folded_head", {bytes(x, narrow(shape)), pointwise_flops(shape)}, [&] { inner->run(shape, x, pooled); });
  }
};

struct TimedConvolution final : TimedPacked<FoldedConvolution> {
  using TimedPacked::TimedPacked;
  void run(const Call& call) override {
    const Window& w = call.window;
    const int64_t size = w.output().size();
    const Work work{bytes(call.x, both_sides(w)) + bytes(call.inner_skip, size) + bytes(call.outer_skip, size),
                    convolution_flops(w)};
    log.time("folded_convolution", work, [&] { inner->run(call); });
  }
};

// ---- The three families

class TimedPlainKernels final : public PlainKernels {
 public:
  explicit TimedPlainKernels(CallLog& log) : log_(log), inner_(log.backend.plain()) {}

  void fill(float* y, int64_t count, float value) override { EFFNET_TIMED(fill(y, count, value), {floats(count)}); }
  void convert(ConstView x, View y, int64_t count) override {
    EFFNET_TIMED(convert(x, y, count), {bytes(x, count) + bytes(y, count)});
  }
  void accumulate(ConstView x, View y, int64_t count) override {
    EFFNET_TIMED(accumulate(x, y, count), {3 * bytes(x, count)});
  }
  void affine(const float* x, float* y, int64_t count, float scale, float shift) override {
    EFFNET_TIMED(affine(x, y, count, scale, shift), {2 * floats(count)});
  }
  void unary(Unary op, const float* x, float* y, int64_t count) override {
    EFFNET_TIMED(unary(op, x, y, count), {2 * floats(count)});
  }
  void unary_backward(Unary op, const float* x, const float* y_grad, float* x_grad, int64_t count) override {
    EFFNET_TIMED(unary_backward(op, x, y_grad, x_grad, count), {3 * floats(count)});
  }
  void binary(Binary op, const Walk& walk, ConstView a, ConstView b, View y) override {
    const double read =
        bytes(a, values_read(walk, walk.first_stride)) + bytes(b, values_read(walk, walk.second_stride));
    EFFNET_TIMED(binary(op, walk, a, b, y), {read + bytes(y, walk.count())});
  }
  void rearrange(const Walk& walk, ConstView x, View y) override {
    EFFNET_TIMED(rearrange(walk, x, y), {bytes(x, values_read(walk, walk.first_stride)) + bytes(y, walk.count())});
  }
  void reduce(const Reduce& a) override {
    EFFNET_TIMED(reduce(a), {bytes(a.x, a.outer * a.length * a.inner) + floats(a.outer * a.inner)});
  }
  void matmul(const Matmul& a) override {
    const int64_t m = a.m, n = a.n, k = a.k;
    EFFNET_TIMED(matmul(a), Work{floats(m * k + k * n + m * n), 2.0 * m * n * k} * a.batch);
  }
  void convolve(const Convolve& a) override {
    EFFNET_TIMED(convolve(a), {bytes(a.x, both_sides(a.window)), convolution_flops(a.window)});
  }
  void convolve_backward(const ConvolveBackward& a) override {
    EFFNET_TIMED(convolve_backward(a), {gradient_bytes(a), gradient_count(a) * convolution_flops(a.window)});
  }
  void depthwise(const Convolve& a) override {
    EFFNET_TIMED(depthwise(a), {floats(both_sides(a.window)), 0, depthwise_flops(a.window)});
  }
  void depthwise_backward(const ConvolveBackward& a) override {
    EFFNET_TIMED(depthwise_backward(a), {gradient_bytes(a), 0, gradient_count(a) * depthwise_flops(a.window)});
  }
  void pool(const Pool& p, ConstView x, View y) override {
    EFFNET_TIMED(pool(p, x, y), {bytes(x, both_sides(p.window))});
  }
  void pool_backward(const Pool& p, ConstView x, ConstView y_grad, View x_grad) override {
    const int64_t searched = p.kind == PoolKind::max ? p.window.input().size() : 0;
    EFFNET_TIMED(pool_backward(p, x, y_grad, x_grad), {bytes(x, both_sides(p.window) + searched)});
  }
  void batch_norm(Extent extent, const Norm& norm, const float* x, float* y) override {
    EFFNET_TIMED(batch_norm(extent, norm, x, y), {2 * floats(extent.size())});
  }
  void batch_norm_backward(Extent extent, const Norm& norm, const float* x, const float* y_grad,
                           float* x_grad) override {
    EFFNET_TIMED(batch_norm_backward(extent, norm, x, y_grad, x_grad),
                 {2 * floats(extent.size()) + floats(x_grad, extent.size())});
  }
  void norm_activate(const NormActivate& a) override {
    const int64_t size = a.extent.size();
    EFFNET_TIMED(norm_activate(a),
                 {bytes(a.x, size) + bytes(a.y, size) + bytes(a.inner_skip, size) + bytes(a.outer_skip, size)});
  }
  void norm_activate_backward(const NormActivateBackward& a) override {
    const int64_t size = a.extent.size();
    EFFNET_TIMED(norm_activate_backward(a), {2 * bytes(a.x, size) + bytes(a.x_grad, size) + bytes(a.inner_skip, size) +
                                             bytes(a.inner_skip_grad, size)});
  }
  std::unique_ptr<FoldedConvolution> pack_convolution(const Window& window, const FoldedWeight& weights,
                                                      DType type) override {
    return std::make_unique<TimedConvolution>(log_, inner_.pack_convolution(window, weights, type));
  }
  void softmax(const float* x, float* y, int64_t rows, int columns) override {
    EFFNET_TIMED(softmax(x, y, rows, columns), {2 * floats(rows * columns)});
  }
  void loss(const Loss& a) override { EFFNET_TIMED(loss(a), {2 * floats(int64_t{a.rows} * a.classes)}); }
  void dropout_mask(Draw draw, float rate, float* mask, int64_t count) override {
    EFFNET_TIMED(dropout_mask(draw, rate, mask, count), {floats(count)});
  }
  void augment(const Augment& a) override {
    EFFNET_TIMED(augment(a),
                 {a.batch * (1.0 * a.source_height * a.source_width * a.channels + floats(3) * a.height * a.width)});
  }
  // The gradient is read; the weights and the averages are read and written.
  void update(const Update& a) override {
    EFFNET_TIMED(update(a), {5 * floats(a.count) + 2 * floats(a.second, a.count)});
  }

 private:
  CallLog& log_;
  PlainKernels& inner_;
};

class TimedFusedKernels final : public FusedKernels {
 public:
  explicit TimedFusedKernels(CallLog& log) : log_(log), inner_(*log.backend.fused()) {}

  DType activation_type() const override { return inner_.activation_type(); }
  DType stem_type() const override { return inner_.stem_type(); }
  bool accepts_stem(const Window& stem) const override { return inner_.accepts_stem(stem); }
  bool accepts_block(const BlockShape& block) const override { return inner_.accepts_block(block); }
  bool accepts_head(const PointwiseShape& head) const override { return inner_.accepts_head(head); }

  void stem_forward(const StemForward& p) override { EFFNET_TIMED(stem_forward(p), stem_work(p.window, p.e, 1)); }
  void stem_backward(const StemBackward& p) override { EFFNET_TIMED(stem_backward(p), stem_work(p.window, p.e, 2)); }
  void expand_forward(const ExpandForward& p) override { EFFNET_TIMED(expand_forward(p), work_of(p.shape, p.x)); }
  void expand_backward(const ExpandBackward& p) override {
    EFFNET_TIMED(expand_backward(p), work_of(p.shape, p.x) * 2);
  }
  void depthwise_forward(const DepthwiseForward& p) override {
    EFFNET_TIMED(depthwise_forward(p), work_of(p.window, p.e));
  }
  void depthwise_backward(const DepthwiseBackward& p) override {
    Work work = work_of(p.window, p.e) * 2;
    if (!p.d) work.bytes -= bytes(p.g, p.window.output().size());
    EFFNET_TIMED(depthwise_backward(p), work);
  }
  void squeeze_forward(const ProjectForward& p) override {
    EFFNET_TIMED(squeeze_forward(p), {bytes(p.d, wide(p.shape))});
  }
  void project_forward(const ProjectForward& p) override {
    EFFNET_TIMED(project_forward(p), {bytes(p.d, wide(p.shape) + narrow(p.shape)), pointwise_flops(p.shape)});
  }
  void project_backward(const ProjectBackward& p) override {
    EFFNET_TIMED(project_backward(p), {bytes(p.d, 2 * wide(p.shape) + narrow(p.shape)), 2 * pointwise_flops(p.shape)});
  }
  void output_forward(const OutputForward& p) override {
    EFFNET_TIMED(output_forward(p), {(p.x ? 3 : 2) * bytes(p.o, p.extent.size())});
  }
  void output_backward(const OutputBackward& p) override {
    EFFNET_TIMED(output_backward(p), {3 * bytes(p.o, p.extent.size())});
  }
  void head_pool_forward(const HeadPoolForward& p) override {
    EFFNET_TIMED(head_pool_forward(p), {bytes(p.e, p.extent.size())});
  }
  void head_pool_backward(const HeadPoolBackward& p) override {
    EFFNET_TIMED(head_pool_backward(p), {2 * bytes(p.e, p.extent.size())});
  }
  void finish_gradients() override { inner_.finish_gradients(); }

 private:
  // Forward. Backward, each tensor's gradient moves as well, and there are two products.
  static Work work_of(const PointwiseShape& shape, ConstView x) {
    return {bytes(x, narrow(shape) + wide(shape)), pointwise_flops(shape)};
  }
  static Work work_of(const Window& w, ConstView e) { return {bytes(e, both_sides(w)), 0, depthwise_flops(w)}; }
  // The image has no gradient, so backward has one product too.
  static Work stem_work(const Window& w, ConstView e, int wide_tensors) {
    return {floats(w.input().size()) + wide_tensors * bytes(e, w.output().size()), 0, convolution_flops(w)};
  }

  CallLog& log_;
  FusedKernels& inner_;
};

class TimedFoldedKernels final : public FoldedKernels {
 public:
  explicit TimedFoldedKernels(CallLog& log) : log_(log), inner_(*log.backend.folded()) {}

  DType activation_type() const override { return inner_.activation_type(); }
  bool accepts_stem(const Window& stem) const override { return inner_.accepts_stem(stem); }
  bool accepts_block(const BlockShape& block) const override { return inner_.accepts_block(block); }
  bool accepts_head(const PointwiseShape& head) const override { return inner_.accepts_head(head); }

  std::unique_ptr<FoldedStem> pack_stem(const Window& stem, const FoldedWeight& weights,
                                        Activation activation) override {
    return std::make_unique<TimedStem>(log_, inner_.pack_stem(stem, weights, activation));
  }
  std::unique_ptr<FoldedBlock> pack_block(const BlockShape& block, const FoldedBlockWeights& weights) override {
    return std::make_unique<TimedBlock>(log_, inner_.pack_block(block, weights));
  }
  std::unique_ptr<FoldedHead> pack_head(const PointwiseShape& head, const FoldedWeight& weights,
                                        Activation activation) override {
    return std::make_unique<TimedHead>(log_, inner_.pack_head(head, weights, activation));
  }

 private:
  CallLog& log_;
  FoldedKernels& inner_;
};

// ---- The back end

// The marks of the captured calls are part of the graph, so each replay is as if those calls were made again.
struct TimedGraph final : Graph {
  explicit TimedGraph(CallLog& call_log) : log(call_log) {}

  void replay() override {
    inner->replay();
    log.calls.insert(log.calls.end(), calls.begin(), calls.end());
  }

  CallLog& log;
  std::vector<MarkedCall> calls;
  std::unique_ptr<Graph> inner;
};

class TimedBackend final : public Backend {
 public:
  explicit TimedBackend(Backend& inner) : inner_(inner), log_{inner}, plain_(log_) {
    if (inner.fused() != nullptr) fused_ = std::make_unique<TimedFusedKernels>(log_);
    if (inner.folded() != nullptr) folded_ = std::make_unique<TimedFoldedKernels>(log_);
  }

  std::vector<MarkedCall> take() { return std::exchange(log_.calls, {}); }

  std::string description() const override { return inner_.description(); }
  std::string identity() const override { return inner_.identity(); }
  bool is_host() const override { return inner_.is_host(); }
  void* allocate(size_t size) override { return inner_.allocate(size); }
  void release(void* memory) noexcept override { inner_.release(memory); }
  size_t available_bytes() const override { return inner_.available_bytes(); }
  size_t scratch_bytes() const override { return inner_.scratch_bytes(); }
  size_t cache_bytes() const override { return inner_.cache_bytes(); }

  void upload(void* to, const void* from, size_t size) override { inner_.upload(to, from, size); }
  void download(void* to, const void* from, size_t size) override { inner_.download(to, from, size); }
  void copy(void* to, const void* from, size_t size) override { EFFNET_TIMED(copy(to, from, size), {2.0 * size}); }
  void zero(void* to, size_t size) override { EFFNET_TIMED(zero(to, size), {1.0 * size}); }
  void synchronize() override { inner_.synchronize(); }
  std::unique_ptr<Mark> mark() override { return inner_.mark(); }

  void allow_overlap(bool allowed) override { inner_.allow_overlap(allowed); }
  bool has_graphs() const override { return inner_.has_graphs(); }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override {
    auto graph = std::make_unique<TimedGraph>(log_);
    std::vector<MarkedCall> earlier = take();
    graph->inner = inner_.capture(work);
    graph->calls = std::exchange(log_.calls, std::move(earlier));
    return graph;
  }

  PlainKernels& plain() override { return plain_; }
  FusedKernels* fused() override { return fused_.get(); }
  FoldedKernels* folded() override { return folded_.get(); }

 private:
  Backend& inner_;
  CallLog log_;
  TimedPlainKernels plain_;
  std::unique_ptr<TimedFusedKernels> fused_;
  std::unique_ptr<TimedFoldedKernels> folded_;
};

#undef EFFNET_TIMED

}  // namespace

Profiler::Profiler(Device device)
    : device_(device),
      own_backend_(std::exchange(device.context().backend, std::make_unique<TimedBackend>(device.backend()))) {}

Profiler::~Profiler() { device_.context().backend = std::move(own_backend_); }

std::vector<TimedCall> Profiler::take() {
  device_.synchronize();
  std::vector<TimedCall> calls;
  for (const MarkedCall& marked : dynamic_cast<TimedBackend&>(device_.backend()).take()) {
    calls.push_back(marked.call);
    calls.back().seconds = marked.after->seconds_since(*marked.before);
  }
  return calls;
}

}  // namespace effnet::bench
