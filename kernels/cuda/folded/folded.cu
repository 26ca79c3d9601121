// Packs the folded weights, and strings the kernels together.
#include "effnet/kernels/cuda/folded/folded.h"

#include <deque>

#include "effnet/kernels/cuda/folded/block.cuh"
#include "effnet/kernels/cuda/folded/ends.cuh"
#include "effnet/kernels/error.h"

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
  constexpr int kMaxChannels = 256;  // their weights fit in any card's shared memory
  return is_square(w, 3) && w.stride == 2 && w.channels == 3 && are_channels(w.out_channels) &&
         w.out_channels <= kMaxChannels && is_size(w.output().size(), 33);
}

bool fits_block(const BlockShape& shape) {
  const Window& w = shape.depthwise;
  return (is_square(w, 3) || is_square(w, 5)) && (w.stride == 1 || w.stride == 2) && are_channels(w.channels) &&
         are_channels(shape.in_channels) && are_channels(shape.out_channels) && is_size(shape.squeezed, 12) &&
         is_size(w.output().rows() * w.channels, 33) && is_size(int64_t{w.output().pixels} * w.channels, 31);
}

bool fits_head(const PointwiseShape& shape) { return are_channels(shape.narrow) && are_channels(shape.wide); }

void require_accepted(bool accepted, const char* layer) {
  if (!accepted)
    throw Error(std::string("the GPU's inference kernels do not accept this ") + layer + ". Run it unfused");
}

// ---- Plans

// D's channels are projected in equal shares, one launch each, if their weights do not fit in shared memory at once.
// Each launch after the first adds to y.
std::vector<Matrix> project_shares(const Card& card, const BlockShape& shape, const std::vector<float>& weight) {
  const int channels = shape.depthwise.channels;
  const int depth = round_up(ceil_div(channels, ceil_div(channels, max_project_depth(card))), kChunk);
  std::vector<Matrix> shares;
  for (int first = 0; first < channels; first += depth) {
    shares.push_back({weight, shape.out_channels, channels, 1, first, std::min(first + depth, channels)});
  }
  return shares;
}

struct BlockPlan {
  Widen widen;
  Gate gate;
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
    const auto gate = widen ? plan_squeeze_excite(gpu_, shape, widen->plan.parts) : std::nullopt;
    if (!gate) return std::nullopt;
    BlockPlan plan{*widen, *gate, {}};
    const std::vector<float> no_weights;
    for (const Matrix& share : project_shares(gpu_.card(), shape, no_weights)) {
      const auto narrow = plan_project(gpu_, shape, share.width());
      if (!narrow) return std::nullopt;
      plan.narrow.push_back(*narrow);
    }
    return plan;
  }

  Gpu& gpu_;
  std::deque<Entry> entries_;
};

// ---- Packed layers

// Keeps arrays on the card for as long as it lives.
class Shelf {
 public:
  Shelf(Gpu& gpu, Uploader& uploader) : gpu_(gpu), uploader_(uploader) {}

  Gpu& gpu() const { return gpu_; }

  template <class T>
  const T* put(const std::vector<T>& values) {
    const DeviceMemory& memory = arrays_.emplace_back(gpu_, values.size() * sizeof(T));
    uploader_.upload(memory.as<T>(), values.data(), memory.bytes());
    return memory.as<T>();
  }

 private:
  Gpu& gpu_;
  Uploader& uploader_;
  std::vector<DeviceMemory> arrays_;
};

// Padded with zeros to a whole number of tiles.
std::vector<float> halved_bias(const std::vector<float>& bias) {
  std::vector<float> result(round_up<size_t>(bias.size(), 16));
  for (size_t i = 0; i < bias.size(); ++i) result[i] = bias[i] / 2;
  return result;
}

std::vector<float> transposed(const std::vector<float>& matrix, size_t rows) {
  const size_t columns = matrix.size() / rows;
  std::vector<float> result(matrix.size());
  for (size_t i = 0; i < matrix.size(); ++i) result[i % columns * rows + i / columns] = matrix[i];
  return result;
}

// The weights, then the bias as one more row.
std::vector<float> halved_rows(std::vector<float> weight, const std::vector<float>& bias) {
  weight.insert(weight.end(), bias.begin(), bias.end());
  for (float& value : weight) value /= 2;
  return weight;
}

class PackedStem final : public FoldedStem {
 public:
  PackedStem(Shelf shelf, const Window& stem, const FoldedWeight& weights)
      : shelf_(std::move(shelf)),
        weight_(shelf_.put(halved_rows(transposed(weights.weight, stem.out_channels), weights.bias))) {}

  void run(const Window& window, const float* image, View y) override {
    require_accepted(fits_stem(window), "stem");
    run_stem(shelf_.gpu(), {window, image, weight_, y.as<f16>()});
  }

 private:
  Shelf shelf_;
  const float* weight_;
};

class PackedBlock final : public FoldedBlock {
 public:
  PackedBlock(Shelf shelf, BlockPlanner& planner, const BlockShape& shape, const FoldedBlockWeights& weights)
      : shelf_(std::move(shelf)), planner_(planner) {
    pack_expand_depthwise(shape, weights);
    pack_squeeze_excite(shape, weights);
    for (const Matrix& share : project_shares(shelf_.gpu().card(), shape, weights.project.weight)) {
      const std::vector<float> bias = narrow_.empty() ? weights.project.bias : std::vector<float>(shape.out_channels);
      narrow_.push_back({.weight = shelf_.put(pack_right_operand(share)), .bias = shelf_.put(bias)});
    }
  }

