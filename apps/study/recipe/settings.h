// From a recipe to the options of each part of the library.
#pragma once

#include <memory>

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/data/loader.h"
#include "effnet/data/split/split.h"
#include "effnet/models/model.h"
#include "effnet/optim/optimizer.h"
#include "effnet/optim/ranks.h"

namespace effnet {

DatasetOptions dataset_options(const Recipe& recipe);
CacheOptions cache_options(const Recipe& recipe, Device device, Monitor& monitor, const Ranks& ranks = {});
SplitOptions split_options(const Recipe& recipe);
LoaderOptions training_loader_options(const Recipe& recipe, std::span<const Example> examples, int rank = 0,
                                      int ranks = 1);

// The pretrained backbone under a new head, or under its own if the recipe keeps that.
Model model_for(const Recipe& recipe, const std::vector<std::string>& classes, Monitor& monitor);
// A model that is ready to predict, on the device. `source` is as for open_model().
Model stored_model(const std::string& source, const Recipe& recipe, Device device, Monitor& monitor);
// Over the parameters that are not frozen.
std::unique_ptr<Optimizer> optimizer_for(const Recipe& recipe, const Module& network);
Tensor loss_for(const Recipe& recipe, const Tensor& logits, const Tensor& labels, const Tensor& class_weights);

// As `classes` spells it; empty if the recipe names none. Throws a UsageError if it is not among them.
std::string positive_class(const Recipe& recipe, const std::vector<std::string>& classes);
// The same check of `recipe.classes`, for where a set was allowed to lack some of them.
void check_chosen_classes(const Recipe& recipe, const std::vector<std::string>& classes);
// `loader` serves so many different `examples`.
int epochs_for(const Recipe& recipe, const Loader& loader, size_t examples);

}  // namespace effnet
