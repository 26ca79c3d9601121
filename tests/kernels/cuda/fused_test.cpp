// The fused kernels beyond the shared cases: every variant, hard numbers, and the side stream.
#include "effnet/tests/kernels/cuda/card.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

void check_on_card(const KernelCases& cases) {
  if (const auto card = test_card(Needs::sixteen_bits)) check_cases(card->backend(), cases);
}

constexpr PassOptions kLite{.activation = Activation::relu6, .excites = false};

TEST_CASE("the fused kernels agree with the reference") { check_on_card(fused_cases()); }

TEST_CASE("every variant of the fused depthwise kernels agrees with the reference") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  for (const int kernel : {3, 5}) {
    for (const int stride : {1, 2}) {
      KernelCases cases;
      for (const auto input :
           {DepthwiseInput::expanded, DepthwiseInput::stem, DepthwiseInput::plain, DepthwiseInput::bare}) {
        cases += depthwise_cases(window_of({3, 13, 18, 40, kernel, stride}), input);
        cases += depthwise_cases(window_of({2, 7, 18, 24, kernel, stride}), input, kLite);
      }
      check_variants(card->backend(), cases, stride == 1 ? 3 : 2);
    }
  }
  for (const auto input : {DepthwiseInput::expanded, DepthwiseInput::bare}) {  // one strip is the whole row
    check_variants(card->backend(), depthwise_cases(window_of({3, 9, 6, 40, 5, 1}), input), 4);
  }
}

TEST_CASE("every variant of the fused GEMMs agrees with the reference") {
  const auto card = test_card(Needs::sixteen_bits);
  if (!card) return;
  // Several tiles for each block, then few rows; each with a ragged last tile in every direction.
  for (const PointwiseShape& shape : {PointwiseShape{3, 403, 24, 72}, {4, 21, 120, 296}}) {
    check_variants(card->backend(), expand_cases(shape, {.skip = true}), 5);
    check_variants(card->backend(), project_cases(shape, 5), 6);
    check_variants(card->backend(), project_cases(shape, 0, kLite), 6);
  }
  check_on_card(expand_cases({1, 1300, 16, 264}, {.skip = true}));
}

TEST_CASE("the expansion's gradients are the same if it may overwrite dz(E)") {
  // With a forced variant, 120 narrow channels also split the weight gradient among blocks that read the same dz(E).
  const KernelCases cases = expand_cases({4, 21, 120, 296}, {.skip = true, .overwrites_grad = true});
  if (const auto card = test_card(Needs::sixteen_bits)) check_variants(card->backend(), {cases.back()}, 5);
}

TEST_CASE("the fused convolutions take any padding") {
  Random random(1);
  KernelCases cases;
  for (int i = 0; i < 40; ++i) {
    const bool is_stem = i % 5 == 0;
    const auto below = [&](int count) { return static_cast<int>(random.below(count)); };
    const int kernel = is_stem ? 3 : 3 + 2 * below(2), stride = is_stem ? 2 : 1 + below(2), channels = 8 + 8 * below(5);
    Window w = window_of({1 + below(4), 5 + below(12), 5 + below(30), is_stem ? 3 : channels, kernel, stride});
    w.out_channels = channels;
    w.pad_top = below(kernel);
    w.pad_left = below(kernel);
    w.out_height = (w.pad_top + w.height + below(kernel) - kernel) / stride + 1;
    w.out_width = (w.pad_left + w.width + below(kernel) - kernel) / stride + 1;
    cases += is_stem ? stem_cases(w) : depthwise_cases(w);
  }
  check_on_card(cases);
}

