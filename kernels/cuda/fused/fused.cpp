#include "effnet/kernels/cuda/fused/fused.h"

#include <algorithm>

#include "effnet/kernels/cuda/fused/passes.h"

namespace effnet::kernels::cuda::fused {
namespace {

// ---- What the kernels can address. Doubles hold these products without overflow.

constexpr int kMostSamples = 65535;           // a grid's last dimension
constexpr double kMostElements = 0x1p32 - 1;  // offsets into tensors are unsigned
constexpr double kMostRows = 0x1p29;          // rows are counted in ints, with room for padding
constexpr double kMostInRow = 0x1p24;         // values in a row of an image; each has up to 27 sums
constexpr double kMostPerSample = 0x1p27;     // samples x channels; each has about 10 sums

// Eight channels are the 16 bytes that a thread moves at once.
bool is_packed(int channels) { return channels > 0 && channels <= kMostChannels && channels % 8 == 0; }

bool is_addressable(int samples, double pixels, double channels) {
  return samples > 0 && samples <= kMostSamples && pixels > 0 && samples * pixels <= kMostRows &&
         samples * pixels * channels <= kMostElements && samples * channels <= kMostPerSample;
}

bool is_addressable(const Window& w) {
  const auto is_image = [&](int height, int width, double channels) {
    return height > 0 && width * channels <= kMostInRow && is_addressable(w.batch, 1.0 * height * width, channels);
  };
  return is_image(w.height, w.width, w.channels) && is_image(w.out_height, w.out_width, w.out_channels) &&
         w.kernel_height == w.kernel_width && std::min(w.pad_top, w.pad_left) >= 0 &&
         std::max(w.pad_top, w.pad_left) < w.kernel_width;
}

bool is_addressable(const PointwiseShape& shape) {
  return is_packed(shape.narrow) && is_packed(shape.wide) &&
         is_addressable(shape.samples, shape.pixels, std::max(shape.narrow, shape.wide));
}

class Kernels final : public FusedKernels {
 public:
  explicit Kernels(Gpu& gpu) : context_(gpu) {}

  DType activation_type() const override { return card().training_type(); }
  DType stem_type() const override { return DType::f16; }

  bool accepts_stem(const Window& stem) const override {
    return stem.channels == 3 && stem.kernel_width == 3 && stem.stride == 2 && is_packed(stem.out_channels) &&
           is_addressable(stem);
  }

  bool accepts_block(const BlockShape& block) const override {
    const Window& w = block.depthwise;
    const bool has_filter = (w.kernel_width == 3 || w.kernel_width == 5) && (w.stride == 1 || w.stride == 2);
    if (!has_filter || w.out_channels != w.channels || !is_addressable(w)) return false;
    const PointwiseShape expand{w.batch, w.input().pixels, block.in_channels, w.channels};
    const PointwiseShape project{w.batch, w.output().pixels, block.out_channels, w.channels};
    return (!block.expands || accepts_head(expand)) && is_addressable(project) &&
           project_backward_fits(card(), project) &&
           (block.squeezed == 0 ||
            (is_addressable(w.batch, 1, block.squeezed) && excite_fits(card(), w.channels, block.squeezed)));
  }

  bool accepts_head(const PointwiseShape& head) const override {
    return is_addressable(head) && expand_forward_fits(card(), head) && expand_backward_fits(card(), head);
  }

  void stem_forward(const StemForward& pass) override { fused::stem_forward(begin_pass(), pass); }
  void expand_forward(const ExpandForward& pass) override { fused::expand_forward(begin_pass(), pass); }
  void depthwise_forward(const DepthwiseForward& pass) override { fused::depthwise_forward(begin_pass(), pass); }
  void squeeze_forward(const ProjectForward& pass) override { fused::squeeze_forward(begin_pass(), pass); }
  void project_forward(const ProjectForward& pass) override { fused::project_forward(begin_pass(), pass); }
  void output_forward(const OutputForward& pass) override { fused::output_forward(begin_pass(), pass); }
  void head_pool_forward(const HeadPoolForward& pass) override { fused::head_pool_forward(begin_pass(), pass); }

  void head_pool_backward(const HeadPoolBackward& pass) override { fused::head_pool_backward(begin_pass(), pass); }
  void output_backward(const OutputBackward& pass) override { fused::output_backward(begin_pass(), pass); }
  void project_backward(const ProjectBackward& pass) override { fused::project_backward(begin_pass(), pass); }
  void depthwise_backward(const DepthwiseBackward& pass) override { fused::depthwise_backward(begin_pass(), pass); }
  void expand_backward(const ExpandBackward& pass) override { fused::expand_backward(begin_pass(), pass); }
  void stem_backward(const StemBackward& pass) override { fused::stem_backward(begin_pass(), pass); }

  void finish_gradients() override { context_.side.finish(); }

 private:
  const Card& card() const { return context_.gpu.card(); }

  Context& begin_pass() {
    context_.gpu.scratch.reset();
    return context_;
  }

  Context context_;
};

}  // namespace
}  // namespace effnet::kernels::cuda::fused

namespace effnet::kernels::cuda {

std::unique_ptr<FusedKernels> make_fused_kernels(Gpu& gpu) { return std::make_unique<fused::Kernels>(gpu); }

}  // namespace effnet::kernels::cuda
