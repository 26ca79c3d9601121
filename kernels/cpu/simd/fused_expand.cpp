// The convolutions that write E in training: the expansion, and the stem, which is an expansion of the image's patches.
//
//   forward    E = X weight^T, and E's statistics from each piece of it that is still in cache       writes E
//   backward   dE is formed a strip at a time; dweight = dE^T X and dX = dE weight                   reads dz(E) and E
#include "effnet/kernels/cpu/simd/kernels.h"
#include "effnet/kernels/cpu/simd/norm.h"
#include "effnet/kernels/cpu/simd/patches.h"

HWY_BEFORE_NAMESPACE();
namespace effnet::kernels::cpu::HWY_NAMESPACE {
namespace {

// The tile starts at the first of these rows and columns.
void form_e_grad(const Norm& norm, Input all_z_grad, Input all_e, Range rows, Range columns, Output tile) {
  for_each_place<kChannelMultiple>(rows, columns, [=](int64_t row, int64_t c, auto lanes) {
    const Vector e_grad = RawGradient(norm, c, lanes)(lanes.load(all_z_grad[row] + c), lanes.load(all_e[row] + c));
    store(e_grad, tile[row - rows.begin] + c - columns.begin);
  });
}

}  // namespace

void Fused::stem_forward(const StemForward& pass) {
  const Window& w = pass.window;
  const auto gather = [&](Range rows, Output tile) { gather_patches(w, pass.image, rows, {0, patch_size(w)}, tile); };
  Scratch scratch(workspace_);
  multiply_and_settle({.chunks = row_chunks(w.output().rows()),
                       .prologue = gather,
                       .b = pack_weight(pass.weight.value, patch_size(w), w.out_channels, scratch, workspace_),
                       .c = rows_of(pass.e, w.out_channels)},
                      pass.e_norm, workspace_);
}

void Fused::stem_backward(const StemBackward& pass) {
  if (pass.weight.grad == nullptr) return;
  const Window& w = pass.window;
  const Input z_grad = rows_of(pass.normed_e_grad, w.out_channels), e = rows_of(pass.e, w.out_channels);
  const auto gather = [&](Range rows, Output tile) { gather_patches(w, pass.image, rows, {0, patch_size(w)}, tile); };
  const auto form = [&](const WeightGradient::Strip& strip, Lookahead& /*ahead*/) {
    form_e_grad(pass.e_norm, z_grad, e, strip.rows, strip.columns, strip.tile);
  };
  multiply({.plan = GradientPlan(w.output().rows(), patch_size(w), w.out_channels),
            .narrow_prologue = gather,
            .wide_prologue = form,
            .streams = {z_grad, e},
            .grad = pass.weight.grad,
            .transposed = true},
           workspace_);
}

void Fused::expand_forward(const ExpandForward& pass) {
  const PointwiseShape& shape = pass.shape;
  Scratch scratch(workspace_);
  multiply_and_settle({.chunks = row_chunks(shape.rows(), shape.wide),
                       .a = Strided::of(rows_of(pass.x, shape.narrow)),
                       .b = pack_weight(pass.weight.value, shape.narrow, shape.wide, scratch, workspace_),
                       .c = rows_of(pass.e, shape.wide)},
                      pass.e_norm, workspace_);
}

void Fused::expand_backward(const ExpandBackward& pass) {
  const int64_t narrow = pass.shape.narrow, wide = pass.shape.wide, all_rows = pass.shape.rows();
  const Input z_grad = rows_of(pass.normed_e_grad, wide), e = rows_of(pass.e, wide),
              skipped = rows_of(pass.skipped, narrow);
  const Output x_grad = rows_of(pass.x_grad, narrow);
  Scratch scratch(workspace_);
  const Packed weight = x_grad ? pack({pass.weight.value, narrow, 1}, wide, narrow, scratch, workspace_) : Packed{};

  // dX needs whole rows of dE. Early in the network there are rows enough for every task to take whole ones, and one
  // pass gives both gradients. Later, tensors are small and weights large, and it is cheaper to form dE twice.
  constexpr int64_t kRowsPerColumn = 48;
  const bool one_pass = x_grad && pass.weight.grad != nullptr && all_rows >= kRowsPerColumn * narrow;

  if (pass.weight.grad != nullptr) {
    const auto form = [&](const WeightGradient::Strip& strip, Lookahead& ahead) {
      if (one_pass) {
        ahead.add({x_grad, skipped}, {strip.rows.end, strip.rows.end + strip.rows.size()}, {0, narrow});
      }
      form_e_grad(pass.e_norm, z_grad, e, strip.rows, strip.columns, strip.tile);
      if (!one_pass) return;
      multiply({.rows = strip.rows.size(),
                .columns = {0, narrow},
                .a = Strided::of(strip.tile),
                .b = weight,
                .c = x_grad.from(strip.rows.begin),
                .addend = skipped.from(strip.rows.begin)},
               ahead);
    };
    multiply({.plan = GradientPlan(all_rows, narrow, wide, /*whole_rows=*/one_pass),
              .narrow = rows_of(pass.x, narrow),
              .wide_prologue = form,
              .streams = {z_grad, e},
              .grad = pass.weight.grad,
              .transposed = true},
             workspace_);
  }
  if (x_grad && !one_pass) {
    const auto form = [&](Range rows, Output tile) { form_e_grad(pass.e_norm, z_grad, e, rows, {0, wide}, tile); };
    multiply({.chunks = row_chunks(all_rows),
              .prologue = form,
              .b = weight,
              .c = x_grad,
              .addend = skipped,
              .streams = {z_grad, e}},
             workspace_);
  }
}

}  // namespace effnet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
