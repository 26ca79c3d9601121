// Lesson 6: width, depth and resolution, alone and together. See docs/lessons/6-scaling.md.
#include "effnet/apps/lessons/claims.h"
#include "effnet/apps/study/explain/survey.h"
#include "effnet/models/backbones/efficientnet.h"

using namespace effnet;
using namespace effnet::lessons;

namespace {

struct Size {
  double parameters, multiply_adds;
};

// Builds the network with ImageNet's classes, and counts. Nothing is run.
Size measure(const char* name, const Scaling& scaling) {
  const Architecture architecture{.backbone = "efficientnet_b0",
                                  .width = scaling.width,
                                  .depth = scaling.depth,
                                  .size = scaling.size,
                                  .classes = 1000};
  const explain::Cost cost = explain::survey(architecture, {.timed = false}).total();
  const Size size{static_cast<double>(cost.parameters), static_cast<double>(cost.multiply_adds)};
  std::printf("  %-10s width %.2f  depth %.2f  size %3d  %5.1f M parameters  %5.2f G multiply-adds\n", name,
              scaling.width, scaling.depth, scaling.size, size.parameters / 1e6, size.multiply_adds / 1e9);
  return size;
}

bool is_about(double value, double expected, double tolerance) { return std::abs(value / expected - 1) < tolerance; }

}  // namespace

int main() {
  Claims claims;
  const Size b0 = measure("B0", {});
  const Size deep = measure("deeper", {.depth = 2}), wide = measure("wider", {.width = 2});
  const Size large = measure("larger", {.size = 448});
  claims.check(is_about(deep.multiply_adds / b0.multiply_adds, 2, 0.1), "twice the depth is about twice the work");
  claims.check(is_about(wide.multiply_adds / b0.multiply_adds, 4, 0.1), "twice the width is about four times");
  claims.check(is_about(large.multiply_adds / b0.multiply_adds, 4, 0.1), "and so is twice the resolution");
  claims.check(large.parameters == b0.parameters, "which costs no parameters at all");

  // The work goes with depth x width^2 x resolution^2, and the paper's three factors make that 1.2 x 1.1^2 x 1.15^2
  // = 1.92.
  measure("phi = 2", compound_scaling(2));
  measure("phi = 4", compound_scaling(4));
  const Size phi6 = measure("phi = 6", compound_scaling(6));
  const double each_step = std::pow(phi6.multiply_adds / b0.multiply_adds, 1.0 / 6);
  std::printf("  on average, a step of phi multiplies the work by %.2f\n", each_step);
  claims.check(is_about(each_step, 2, 0.1), "each step of phi about doubles the work");

  const Size b7 = measure("B7", kEfficientNets[7]);
  claims.check(is_about(b0.parameters, 5.3e6, 0.01) && is_about(b0.multiply_adds, 0.39e9, 0.02),
               "B0 has the paper's 5.3 M parameters and 0.39 G multiply-adds");
  claims.check(is_about(b7.parameters, 66e6, 0.01) && is_about(b7.multiply_adds, 37e9, 0.03),
               "and B7 its 66 M and 37 G");
  return claims.exit_status();
}
