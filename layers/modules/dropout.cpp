#include "effnet/layers/modules/dropout.h"

#include <fmt/core.h>

#include "effnet/kernels/plain.h"
#include "effnet/kernels/platform/error.h"
#include "effnet/layers/modules/batch_part.h"

namespace effnet {
namespace {

float checked_rate(float rate) {
  if (rate >= 0 && rate < 1) return rate;
  throw UsageError(fmt::format("a dropout rate must be at least 0 and less than 1, not {}", rate));
}

}  // namespace

Tensor dropout_mask(Shape shape, float rate, Device device) {
  Tensor mask = Tensor::empty(std::move(shape), device);
  device.kernels().dropout_mask(device.draw(), checked_rate(rate), mask.mutable_data(), mask.size());
  return mask;
}

Dropout::Dropout(float rate) : rate_(checked_rate(rate)) {}

Tensor Dropout::draw_mask(const Shape& input, Device device) const {
  if (!is_active()) return {};
  const Shape shape = mask_shape(input);
  const int64_t earlier_rows = BatchPart::first_row();
  if (earlier_rows == 0) return dropout_mask(shape, rate_, device);
  const int64_t count = element_count(shape), skipped = earlier_rows * (count / shape.at(0));
  return dropout_mask({skipped + count}, rate_, device).alias(shape, skipped).clone();
}

Tensor Dropout::forward(const Tensor& x) { return is_active() ? x * draw_mask(x.shape(), x.device()) : x; }

Shape StochasticDepth::mask_shape(const Shape& input) const {
  Shape one_a_sample(input.size(), 1);
  one_a_sample.at(0) = input.at(0);
  return one_a_sample;
}

}  // namespace effnet
