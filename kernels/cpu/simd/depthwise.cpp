#include "effnet/kernels/cpu/simd/depthwise.h"

#include "effnet/kernels/cpu/simd/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kMostTaps = 5;

// A line is covered by runs of neighbouring pixels, each with a register. The length that wastes least is chosen.
int run_length(int64_t width) {
  int best = 10;
  for (const int length : {8, 7}) {
    if (round_up<int64_t>(width, length) < round_up<int64_t>(width, best)) best = length;
  }
  return best;
}

// The lines of the ring that one line meets, each with its row of the filter, for the task's first vector.
struct Stencil {
  int lines = 0;
  const float* line[kMostTaps];
  int64_t taps[kMostTaps];
};

// Which part of the line that is not in the ring to work on, and the layouts. All steps are in floats.
struct Piece {
  Range vectors;
  int64_t runs;
  const float* filter;  // packed, from the task's first vector
  float* filter_grad;   // likewise
  float* pixels;        // [vectors][pixels][lanes], from the piece's first vector
  int64_t tap_step, pixel_step;
  int64_t ring_pitch, filter_pitch, pixels_pitch;  // from one vector to the next
};

// Hides how a pointer was computed. GCC otherwise spends a register on each constant offset from it, and spills them.
template <class T>
HWY_INLINE T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// pixels[j] = sum over lines and taps t of line[j * kStride + t] * filter[t]. Each number from the ring is loaded once
// and meets up to kTaps sums.
template <int kTaps, int kStride, int kRun>
struct Correlate {
  static void run(const Stencil& stencil, const Piece& given, Lookahead& ahead) {
    const Piece p = given;
    const int lines = stencil.lines;
    for (int64_t vector = p.vectors.begin; vector < p.vectors.end; ++vector) {
      const float* filter = p.filter + vector * p.filter_pitch;
      float* out = p.pixels + (vector - p.vectors.begin) * p.pixels_pitch;
      int64_t offset = vector * p.ring_pitch;
      for (int64_t run = 0; run < p.runs; ++run, offset += kRun * kStride * kLanes) {
        ahead.advance(lines * kTaps * kRun / 2 + kRun);
        Vector sums[kRun], taps[kTaps];
        EFFNET_UNROLL
        for (int j = 0; j < kRun; ++j) sums[j] = zero();
        for (int u = 0; u < lines; ++u) {
          const float *line = opaque(stencil.line[u] + offset), *tap = filter + stencil.taps[u];
          EFFNET_UNROLL
          for (int t = 0; t < kTaps; ++t, tap += p.tap_step) taps[t] = load(tap = opaque(tap));
          EFFNET_UNROLL
          for (int at = 0; at < (kRun - 1) * kStride + kTaps; ++at) {
            const Vector x = load(line + at * kLanes);
            EFFNET_UNROLL
            for (int t = at % kStride; t < kTaps; t += kStride) {
              const int j = (at - t) / kStride;
              if (t <= at && j < kRun) sums[j] = MulAdd(x, taps[t], sums[j]);
            }
          }
        }
        EFFNET_UNROLL
        for (int j = 0; j < kRun; ++j, out += p.pixel_step) store(sums[j], out = opaque(out));
      }
    }
  }
};

