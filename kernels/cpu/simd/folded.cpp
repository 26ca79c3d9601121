// Whole layers for inference, on the same products and the same sliding as training.
//
// A block makes two passes. The first takes a group of the wide channels at a time: it expands a few lines, activates
// them into the depthwise ring, and writes D with its sums over pixels, so E never leaves the cache. The second, once
// the gate is known, multiplies D by it and projects.
//
// While there is an image for every thread, each takes its own through the whole layer, with no waiting and D in its
// own cache. The images that are left over are shared out by channels and lines. Either way gives the same bits.
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/excite.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/patches.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// A pointwise or full convolution's weight and bias.
class FoldedMatrix {
 public:
  FoldedMatrix(const FoldedWeight& weights, Workspace& workspace) : bias_(weights.bias) {
    if (weights.weight.empty()) return;
    const int64_t outputs = std::ssize(weights.bias), inputs = std::ssize(weights.weight) / outputs;
    size_t bytes = Packed::size(inputs, outputs) * sizeof(float), room = bytes + kAlignment;
    memory_.reset(new char[room]);
    void* start = memory_.get();
    auto* aligned = static_cast<float*>(std::align(kAlignment, bytes, start, room));
    packed_ = pack({weights.weight.data(), 1, inputs}, inputs, outputs, aligned, workspace);
  }

  const Packed& packed() const { return packed_; }
  Input bias() const { return {bias_.data(), 0}; }

 private:
  std::unique_ptr<char[]> memory_;
  Packed packed_;
  std::vector<float> bias_;
};

// Calls layer(samples, workspace) until all samples are done.
void share_samples(int64_t samples, Workspace& workspace, Callback<void(Range, Workspace&)> layer) {
  const int64_t whole_rounds = samples - samples % workspace.threads();
  workspace.for_each(whole_rounds, [&](int64_t sample, Workspace& own) { layer({sample, sample + 1}, own); });
  if (whole_rounds < samples) layer({whole_rounds, samples}, workspace);
}

class Stem : public FoldedStem {
 public:
  Stem(const FoldedWeight& weights, Workspace& workspace) : matrix_(weights, workspace), workspace_(workspace) {}

  void run(const Window& w, const float* image, View y) override {
    const Output all_y = rows_of(y, w.out_channels);
    const auto gather = [&](Range rows, Output tile, Lookahead& ahead) {
      gather_patches(w, image, rows, {0, patch_size(w)}, tile, ahead);
    };
    const auto activate = [&](int64_t /*chunk*/, Range rows, Range columns, Lookahead& ahead) {
      for_each_vector<kChannelMultiple>(columns, [&](int64_t c, auto lanes) {
        const Column out{all_y.from(rows.begin, c), lanes};
        for_each_row(rows.size(), ahead, [&](int64_t row) { out.set(row, silu(out[row])); });
      });
    };
    multiply({.chunks = row_chunks(w.output().rows()),
              .prologue = gather,
              .b = matrix_.packed(),
              .c = all_y,
              .addend = matrix_.bias(),
              .epilogue = activate},
             workspace_);
  }

 private:
  FoldedMatrix matrix_;
  Workspace& workspace_;
};

// The lines of SiLU(E) for one task. They are expanded several at a time, to give the product enough rows.
class ExpandedLines {
 public:
  ExpandedLines(const FoldedMatrix& expand, Input x, const Window& w, const DepthwiseTask& task, Scratch& scratch)
      : expand_(expand), x_(x), batch_rows_(std::max(kRowsAtOnce / w.width, 1) * w.width) {
    const int64_t sample = (task.lines.end - 1) / w.out_height, last_line = (task.lines.end - 1) % w.out_height;
    const int64_t bottom = std::min<int64_t>(last_line * w.stride - w.pad_top + w.kernel_height, w.height);
    end_ = (sample * w.height + bottom) * w.width;
    tile_ = scratch.tile(batch_rows_, task.channels.size());
  }

  void read(const Line& line, Lookahead& ahead) {
    if (line.rows.end > held_.end) {
      held_ = {line.rows.begin, std::min(line.rows.begin + batch_rows_, end_)};
      multiply({.rows = held_.size(),
                .columns = line.channels,
                .a = Strided::of(x_.from(held_.begin)),
                .b = expand_.packed(),
                .c = tile_,
                .addend = expand_.bias().from(0, line.channels.begin)},
               ahead);
    }
    for_each_vector<kChannelMultiple>(line.channels, [&](int64_t c, auto lanes) {
      const Column e{tile_.from(line.rows.begin - held_.begin, c - line.channels.begin), lanes};
      const Column a = line.column(c);
      for_each_row(line.rows.size(), ahead, [&](int64_t j) { a.set(j, silu(e[j])); });
    });
  }

 private:
  static constexpr int kRowsAtOnce = 64;

  const FoldedMatrix& expand_;
  Input x_;
  int64_t batch_rows_, end_;
  Output tile_;
  Range held_;
};

class Block : public FoldedBlock {
 public:
  Block(const FoldedBlockWeights& weights, Workspace& workspace)
      : expand_(weights.expand, workspace),
        project_(weights.project, workspace),
        depthwise_(weights.depthwise),
        reduce_(weights.reduce),
        restore_(weights.restore),
        workspace_(workspace) {}

  void run(const BlockShape& shape, ConstView x, View y) override {
    share_samples(shape.depthwise.batch, workspace_, [&](Range samples, Workspace& workspace) {
      BlockShape part = shape;
      part.depthwise.batch = samples.size();
      run(part, rows_of(x, shape.in_channels).from(samples.begin * shape.input().pixels),
          rows_of(y, shape.out_channels).from(samples.begin * shape.output().pixels), workspace);
    });
  }

