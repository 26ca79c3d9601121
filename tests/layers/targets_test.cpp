#include "effnet/layers/ops/loss.h"
#include "effnet/tests/support/tensors.h"

namespace effnet::testing {
namespace {

Tensor two_rows(const std::vector<float>& values) { return Tensor::from({2, 3}, values); }
Tensor some_logits() { return two_rows({0.5F, -1, 2, 0, 3, -2}); }

TEST_CASE("class indices are the short form of dense targets") {
  const LossOptions options{0.1F, Tensor::from({3}, {1, 2, 4})};
  using enum kernels::LossKind;
  for (const kernels::LossKind kind : {cross_entropy, sigmoid_cross_entropy, squared_error}) {
    const auto loss = [&](const Targets& targets) {
      return classification_loss(kind, some_logits(), targets, options).item();
    };
    CHECK(loss(two_rows({0, 0, 1, 0, 1, 0})) == loss(Tensor::labels({2, 1})));
    const float first_alone =
        classification_loss(kind, slice(some_logits(), 0, 0, 1), Tensor::labels({2}), options).item();
    CHECK(loss({two_rows({0, 0, 1, NAN, NAN, NAN}), two_rows({1, 1, 1, 0, 0, 0})}) == doctest::Approx(first_alone));
    CHECK(loss({two_rows({0, 0, 1, 0, 1, 0}), Tensor::zeros({2, 3})}) == 0);
  }
}

// The figures are PyTorch's cross_entropy, and its binary_cross_entropy_with_logits over the known values.
TEST_CASE("soft and masked targets give PyTorch's losses") {
  CHECK(cross_entropy(some_logits(), two_rows({0.2F, 0.3F, 0.5F, 0, 0.6F, 0.4F}), {.smoothing = 0.1F}).item() ==
        doctest::Approx(1.796482));
  CHECK(sigmoid_cross_entropy(some_logits(), {two_rows({1, 0, 1, 0, 0, 0}), two_rows({1, 0, 1, 1, 1, 1})}).item() ==
        doctest::Approx(0.893933));
  CHECK_ERROR("a mask and its targets", cross_entropy(some_logits(), {Tensor::labels({0, 1}), Tensor::zeros({2, 3})}));
  CHECK_ERROR("f32 [batch, classes]", cross_entropy(some_logits(), Tensor::zeros({2, 2})));
}

}  // namespace
}  // namespace effnet::testing