// The same loops with the roles swapped: filter[t] += sum over pixels j of line[j + t] * pixels[j].
template <int kTaps, int kStride, int kRun>
struct AddToFilter {
  static void run(const Stencil& stencil, const Piece& given, Lookahead& ahead) {
    const Piece p = given;
    const int lines = stencil.lines;
    for (int64_t vector = p.vectors.begin; vector < p.vectors.end; ++vector) {
      float* filter = p.filter_grad + vector * p.filter_pitch;
      const float* in = p.pixels + (vector - p.vectors.begin) * p.pixels_pitch;
      int64_t offset = vector * p.ring_pitch;
      for (int64_t run = 0; run < p.runs; ++run, offset += kRun * kLanes) {
        ahead.advance(lines * kTaps * kRun / 2 + kRun);
        Vector pixels[kRun], sums[kTaps];
        EFFNET_UNROLL
        for (int j = 0; j < kRun; ++j, in += p.pixel_step) pixels[j] = load(in = opaque(in));
        for (int u = 0; u < lines; ++u) {
          const float* line = opaque(stencil.line[u] + offset);
          EFFNET_UNROLL
          for (int at = 0; at < kRun - 1 + kTaps; ++at) {
            const Vector x = load(line + at * kLanes);
            EFFNET_UNROLL
            for (int t = 0; t < kTaps; ++t) {
              const int j = at - t;
              if (j >= 0 && j < kRun) sums[t] = j == 0 ? x * pixels[j] : MulAdd(x, pixels[j], sums[t]);
            }
          }
          float* tap = filter + stencil.taps[u];
          EFFNET_UNROLL
          for (int t = 0; t < kTaps; ++t, tap += p.tap_step) {
            tap = opaque(tap);
            store(load(tap) + sums[t], tap);
          }
        }
      }
    }
  }
};

using StencilKernel = void (*)(const Stencil&, const Piece&, Lookahead&);

template <template <int, int, int> class Kernel, int kTaps, int kStride>
StencilKernel with_run(int run) {
  if (run == 7) return Kernel<kTaps, kStride, 7>::run;
  return run == 8 ? Kernel<kTaps, kStride, 8>::run : Kernel<kTaps, kStride, 10>::run;
}

template <template <int, int, int> class Kernel>
StencilKernel with_taps(int taps, int run) {
  if (taps <= 2) return taps == 1 ? with_run<Kernel, 1, 1>(run) : with_run<Kernel, 2, 1>(run);
  return taps == 3 ? with_run<Kernel, 3, 1>(run) : with_run<Kernel, 5, 1>(run);
}

StencilKernel forward_kernel(const Window& w, int run) {
  if (w.stride == 1) return with_taps<Correlate>(w.kernel_width, run);
  return w.kernel_width == 3 ? with_run<Correlate, 3, 2>(run) : with_run<Correlate, 5, 2>(run);
}

// The latest `slots` lines of a tensor, as [slots][vectors][pitch][lanes], with zeros left and right.
class Ring {
 public:
  struct Shape {
    int64_t height, width;  // of an image
    int64_t slots, left, pitch;
  };

  Ring(Shape shape, Range channels, LineVisitor read, Scratch& scratch)
      : shape_(shape), channels_(channels), read_(read), slot_size_(round_up(channels.size(), kLanes) * shape.pitch) {
    data_ = scratch.zeros(shape.slots * slot_size_);
  }

  // Line `index` of a sample, from its left padding on. A line that is new to the ring takes the oldest one's place.
  const float* line(int64_t sample, int64_t index) {
    const int64_t number = sample * shape_.height + index;
    if (number >= next_) {
      newest_slot_ = newest_slot_ + 1 == shape_.slots ? 0 : newest_slot_ + 1;
      next_ = number + 1;
      const Range rows{number * shape_.width, next_ * shape_.width};
      read_({sample, rows, channels_, data_ + newest_slot_ * slot_size_ + shape_.left * kLanes, shape_.pitch});
    }
    const int64_t slot = newest_slot_ - (next_ - 1 - number);
    return data_ + (slot < 0 ? slot + shape_.slots : slot) * slot_size_;
  }

 private:
  Shape shape_;
  Range channels_;
  LineVisitor read_;
  int64_t slot_size_, next_ = 0, newest_slot_ = 0;
  float* data_;
};

// The line that is not in the ring is worked on a few channels at a time, so that it stays in the first-level cache.
Split pieces_of(Range channels, int64_t width) {
  constexpr int64_t kFloats = 1024, kLine = 16;
  return Split::into(channels, ceil_div(channels.size() * width, kFloats), kLine);
}

Range vectors_of(Range piece, Range channels) {
  return {(piece.begin - channels.begin) / kLanes, ceil_div(piece.end - channels.begin, kLanes)};
}

Range rows_of_lines(int64_t first, int64_t count, int64_t width) { return {first * width, (first + count) * width}; }

}  // namespace

