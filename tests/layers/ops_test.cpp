#include "effnet/layers/modules/batch_norm.h"
#include "effnet/layers/modules/convolution.h"
#include "effnet/layers/ops/loss.h"
#include "effnet/layers/ops/pool.h"
#include "effnet/tests/layers/gradient_check.h"

using namespace effnet;
using namespace effnet::testing;
using Floats = std::vector<float>;

TEST_CASE("ops give the values of NumPy") {
  const Tensor x = Tensor::from({2, 3}, {1, 2, 3, 4, 5, 6}), column = Tensor::from({2, 1}, {10, 20});
  CHECK((x + column).values() == Floats{11, 12, 13, 24, 25, 26});
  CHECK((column * Tensor::from({3}, {1, 2, 3})).values() == Floats{10, 20, 30, 20, 40, 60});
  CHECK((1 - x * 2).values() == Floats{-1, -3, -5, -7, -9, -11});
  CHECK(sum(x).item() == 21);
  CHECK(sum(x, {{0}}).values() == Floats{5, 7, 9});
  CHECK(mean(x, {.axes = {-1}, .keep = true}).shape() == Shape{2, 1});
  CHECK(max(x, {{1}}).values() == Floats{3, 6});
  CHECK(permute(x, {1, 0}).values() == Floats{1, 4, 2, 5, 3, 6});
  CHECK(slice(x, -1, 1, 3).values() == Floats{2, 3, 5, 6});
  CHECK(concatenate({x, column}, 1).values() == Floats{1, 2, 3, 10, 4, 5, 6, 20});
  CHECK(matmul(x, x, {.b = true}).values() == Floats{14, 32, 32, 77});
  CHECK(reshape(x, {-1, 2}).shape() == Shape{3, 2});
}

TEST_CASE("ops name themselves and the shapes that do not fit") {
  const Tensor x = Tensor::zeros({2, 3});
  CHECK_ERROR("add: the shapes [2, 3] and [2]", x + Tensor::zeros({2}));
  CHECK_ERROR("matmul: [2, 3] cannot be multiplied by [2, 3]", matmul(x, x));
  CHECK_ERROR("reshape: [2, 3] cannot become [4, -1]", reshape(x, {4, -1}));
  CHECK_ERROR("permute: [0, 0]", permute(x, {0, 0}));
  CHECK_ERROR("slice: 2 to 4", slice(x, 1, 2, 4));
  CHECK_ERROR("concatenate: [2, 3] and [3]", concatenate({x, Tensor::zeros({3})}, 0));
  CHECK_ERROR("on cpu and another on reference", x * x.to(Device::reference()));
  CHECK_ERROR("Channels are the last axis", conv2d(Tensor::zeros({1, 3, 8, 8}), Tensor::zeros({4, 3, 3, 3})));
  CHECK_ERROR("smaller than the 3 x 3 window", max_pool(Tensor::zeros({1, 2, 2, 1}), {3, 1, Padding::none}));
  CHECK_ERROR("the label 3 is not one of 3", cross_entropy(x, Tensor::labels({0, 3})));
  CHECK_ERROR("batches of two or more", BatchNorm({3})(Tensor::zeros({1, 3})));
}

TEST_CASE("elementwise gradients, with broadcasting") {
  for (const auto op :
       {+[](const Tensor&a, const Tensor&b) { return a + b; }, +[](const Tensor&a, const Tensor&b) { return a - b; },
        +[](const Tensor&a, const Tensor&b) { return a * b; }, +[](const Tensor&a, const Tensor&b) { return a / b; },
        &maximum}) {
    for (const auto& shapes : {std::vector<Shape>{{2, 3}, {2, 3}}, {{2, 1, 4}, {3, 1}}, {{}, {2, 3}}}) {
      check_gradients(shapes, [&](const Tensors& x) { return op(x[0], x[1]); });
    }
  }
  using Function = Tensor (*)(const Tensor&);
  for (const Function op :
       std::vector<Function>{relu, silu, sigmoid, effnet::tanh, effnet::exp, effnet::abs, softmax}) {
    check_gradients({{3, 5}}, [&](const Tensors& x) { return op(x[0]); });
  }
  check_gradients(
      {{3, 5}}, [](const Tensors& x) { return log(x[0]) - 2 / sqrt(x[0]) * 3; }, true);
}

TEST_CASE("gradients of moves, reductions and products") {
  check_gradients({{2, 3, 4}}, [](const Tensors& x) { return flatten(slice(permute(x[0], {2, 0, 1}), 2, 1, 3)); });
  check_gradients({{2, 3}, {2, 1}}, [](const Tensors& x) { return concatenate({x[0], x[1], x[0]}, -1); });
  check_gradients({{3, 1}}, [](const Tensors& x) { return broadcast_to(x[0], {2, 3, 4}); });
  for (const Axes& over : {Axes{}, Axes{{1}}, Axes{{0, 2}, true}}) {
    check_gradients({{2, 3, 4}},
                    [&](const Tensors& x) { return sum(x[0], over) + 2 * mean(x[0], over) + max(x[0], over); });
  }
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      check_gradients({a ? Shape{2, 4, 3} : Shape{2, 3, 4}, b ? Shape{2, 5, 4} : Shape{2, 4, 5}},
                      [&](const Tensors& x) {
                        return matmul(x[0], x[1], {a, b});
                      });
    }
  }
  check_gradients({{2, 3, 4}, {4, 5}}, [](const Tensors& x) { return matmul(x[0], x[1]); });
}

TEST_CASE("gradients of convolutions, pooling, batch norm and losses") {
  for (const Padding padding : {Padding::symmetric, Padding::same, Padding::none}) {
    check_gradients({{2, 5, 4, 2}, {3, 3, 2, 2}}, [&](const Tensors& x) { return conv2d(x[0], x[1], 2, padding); });
    check_gradients({{2, 6, 5, 2}, {5, 5, 2}},
                    [&](const Tensors& x) { return depthwise_conv2d(x[0], x[1], 2, padding); });
    check_gradients({{1, 5, 3, 2}}, [&](const Tensors& x) {
      const Sliding sliding{3, 2, padding};
      return max_pool(x[0], sliding) + average_pool(x[0], sliding) + average_pool(x[0], sliding, true);
    });
  }
  for (const bool training : {true, false}) {
    check_gradients({{3, 2, 4}}, [&](const Tensors& x) {
      BatchNorm norm({4});
      norm.to(x[0].device());
      norm.train(training);
      return norm(x[0]);
    });
  }
  for (const auto loss : {cross_entropy, sigmoid_cross_entropy, softmax_squared_error}) {
    check_gradients({{3, 4}}, [&](const Tensors& x) {
      return loss(x[0], Tensor::labels({1, 3, 1}, x[0].device()),
                  {0.1F, Tensor::from({4}, {1, 2, 3, 4}, x[0].device())});
    });
  }
  check_gradients({{3, 2}, {3, 2}}, [](const Tensors& x) { return mean_squared_error(x[0], x[1]); });
}
