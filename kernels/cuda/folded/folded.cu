// Packs the folded weights, and strings the kernels together.
#include "effnet/kernels/cuda/folded/folded.h"

#include <deque>

#include "effnet/kernels/cuda/folded/block.cuh"
#include "effnet/kernels/cuda/folded/ends.cuh"
#include "effnet/kernels/cuda/folded/packing.h"
#include "effnet/kernels/platform/error.h"

namespace effnet::kernels::cuda {
namespace folded {
namespace {

// ---- What the kernels accept. Beyond the limits on size, an index would not fit in 32 bits.

bool is_size(int64_t count, int bits) { return count > 0 && count < int64_t{1} << bits; }
bool are_channels(int channels) { return is_size(channels, 15) && channels % 8 == 0; }

bool is_square(const Window& w, int size) {
  return w.kernel_height == size && w.kernel_width == size && std::min(w.pad_top, w.pad_left) >= 0 &&
         std::max(w.pad_top, w.pad_left) < size && is_size(std::max(w.height, w.width), 13) && is_size(w.batch, 16) &&
         is_size(w.input().rows(), 30) && is_size(w.output().rows(), 30);
}

bool fits_stem(const Window& w) {
  return is_square(w, 3) && w.stride == 2 && w.channels == 3 && are_channels(w.out_channels) &&
         is_size(w.input().size(), 32) && is_size(w.output().size(), 32);
}

bool fits_block(const BlockShape& shape) {
  const Window& w = shape.depthwise;
  return (is_square(w, 3) || is_square(w, 5)) && (w.stride == 1 || w.stride == 2) && are_channels(w.channels) &&
         are_channels(shape.in_channels) && are_channels(shape.out_channels) &&
         (shape.squeezed == 0 || is_size(shape.squeezed, 12)) && is_size(w.output().rows() * w.channels, 33) &&
         is_size(int64_t{w.output().pixels} * w.channels, 31);
}

bool fits_head(const PointwiseShape& shape) { return are_channels(shape.narrow) && are_channels(shape.wide); }

void require_accepted(bool accepted, const char* layer) {
  if (!accepted)
    throw Error(std::string("the GPU's inference kernels do not accept this ") + layer + ". Run it unfused");
}

// ---- Plans

// D's channels are projected in equal shares, one launch each, if their weights do not fit in shared memory at once.
// Each launch after the first adds to y.
std::vector<int> project_shares(const Card& card, int channels) {
  const int depth = round_up(ceil_div(channels, ceil_div(channels, max_project_depth(card))), kChunk);
  std::vector<int> shares;
  for (int first = 0; first < channels; first += depth) shares.push_back(std::min(depth, channels - first));
  return shares;
}

struct BlockPlan {
  Widen widen;
  std::optional<Gate> gate;
  std::vector<Narrow> narrow;
};

// Planning a block takes milliseconds, so plans outlive the packed weights.
class BlockPlanner {
 public:
  explicit BlockPlanner(Gpu& gpu) : gpu_(gpu) {}

  const std::optional<BlockPlan>& plan(const BlockShape& shape) {
    for (const Entry& entry : entries_) {
      if (entry.shape == shape && entry.variant == gpu_.forced_variant) return entry.plan;
    }
    entries_.push_back({shape, gpu_.forced_variant, make_plan(shape)});
    return entries_.back().plan;
  }

 private:
  struct Entry {
    BlockShape shape;
    int variant;
    std::optional<BlockPlan> plan;
  };

  std::optional<BlockPlan> make_plan(const BlockShape& shape) {
    const auto widen = fits_block(shape) ? plan_expand_depthwise(gpu_, shape) : std::nullopt;
    if (!widen) return std::nullopt;
    BlockPlan plan{*widen};
    if (shape.squeezed > 0) {
      plan.gate = plan_squeeze_excite(gpu_, shape, widen->plan.parts);
      if (!plan.gate) return std::nullopt;
    }
    for (const int depth : project_shares(gpu_.card(), shape.depthwise.channels)) {
      const auto narrow = plan_project(gpu_, shape, depth);
      if (!narrow) return std::nullopt;
      plan.narrow.push_back(*narrow);
    }
    return plan;
  }

