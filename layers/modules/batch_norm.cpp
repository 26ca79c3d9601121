#include "effnet/layers/modules/batch_norm.h"

#include <fmt/core.h>

#include <bit>

#include "effnet/kernels/platform/error.h"
#include "effnet/layers/ops/strides.h"
#include "effnet/tensor/trace.h"

namespace effnet {

NormUse::NormUse(float scale, const Tensor& shift)
    : settings_{.channels = checked_int(shift.size()), .epsilon = 0},
      gamma_(Tensor::full(shift.shape(), scale, shift.device())),
      beta_(shift),
      mean_(Tensor::full(shift.shape(), 0, shift.device())),
      variance_(Tensor::full(shift.shape(), 1, shift.device())),
      constants_(Tensor::empty({kernels::Norm::kRows, shift.size()}, shift.device())) {}

kernels::Norm NormUse::settled() {
  if (!constants_) return {};
  kernels::Norm norm = settings_;
  norm.gamma = gamma_.data();
  norm.beta = beta_.data();
  // Only forward() lets a kernel write these.
  norm.running_mean = const_cast<float*>(mean_.data());
  norm.running_variance = const_cast<float*>(variance_.data());
  norm.constants = constants_.mutable_data();
  if (momentum_) norm.changing_momentum = momentum_.data();
  return norm;
}

kernels::Norm NormUse::forward() {
  kernels::Norm norm = settled();
  if (norm.use_batch) {
    norm.running_mean = mean_.mutable_data();
    norm.running_variance = variance_.mutable_data();
  }
  return norm;
}

kernels::Norm NormUse::backward() {
  kernels::Norm norm = settled();
  if (gamma_.requires_grad()) norm.gamma_grad = gamma_.grad_buffer().mutable_data();
  if (beta_.requires_grad()) norm.beta_grad = beta_.grad_buffer().mutable_data();
  return norm;
}

kernels::FoldedWeight WeightAndBias::view() const {
  if (!weight) return {};
  return {{weight.data(), static_cast<size_t>(weight.size())}, {bias.data(), static_cast<size_t>(bias.size())}};
}

BatchNorm::BatchNorm(const Options& options)
    : options_(options),
      gamma_(add_parameter("weight", Tensor::full({options.channels}, 1))),
      beta_(add_parameter("bias", Tensor::zeros({options.channels}))),
      mean_(add_buffer("running_mean", Tensor::zeros({options.channels}))),
      variance_(add_buffer("running_var", Tensor::full({options.channels}, 1))) {}

NormUse BatchNorm::begin_use() const {
  NormUse use;
  use.settings_ = {options_.channels, uses_batch(), options_.momentum, options_.epsilon};
  use.gamma_ = gamma_;
  use.beta_ = beta_;
  use.mean_ = mean_;
  use.variance_ = variance_;
  if (momentum_) require_same_device("batch_norm", momentum_, gamma_);
  use.momentum_ = momentum_;
  use.constants_ = Tensor::empty({kernels::Norm::kRows, options_.channels}, gamma_.device());
  return use;
}

Tensor BatchNorm::forward(const Tensor& input) {
  const Tensor x = as_f32(input);
  require_same_device("batch_norm", x, gamma_);
  if (x.rank() < 2 || x.size(-1) != options_.channels) {
    throw Error(
        fmt::format("batch_norm: the input is {}, not [batch, ..., {}]", to_string(x.shape()), options_.channels));
  }
  if (uses_batch() && x.size() == options_.channels) {
    throw Error("batch_norm: one value a channel has no variance. Train on batches of two or more, or call eval()");
  }
  NormUse use = begin_use();
  Tensor y = Tensor::empty(x.shape(), x.device());
  x.device().kernels().batch_norm(extent_of(x), use.forward(), x.data(), y.mutable_data());

  const OpSettings settings{.epsilon = options_.epsilon, .mean = mean_, .variance = variance_};
  return record("batch_norm", settings, y, {x, gamma_, beta_}, [x, use](const Tensor& grad) mutable {
    Tensor x_grad = x.requires_grad() ? Tensor::empty(x.shape(), x.device()) : Tensor();
    x.device().kernels().batch_norm_backward(extent_of(x), use.backward(), x.data(), grad.data(),
                                             x_grad ? x_grad.mutable_data() : nullptr);
    return Gradients{x_grad};
  });
}

WeightAndBias BatchNorm::fold_into(const Tensor& weight, int output_axis) const {
  const int channels = options_.channels;
  const Device device = gamma_.device();
  NormUse use = begin_use();
  kernels::Norm norm = use.settled();
  norm.use_batch = false;
  // Normalising any one pixel settles the scale and the shift.
  Tensor pixel = Tensor::empty({channels}, device);
  device.kernels().batch_norm({1, 1, channels}, norm, norm.beta, pixel.mutable_data());

  WeightAndBias folded{Tensor::empty(weight.shape(), device),
                       use.constants_.alias({channels}, norm.shift() - norm.constants)};
  Strides along_channels(weight.rank());
  along_channels[weight.axis_index(output_axis)] = 1;
  const kernels::Walk walk = make_walk(weight.shape(), dense_strides(weight.shape()), along_channels);
  device.kernels().binary(kernels::Binary::multiply, walk, weight.view(), {norm.scale()}, folded.weight.mutable_view());
  return folded;
}

uint64_t BatchNorm::own_mode() const {
  const uint64_t momentum =
      momentum_ ? reinterpret_cast<uintptr_t>(momentum_.data()) : std::bit_cast<uint32_t>(options_.momentum);
  return momentum * 2 + (statistics_frozen_ ? 1 : 0);
}

}  // namespace effnet
