// The rungs of the ladder, and how they are checked: alike on a real card and on a simulated one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "effnet/apps/lessons/ladder/kernels.h"
#include "effnet/layers/ops/window.h"

namespace effnet::ladder {

// A convolution of random values, with the CPU's answer.
class Problem {
 public:
  Problem(const Shape& input, const Sliding& sliding, Device card);

  const Window window;
  const Tensor x, weight;          // on the card. The weights are fp32, but bf16 would hold them exactly.
  const Tensor norm_in, norm_out;  // the shipped kernel's batch norms: see norm_of()

  // Filled with NaN, so that a value which is never written is wrong.
  Tensor new_output() const;
  // Empty if y is right, but for its rounding to bf16. Otherwise it names the first wrong value.
  std::string fault_in(const Tensor& y, bool activated) const;

 private:
  Sliding sliding_;
};

struct Rung {
  const char* name;
  // x has the problem's values, maybe at another address.
  std::function<void(const Problem& problem, const Tensor& x, Tensor& y)> run;
  bool activates = false;  // it convolves SiLU(scale x + shift)
};

Rung rung_of(const char* name, void (*depthwise)(Gpu&, const Depthwise&));
// From the naive kernel to the reader's.
std::vector<Rung> rungs(Device card);

// Runs each rung on small, awkward shapes, and prints a line for it. Returns whether all were right.
bool check_rungs(const std::vector<Rung>& rungs, Device card);

}  // namespace effnet::ladder
