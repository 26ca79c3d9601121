// What the lessons share. Each draws a figure, and checks the claims that its page makes.
#pragma once

#include <cmath>
#include <cstdio>
#include <filesystem>

#include "effnet/apps/study/report/plot.h"
#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/io/files.h"

namespace effnet::lessons {

using report::Axis;
using report::DotPlot;
using report::LinePlot;
using report::Series;

class Lesson {
 public:
  // The figure is NAME.svg in the build folder's figures/.
  explicit Lesson(const char* name) : file_(std::filesystem::path(EFFNET_FIGURES) / name += ".svg") {}

  // Speaks only if the claim is false.
  void check(bool is_true, const char* claim) {
    if (!is_true) std::printf("This no longer holds: %s.\n", claim);
    all_true_ = all_true_ && is_true;
  }

  // Draws the figure, whatever has become of the claims, and returns the program's exit status.
  int finish(const std::vector<report::Drawing>& plots) const {
    std::filesystem::create_directories(file_.parent_path());
    write_file(file_, report::side_by_side(plots).file());
    std::printf("Drew %s\n", file_.c_str());
    return all_true_ ? 0 : 1;
  }

 private:
  std::filesystem::path file_;
  bool all_true_ = true;
};

inline float norm(const Tensor& x) { return std::sqrt(sum(x * x).item()); }

// Whether they differ by less than this share of the second. Never true of a NaN.
inline bool agree(const Tensor& a, const Tensor& b, float tolerance = 1e-4F) {
  return a.shape() == b.shape() && norm(a - b) <= tolerance * norm(b);
}

// So many evenly spaced numbers, with both ends.
inline Tensor evenly(float first, float last, int count) {
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = std::lerp(first, last, i / (count - 1.F));
  return Tensor::from({count}, values);
}

inline Series curve(const char* name, const Tensor& x, const Tensor& y) {
  Series series{.name = name};
  const std::vector<float> xs = x.values(), ys = y.values();
  for (size_t i = 0; i < xs.size(); ++i) series.points.push_back({xs[i], ys.at(i)});
  return series;
}

inline DotPlot::Line bar(const std::string& label, double value) { return {label, {{value}}}; }

inline report::Drawing draw_bars(const char* title, const char* unit, const std::vector<DotPlot::Line>& bars) {
  return draw(DotPlot{.title = title, .x = {.title = unit, .low = 0}, .rows = bars, .bars = true});
}

}  // namespace effnet::lessons
