// From a recipe to the options of each part of the library.
#pragma once

#include "effnet/apps/study/monitor.h"
#include "effnet/apps/study/recipe/recipe.h"
#include "effnet/apps/study/train/fit.h"
#include "effnet/data/split/split.h"
#include "effnet/models/model.h"

namespace effnet {

DatasetOptions dataset_options(const Recipe& recipe);
CacheOptions cache_options(const Recipe& recipe, Device device, Monitor& monitor);
SplitOptions split_options(const Recipe& recipe);
LoaderOptions training_loader_options(const Recipe& recipe, std::span<const Example> examples);
StepSettings step_settings(const Recipe& recipe);
FitOptions fit_options(const Recipe& recipe, const FitData& data, const Preprocessing& preprocessing);

// Whether the recipe's balance is auto, and a class is rare. For a network the smaller classes are then repeated, and
// get margins.
bool helps_rare_class(const Recipe& recipe, std::span<const Example> examples);

// The pretrained backbone under a new head, or under its own if the recipe keeps that.
Model model_for(const Recipe& recipe, const std::vector<std::string>& classes, Monitor& monitor);
// A model that is ready to predict, on the device. `source` is as for open_model().
Model stored_model(const std::string& source, const Recipe& recipe, Device device, Monitor& monitor);

// As `classes` spells it; empty if the recipe names none. Throws a UsageError if it is not among them.
std::string positive_class(const Recipe& recipe, const std::vector<std::string>& classes);
// The same check of `recipe.classes`, for where a set was allowed to lack some of them.
void check_chosen_classes(const Recipe& recipe, const std::vector<std::string>& classes);

}  // namespace effnet