TEST_CASE("the stem keeps what is left of a grey image under filters that nearly cancel") {
  const Window window = window_of({2, 12, 12, 3, 3, 2, false, 16});
  const auto grey_pass = [&](Trial& trial) {
    std::vector<float> image, filters = trial.normal(16 * 27, 0.3F);
    for (const float grey : trial.normal(window.input().rows())) image.insert(image.end(), 3, grey);
    for (size_t i = 0; i < filters.size(); i += 3) filters[i] = -0.999F * (filters[i + 1] + filters[i + 2]);
    trial.expect_precision(Role::stem);
    const StemForward pass{.window = window,
                           .image = trial.input(image),
                           .weight = {trial.input(filters)},
                           .e = trial.output("E", Role::stem, window.output().size()),
                           .e_norm = trial.fresh_norm("E", 16, true)};
    trial.backend().fused()->stem_forward(pass);
    return pass;
  };
  // With only via_variance not zero, all of the gradient comes from the E that the backward pass computes again.
  const auto backward = [&](Trial& trial) {
    const StemForward forward = grey_pass(trial);
    StemBackward pass{window, forward.image, forward.weight, forward.e};
    std::vector<float> constants(Norm::kRows * 16);
    std::fill_n(constants.begin() + 2 * 16, 16, 1.F);
    pass.e_norm = {.channels = 16, .constants = trial.input(constants)};
    pass.normed_e_grad = trial.input(Role::training, trial.normal(window.output().size()));
    trial.expect_precision(Role::training);
    pass.weight.grad = trial.updated("weight gradient", std::vector<float>(16 * 27));
    trial.backend().fused()->stem_backward(pass);
  };
  check_on_card({{"grey stem", grey_pass}, {"grey stem backward", backward}});
}

// For values with a mean of 80 and a deviation of 1.
Norm far_norm(Trial& trial, const std::string& name, int channels) {
  std::vector<float> constants;
  for (const float value : {1.F, -80.F, NAN, NAN, 80.F, 1.F}) constants.insert(constants.end(), channels, value);
  return {.channels = channels,
          .use_batch = true,
          .gamma_grad = trial.updated(name + " gamma gradient", std::vector<float>(channels)),
          .constants = trial.state(constants)};
}

TEST_CASE("the projection's statistics survive a mean of 80 deviations") {
  const auto run = [](Trial& trial) {
    // Above 20, SiLU is the identity, so the tensor cores get exactly the reference's operands.
    const PointwiseShape shape{2, 1500, 48, 16};
    std::vector<float> identity(Norm::kRows * shape.wide);
    std::fill_n(identity.begin(), shape.wide, 1.F);
    ProjectForward pass{.shape = shape,
                        .d = trial.input(Role::training, trial.normal(shape.rows() * shape.wide, 2, 40)),
                        .d_norm = {.channels = shape.wide, .constants = trial.input(identity)},
                        .excite = {.gate = trial.input(std::vector<float>(2 * shape.wide, 1))},
                        .weight = trial.weight("", trial.uniform(shape.narrow * shape.wide, 0.12F, 0.13F), false)};
    trial.expect_precision(Role::training);
    pass.o = trial.output("O", Role::training, shape.rows() * shape.narrow);
    trial.expect_precision(Role::plain, 10);
    pass.o_norm = trial.fresh_norm("O", shape.narrow, true);
    trial.backend().fused()->project_forward(pass);
  };
  if (const auto card = test_card(Needs::sixteen_bits)) check_variants(card->backend(), {{"far mean", run}}, 3);
}

TEST_CASE("a norm's gradient survives a mean of 80 deviations") {
  const auto run = [](Trial& trial) {
    const Extent extent{2, 3000, 16};
    trial.expect_precision(Role::plain, 10);
    OutputBackward pass{.extent = extent,
                        .o = trial.input(Role::training, trial.normal(extent.size(), 1, 80)),
                        .o_norm = far_norm(trial, "O", extent.channels),
                        .y_grad = trial.input(Role::training, trial.normal(extent.size()))};
    trial.expect_precision(Role::training);
    pass.o_grad = trial.output("dO", Role::training, extent.size());
    trial.backend().fused()->output_backward(pass);
  };
  check_on_card({{"far mean", run}});
}

