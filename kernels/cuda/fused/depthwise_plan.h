// How a depthwise convolution is spread over the card, forward and backward.
//
// Across: a row is cut into strips of a few columns. The pairs (strip, channel) are numbered
//   slot = strip * channels + channel. A thread owns one or two slots and a warp 32 or 64, so only a row's last block
//   can have idle threads, whatever the number of channels is.
// Down: the batch is treated as one tall image, with enough rows of zeros between images that none sees its neighbour.
//   One step is one row of D and `stride` rows of E. A warp walks a range of steps.
//
// Each warp stages its own rows in its own ring buffer, and needs nothing from any other. A block is either 4 warps
// that own the same slots and different ranges, which leaves the fewest partial sums, or a few warps side by side that
// take each step together. Their barrier only keeps them on the same rows, so that the cache lines they share cross
// the memory bus once.
#pragma once

#include <vector>

#include "effnet/kernels/cuda/fused/context.h"

namespace effnet::kernels::cuda::fused {

// What E is: the raw output of an expand layer (real16) or of the stem (f16), or a finished activation (real16). `bare`
// is the last of these where D has no norm either.
enum class DepthwiseInput : uint8_t { expanded, stem, activated, bare };

EFFNET_HOST_DEVICE constexpr bool is_raw(DepthwiseInput input) {
  return input == DepthwiseInput::expanded || input == DepthwiseInput::stem;
}

DepthwiseInput input_of(const Card& card, ConstView e, const Norm& e_norm, const Norm& d_norm);

struct DepthwiseSplit {
  int strips;           // in a row
  int steps_per_image;  // the rows of zeros after it included
  int steps_per_warp;
};

// `parts` is [block row][strip][sum][channel]. Pass is DepthwiseForward or DepthwiseBackward.
template <class Pass>
using DepthwiseKernel = void (*)(Pass, DepthwiseSplit, void* parts);

// The layers on which a variant is the fastest.
enum class Suits : uint8_t {
  any,
  // On a tensor several times the size of L2, free-running warps drift so far apart that the lines they share are
  // evicted in between. There the memory-bound variants keep neighbours together.
  large,
  // Backward at stride 2, padding on the left needs one more column, and so a ninth strip of 7 where 8 strips of 8 do.
  padded_left,
  // Strips of 7 suit images of 224 pixels. Narrower ones do less work wherever a row takes no more of them.
  spare_columns,
};

// What the planner needs to know of one compiled kernel; see DepthwiseTile.
template <class Pass>
struct DepthwiseVariant {
  DepthwiseKernel<Pass> kernel;
  Suits suits;
  int kernel_size, stride, columns;
  bool whole_row;
  int warp_slots, together, warps_down;
  int stages, stage_bytes, sum_bytes;  // of a warp, whose shared memory holds its ring and at the end its sums
};

template <class Pass>
struct DepthwisePlan {
  DepthwiseKernel<Pass> kernel;
  DepthwiseSplit split;
  dim3 grid, threads;
  int shared_bytes;

  int part_count() const { return grid.y * split.strips; }
  void launch(Gpu& gpu, const Pass& pass, void* parts) const {
    gpu.launch(kernel, grid, threads, shared_bytes, pass, split, parts);
  }
};

using ForwardVariant = DepthwiseVariant<DepthwiseForward>;
using BackwardVariant = DepthwiseVariant<DepthwiseBackward>;

// These take the first variant that suits the window.
DepthwisePlan<DepthwiseForward> plan_depthwise(Gpu& gpu, const Window& window, std::vector<ForwardVariant> variants);
DepthwisePlan<DepthwiseBackward> plan_depthwise(Gpu& gpu, const Window& window, std::vector<BackwardVariant> variants);

}  // namespace effnet::kernels::cuda::fused
