#include <cmath>

#include "effnet/apps/study/explain/journey_page.h"
#include "effnet/data/dataset/csv.h"
#include "effnet/data/image/resize.h"
#include "effnet/data/loader.h"
#include "effnet/layers/mbconv.h"
#include "effnet/tests/models/small_family.h"
#include "effnet/tests/support/support.h"

using namespace effnet;
using namespace effnet::explain;
using namespace effnet::testing;

namespace {

// Random weights throughout, the classifier's too.
Model small_model(const std::vector<std::string>& classes, const HeadConfig& head = {}) {
  Model model = new_model({.architecture = {.width = 0.25, .depth = 0.5, .size = 48, .head = head},
                           .classes = classes,
                           .weights = kNoWeights});
  Random random(1);
  Tensor weight = model.network->find_all<Linear>().back()->weight();
  weight.copy_from(Tensor::normal(weight.shape(), random));
  return model;
}

Image speckled_image() {
  Image image = Image::black(60, 70, 3);
  Random random(2);
  for (uint8_t& pixel : image.pixels) pixel = static_cast<uint8_t>(random.below(256));
  return image;
}

// Of one channel of a block, from nothing but what the journey kept.
double filtered_by_hand(const BlockVisit& visit, size_t place, int i, int j, const kernels::Window& w) {
  double sum = 0;
  for (int tap = 0; tap < w.taps(); ++tap) {
    const int row = i * w.stride + tap / w.kernel_width - w.pad_top;
    const int column = j * w.stride + tap % w.kernel_width - w.pad_left;
    if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
    sum += visit.filters.values[place][tap] * visit.expanded.values[place][row * w.width + column];
  }
  const double z = sum / std::sqrt(1 + 1e-5);  // a new batch norm has mean 0 and variance 1
  return z / (1 + std::exp(-z));
}

}  // namespace

TEST_CASE("a survey counts what PyTorch counts in timm's models") {
  const std::vector<CsvRow> rows = parse_csv(read_file(fixture("apps/study/explain/counts.csv")));
  REQUIRE(rows.size() == 13);
  for (size_t i = 1; i < rows.size(); ++i) {
    const std::vector<std::string>& cells = rows[i].cells;
    INFO(cells[0]);
    const Cost total =
        survey({.backbone = cells[0], .size = std::stoi(cells[1]), .classes = 1000}, {.timed = false}).total();
    CHECK(total.parameters == std::stoll(cells[2]));
    CHECK(total.multiply_adds == std::stoll(cells[3]));
  }
}

TEST_CASE("a survey's bytes are those of the passes") {
  const auto third_block = [](Job job) {
    return survey({.backbone = "efficientnet_b0", .classes = 2}, {.job = job, .timed = false}).layers.at(3);
  };
  const Layer inferring = third_block(Job::infer), training = third_block(Job::train);
  CHECK(inferring.name == "blocks.1.1");
  CHECK(inferring.output == Shape{56, 56, 24});
  const int64_t narrow = int64_t{4} * 56 * 56 * 24, wide = 6 * narrow;
  CHECK(inferring.cost.bytes == 3 * narrow + 2 * wide);
  CHECK(inferring.cost.unfused_bytes == 7 * narrow + 15 * wide);
  CHECK(training.cost.bytes == 15 * narrow + 16 * wide);
  CHECK(training.cost.unfused_bytes == 19 * narrow + 44 * wide);
}

TEST_CASE("a survey times every layer, under any head") {
  const HeadConfig wide_head{.pooling = HeadConfig::Pooling::window, .window = 2, .hidden = {8}, .batch_norm = true};
  for (const HeadConfig& head : {HeadConfig(), wide_head}) {
    const Model model = small_model({"a", "b"}, head);
    for (const Job job : {Job::infer, Job::train}) {
      const Survey timed = survey(model.network->architecture(), {.job = job, .batch_size = 2});
      CHECK(timed.total().parameters == model.network->parameter_count());
      for (const Layer& layer : timed.layers) {
        const bool has_own_time = job == Job::infer || layer.name != "stem";
        CHECK_MESSAGE((layer.cost.ms > 0 && layer.cost.unfused_ms > 0) == has_own_time, layer.name);
      }
    }
  }
}

