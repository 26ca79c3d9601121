// The one list of kernel cases. It runs on the CPU back end, on the simulated cards, and on a GPU.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "effnet/tests/kernels/cases/trial.h"

namespace effnet::testing {

struct KernelCase {
  std::string name;
  std::function<void(Trial&)> run;  // declares buffers and calls kernels of trial.backend()
};

using KernelCases = std::vector<KernelCase>;

KernelCases plain_cases();
KernelCases fused_cases();
KernelCases folded_cases();
KernelCases conv_norm_cases();  // a part of plain_cases()

// Runs each case on `backend` and on the reference, and checks that they agree. If the environment variable EFFNET_CASE
// is set, only the cases whose names contain it run.
void check_cases(Backend& backend, const KernelCases& cases);
// The outputs of a case, for comparing the bits of two runs.
std::vector<Result> run_case(Backend& backend, const KernelCase& kernel_case);
bool same_bits(const std::vector<Result>& a, const std::vector<Result>& b);

// ---- The makers of cases, for tests that need shapes of their own ----

struct WindowOptions {
  int batch, height, width, channels;
  int kernel = 3, stride = 1;
  bool same = false;     // TensorFlow's padding, in place of kernel / 2 all round
  int out_channels = 0;  // 0 for as many as go in
};

Window window_of(const WindowOptions& options);
std::string describe(const Window& window);
inline std::string describe(Activation activation) {
  return std::array{"SiLU", "ReLU", "ReLU6", "no activation"}.at(static_cast<size_t>(activation));
}
std::string describe(const PointwiseShape& shape);

struct PassOptions {
  bool use_batch = true;  // or frozen statistics
  bool trains = true;     // or parameters without gradients
  bool skip = false;
  bool overwrites_grad = false;  // the expand pass may overwrite dz(E)
  Activation activation = Activation::silu;
  bool excites = true;
};

// What the depthwise pass reads: E from an expand pass or from the stem, or a block's input as it is. `bare` is the
// last with no norm after the convolution either, which the CPU's kernels do not take.
enum class DepthwiseInput { expanded, stem, plain, bare };

// Each gives a forward and a backward case.
KernelCases stem_cases(const Window& window, PassOptions options = {});
KernelCases expand_cases(const PointwiseShape& shape, PassOptions options = {});
KernelCases depthwise_cases(const Window& window, DepthwiseInput input = {}, PassOptions options = {});
KernelCases project_cases(const PointwiseShape& shape, int squeezed, PassOptions options = {});
KernelCases output_cases(Extent extent, PassOptions options = {});
KernelCases head_pool_cases(Extent extent, PassOptions options = {});

KernelCase folded_stem_case(const Window& window, Activation activation = Activation::silu);
KernelCase folded_block_case(const BlockShape& shape);
KernelCase folded_head_case(const PointwiseShape& shape, Activation activation = Activation::silu);

inline KernelCases& operator+=(KernelCases& cases, const KernelCases& more) {
  cases.insert(cases.end(), more.begin(), more.end());
  return cases;
}

}  // namespace effnet::testing
