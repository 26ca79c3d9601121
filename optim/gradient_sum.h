// Data-parallel training. Every rank has a copy of the model and a part of the batch. A loss is a weighted sum over
// images, so the whole batch's gradient is the sum of the ranks', if each weighs its loss by its share of the batch:
//
//   GradientSum sum(optimizer, model.parameters(), open_exchange(device, ranks));
//   optimizer.zero_grad();
//   sum.backward(loss, share);  // a rank without images leaves this out
//   sum.finish();
//   optimizer.step();           // the same update on all ranks, so the copies stay the same
//
// The backward pass completes the flat gradient buffer from its end to its start. It is sent in buckets, each as soon
// as it is complete. That suits a convolutional network: the late layers hold most of the weights, and the early ones
// take most of the time. To accumulate, use an ordinary backward pass for all batches but the last.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "effnet/kernels/exchange.h"
#include "effnet/optim/optimizer.h"
#include "effnet/optim/ranks.h"

namespace effnet {

// NCCL between GPUs and MPI between CPUs. All ranks call it, with devices of one kind.
std::unique_ptr<kernels::Exchange> open_exchange(Device device, const Ranks& ranks);

class GradientSum {
 public:
  // In floats. Below half a megabyte, starting a sum takes about as long as sending it.
  static constexpr int64_t kSmallBucket = 1 << 17;

  // `parameters` are those that the optimizer was made with.
  GradientSum(const Optimizer& optimizer, const std::vector<Tensor>& parameters,
              std::unique_ptr<kernels::Exchange> exchange, int64_t small_bucket = kSmallBucket);

  // As loss.backward(grad), and begins the sums of the buckets that it completes.
  void backward(const Tensor& loss, const Tensor& grad);
  // Afterwards the optimizer's gradients are the sums over all ranks.
  void finish();

 private:
  struct Bucket {
    int64_t first, end;  // in the flat buffer
    int parameters = 0, complete = 0;
  };

  void send_next();

  Tensor gradients_;
  std::unique_ptr<kernels::Exchange> exchange_;
  std::vector<Bucket> buckets_;               // in the order in which all ranks send them
  std::map<const float*, size_t> bucket_of_;  // by the address of a parameter's gradient
  size_t sent_ = 0;
};

}  // namespace effnet