 private:
  void run(const BlockShape& shape, Input x, Output y, Workspace& workspace) const {
    const Window& w = shape.depthwise;
    const int64_t wide = w.channels, pixels = shape.output().pixels;
    Scratch scratch(workspace);
    const Output all_d = scratch.tile(w.batch * pixels, wide);
    const Sums line_sums(w.batch * w.out_height, 1, wide, scratch);
    expand_and_convolve(shape, x, all_d, line_sums, workspace);

    const Excite excite{.squeezed = shape.squeezed,
                        .reduce = {reduce_.weight.data()},
                        .reduce_bias = {reduce_.bias.data()},
                        .restore = {restore_.weight.data()},
                        .restore_bias = {restore_.bias.data()},
                        .pooled = scratch.take(w.batch * wide),
                        .hidden = scratch.take(w.batch * shape.squeezed),
                        .gate = scratch.take(w.batch * wide)};
    workspace.for_each(w.batch, [&](int64_t n, Workspace& /*own*/) {
      take_means(line_sums, {n * w.out_height, (n + 1) * w.out_height}, pixels, wide, excite.pooled + n * wide);
      excite_sample(excite, wide, n);
    });

    const auto apply_gate = [&](Range strip, Output tile, Lookahead& ahead) {
      for_each_sample(strip, pixels, [&](int64_t sample, Range rows) {
        const float* gate = excite.gate + sample * wide;
        for_each_row(rows.size(), ahead, [&](int64_t row) {
          const float* d = all_d[rows.begin + row];
          float* a = tile[rows.begin - strip.begin + row];
          for_each_vector<kChannelMultiple>(
              {0, wide}, [=](int64_t c, auto lanes) { store(lanes.load(d + c) * lanes.load(gate + c), a + c); });
        });
      });
    };
    const auto add_skip = [&](int64_t /*chunk*/, Range rows, Range columns, Lookahead& /*ahead*/) {
      for (int64_t row = rows.begin; shape.has_skip && row < rows.end; ++row) {
        add_scaled(1, x[row] + columns.begin, y[row] + columns.begin, columns.size());
      }
    };
    multiply({.chunks = row_chunks(w.batch * pixels),
              .prologue = apply_gate,
              .b = project_.packed(),
              .c = y,
              .addend = project_.bias(),
              .epilogue = add_skip,
              .streams = {all_d}},
             workspace);
  }

  // Each line of D has sums of its own, so the lines may be shared out to suit the number of threads.
  void expand_and_convolve(const BlockShape& shape, Input x, Output all_d, const Sums& line_sums,
                           Workspace& workspace) const {
    const Window& w = shape.depthwise;
    const auto write = [&](const Line& line, Lookahead& ahead) {
      for_each_vector<kChannelMultiple>(line.channels, [&](int64_t c, auto lanes) {
        const Vector bias = lanes.load(depthwise_.bias.data() + c);
        const Column raw = line.column(c), d{all_d.from(line.rows.begin, c)};
        Vector sum = zero();
        for_each_row(line.rows.size(), ahead, [&](int64_t j) {
          const Vector value = silu(raw[j] + bias);
          d.set(j, value);
          sum += value;
        });
        line_sums.add(line.rows.begin / w.out_width, 0, c, sum);
      });
    };
    const DepthwiseTasks tasks(w, w.out_height, workspace.threads() == 1 ? 1 : 4 * workspace.threads());
    workspace.for_each(tasks.count(), [&](int64_t index, Workspace& own) {
      Scratch scratch(own);
      ExpandedLines expanded(expand_, x, w, tasks[index], scratch);
      const auto read = [&](const Line& line, Lookahead& ahead) {
        shape.expands ? expanded.read(line, ahead) : read_line(x, line, ahead);
      };
      const Streams input{shape.expands ? Input{} : x};
      slide(DepthwiseForward{w, depthwise_.weight.data(), read, write, input, {all_d}}, tasks[index], own);
    });
  }

  FoldedMatrix expand_, project_;
  FoldedWeight depthwise_, reduce_, restore_;
  Workspace& workspace_;
};

class Head : public FoldedHead {
 public:
  Head(const FoldedWeight& weights, Workspace& workspace) : matrix_(weights, workspace), workspace_(workspace) {}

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
      for_each_vector<kChannelMultiple>(columns, [&](int64_t c, auto lanes) {
        const Column e{tile.from(0, c - columns.begin), lanes};
        Vector sum = zero();
        for_each_row(shape.pixels, ahead, [&](int64_t row) { sum += silu(e[row]); });
        lanes.store(sum / splat(shape.pixels), pooled + sample * shape.wide + c);
      });
    });
  }

 private:
  FoldedMatrix matrix_;
  Workspace& workspace_;
};

}  // namespace

std::unique_ptr<FoldedStem> Folded::pack_stem(const Window& /*stem*/, const FoldedWeight& weights) {
  return std::make_unique<Stem>(weights, workspace_);
}

std::unique_ptr<FoldedBlock> Folded::pack_block(const BlockShape& /*block*/, const FoldedBlockWeights& weights) {
  return std::make_unique<Block>(weights, workspace_);
}

std::unique_ptr<FoldedHead> Folded::pack_head(const PointwiseShape& /*head*/, const FoldedWeight& weights) {
  return std::make_unique<Head>(weights, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
