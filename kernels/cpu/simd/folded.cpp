// Whole layers for inference, on the same products and the same sliding as training.
//
// A block makes two passes. The first takes a group of the wide channels at a time: it expands a few lines, activates
// them into the depthwise ring, and writes D with its sums over pixels, so E never leaves the cache. The second, once
// the gate is known, projects.
//
// While there is an image for every thread, each takes its own through the whole layer, with no waiting and D in its
// own cache. The images that are left over are shared out by channels and lines. Either way gives the same bits.
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/excite.h"
#include "effnet/kernels/cpu/simd/folded_matrix.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/patches.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

class Stem : public FoldedStem {
 public:
  Stem(const Window& stem, const FoldedWeight& weights, Activation activation, Workspace& workspace)
      : matrix_(weights, patch_size(stem), workspace), activation_(activation), workspace_(workspace) {}

  void run(const Window& w, const float* image, View y) override {
    const Output all_y = rows_of(y, w.out_channels);
    const auto gather = [&](Range rows, Output tile) { gather_patches(w, image, rows, {0, patch_size(w)}, tile); };
    const auto finish = [&](int64_t /*chunk*/, Range rows, Range columns) {
      for_each_vector(activation_, columns, [=](int64_t c, auto lanes, auto activate) {
        const Column out{all_y.from(rows.begin, c), lanes};
        for (int64_t row = 0; row < rows.size(); ++row) out.set(row, activate(out[row]));
      });
    };
    multiply({.chunks = row_chunks(w.output().rows()),
              .prologue = gather,
              .b = matrix_.packed(),
              .c = all_y,
              .addend = matrix_.bias(),
              .epilogue = finish},
             workspace_);
  }

 private:
  FoldedMatrix matrix_;
  Activation activation_;
  Workspace& workspace_;
};

// The lines of SiLU(E) for one task. They are expanded several at a time, to give the product enough rows.
class ExpandedLines {
 public:
  ExpandedLines(const FoldedMatrix& expand, Input x, const Window& w, const DepthwiseTask& task, Scratch& scratch)
      : expand_(expand), x_(x), batch_rows_(std::max(kRowsAtOnce / w.width, 1) * w.width) {
    end_ = std::min<int64_t>((task.lines.end - 1) * w.stride - w.pad_top + w.kernel_height, w.height) * w.width;
    tile_ = scratch.tile(batch_rows_, task.channels.size());
  }

  void read(const RingLine& line, Activation activation) {
    if (line.rows.end > held_.end) {
      held_ = {line.rows.begin, std::min(line.rows.begin + batch_rows_, end_)};
      multiply({.rows = held_.size(),
                .columns = line.channels,
                .a = Strided::of(x_.from(held_.begin)),
                .b = expand_.packed(),
                .c = tile_,
                .addend = expand_.bias().from(0, line.channels.begin)},
               nothing_);
    }
    const Input expanded = tile_.from(line.rows.begin - held_.begin);
    for_each_vector(activation, line.channels, [=](int64_t c, auto lanes, auto activate) {
      const Column e{expanded.from(0, c - line.channels.begin), lanes};
      const Column a = line.column(c);
      for (int64_t j = 0; j < line.rows.size(); ++j) a.set(j, activate(e[j]));
    });
  }

 private:
  static constexpr int kRowsAtOnce = 100;

  const FoldedMatrix& expand_;
  Input x_;
  int64_t batch_rows_, end_;
  Output tile_;
  Range held_;
  Lookahead nothing_;
};

// Bands of lines cost some repeated lines, but keep each thread on the same part of the image from layer to layer.
// So they are used while they are tall. Each line of D has sums of its own, so any cut gives the same bits.
constexpr int kFewestLines = 14;

DepthwiseTasks tasks_of_one_image(const Window& w, int64_t threads) {
  const Split bands = Split::into({0, w.out_height}, std::min<int64_t>(threads, w.height / kFewestLines));
  const Split groups{{0, w.channels}, kColumnGroup};
  const bool enough = bands.count() == threads || bands.count() * groups.count() >= 4 * threads;
  return {bands, enough ? groups : Split{groups.whole, kPanel}};
}