  Gpu& gpu_;
  std::deque<Entry> entries_;
};

// ---- Packed layers

// What feeds an activation or a sigmoid is halved.
Matrix halved(Matrix matrix) {
  matrix.scale = 0.5F;
  return matrix;
}

// Zeros if it is null.
Matrix bias_row(const float* bias, int channels) { return {.columns = channels, .bias = bias}; }

class PackedStem final : public FoldedStem {
 public:
  PackedStem(Gpu& gpu, const Window& stem, const FoldedWeight& weights, Activation activation)
      : shelf_(gpu),
        activation_(activation),
        weight_(pack_rows(shelf_, halved({weights.weight.data(), stem.out_channels, kStemInputs}))),
        bias_(pack_rows(shelf_, halved(bias_row(weights.bias.data(), stem.out_channels)))) {}

  void run(const Window& window, const float* image, View y) override {
    require_accepted(fits_stem(window), "stem");
    run_stem(shelf_.gpu(), {window, image, weight_, bias_, y.as<f16>(), activation_});
  }

 private:
  Shelf shelf_;
  Activation activation_;
  const float *weight_, *bias_;
};

class PackedBlock final : public FoldedBlock {
 public:
  PackedBlock(Gpu& gpu, BlockPlanner& planner, const BlockShape& shape, const FoldedBlockWeights& weights)
      : shelf_(gpu), planner_(planner) {
    pack_expand_depthwise(shape, weights);
    if (shape.squeezed > 0) {
      pack_squeeze_excite(shape, weights);
    } else {
      open_gate_ = reinterpret_cast<const f16*>(
          pack_rows_of_pairs(shelf_, {.columns = shape.depthwise.channels, .default_bias = 1}));
    }
    pack_project(shape, weights.project);
  }

  void run(const BlockShape& shape, ConstView x, View y) override {
    const std::optional<BlockPlan>& plan = planner_.plan(shape);
    require_accepted(plan.has_value(), "block");
    Gpu& gpu = shelf_.gpu();
    const Extent d = plan->narrow[0].plan.d;
    gpu.scratch.reset();
    widen_.x = x.as<f16>();
    widen_.d = gpu.scratch.take<f16>(d.size());
    if (plan->gate) {
      gate_.sums = widen_.sums = gpu.scratch.take<float>(int64_t{d.samples} * plan->widen.plan.parts * d.channels);
      gate_.gate = gpu.scratch.take<f16>(int64_t{d.samples} * d.channels);
    }
    plan->widen.run(gpu, widen_);
    if (plan->gate) plan->gate->run(gpu, gate_);

    const f16* const gate = plan->gate ? gate_.gate : open_gate_;
    const f16* residual = shape.has_skip ? x.as<f16>() : nullptr;
    int first = 0;
    for (size_t i = 0; i < narrow_.size(); ++i) {
      plan->narrow[i].run(gpu, {widen_.d + first, gate + first, narrow_[i].weight, narrow_[i].bias, residual,
                                y.as<f16>(), plan->gate ? d.channels : 0});
      residual = y.as<f16>();
      first += plan->narrow[i].plan.depth;
    }
  }

 private:
  // A block that does not expand multiplies by the identity, which still puts X where the convolution needs it.
  void pack_expand_depthwise(const BlockShape& shape, const FoldedBlockWeights& weights) {
    const int channels = shape.depthwise.channels;
    const FoldedWeight expand = shape.expands ? weights.expand : FoldedWeight{};
    const Matrix matrix{expand.weight.data(), channels, shape.in_channels};
    widen_.bounds = bounds_of(shape.activation);
    widen_.expand = pack_left_operand(shelf_, shape.expands ? halved(matrix) : matrix, OtherOperand::ldmatrix);
    widen_.expand_bias =
        reinterpret_cast<const float2*>(pack_rows(shelf_, halved(bias_row(expand.bias.data(), channels))));
    widen_.depthwise = pack_rows_of_pairs(shelf_, halved({.values = weights.depthwise.weight.data(),
                                                          .rows = shape.depthwise.taps(),
                                                          .columns = channels,
                                                          .bias = weights.depthwise.bias.data()}));
  }

