// No test here depends on how long anything takes.
#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include "effnet/apps/bench/jobs/step_profile.h"
#include "effnet/apps/bench/suite.h"
#include "effnet/layers/modules/convolution.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

using namespace bench;

constexpr TimerOptions kAtOnce{.seconds = 0, .warm = true};
constexpr Roofline kAnyRoofline{.bytes = 1e9, .flops = 1e10};

int layer_count(const std::vector<Case>& cases, const std::string& pass, Form form) {
  int count = 0;
  for (const Case& one : cases) count += one.pass == pass && one.form == form ? one.layers : 0;
  return count;
}

TEST_CASE("the cases are B0's layers, each shape once") {
  const Workload b0 = workload_of({.backbone = "efficientnet_b0", .classes = 1000}, 32);
  CHECK(b0.parameters == 5'288'548);
  const std::vector<Case> cases = cases_for(b0, Device::cpu());
  for (const char* pass : {"depthwise_forward", "depthwise_input_gradient", "depthwise_weight_gradient"}) {
    CHECK(layer_count(cases, pass, Form::plain) == 16);
  }
  CHECK(layer_count(cases, "depthwise_backward", Form::fused) == 16);
  CHECK(layer_count(cases, "pointwise_forward", Form::plain) == 15 + 16 + 1);
  CHECK(layer_count(cases, "batch_norm_forward", Form::plain) == 49);
  CHECK(layer_count(cases, "folded_block", Form::folded) == 16);

  std::set<std::string> shapes, families;
  for (const Case& one : cases) {
    families.insert(one.family);
    if (one.pass == "depthwise_input_gradient") CHECK(shapes.insert(one.shape).second);
  }
  CHECK(families.size() == kFamilies.size());
  CHECK(shapes == std::set<std::string>{"112px_32_k3s1", "112px_96_k3s2", "56px_144_k3s1", "56px_144_k5s2",
                                        "28px_240_k5s1", "28px_240_k3s2", "14px_480_k3s1", "14px_480_k5s1",
                                        "14px_672_k5s1", "14px_672_k5s2", "7px_1152_k5s1", "7px_1152_k3s1"});
}

TEST_CASE("the work of a pass is counted from its shape") {
  Rivals none(Device::cpu(), kAtOnce);
  Suite suite(workload_of_blocks({"size=10,in=8,kernel=5,stride=2"}, 3), Device::cpu(), {{"depthwise"}, {"fused"}},
              kAtOnce, none, kAnyRoofline);
  REQUIRE(suite.cases().size() == 2);
  const Measurement forward = suite.measure(0), backward = suite.measure(1);
  const double e = 3 * 10 * 10 * 48, d = 3 * 5 * 5 * 48;
  CHECK(forward.work.bytes == 4 * (e + d));
  CHECK(forward.work.flops() == 2 * 25 * d);
  CHECK(forward.least_seconds == doctest::Approx(4 * (e + d) / 1e9).scale(0));
  CHECK(backward.work.bytes == 2 * forward.work.bytes);
  CHECK(forward.rival.empty());
}

TEST_CASE("an error is the worst of the results, and NaN is never small") {
  const auto results = [](float a, float b) { return std::vector{Tensor::from({2}, {3, a}), Tensor::from({1}, {b})}; };
  CHECK(largest_error(results(4, 1), results(4, 1)) == 0);
  CHECK(largest_error(results(5, 1.1F), results(4, 1)) == doctest::Approx(0.2));
  CHECK(std::isnan(largest_error(results(NAN, 9), results(4, 1))));
  CHECK(std::isnan(largest_error(results(5, 1), results(4, NAN))));
}

TEST_CASE("the sets of a rotation outgrow the cache") {
  const size_t cache = Device::cpu().backend().cache_bytes();
  CHECK(sets_past_cache(Device::cpu(), cache / 2) == 8);
  CHECK(sets_past_cache(Device::cpu(), 5 * cache) == 1);

  std::vector<int> turns(3);
  time_calls(Device::cpu(), {[&] { ++turns[0]; }, [&] { ++turns[1]; }, [&] { ++turns[2]; }}, 0);
  CHECK(turns == std::vector{2, 2, 2});
}

// cuDNN's filters are PyTorch's [channels][1][k][k], which is how a module's state holds them.
TEST_CASE("a rival is checked with its filters by channel") {
  DepthwiseConv2d layer({.channels = 5, .kernel = 3, .stride = 2});
  const Operation operation{.kind = Operation::Kind::depthwise, .window = layer.window({2, 7, 7, 5})};
  Operands operands(Device::cpu());
  const Arguments arguments = arguments_of(operation, operands);
  const auto tensor_of = [](const Shape& shape, kernels::View view) {
    return Tensor::from(shape, {view.as<float>(), view.as<float>() + element_count(shape)});
  };
  layer.load_state({{"weight", tensor_of({5, 1, 3, 3}, arguments.weight)}});
  const Tensor expected = layer(tensor_of({2, 7, 7, 5}, arguments.x)).detach();
  CHECK(largest_error(results_of(plain_setup(operation, Filters::by_channel), Device::cpu()), {expected}) < 1e-6);
}

TEST_CASE("a profile is not moved by one slow step") {
  StepProfile profile;
  for (const double seconds : {1.0, 50.0, 1.0})
    profile.add_step({{.pass = "twice", .seconds = seconds}, {.pass = "twice", .seconds = 2}}, seconds + 3);
  const metrics::Json json = profile.json();
  CHECK(json["ms"] == 4000);
  CHECK((json["passes"][0]["calls"] == 2 && json["passes"][0]["ms"] == 3000 && json["passes"][0]["share"] == 0.75));
}

TEST_CASE("the profiler names each call's layer, and changes no result") {
  Sequential network;
  network.append(MBConv({.in = 8, .out = 8}), "only");
  Random random(0);
  const Tensor x = Tensor::normal({2, 6, 6, 8}, random);
  const std::vector<float> expected = network(x).values();
  kernels::Backend* const own = &Device::cpu().backend();
  {
    Profiler profiler(Device::cpu());
    const Tensor y = network(x);
    CHECK(y.values() == expected);
    y.backward(x);
    std::vector<std::string> passes;
    for (const TimedCall& call : profiler.take()) {
      const std::string pass = call.pass;
      if (!pass.ends_with("ward")) continue;
      passes.push_back(pass);
      CHECK(call.layer.name == "only");
      CHECK((call.layer.pass == Section::Pass::backward) == pass.ends_with("backward"));
    }
    REQUIRE(passes.size() > 2);
    CHECK(passes.front() == "expand_forward");
    CHECK(passes.back() == "expand_backward");
    CHECK(profiler.take().empty());
  }
  CHECK(&Device::cpu().backend() == own);
  CHECK(Section::layer().name.empty());
}

}  // namespace
}  // namespace effnet::testing