TEST_CASE("a survey of another network lists its convolutions") {
  const Survey timed = survey({.backbone = "small_cnn", .size = 32, .classes = 2}, {.job = Job::train});
  REQUIRE(timed.layers.size() == 4);
  CHECK(timed.layers[0].cost.multiply_adds == 32 * 32 * 27 * 16);
  for (const Layer& layer : timed.layers) CHECK_MESSAGE(layer.cost.ms > 0, layer.name);
}

TEST_CASE("a journey's maps, filters and gates belong together") {
  const Model model = small_model({"a", "b", "c"});
  const Survey layers = survey(model.network->architecture(), {.timed = false});
  const Journey journey = follow(model, speckled_image());
  REQUIRE(journey.blocks.size() + 3 == layers.layers.size());
  for (size_t b = 0; b < journey.blocks.size(); ++b) {
    const BlockVisit& visit = journey.blocks[b];
    const kernels::Window w = layers.layers[b + 1].block.value_or(kernels::BlockShape()).depthwise;
    CHECK(std::ssize(visit.gates) == w.channels);
    CHECK(visit.output.side == w.out_width);
    REQUIRE(std::ssize(visit.filtered.values) == std::min(kShownChannels, w.channels));
    double error = 0, size = 0;
    for (size_t place = 0; place < visit.filtered.values.size(); ++place) {
      for (int pixel = 0; pixel < w.output().pixels; ++pixel) {
        const double expected = filtered_by_hand(visit, place, pixel / w.out_width, pixel % w.out_width, w);
        error += std::abs(visit.filtered.values[place][pixel] - expected);
        size += std::abs(expected);
      }
    }
    CHECK(error < 1e-4 * size);
  }
}

TEST_CASE("a journey's gradients are those of the winning logit, whatever came before") {
  const Model model = small_model({"a", "b", "c"});
  follow(model, Image::black(48, 48, 1));
  const Journey journey = follow(model, speckled_image());

  const Model twin = small_model({"a", "b", "c"});
  twin.network->eval();
  const Fusion plain_ops(Device::cpu(), false);
  const Tensor logits = (*twin.network)(to_input({&journey.picture, 1}, twin.preprocessing, Device::cpu()));
  max(logits).backward();
  const Tensor grad = twin.network->find_all<DepthwiseConv2d>().at(1)->weight().grad();
  const double expected = std::sqrt(mean((grad * 1e6F) * (grad * 1e6F)).item()) / 1e6;
  CHECK(journey.blocks[1].depthwise_gradient / expected == doctest::Approx(1).epsilon(1e-3));
}

TEST_CASE("the page shows every block, and names stay text") {
  const Model model = small_model({"<script>x</script>", "<b>&"});
  const Survey layers = survey(model.network->architecture(), {.timed = false});
  for (const Image& image : {speckled_image(), Image::black(1, 1, 1)}) {
    const std::string html = journey_page(follow(model, image), layers, model.classes, "<i>.png");
    for (const Layer& layer : layers.layers) CHECK_MESSAGE(contains(html, layer.name), layer.name);
    for (const char* part : {"&lt;script&gt;", "&lt;i&gt;.png", "Grad-CAM", "12 × 12 × 48"})
      CHECK_MESSAGE(contains(html, part), part);
    for (const char* part : {"<script", "<i>", "\"nan", " nan", "src=\"http", "href=\"http"})
      CHECK_MESSAGE(!contains(html, part), part);
  }
}

TEST_CASE("blocks without squeeze-excite are counted, timed and shown as they are") {
  const Model model = new_model({.architecture = {.backbone = small_family(), .size = 32}, .classes = {"a", "b"}});
  const Survey layers = survey(model.network->architecture(), {.job = Job::train});
  CHECK(layers.total().parameters == model.network->parameter_count());
  const Layer &usual = layers.layers.at(1), &bare = layers.layers.at(2);
  CHECK(usual.cost.bytes < usual.cost.unfused_bytes);
  CHECK(bare.operation == "MBConv4 k3 s2, ReLU6, no SE");
  CHECK(bare.cost.bytes < bare.cost.unfused_bytes);
  CHECK(bare.cost.ms > 0);

  const Journey journey = follow(model, speckled_image());
  REQUIRE(journey.blocks.size() == 4);
  CHECK(journey.blocks[1].gates.empty());
  CHECK(journey.blocks[1].filtered.side == 8);
  CHECK(journey.blocks[3].gates.size() == 64);
  CHECK(contains(journey_page(journey, layers, model.classes, "x.png"), "norm, ReLU6"));
}