bool has_fast_depthwise(const Window& w) {
  const int k = w.kernel_width;
  return w.kernel_height == k && (k == 3 || k == 5) && w.stride <= 2 && w.pad_top < k && w.pad_left < k;
}

const float* pack_filter(const Window& w, const float* weight, float* memory) {
  for_each_vector({0, w.channels}, [=](int64_t c, auto lanes) {
    float* to = memory + c * w.taps();
    for (int64_t tap = 0; tap < w.taps(); ++tap) store(lanes.load(weight + tap * w.channels + c), to + tap * kLanes);
  });
  return memory;
}

void read_line(Input tensor, const Line& line) {
  for_each_vector(line.channels, [=](int64_t c, auto lanes) {
    const Stream from(tensor, line.rows, c, lanes, tensor.stride <= kWidestGroup);
    const Column to = line.column(c);
    for (int64_t j = 0; j < line.rows.size(); ++j) to.set(j, from[j]);
  });
}

void write_line(const Line& line, Output tensor) {
  for_each_vector(line.channels, [=](int64_t c, auto lanes) {
    const Column from = line.column(c);
    const Column to{tensor.from(line.rows.begin, c), lanes};
    for (int64_t j = 0; j < line.rows.size(); ++j) to.set(j, from[j]);
  });
}

DepthwiseTasks DepthwiseTasks::of(const Window& window, int64_t height) {
  // A chunk that starts inside an image reads some lines a second time, so chunks are whole images or long bands.
  constexpr int64_t kFewestLines = 7;
  const Split groups =
      Split::into({0, window.channels}, ceil_div<int64_t>(window.channels, kWidestGroup), kColumnGroup);
  const int64_t lines = window.batch * height, parts = std::min(ceil_div(kTasks, groups.count()), lines / kFewestLines);
  return {Split::into({0, lines}, parts, parts <= window.batch ? height : 1), groups};
}

void slide(const DepthwiseForward& pass, const DepthwiseTask& task, Workspace& own) {
  const Window& w = pass.window;
  const int k = w.kernel_width, run = run_length(w.out_width);
  const int64_t out_pitch = round_up(w.out_width, run);
  const int64_t ring_pitch = std::max<int64_t>((out_pitch - 1) * w.stride + k, w.pad_left + w.width);
  const StencilKernel correlate = forward_kernel(w, run);

  Scratch scratch(own);
  Ring ring({w.height, w.width, k, w.pad_left, ring_pitch}, task.channels, pass.read_x, scratch);
  const Split pieces = pieces_of(task.channels, w.out_width);
  Piece piece{.runs = out_pitch / run,
              .filter = pass.filter + task.channels.begin * w.taps(),
              .pixels = scratch.take(pieces.step * out_pitch),
              .tap_step = kLanes,
              .pixel_step = kLanes,
              .ring_pitch = ring_pitch * kLanes,
              .filter_pitch = w.taps() * kLanes,
              .pixels_pitch = out_pitch * kLanes};

  Lookahead ahead;
  for_each_sample(task.lines, w.out_height, [&](int64_t sample, Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t top = (line - sample * w.out_height) * w.stride - w.pad_top;
      ahead.restart();
      ahead.add(pass.y, rows_of_lines(line + 1, 1, w.out_width), task.channels);
      Stencil stencil;
      for (int64_t u = std::max<int64_t>(-top, 0); u < k && top + u < w.height; ++u) {
        stencil.line[stencil.lines] = ring.line(sample, top + u);
        stencil.taps[stencil.lines++] = u * k * kLanes;
      }
      for (const Range channels : pieces) {
        piece.vectors = vectors_of(channels, task.channels);
        correlate(stencil, piece, ahead);
        pass.write_y({sample, rows_of_lines(line, 1, w.out_width), channels, piece.pixels, out_pitch});
      }
    }
  });
}

