#include "effnet/kernels/cpu/simd/patches.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {

// One line of the window is a contiguous run of x. Away from the edges it is copied in whole vectors, and the next line
// of the window overwrites the surplus.
void gather_patches(const Window& window, const float* x, Range rows, Range columns, Output tile, Lookahead& ahead) {
  const Window w = window;
  const int64_t run = w.kernel_width * w.channels, line_size = int64_t{w.width} * w.channels;
  const int64_t step = w.stride * w.channels;

  for_each_sample(rows, w.out_width, [&](int64_t out_line, Range pixels) {
    const float* image = x + out_line / w.out_height * w.height * line_size;
    const int64_t top = out_line % w.out_height * w.stride - w.pad_top;
    const int64_t left = ((pixels.begin - out_line * w.out_width) * w.stride - w.pad_left) * w.channels;
    for_each_sample(columns, run, [&](int64_t u, Range part) {
      const int64_t length = part.size(), padded = round_up(length, kLanes), first = left + part.begin - u * run;
      const Output patches = tile.from(pixels.begin - rows.begin, part.begin - columns.begin);
      const bool in_image = top + u >= 0 && top + u < w.height;
      const bool has_room = part.begin - columns.begin + padded <= tile.stride;
      const float* line = in_image ? image + (top + u) * line_size : nullptr;
      const int64_t last_easy = in_image && has_room ? line_size - padded : -1;
      for_each_row(pixels.size(), ahead, [&](int64_t j) {
        const int64_t start = first + j * step;
        float* to = patches[j];
        if (HWY_LIKELY(start >= 0 && start <= last_easy)) {
          for (int64_t at = 0; at < length; at += kLanes) store(load(line + start + at), to + at);
          return;
        }
        std::fill_n(to, length, 0.F);
        const Range inside = Range{start, start + length} & Range{0, in_image ? line_size : 0};
        if (inside.size() > 0) std::copy_n(line + inside.begin, inside.size(), to + inside.begin - start);
      });
    });
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