TEST_CASE("Fused-MBConv blocks are counted, timed and shown") {
  const Model model = new_model({.architecture = {.backbone = "tf_efficientnetv2_b0", .width = 0.25, .size = 32},
                                 .classes = {"a", "b"},
                                 .weights = kNoWeights});
  model.network->head().start(HeadStart::pytorch, 1);
  const Survey layers = survey(model.network->architecture(), {.job = Job::train});
  CHECK(layers.total().parameters == model.network->parameter_count());
  for (const Layer& layer : layers.layers) CHECK_MESSAGE(layer.cost.ms > 0, layer.name);
  const Layer repeated = survey(model.network->architecture(), {.timed = false}).layers.at(3);
  CHECK(repeated.operation == "Fused-MBConv4 k3 s1");
  const int64_t narrow = int64_t{4} * 8 * 8 * 8, wide = 4 * narrow;
  CHECK(repeated.cost.bytes == 3 * narrow + 2 * wide);

  const Journey journey = follow(model, speckled_image(), 1);
  REQUIRE(journey.blocks.size() + 3 == layers.layers.size());
  CHECK((journey.target == 1 && journey.stem_filters.values.size() == 8));
  const BlockVisit &alone = journey.blocks[0], &strided = journey.blocks[1];
  CHECK((alone.expanded.values.empty() && alone.expand_gradient > 0 && alone.project_gradient == 0));
  CHECK((strided.input.side == 16 && strided.expanded.side == 8 && strided.project_gradient > 0));
  const std::string html = journey_page(journey, layers, model.classes, "x.png");
  for (const char* part : {"expand 3×3", "Grad-CAM for b", "href=\"#blocks.3.0\"", "id=\"blocks.3.0\""})
    CHECK_MESSAGE(contains(html, part), part);
}

TEST_CASE("changes are found in the block that has them, and its outputs differ from there on") {
  const Origin origin{"first", small_model({"a", "b"})};
  const Model model = small_model({"a", "b"});
  Module& block = *model.network->backbone().blocks().at(3);
  const NoGrad no_grad;
  for (Tensor& weight : block.parameters()) weight.copy_from(weight * (weight.rank() > 1 ? -0.5F : 1));
  for (const BatchNorm* norm : block.find_all<BatchNorm>())
    Tensor(norm->running_mean()).copy_from(norm->running_mean() + 2);

  const Changes changes = changes_since(origin, model, resize(speckled_image(), 48, 48));
  REQUIRE(changes.blocks.size() == model.network->backbone().blocks().size());
  for (int i = 0; i < 5; ++i) {
    const BlockChange& change = changes.blocks[i];
    CHECK(change.weights == doctest::Approx(i == 3 ? 1.5 : 0));
    CHECK(change.statistics == doctest::Approx(i == 3 ? 2 : 0).epsilon(1e-3));
    CHECK((change.similarity > 0.9999) == (i < 3));
  }
}

TEST_CASE("a watch sees inner modules first, and only within its scope") {
  Sequential outer;
  const auto inner = outer.append(Lambda(relu));
  const Tensor x = Tensor::from({2}, {-1, 2});
  std::vector<const Module*> seen;
  {
    const Watch watch([&](Module& module, const Tensor& input, const Tensor& output) {
      seen.push_back(&module);
      CHECK(module(input).values() == output.values());
    });
    outer(x);
  }
  outer(x);
  CHECK(seen == std::vector<const Module*>{inner.get(), &outer});
}

TEST_CASE("watches of ops and of modules work together, know their layer, and can be shut out") {
  Sequential network;
  network.append(Lambda(relu), "only");
  const Tensor x = Tensor::from({2}, {-1, 2});
  std::string seen;
  const Trace ops([&](const TracedOp& op) { seen += std::string(op.name) + " in " + Section::layer().name; });
  const Watch modules([&](Module& /*module*/, const Tensor& /*input*/, const Tensor& output) {
    seen += ", " + to_string(sum(output).shape());
  });
  network(x);
  const Watch nobody(nullptr);
  network(x);
  CHECK(seen == "relu in only, [], []");
}
