// The fused and folded layers against their unfused twins.
#include "effnet/layers/conv_head.h"
#include "effnet/layers/ops/pool.h"
#include "effnet/layers/stem.h"
#include "effnet/tests/support/tensors.h"

using namespace effnet;
using namespace effnet::testing;

namespace {

// Every kind of block: after the stem, with a skip but no expansion, strided, and with both.
class Miniature : public Module {
 public:
  explicit Miniature(Padding padding) : stem_(add("", Stem({16, padding}))) {
    first_ = add("first", MBConv({.in = 16, .out = 8, .expansion = 1}));
    rest_->append(MBConv({.in = 8, .out = 8, .expansion = 1, .drop_rate = 0.3F}));
    rest_->append(MBConv({.in = 8, .out = 16, .kernel = 5, .stride = 2, .padding = padding}));
    rest_->append(MBConv({.in = 16, .out = 16, .drop_rate = 0.3F}));
    rest_->append(MBConv({.in = 16, .out = 12, .expansion = 3}));  // 12 channels, which a back end may refuse
    rest_->append(MBConv({.in = 12, .out = 24, .expansion = 3}));
    Random random(2);
    for (Parameter& each : tensors()) {
      if (each.tensor.rank() == 1) each.tensor.copy_from(Tensor::uniform(each.tensor.shape(), random, 0.5F, 1.5F));
    }
  }
  Tensor forward(const Tensor& x) override { return head_->pooled(rest_(stem_->forward_through(*first_, x))); }
  Module& early_layer() { return *first_; }

 private:
  Child<Stem> stem_;
  Child<MBConv> first_;
  Child<Sequential> rest_ = add("rest", Sequential());
  Child<ConvHead> head_ = add("head", ConvHead({24, 40}));
};

struct Outcome {
  Tensor output, gradients, statistics;
};

Outcome two_passes(Device device, bool fuse, Padding padding, const std::function<void(Miniature&)>& prepare) {
  const Fusion fusion(device, fuse);
  Device::cpu().seed(1);
  Miniature model(padding);
  model.to(device);
  prepare(model);
  device.seed(1);
  Random random(3);
  Tensor output;
  for (int pass = 0; pass < 2; ++pass) {
    output = model(Tensor::normal({4, 18, 13, 3}, random, 1, device));
    output.backward(Tensor::normal(output.shape(), random, 1, device));
  }
  std::vector<Tensor> gradients, statistics;
  for (const Parameter& each : model.tensors()) {
    CHECK(static_cast<bool>(each.tensor.grad()) == each.tensor.requires_grad());
    (each.is_buffer ? statistics : gradients)
        .push_back(reshape(each.is_buffer ? each.tensor : each.tensor.grad_buffer(), {-1}));
  }
  return {output, concatenate(gradients, 0), concatenate(statistics, 0)};
}

}  // namespace

TEST_CASE("fused layers give their twins' outputs, gradients and running statistics") {
  const std::vector<std::function<void(Miniature&)>> modes{[](Miniature& /*model*/) {},
                                                           [](Miniature& model) { model.eval(); },
                                                           [](Miniature& model) { model.early_layer().freeze(); },
                                                           [](Miniature& model) {
                                                             for (BatchNorm* norm : model.find_all<BatchNorm>())
                                                               norm->freeze_statistics();
                                                           }};
  for (const Padding padding : {Padding::symmetric, Padding::same}) {
    for (const auto& mode : modes) {
      const Outcome twin = two_passes(Device::reference(), false, padding, mode);
      for (const auto& [device, fuse] :
           {std::pair{Device::reference(), true}, {Device::cpu(), true}, {Device::cpu(), false}}) {
        const Outcome actual = two_passes(device, fuse, padding, mode);
        CHECK(relative_error(actual.output, twin.output) < 1e-5);
        CHECK(relative_error(actual.gradients, twin.gradients) < 1e-4);
        CHECK(relative_error(actual.statistics, twin.statistics) < 1e-5);
      }
    }
  }
}

TEST_CASE("folded layers give their twins' outputs, also after the weights change") {
  Miniature model(Padding::same);
  model.eval();
  const NoGrad no_grad;
  Random random(3);
  const Tensor images = Tensor::normal({2, 17, 20, 3}, random);
  for (Parameter& changed : model.tensors()) {
    changed.tensor.copy_from(changed.tensor * 0.9F);
    const Tensor folded = model(images);
    const Fusion unfused(Device::cpu(), false);
    REQUIRE_MESSAGE(relative_error(folded, model(images)) < 1e-5, changed.name);
  }
}