// At stride 2 the even pixels of a line meet only every other tap, and the odd ones the rest. Each of these phases is
// a correlation with dy at stride 1, with its taps in reverse.
void slide(const DepthwiseBackward& pass, const DepthwiseTask& task, Workspace& own) {
  const Window& w = pass.window;
  const int k = w.kernel_width, s = w.stride, run = run_length(ceil_div(w.width, s)), left = k - 1;
  const int64_t vectors = ceil_div(task.channels.size(), kLanes), runs = ceil_div(ceil_div(w.width, s), run);
  const int64_t pitch = runs * run * s, ring_pitch = left + std::max<int64_t>(runs * run + k, w.out_width);

  Scratch scratch(own);
  Ring ring({w.out_height, w.out_width, ceil_div(k, s), left, ring_pitch}, task.channels, pass.read_dy, scratch);
  float* filter_grad = scratch.zeros(vectors * w.taps() * kLanes);
  const Split pieces = pieces_of(task.channels, w.width);
  float *x = scratch.zeros(pieces.step * pitch), *dx = scratch.take(pieces.step * pitch);
  Piece piece{.runs = runs,
              .filter = pass.filter + task.channels.begin * w.taps(),
              .filter_grad = filter_grad,
              .tap_step = -s * kLanes,
              .pixel_step = s * kLanes,
              .ring_pitch = ring_pitch * kLanes,
              .filter_pitch = w.taps() * kLanes,
              .pixels_pitch = pitch * kLanes};

  struct Phase {
    int last_tap, first_pixel;  // of the filter's row, and of the ring's line
    StencilKernel correlate, add_to_filter;
  } phases[2];
  for (int phase = 0; phase < s; ++phase) {
    const int first_tap = (phase + w.pad_left) % s, taps = ceil_div(k - first_tap, s);
    phases[phase] = {first_tap + (taps - 1) * s, left + (phase + w.pad_left) / s - (taps - 1),
                     with_taps<Correlate>(taps, run), with_taps<AddToFilter>(taps, run)};
  }

  Lookahead ahead;
  for_each_sample(task.lines, w.height, [&](int64_t sample, Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t y = line - sample * w.height + w.pad_top, last = s == 1 ? y : y / 2;
      ahead.restart();
      ahead.add(pass.dx, rows_of_lines(line + 1, 1, w.width), task.channels);
      if (s == 1 || y % 2 == 1) {
        ahead.add(pass.dy, rows_of_lines(sample * w.out_height + last + 1, 1, w.out_width), task.channels);
      }
      Stencil stencils[2];
      for (int64_t i = std::max<int64_t>(last - k, 0); i <= last && i < w.out_height; ++i) {
        if (y - i * s >= k) continue;
        const float* dy = ring.line(sample, i);
        for (int phase = 0; phase < s; ++phase) {
          Stencil& stencil = stencils[phase];
          stencil.line[stencil.lines] = dy + phases[phase].first_pixel * kLanes;
          stencil.taps[stencil.lines++] = ((y - i * s) * k + phases[phase].last_tap) * kLanes;
        }
      }

      const Range rows = rows_of_lines(line, 1, w.width);
      for (const Range channels : pieces) {
        piece.vectors = vectors_of(channels, task.channels);
        pass.read_x({sample, rows, channels, x, pitch});
        for (int phase = 0; phase < s; ++phase) {
          piece.pixels = x + phase * kLanes;
          if (pass.weight_sums != nullptr) phases[phase].add_to_filter(stencils[phase], piece, ahead);
          piece.pixels = dx + phase * kLanes;
          phases[phase].correlate(stencils[phase], piece, ahead);
        }
        pass.write_dx({sample, rows, channels, dx, pitch});
      }
    }
  });

  for (int64_t vector = 0; pass.weight_sums != nullptr && vector < vectors; ++vector) {
    for (int64_t tap = 0; tap < w.taps(); ++tap) {
      const Vector sum = load(filter_grad + (vector * w.taps() + tap) * kLanes);
      pass.weight_sums->add(task.chunk, tap, task.channels.begin + vector * kLanes, sum);
    }
  }
}

void add_weight_sums(const Sums& sums, const Window& window, float* weight_grad, Workspace& workspace) {
  workspace.for_each(window.taps(), [&](int64_t tap, Workspace& /*own*/) {
    for (int64_t chunk = 0; chunk < sums.slots(); ++chunk) {
      add_scaled(1, sums.at(chunk, tap, 0), weight_grad + tap * window.channels, window.channels);
    }
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
