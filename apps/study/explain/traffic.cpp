#include "effnet/apps/study/explain/traffic.h"

namespace effnet::explain {
namespace {

// How often a plain op goes over a tensor of its input's size.
struct Sweeps {
  int infer, train;
  int operator()(Job job) const { return job == Job::train ? train : infer; }
};

constexpr Sweeps kNormSweeps{2, 3 + 5};    // training reads twice each way: once for the sums, once to apply them
constexpr Sweeps kSiluSweeps{2, 2 + 3};    // backward reads the input and the gradient, and writes a gradient
constexpr Sweeps kExciteSweeps{3, 3 + 5};  // the mean, and the product with the gate
constexpr Sweeps kSkipSweeps{3, 3 + 3};    // backward adds the two gradients of the block's input
constexpr Sweeps kPoolSweeps{1, 1 + 1};

int64_t activated_traffic(Job job, int64_t in, int64_t out) {
  return convolution_traffic(job, in, out) + (kNormSweeps(job) + kSiluSweeps(job)) * out;
}

}  // namespace

// Backward reads the input and the output's gradient, and writes the input's.
int64_t convolution_traffic(Job job, int64_t in, int64_t out) {
  return job == Job::train ? 3 * in + 2 * out : in + out;
}

// The image gets no gradient. Fused, the stem writes E, and backward reads E and dz(E).
Traffic stem_traffic(Job job, int64_t in, int64_t out) {
  if (job == Job::infer) return {activated_traffic(job, in, out), in + out};
  return {activated_traffic(job, in, out) - in, 2 * in + 3 * out};
}

// Folded, the head's wide output is pooled before it reaches memory. Fused, it moves as often as a block's E.
Traffic head_traffic(Job job, int64_t in, int64_t out) {
  return {activated_traffic(job, in, out) + kPoolSweeps(job) * out, job == Job::train ? 3 * in + 8 * out : in};
}

// docs/lessons/backward.md lists the fused passes, and what each reads and writes.
Traffic block_traffic(Job job, const kernels::BlockShape& block) {
  const int64_t x = block.input().size(), e = block.depthwise.input().size();
  const int64_t d = block.depthwise.output().size(), o = block.output().size(), skip = block.has_skip ? o : 0;

  const int64_t unfused = (block.expands ? activated_traffic(job, x, e) : 0) + activated_traffic(job, e, d) +
                          (block.squeezed > 0 ? kExciteSweeps(job) * d : 0) + convolution_traffic(job, d, o) +
                          kNormSweeps(job) * o + kSkipSweeps(job) * skip;
  if (job == Job::infer) return {unfused, x + 2 * d + o + skip};
  return {unfused, 3 * x + (block.expands ? 8 * e : 0) + (block.squeezed > 0 ? 8 : 7) * d + 10 * o + 2 * skip};
}

// Its units are those of layers/conv_norm.h. Folded, a unit is just its convolution. Fused, the norm's passes also
// apply the activation. Either way the last unit reads the skip, and backward adds the input's two gradients.
Traffic block_traffic(Job job, const FusedMBConvShape& block) {
  const int64_t x = block.convolution.input().size(), e = block.convolution.output().size();
  const int64_t o = block.projects ? block.output().size() : 0, skip = block.has_skip ? x : 0;
  const int64_t convolutions = convolution_traffic(job, x, e) + (block.projects ? convolution_traffic(job, e, o) : 0);
  const int64_t norms = kNormSweeps(job) * (e + o);
  return {convolutions + norms + kSiluSweeps(job) * e + kSkipSweeps(job) * skip,
          job == Job::infer ? convolutions + skip : convolutions + norms + (1 + 3) * skip};
}

}  // namespace effnet::explain