TEST_CASE("an image that requires a gradient gets one") {
  Miniature model(Padding::symmetric);
  model.eval();
  std::vector<Tensor> gradients;
  for (const bool fuse : {true, false}) {
    const Fusion fusion(Device::cpu(), fuse);
    Random random(3);
    const Tensor images = Tensor::normal({2, 9, 9, 3}, random).set_requires_grad();
    sum(model(images)).backward();
    gradients.push_back(images.grad());
  }
  CHECK(relative_error(gradients[0], gradients[1]) < 1e-4);
}

TEST_CASE("a fused block needs less than half the memory of its twin") {
  MBConv block({.in = 16, .out = 16});
  const Tensor x = Tensor::zeros({4, 32, 32, 16}).set_requires_grad();
  std::vector<size_t> kept;
  for (const bool fuse : {true, false}) {
    const Fusion fusion(Device::cpu(), fuse);
    const size_t before = Device::cpu().memory().in_use;
    const Tensor y = block(x);
    kept.push_back(Device::cpu().memory().in_use - before);
  }
  CHECK(2 * kept[0] < kept[1]);
}

TEST_CASE("ReLU6 is cut off at 0 and 6, and has no slope there") {
  const Tensor x = Tensor::from({4}, {-1, 2, 6.5F, INFINITY}).set_requires_grad(), y = relu6(x);
  CHECK(y.values() == std::vector<float>{0, 2, 6, 6});
  sum(y).backward();
  CHECK(x.grad().values() == std::vector<float>{0, 1, 0, 0});
}

TEST_CASE("a block with any activation and squeeze ratio computes its formula, in training and in inference") {
  using Function = Tensor (*)(const Tensor&);
  Random random(3);
  const Tensor x = Tensor::normal({2, 6, 6, 8}, random, 4).set_requires_grad();
  const Tensor grad = Tensor::normal(x.shape(), random);
  for (const auto& kind : {std::pair<Activation, Function>{Activation::silu, silu},
                           {Activation::relu, relu},
                           {Activation::relu6, relu6}}) {
    for (const double ratio : {0.0, 0.25, 1.5}) {
      MBConv block({.in = 8, .out = 8, .activation = kind.first, .squeeze_ratio = ratio});
      const std::vector<Conv2d*> pointwise = block.find_all<Conv2d>();
      const std::vector<BatchNorm*> norms = block.find_all<BatchNorm>();
      const std::vector<SqueezeExcite*> excite = block.find_all<SqueezeExcite>();
      for (BatchNorm* norm : norms) Tensor(norm->gamma()).copy_from(norm->gamma() * 4);  // so that values pass 6
      CHECK(block.shape_for(x.shape()).squeezed == static_cast<int>(8 * ratio));
      REQUIRE(excite.size() == (ratio > 0 ? 1 : 0));
      const auto formula = [&] {
        Tensor y = kind.second((*norms[0])((*pointwise[0])(x)));
        y = kind.second((*norms[1])((*block.find_all<DepthwiseConv2d>()[0])(y)));
        if (ratio > 0) {
          const SqueezeExcite::Weights& w = excite[0]->weights();
          const Tensor hidden = kind.second(matmul(global_average_pool(y), w.reduce, {.b = true}) + w.reduce_bias);
          y = y * reshape(sigmoid(matmul(hidden, w.restore) + w.restore_bias), {2, 1, 1, -1});
        }
        return x + (*norms[2])((*pointwise[1])(y));
      };
      const auto gradient_of = [&](const Tensor& y) {
        x.grad_buffer().zero();
        y.backward(grad);
        return x.grad().clone();
      };
      const Tensor actual = gradient_of(block(x)), expected = gradient_of(formula());
      CHECK(relative_error(actual, expected) < 1e-4);
      block.eval();
      const NoGrad no_grad;
      CHECK(relative_error(block(x), formula()) < 1e-5);
    }
  }
  CHECK_ERROR("squeeze ratio is -1", MBConv({.in = 8, .out = 8, .squeeze_ratio = -1}));
}
