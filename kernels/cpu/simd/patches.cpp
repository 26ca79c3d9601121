#include "effnet/kernels/cpu/simd/patches.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Copies a run of `length` numbers into each of `count` rows. A short run is copied in whole vectors, a column at a
// time.
void copy_runs(Input from, Output to, int64_t count, int64_t length, bool in_whole_vectors) {
  if (!in_whole_vectors) {
    for (int64_t row = 0; row < count; ++row) std::copy_n(from[row], length, to[row]);
    return;
  }
  for (int64_t at = 0; at < length; at += kLanes) {
    for (int64_t row = 0; row < count; ++row) store(load(from[row] + at), to[row] + at);
  }
}

}  // namespace

// One line of the window is a contiguous run of x, and the runs of neighbouring output pixels are evenly spaced. What a
// whole vector copies in surplus is overwritten by the window's next line.
void gather_patches(const Window& w, const float* x, Range rows, Range columns, Output tile) {
  constexpr int64_t kShortRun = 64;
  const int64_t run = w.kernel_width * w.channels, line_size = int64_t{w.width} * w.channels;
  const int64_t step = w.stride * w.channels;

  for_each_sample(rows, w.out_width, [&](int64_t out_line, Range pixels) {
    const float* image = x + out_line / w.out_height * w.height * line_size;
    const int64_t top = out_line % w.out_height * w.stride - w.pad_top, count = pixels.size();
    const int64_t left = ((pixels.begin - out_line * w.out_width) * w.stride - w.pad_left) * w.channels;
    for_each_sample(columns, run, [&](int64_t u, Range part) {
      const int64_t length = part.size(), first = left + part.begin - u * run;
      const Output patches = tile.from(pixels.begin - rows.begin, part.begin - columns.begin);
      if (top + u < 0 || top + u >= w.height) {
        for (int64_t j = 0; j < count; ++j) std::fill_n(patches[j], length, 0.F);
        return;
      }
      const float* line = image + (top + u) * line_size;
      const auto copy_at_edge = [&](int64_t j) {
        const int64_t start = first + j * step;
        const Range inside = Range{start, start + length} & Range{0, line_size};
        if (inside.size() < length) std::fill_n(patches[j], length, 0.F);
        if (inside.size() > 0) std::copy_n(line + inside.begin, inside.size(), patches[j] + inside.begin - start);
      };
      const int64_t padded = round_up(length, kLanes);
      const bool in_whole_vectors = length <= kShortRun && part.begin - columns.begin + padded <= tile.stride;
      Range easy{0, count};
      while (easy.size() > 0 && first + easy.begin * step < 0) copy_at_edge(easy.begin++);
      while (easy.size() > 0 && first + (easy.end - 1) * step + padded > line_size) copy_at_edge(--easy.end);
      if (easy.size() == 0) return;
      copy_runs({line + first + easy.begin * step, step}, patches.from(easy.begin), easy.size(), length,
                in_whole_vectors);
    });
  });
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