// Backward passes that all add to the same gradients, and whose inputs are wiped as soon as each has been called.
class RepeatedBackward {
 public:
  explicit RepeatedBackward(Trial& trial) : backend_(trial.backend()) {
    constexpr PointwiseShape kShape{3, 20, 16, 48};
    constexpr int kSqueezed = 4, kGates = kShape.samples * kShape.wide;
    const auto weight = [&](const char* name, int count) {
      return trial.weight(name, trial.normal(count, 0.3F), true);
    };
    const auto wiped = [&](View source, int64_t count) {
      const size_t bytes = count * size_of(source.dtype);
      inputs_.push_back({trial.state(std::vector<char>(bytes)), source.data, bytes});
      return View{inputs_.back().copy, source.dtype};
    };
    const auto tensor = [&](int channels) {
      return wiped(trial.input(Role::training, trial.normal(kShape.rows() * channels)), kShape.rows() * channels);
    };
    const auto table = [&](int count) { return wiped({trial.input(trial.uniform(count, 0, 1))}, count).as<float>(); };
    trial.expect_precision(Role::training);
    pass_ = {.shape = kShape,
             .d = tensor(kShape.wide),
             .d_norm = trial.norm_for_gradient("D", kShape.wide, true),
             .excite = {kSqueezed, weight("reduce", kSqueezed * kShape.wide), weight("reduce bias", kSqueezed),
                        weight("restore", kSqueezed * kShape.wide), weight("restore bias", kShape.wide), table(kGates),
                        table(kShape.samples * kSqueezed), table(kGates)},
             .weight = weight("project", kShape.narrow * kShape.wide),
             .o_grad = tensor(kShape.narrow),
             .g = trial.output("G", Role::training, kShape.rows() * kShape.wide),
             .squeeze_grad = trial.output("squeeze_grad", kGates)};
    filter_ = {.window = window_of({kShape.samples, 4, 5, kShape.wide}),
               .e = tensor(kShape.wide),
               .weight = weight("filter", 9 * kShape.wide),
               .d = tensor(kShape.wide),
               .d_norm = trial.settled_norm(kShape.wide),
               .g = tensor(kShape.wide),
               .gate = table(kGates),
               .squeeze_grad = table(kGates),
               .normed_e_grad = trial.output("dz(E)", Role::training, kShape.rows() * kShape.wide)};
  }

  // Passes of different sizes, so that one cannot stand in for another's scratch memory.
  void run(int projections, int filters) {
    for (int i = 0; i < projections + filters; ++i) {
      for (const Input& input : inputs_) backend_.copy(input.copy, input.source, input.bytes);
      pass_.shape.samples = filter_.window.batch = 3 - i % 3;
      pass_.shape.pixels = i % 2 == 0 ? 20 : 11;  // so that the parts of a sample differ too
      if (i < projections) {
        backend_.fused()->project_backward(pass_);
      } else {
        backend_.fused()->depthwise_backward(filter_);
      }
      for (const Input& input : inputs_) backend_.zero(input.copy, input.bytes);
    }
  }

 private:
  struct Input {
    void* copy;
    const void* source;
    size_t bytes;
  };

  Backend& backend_;
  std::vector<Input> inputs_;
  ProjectBackward pass_{};
  DepthwiseBackward filter_{};
};

TEST_CASE("many backward passes add to one gradient, and need their inputs no longer than the call") {
  check_on_card({{"repeated", [](Trial& trial) { RepeatedBackward(trial).run(5, 20); }}});
}

TEST_CASE("unfinished gradients survive the capture and the replay of a graph") {
  const auto run = [](Trial& trial) {
    RepeatedBackward passes(trial);
    const auto step = [&] { passes.run(3, 1); };
    std::unique_ptr<Graph> graph;
    step();
    if (trial.backend().has_graphs()) {
      CHECK_ERROR("a mistake", trial.backend().capture([&] { step(), throw std::runtime_error("a mistake"); }));
      graph = trial.backend().capture(step);
    }
    for (int i = 0; i < 2; ++i) {
      passes.run(2, 1);
      graph ? graph->replay() : step();
    }
    trial.backend().synchronize();
  };
  check_on_card({{"captured", run}});
}

}  // namespace
}  // namespace effnet::testing
