#include "effnet/optim/gradient_sum.h"

#include <utility>

#include "effnet/kernels/platform/error.h"
#include "effnet/tensor/backward.h"

namespace effnet {
namespace {

// The cores that would overlap a sum with the backward pass are busy with that pass, so each sum is finished at once.
class HostExchange final : public kernels::Exchange {
 public:
  explicit HostExchange(const Ranks& ranks) : ranks_(ranks) {}

  void begin_sum(float* values, int64_t count) override { ranks_.sum({values, static_cast<size_t>(count)}); }
  void join() override {}

 private:
  Ranks ranks_;
};

}  // namespace

std::unique_ptr<kernels::Exchange> open_exchange(Device device, const Ranks& ranks) {
  const bool some_have_none = ranks.any(device.is_host()), some_have_one = ranks.any(!device.is_host());
  if (some_have_none && some_have_one) {
    throw Error("some ranks have a usable GPU and others have none. Pass --device cuda to hear why, or --device cpu");
  }
  if (device.is_host()) return std::make_unique<HostExchange>(ranks);
  const auto broadcast = [&](const std::string& bytes) { return ranks.broadcast(bytes); };
  return kernels::open_nccl_exchange(device.backend(), {ranks.rank(), ranks.size(), broadcast});
}

GradientSum::GradientSum(const Optimizer& optimizer, const std::vector<Tensor>& parameters,
                         std::unique_ptr<kernels::Exchange> exchange, int64_t small_bucket)
    : gradients_(optimizer.gradients()), exchange_(std::move(exchange)) {
  // The buffer holds the matrices and filters in the order of the layers, and behind them all biases and norms.
  std::map<int64_t, const float*, std::greater<>> filters, vectors;  // by their starts, the last first
  for (const Tensor& parameter : parameters) {
    if (!parameter.requires_grad()) continue;
    const float* address = parameter.grad().data();
    (parameter.rank() > 1 ? filters : vectors)[address - gradients_.data()] = address;
  }
  const auto add_to_last_bucket = [&](int64_t start, const float* address) {
    buckets_.back().first = start;
    ++buckets_.back().parameters;
    bucket_of_[address] = buckets_.size() - 1;
  };

  // Each bucket takes two thirds of what is left. So there are few, and the last, which nothing overlaps, is small.
  int64_t end = vectors.empty() ? gradients_.size() : vectors.rbegin()->first;
  for (const auto& [start, address] : filters) {
    if (buckets_.empty() || (buckets_.back().end > small_bucket && 3 * end <= buckets_.back().end)) {
      buckets_.push_back({end, end});
    }
    add_to_last_bucket(start, address);
    end = start;
  }
  if (!vectors.empty()) buckets_.push_back({gradients_.size(), gradients_.size()});
  for (const auto& [start, address] : vectors) add_to_last_bucket(start, address);
}

void GradientSum::send_next() {
  finish_gradients(gradients_.device());
  const Bucket& bucket = buckets_[sent_++];
  exchange_->begin_sum(gradients_.mutable_data() + bucket.first, bucket.end - bucket.first);
}

void GradientSum::backward(const Tensor& loss, const Tensor& grad) {
  effnet::backward(loss, grad, [&](const Tensor& parameter) {
    const auto found = parameter.grad() ? bucket_of_.find(parameter.grad().data()) : bucket_of_.end();
    if (found != bucket_of_.end()) ++buckets_[found->second].complete;
    while (sent_ < buckets_.size() && buckets_[sent_].complete == buckets_[sent_].parameters) send_next();
  });
}

void GradientSum::finish() {
  while (sent_ < buckets_.size()) send_next();
  exchange_->join();
  for (Bucket& bucket : buckets_) bucket.complete = 0;
  sent_ = 0;
}

}  // namespace effnet
