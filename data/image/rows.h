// The inner loops of decoding and resizing, a row at a time, in the widest vectors that the processor has.
#pragma once

#include <cstdint>
#include <vector>

namespace effnet {

// One direction of a resize: output i = sum over k < count[i] of input[first[i] + k] * weights[i * stride + k].
struct ResizeTaps {
  static constexpr int kFractionBits = 22;  // of the weights: 32 less 8 for a pixel and 2 for sign and overshoot
  static constexpr int kPadding = 8;        // the stride is a multiple of this, filled with zeros

  std::vector<int> first, count;
  int stride = 0;
  std::vector<int32_t> weights;
};

// Resizes one row of `width` pixels. `scratch` is reused from row to row.
void filter_across(const uint8_t* row, int width, int channels, const ResizeTaps& taps, std::vector<int32_t>& scratch,
                   uint8_t* out);

// The weighted sum of `count` consecutive rows of `length` bytes.
void filter_down(const uint8_t* rows, int length, const int32_t* weights, int count, uint8_t* out);

// Copies the red channel of pixels with 3 or 4 samples. False, with `out` unfinished, if green or blue differs from it.
bool copy_if_grey(const uint8_t* row, int width, int samples, uint8_t* out);

}  // namespace effnet
