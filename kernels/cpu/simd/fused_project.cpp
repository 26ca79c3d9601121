// The projection in training.
//
//   forward    A = SiLU(z(D)) gate, a strip at a time; O = A weight^T, with its statistics        reads D
//   backward   dA = dO weight lands in a tile. One sweep turns it into G and the five sums of     reads D, writes G
//              formulas/excite.h, and leaves A in its place for dweight = dO^T A
#include "effnet/kernels/cpu/simd/activation.h"
#include "effnet/kernels/cpu/simd/excite.h"
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// Rows are taken so many at a time, so that a column of three tensors stays in the first-level cache.
constexpr int64_t kRowsInCache = 32;

// The tile holds dA before and A after, and starts at the first of these rows and columns.
void through_activation(const ProjectBackward& pass, const SampleStrip& strip, Range columns, Output tile,
                        const SampleSums& sums) {
  const int64_t wide = pass.shape.wide, slot = SampleSums::slot(strip.chunk, strip.sample);
  const Norm norm = pass.d_norm;
  const float* gates = Input{pass.excite.gate, wide}.from(strip.sample).data;
  const Input all_d = rows_of(pass.d, wide);
  const Output all_g = rows_of(pass.g, wide);
  for_each_vector(pass.activation, columns, [=](int64_t c, auto lanes, auto activate) {
    const Normalise z(norm, c, lanes);
    const Vector mean = lanes.load(norm.mean() + c);
    const Vector gate = gates != nullptr ? lanes.load(gates + c) : splat(1);
    const Stream d(all_d, strip.rows, c, lanes, columns.size() == wide);
    const Stream g(all_g, strip.rows, c, lanes, columns.size() == wide);
    const Column a{tile.from(0, c - columns.begin)};
    Vector gate_grad = zero();
    ProductSums direct, through_gate;
    for (int64_t row = 0; row < strip.rows.size(); ++row) {
      const Vector value = d[row];
      const Activated activated = activate.with_slope(z(value));
      const Vector a_grad = a[row], centred = value - mean, z_grad = a_grad * activated.slope;
      gate_grad = MulAdd(a_grad, activated.value, gate_grad);
      direct.add(z_grad, centred);
      through_gate.add(activated.slope, centred);
      g.set(row, z_grad);
      a.set(row, activated.value * gate);
    }
    sums.add(slot, kGateGrad, c, gate_grad);
    sums.add(slot, kG, c, direct.sum);
    sums.add(slot, kGCentred, c, direct.products);
    sums.add(slot, kSlope, c, through_gate.sum);
    sums.add(slot, kSlopeCentred, c, through_gate.products);
  });
}

}  // namespace

void Fused::project_forward(const ProjectForward& pass) {
  const int64_t narrow = pass.shape.narrow, wide = pass.shape.wide;
  const Input all_d = rows_of(pass.d, wide);
  constexpr uintptr_t kBytesAhead = 4096;
  const auto form_a = [&](Range strip, Output tile) {
    for_each_sample(strip, pass.shape.pixels, [&](int64_t sample, Range rows) {
      const float* gates = Input{pass.excite.gate, wide}.from(sample).data;
      with_activation(pass.activation, [&](auto activate) {
        for_each_place<kChannelMultiple>(rows, {0, wide}, [=, norm = pass.d_norm](int64_t row, int64_t c, auto lanes) {
          const float* d = all_d[row] + c;
          prefetch(reinterpret_cast<uintptr_t>(d) + kBytesAhead);
          const Vector a = activate(Normalise(norm, c, lanes)(lanes.load(d)));
          store(gates != nullptr ? a * lanes.load(gates + c) : a, tile[row - strip.begin] + c);
        });
      });
    });
  };
  Scratch scratch(workspace_);
  multiply_and_settle({.chunks = row_chunks(pass.shape.rows()),
                       .prologue = form_a,
                       .b = pack_weight(pass.weight.value, wide, narrow, scratch, workspace_),
                       .c = rows_of(pass.o, narrow)},
                      pass.o_norm, workspace_);
}

void Fused::project_backward(const ProjectBackward& pass) {
  const PointwiseShape& shape = pass.shape;
  const Input o_grad = rows_of(pass.o_grad, shape.narrow);
  const GradientPlan plan(shape.rows(), shape.narrow, shape.wide);
  Scratch scratch(workspace_);
  const Packed weight = pack({pass.weight.value, shape.wide, 1}, shape.narrow, shape.wide, scratch, workspace_);
  const SampleSums sums({shape.samples, shape.pixels, shape.wide}, plan.chunks, kExciteSums, scratch);

  const auto form_a = [&](const WeightGradient::Strip& strip, Lookahead& ahead) {
    multiply({.rows = strip.rows.size(),
              .columns = strip.columns,
              .a = Strided::of(o_grad.from(strip.rows.begin)),
              .b = weight,
              .c = strip.tile},
             ahead);
    for_each_sample(strip.rows, shape.pixels, [&](int64_t sample, Range its_rows) {
      for (const Range rows : Split::into(its_rows, ceil_div(its_rows.size(), kRowsInCache))) {
        const Output tile = strip.tile.from(rows.begin - strip.rows.begin);
        through_activation(pass, {strip.chunk, sample, rows}, strip.columns, tile, sums);
      }
    });
  };
  multiply({.plan = plan, .narrow = o_grad, .wide_prologue = form_a, .grad = pass.weight.grad}, workspace_);
  if (pass.excite.squeezed > 0) return excite_backward(pass, sums, workspace_);
  settle_gradient(pass.d_norm, shape.rows(), {sums.of_kind(kG), sums.of_kind(kGCentred), sums.slots()}, workspace_);
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
