#include "effnet/tests/kernels/cuda/card.h"

#include "effnet/kernels/cuda/backend.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

class Pooled : public Module {
 public:
  explicit Pooled(const EfficientNet::Options& options) : backbone_(add("", EfficientNet(options))) {}
  Tensor forward(const Tensor& images) override { return backbone_->pooled(images); }
  int channels() const { return backbone_->channels(); }

 private:
  Child<EfficientNet> backbone_;
};

}  // namespace

std::optional<Device> test_card(Needs needs) {
  std::string why_not;
  const Device device = Device::best(&why_not);
  if (why_not.empty() && needs == Needs::sixteen_bits && device.backend().folded() == nullptr)
    why_not = "this build has no 16-bit kernels for the card";
  device.set_mode({.checks = false});
  if (why_not.empty()) return device;
  skip(why_not);
  return std::nullopt;
}

void check_variants(Backend& backend, const KernelCases& cases, int count) {
  for (int variant = 0; variant < count; ++variant) {
    CAPTURE(variant);
    cuda::force_variant(backend, variant);
    check_cases(backend, cases);
  }
  cuda::force_variant(backend, -1);
}

// Which strips suit a block depends on its output's width, and for the unrolled ones on its input's channels.
std::vector<std::pair<KernelCase, int>> folded_variant_cases() {
  std::vector<std::pair<KernelCase, int>> cases;
  const auto add = [&](int in, const WindowOptions& window, int out, int variants) {
    BlockShape shape{in, window_of(window), 18, out, in != window.channels, in == out && window.stride == 1};
    cases.emplace_back(folded_block_case(shape), variants);
    if (in > 8 && in != 80 && shape.expands) return;  // a clamp has too few variants to need these shapes
    shape.activation = Activation::relu6;
    shape.squeezed = 0;
    cases.emplace_back(folded_block_case(shape), variants);
  };
  for (const int kernel : {3, 5}) {
    for (const int stride : {1, 2}) {
      add(8, {3, 7, 7 * stride, 72, kernel, stride}, 16 * (kernel + stride), stride == 1 ? 9 : 7);
      add(80, {1, 5, 14 * stride, 40, kernel, stride}, 80, 8);
      for (const int in : {16, 24, 48, 56}) add(in, {1, 3, 28 * stride, 32, kernel, stride}, in, 6);
      add(24, {2, 6, 17, 24, kernel, stride, true}, 24, 2);
      if (stride == 1) add(16, {3, 4, 19, 24, kernel}, 16, 3);
    }
  }
  add(8, {2, 3, 5, 88}, 96, 10);
  add(8, {2, 3, 5, 88}, 104, 10);
  return cases;
}

Trainer::Trainer(Device device, const Options& options) {
  Device::cpu().seed(1);
  std::optional<SkipInitialization> unset;
  if (options.for_planning) unset.emplace();
  const int channels = model_.append(Pooled(options.network))->channels();
  model_.append(Dropout(0.1F));
  model_.append(Linear({.in = channels, .out = 2}));
  model_.to(device);
  optimizer_.emplace(model_.parameters(), AdamOptions{.learning_rate = 2e-3, .weight_decay = 0.01});

  Random random(2);
  const Shape shape{options.batch, options.size, options.size, 3};
  images_ = options.for_planning ? Tensor::empty(shape, device) : Tensor::normal(shape, random, 1, device);
  std::vector<int32_t> labels(options.batch);
  for (int i = 0; i < options.batch; ++i) labels[i] = i % 2;
  labels_ = Tensor::labels(labels, device);
  loss_ = Tensor::zeros({1}, device);
  device.seed(3);
}

void Trainer::round_weights(DType type) {
  Tensor weights = optimizer_->weights();
  weights.copy_from(cast(cast(weights, type), DType::f32));
}

void Trainer::step() {
  optimizer_->zero_grad();
  const auto loss = [&] {
    Tensor value = cross_entropy(logits(), labels_);
    loss_.copy_from(value);
    return value;
  };
  optimizer_->scaled(loss).backward();
  optimizer_->step();
}

void check_training(Device device) {
  const auto gradients_on_cpu = [](DType weight_type) {
    Trainer trainer(Device::cpu(), {});
    trainer.round_weights(weight_type);
    trainer.step();
    return trainer.optimizer().gradients();
  };
  const Tensor expected = gradients_on_cpu(DType::f32);
  const bool is_fused = device.fuses() && device.backend().fused() != nullptr;
  const double allowed =
      is_fused ? kRoundings * relative_error(gradients_on_cpu(device.backend().fused()->activation_type()), expected)
               : 1e-4;

  Trainer trainer(device, {});
  trainer.step();
  const float first_loss = trainer.loss();
  const Tensor gradients = trainer.optimizer().gradients() * trainer.optimizer().status().gradient_scale;
  CHECK(relative_error(gradients, expected) < allowed);
  for (int step = 0; step < 3; ++step) trainer.step();
  CHECK(trainer.loss() < first_loss / 2);
  CHECK(trainer.optimizer().status().refused_steps == 0);
}

}  // namespace effnet::testing
