// The three classifiers that are small neural networks, on the same engine as the large ones. All minimise the
// cross-entropy of a softmax, plus a penalty on the squared weights.
//
//   logistic regression   one dense layer, solved to its optimum by L-BFGS
//   SGD                   the same layer, by a few passes of stochastic gradient descent
//   MLP                   a hidden layer of 100 ReLUs before it, by Adam
#include <algorithm>
#include <numeric>

#include "effnet/layers/modules/linear.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/models/classical/lbfgs.h"
#include "effnet/models/classical/methods.h"
#include "effnet/optim/optimizer.h"

namespace effnet::classical {
namespace {

Linear dense_layer(int64_t in, int64_t out) {
  return Linear({.in = static_cast<int>(in), .out = static_cast<int>(out), .start_at_zero = true});
}

class Perceptron : public Module {
 public:
  static constexpr int kHidden = 100;

  Perceptron(int64_t features, int64_t classes)
      : hidden_(add("hidden", dense_layer(features, kHidden))), output_(add("output", dense_layer(kHidden, classes))) {}

  Tensor forward(const Tensor& x) override { return output_(relu(hidden_(x))); }

  // Glorot's uniform weights.
  void initialize(Random& random) {
    for (const Child<Linear>& layer : {hidden_, output_}) {
      const auto bound = static_cast<float>(std::sqrt(6.0 / (layer->weight().size(0) + layer->weight().size(1))));
      for (Tensor tensor : layer->parameters())
        tensor.copy_from(Tensor::uniform(tensor.shape(), random, -bound, bound));
    }
  }

 private:
  Child<Linear> hidden_, output_;
};

// One pass over the examples in random order. Returns the mean loss.
double train_epoch(Module& network, Optimizer& optimizer, const Examples& examples, int batch_size, Random& random) {
  std::vector<int> order(examples.count());
  std::iota(order.begin(), order.end(), 0);
  random.shuffle(order);
  const int64_t count = examples.count(), batches = kernels::ceil_div<int64_t>(count, batch_size);
  double total = 0;
  for (int64_t batch = 0; batch < batches; ++batch) {
    const std::span<const int> rows(order.data() + batch * count / batches,
                                    order.data() + (batch + 1) * count / batches);
    std::vector<int32_t> labels;
    for (const int row : rows) labels.push_back(examples.labels[row]);
    const Tensor loss = cross_entropy(network(take_rows(examples.features, rows)), Tensor::labels(labels));
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    total += loss.item() * static_cast<double>(rows.size());
  }
  return total / count;
}

Stage open_network(const std::shared_ptr<Module>& network, const Stored& stored) {
  for (Parameter& parameter : network->tensors()) {
    parameter.tensor.copy_from(stored.floats(parameter.name, parameter.tensor.shape()));
  }
  return [network](const Tensor& x) { return softmax((*network)(x)); };
}

}  // namespace

// The mean loss plus |weight|^2 / (2 cost examples), as in scikit-learn. For two classes that has a single row w of
// weights; the softmax has -w/2 and w/2, whose squares sum to half as much, so its penalty is doubled.
NamedTensors fit_logistic_regression(const Examples& examples, const Settings& settings) {
  const double penalty = (examples.classes == 2 ? 2 : 1) / (settings.cost * examples.count());
  const int64_t classes = examples.classes, width = examples.width(), weights = classes * width;
  const Tensor labels = Tensor::labels(examples.labels), by_feature = permute(examples.features, {1, 0});
  Tensor weight = Tensor::empty({classes, width}), bias = Tensor::empty({classes});
  const auto set_parameters = [&](const std::vector<double>& point) {
    std::copy_n(point.begin(), weights, weight.mutable_data());
    std::copy_n(point.begin() + weights, classes, bias.mutable_data());
  };

  const auto objective = [&](const std::vector<double>& point, std::vector<double>& gradient) {
    set_parameters(point);
    Tensor logits = matmul(examples.features, weight, {.b = true}) + bias;
    const Tensor loss = cross_entropy(logits.set_requires_grad(), labels);
    loss.backward();
    // The features never change, so one transposed copy spares every step a pass over them.
    const Tensor weight_grad = matmul(permute(logits.grad(), {1, 0}), by_feature, {.b = true});
    std::copy_n(weight_grad.data(), weights, gradient.begin());
    std::copy_n(sum(logits.grad(), {{0}}).data(), classes, gradient.begin() + weights);
    double value = loss.item();
    for (int64_t i = 0; i < weights; ++i) {
      value += penalty / 2 * point[i] * point[i];
      gradient[i] += penalty * point[i];
    }
    return value;
  };
  set_parameters(minimize(objective, weights + classes, 1e-4));
  return {{"weight", weight}, {"bias", bias}};
}

NamedTensors fit_sgd(const Examples& examples, const Settings& settings) {
  constexpr int kBatchSize = 128, kLeastSteps = 200, kLeastEpochs = 5;
  const int epochs = std::max(kLeastEpochs, kLeastSteps / kernels::ceil_div(examples.count(), kBatchSize));
  // A step moves a logit by the rate times |x|^2, and |x|^2 averages the number of features.
  const double rate = 4.0 / examples.width();
  Linear network = dense_layer(examples.width(), examples.classes);
  Sgd optimizer(network.parameters(), {.momentum = 0.9, .weight_decay = 1e-4});
  Random random(settings.seed);
  for (int epoch = 0; epoch < epochs; ++epoch) {
    optimizer.set_learning_rate(static_cast<float>(rate * (epochs - epoch) / epochs));
    train_epoch(network, optimizer, examples, kBatchSize, random);
  }
  return network.state();
}

// Stops when the training loss has not fallen by kLeastGain for kPatience epochs.
NamedTensors fit_mlp(const Examples& examples, const Settings& settings) {
  constexpr int kBatchSize = 200, kMaxEpochs = 200, kPatience = 10;
  constexpr double kLeastGain = 1e-4;
  Random random(settings.seed);
  Perceptron network(examples.width(), examples.classes);
  network.initialize(random);
  Adam optimizer(network.parameters(), {.weight_decay = 1e-4 / std::min(kBatchSize, examples.count())});
  double best = INFINITY;
  for (int epoch = 0, stalled = 0; epoch < kMaxEpochs && stalled <= kPatience; ++epoch) {
    const double loss = train_epoch(network, optimizer, examples, kBatchSize, random);
    stalled = loss > best - kLeastGain ? stalled + 1 : 0;
    best = std::min(best, loss);
  }
  return network.state();
}

Stage open_linear(const Stored& stored) {
  stored.floats("weight", {stored.classes, stored.features});  // before that much memory is taken
  return open_network(std::make_shared<Linear>(dense_layer(stored.features, stored.classes)), stored);
}

Stage open_mlp(const Stored& stored) {
  return open_network(std::make_shared<Perceptron>(stored.features, stored.classes), stored);
}

}  // namespace effnet::classical
