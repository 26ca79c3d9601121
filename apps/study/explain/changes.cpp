#include "effnet/apps/study/explain/changes.h"

#include <algorithm>
#include <cmath>

#include "effnet/apps/study/infer/ensemble.h"
#include "effnet/apps/study/run/run_folder.h"
#include "effnet/data/loader.h"
#include "effnet/layers/modules/batch_norm.h"
#include "effnet/models/backbones/registry.h"

namespace effnet::explain {
namespace {

double dot_product(const Tensor& a, const Tensor& b) { return sum(a * b).item(); }

double moved_share(const Module& before, const Module& after) {
  const std::vector<Tensor> first = before.parameters(), last = after.parameters();
  double moved = 0, length = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    if (first[i].rank() < 2) continue;  // a bias, or a batch norm's scale or shift
    const Tensor step = last.at(i) - first[i];
    moved += dot_product(step, step);
    length += dot_product(first[i], first[i]);
  }
  return std::sqrt(moved / length);
}

// The median, since a dead channel has no deviation to speak of.
double shift_of_means(Module& before, Module& after) {
  const std::vector<BatchNorm*> last = after.find_all<BatchNorm>();
  std::vector<float> shifts;
  for (size_t i = 0; const BatchNorm* first : before.find_all<BatchNorm>()) {
    const Tensor deviation = sqrt(first->running_variance() + first->options().epsilon);
    for (const float shift : (abs(last.at(i++)->running_mean() - first->running_mean()) / deviation).values()) {
      if (!std::isnan(shift)) shifts.push_back(shift);
    }
  }
  std::ranges::sort(shifts);
  return shifts.empty() ? 0 : shifts[shifts.size() / 2];
}

std::vector<Tensor> outputs_of_blocks(Classifier& network, const Tensor& input) {
  network.eval();
  const std::vector<Module*> blocks = network.backbone().blocks();
  std::vector<Tensor> outputs;
  const Watch watch([&](Module& module, const Tensor& /*input*/, const Tensor& output) {
    if (std::ranges::count(blocks, &module) > 0) outputs.push_back(output - mean(output));
  });
  network.backbone()(input);
  return outputs;
}

}  // namespace

std::optional<Origin> origin_of(const Model& model, const std::string& source, std::string weights, Monitor& monitor) {
  const Architecture& own = model.network->architecture();
  if (weights.empty()) {
    const std::optional<std::filesystem::path> recipe =
        beside_model(source, (models_of_run(source).chosen / run_files::kRecipe).c_str());
    if (!recipe) return std::nullopt;
    weights = load_recipe(recipe->string()).weights;
  }
  if (!is_pretrained(own.backbone, weights)) return std::nullopt;
  Model start = new_model({.architecture = {.backbone = own.backbone, .width = own.width, .depth = own.depth},
                           .classes = model.classes,
                           .weights = weights,
                           .progress = monitor.reporter({"downloading", "bytes"})});
  return Origin{weights.empty() ? known_backbone(own.backbone).weights : weights, std::move(start)};
}

Changes changes_since(const Origin& origin, const Model& model, const Image& picture) {
  Classifier &before = *origin.model.network, &after = *model.network;
  const Device device = after.parameters().at(0).device();
  before.to(device);
  const NoGrad no_grad;
  const Fusion plain_ops(device, false);  // so that every block announces itself, in fp32
  const Tensor input = to_input({&picture, 1}, model.preprocessing, device);
  const std::vector<Tensor> a = outputs_of_blocks(before, input), b = outputs_of_blocks(after, input);

  Changes changes{origin.name};
  const std::vector<Module*> first = before.backbone().blocks(), last = after.backbone().blocks();
  for (size_t i = 0; i < first.size(); ++i) {
    changes.blocks.push_back(
        {.weights = moved_share(*first[i], *last.at(i)),
         .statistics = shift_of_means(*first[i], *last[i]),
         .similarity = dot_product(a.at(i), b.at(i)) / std::sqrt(dot_product(a[i], a[i]) * dot_product(b[i], b[i]))});
  }
  return changes;
}

}  // namespace effnet::explain
