// Depthwise convolution: every channel has its own k x k filter.
//
//   y[n,i,j,c] = sum over (u,v) of x[n, i*s+u-top, j*s+v-left, c] * w[u,v,c]
//
// Few operations a byte, so each tensor must cross the memory bus only once. A task takes a group of channels and
// slides down the lines of the images, keeping the last k lines in a ring. The ring is padded with zeros, so the inner
// loop has no edges. What enters the ring and what becomes of a finished line is up to the caller: that is where batch
// norm, SiLU and even the whole expansion are fused in.
//
// Backward slides down the lines of x with the lines of dy in the ring. A pixel of x and the same few pixels of dy give
// both gradients:
//
//   dx[n,y,x,c] = sum over (u,v) of dy[n,i,j,c] * w[u,v,c]        where i*s+u-top = y and j*s+v-left = x
//   dw[u,v,c]   = sum over (n,y,x) of dy[n,i,j,c] * x[n,y,x,c]
#pragma once

#include "effnet/kernels/cpu/simd/sums.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// Kernels of 3 x 3 and 5 x 5, at stride 1 and 2.
bool has_fast_depthwise(const Window& window);

// weight[k][k][channels] as [vectors][k][k][lanes].
inline int64_t packed_filter_size(const Window& window) {
  return round_up<int64_t>(window.channels, kLanes) * window.taps();
}
const float* pack_filter(const Window& window, const float* weight, float* memory);
inline const float* pack_filter(const Window& window, const float* weight, Scratch& scratch) {
  return pack_filter(window, weight, scratch.take(packed_filter_size(window)));
}

// One line of an image in scratch memory, as [vectors][pixels][lanes], and where it belongs in its tensor.
struct Line {
  int64_t sample;
  Range rows, channels;
  float* data;
  int64_t pitch;  // pixels from one vector's run to the next

  HWY_INLINE Column<float> column(int64_t channel) const {
    return {{data + (channel - channels.begin) * pitch, kLanes}};
  }
};

using LineVisitor = Callback<void(const Line&)>;

// Copies between a line and its tensor.
void read_line(Input tensor, const Line& line);
void write_line(const Line& line, Output tensor);

// Lines are counted through all images of the batch.
struct DepthwiseTask {
  int64_t chunk;
  Range lines, channels;
};

struct DepthwiseTasks {
  Split chunks, groups;

  // For a batch of images of `height` lines.
  static DepthwiseTasks of(const Window& window, int64_t height);
  int64_t count() const { return chunks.count() * groups.count(); }
  DepthwiseTask operator[](int64_t task) const {
    return {task / groups.count(), chunks[task / groups.count()], groups[task % groups.count()]};
  }
};

struct DepthwiseForward {
  Window window;
  const float* filter;  // packed
  LineVisitor read_x, write_y;
  Input y;  // to ask memory for; read_x streams for itself
};

// The task's lines are y's.
void slide(const DepthwiseForward& pass, const DepthwiseTask& task, Workspace& own);

struct DepthwiseBackward {
  Window window;
  const float* filter;                    // packed
  LineVisitor read_dy, read_x, write_dx;  // a line of x is read just before the same line of dx is written
  Input dy, dx;                           // to ask memory for; read_x streams for itself
  const Sums* weight_sums;                // [chunks][taps][channels]; null to leave dw out
};

// The task's lines are x's.
void slide(const DepthwiseBackward& pass, const DepthwiseTask& task, Workspace& own);

// weight_grad += the chunks' sums
void add_weight_sums(const Sums& sums, const Window& window, float* weight_grad, Workspace& workspace);

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