  void pack_squeeze_excite(const BlockShape& shape, const FoldedBlockWeights& weights) {
    const int channels = shape.depthwise.channels, squeezed = shape.squeezed;
    const Matrix restore{weights.restore.weight.data(), channels, squeezed, /*row_stride=*/1,
                         /*column_stride=*/channels};
    constexpr OtherOperand kOther = OtherOperand::four_in_a_row;
    gate_.activation = shape.activation;
    gate_.reduce = pack_left_operand(shelf_, halved({weights.reduce.weight.data(), squeezed, channels}), kOther);
    gate_.restore = pack_left_operand(shelf_, halved(restore), kOther);
    gate_.reduce_bias = pack_rows(shelf_, halved(bias_row(weights.reduce.bias.data(), squeezed)));
    gate_.restore_bias = pack_rows(shelf_, halved(bias_row(weights.restore.bias.data(), channels)));
  }

  void pack_project(const BlockShape& shape, const FoldedWeight& project) {
    const int channels = shape.depthwise.channels, outputs = shape.out_channels;
    int first = 0;
    for (const int depth : project_shares(shelf_.gpu().card(), channels)) {
      narrow_.push_back(
          {.weight = pack_right_operand(shelf_, {project.weight.data() + first, outputs, depth, channels}),
           .bias = pack_rows(shelf_, bias_row(first == 0 ? project.bias.data() : nullptr, outputs))});
      first += depth;
    }
  }

  Shelf shelf_;
  BlockPlanner& planner_;
  WidenArguments widen_{};
  GateArguments gate_{};
  const f16* open_gate_ = nullptr;  // without squeeze-excite: ones, which all samples share
  std::vector<NarrowArguments> narrow_;
};

class PackedHead final : public FoldedHead {
 public:
  PackedHead(Gpu& gpu, const PointwiseShape& head, const FoldedWeight& weights, Activation activation)
      : shelf_(gpu),
        activation_(activation),
        weight_(pack_left_operand(shelf_, halved({weights.weight.data(), head.wide, head.narrow}),
                                  OtherOperand::eight_in_a_row)),
        bias_(pack_rows(shelf_, halved(bias_row(weights.bias.data(), head.wide)))) {}

  void run(const PointwiseShape& shape, ConstView x, float* pooled) override {
    require_accepted(fits_head(shape), "head");
    run_head(shelf_.gpu(), {shape, x.as<f16>(), weight_, bias_, pooled, activation_});
  }

 private:
  Shelf shelf_;
  Activation activation_;
  const LaneWeights* weight_;
  const float* bias_;
};

class CudaFoldedKernels final : public FoldedKernels {
 public:
  explicit CudaFoldedKernels(Gpu& gpu) : gpu_(gpu), planner_(gpu) {}

  DType activation_type() const override { return DType::f16; }

  bool accepts_stem(const Window& stem) const override { return fits_stem(stem); }
  bool accepts_block(const BlockShape& block) const override { return planner_.plan(block).has_value(); }
  bool accepts_head(const PointwiseShape& head) const override { return fits_head(head); }

  std::unique_ptr<FoldedStem> pack_stem(const Window& stem, const FoldedWeight& weights,
                                        Activation activation) override {
    return std::make_unique<PackedStem>(gpu_, stem, weights, activation);
  }
  std::unique_ptr<FoldedBlock> pack_block(const BlockShape& block, const FoldedBlockWeights& weights) override {
    return std::make_unique<PackedBlock>(gpu_, planner_, block, weights);
  }
  std::unique_ptr<FoldedHead> pack_head(const PointwiseShape& head, const FoldedWeight& weights,
                                        Activation activation) override {
    return std::make_unique<PackedHead>(gpu_, head, weights, activation);
  }

 private:
  Gpu& gpu_;
  mutable BlockPlanner planner_;
};

}  // namespace
}  // namespace folded

std::unique_ptr<FoldedKernels> make_folded_kernels(Gpu& gpu) {
  return std::make_unique<folded::CudaFoldedKernels>(gpu);
}

}  // namespace effnet::kernels::cuda
