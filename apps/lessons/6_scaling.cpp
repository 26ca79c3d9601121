// Lesson 6: width, depth and resolution, alone and together. See docs/lessons/6-scaling.md.
#include "effnet/apps/lessons/lesson.h"
#include "effnet/apps/study/explain/survey.h"
#include "effnet/models/backbones/efficientnet.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

struct Size {
  double parameters, multiply_adds;
};

// Builds the network with ImageNet's classes, and counts. Nothing is run.
Size measure(const Scaling& scaling) {
  const Architecture architecture{.backbone = "efficientnet_b0",
                                  .width = scaling.width,
                                  .depth = scaling.depth,
                                  .size = scaling.size,
                                  .classes = 1000};
  const explain::Cost cost = explain::survey(architecture, {.timed = false}).total();
  return {static_cast<double>(cost.parameters), static_cast<double>(cost.multiply_adds)};
}

bool is_about(double value, double expected, double tolerance) { return std::abs(value / expected - 1) < tolerance; }

}  // namespace

int main() {
  Lesson lesson("6-scaling");
  const Size b0 = measure({});
  const Size deep = measure({.depth = 2}), wide = measure({.width = 2});
  const Size large = measure({.size = 448});
  lesson.check(is_about(deep.multiply_adds / b0.multiply_adds, 2, 0.1), "twice the depth is about twice the work");
  lesson.check(is_about(wide.multiply_adds / b0.multiply_adds, 4, 0.1), "twice the width is about four times");
  lesson.check(is_about(large.multiply_adds / b0.multiply_adds, 4, 0.1), "and so is twice the resolution");
  lesson.check(large.parameters == b0.parameters, "which costs no parameters at all");

  // The work goes with depth x width^2 x resolution^2, and the paper's three factors make that 1.2 x 1.1^2 x 1.15^2
  // = 1.92.
  const Size phi6 = measure(compound_scaling(6));
  const double each_step = std::pow(phi6.multiply_adds / b0.multiply_adds, 1.0 / 6);
  lesson.check(is_about(each_step, 2, 0.1), "each step of phi about doubles the work");

  const Size b7 = measure(kEfficientNets[7]);
  lesson.check(is_about(b0.parameters, 5.3e6, 0.01) && is_about(b0.multiply_adds, 0.39e9, 0.02),
               "B0 has the paper's 5.3 M parameters and 0.39 G multiply-adds");
  lesson.check(is_about(b7.parameters, 66e6, 0.01) && is_about(b7.multiply_adds, 37e9, 0.03),
               "and B7 its 66 M and 37 G");

  Series deeper{"depth"}, wider{"width"}, larger{"resolution"};
  for (const double times : {1.0, 1.25, 1.5, 1.75, 2.0}) {
    deeper.points.push_back({times, measure({.depth = times}).multiply_adds / 1e9});
    wider.points.push_back({times, measure({.width = times}).multiply_adds / 1e9});
    larger.points.push_back({times, measure({.size = static_cast<int>(224 * times)}).multiply_adds / 1e9});
  }
  Series by_phi{.name = "phi = 0 to 7", .style = Series::dotted_line},
      published{.name = "published", .style = Series::dotted_line};
  const auto point_of = [](const Size& size) {
    return metrics::Point{size.multiply_adds / 1e9, size.parameters / 1e6};
  };
  for (int step = 0; step < 8; ++step) {
    by_phi.points.push_back(point_of(measure(compound_scaling(step))));
    published.points.push_back(point_of(measure(kEfficientNets[step])));
    published.labels.push_back("B" + std::to_string(step));
  }
  return lesson.finish(
      {draw(LinePlot{
           "Growing one dimension", {"times B0's"}, {.title = "G multiply-adds", .low = 0}, {deeper, wider, larger}}),
       draw(LinePlot{"Growing all three",
                     {.title = "G multiply-adds", .unit = Axis::logarithmic},
                     {.title = "M parameters", .low = 0},
                     {by_phi, published}})});
}
