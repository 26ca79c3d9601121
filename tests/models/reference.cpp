#include "effnet/tests/models/reference.h"

#include <cmath>
#include <cstdlib>

#include "effnet/models/weights/hub.h"
#include "effnet/tensor/io/safetensors.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {

Tensor formula(const std::string& name, const Shape& shape, double low, double high) {
  uint64_t key = 0xcbf29ce484222325;
  for (const unsigned char byte : name) key = (key ^ byte) * 0x100000001b3;
  std::vector<float> values(element_count(shape));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = static_cast<float>(low + (high - low) * kernels::random_uniform(key, i));
  }
  return Tensor::from(shape, values);
}

Tensor formula_weight(const std::string& name, const Shape& shape) {
  if (shape.size() > 1) {
    const double bound = std::sqrt(6.0 / static_cast<double>(element_count({shape.begin() + 1, shape.end()})));
    return formula(name, shape, -bound, bound);
  }
  const bool is_scale = name.ends_with("weight") || name.ends_with("running_var");
  return is_scale ? formula(name, shape, 0.5, 1.5) : formula(name, shape, -0.2, 0.2);
}

void load_formula_weights(Module& module) {
  NamedTensors state;
  for (const Parameter& tensor : module.tensors())
    state[tensor.name] = formula_weight(tensor.name, tensor.file_shape());
  module.load_state(state);
}

Tensor formula_images(int count, int size) {
  const Shape shape{count, size, size, 3};
  std::vector<float> values = formula("images", shape, -0.2, 0.2).values();
  for (int at = 0; at < std::ssize(values); ++at) {
    const int c = at % 3, j = at / 3 % size, i = at / 3 / size % size, n = at / 3 / size / size;
    values[at] = static_cast<float>(values[at] + std::sin(0.05 * (n + 1) * i + c) * std::cos(0.03 * (c + 1) * j + n));
  }
  return Tensor::from(shape, values);
}

Tensor reference(const std::string& name) {
  return SafetensorsFile(fixture("reference/pytorch.safetensors")).read(name);
}

float largest_difference(const Tensor& a, const Tensor& b) {
  REQUIRE(a.shape() == b.shape());
  const std::vector<float> first = a.values(), second = b.values();
  float largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    const float difference = std::abs(first[i] - second[i]);
    if (difference > largest || std::isnan(difference)) largest = difference;
  }
  return largest;
}

void check_sketches(const std::string& name, const NamedTensors& results, double tolerance, double floor) {
  constexpr int kProjections = 3;
  const std::vector<float> sketches = reference(name).values();
  REQUIRE(sketches.size() == results.size() * (1 + kProjections));
  const float* expected = sketches.data();
  for (const auto& result : results) {
    const std::vector<float> values = result.second.values();
    const std::vector<float> directions =
        formula("sketch", {kProjections, std::ssize(values)}, -std::sqrt(3.0), std::sqrt(3.0)).values();
    for (int k = 0; k <= kProjections; ++k) {
      const float* other = k == 0 ? values.data() : &directions[(k - 1) * values.size()];
      double product = 0;
      for (size_t i = 0; i < values.size(); ++i) product += double{values[i]} * other[i];
      const double error = std::abs((k == 0 ? std::sqrt(product) : product) - expected[k]);
      CHECK_MESSAGE(error <= tolerance * expected[0] + floor, name, ": ", result.first, ", of norm ", expected[0]);
    }
    expected += 1 + kProjections;
  }
}

}  // namespace effnet::testing
