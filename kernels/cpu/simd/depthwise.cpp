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

// What one line needs from the ring: a few of its lines, each with a row of taps. All are for the first vector.
struct Stencil {
  int64_t vectors, runs;
  int lines = 0;
  const float* line[kMostTaps];
  int64_t taps[kMostTaps];  // where the row starts in `filter`
  int64_t tap_step;
  float* filter;  // [vectors][k][k][lanes]
  float* pixels;  // of the line that is not in the ring
  int64_t pixel_step;
  int64_t ring_pitch, filter_pitch, pixels_pitch;  // from one vector to the next
};

// pixels[j] = sum over lines and taps t of line[j * kStride + t] * filter[t]. Each number from the ring is loaded once
// and meets up to kTaps sums.
template <int kTaps, int kStride, int kRun>
struct Correlate {
  static void run(const Stencil& given, Lookahead& ahead) {
    const Stencil s = given;
    for (int64_t vector = 0; vector < s.vectors; ++vector) {
      const float* filter = s.filter + vector * s.filter_pitch;
      float* out = s.pixels + vector * s.pixels_pitch;
      int64_t offset = vector * s.ring_pitch;
      for (int64_t run = 0; run < s.runs; ++run, offset += kRun * kStride * kLanes) {
        ahead.step();
        Vector sums[kRun], taps[kTaps];
        EFFNET_UNROLL
        for (int j = 0; j < kRun; ++j) sums[j] = zero();
        for (int u = 0; u < s.lines; ++u) {
          const float* line = s.line[u] + offset;
          EFFNET_UNROLL
          for (int t = 0; t < kTaps; ++t) taps[t] = load(filter + s.taps[u] + t * s.tap_step);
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
        for (int j = 0; j < kRun; ++j, out += s.pixel_step) store(sums[j], out);
      }
    }
  }
};

// The same loops with the roles swapped: filter[t] += sum over pixels j of line[j + t] * pixels[j].
template <int kTaps, int kStride, int kRun>
struct AddToFilter {
  static void run(const Stencil& given, Lookahead& ahead) {
    const Stencil s = given;
    for (int64_t vector = 0; vector < s.vectors; ++vector) {
      float* filter = s.filter + vector * s.filter_pitch;
      const float* in = s.pixels + vector * s.pixels_pitch;
      int64_t offset = vector * s.ring_pitch;
      for (int64_t run = 0; run < s.runs; ++run, offset += kRun * kLanes) {
        ahead.step();
        Vector pixels[kRun], sums[kTaps];
        EFFNET_UNROLL
        for (int j = 0; j < kRun; ++j, in += s.pixel_step) pixels[j] = load(in);
        for (int u = 0; u < s.lines; ++u) {
          const float* line = s.line[u] + offset;
          EFFNET_UNROLL
          for (int at = 0; at < kRun - 1 + kTaps; ++at) {
            const Vector x = load(line + at * kLanes);
            EFFNET_UNROLL
            for (int t = 0; t < kTaps; ++t) {
              const int j = at - t;
              if (j >= 0 && j < kRun) sums[t] = j == 0 ? x * pixels[j] : MulAdd(x, pixels[j], sums[t]);
            }
          }
          EFFNET_UNROLL
          for (int t = 0; t < kTaps; ++t) {
            float* tap = filter + s.taps[u] + t * s.tap_step;
            store(load(tap) + sums[t], tap);
          }
        }
      }
    }
  }
};

using StencilKernel = void (*)(const Stencil&, Lookahead&);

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

float* gather_filter(const Window& w, const float* weight, Range channels, Scratch& scratch) {
  float* filter = scratch.take(round_up(channels.size(), kLanes) * w.taps());
  for_each_vector(channels, [&](int64_t c, auto lanes) {
    float* to = filter + (c - channels.begin) * w.taps();
    for (int64_t tap = 0; tap < w.taps(); ++tap) store(lanes.load(weight + tap * w.channels + c), to + tap * kLanes);
  });
  return filter;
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
  const float* line(int64_t sample, int64_t index, Lookahead& ahead) {
    const int64_t number = sample * shape_.height + index;
    if (number >= next_) {
      newest_slot_ = newest_slot_ + 1 == shape_.slots ? 0 : newest_slot_ + 1;
      next_ = number + 1;
      const Range rows{number * shape_.width, next_ * shape_.width};
      read_({sample, rows, channels_, data_ + newest_slot_ * slot_size_ + shape_.left * kLanes, shape_.pitch}, ahead);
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

Range rows_of_lines(int64_t first, int64_t count, int64_t width) { return {first * width, (first + count) * width}; }

}  // namespace

bool has_fast_depthwise(const Window& w) {
  const int k = w.kernel_width;
  return w.kernel_height == k && (k == 3 || k == 5) && w.stride <= 2 && w.pad_top < k && w.pad_left < k;
}

void read_line(Input tensor, const Line& line, Lookahead& ahead) {
  for_each_vector(line.channels, [&](int64_t c, auto lanes) {
    const Column from{tensor.from(line.rows.begin, c), lanes};
    const Column to = line.column(c);
    for_each_row(line.rows.size(), ahead, [&](int64_t j) { to.set(j, from[j]); });
  });
}

void write_line(const Line& line, Output tensor, Lookahead& ahead) {
  for_each_vector(line.channels, [&](int64_t c, auto lanes) {
    const Column from = line.column(c);
    const Column to{tensor.from(line.rows.begin, c), lanes};
    for_each_row(line.rows.size(), ahead, [&](int64_t j) { to.set(j, from[j]); });
  });
}

DepthwiseTasks::DepthwiseTasks(const Window& window, int64_t height, int64_t wanted) {
  // A chunk that starts inside an image reads some lines a second time, so chunks are whole images or long bands.
  constexpr int64_t kFewestLines = 7;
  groups = {{0, window.channels}, kColumnGroup};
  const int64_t lines = window.batch * height, parts = std::min(ceil_div(wanted, groups.count()), lines / kFewestLines);
  chunks = Split::into({0, lines}, parts, parts <= window.batch ? height : 1);
}

void slide(const DepthwiseForward& pass, const DepthwiseTask& task, Workspace& own) {
  const Window& w = pass.window;
  const int k = w.kernel_width, run = run_length(w.out_width);
  const int64_t vectors = ceil_div(task.channels.size(), kLanes), out_pitch = round_up(w.out_width, run);
  const int64_t ring_pitch = std::max<int64_t>((out_pitch - 1) * w.stride + k, w.pad_left + w.width);
  const StencilKernel correlate = forward_kernel(w, run);

  Scratch scratch(own);
  Ring ring({w.height, w.width, k, w.pad_left, ring_pitch}, task.channels, pass.read_x, scratch);
  Stencil stencil{.vectors = vectors,
                  .runs = out_pitch / run,
                  .tap_step = kLanes,
                  .filter = gather_filter(w, pass.weight, task.channels, scratch),
                  .pixels = scratch.take(vectors * out_pitch * kLanes),
                  .pixel_step = kLanes,
                  .ring_pitch = ring_pitch * kLanes,
                  .filter_pitch = w.taps() * kLanes,
                  .pixels_pitch = out_pitch * kLanes};

  Lookahead ahead;
  for_each_sample(task.lines, w.out_height, [&](int64_t sample, Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t top = (line - sample * w.out_height) * w.stride - w.pad_top;
      ahead.restart();
      ahead.add(pass.like_y, rows_of_lines(line + 1, 1, w.out_width), task.channels);
      ahead.add(pass.like_x, rows_of_lines(sample * w.height + top + k, w.stride, w.width), task.channels);
      stencil.lines = 0;
      for (int64_t u = std::max<int64_t>(-top, 0); u < k && top + u < w.height; ++u) {
        stencil.line[stencil.lines] = ring.line(sample, top + u, ahead);
        stencil.taps[stencil.lines++] = u * k * kLanes;
      }
      correlate(stencil, ahead);
      pass.write_y({sample, rows_of_lines(line, 1, w.out_width), task.channels, stencil.pixels, out_pitch}, ahead);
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
  float* filter = gather_filter(w, pass.weight, task.channels, scratch);
  float* filter_grad = scratch.zeros(vectors * w.taps() * kLanes);
  float *x = scratch.zeros(vectors * pitch * kLanes), *dx = scratch.take(vectors * pitch * kLanes);
  Stencil stencil{.vectors = vectors,
                  .runs = runs,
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
      ahead.add(pass.like_x, rows_of_lines(line + 1, 1, w.width), task.channels);
      if (s == 1 || y % 2 == 1) {
        ahead.add(pass.like_y, rows_of_lines(sample * w.out_height + last + 1, 1, w.out_width), task.channels);
      }
      const float* dy[kMostTaps];
      int64_t filter_row[kMostTaps];
      stencil.lines = 0;
      for (int64_t i = std::max<int64_t>(last - k, 0); i <= last && i < w.out_height; ++i) {
        if (y - i * s >= k) continue;
        dy[stencil.lines] = ring.line(sample, i, ahead);
        filter_row[stencil.lines++] = y - i * s;
      }

      const Range rows = rows_of_lines(line, 1, w.width);
      pass.read_x({sample, rows, task.channels, x, pitch}, ahead);
      for (int phase = 0; phase < s; ++phase) {
        for (int u = 0; u < stencil.lines; ++u) {
          stencil.line[u] = dy[u] + phases[phase].first_pixel * kLanes;
          stencil.taps[u] = (filter_row[u] * k + phases[phase].last_tap) * kLanes;
        }
        if (pass.weight_sums != nullptr) {
          stencil.filter = filter_grad, stencil.pixels = x + phase * kLanes;
          phases[phase].add_to_filter(stencil, ahead);
        }
        stencil.filter = filter, stencil.pixels = dx + phase * kLanes;
        phases[phase].correlate(stencil, ahead);
      }
      pass.write_dx({sample, rows, task.channels, dx, pitch}, ahead);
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