// A few chunks of about equal length for each thread, and the same number for all. Where the pixels are few, threads
// share out the panels of the weight instead, if those come out even.
Split chunks_of_one_image(int64_t pixels, int64_t columns, int64_t threads) {
  const int64_t each = std::min<int64_t>(pixels / (2 * kFewestRows * threads), 4);
  if (each > 0) return Split::into({0, pixels}, each * threads, kTileRows);
  const bool by_panels = pixels < 2 * kFewestRows && ceil_div(columns, kPanel) % threads == 0;
  return Split::into({0, pixels}, by_panels ? 1 : std::min(threads, 2 * pixels / kFewestRows), kTileRows);
}

void add_to(Output y, Input x, Range rows, Range columns) {
  for_each_place(rows, columns, [=](int64_t row, int64_t c, auto lanes) {
    lanes.store(lanes.load(x[row] + c) + lanes.load(y[row] + c), y[row] + c);
  });
}

class Block : public FoldedBlock {
 public:
  Block(const BlockShape& shape, const FoldedBlockWeights& weights, Workspace& workspace)
      : expand_(weights.expand, shape.in_channels, workspace),
        project_(weights.project, shape.depthwise.channels, workspace),
        filter_(packed_filter_size(shape.depthwise)),
        depthwise_bias_(weights.depthwise.bias.begin(), weights.depthwise.bias.end()),
        reduce_(weights.reduce),
        restore_(weights.restore),
        workspace_(workspace) {
    pack_filter(shape.depthwise, weights.depthwise.weight.data(), filter_.data());
  }

  void run(const BlockShape& shape, ConstView x, View y) override {
    workspace_.for_each_whole(shape.depthwise.batch, [&](int64_t sample, Workspace& workspace) {
      run_image(shape, rows_of(x, shape.in_channels).from(sample * shape.input().pixels),
                rows_of(y, shape.out_channels).from(sample * shape.output().pixels), workspace);
    });
  }

 private:
  void run_image(const BlockShape& shape, Input x, Output y, Workspace& workspace) const {
    const int64_t wide = shape.depthwise.channels, lines = shape.depthwise.out_height, pixels = shape.output().pixels;
    Scratch scratch(workspace);
    const Output d = wide <= kWidestGroup ? Output{scratch.take(pixels * wide), wide} : scratch.tile(pixels, wide);
    const Output line_sums = scratch.tile(lines, wide);
    expand_and_convolve(shape, x, d, line_sums, workspace);

    const float* gate = nullptr;
    if (shape.squeezed > 0) {
      const Excite excite{.squeezed = shape.squeezed,
                          .reduce = {reduce_.weight.data()},
                          .reduce_bias = {reduce_.bias.data()},
                          .restore = {restore_.weight.data()},
                          .restore_bias = {restore_.bias.data()},
                          .pooled = scratch.take(wide),
                          .hidden = scratch.take(shape.squeezed),
                          .gate = scratch.take(wide)};
      excite_sample(excite, shape.activation, wide, 0, {line_sums, lines, pixels}, workspace);
      gate = excite.gate;
    }

    const Input skip = shape.has_skip ? x : Input{};
    const Projection whole{d, gate, pixels, {0, wide}, project_.bias(), skip, y};
    if (shape.depthwise.height >= 2 * kFewestLines || wide < 2 * kColumnGroup) return project(whole, workspace);
    // An image too low for bands was shared out by channels. Each half of those is then projected where it lies, and
    // only the narrow results pass between cores.
    const Split halves = Split::into(whole.channels, 2, kColumnGroup);
    const Output rest = scratch.tile(pixels, shape.out_channels);
    workspace.for_each_whole(2, [&](int64_t half, Workspace& own) {
      project({d, gate, pixels, halves[half], half == 0 ? project_.bias() : skip, {}, half == 0 ? y : rest}, own);
    });
    add_to(y, rest, {0, pixels}, {0, shape.out_channels});
  }

  // y = (D gate) weight + addend + skip, over some of D's channels. The gate and the skip may be null.
  struct Projection {
    Input d;
    const float* gate;
    int64_t pixels;
    Range channels;
    Input addend, skip;
    Output y;
  };

