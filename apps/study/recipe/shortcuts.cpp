#include "effnet/apps/study/recipe/shortcuts.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace effnet {
namespace {

struct SetSize {
  int64_t most_images;
  double frozen_share;  // of the backbone's blocks
  int batch_size;
};

constexpr std::array<SetSize, 3> kSetSizes{{{2'000, 1.0 / 2, 16}, {20'000, 1.0 / 3, 32}, {INT64_MAX, 0, 32}}};

// In a smaller image, the last feature maps would have under 4 x 4 cells.
constexpr int kSmallestStart = 128;
constexpr double kNewHeadRate = 5;

}  // namespace

Recipe with_shortcuts(Recipe recipe, const Model& model, int64_t training_images) {
  const bool pretrained = is_pretrained(model.network->architecture().backbone, recipe.weights);
  const SetSize& set =
      pretrained ? *std::ranges::lower_bound(kSetSizes, training_images, {}, &SetSize::most_images) : kSetSizes.back();
  const HeadConfig& head = model.network->architecture().head;
  const auto blocks = static_cast<double>(model.network->backbone().blocks().size());
  const int size = model.preprocessing.size,
            start = std::max(kSmallestStart, 32 * static_cast<int>(std::lround(size / 56.0)));
  const bool grows =
      pretrained && !recipe.freeze_backbone && head.pooling != HeadConfig::Pooling::window && start < size;

  // The weights were made for larger images than these, and a step on them is cheap anyway.
  const double frozen_share = size <= kSmallestStart ? 0 : set.frozen_share;

  if (recipe.batch_size < 0) recipe.batch_size = set.batch_size;
  if (recipe.freeze_blocks < 0) recipe.freeze_blocks = static_cast<int>(std::lround(frozen_share * blocks));
  if (recipe.start_size < 0) recipe.start_size = grows ? start : 0;
  if (recipe.head_lr < 0) recipe.head_lr = pretrained && !model.kept_head && head.hidden.empty() ? kNewHeadRate : 1;
  return recipe;
}

}  // namespace effnet