  void run(const BlockShape& shape, ConstView x, View y) override {
    const std::optional<BlockPlan>& plan = planner_.plan(shape);
    require_accepted(plan.has_value(), "block");
    Gpu& gpu = shelf_.gpu();
    const Extent d = plan->gate.plan.d;
    gpu.scratch.reset();
    widen_.x = x.as<f16>();
    widen_.d = gpu.scratch.take<f16>(d.size());
    gate_.sums = widen_.sums = gpu.scratch.take<float>(int64_t{d.samples} * plan->widen.plan.parts * d.channels);
    gate_.gate = gpu.scratch.take<f16>(int64_t{d.samples} * d.channels);
    plan->widen.run(gpu, widen_);
    plan->gate.run(gpu, gate_);

    const f16* residual = shape.has_skip ? x.as<f16>() : nullptr;
    int first = 0;
    for (size_t i = 0; i < narrow_.size(); ++i) {
      plan->narrow[i].run(
          gpu, {widen_.d + first, gate_.gate + first, narrow_[i].weight, narrow_[i].bias, residual, y.as<f16>()});
      residual = y.as<f16>();
      first += plan->narrow[i].plan.depth;
    }
  }

 private:
  // A block that does not expand multiplies by the identity, which still puts X where the convolution needs it.
  void pack_expand_depthwise(const BlockShape& shape, const FoldedBlockWeights& weights) {
    const int channels = shape.depthwise.channels;
    FoldedWeight identity;
    if (!shape.expands) {
      identity = {std::vector<float>(size_t{1} * channels * channels), std::vector<float>(channels)};
      for (int c = 0; c < channels; ++c) identity.weight[size_t{1} * c * channels + c] = 1;
    }
    const FoldedWeight& expand = shape.expands ? weights.expand : identity;
    const Matrix matrix{expand.weight, channels, shape.in_channels, shape.expands ? 0.5F : 1};
    widen_.expand = shelf_.put(pack_left_operand(matrix, OtherOperand::ldmatrix));
    widen_.expand_bias = reinterpret_cast<const float2*>(shelf_.put(halved_bias(expand.bias)));

    const std::vector<float> rows = halved_rows(weights.depthwise.weight, weights.depthwise.bias);
    std::vector<uint32_t> pairs(rows.size() / 2);
    for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = to_f16(rows[2 * i]) | uint32_t{to_f16(rows[2 * i + 1])} << 16;
    widen_.depthwise = shelf_.put(pairs);
  }

  void pack_squeeze_excite(const BlockShape& shape, const FoldedBlockWeights& weights) {
    const int channels = shape.depthwise.channels;
    const std::vector<float> restore = transposed(weights.restore.weight, shape.squeezed);
    constexpr OtherOperand kOther = OtherOperand::four_in_a_row;
    gate_.reduce = shelf_.put(pack_left_operand({weights.reduce.weight, shape.squeezed, channels, 0.5F}, kOther));
    gate_.restore = shelf_.put(pack_left_operand({restore, channels, shape.squeezed, 0.5F}, kOther));
    gate_.reduce_bias = shelf_.put(halved_bias(weights.reduce.bias));
    gate_.restore_bias = shelf_.put(halved_bias(weights.restore.bias));
  }

  Shelf shelf_;
  BlockPlanner& planner_;
  WidenArguments widen_{};
  GateArguments gate_{};
  std::vector<NarrowArguments> narrow_;
};

class PackedHead final : public FoldedHead {
 public:
  PackedHead(Shelf shelf, const PointwiseShape& head, const FoldedWeight& weights)
      : shelf_(std::move(shelf)),
        weight_(shelf_.put(
            pack_left_operand({weights.weight, head.wide, head.narrow, 0.5F}, OtherOperand::eight_in_a_row))),
        bias_(shelf_.put(halved_bias(weights.bias))) {}

  void run(const PointwiseShape& shape, ConstView x, float* pooled) override {
    require_accepted(fits_head(shape), "head");
    run_head(shelf_.gpu(), {shape, x.as<f16>(), weight_, bias_, pooled});
  }

 private:
  Shelf shelf_;
  const LaneWeights* weight_;
  const float* bias_;
};

class CudaFoldedKernels final : public FoldedKernels {
 public:
  CudaFoldedKernels(Gpu& gpu, Uploader& uploader) : gpu_(gpu), uploader_(uploader), planner_(gpu) {}

  DType activation_type() const override { return DType::f16; }

  bool accepts_stem(const Window& stem) const override { return fits_stem(stem); }
  bool accepts_block(const BlockShape& block) const override { return planner_.plan(block).has_value(); }
  bool accepts_head(const PointwiseShape& head) const override { return fits_head(head); }

  std::unique_ptr<FoldedStem> pack_stem(const Window& stem, const FoldedWeight& weights) override {
    return std::make_unique<PackedStem>(Shelf(gpu_, uploader_), stem, weights);
  }
  std::unique_ptr<FoldedBlock> pack_block(const BlockShape& block, const FoldedBlockWeights& weights) override {
    return std::make_unique<PackedBlock>(Shelf(gpu_, uploader_), planner_, block, weights);
  }
  std::unique_ptr<FoldedHead> pack_head(const PointwiseShape& head, const FoldedWeight& weights) override {
    return std::make_unique<PackedHead>(Shelf(gpu_, uploader_), head, weights);
  }

 private:
  Gpu& gpu_;
  Uploader& uploader_;
  mutable BlockPlanner planner_;
};

}  // namespace
}  // namespace folded

std::unique_ptr<FoldedKernels> make_folded_kernels(Gpu& gpu, Uploader& uploader) {
  return std::make_unique<folded::CudaFoldedKernels>(gpu, uploader);
}

}  // namespace effnet::kernels::cuda
