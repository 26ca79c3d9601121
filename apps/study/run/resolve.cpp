#include "effnet/apps/study/run/resolve.h"

#include <fmt/core.h>

#include "effnet/apps/study/recipe/settings.h"
#include "effnet/apps/study/recipe/shortcuts.h"
#include "effnet/models/backbones/registry.h"

namespace effnet {
namespace {

void describe_kept_head(Recipe& recipe, const Architecture& architecture) {
  const HeadConfig& head = architecture.head;
  recipe.pooling = head.pooling;
  recipe.pool_window = head.window;
  recipe.hidden = head.hidden;
  recipe.head_batch_norm = head.batch_norm;
  recipe.activation = head.activation;
  recipe.output = architecture.output;
}

// The statistics of a few images are far from those of the set, so a network that is trained on the former fails in
// evaluation, which uses the latter. Pretrained statistics serve both. But then nothing renormalises the activations
// after an update, and the network stands only a small rate.
void adapt_to_batch(Recipe& recipe, const RunPlan& run, Monitor& monitor) {
  constexpr int kLeastBatch = 8;
  constexpr double kSmallRate = 1e-4, kLargestSmallRate = 2.5e-4;
  if (recipe.batch_size >= kLeastBatch || recipe.freeze_backbone) return;
  if (is_pretrained(recipe.model, recipe.weights) && (recipe.freeze_statistics || !run.chooses("freeze_statistics"))) {
    if (recipe.lr == Recipe().lr && !run.chooses("lr") && recipe.optimizer != OptimizerKind::sgd) {
      recipe.lr = kSmallRate;
      recipe.min_lr = std::min(recipe.min_lr, recipe.lr);
    }
    recipe.freeze_statistics |= recipe.lr <= kLargestSmallRate;
  }
  if (recipe.freeze_statistics) {
    monitor.note(fmt::format("With batches of {}, batch norm keeps its stored statistics, and the learning rate is {}.",
                             recipe.batch_size, recipe.lr));
  } else if (recipe.batch_size == 1) {
    throw UsageError(
        "a batch of one image gives batch norm statistics that do not hold in evaluation. Raise --batch-size, or with "
        "pretrained weights pass --lr 1e-4, which lets them keep their own");
  }
}

}  // namespace

Recipe resolve(Recipe recipe, const RunPlan& run, const Model& model, const FitData& data, Monitor& monitor) {
  const Architecture& architecture = model.network->architecture();
  recipe = with_shortcuts(std::move(recipe), model, std::ssize(data.train));
  if (recipe.weights.empty()) recipe.weights = known_backbone(architecture.backbone).weights;
  recipe.model = architecture.backbone;
  recipe.positive = positive_class(recipe, model.classes);
  recipe.size = model.preprocessing.size;
  recipe.keep_head = model.kept_head;
  if (model.kept_head) {
    describe_kept_head(recipe, architecture);
    monitor.note("The weights have the same classes, so training goes on with their head.");
  }
  if (std::exchange(recipe.adapt_to_batch, false)) adapt_to_batch(recipe, run, monitor);
  if (recipe.freeze_blocks > 0 && !recipe.freeze_backbone)
    monitor.note(fmt::format("The first {} of {} blocks stay as they are.", recipe.freeze_blocks,
                             model.network->backbone().blocks().size()));
  if (recipe.start_size > 0 && recipe.start_size < recipe.size)
    monitor.note(fmt::format("The images grow from {} to {} pixels.", recipe.start_size, recipe.size));
  if (helps_rare_class(recipe, data.train))
    monitor.note("A class is rare, so the smaller classes are repeated, and get the benefit of the doubt.");
  recipe.epochs = fit_options(recipe, data, model.preprocessing).epochs;
  if (!recipe.extend_to.empty() && recipe.extend_to[0] <= recipe.epochs)
    throw UsageError(fmt::format("extend_to must start above the {} epochs that come first", recipe.epochs));
  return recipe;
}

}  // namespace effnet
