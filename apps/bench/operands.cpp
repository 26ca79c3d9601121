#include "effnet/apps/bench/operands.h"

#include <algorithm>
#include <cmath>

#include "effnet/layers/ops/ops.h"
#include "effnet/tensor/backward.h"

namespace effnet::bench {

Range weight_range(int64_t inputs) {
  const float limit = std::sqrt(3.F / static_cast<float>(inputs));
  return {-limit, limit};
}

// Doubles what has been filled until the tensor is full.
Tensor Operands::repeated(const Tensor& run, const Shape& shape, DType type) {
  Tensor all = Tensor::empty(shape, device_, stored(type));
  all.alias(run.shape()).copy_from(cast(cast(run, type), stored(type)));
  for (int64_t filled = run.size(); filled < all.size(); filled *= 2) {
    const Shape part{std::min(filled, all.size() - filled)};
    all.alias(part, filled).copy_from(all.alias(part));
  }
  bytes_ += all.bytes();
  return tensors_.emplace_back(all);
}

// Drawing a billion numbers would take longer than the benchmark, so a short run is repeated. Its length is a prime,
// which no row of a tensor divides.
Tensor Operands::tensor(const Shape& shape, DType type, Range range) {
  constexpr int64_t kRun = 16381;
  const Shape run{std::min(kRun, element_count(shape))};
  return repeated(Tensor::uniform(run, random_, range.low, range.high), shape, type);
}

Tensor Operands::hold(const void* data, size_t bytes) {
  Tensor held = Tensor::empty({static_cast<int64_t>(bytes)}, device_, DType::u8);
  held.upload(data);
  return tensors_.emplace_back(held);
}

kernels::View Operands::output(int64_t count, DType type) {
  Tensor y = repeated(Tensor::full({std::min<int64_t>(count, 4096)}, NAN), {count}, type);
  add_result([y] { return y; });
  return y.mutable_view();
}

float* Operands::updated(int64_t count, Range range) {
  Tensor y = tensor({count}, DType::f32, range);
  add_result([y] { return y; });
  return y.mutable_data();
}

kernels::Weight Operands::weight(int64_t outputs, int64_t inputs, DType type, bool with_gradient) {
  const Tensor rounded = tensor({outputs * inputs}, type, weight_range(inputs));
  return {tensors_.emplace_back(as_f32(rounded)).data(), rounded.view().data,
          with_gradient ? updated(outputs * inputs, {0, 0}) : nullptr};
}

kernels::Norm Operands::norm(int channels, NormUse use) {
  const auto draw = [&](Range range) { return Tensor::uniform({channels}, random_, range.low, range.high); };
  Tensor gamma = draw(kNearOne), beta = draw(kSmall), mean = draw({-0.1F, 0.1F}), variance = draw({0.3F, 0.4F});
  Tensor constants = Tensor::uniform({kernels::Norm::kRows, channels}, random_, kSmall.low, kSmall.high);
  const auto describe = [&] {
    return kernels::Norm{.channels = channels,
                         .gamma = gamma.data(),
                         .beta = beta.data(),
                         .running_mean = mean.mutable_data(),
                         .running_variance = variance.mutable_data(),
                         .constants = constants.mutable_data()};
  };
  kernels::Norm norm = describe();
  for (int c = 0; c < channels; ++c) kernels::settle_forward(norm, c, {});

  for (Tensor* part : {&gamma, &beta, &mean, &variance, &constants}) *part = tensors_.emplace_back(part->to(device_));
  norm = describe();
  norm.use_batch = true;
  if (use == NormUse::settles) add_result([constants] { return constants; });
  if (use == NormUse::settles_gradient) {
    norm.gamma_grad = updated(channels, {0, 0});
    norm.beta_grad = updated(channels, {0, 0});
  }
  return norm;
}

std::vector<Tensor> Operands::results() const {
  finish_gradients(device_);
  std::vector<Tensor> values;
  for (const auto& result : results_) values.push_back(as_f32(result().detach().to(Device::cpu())));
  return values;
}

std::vector<Tensor> results_of(const Setup& setup, Device device) {
  Operands operands(device);
  const Call call = setup(operands);
  device.synchronize();  // a kernel may begin to read while the one before it still runs
  call();
  return operands.results();
}

double largest_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  double largest = 0;
  for (size_t result = 0; result < expected.size(); ++result) {
    const float *a = actual.at(result).data(), *b = expected[result].data();
    double miss = 0, norm = 0;
    for (int64_t i = 0, count = expected[result].size(); i < count; ++i) {
      miss += std::pow(double{a[i]} - b[i], 2);
      norm += std::pow(double{b[i]}, 2);
    }
    if (std::isnan(miss)) return NAN;
    if (miss > 0) largest = std::max(largest, std::sqrt(miss / norm));
  }
  return largest;
}

// One rounding is off by up to 2^-8 in bf16 and 2^-11 in f16. A kernel rounds its operand and its result, and some of
// its sums cancel, so four are allowed. In fp32 it is the sums over millions of rows that count.
double tolerance_of(DType type) {
  if (type == DType::f32) return 1e-3;
  return 4 * (type == DType::bf16 ? 0x1p-8 : 0x1p-11);
}

}  // namespace effnet::bench