  void project(const Projection& p, Workspace& workspace) const {
    const Input d = p.d.from(0, p.channels.begin);
    // D itself stays as it is, because other cores may hold parts of it.
    const auto apply_gate = [&](Range rows, Output tile) {
      for_each_place<kChannelMultiple>(
          rows, {0, p.channels.size()}, [=, gate = p.gate + p.channels.begin](int64_t row, int64_t c, auto lanes) {
            store(lanes.load(d[row] + c) * lanes.load(gate + c), tile[row - rows.begin] + c);
          });
    };
    const auto add_skip = [&](int64_t /*chunk*/, Range rows, Range columns) { add_to(p.y, p.skip, rows, columns); };
    const Packed weight = project_.packed().rows(p.channels);
    TallProduct product{.chunks = chunks_of_one_image(p.pixels, weight.columns, workspace.threads()),
                        .a = Strided::of(d),
                        .b = weight,
                        .c = p.y,
                        .addend = p.addend};
    if (p.gate != nullptr) {
      product.prologue = apply_gate;
      product.streams = {d};
    }
    if (p.skip) product.epilogue = add_skip;
    multiply(product, workspace);
  }

  void expand_and_convolve(const BlockShape& shape, Input x, Output all_d, Output line_sums,
                           Workspace& workspace) const {
    const Window& w = shape.depthwise;
    const auto write = [&](const Stencil& stencil) {
      float* sums = line_sums[stencil.rows.begin / w.out_width];
      const float* biases = depthwise_bias_.data();
      const Output line = all_d.from(stencil.rows.begin);
      with_activation(shape.activation, [&](auto activate) {
        convolve_line(stencil, [=](int64_t c, auto lanes, auto convolved) {
          const Vector bias = lanes.load(biases + c);
          const Column d{line.from(0, c), lanes};
          Vector sum = zero();
          convolved.for_each([&](int64_t j, Vector raw) {
            const Vector value = activate(raw + bias);
            d.set(j, value);
            sum += value;
          });
          store(sum, sums + c);
        });
      });
    };
    const DepthwiseTasks tasks = tasks_of_one_image(w, workspace.threads());
    workspace.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
      Scratch scratch(own);
      ExpandedLines expanded(expand_, x, w, tasks[index], scratch);
      const auto read = [&](const RingLine& line) {
        shape.expands ? expanded.read(line, shape.activation) : read_line(x, line);
      };
      slide_forward({w, filter_.data(), read, write}, tasks[index], own);
    });
  }

  FoldedMatrix expand_, project_;
  AlignedFloats filter_;
  std::vector<float> depthwise_bias_;
  KeptWeight reduce_, restore_;
  Workspace& workspace_;
};

class Head : public FoldedHead {
 public:
  Head(const PointwiseShape& head, const FoldedWeight& weights, Activation activation, Workspace& workspace)
      : matrix_(weights, head.narrow, workspace), activation_(activation), workspace_(workspace) {}

  void run(const PointwiseShape& shape, ConstView x, float* pooled) override {
    const Split groups{{0, shape.wide}, kColumnGroup};
    workspace_.for_each(groups.count() * shape.samples, [&](int64_t task, Workspace& own) {
      const int64_t sample = task % shape.samples;
      const Range columns = groups[task / shape.samples];
      Scratch scratch(own);
      const Output tile = scratch.tile(shape.pixels, columns.size());
      Lookahead ahead;
      multiply({.rows = shape.pixels,
                .columns = columns,
                .a = Strided::of(rows_of(x, shape.narrow).from(sample * shape.pixels)),
                .b = matrix_.packed(),
                .c = tile,
                .addend = matrix_.bias().from(0, columns.begin)},
               ahead);
      for_each_vector(activation_, columns, [=](int64_t c, auto lanes, auto activate) {
        const Column e{tile.from(0, c - columns.begin), lanes};
        Vector sum = zero();
        for (int64_t row = 0; row < shape.pixels; ++row) sum += activate(e[row]);
        lanes.store(sum / splat(shape.pixels), pooled + sample * shape.wide + c);
      });
    });
  }

 private:
  FoldedMatrix matrix_;
  Activation activation_;
  Workspace& workspace_;
};

}  // namespace

std::unique_ptr<FoldedStem> Folded::pack_stem(const Window& stem, const FoldedWeight& weights, Activation activation) {
  return std::make_unique<Stem>(stem, weights, activation, workspace_);
}

std::unique_ptr<FoldedBlock> Folded::pack_block(const BlockShape& block, const FoldedBlockWeights& weights) {
  return std::make_unique<Block>(block, weights, workspace_);
}

std::unique_ptr<FoldedHead> Folded::pack_head(const PointwiseShape& head, const FoldedWeight& weights,
                                              Activation activation) {
  return std::make_unique<Head>(head, weights, activation, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
