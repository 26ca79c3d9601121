// The fused kernels on cards with 64, 99, 163 and 227 KB of shared memory: what they accept, and that it then runs.
#include <nlohmann/json.hpp>

#include "effnet/tests/kernels/cases/cases.h"
#include "effnet/tests/simulator/simulator.h"
#include "effnet/tests/support/support.h"

namespace effnet::testing {
namespace {

constexpr simulator::CardModel kFusedCards[] = {simulator::kT4, simulator::kRtx4090, simulator::kA100,
                                                simulator::kH100};

// The last channels of B7, or on a T4 of B5.
int deepest_on(const simulator::CardModel& card) { return card.capability == 75 ? 512 : 640; }

BlockShape block_of(int in, const WindowOptions& window, int out) {
  return {in, window_of(window), std::max(1, in / 4), out, in != window.channels, in == out && window.stride == 1};
}

// With fewer multiprocessors than real cards have, a block works through several tiles even of a small shape.
TEST_CASE("the fused cases pass with 227 KB of shared memory") {
  check_cases(*open_cuda_backend(simulator::add_card({})), fused_cases());
}

TEST_CASE("the fused cases pass with 99 KB of shared memory") {
  const int card = simulator::add_card({.capability = 86, .shared_kilobytes = 99, .multiprocessors = 12});
  check_cases(*open_cuda_backend(card), fused_cases());
}

TEST_CASE("the fused and folded cases pass on code for sm_75, with 64 KB of shared memory and with 227") {
  for (const simulator::CardModel& card :
       {simulator::CardModel{.capability = 75, .shared_kilobytes = 64}, {.compiled_for = 75}}) {
    const auto backend = open_cuda_backend(simulator::add_card(card));
    check_cases(*backend, fused_cases());
    check_cases(*backend, folded_cases());
  }
}

TEST_CASE("the fused cases pass with 163 KB of shared memory") {
  const int card = simulator::add_card({.capability = 80, .shared_kilobytes = 163, .multiprocessors = 5});
  check_cases(*open_cuda_backend(card), fused_cases());
}

// The narrow side alone decides how a GEMM fits, and the wide side how squeeze-excite does.
TEST_CASE("the deepest and widest layers that a card takes run on it") {
  for (simulator::CardModel card : kFusedCards) {
    const int deepest = deepest_on(card);
    KernelCases cases = project_cases({1, 12, 8, 6 * deepest}, deepest / 4);
    for (const int narrow : {448, deepest}) {
      cases += expand_cases({1, 70, narrow, 136}, {.skip = true});
      cases += project_cases({2, 35, narrow, 136}, 4);
    }
    card.multiprocessors = 2;
    check_cases(*open_cuda_backend(simulator::add_card(card)), cases);
  }
}

TEST_CASE("whether a depthwise layer counts as large depends on the card's L2") {
  const auto kernels_with = [](int l2_kilobytes) {
    const auto launches = [] { return nlohmann::json::parse(simulator::work_as_json())["kernels"]; };
    const nlohmann::json before = launches();
    check_cases(*open_cuda_backend(simulator::add_card({.l2_kilobytes = l2_kilobytes})),
                depthwise_cases(window_of({1, 28, 56, 32})));
    const nlohmann::json after = launches();
    std::string names;
    for (const auto& item : after.items())
      names += item.value() != before.value(item.key(), nlohmann::json()) ? item.key() : "";
    return names;
  };
  CHECK(kernels_with(3) != kernels_with(3000));
  CHECK(kernels_with(3000) == kernels_with(50'000));
}

TEST_CASE("many samples of one pixel run in 99 KB of shared memory") {
  const auto backend = open_cuda_backend(simulator::add_card({.shared_kilobytes = 99, .multiprocessors = 1}));
  for (const int samples : {90, 400}) check_cases(*backend, {project_cases({samples, 1, 16, 64}, 1).front()});
}

TEST_CASE("every card accepts all widths up to its deepest, and refuses what cannot run") {
  for (const simulator::CardModel& card : kFusedCards) {
    const auto backend = open_cuda_backend(simulator::add_card(card));
    const FusedKernels& fused = *backend->fused();
    for (int narrow = 8; narrow <= deepest_on(card); narrow += 8) {
      INFO(card.name, ", ", narrow, " channels");
      CHECK(fused.accepts_block(block_of(narrow, {16, 19, 19, 6 * narrow, 5, 2, true}, deepest_on(card))));
      CHECK(fused.accepts_block(block_of(narrow, {16, 300, 300, narrow}, narrow)));
      CHECK(fused.accepts_head({16, 361, narrow, 4 * narrow}));
    }
    CHECK(fused.accepts_stem(window_of({64, 600, 600, 3, 3, 2, true, 64})));
    CHECK(fused.accepts_block(block_of(16, {3566, 112, 112, 96, 3, 2}, 24)));

    CHECK(!fused.accepts_block(block_of(16, {3567, 112, 112, 96, 3, 2}, 24)));  // 2^32 elements
    CHECK(!fused.accepts_block(block_of(16, {65536, 1, 1, 96}, 24)));
    CHECK(!fused.accepts_block(block_of(16, {0, 9, 9, 96}, 24)));
    CHECK(!fused.accepts_block(block_of(12, {1, 9, 9, 72}, 24)));
    CHECK(!fused.accepts_block(block_of(16, {1, 9, 9, 100}, 24)));
    CHECK(!fused.accepts_block(block_of(16, {1, 9, 9, 96}, 20)));
    CHECK(!fused.accepts_block(block_of(16, {1, 9, 9, 96, 7}, 24)));
    CHECK(!fused.accepts_block(block_of(16, {1, 9, 9, 96, 3, 3}, 24)));
    CHECK(!fused.accepts_block(block_of(16, {1, 9, 9, 12800}, 24)));
    CHECK(!fused.accepts_head({1, 49, 3200, 12800}));
    CHECK(!fused.accepts_stem(window_of({1, 9, 9, 1, 3, 2, false, 32})));
    CHECK(!fused.accepts_stem(window_of({1, 9, 9, 3, 3, 2, false, 20})));
  }
}

// Every pass of a block, for a card that only checks the launches.
void launch_block(FusedKernels& fused, const BlockShape& block, void* memory, bool trains) {
  auto* const floats = static_cast<float*>(memory);
  const View tensor{memory, fused.activation_type()};
  const Weight weight{floats, memory, trains ? floats : nullptr};
  const auto norm = [&](int channels) { return Norm{.channels = channels, .use_batch = true, .constants = floats}; };
  const Window& w = block.depthwise;
  const Norm wide_norm = norm(w.channels), e_norm = block.expands ? wide_norm : Norm{},
             o_norm = norm(block.out_channels);
  const PointwiseShape expand{w.batch, w.input().pixels, block.in_channels, w.channels};
  const ProjectForward project{
      .shape = {w.batch, w.output().pixels, block.out_channels, w.channels},
      .d_norm = wide_norm,
      .excite = {.squeezed = block.squeezed, .reduce = weight, .gate = block.squeezed > 0 ? floats : nullptr},
      .weight = weight,
      .o_norm = o_norm};
  if (block.expands) fused.expand_forward({.shape = expand, .weight = weight, .e_norm = e_norm});
  fused.depthwise_forward({w, tensor, e_norm, weight, tensor, wide_norm});
  if (block.squeezed > 0) fused.squeeze_forward(project);
  fused.project_forward(project);
  fused.output_forward({.extent = block.output(), .o_norm = o_norm});
  fused.output_backward({.extent = block.output(), .o_norm = o_norm});
  fused.project_backward({.shape = project.shape, .d_norm = wide_norm, .excite = project.excite, .weight = weight});
  fused.depthwise_backward({w, tensor, e_norm, weight, tensor, wide_norm});
  const View skipped = block.has_skip ? tensor : View{};
  if (block.expands) {
    fused.expand_backward({.shape = expand, .weight = weight, .e_norm = e_norm, .skipped = skipped, .x_grad = tensor});
  }
  fused.finish_gradients();
}

TEST_CASE("whatever block is accepted can be launched") {
  const simulator::PlanOnly plan_only;
  Random random(1);
  // As many small as large.
  const auto up_to = [&](double most) { return static_cast<int>(std::pow(most + 1, random.uniform())); };
  for (simulator::CardModel card : kFusedCards) {
    card.memory_bytes = size_t{1} << 40;
    const auto backend = open_cuda_backend(simulator::add_card(card));
    void* const memory = backend->allocate(kAlignment);
    int accepted = 0;
    for (int i = 0; i < 1500; ++i) {
      const int in = 8 * up_to(300), wide = i % 8 == 0 ? in : 8 * up_to(2000), out = i % 3 == 0 ? in : 8 * up_to(300);
      BlockShape block =
          block_of(in, {up_to(70'000), up_to(400), up_to(400), wide, 1 + 2 * up_to(2), up_to(2), i % 2 == 0}, out);
      if (i % 7 == 0) block.squeezed = 0;
      if (!backend->fused()->accepts_block(block)) continue;
      ++accepted;
      INFO(card.name, ": ", in, " to ", describe(block.depthwise), " to ", out);
      CHECK_NOTHROW(launch_block(*backend->fused(), block, memory, i % 5 != 0));
    }
    CHECK(accepted > (card.capability == 75 ? 600 : 750));
    backend->release(memory);
  }
}

}  // namespace
}  // namespace effnet::testing
